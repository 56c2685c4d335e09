//! The flags for the built-in transforms.

use super::{given, keyed, positive};
use crate::error::Result;
use crate::{LoaderBuilder, MaskTokens, Negatives};

#[derive(clap::Args)]
#[command(next_help_heading = "Transforms")]
pub(super) struct TransformFlags {
    /// Mask this fraction of the tokens for masked language modeling, and add labels
    #[arg(long, value_name = "RATE", num_args = 0..=1, default_missing_value = "0.15")]
    mask_tokens: Option<f64>,
    /// The column of token ids to mask [default: input_ids]
    #[arg(long, value_name = "PATH", requires = "mask_tokens")]
    mask_column: Option<String>,
    /// The id of the mask token, for a tokenizer that has none
    #[arg(long, value_name = "ID", requires = "mask_tokens")]
    mask_id: Option<u32>,
    /// The tokenizer, for data that is already tokenized
    #[cfg(feature = "text")]
    #[arg(long, value_name = "NAME", requires = "mask_tokens")]
    mask_tokenizer: Option<std::path::PathBuf>,
    /// Sample N negatives from a column's vocabulary for each of its values, such as item=10
    #[arg(long, value_name = "PATH=N", value_parser = |text: &str| keyed(text, positive))]
    negatives: Option<(String, usize)>,
    /// Sample negatives in proportion to their counts raised to this power [default: 0]
    #[arg(long, value_name = "POWER", requires = "negatives", allow_negative_numbers = true)]
    negatives_power: Option<f64>,
    /// A list column whose codes are excluded from that row's negatives
    #[arg(long, value_name = "PATH", requires = "negatives")]
    negatives_exclude: Option<String>,
}

impl TransformFlags {
    pub fn apply(self, mut builder: LoaderBuilder) -> Result<LoaderBuilder> {
        if let Some(rate) = self.mask_tokens {
            let masking = given(MaskTokens::new().rate(rate), self.mask_column, MaskTokens::column);
            #[cfg(feature = "text")]
            let masking = {
                let tokenizer = self.mask_tokenizer.map(crate::Tokenizer::open).transpose()?;
                given(masking, tokenizer.as_ref(), MaskTokens::tokenizer)
            };
            builder = builder.transform(given(masking, self.mask_id, MaskTokens::mask_id));
        }
        if let Some((column, count)) = self.negatives {
            let negatives = given(Negatives::new(column, count), self.negatives_power, Negatives::power);
            builder = builder.transform(given(negatives, self.negatives_exclude, Negatives::exclude));
        }
        Ok(builder)
    }
}

//! The options of token files.

use super::text_options::options_in;
use crate::error::{Result, bail};
use crate::tensor::DType;

/// Options for a flat file of token ids. An option that is not set comes from the Megatron `.idx` file beside it.
///
/// ```
/// use sheaf::{DType, Format, TokenOptions};
///
/// let blocks = TokenOptions::default().dtype(DType::UInt16).block(1024);
/// assert_eq!("tokens:uint16,block=1024".parse::<Format>()?, Format::Tokens(blocks));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct TokenOptions {
    pub(in crate::source) dtype: Option<DType>,
    pub(in crate::source) rows: Option<TokenRows>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::source) enum TokenRows {
    Blocks(u64),
    EndedBy(u64),
}

impl TokenOptions {
    /// The dtype of the ids, which are little-endian.
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    /// Splits the ids into rows of this length. The remainder is a shorter row.
    pub fn block(self, length: u64) -> Self {
        Self { rows: Some(TokenRows::Blocks(length)), ..self }
    }

    /// Makes a row of each document, up to and including this id.
    pub fn end(self, id: u64) -> Self {
        Self { rows: Some(TokenRows::EndedBy(id)), ..self }
    }

    pub(super) fn parse(mut self, options: &str) -> Result<Self> {
        for option in options_in(options) {
            let pair = option.split_once('=').map(|(name, number)| (name.trim(), number.trim().parse()));
            self = match (pair, option.parse()) {
                (Some(("block" | "end", _)), _) if self.rows.is_some() => {
                    bail!(Value, "format 'tokens' takes one of block= and end=, and has '{options}'")
                }
                (Some(("block", Ok(length))), _) => self.block(length),
                (Some(("end", Ok(id))), _) => self.end(id),
                (None, Ok(dtype)) if self.dtype.is_none() => self.dtype(dtype),
                _ => bail!(
                    Value,
                    "format 'tokens' has the option '{option}'; expected a type such as uint16, and block=LENGTH or end=ID"
                ),
            };
        }
        self.check()?;
        Ok(self)
    }

    pub(in crate::source) fn check(&self) -> Result<()> {
        if let Some(dtype) = self.dtype.filter(|dtype| {
            !dtype.storage().is_integer() || dtype.is_time() || dtype.is_float() || *dtype == DType::Bool
        }) {
            bail!(Value, "token ids are integers, such as uint16 or uint32, and the format has {dtype}");
        }
        match self.rows {
            Some(TokenRows::Blocks(length)) if !(1..=i32::MAX as u64).contains(&length) => {
                bail!(Value, "block must be from 1 to {}, found {length}", i32::MAX)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn to_strings(self) -> Vec<String> {
        let rows = self.rows.map(|rows| match rows {
            TokenRows::Blocks(length) => format!("block={length}"),
            TokenRows::EndedBy(id) => format!("end={id}"),
        });
        self.dtype.map(|dtype| dtype.to_string()).into_iter().chain(rows).collect()
    }
}

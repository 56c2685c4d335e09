//! The flags for loader options.

use super::pad_flags::PadFlags;
use super::transform_flags::TransformFlags;
use super::window_flags::WindowFlags;
use super::{given, keyed, parsed, positive, variant};
use crate::error::Result;
use crate::{Cast, DType, Dataset, Loader, LoaderBuilder, LoaderOptions, Memory, Overflow, Pack, Strategy, Tail};

pub(super) const DEFAULT_BATCH_SIZE: usize = 64;

#[derive(clap::Args)]
#[command(next_help_heading = "Batches")]
pub(super) struct LoaderFlags {
    /// The rows per batch [default: 64, or no limit with --max-tokens]
    #[arg(long, short, value_name = "N", value_parser = positive)]
    batch_size: Option<usize>,
    /// Shuffle the rows
    #[arg(long)]
    shuffle: bool,
    /// The random seed for splits, shuffling, windows and augmentations
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    /// How to handle the last incomplete batch: even, keep, drop or pad [default: keep on one rank, else even]
    #[arg(long, value_parser = variant::<Tail>)]
    tail: Option<Tail>,
    /// Cast a column or a dtype, such as input_ids=int64 or float64=float32
    #[arg(long, value_name = "KEY=DTYPE", value_delimiter = ',', value_parser = |text: &str| keyed(text, parsed::<DType>))]
    cast: Vec<(String, DType)>,
    /// Add a column of this name with each row's index
    #[arg(long, value_name = "NAME")]
    row_index: Option<String>,
    /// The rank whose shard of the epoch to load
    #[arg(long, value_name = "N", default_value_t = 0)]
    rank: usize,
    /// The number of ranks that share the epoch
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = positive)]
    world_size: usize,
    /// The memory budget for decoded data [default: 2GiB]
    #[arg(long, value_name = "SIZE", value_parser = parsed::<Memory>)]
    memory: Option<Memory>,
    /// The number of threads [default: one per core, divided among the ranks on this machine]
    #[arg(long, value_name = "N", value_parser = positive)]
    threads: Option<usize>,
    #[command(flatten)]
    pad: PadFlags,
    #[command(flatten)]
    windows: WindowFlags,
    #[command(flatten)]
    lengths: LengthFlags,
    #[command(flatten)]
    transforms: TransformFlags,
    #[cfg(any(feature = "audio", feature = "media"))]
    #[command(flatten)]
    decode: super::decode_flags::DecodeFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Buckets and packing")]
struct LengthFlags {
    /// Batch together rows of similar length in this column; repeat the flag for pairs
    #[arg(long, value_name = "PATH", conflicts_with = "pack")]
    bucket: Vec<String>,
    /// The token budget of a batch: its rows times its padded length
    #[arg(long, value_name = "N", requires = "bucket", value_parser = positive)]
    max_tokens: Option<usize>,
    /// Pack rows end to end into sequences of this length
    #[arg(long, value_name = "LENGTH", value_parser = positive)]
    pack: Option<usize>,
    /// best_fit keeps rows whole; concat fills every position [default: best_fit]
    #[arg(long, requires = "pack", value_parser = variant::<Strategy>)]
    strategy: Option<Strategy>,
    /// For a row longer than the pack: error, split or truncate [default: error]
    #[arg(long, requires = "pack", value_parser = variant::<Overflow>)]
    overflow: Option<Overflow>,
    /// The maximum number of segments in a packed row
    #[arg(long, value_name = "N", requires = "pack", value_parser = positive)]
    max_segments: Option<usize>,
    /// Columns whose first position in each segment is set to the fill value
    #[arg(long, value_name = "PATHS", value_delimiter = ',', requires = "pack")]
    blank_first: Vec<String>,
    /// A mask column that is 0 where the stored rows are already padded; those positions are not packed
    #[arg(long, value_name = "PATH", requires = "pack")]
    pack_mask: Option<String>,
}

impl LoaderFlags {
    pub fn build(self, data: &Dataset) -> Result<Loader> {
        let options = LoaderOptions {
            batch_size: self.batch_size.or(self.lengths.max_tokens.is_none().then_some(DEFAULT_BATCH_SIZE)),
            shuffle: self.shuffle,
            seed: self.seed,
            windows: self.windows.windows(),
            pack: self.lengths.pack(),
            bucket: (!self.lengths.bucket.is_empty())
                .then(|| self.lengths.bucket.into_iter().map(Into::into).collect()),
            max_tokens: self.lengths.max_tokens,
            memory: self.memory.unwrap_or_default(),
            pad: self.pad.padding(&data.schema()),
            tail: self.tail,
            rank: self.rank,
            world_size: Some(self.world_size),
            cast: given(Cast::new(), self.cast, |cast, (key, dtype)| cast.column(key, dtype)),
            threads: self.threads,
            row_index: self.row_index,
            unpadded: false,
            transforms: Default::default(),
        };
        let builder = self.transforms.apply(LoaderBuilder::new(data, options))?;
        #[cfg(any(feature = "audio", feature = "media"))]
        let builder = self.decode.apply(builder)?;
        builder.build()
    }
}

impl LengthFlags {
    fn pack(&self) -> Option<Pack> {
        let mut pack = Pack::new(self.pack?).blank_first(self.blank_first.clone());
        pack = given(pack, self.strategy, Pack::strategy);
        pack = given(pack, self.overflow, Pack::overflow);
        pack = given(pack, self.pack_mask.clone(), Pack::mask);
        Some(given(pack, self.max_segments, Pack::max_segments))
    }
}

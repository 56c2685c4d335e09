//! The builder of a [`Loader`].

use std::sync::Arc;

use super::data::LoaderData;
use super::decoding::{Decoding, decoders};
use super::options::{LoaderOptions, Memory};
use super::{Loader, LoaderInner, LoaderProgress, Transform};
use crate::collate::Batch;
use crate::column::ColumnPath;
use crate::dataset::Dataset;
use crate::decode::Decoder;
use crate::error::Result;
use crate::layout::{Cast, DecodeEntry, Pack, Padding, Windows};
use crate::memory::{SpareRoom, Threads};
use crate::plan::{OrderVersion, Tail};
use crate::warning::Warnings;

/// The options of a [`Loader`].
///
/// ```
/// use sheaf::{Dataset, Loader, Pad};
///
/// let data = Dataset::open("data/reviews.parquet")?;
/// let budget = Loader::builder(&data).bucket("input_ids").max_tokens(2048).pad(Pad::new().max_length(64));
/// let loader = budget.shuffle(7).rank(1).world_size(2).build()?;
/// for batch in loader.iter()? {
///     assert!(batch?.tensor::<i32>("input_ids")?.values().len() <= 2048);
/// }
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LoaderBuilder {
    data: Dataset,
    options: LoaderOptions,
    decode: Vec<(ColumnPath, DecodeEntry)>,
}

impl LoaderBuilder {
    #[doc(hidden)]
    pub fn new(data: &Dataset, options: LoaderOptions) -> Self {
        Self { data: data.clone(), options, decode: Vec::new() }
    }

    /// The number of rows per batch. With [`Self::max_tokens`] it is an optional upper limit.
    pub fn batch_size(mut self, rows: usize) -> Self {
        self.options.batch_size = Some(rows);
        self
    }

    /// Shuffles the rows. The order is a deterministic function of `seed` and the epoch.
    pub fn shuffle(mut self, seed: u64) -> Self {
        self.options.shuffle = true;
        self.seed(seed)
    }

    /// The seed of random windows and crops, for a loader that does not shuffle.
    pub fn seed(mut self, seed: u64) -> Self {
        self.options.seed = seed;
        self
    }

    /// By default [`Tail::Keep`] on one rank, and [`Tail::Even`] on several.
    pub fn tail(mut self, tail: Tail) -> Self {
        self.options.tail = Some(tail);
        self
    }

    /// How columns are padded.
    pub fn pad(mut self, padding: impl Into<Padding>) -> Self {
        self.options.pad = padding.into();
        self
    }

    /// The dtypes that columns are cast to.
    pub fn cast(mut self, cast: Cast) -> Self {
        self.options.cast = cast;
        self
    }

    /// Makes each row of a batch a window of a series.
    pub fn windows(mut self, windows: Windows) -> Self {
        self.options.windows = Some(windows);
        self
    }

    /// Batches together rows that have a similar length in this column, to reduce padding.
    pub fn bucket(self, path: impl Into<ColumnPath>) -> Self {
        self.bucket_by_longest([path])
    }

    /// As [`Self::bucket`], for pairs. A row's length is that of its longest column, and `max_tokens` applies to each
    /// column.
    pub fn bucket_by_longest(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.options.bucket = Some(paths.into_iter().map(Into::into).collect());
        self
    }

    /// Sizes each batch so that its rows times its padded length in the bucketed column is at most `tokens`.
    pub fn max_tokens(mut self, tokens: usize) -> Self {
        self.options.max_tokens = Some(tokens);
        self
    }

    /// Packs several sequences end to end into each row of a batch.
    pub fn pack(mut self, pack: Pack) -> Self {
        self.options.pack = Some(pack);
        self
    }

    /// Decodes a column of bytes or paths, for example with `Image`. `path` may also be a window's key in the batch.
    ///
    /// ```
    /// use sheaf::{Crop, Dataset, Image, Loader};
    ///
    /// let augment = Image::new().size(24, 24).crop(Crop::RandomResized).flip(0.5);
    /// let data = Dataset::open("data/shapes.parquet")?;
    /// let loader = Loader::builder(&data).batch_size(16).shuffle(7).decode("image", augment).build()?;
    /// assert_eq!(loader.iter()?.next().unwrap()?.tensor::<u8>("image")?.shape(), [16, 3, 24, 24]);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn decode(mut self, path: impl Into<ColumnPath>, decoder: impl Decoder) -> Self {
        self.decode.push((path.into(), DecodeEntry { view: None, decoder: Arc::new(decoder) }));
        self
    }

    /// As [`Self::decode`], under another `key` and with independent random draws. Several views of an image share one
    /// decode.
    ///
    /// ```
    /// use sheaf::{Crop, Dataset, Image, Loader};
    ///
    /// let crop = Image::new().size(24, 24).crop(Crop::RandomResized).jitter(0.4, 0.4, 0.2, 0.1).blur(0.5);
    /// let builder = Loader::builder(&Dataset::open("data/shapes.parquet")?).batch_size(4);
    /// let loader = builder.decode_as("a", "image", crop.clone()).decode_as("b", "image", crop).build()?;
    /// let batch = loader.iter()?.next().unwrap()?;
    /// assert_ne!(batch.tensor::<u8>("a")?, batch.tensor::<u8>("b")?);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn decode_as(mut self, key: impl Into<String>, path: impl Into<ColumnPath>, decoder: impl Decoder) -> Self {
        self.decode.push((path.into(), DecodeEntry { view: Some(key.into()), decoder: Arc::new(decoder) }));
        self
    }

    /// Runs `transform` on each batch, on the loader's threads and after the transforms that were added earlier.
    ///
    /// [`Loader::spec`] includes what [`Transform::open`] declares.
    pub fn transform(mut self, transform: impl Transform<Output = Batch> + Clone) -> Self {
        self.options.transforms.push(transform);
        self
    }

    /// Which shard of each epoch this loader yields, counted from 0.
    pub fn rank(mut self, rank: usize) -> Self {
        self.options.rank = rank;
        self
    }

    /// The number of ranks that share each epoch.
    pub fn world_size(mut self, world_size: usize) -> Self {
        self.options.world_size = Some(world_size);
        self
    }

    /// The memory budget for decoded rows and the work on them, 2 GiB by default. Larger data is streamed.
    pub fn memory(mut self, memory: impl Into<Memory>) -> Self {
        self.options.memory = memory.into();
        self
    }

    /// The number of threads, by default one per core. The ranks on one machine share its cores.
    pub fn threads(mut self, threads: usize) -> Self {
        self.options.threads = Some(threads);
        self
    }

    /// Adds a column of this name with each row's position in the dataset.
    pub fn row_index(mut self, name: impl Into<String>) -> Self {
        self.options.row_index = Some(name.into());
        self
    }

    /// For a custom collate function: [`Batch::to_rows`](crate::Batch::to_rows) then returns rows with no padding.
    ///
    /// A `Pad` only truncates and fills nulls, lists have no masks, and token ids and their labels are `int64`.
    pub fn unpadded(mut self) -> Self {
        self.options.unpadded = true;
        self
    }

    /// Validates every path and option. No row is read yet.
    pub fn build(self) -> Result<Loader> {
        let Self { data: dataset, options, decode } = self;
        options.check()?;
        let options = Arc::new(options);
        let threads = Arc::new(Threads::within(options.threads, options.budget()));
        let decoders = decoders(decode, &dataset, &threads);
        let data = LoaderData::new(dataset, options.clone(), decoders, OrderVersion::Fourth)?.fitted_for_windows()?;
        let dataset = data.dataset.clone();
        let warnings = Warnings::after([dataset.warnings()]);
        for warning in &data.layout.warnings {
            warnings.emit(warning.clone());
        }
        Ok(Loader(Arc::new(LoaderInner {
            warnings,
            decoding: data.decoders.as_ref().map(|decoders| Decoding::new(&data.layout, decoders)),
            dataset,
            data: Arc::new(data).into(),
            threads,
            readers: Threads::for_reading(options.threads, options.budget()),
            spare_room: SpareRoom::default(),
            progress: LoaderProgress::default().into(),
        })))
    }
}

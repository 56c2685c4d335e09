//! The options of a loader, and the checks that need no data.

use std::str::FromStr;
use std::sync::Arc;

use super::budget::Budget;
use super::data::LoaderData;
use super::decoding::{Decoding, decoders};
use super::{Loader, LoaderInner, LoaderProgress};
use crate::column::ColumnPath;
use crate::dataset::Dataset;
use crate::decode::{AnyDecoder, Decoder};
use crate::error::{Error, Result, bail, error};
use crate::layout::{Cast, Form, Layout, Options, Pack, Padding, Windows};
use crate::memory::{SpareRoom, Threads};
use crate::plan::{Order, OrderVersion, Tail, Unit};
use crate::warning::Warnings;

pub(super) const MAX_THREADS: usize = 1024;
pub(super) const MAX_RANKS: u64 = 1 << 20;

/// A number of bytes, which can be written as text.
///
/// ```
/// assert_eq!("512MiB".parse::<sheaf::Memory>()?, sheaf::Memory::from(512 << 20));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory(u64);

impl From<u64> for Memory {
    fn from(bytes: u64) -> Self {
        Self(bytes)
    }
}

impl FromStr for Memory {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let size = text.trim().parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.0))
            .map_err(|_| error!(Value, "memory must be a size such as '512MiB', and is '{text}'"))
    }
}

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
    batch_size: Option<usize>,
    shuffle: bool,
    seed: u64,
    tail: Option<Tail>,
    options: Options,
    windows: Option<Windows>,
    bucket: Option<Vec<ColumnPath>>,
    max_tokens: Option<usize>,
    pack: Option<Pack>,
    decode: Vec<(ColumnPath, Arc<dyn AnyDecoder>)>,
    ranks: (u64, u64),
    memory: u64,
    threads: Option<usize>,
}

impl LoaderBuilder {
    pub(super) fn new(data: &Dataset) -> Self {
        Self {
            data: data.clone(),
            batch_size: None,
            shuffle: false,
            seed: 0,
            tail: None,
            options: Options::default(),
            windows: None,
            bucket: None,
            max_tokens: None,
            pack: None,
            decode: Vec::new(),
            ranks: (0, 1),
            memory: 2 << 30,
            threads: None,
        }
    }

    /// The rows of a batch. With [`Self::max_tokens`] it is an optional cap.
    pub fn batch_size(self, rows: usize) -> Self {
        Self { batch_size: Some(rows), ..self }
    }

    /// Gives rows in an order drawn from `seed` and the epoch.
    pub fn shuffle(self, seed: u64) -> Self {
        Self { shuffle: true, seed, ..self }
    }

    /// The seed of random windows and crops, for a loader that does not shuffle.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// By default [`Tail::Keep`] on one rank. On several, [`Tail::Drop`] if shuffled and [`Tail::Pad`] if not.
    pub fn tail(self, tail: Tail) -> Self {
        Self { tail: Some(tail), ..self }
    }

    /// How columns are padded.
    pub fn pad(mut self, padding: impl Into<Padding>) -> Self {
        self.options.padding = padding.into();
        self
    }

    /// Which dtypes columns are given.
    pub fn cast(mut self, cast: Cast) -> Self {
        self.options.cast = cast;
        self
    }

    /// Makes each row of a batch a window of a series.
    pub fn windows(self, windows: Windows) -> Self {
        Self { windows: Some(windows), ..self }
    }

    /// Puts rows of similar length in this column together.
    pub fn bucket(self, path: impl Into<ColumnPath>) -> Self {
        self.bucket_by_longest([path])
    }

    /// As [`Self::bucket`], for pairs. A row is as long as the longest of these, and the budget holds for each.
    pub fn bucket_by_longest(self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        Self { bucket: Some(paths.into_iter().map(Into::into).collect()), ..self }
    }

    /// Sizes each batch so that its rows times its padded length in the bucket's column stays within this.
    pub fn max_tokens(self, tokens: usize) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// Lays several rows end to end in each row of a batch.
    pub fn pack(self, pack: Pack) -> Self {
        Self { pack: Some(pack), ..self }
    }

    /// Decodes a column of bytes or paths, as `Image` does images and video frames. `path` may also be a window's key in the batch.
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
        self.decode.push((path.into(), Arc::new(decoder)));
        self
    }

    /// Which share of each epoch this loader gives, from 0.
    pub fn rank(self, rank: usize) -> Self {
        Self { ranks: (rank as u64, self.ranks.1), ..self }
    }

    /// How many loaders share each epoch.
    pub fn world_size(self, world_size: usize) -> Self {
        Self { ranks: (self.ranks.0, world_size as u64), ..self }
    }

    /// The budget for its rows and for the work on them, 2 GiB by default. Larger data is streamed.
    pub fn memory(self, memory: impl Into<Memory>) -> Self {
        Self { memory: memory.into().0, ..self }
    }

    /// By default, one for each core. The ranks on one machine share its cores.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Adds a column of this name with each row's position in the dataset.
    pub fn row_index(mut self, name: impl Into<String>) -> Self {
        self.options.row_index = Some(name.into());
        self
    }

    /// Checks every path and option. No row is read yet.
    pub fn build(self) -> Result<Loader> {
        self.check()?;
        let tail = self.tail.unwrap_or(match (self.ranks.1, self.shuffle) {
            (1, _) => Tail::Keep,
            (_, true) => Tail::Drop,
            (_, false) => Tail::Pad,
        });
        let form = match (self.windows, self.bucket, self.pack) {
            (None, None, None) => Form::Rows,
            (Some(windows), None, None) => Form::Windows(windows),
            (None, Some(paths), None) => Form::Buckets(paths),
            (None, None, Some(pack)) => Form::Packs(pack),
            _ => bail!(Value, "windows, bucket and pack exclude each other: give one of them"),
        };
        let budget = Budget { memory: self.memory, version: OrderVersion::Second };
        let threads = Arc::new(Threads::within(self.threads, budget.reading()));
        let options = Options { form, row_mask: tail == Tail::Pad, ..self.options };
        let options = Options { decode: decoders(self.decode, &self.data, &threads), ..options };
        let layout = Layout::new(&self.data.schema(), &options)?;
        crate::source::check_batched(layout.wanted.fields())?;
        let batch_size = self.batch_size.map_or(u64::MAX, |rows| rows as u64);
        layout.check_rows(if tail == Tail::Pad && self.max_tokens.is_none() { batch_size } else { 1 })?;
        let unit = match (&layout.form, layout.bucket_axis()) {
            (Form::Windows(windows), _) => Unit::Window(windows.anchors),
            (Form::Packs(pack), _) => Unit::Packed(pack.clone()),
            (_, Some(axis)) => Unit::Bucketed { axis, max_tokens: self.max_tokens },
            _ => Unit::Row,
        };
        let order = Order { shuffle: self.shuffle, seed: self.seed, batch_size, unit };
        let warnings = Warnings::after([self.data.warnings()]);
        for warning in &layout.warnings {
            warnings.give(warning.clone());
        }
        Ok(Loader(Arc::new(LoaderInner {
            warnings,
            decoding: options.decode.as_ref().map(|decoders| Decoding::new(&layout, decoders)),
            dataset: self.data.clone(),
            data: Arc::new(LoaderData::new(self.data, Arc::new(layout), order, budget, self.ranks.1)).into(),
            tail,
            ranks: self.ranks,
            threads,
            readers: Threads::within(self.threads, budget.reading()),
            spare_room: SpareRoom::default(),
            progress: LoaderProgress::default().into(),
        })))
    }

    fn check(&self) -> Result<()> {
        let (rank, world_size) = self.ranks;
        let sizes = [("batch_size", self.batch_size), ("max_tokens", self.max_tokens), ("threads", self.threads)];
        let others = [("world_size", Some(world_size as usize)), ("memory", Some(self.memory as usize))];
        if let Some((name, _)) = sizes.iter().chain(&others).find(|(_, size)| *size == Some(0)) {
            bail!(Value, "{name} must be at least 1, and is 0");
        }
        match self {
            Self { batch_size: None, max_tokens: None, .. } => {
                bail!(Value, "a loader needs batch_size, or bucket and max_tokens")
            }
            Self { max_tokens: Some(_), bucket: None, .. } => {
                bail!(Value, "max_tokens needs bucket, which names the column of tokens")
            }
            Self { threads: Some(threads), .. } if *threads > MAX_THREADS => {
                bail!(Value, "threads must be at most {MAX_THREADS}, and is {threads}")
            }
            _ if world_size > MAX_RANKS => bail!(Value, "world_size must be at most {MAX_RANKS}, and is {world_size}"),
            _ if rank >= world_size => {
                bail!(Value, "rank must be below world_size, which is {world_size}, and is {rank}")
            }
            _ => Ok(()),
        }
    }
}

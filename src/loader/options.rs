//! A loader's options as plain data, and the checks that need no dataset.

use std::str::FromStr;

use serde::Serialize;

use crate::column::ColumnPath;
use crate::error::{Error, Result, bail, error};
use crate::layout::{Cast, Form, Pack, Padding, Windows};
use crate::memory::Budget;
use crate::plan::{OrderVersion, Tail};

pub(super) const MAX_THREADS: usize = 1024;
pub(super) const MAX_RANKS: u64 = 1 << 20;

/// A number of bytes, which can be parsed from text. A loader's default is 2 GiB.
///
/// ```
/// assert_eq!("512MiB".parse::<sheaf::Memory>()?, sheaf::Memory::from(512 << 20));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Memory(u64);

impl Default for Memory {
    fn default() -> Self {
        Self(Budget::DEFAULT.memory)
    }
}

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

/// Every option of a loader except its decoders, which are code. [`super::LoaderBuilder`] documents each.
///
/// The binding and the command set every field, so adding one breaks their build until they handle it. The serialized
/// form is the fingerprint in a state: it includes every option that is not marked as leaving the order unchanged. An
/// option that is `None` is omitted, so a new option that defaults to `None` keeps saved states valid.
#[doc(hidden)]
#[derive(Clone, Debug, Default, Serialize)]
pub struct LoaderOptions {
    pub batch_size: Option<usize>,
    pub shuffle: bool,
    pub seed: u64,
    pub windows: Option<Windows>,
    pub bucket: Option<Vec<ColumnPath>>,
    pub max_tokens: Option<usize>,
    pub pack: Option<Pack>,
    pub memory: Memory,
    /// A state records only how padding changes the lengths from which an epoch is planned.
    #[serde(skip)]
    pub pad: Padding,
    /// A state's history records these three, so they may change on resume.
    #[serde(skip)]
    pub tail: Option<Tail>,
    #[serde(skip)]
    pub rank: usize,
    #[serde(skip)]
    pub world_size: Option<usize>,
    #[serde(skip)]
    pub cast: Cast,
    #[serde(skip)]
    pub threads: Option<usize>,
    #[serde(skip)]
    pub row_index: Option<String>,
    #[serde(skip)]
    pub unpadded: bool,
    /// Added by [`super::LoaderBuilder::transform`].
    #[serde(skip)]
    pub transforms: super::Transforms,
}

impl LoaderOptions {
    /// The rank and the world size.
    pub(super) fn ranks(&self) -> (u64, u64) {
        (self.rank as u64, self.world_size.unwrap_or(1) as u64)
    }

    pub(super) fn budget(&self) -> Budget {
        Budget { memory: self.memory.0 }
    }

    pub(super) fn tail(&self, version: OrderVersion) -> Tail {
        self.tail.unwrap_or(match version {
            _ if self.ranks().1 == 1 => Tail::Keep,
            OrderVersion::Third | OrderVersion::Fourth => Tail::Even,
            OrderVersion::First | OrderVersion::Second if self.shuffle => Tail::Drop,
            OrderVersion::First | OrderVersion::Second => Tail::Pad,
        })
    }

    pub(super) fn form(&self) -> Result<Form> {
        Ok(match (&self.windows, &self.bucket, &self.pack) {
            (None, None, None) => Form::Rows,
            (Some(windows), None, None) => Form::Windows(windows.clone()),
            (None, Some(paths), None) => Form::Buckets(paths.clone()),
            (None, None, Some(pack)) => Form::Packs(pack.clone()),
            _ => bail!(Value, "windows, bucket and pack exclude each other: give one of them"),
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        let (rank, world_size) = self.ranks();
        let sizes = [
            ("batch_size", self.batch_size),
            ("max_tokens", self.max_tokens),
            ("threads", self.threads),
            ("world_size", self.world_size),
            ("memory", Some(self.memory.0 as usize)),
        ];
        if let Some((name, _)) = sizes.iter().find(|(_, size)| *size == Some(0)) {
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

//! The kinds of source that a dataset accepts.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchReader};
use arrow_schema::Metadata;

use crate::column::ColumnPath;
use crate::error::Result;

/// An array that is read by slices of its first axis, such as an HDF5 or Zarr array. It must not change while in use.
pub trait SlicedArray: Send + Sync + 'static {
    /// The length of its first axis.
    fn rows(&self) -> usize;

    /// Reads `rows`, always with the same type. It is called from several threads.
    fn slice(&self, rows: Range<usize>) -> Result<ArrayRef>;

    /// The metadata of the column's field.
    fn metadata(&self) -> Metadata {
        Metadata::default()
    }
}

/// Files, folders, globs or URLs, or Arrow data.
///
/// ```
/// let _glob = sheaf::Source::from("reviews/*.parquet");
/// let _several = sheaf::Source::from(["2024.csv", "s3://sales/2025.csv"]);
/// ```
pub struct Source(pub(in crate::source) Input);

pub(in crate::source) enum Input {
    Locations { locations: Vec<PathBuf>, is_list: bool },
    Batches(Vec<RecordBatch>),
    Stream { reader: Box<dyn RecordBatchReader + Send>, resident: bool },
    Arrays(Vec<(ColumnPath, Arc<dyn SlicedArray>)>),
    Mixed,
}

impl Source {
    pub(crate) fn of_locations(locations: Vec<PathBuf>, is_list: bool) -> Self {
        Self(Input::Locations { locations, is_list })
    }

    /// The inverse of [`Self::of_locations`]. Data in memory has no paths.
    pub(crate) fn locations(&self) -> (Vec<PathBuf>, bool) {
        if let Input::Locations { locations, is_list } = &self.0 {
            (locations.clone(), *is_list)
        } else {
            (Vec::new(), false)
        }
    }

    /// Uses arrays of equal length as columns, without copying. A nested path is a field of a struct, whose fields
    /// must be consecutive.
    pub fn arrays(columns: impl IntoIterator<Item = (ColumnPath, Arc<dyn SlicedArray>)>) -> Self {
        Self(Input::Arrays(columns.into_iter().collect()))
    }

    /// Batches that can be read only once, such as a query's result. They are validated, and written to
    /// the cache or a temporary file if they are large.
    pub fn stream(reader: Box<dyn RecordBatchReader + Send>) -> Self {
        Self(Input::Stream { reader, resident: false })
    }

    /// The batches of a table that is in memory already. They are validated and copied, to a temporary file if
    /// they are very large, since another library may own their memory.
    pub fn table(reader: Box<dyn RecordBatchReader + Send>) -> Self {
        Self(Input::Stream { reader, resident: true })
    }
}

/// Omits the paths, since a URL can contain a secret.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}

macro_rules! from_location {
    ($($location:ty),+) => {$(
        impl From<$location> for Source {
            fn from(location: $location) -> Self {
                Self(Input::Locations { locations: vec![location.into()], is_list: false })
            }
        }
    )+};
}

from_location!(&str, String, &String, &Path, PathBuf, &PathBuf);

impl From<RecordBatch> for Source {
    fn from(batch: RecordBatch) -> Self {
        Self(Input::Batches(vec![batch]))
    }
}

/// Several paths, or several batches. Each path keeps the Hive partitions above it, even if there is only one.
impl<T: Into<Source>> From<Vec<T>> for Source {
    fn from(sources: Vec<T>) -> Self {
        let mut locations = Vec::new();
        let mut batches = Vec::new();
        for source in sources {
            match source.into().0 {
                Input::Locations { locations: more, .. } => locations.extend(more),
                Input::Batches(more) => batches.extend(more),
                Input::Stream { .. } | Input::Arrays(_) | Input::Mixed => return Self(Input::Mixed),
            }
        }
        Self(match (locations.is_empty(), batches.is_empty()) {
            (_, true) => Input::Locations { locations, is_list: true },
            (true, false) => Input::Batches(batches),
            (false, false) => Input::Mixed,
        })
    }
}

impl<T: Into<Source>, const N: usize> From<[T; N]> for Source {
    fn from(sources: [T; N]) -> Self {
        Vec::from(sources).into()
    }
}

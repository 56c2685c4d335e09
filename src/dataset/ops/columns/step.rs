//! The trait for steps that compute columns from columns.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema};

use crate::column::ColumnPath;
use crate::error::Result;

/// A row-wise function from Arrow columns to Arrow columns. [`crate::Dataset::apply`] adds one to a dataset.
///
/// The dataset reads only the columns that a step requests, runs the step only if one of its outputs is needed, and
/// adds the file and row to its errors. A step is called on chunks of any size, from several threads, so each row's
/// result must depend on that row alone.
///
/// ```
/// use std::sync::Arc;
///
/// use sheaf::arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, cast::AsArray};
/// use sheaf::arrow_schema::{DataType, Field, Schema};
///
/// struct CountTokens;
///
/// impl sheaf::Step for CountTokens {
///     fn describe(&self) -> String {
///         "count_tokens()".into()
///     }
///
///     fn reads(&self) -> Vec<sheaf::ColumnPath> {
///         vec!["input_ids".into()]
///     }
///
///     fn makes(&self, _read: &Schema) -> sheaf::Result<Vec<Field>> {
///         Ok(vec![Field::new("tokens", DataType::Int64, true)])
///     }
///
///     fn apply(&self, rows: &RecordBatch) -> sheaf::Result<Vec<ArrayRef>> {
///         let lists = rows.column(0).as_list::<i32>().iter();
///         Ok(vec![Arc::new(lists.map(|ids| Some(ids?.len() as i64)).collect::<Int64Array>())])
///     }
/// }
///
/// let reviews = sheaf::Dataset::open("data/reviews.parquet")?;
/// let long = reviews.apply(CountTokens)?.filter("tokens > 20")?;
/// assert_eq!(long.len()?, reviews.filter("length(input_ids) > 20")?.len()?);
/// # Ok::<(), sheaf::Error>(())
/// ```
pub trait Step: Send + Sync + 'static {
    /// The step as a user would write it, such as `stack('x', ['a', 'b'])`.
    fn describe(&self) -> String;

    /// Text that differs whenever the step's result could. Its hash goes into a loader's state and into cache keys.
    ///
    /// With None, nothing that depends on the step is cached on disk, and a state uses the step's description instead.
    fn fingerprint(&self) -> Option<String> {
        None
    }

    /// The columns and fields that [`Self::apply`] receives, in the dataset's order. A path may contain `*`.
    fn reads(&self) -> Vec<ColumnPath>;

    /// The output columns, given the schema of the input. They replace columns of the same name, or are added.
    ///
    /// An error here rejects the step when it is added.
    fn makes(&self, read: &Schema) -> Result<Vec<Field>>;

    /// The columns and fields that the step removes.
    fn removes(&self) -> Vec<ColumnPath> {
        Vec::new()
    }

    /// Returns an array for each field of [`Self::makes`]. An error about a row carries its index in `rows`.
    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>>;

    /// Returns only the arrays at these positions. Override it if skipping the others saves work.
    fn apply_some(&self, rows: &RecordBatch, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        let all = self.apply(rows)?;
        Ok(wanted.iter().filter_map(|&at| all.get(at).cloned()).collect())
    }

    /// Loads what the arrays at these positions depend on. It is called before each read, so it must cache its work.
    fn prepare(&self, _wanted: &[usize]) -> Result<()> {
        Ok(())
    }

    /// About how many bytes the output column at this position has per byte of input, if its size varies.
    ///
    /// The memory and the order of streamed data depend on this value, so it must be the same on every machine.
    fn growth(&self, _made: usize) -> Result<f64> {
        Ok(1.0)
    }

    /// Whether each output list has one item per input item, which depends on that item alone.
    ///
    /// A series that is too long for memory can then go through the step in slices.
    fn is_itemwise(&self) -> bool {
        false
    }

    /// Whether the step costs much more than reading, so that small chunks are worth spreading over threads.
    fn is_costly(&self) -> bool {
        false
    }

    /// Whether to cache the result: in memory if it fits, and in the cache folder if there is a [`Self::fingerprint`].
    fn is_kept(&self) -> bool {
        false
    }
}

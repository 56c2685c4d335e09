//! The trait of steps that make columns of columns.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema};

use crate::column::ColumnPath;
use crate::error::Result;

/// Arrow in, Arrow out, with as many rows. [`crate::Dataset::apply`] adds one to a dataset.
///
/// The dataset reads only the columns that a step asks for, runs it only if a column that it makes is wanted, and
/// names the file and row of its errors. It is called on chunks of any size, from several threads, so each row's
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

    /// Text that differs whenever its result could. A loader's state and the keys of the cache hold its hash.
    ///
    /// With none, nothing that depends on the step is kept in the cache, and a state holds its description.
    fn fingerprint(&self) -> Option<String> {
        None
    }

    /// The columns and fields that [`Self::apply`] is given, in the dataset's order. A path may hold `*`.
    fn reads(&self) -> Vec<ColumnPath>;

    /// The columns that it makes from those that it reads. They replace those of the same name, or are added.
    ///
    /// An error here refuses the step as it is added.
    fn makes(&self, read: &Schema) -> Result<Vec<Field>>;

    /// The columns and fields that are gone after it.
    fn removes(&self) -> Vec<ColumnPath> {
        Vec::new()
    }

    /// An array for each field of [`Self::makes`]. An error about a row has its position in `rows`.
    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>>;

    /// Only the arrays at these positions, for a step that saves work by leaving out the others.
    fn apply_some(&self, rows: &RecordBatch, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        let all = self.apply(rows)?;
        Ok(wanted.iter().filter_map(|&at| all.get(at).cloned()).collect())
    }

    /// Loads what the arrays at these positions depend on. It is called before each read, so it must remember.
    fn prepare(&self, _wanted: &[usize]) -> Result<()> {
        Ok(())
    }

    /// About how many bytes the column at this position has for each byte that is read, if its size varies.
    ///
    /// The memory of streamed data is planned from it, and so is its order: it must be the same on every machine.
    fn growth(&self, _made: usize) -> Result<f64> {
        Ok(1.0)
    }

    /// Whether each list that it makes has an item for each item that it reads, which depends on that item alone.
    ///
    /// A series that is too long for memory can then pass through it in slices.
    fn is_itemwise(&self) -> bool {
        false
    }

    /// Whether it costs much more than reading, so that small slices are worth spreading over threads.
    fn is_costly(&self) -> bool {
        false
    }

    /// Whether its result is worth keeping: in memory if it fits, and with a [`Self::fingerprint`] in the cache.
    fn is_kept(&self) -> bool {
        false
    }
}

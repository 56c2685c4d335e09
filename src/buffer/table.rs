//! Tensors as the columns of a table.

use std::sync::Arc;

use arrow::compute::{cast, nullif};
use arrow_array::{ArrayRef, BooleanArray, Date32Array, FixedSizeListArray, RecordBatch, RecordBatchIterator};
use arrow_schema::{ArrowError, DataType, Field, Schema};

use super::columns::Buffer;
use crate::error::{Error, Result, bail, error};
use crate::memory::typed;
use crate::source::Source;
use crate::tensor::{DType, NOT_A_TIME, Tensor};

/// A copy of the arrays as they are now, with their first axis as the rows.
impl TryFrom<&Buffer> for RecordBatch {
    type Error = Error;

    fn try_from(buffer: &Buffer) -> Result<Self> {
        let tensors = buffer.getitem(&[])?;
        Self::try_from(
            &tensors.try_map(|path, tensor| tensor.clone().into_column().map_err(|error| path.annotate(error)))?,
        )
    }
}

/// A copy of the arrays as they are now. If they do not form a table, opening the dataset returns the error.
///
/// ```
/// use sheaf::{Buffer, DType, Dataset, Spec, tree::Tree};
///
/// let buffer = Buffer::zeros(&Tree::dict([("x", Tree::Leaf(Spec::new([3], DType::Float32)))]), 8)?;
/// assert_eq!(Dataset::open(&buffer)?.len()?, 8);
/// # Ok::<(), sheaf::Error>(())
/// ```
impl From<&Buffer> for Source {
    fn from(buffer: &Buffer) -> Self {
        let batch = RecordBatch::try_from(buffer).map_err(|error| ArrowError::ExternalError(Box::new(error)));
        let schema = batch.as_ref().map_or_else(|_| Arc::new(Schema::empty()), RecordBatch::schema);
        Self::table(Box::new(RecordBatchIterator::new([batch], schema)))
    }
}

/// Arrow has no bfloat16, and float32 represents every bfloat16 exactly.
pub(super) fn column_dtype(dtype: DType) -> DType {
    if dtype == DType::BFloat16 { DType::Float32 } else { dtype }
}

/// Arrow's dates have 32 bits, which cannot hold NaT, so NaT becomes null.
fn dates(days: &[i64]) -> Result<Date32Array> {
    let narrow =
        |day| i32::try_from(day).map_err(|_| error!(Value, "expected a date that fits int32, found day {day}"));
    days.iter().map(|&day| (day != NOT_A_TIME).then(|| narrow(day)).transpose()).collect()
}

impl Tensor {
    /// One row for each index of the first axis. The other axes become fixed-size lists, and NaT becomes null.
    #[doc(hidden)]
    pub fn into_column(self) -> Result<ArrayRef> {
        let shape = self.shape().to_vec();
        if shape.is_empty() {
            bail!(Value, "an array with no axes has no rows");
        }
        let mut column = match self.dtype() {
            DType::Bool => cast(&self.storage(), &DataType::Boolean)?,
            DType::Date => Arc::new(dates(typed(self.buffer()))?),
            dtype if dtype.is_time() => {
                let is_nat = typed::<i64>(self.buffer()).iter().map(|&time| time == NOT_A_TIME);
                nullif(&self.storage(), &BooleanArray::new(is_nat.collect(), None))?
            }
            dtype => self.cast(column_dtype(dtype))?.storage(),
        };
        for axis in (1..shape.len()).rev() {
            let Ok(size) = i32::try_from(shape[axis]) else {
                bail!(Limit, "an axis of {} is too long for Arrow", shape[axis])
            };
            let item = Arc::new(Field::new_list_field(column.data_type().clone(), true));
            let lists = shape[..axis].iter().product();
            column = Arc::new(FixedSizeListArray::try_new_with_length(item, size, column, None, lists)?);
        }
        Ok(column)
    }
}

//! The bounds that a footer gives for a column chunk.

use arrow_array::ArrayRef;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as Physical;
use parquet::file::metadata::ParquetMetaData;

use super::schema::Node;
use crate::panics::catch_decoder_panic;
use crate::source::table::Statistics;

/// What can be trusted of the statistics of `leaf` in a row group.
pub(super) fn statistics(metadata: &ParquetMetaData, group: usize, leaf: &Node) -> Option<Statistics> {
    let (file, group) = (metadata.file_metadata(), metadata.row_group(group));
    let stored = group.column(leaf.column).statistics()?;
    let mut known = Statistics { nulls: stored.null_count_opt(), ..Statistics::default() };
    // Early writers compared everything as signed, bytes included.
    let in_order = match stored.physical_type() {
        Physical::INT96 => false,
        Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => !stored.is_min_max_deprecated(),
        _ => !(stored.is_min_max_deprecated() && leaf.field.data_type().is_unsigned_integer()),
    };
    if in_order {
        let converter = StatisticsConverter::from_column_index(leaf.column, &leaf.field, file.schema_descr()).ok()?;
        let converter = converter.with_column_orders(file.column_orders().map(Vec::as_slice));
        let bounds =
            catch_decoder_panic(|| Ok([converter.row_group_mins([group]), converter.row_group_maxes([group])])).ok()?;
        // A writer that let NaN into one bound may have left the other wrong.
        let [min, max] = bounds.map(|bound| bound.ok().filter(|bound| bound.logical_null_count() == 0));
        if !min.iter().chain(&max).any(is_nan) {
            (known.min, known.max) = (min, max);
        }
    }
    Some(known)
}

fn is_nan(bound: &ArrayRef) -> bool {
    use arrow::array::AsArray;
    use arrow::datatypes::{DataType, Float64Type};
    let as_double = || arrow::compute::cast(bound, &DataType::Float64);
    bound.data_type().is_floating()
        && as_double().is_ok_and(|bound| bound.as_primitive::<Float64Type>().value(0).is_nan())
}

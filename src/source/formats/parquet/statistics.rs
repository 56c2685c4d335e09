//! The min, max and null count that a footer stores for a column chunk.
//!
//! Wrong statistics silently lose rows, while missing statistics only cost a read. So they are used only where their
//! writer is known to get them right.

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Type as Physical;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::statistics::Statistics as Stored;

use super::leaf::LeafColumn;
use super::schema::SchemaNode;
use super::writer::{Program, Writer};
use crate::panics::catch_decoder_panic;
use crate::source::rows::table::Statistics;

/// The trustworthy statistics of `leaf`, whose field is `node`, in a row group.
pub(super) fn statistics(
    metadata: &ParquetMetaData,
    group: usize,
    node: &SchemaNode,
    leaf: &LeafColumn,
) -> Option<Statistics> {
    let file = metadata.file_metadata();
    let group = metadata.row_group(group);
    let stored = group.column(node.column).statistics()?;
    let rows = group.num_rows() as u64;
    let has_bounds = stored.min_bytes_opt().is_some();
    let is_possible = |nulls: u64| nulls < rows || (nulls == rows && !has_bounds);
    let nulls = stored.null_count_opt().filter(|&nulls| is_possible(nulls) && has_reliable_nulls(leaf, nulls));
    let mut known = Statistics { nulls, ..Statistics::default() };
    if has_reliable_bounds(leaf, stored) {
        let converter = StatisticsConverter::from_column_index(node.column, &node.field, file.schema_descr()).ok()?;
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

fn has_reliable_nulls(leaf: &LeafColumn, nulls: u64) -> bool {
    let Writer { program, version } = leaf.writer;
    let is_plain = leaf.key_bytes.is_none() && leaf.layers.len() == 1;
    match program {
        // Earlier versions miscounted the nulls of dictionaries and of parents.
        Program::Cpp => is_plain || version >= (12, 0),
        Program::Java => version >= (1, 10),
        Program::Rust => is_plain || version >= (53, 0),
        Program::DuckDb => is_plain && version >= (1, 0),
        // Some versions counted each null once for every page.
        Program::Polars => is_plain && nulls == 0,
        Program::Other => false,
    }
}

fn has_reliable_bounds(leaf: &LeafColumn, stored: &Stored) -> bool {
    let Writer { program, version } = leaf.writer;
    let physical = stored.physical_type();
    let is_signed = matches!(physical, Physical::INT32 | Physical::INT64) && !leaf.data_type.is_unsigned_integer();
    let is_bytes = matches!(physical, Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
    // Decimals, float16 and UUIDs do not sort as their bytes do, or are not stored as they are compared.
    let is_encoded = is_bytes && !leaf.is_string_or_binary();
    // Early writers compared everything as signed, bytes included.
    let is_misordered = stored.is_min_max_deprecated() && (is_bytes || leaf.data_type.is_unsigned_integer());
    if physical == Physical::INT96 || matches!(leaf.data_type, DataType::Interval(_)) || is_misordered {
        return false;
    }
    let is_simple = is_signed && leaf.key_bytes.is_none();
    match program {
        // Earlier versions computed a dictionary's bounds from only the first batch.
        Program::Cpp if leaf.key_bytes.is_some() => version >= (12, 0),
        Program::Cpp => is_simple || version >= (4, 0),
        Program::Java => is_simple || version >= (1, 10),
        Program::Rust => is_simple || (version >= (53, 0) && !is_encoded),
        Program::DuckDb => is_simple || (version >= (1, 3) && !is_encoded),
        Program::Polars => is_simple,
        Program::Other => false,
    }
}

fn is_nan(bound: &ArrayRef) -> bool {
    use arrow::array::AsArray;
    use arrow::datatypes::Float64Type;
    let as_double = || arrow::compute::cast(bound, &DataType::Float64);
    bound.data_type().is_floating()
        && as_double().is_ok_and(|bound| bound.as_primitive::<Float64Type>().value(0).is_nan())
}

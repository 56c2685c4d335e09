//! A leaf column: its levels, and the type that its values are decoded as.

use arrow_schema::{DataType, Field, IntervalUnit, TimeUnit};
use parquet::basic::Type as Physical;

use super::writer::Writer;

/// A leaf column, and the meaning of its levels.
pub(super) struct LeafColumn {
    /// The column's dotted path.
    pub name: String,
    pub data_type: DataType,
    /// The fields from the top-level one down to the leaf itself.
    pub layers: Vec<Layer>,
    /// The width of the dictionary keys, if the column was written from a dictionary array.
    pub key_bytes: Option<usize>,
    /// Whether that dictionary was ordered, in which case the dictionary pages list the categories in order.
    pub is_ordered: bool,
    pub is_encrypted: bool,
    pub writer: Writer,
    /// Whether a spec declares the time unit, which allows finer INT96 times to be truncated.
    pub has_declared_unit: bool,
}

/// One field on the path to a leaf.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    /// The lowest definition level at which the field is not null. A list is non-empty from the next level on.
    pub defined: u8,
    pub is_list: bool,
    /// The size of a fixed-size list.
    pub fixed_size: Option<usize>,
}

impl LeafColumn {
    pub fn is_string_or_binary(&self) -> bool {
        self.data_type.is_string() || matches!(self.data_type, DataType::Binary | DataType::LargeBinary)
    }

    /// The highest repetition level.
    pub fn lists(&self) -> u8 {
        self.layers.iter().filter(|layer| layer.is_list).count() as u8
    }

    /// The highest definition level.
    pub fn defined(&self) -> u8 {
        self.layers.last().map_or(0, |layer| layer.defined)
    }
}

/// The type to decode as, given the type that the `parquet` crate `found` and the field as it was `written`.
pub(super) fn decoded_type(
    physical: Physical,
    found: &DataType,
    written: Option<&Field>,
    wants_nanos: bool,
) -> DataType {
    let written = written.map(|field| values_of(field.data_type()));
    match (values_of(found), written) {
        (DataType::Timestamp(unit, zone), _) => {
            // Nanoseconds overflow outside the years 1677 to 2262, and most writers of INT96 use microseconds.
            let is_risky = physical == Physical::INT96 && *unit == TimeUnit::Nanosecond && !wants_nanos;
            let zone = match written {
                Some(DataType::Timestamp(_, Some(own))) if zone.is_some() => Some(own.clone()),
                _ => zone.clone(),
            };
            DataType::Timestamp(if is_risky { TimeUnit::Microsecond } else { *unit }, zone)
        }
        (DataType::Interval(_), None) => DataType::Interval(IntervalUnit::MonthDayNano),
        (DataType::Utf8View, _) => DataType::LargeUtf8,
        (DataType::BinaryView, _) => DataType::LargeBinary,
        (other, _) => other.clone(),
    }
}

fn values_of(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => values,
        other => other,
    }
}

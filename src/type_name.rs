//! Formats types for messages, in the same syntax as specs.

use arrow_schema::{DataType, TimeUnit};

use crate::column::item_field;

/// Such as `int64`, `str`, `datetime64[us, UTC]`, `float32[None, 3]` or `{a: int64}`.
pub(crate) fn type_name(mut data_type: &DataType) -> String {
    let mut axes = Vec::new();
    while let Some(item) = item_field(data_type) {
        axes.push(if let DataType::FixedSizeList(_, size) = data_type { size.to_string() } else { "None".to_owned() });
        data_type = item.data_type();
    }
    let element = match data_type {
        DataType::Boolean => "bool".to_owned(),
        DataType::Date32 => "datetime64[D]".to_owned(),
        DataType::Date64 => "datetime64[ms]".to_owned(),
        DataType::Timestamp(unit, None) => format!("datetime64[{}]", unit_name(unit)),
        DataType::Timestamp(unit, Some(zone)) => format!("datetime64[{}, {zone}]", unit_name(unit)),
        DataType::Duration(unit) => format!("timedelta64[{}]", unit_name(unit)),
        DataType::Time32(unit) | DataType::Time64(unit) => format!("time[{}]", unit_name(unit)),
        DataType::Dictionary(_, values) => type_name(values),
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| format!("{}: {}", field.name(), type_name(field.data_type())));
            format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
        }
        text if text.is_string() => "str".to_owned(),
        bytes if bytes.is_binary() => "bytes".to_owned(),
        other => other.to_string().to_lowercase(),
    };
    if axes.is_empty() { element } else { format!("{element}[{}]", axes.join(", ")) }
}

fn unit_name(unit: &TimeUnit) -> &'static str {
    match unit {
        TimeUnit::Second => "s",
        TimeUnit::Millisecond => "ms",
        TimeUnit::Microsecond => "us",
        TimeUnit::Nanosecond => "ns",
    }
}

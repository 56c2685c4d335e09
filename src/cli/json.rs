//! Writes a batch as one line of JSON.

use std::io::{self, Write};

use arrow::temporal_conversions::{
    timestamp_ms_to_datetime, timestamp_ns_to_datetime, timestamp_s_to_datetime, timestamp_us_to_datetime,
};
use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, TimeUnit};

use crate::{DType, Scalar, Values};

/// In `arrays`, the paths that have the same parent must be adjacent.
pub(super) fn write_batch(out: &mut dyn Write, arrays: &[(&[String], &Values)]) -> io::Result<()> {
    write_object(out, arrays)?;
    writeln!(out)
}

fn write_object(out: &mut dyn Write, entries: &[(&[String], &Values)]) -> io::Result<()> {
    write_joined(out, ["{", "}"], entries.chunk_by(|a, b| a.0[0] == b.0[0]), |out, same| {
        write_string(out, &same[0].0[0])?;
        out.write_all(b":")?;
        match same {
            [([_], Values::Tensor(tensor))] => write_tensor(out, tensor.dtype(), tensor.shape(), tensor.buffer()),
            [([_], Values::Text(text))] => write_texts(out, text),
            _ => write_object(out, &same.iter().map(|(path, values)| (&path[1..], *values)).collect::<Vec<_>>()),
        }
    })
}

fn write_joined<T>(
    out: &mut dyn Write,
    [open, close]: [&str; 2],
    items: impl Iterator<Item = T>,
    write: impl Fn(&mut dyn Write, T) -> io::Result<()>,
) -> io::Result<()> {
    out.write_all(open.as_bytes())?;
    for (index, item) in items.enumerate() {
        out.write_all(if index == 0 { b"" } else { b"," })?;
        write(out, item)?;
    }
    out.write_all(close.as_bytes())
}

fn write_tensor(out: &mut dyn Write, dtype: DType, shape: &[usize], bytes: &[u8]) -> io::Result<()> {
    let Some((&count, inner)) = shape.split_first() else {
        return write_element(out, dtype, Scalar::load(dtype, bytes));
    };
    let size = bytes.len() / count.max(1);
    write_joined(out, ["[", "]"], 0..count, |out, index| {
        write_tensor(out, dtype, inner, &bytes[index * size..][..size])
    })
}

/// JSON has no NaN or infinity: NaN is written as null, and infinity as a number that overflows a float.
fn write_element(out: &mut dyn Write, dtype: DType, value: Scalar) -> io::Result<()> {
    match value {
        Scalar::Float(float) if float.is_nan() => out.write_all(b"null"),
        Scalar::Float(float) if float.is_infinite() => write!(out, "{}e999", float.signum()),
        Scalar::Int(int) if dtype == DType::Bool => write!(out, "{}", int != 0),
        Scalar::Int(int) if let Some(text) = iso_time(dtype, int as i64) => write_string(out, &text),
        number => write!(out, "{number}"),
    }
}

fn iso_time(dtype: DType, count: i64) -> Option<String> {
    let time = match dtype {
        DType::Date => return Some(timestamp_s_to_datetime(count.checked_mul(86_400)?)?.date().to_string()),
        DType::DateTime(TimeUnit::Second) => timestamp_s_to_datetime(count),
        DType::DateTime(TimeUnit::Millisecond) => timestamp_ms_to_datetime(count),
        DType::DateTime(TimeUnit::Microsecond) => timestamp_us_to_datetime(count),
        DType::DateTime(TimeUnit::Nanosecond) => timestamp_ns_to_datetime(count),
        _ => None,
    };
    Some(format!("{:?}", time?))
}

fn write_texts(out: &mut dyn Write, texts: &dyn Array) -> io::Result<()> {
    write_joined(out, ["[", "]"], 0..texts.len(), |out, row| match texts.data_type() {
        _ if texts.is_null(row) => out.write_all(b"null"),
        DataType::LargeUtf8 => write_string(out, texts.as_string::<i64>().value(row)),
        DataType::LargeBinary => {
            out.write_all(b"\"")?;
            texts.as_binary::<i64>().value(row).iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
            out.write_all(b"\"")
        }
        _ => write_texts(out, &texts.as_list::<i64>().value(row)),
    })
}

/// Also escapes the characters that JSON allows raw but that can control a terminal or break a line.
fn write_string(out: &mut dyn Write, text: &str) -> io::Result<()> {
    serde_json::to_string(text)?.chars().try_for_each(|c| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
            write!(out, "\\u{:04x}", u32::from(c))
        }
        _ => out.write_all(c.encode_utf8(&mut [0; 4]).as_bytes()),
    })
}

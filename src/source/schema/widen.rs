//! Unifies the schemas of two files into one that can represent the values of both.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields, TimeUnit};

use super::json::{is_json_text, json_text};
use super::normal::{has_read_error, tensor_metadata, with_read_error_of};
use crate::column::{Names, item_field, with_item};
use crate::source::request::options::Missing;
use crate::type_name::type_name;

/// A column at which two schemas cannot be unified.
pub(crate) struct Conflict {
    pub path: Names,
    /// The column's type in each schema, or None where it is missing.
    pub found: [Option<String>; 2],
}

/// The fields of `a`, in order, widened to also fit the fields of `b`. Both are normalized.
pub(crate) fn widen_fields(a: &Fields, b: &Fields) -> Result<Fields, Conflict> {
    join_fields(a, b, Missing::Error)
}

/// As [`widen_fields`]. Where `missing` allows it, the fields that only `b` has come last.
pub(in crate::source) fn join_fields(a: &Fields, b: &Fields, missing: Missing) -> Result<Fields, Conflict> {
    let mut others: HashMap<&String, &FieldRef> = b.iter().map(|field| (field.name(), field)).collect();
    let alone = |field: &FieldRef, side: usize| {
        if missing == Missing::Null {
            return Ok(Arc::new(field.as_ref().clone().with_nullable(true)));
        }
        let mut found = [None, None];
        found[side] = Some(type_name(field.data_type()));
        Err(Conflict { path: vec![field.name().clone()], found })
    };
    let mut fields = Vec::new();
    for field in a {
        let within = |below: Conflict| Conflict { path: [vec![field.name().clone()], below.path].concat(), ..below };
        fields.push(match others.remove(field.name()) {
            Some(other) => widen_field(field, other, missing).map_err(within)?,
            None => alone(field, 0)?,
        });
    }
    for extra in b.iter().filter(|field| others.contains_key(field.name())) {
        fields.push(alone(extra, 1)?);
    }
    Ok(fields.into())
}

/// A column that cannot be read in one file cannot be read at all, or that file's values would become nulls. Ambiguous
/// text is the exception, since its values are intact.
fn widen_field(a: &FieldRef, b: &FieldRef, missing: Missing) -> Result<FieldRef, Conflict> {
    let widened = widen_type(a, b, missing)?;
    Ok(match [a, b].into_iter().find(|field| has_read_error(field) && !field.data_type().is_string()) {
        Some(unreadable) => Arc::new(with_read_error_of(Arc::unwrap_or_clone(widened), unreadable)),
        None => widened,
    })
}

fn widen_type(a: &FieldRef, b: &FieldRef, missing: Missing) -> Result<FieldRef, Conflict> {
    use DataType::*;
    let conflict = |found: [String; 2]| Conflict { path: Vec::new(), found: found.map(Some) };
    let of_types = || conflict([a, b].map(|field| type_name(field.data_type())));
    let data_type = match (a.data_type(), b.data_type()) {
        (_, Null) => return Ok(Arc::new(a.as_ref().clone().with_nullable(true))),
        (Null, _) => return Ok(Arc::new(b.as_ref().clone().with_name(a.name()).with_nullable(true))),
        _ if is_json_text(a) != is_json_text(b) => {
            return Ok(Arc::new(if is_json_text(a) { a } else { b }.as_ref().clone().with_nullable(true)));
        }
        _ if are_other_tools(a, b) => return Ok(Arc::new(json_text(a.name(), LargeUtf8))),
        (Struct(left), Struct(right)) => Struct(join_fields(left, right, missing)?),
        (left, right) => match item_field(left).zip(item_field(right)) {
            Some((left_item, right_item)) => {
                let item = widen_field(left_item, right_item, missing);
                let item = item.map_err(|below| if below.path.is_empty() { of_types() } else { below })?;
                match (left, right) {
                    (FixedSizeList(_, m), FixedSizeList(_, n)) if m != n => return Err(of_types()),
                    (FixedSizeList(..), FixedSizeList(..)) | (Map(..), Map(..)) => with_item(left, item),
                    (LargeList(_), _) | (_, LargeList(_)) => LargeList(item),
                    _ => List(item),
                }
            }
            None => widen_leaf(left, right).or_else(|| widen_leaf(right, left)).ok_or_else(of_types)?,
        },
    };
    let shapes = [a, b].map(|field| tensor_metadata(field)["shape"].take());
    if shapes[0] != shapes[1] {
        let describe = |shape: serde_json::Value| match shape.is_null() {
            true => "plain lists".to_owned(),
            false => format!("tensors of shape {shape}"),
        };
        return Err(conflict(shapes.map(describe)));
    }
    let widened = a.as_ref().clone().with_data_type(data_type);
    Ok(Arc::new(widened.with_nullable(a.is_nullable() || b.is_nullable())))
}

/// Whether both fields list a chat's tools or tool calls, and unifying their types would change what a template sees.
fn are_other_tools(a: &FieldRef, b: &FieldRef) -> bool {
    fn differ(a: &DataType, b: &DataType) -> bool {
        match (a, b, item_field(a).zip(item_field(b))) {
            (DataType::Struct(a), DataType::Struct(b), _) => {
                let mut pairs = a.iter().zip(b);
                a.len() != b.len() || pairs.any(|(a, b)| a.name() != b.name() || differ(a.data_type(), b.data_type()))
            }
            (_, _, Some((a, b))) => differ(a.data_type(), b.data_type()),
            _ => !a.is_null() && !b.is_null() && type_name(a) != type_name(b),
        }
    }
    let lists_structs = |field: &FieldRef| {
        item_field(field.data_type()).is_some_and(|item| matches!(item.data_type(), DataType::Struct(_)))
    };
    ["tools", "tool_calls"].contains(&a.name().as_str())
        && lists_structs(a)
        && lists_structs(b)
        && differ(a.data_type(), b.data_type())
}

/// A type that fits the values of both. The caller tries both argument orders.
fn widen_leaf(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::*;
    let width = |data_type: &DataType| data_type.primitive_width().unwrap_or(0);
    let wider = || if width(a) >= width(b) { a.clone() } else { b.clone() };
    Some(match (a, b) {
        _ if a == b => a.clone(),
        (Utf8, LargeUtf8) | (Binary | FixedSizeBinary(_), LargeBinary) | (FixedSizeBinary(_), Binary) => b.clone(),
        (Date32, Date64) | (Date32, Timestamp(_, None)) | (Time32(_), Time64(_)) => b.clone(),
        (Date64, Timestamp(unit, None)) => Timestamp(TimeUnit::Millisecond.max(*unit), None),
        (Time32(x), Time32(y)) => Time32(*x.max(y)),
        (Time64(x), Time64(y)) => Time64(*x.max(y)),
        (Duration(x), Duration(y)) => Duration(*x.max(y)),
        (Timestamp(x, left), Timestamp(y, right)) if left == right => Timestamp(*x.max(y), left.clone()),
        (Timestamp(x, Some(_)), Timestamp(y, Some(_))) => Timestamp(*x.max(y), Some("UTC".into())),
        _ if a.is_floating() && b.is_floating() => wider(),
        _ if a.is_integer() && b.is_integer() && a.is_signed_integer() == b.is_signed_integer() => wider(),
        _ if a.is_unsigned_integer() && b.is_signed_integer() => {
            [Int16, Int32, Int64].into_iter().find(|signed| width(signed) >= width(b).max(2 * width(a)))?
        }
        // A 64-bit integer that a float cannot represent is rejected when it is read.
        _ if a.is_integer() && b.is_floating() => {
            [Float16, Float32].into_iter().find(|float| width(float) >= width(b).max(2 * width(a))).unwrap_or(Float64)
        }
        _ => {
            let ((left_whole, left_scale), (right_whole, right_scale)) = (decimal_digits(a)?, decimal_digits(b)?);
            let scale = left_scale.max(right_scale);
            match (u8::try_from(left_whole.max(right_whole) + i16::from(scale)).ok()?, scale) {
                (precision @ ..=38, scale) => Decimal128(precision, scale),
                (precision @ ..=76, scale) => Decimal256(precision, scale),
                _ => return None,
            }
        }
    })
}

/// The digits before and after a decimal's point.
fn decimal_digits(data_type: &DataType) -> Option<(i16, i8)> {
    use DataType::*;
    match *data_type {
        Decimal32(digits, scale) | Decimal64(digits, scale) | Decimal128(digits, scale) | Decimal256(digits, scale) => {
            Some((i16::from(digits) - i16::from(scale), scale))
        }
        _ => None,
    }
}

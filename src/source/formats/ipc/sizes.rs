//! The decoded size of a batch, from its header.

use arrow_schema::DataType;

use super::body::BatchBody;
use super::declared::declared_len;
use super::dictionaries::DictionaryReader;
use super::layout::{BatchLayout, FieldNode, flattened};
use crate::error::Result;
use crate::memory::{Arena, Original, typed};
use crate::source::rows::sizing::{added, in_proportion};
use crate::source::rows::table::Section;
use crate::source::schema::size::value_bytes;
use crate::source::storage::blob::Access;

const PROFILE_STEPS: u64 = 1 << 14;

/// The decoded size of each array of a batch.
pub(super) fn node_bytes(
    columns: &[FieldNode],
    layout: &BatchLayout,
    access: &Access,
    dictionaries: &DictionaryReader,
) -> Result<Vec<u64>> {
    let mut bytes = Vec::new();
    let mut compressed = Vec::new();
    for (node, stored) in flattened(columns).into_iter().zip(&layout.arrays) {
        let each = dictionaries.mean_bytes(&node.field).unwrap_or_else(|| value_bytes(node.field.data_type()));
        let mut total = (stored.len as u64).saturating_mul(each);
        for text in stored.buffers.iter().skip(1).filter(|_| is_text(node.field.data_type())) {
            let len = text.end - text.start;
            match layout.compression.is_some() && len >= 8 {
                true => compressed.push((node.index, len, text.start..text.start + 8)),
                false => total = total.saturating_add(len),
            }
        }
        bytes.push(total);
    }
    let prefixes: Vec<_> = compressed.iter().map(|(.., prefix)| prefix.clone()).collect();
    for ((node, len, _), prefix) in compressed.into_iter().zip(access.read_ranges(&prefixes)?) {
        bytes[node] = bytes[node].saturating_add(declared_len(&prefix).unwrap_or(len));
    }
    Ok(bytes)
}

/// How the `bytes` of `columns` are distributed over a batch's rows, estimated from their outermost offsets.
pub(super) fn profile(
    body: &BatchBody,
    mut columns: Vec<&FieldNode>,
    rows: u64,
    bytes: &[u64],
) -> Result<Vec<Section>> {
    let mut sum = vec![Section { rows, bytes: 0 }];
    let step = rows.div_ceil(PROFILE_STEPS) as usize;
    while let Some(node) = columns.pop() {
        let own =
            flattened(std::slice::from_ref(node)).iter().map(|node| bytes[node.index]).fold(0, u64::saturating_add);
        let width = match node.field.data_type() {
            DataType::Struct(_) => {
                columns.extend(&node.children);
                continue;
            }
            DataType::List(_) | DataType::Map(..) | DataType::Utf8 | DataType::Binary => 4,
            DataType::LargeList(_) | DataType::LargeUtf8 | DataType::LargeBinary => 8,
            _ => {
                sum = added(&sum, &[Section { rows, bytes: own }]);
                continue;
            }
        };
        let offsets = body.array(node).bytes(0, 0..(rows as usize + 1).saturating_mul(width), &Arena::new(0))?;
        let offset = |row: usize| match width {
            4 => u64::from(typed::<u32>(&offsets)[row]),
            _ => typed::<u64>(&offsets)[row],
        };
        let weight = |start: usize| {
            let end = (start + step).min(rows as usize);
            Section { rows: (end - start) as u64, bytes: offset(end).saturating_sub(offset(start)).saturating_add(1) }
        };
        sum = added(&sum, &in_proportion(&Vec::from_iter((0..rows as usize).step_by(step).map(weight)), own));
    }
    Ok(sum)
}

fn is_text(data_type: &DataType) -> bool {
    use DataType::{Binary, BinaryView, LargeBinary, LargeUtf8, Utf8, Utf8View};
    matches!(data_type, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView)
}

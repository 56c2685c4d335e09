//! What a batch's header says of its size.

use std::collections::HashMap;

use arrow::ipc::RecordBatch as Header;
use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, Schema, UnionMode};

use super::index::{Frame, damaged};
use crate::column::{Names, item_field};
use crate::error::{Result, bail};
use crate::limits::MAX_BATCH_BYTES;
use crate::source::blob::Access;
use crate::source::size::{array_bytes, value_bytes};

/// Calls `visit` for each array of a batch, in the order of the format.
fn each_node<'a>(field: &'a Field, path: &mut Vec<&'a str>, visit: &mut dyn FnMut(&'a Field, &[&str])) {
    visit(field, path);
    match field.data_type() {
        DataType::Struct(children) => children.iter().for_each(|child| {
            path.push(child.name());
            each_node(child, path, visit);
            path.pop();
        }),
        DataType::Union(children, _) => children.iter().for_each(|(_, child)| each_node(child, path, visit)),
        DataType::RunEndEncoded(ends, values) => [ends, values].into_iter().for_each(|one| each_node(one, path, visit)),
        other => item_field(other).into_iter().for_each(|item| each_node(item, path, visit)),
    }
}

pub(super) fn node_paths(schema: &Schema) -> Vec<Names> {
    let mut paths = Vec::new();
    for field in schema.fields() {
        each_node(field, &mut vec![field.name()], &mut |_, path| paths.push(path.iter().map(|&n| n.into()).collect()));
    }
    paths
}

/// The decoded size of each array of a batch.
pub(super) fn node_bytes(
    schema: &Schema,
    header: &Header,
    frame: &Frame,
    access: &Access,
    dictionaries: &HashMap<i64, ArrayRef>,
) -> Result<Vec<u64>> {
    let mut fields = Vec::new();
    schema.fields().iter().for_each(|column| each_node(column, &mut Vec::new(), &mut |field, _| fields.push(field)));
    let (nodes, buffers) = header.nodes().zip(header.buffers()).ok_or_else(|| damaged("a batch has no arrays"))?;
    if nodes.len() != fields.len() || nodes.iter().take(1).any(|first| first.length() != header.length()) {
        return Err(damaged("a batch does not fit the schema"));
    }
    let (mut buffers, mut view_buffers) = (buffers.iter(), header.variadicBufferCounts().into_iter().flatten());
    let (mut bytes, mut compressed) = (Vec::new(), Vec::new());
    for (node, (field, values)) in fields.into_iter().zip(nodes).enumerate() {
        let (fixed, of_text) = match field.data_type() {
            DataType::Null | DataType::RunEndEncoded(..) => (0, 0),
            DataType::Struct(_) | DataType::FixedSizeList(..) | DataType::Union(_, UnionMode::Sparse) => (1, 0),
            DataType::ListView(_) | DataType::LargeListView(_) => (3, 0),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => (2, 1),
            DataType::Utf8View | DataType::BinaryView => (2, view_buffers.next().unwrap_or(0) as usize),
            _ => (2, 0),
        };
        #[expect(deprecated, reason = "the reader finds dictionaries by this id")]
        let each = match field.dict_id().and_then(|id| dictionaries.get(&id)) {
            Some(values) => array_bytes(values, 0..values.len()) / values.len().max(1) as u64,
            None => value_bytes(field.data_type()),
        };
        bytes.push(u64::try_from(values.length()).map_err(damaged)?.saturating_mul(each));
        for text in buffers.by_ref().take(of_text.saturating_add(fixed)).skip(fixed) {
            let (start, len) = (frame.body.start.saturating_add(text.offset() as u64), text.length() as u64);
            if start.saturating_add(len) > frame.body.end {
                return Err(damaged("a buffer lies outside its batch"));
            }
            match header.compression().is_some() && len >= 8 {
                true => compressed.push((node, len, start..start + 8)),
                false => bytes[node] = bytes[node].saturating_add(len),
            }
        }
    }
    let prefixes: Vec<_> = compressed.iter().map(|(.., prefix)| prefix.clone()).collect();
    for ((node, len, _), prefix) in compressed.into_iter().zip(access.read_ranges(&prefixes)?) {
        bytes[node] = bytes[node].saturating_add(claimed_len(&prefix).unwrap_or(len));
    }
    Ok(bytes)
}

/// The size that a compressed buffer claims, unless it is stored as it is.
fn claimed_len(buffer: &[u8]) -> Option<u64> {
    u64::try_from(i64::from_le_bytes(*buffer.first_chunk()?)).ok()
}

/// Refuses a compressed batch that claims too much, since the decoder takes that memory on trust.
pub(super) fn check_expansion(header: &Header, body: &[u8]) -> Result<()> {
    let buffers = header.compression().and(header.buffers()).into_iter().flatten().filter(|buffer| buffer.length() > 0);
    let claims = buffers.filter_map(|buffer| claimed_len(body.get(buffer.offset() as usize..)?));
    let total = claims.fold(0, u64::saturating_add);
    if total > MAX_BATCH_BYTES as u64 {
        bail!(Limit, "a compressed batch claims {total} bytes, past the limit of 4 GiB; the file may be damaged");
    }
    Ok(())
}

//! Where each array of a batch is stored in the file.

use std::ops::Range;

use arrow::ipc::{CompressionType, MetadataVersion};
use arrow_schema::{DataType, FieldRef, Schema, UnionMode};

use super::index::{Frame, damaged};
use crate::column::{Names, item_field};
use crate::error::Result;

/// One array of every batch: a column or one of its descendants.
pub(super) struct FieldNode {
    pub field: FieldRef,
    pub path: Names,
    /// The node's index in depth-first order, as the format lists nodes.
    pub index: usize,
    pub children: Vec<FieldNode>,
}

impl FieldNode {
    /// The node of each column.
    pub fn columns(schema: &Schema) -> Vec<Self> {
        let mut count = 0;
        schema.fields().iter().map(|field| Self::new(field, vec![field.name().clone()], &mut count)).collect()
    }

    fn new(field: &FieldRef, path: Names, count: &mut usize) -> Self {
        let index = *count;
        *count += 1;
        let below: Vec<&FieldRef> = match field.data_type() {
            DataType::Struct(children) => children.iter().collect(),
            DataType::Union(children, _) => children.iter().map(|(_, child)| child).collect(),
            DataType::RunEndEncoded(ends, values) => vec![ends, values],
            other => item_field(other).into_iter().collect(),
        };
        let is_struct = matches!(field.data_type(), DataType::Struct(_));
        let child = |child: &FieldRef| {
            let name = is_struct.then(|| child.name().clone());
            Self::new(child, path.iter().cloned().chain(name).collect(), count)
        };
        Self { children: below.into_iter().map(child).collect(), field: field.clone(), path, index }
    }
}

/// The nodes and all their descendants, in depth-first order.
pub(super) fn flattened(nodes: &[FieldNode]) -> Vec<&FieldNode> {
    let mut all = Vec::new();
    let mut unseen = nodes.iter().rev().collect::<Vec<_>>();
    while let Some(node) = unseen.pop() {
        all.push(node);
        unseen.extend(node.children.iter().rev());
    }
    all
}

/// The arrays of one batch. Every buffer is within the batch's body.
pub(super) struct BatchLayout {
    pub rows: u64,
    pub compression: Option<CompressionType>,
    pub arrays: Vec<ArrayLocation>,
}

pub(super) struct ArrayLocation {
    pub len: usize,
    pub nulls: usize,
    pub validity: Option<Range<u64>>,
    pub buffers: Vec<Range<u64>>,
}

impl BatchLayout {
    pub fn new(frame: &Frame, columns: &[FieldNode]) -> Result<Self> {
        let message = frame.message()?;
        let header = message.header_as_record_batch().ok_or_else(|| damaged("a message is not a batch"))?;
        let rows = u64::try_from(header.length()).map_err(damaged)?;
        let compression = header.compression().map(|compression| compression.codec());
        if rows == 0 {
            return Ok(Self { rows, compression, arrays: Vec::new() });
        }
        let mismatch = || damaged("a batch does not fit the schema");
        let (counts, buffers) = header.nodes().zip(header.buffers()).ok_or_else(|| damaged("a batch has no arrays"))?;
        let nodes = flattened(columns);
        if counts.len() != nodes.len() || columns.iter().any(|top| counts.get(top.index).length() != header.length()) {
            return Err(mismatch());
        }
        let mut buffers = buffers.iter();
        let mut text_counts = header.variadicBufferCounts().into_iter().flatten();
        let mut next_buffer = || range_of(buffers.next().ok_or_else(mismatch)?, &frame.body);
        let mut arrays = Vec::with_capacity(nodes.len());
        for (node, count) in nodes.into_iter().zip(counts) {
            let (has_validity, others) = match node.field.data_type() {
                DataType::Null | DataType::RunEndEncoded(..) => (false, 0),
                DataType::Union(_, mode) => {
                    (message.version() < MetadataVersion::V5, if *mode == UnionMode::Dense { 2 } else { 1 })
                }
                DataType::Struct(_) | DataType::FixedSizeList(..) => (true, 0),
                DataType::ListView(_) | DataType::LargeListView(_) => (true, 2),
                DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => (true, 2),
                DataType::Utf8View | DataType::BinaryView => {
                    (true, 1 + u64::try_from(text_counts.next().ok_or_else(mismatch)?).map_err(damaged)?)
                }
                _ => (true, 1),
            };
            arrays.push(ArrayLocation {
                len: usize::try_from(count.length()).map_err(damaged)?,
                nulls: usize::try_from(count.null_count()).map_err(damaged)?,
                validity: has_validity.then(&mut next_buffer).transpose()?,
                buffers: (0..others).map(|_| next_buffer()).collect::<Result<_>>()?,
            });
        }
        Ok(Self { rows, compression, arrays })
    }
}

fn range_of(buffer: &arrow::ipc::Buffer, body: &Range<u64>) -> Result<Range<u64>> {
    let start = body.start.saturating_add(buffer.offset() as u64);
    match start.saturating_add(buffer.length() as u64) {
        end if end <= body.end => Ok(start..end),
        _ => Err(damaged("a buffer is outside its batch")),
    }
}

//! The parts of a layout for batches that are returned as unpadded rows.

use arrow_schema::{DataType, Schema};

use super::{Column, FillRule, Layout, Leaf, Output, Role, Rule};
use crate::column::{field_at, item_field};
use crate::error::Result;
use crate::tensor::Scalar;

/// How one column appears in a row.
#[derive(Debug)]
pub(crate) struct RowColumn {
    /// Whether nulls are preserved. A `Pad` with a fill replaces them.
    pub keeps_nulls: bool,
    /// For each struct on the column's path, outermost first, the number of lists directly around that struct.
    pub lists_around: Vec<usize>,
}

impl Layout {
    /// `has_fill` says for each column whether its `Pad` was given a fill.
    pub(super) fn set_row_columns(&mut self, has_fill: &[bool]) -> Result<()> {
        let is_packed = self.pack().is_some();
        let mut all = Vec::new();
        for (column, &has_fill) in self.columns.iter_mut().zip(has_fill) {
            if column.is_window() {
                all.push(None);
                continue;
            }
            let reading = &self.readings[column.reading];
            let dtype = self.outputs[column.output].dtype().filter(|_| !has_fill && column.decoded.is_none());
            match dtype {
                Some(dtype) if dtype.is_float() && !column.blank_first => {
                    column.missing = FillRule::Fill(Scalar::Float(f64::NAN).to_bytes(dtype)?);
                }
                Some(_) if column.missing == FillRule::Reject => column.missing = FillRule::Fill([0; 8]),
                _ => {}
            }
            let lists_around = if is_packed { Vec::new() } else { lists_around(&self.wanted, &reading.leaf) };
            all.push(Some(RowColumn { keeps_nulls: !has_fill, lists_around }));
        }
        self.row_columns = Some(all);
        Ok(())
    }

    /// Whether an output only marks padding or damaged cells, which an unpadded row does not need.
    pub fn is_left_out_of_rows(&self, output: usize) -> bool {
        let (Some(row_columns), Some(index)) = (&self.row_columns, self.column_of(output)) else { return false };
        let column = &self.columns[index];
        if row_columns[index].is_none() || output == column.output || self.coordinates(index).is_some() {
            return false;
        }
        let Output { path, role, shape, .. } = &self.outputs[output];
        let is_ragged = column.decoded.as_ref().is_some_and(|decoded| decoded.decoder.outputs.arrays[0].is_ragged());
        let is_size = path.last().is_some_and(|name| name.ends_with("_size"));
        let is_own_mask = *role == Role::Mask && shape.contains(&None);
        (column.mask && output == column.output + 1) || (is_ragged && (is_size || is_own_mask))
    }

    /// The column that an output belongs to. None for a generated one.
    pub fn column_of(&self, output: usize) -> Option<usize> {
        let is_generated = output >= self.outputs.len() - self.generated.len();
        self.columns.partition_point(|column| column.output <= output).checked_sub(1).filter(|_| !is_generated)
    }
}

impl Column {
    fn is_window(&self) -> bool {
        self.rules.iter().any(|rule| matches!(rule, Rule::Window { .. }))
    }
}

/// Stops at a fixed-size list, whose axes stay with the leaf.
fn lists_around(schema: &Schema, leaf: &Leaf) -> Vec<usize> {
    let lists_at = |names: usize| {
        let mut data_type = field_at(schema.fields(), &leaf.names[..names])?.data_type();
        let mut lists = 0;
        while let Some(item) = item_field(data_type) {
            if matches!(data_type, DataType::FixedSizeList(..)) {
                return None;
            }
            data_type = item.data_type();
            lists += 1;
        }
        Some(lists)
    };
    (1..leaf.names.len()).map_while(lists_at).collect()
}

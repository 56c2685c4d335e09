//! Strips stored padding from rows before they are packed.

use std::ops::Range;
use std::sync::Arc;

use super::view::View;
use crate::error::{Result, error};
use crate::layout::Layout;
use crate::spec::SpecType;
use crate::tensor::Scalar;

/// Narrows each packed list to the range where the pack's mask is nonzero. The lists of a row have equal lengths.
pub(super) fn trim(layout: &Layout, views: &mut [View], rows: usize) -> Result<()> {
    let Some(reading) = layout.pack_mask.map(|column| layout.columns[column].reading) else { return Ok(()) };
    let mask = &views[reading];
    let leaf = &layout.readings[reading].leaf;
    let SpecType::Tensor(dtype) = leaf.content else { unreachable!("a pack's mask holds numbers") };
    let is_real = |item: usize| {
        let value = Scalar::load(dtype, &mask.values[item * dtype.width()..][..dtype.width()]);
        value != Scalar::Int(0) && value != Scalar::Float(0.0) && mask.is_valid(item)
    };
    let real_range = |row: usize| {
        let items = mask.levels[0].range(row);
        let start = items.clone().take_while(|&item| !is_real(item)).count();
        let end = start + items.clone().skip(start).take_while(|&item| is_real(item)).count();
        if items.skip(end).any(is_real) {
            let error = error!(
                Value,
                "a pack strips padding only at the ends of a row, and this mask is 0 at position {end}: pad these rows, with no pack"
            );
            return Err(error.in_column(leaf.path()).at_row(row as u64));
        }
        Ok(start..end)
    };
    let parts: Vec<Range<usize>> = (0..rows).map(real_range).collect::<Result<_>>()?;
    for (view, reading) in views.iter_mut().zip(&layout.readings) {
        if reading.leaf.ragged_depth() > 0 {
            let narrowed = |(row, part): (usize, &Range<usize>)| {
                let start = view.levels[0].range(row).start;
                start + part.start..start + part.end
            };
            let ranges: Arc<[_]> = parts.iter().enumerate().map(narrowed).collect();
            view.levels[0].set_ranges(ranges);
        }
    }
    Ok(())
}

//! Measures and validates the row lengths from which an epoch is planned.

use std::sync::Arc;

use super::{LoaderData, SizedTable, bucket_numbers, cell_lengths};
use crate::collate::Chunks;
use crate::dataset::{once, scan_lengths};
use crate::error::{Error, Result, bail, error};
use crate::layout::{Anchors, Form, Overflow, Sample, Strategy};
use crate::memory::trim_heap;
use crate::plan::{DataSummary, OrderVersion, Unit};

impl LoaderData {
    pub fn summary(&self) -> Result<&Arc<DataSummary>> {
        once(&self.summary, || {
            if let (Form::Windows(windows), OrderVersion::Third | OrderVersion::Fourth) =
                (&self.layout.form, self.version)
            {
                self.dataset.check_time_steps(windows.is_forecast())?;
            }
            let sized = self.sized_table()?;
            let is_sliced = sized.slices.is_some();
            let has_history = self.layout.anchors().is_some() && self.dataset.has_history() && !is_sliced;
            let mut summary = DataSummary {
                parts: Vec::new(),
                mixed: false,
                quotas: None,
                version: self.version,
                pool_bytes: sized.streamed.then(|| self.pool_bytes()),
                lengths: if is_sliced { [].into() } else { self.lengths(sized)? },
                history: if has_history { self.history()? } else { None },
                slices: sized.slices.clone(),
                left_out: 0,
            };
            self.check(&summary, sized)?;
            self.add_parts(&mut summary, sized)?;
            if sized.streamed {
                // Pools load on other threads, which would not reuse the memory that the earlier passes freed.
                trim_heap();
            }
            Ok(Arc::new(summary))
        })
    }

    /// The number of leading time steps of each series that cannot be anchors. None for a list with another time axis.
    fn history(&self) -> Result<Option<Arc<[u32]>>> {
        let column = &self.layout.columns[0];
        let path = &self.layout.readings[column.reading].leaf.names;
        let is_along_steps = column.time_axis().unwrap_or(0) == 0 && self.dataset.has_steps_at(path);
        Ok(self.dataset.timelines()?.history.clone().filter(|_| is_along_steps))
    }

    fn lengths(&self, SizedTable { table, .. }: &SizedTable) -> Result<Arc<[u32]>> {
        let layout = &*self.layout;
        let Some(column) = layout.measured.map(|column| &layout.columns[column]) else { return Ok([].into()) };
        if let Some(cells) = layout.measured_cells() {
            return cell_lengths::cell_lengths(self, cells);
        }
        if let Some(leaf) = layout.measured_numbers() {
            return bucket_numbers::lengths(&**table, leaf, self.options.max_tokens);
        }
        if let Some(cached_rows) = self.cached_rows()? {
            return Ok(cached_rows.lengths(layout).into());
        }
        let leaf = &layout.readings[column.reading].leaf;
        let outermost =
            column.time_axis().unwrap_or(0) == 0 && leaf.lists[0].as_ref().is_none_or(|shape| shape.len() == 1);
        if outermost
            && layout.also_measured.is_empty()
            && layout.pack_mask.is_none()
            && layout.anchors().is_none_or(|anchors| anchors.sample != Sample::Next)
        {
            return if layout.anchors().is_some() {
                self.dataset.lengths(&leaf.names)
            } else {
                self.dataset.own_lengths(&leaf.names)
            };
        }
        let measure = |chunk: &_| Ok(Chunks::new(layout, std::slice::from_ref(chunk))?.lengths(layout));
        scan_lengths(&**table, &layout.wanted, measure)
    }

    /// Rejects rows that fit in no batch, and data in which no series has a window.
    fn check(&self, summary: &DataSummary, sized: &SizedTable) -> Result<()> {
        let lengths = &summary.lengths;
        let path = self.layout.measured_path();
        let check_each = |find_error: &dyn Fn(usize) -> Option<Error>| {
            for (&length, row) in lengths.iter().zip(0..) {
                if let Some(error) = find_error(length as usize) {
                    return Err(sized.table.locate(row, error.in_column(&path)));
                }
            }
            Ok(())
        };
        check_each(&|length| {
            (length == u32::MAX as usize)
                .then(|| error!(Limit, "a list has {length} items or more, which is the limit"))
        })?;
        let max_rows = summary.pool_bytes.map_or(sized.rows, |bytes| sized.rows.min(bytes / 2));
        if max_rows > u32::MAX.into()
            && matches!(self.order.unit, Unit::Bucketed { .. } | Unit::Classed { .. } | Unit::Packed(_))
        {
            bail!(Limit, "buckets and packs are planned from at most {} rows at a time; lower memory", u32::MAX);
        }
        match &self.order.unit {
            Unit::Bucketed { axis, max_tokens: Some(tokens) } => check_each(&|length| {
                let width = axis.width(length);
                (width > *tokens).then(|| match self.layout.measured_cells() {
                    Some(_) => error!(Value, "expected at most max_tokens={tokens} values, found {width}: pass max_tokens={width} or more"),
                    None => error!(Value, "expected at most max_tokens={tokens} values, found {width}: Pad(max_length={tokens}) truncates longer rows"),
                })
            }),
            Unit::Packed(pack) if pack.strategy == Strategy::BestFit && pack.overflow == Overflow::Error => {
                check_each(&|length| {
                    let most = pack.length;
                    (length > most).then(|| error!(Value, "expected at most the pack's {most} values, found {length}: overflow='split' or 'truncate' accepts longer rows"))
                })
            }
            Unit::Window(anchors) if (0..lengths.len()).all(|row| summary.candidates(anchors, row).count == 0) => {
                check_has_no_series(anchors, lengths, summary.history.is_some(), &path)
            }
            _ => Ok(()),
        }
    }
}

/// Called when no series has a window, which is an error unless the data is empty.
pub(super) fn check_has_no_series(anchors: &Anchors, lengths: &[u32], has_history: bool, path: &str) -> Result<()> {
    let (Some(shortest), Some(longest)) = (lengths.iter().min(), lengths.iter().max()) else { return Ok(()) };
    let future = match anchors.sample {
        Sample::Next => String::new(),
        _ => format!(" + min_future={} + holdout={}", anchors.min_future, anchors.holdout),
    };
    let history = if has_history { ", including the history before their split, which has no anchors" } else { "" };
    bail!(
        Value,
        "no series has a window: one needs min_past={}{future} time steps, and the {} series of '{path}' have lengths from {shortest} to {longest}{history}",
        anchors.min_past,
        lengths.len()
    )
}

//! Measures each row for the epoch plan, and checks that a row's lists have consistent lengths.

use super::view::View;
use crate::error::{Result, error};
use crate::layout::{Column, Layout, Rule, Sample};

/// The length of a row in the measured column. For [`Sample::Next`] it is the anchor itself.
pub(super) fn measure(layout: &Layout, column: &Column, view: &View, row: usize) -> usize {
    let axis = column.time_axis().unwrap_or(0);
    let Some(anchors) = layout.anchors().filter(|anchors| anchors.sample == Sample::Next) else {
        return view.length(row, axis);
    };
    let visible = view.length(row, axis).saturating_sub(anchors.holdout);
    let flags = layout.readings[column.reading].flags_per_cell();
    let mut anchor = 0;
    view.lists(row, axis, &mut |steps| {
        let last_real = steps.take(visible).rposition(|step| has_real(view, axis + 1, step, flags));
        anchor = anchor.max(last_real.map_or(0, |last| last + 1));
    });
    anchor
}

fn has_real(view: &View, level: usize, item: usize, flags: usize) -> bool {
    match (view.levels.get(level), &view.nulls) {
        (Some(lists), _) => lists.range(item).any(|item| has_real(view, level + 1, item, flags)),
        (None, Some(nulls)) => (item * flags..(item + 1) * flags).any(|flag| nulls.is_valid(flag)),
        (None, None) => true,
    }
}

/// Rejects a windowed list that is shorter than the first span's, and packed lists of unequal lengths.
pub(super) fn check_alignment(layout: &Layout, views: &[View], rows: usize) -> Result<()> {
    let Some(first) = layout.measured.map(|column| &layout.columns[column]) else { return Ok(()) };
    let Some(first_axis) = first.time_axis() else { return Ok(()) };
    let first_view = &views[first.reading];
    let first_path = layout.readings[first.reading].leaf.path();
    let forecast = layout.anchors().filter(|anchors| anchors.sample == Sample::Next);
    for column in &layout.columns {
        let Some(axis) = column.time_axis() else { continue };
        let horizon = match (&column.rules[axis], forecast) {
            (Rule::Window { offsets, known: true }, Some(anchors)) => Some((offsets.len, anchors)),
            _ if column.reading == first.reading && axis == 0 && first_axis == 0 => continue,
            _ => None,
        };
        for row in 0..rows {
            let steps = first_view.length(row, first_axis);
            let reach = horizon.and_then(|(future, anchors)| {
                let anchor = measure(layout, first, first_view, row);
                (anchor >= anchors.min_past)
                    .then(|| (anchor, anchor.saturating_add(future).saturating_add(anchors.holdout)))
            });
            let mut problem = None;
            views[column.reading].lists(row, axis, &mut |list| {
                let found = list.len();
                if layout.pack().is_some() && found != steps {
                    problem = Some(error!(Value, "pack needs one length per row: expected {steps} values as in '{first_path}', found {found}"));
                } else if found < steps {
                    problem = Some(error!(Value, "expected at least {steps} time steps as in '{first_path}', found {found}"));
                } else if let Some((anchor, needed)) = reach.filter(|(_, needed)| found < *needed) {
                    problem = Some(error!(
                        Value,
                        "a known column must reach the horizon of the forecast from time step {anchor}: expected {needed} time steps, found {found}"
                    ));
                }
            });
            if let Some(problem) = problem {
                return Err(problem.in_column(layout.readings[column.reading].leaf.path()).at_row(row as u64));
            }
        }
    }
    Ok(())
}

//! Finds windows over lists that `split_time` left whole, because they are not among the columns of the series.

use crate::dataset::Dataset;
use crate::error::{Result, error};
use crate::layout::{Column, Layout, Rule};

/// Whether `layout` has such windows. It is an error if held-out time steps would get anchors, or affect a scale.
pub(super) fn check(dataset: &Dataset, layout: &Layout) -> Result<bool> {
    if layout.anchors().is_none() || !dataset.ends_at_a_cut() {
        return Ok(false);
    }
    let path_of = |column: &Column| &layout.readings[column.reading].leaf.names;
    let is_known = |column: &Column| column.rules.iter().any(|rule| matches!(rule, Rule::Window { known: true, .. }));
    let mut has_uncut = false;
    for (index, column) in layout.columns.iter().enumerate() {
        let path = path_of(column);
        if column.time_axis().is_none() || dataset.has_steps_at(path) {
            continue;
        }
        has_uncut = true;
        let is_known_ahead = layout.columns.iter().any(|other| path_of(other) == path && is_known(other));
        let problem = match index {
            0 => "windows would have anchors in",
            _ if !is_known_ahead && dataset.depends_on_scale(path) => "scale would be fitted on",
            _ => continue,
        };
        let error = error!(
            Value,
            "split_time does not cut this list, so {problem} its held-out time steps; name it in with_time, or \
             replace split_time with Windows(holdout=N)"
        );
        return Err(error.in_column(path.join(".")));
    }
    Ok(has_uncut)
}

//! Uses the times of some series to find which time steps are merged, and where missing ones are inserted.

use std::ops::Range;

use arrow_array::RecordBatch;

use super::{Duplicates, Rules};
use crate::dataset::groups::ties;
use crate::dataset::items::Splice;
use crate::dataset::keys::describe_key;
use crate::dataset::ops::series::order::order_values;
use crate::dataset::time::{Grid, TimeSpan};
use crate::error::{Error, Result, error};

/// The changes to apply to every list of a chunk.
#[derive(Default)]
pub(super) struct Arrangement {
    /// The range of items merged into each time step, or none if nothing is merged.
    pub merged: Option<Vec<Range<usize>>>,
    /// Inserts the missing time steps among the merged items.
    pub splice: Splice,
    /// The time of every output time step, if there is a grid and the times are wanted.
    pub ticks: Vec<i64>,
    /// The offset of each row's input items.
    starts: Vec<usize>,
}

impl Arrangement {
    /// Converts the item index in an error to a row and a time step.
    pub fn locate(&self, error: Error) -> Error {
        let Some(item) = error.row() else { return error };
        let row = self.starts.partition_point(|&start| start as u64 <= item) - 1;
        error.at_row(row as u64).at_item(Some(item - self.starts[row] as u64))
    }
}

impl Rules {
    /// `spans` yields the span of each row of `chunk`. A row may be a slice of its series.
    ///
    /// `observe` is called with the input and output index, within the row, of the first time step at each time.
    pub(super) fn arrange(
        &self,
        chunk: &RecordBatch,
        spans: &mut dyn Iterator<Item = TimeSpan>,
        wants_ticks: bool,
        mut observe: impl FnMut(usize, usize),
    ) -> Result<Arrangement> {
        let (lengths, times) = order_values(chunk, &self.order)?;
        let (ticks, ties) = match &self.grid {
            Some(grid) => (grid.clock.ticks(&times[0])?, None),
            None => (Vec::new().into(), Some(ties(&times)?)),
        };
        let mut made = Arrangement::default();
        let mut absorbed = Vec::new();
        let mut start = 0;
        let stride = self.grid.as_ref().and_then(Grid::ticks_in_a_step).filter(|_| !self.rounds_down);
        made.ticks.reserve(if wants_ticks { ticks.len() + ticks.len() / 8 } else { 0 });
        for (row, length) in lengths.into_iter().enumerate() {
            let reject = |step: usize, error: Error| {
                Err(error.in_column(self.order[0].join(".")).at_row(row as u64).at_item(Some(step as u64)))
            };
            let grid = self
                .grid
                .as_ref()
                .zip(spans.next())
                .map(|(grid, span)| grid.over(&self.span_on(grid, &span)?))
                .transpose()?;
            let rounding_grid = grid.as_ref().filter(|_| self.rounds_down);
            // The row's merged items so far, how many of them are in the splice, and the latest grid position.
            let mut kept = 0;
            let mut spliced = 0;
            let mut latest = 0;
            let mut steps = 0..length;
            while let Some(step) = steps.next() {
                let position = match &grid {
                    Some(grid) => match grid.position(ticks[start + step])? {
                        (position, is_exact) if is_exact || self.rounds_down => position,
                        _ => return reject(step, self.off_grid(ticks[start + step], grid.tick(0)?)),
                    },
                    None => {
                        let is_tie = step > 0 && ties.as_ref().is_some_and(|ties| ties.value(start + step - 1));
                        latest + u64::from(!is_tie)
                    }
                };
                let is_repeat = step > 0 && position == latest;
                if is_repeat && self.duplicates == Duplicates::Error {
                    let time = match self.grid.as_ref().zip(rounding_grid) {
                        Some((grid, own)) => format!("{} after rounding", grid.clock.show(own.tick(position)?)),
                        None => describe_key(&self.order, &times, start + step),
                    };
                    return reject(step, repeated(&time));
                }
                if is_repeat && self.duplicates != Duplicates::Keep {
                    absorbed.push(start + step);
                    continue;
                }
                if let Some(grid) = grid.as_ref().filter(|_| step > 0 && position > latest + 1) {
                    made.splice.copy(spliced..kept);
                    made.splice.nulls((position - latest - 1) as usize);
                    spliced = kept;
                    if wants_ticks {
                        for missing in latest + 1..position {
                            made.ticks.push(grid.tick(missing)?);
                        }
                    }
                }
                if !is_repeat {
                    observe(step, made.splice.open_items() + kept - spliced);
                }
                if wants_ticks {
                    made.ticks.push(rounding_grid.map_or(Ok(ticks[start + step]), |grid| grid.tick(position))?);
                }
                kept += 1;
                latest = position;
                // Fast path: most time steps are exactly one interval after the previous one.
                if let Some(stride) = stride {
                    let rest = &ticks[start + step..start + length];
                    let plain = rest.windows(2).take_while(|pair| pair[1].wrapping_sub(pair[0]) == stride).count();
                    let new = made.splice.open_items() + kept - spliced;
                    (0..plain).for_each(|later| observe(step + 1 + later, new + later));
                    if wants_ticks {
                        made.ticks.extend_from_slice(&rest[1..][..plain]);
                    }
                    steps.start += plain;
                    kept += plain;
                    latest += plain as u64;
                }
            }
            made.splice.copy(spliced..kept);
            made.splice.end_row(kept);
            made.starts.push(start);
            start += length;
        }
        made.merged = (!absorbed.is_empty()).then(|| runs(start, &absorbed));
        Ok(made)
    }

    fn off_grid(&self, tick: i64, first: i64) -> Error {
        let grid = self.grid.as_ref().expect("only a grid has times off it");
        let every = grid.every;
        let found = grid.clock.show(tick);
        if grid.skips_day_of(tick) {
            return error!(
                Value,
                "expected a business day under every={every}, found {found}, which is on a weekend; choose every='1d', or \
                 move it to Friday with round='down'"
            );
        }
        let first = grid.clock.show(first);
        error!(
            Value,
            "expected a time a whole number of every={every} after the series' first, {first}, found {found}; choose a finer every, or move the times to the grid with round='down'"
        )
    }
}

fn repeated(time: &str) -> Error {
    error!(Value, "a series has two time steps at {time}; duplicates='first', 'last', 'sum' or 'mean' makes them one")
}

/// Splits `0..items` into runs. Each item in `absorbed` joins the run before it.
fn runs(items: usize, absorbed: &[usize]) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    let mut absorbed = absorbed.iter().peekable();
    for item in 0..items {
        match (absorbed.next_if(|&&next| next == item), runs.last_mut()) {
            (Some(_), Some(open)) => open.end += 1,
            _ => runs.push(item..item + 1),
        }
    }
    runs
}

//! The rows of the batch being collated, located in their chunks once for all columns.

use std::cell::RefCell;
use std::ops::Range;

use super::DatasetLookup;
use super::chunks::Chunks;
use super::place::Run;
use super::records::Gathered;
use super::view::ChunkLocation;
use crate::error::{Error, Result};
use crate::layout::{BatchPicks, Column, Form, Holdout, Layout, Offsets, Pick, Sample};

pub(super) struct Rows<'a> {
    pub layout: &'a Layout,
    pub chunks: &'a Chunks,
    pub dataset: DatasetLookup<'a>,
    pub picks: &'a [Pick],
    pub locations: Vec<ChunkLocation>,
    /// One entry per reading, if the chunks have records. The first column that needs a block takes it.
    pub gathered: RefCell<Vec<Gathered>>,
    /// Whether each pick is the row after the one before it.
    pub are_consecutive: bool,
    /// The number of rows in the batch. The picks of one packed row share a slot.
    pub slots: usize,
    /// The size of a packed batch's segment axis.
    pub segments: Option<usize>,
}

impl<'a> Rows<'a> {
    pub fn new(
        layout: &'a Layout,
        chunks: &'a Chunks,
        selection: &'a BatchPicks,
        dataset: DatasetLookup<'a>,
    ) -> Result<Self> {
        let picks = &selection.picks[..];
        let longest = || picks.chunk_by(|a, b| a.slot == b.slot).map(<[_]>::len).max().unwrap_or(1);
        let segments = layout.pack().map(|pack| pack.max_segments.unwrap_or_else(longest));
        let locations: Vec<ChunkLocation> = picks.iter().map(|pick| chunks.locate(pick.row)).collect();
        let gathered = chunks.records.as_ref().map_or(Ok(Vec::new()), |records| records.gather(picks))?.into();
        let are_consecutive = picks.windows(2).all(|pair| pair[0].row + 1 == pair[1].row);
        Ok(Self {
            layout,
            chunks,
            dataset,
            picks,
            locations,
            gathered,
            are_consecutive,
            slots: selection.slots(),
            segments,
        })
    }

    /// A run of length one for each pick, positioned at its slot, or at its segment if each slot has `segments`.
    pub fn runs(&self, segments: Option<usize>) -> Vec<Run> {
        let mut next = 0;
        let run = |(pick, (location, picked)): (usize, (&ChunkLocation, &Pick))| {
            let at = segments.map_or(picked.slot as usize, |segments| next.max(picked.slot as usize * segments));
            next = at + 1;
            Run { chunk: location.chunk as u32, pick: pick as u32, start: location.index, len: 1, at, real: true }
        };
        self.locations.iter().zip(self.picks).enumerate().map(run).collect()
    }

    /// How many time steps of a windowed list of length `len` are not hidden by the holdout or by `split_time`.
    #[inline]
    pub fn visible(&self, pick: u32, len: usize, known: bool) -> usize {
        let hiding = self.layout.anchors().filter(|anchors| anchors.holdout > 0 || self.layout.has_uncut_lists);
        let Some(anchors) = hiding else { return len };
        if known && anchors.sample == Sample::Next {
            return len.saturating_sub(anchors.holdout);
        }
        self.steps(pick).saturating_sub(anchors.holdout).min(len)
    }

    /// Whether a window is a forecast's past. At anchor 0 it has no edge value, since the first value is in the future.
    pub fn is_forecast_past(&self, offsets: &Offsets) -> bool {
        matches!(&self.layout.form, Form::Windows(windows) if windows.is_forecast()) && offsets.runs[0].start < 0
    }

    /// The items of a list in `keep` that are not hidden by the holdout.
    #[inline(always)]
    pub fn before_holdout(&self, pick: u32, items: Range<usize>, holdout: Holdout) -> Range<usize> {
        match holdout {
            Holdout::Never => items,
            Holdout::IfAsLong if items.len() != self.steps(pick) => items,
            _ => items.start..items.start + self.visible(pick, items.len(), false),
        }
    }

    /// The length of a pick's series.
    fn steps(&self, pick: u32) -> usize {
        let first = &self.layout.columns[0];
        let location = self.locations[pick as usize];
        self.chunks.views[first.reading][location.chunk].length(location.index, first.time_axis().unwrap_or(0))
    }

    /// Records in `truncated` that a pick has lost values.
    #[cold]
    pub fn mark_truncated(&self, truncated: &mut Vec<bool>, pick: u32) {
        truncated.resize(self.picks.len(), false);
        truncated[pick as usize] = true;
    }

    pub fn error_at(&self, column: &Column, pick: usize, error: Error) -> Error {
        error.in_column(self.layout.readings[column.reading].leaf.path()).at_row(self.picks[pick].row)
    }

    /// As [`Self::error_at`], with the time step of `cell`, from which a group finds the source row.
    pub fn error_at_cell(&self, column: &Column, pick: usize, cell: usize, error: Error) -> Error {
        let location = self.locations[pick];
        let step = self.chunks.views[column.reading][location.chunk].step_of(location.index, cell);
        self.error_at(column, pick, error).at_item(step.map(|step| step as u64))
    }
}

//! The rows of the batch that is being made, found in their chunks once for all columns.

use std::cell::RefCell;
use std::ops::Range;

use super::chunks::Chunks;
use super::place::Run;
use super::records::Gathered;
use super::view::ChunkPlace;
use crate::error::{Error, Result};
use crate::layout::{BatchPicks, Column, Holdout, Layout, Pick, Sample};

pub(super) struct Rows<'a> {
    pub layout: &'a Layout,
    pub chunks: &'a Chunks,
    pub picks: &'a [Pick],
    pub places: Vec<ChunkPlace>,
    /// For each reading, if the chunks have records. The first column that needs a block takes it.
    pub gathered: RefCell<Vec<Gathered>>,
    /// Whether each pick is the row after the one before it.
    pub are_consecutive: bool,
    pub slots: usize,
    /// The size of a packed batch's axis of segments.
    pub segments: Option<usize>,
}

impl<'a> Rows<'a> {
    pub fn new(layout: &'a Layout, chunks: &'a Chunks, selection: &'a BatchPicks) -> Result<Self> {
        let picks = &selection.picks[..];
        let most_segments = || picks.chunk_by(|a, b| a.slot == b.slot).map(<[_]>::len).max().unwrap_or(1);
        let segments = layout.pack().map(|pack| pack.max_segments.unwrap_or_else(most_segments));
        let places: Vec<ChunkPlace> = picks.iter().map(|pick| chunks.place(pick.row)).collect();
        let gathered = chunks.records.as_ref().map_or(Ok(Vec::new()), |records| records.gather(picks))?.into();
        let are_consecutive = picks.windows(2).all(|pair| pair[0].row + 1 == pair[1].row);
        Ok(Self { layout, chunks, picks, places, gathered, are_consecutive, slots: selection.slots(), segments })
    }

    /// A run of one for each pick, placed at its slot, or at its segment of a slot that has `segments`.
    pub fn runs(&self, segments: Option<usize>) -> Vec<Run> {
        let mut next = 0;
        let run = |(pick, (place, picked)): (usize, (&ChunkPlace, &Pick))| {
            let at = segments.map_or(picked.slot as usize, |segments| next.max(picked.slot as usize * segments));
            next = at + 1;
            Run { chunk: place.chunk as u32, pick: pick as u32, start: place.index, len: 1, at, real: true }
        };
        self.places.iter().zip(self.picks).enumerate().map(run).collect()
    }

    /// How many time steps of a windowed list of `len` the holdout leaves.
    #[inline]
    pub fn visible(&self, pick: u32, len: usize, known: bool) -> usize {
        let Some(anchors) = self.layout.anchors().filter(|anchors| anchors.holdout > 0) else { return len };
        if known && anchors.sample == Sample::Next {
            return len.saturating_sub(anchors.holdout);
        }
        self.steps(pick).saturating_sub(anchors.holdout).min(len)
    }

    /// The items of a kept list that the holdout leaves.
    #[inline(always)]
    pub fn unhidden(&self, pick: u32, items: Range<usize>, holdout: Holdout) -> Range<usize> {
        match holdout {
            Holdout::Never => items,
            Holdout::IfAsLong if items.len() != self.steps(pick) => items,
            _ => items.start..items.start + self.visible(pick, items.len(), false),
        }
    }

    /// The length of a pick's series.
    fn steps(&self, pick: u32) -> usize {
        let first = &self.layout.columns[0];
        let place = self.places[pick as usize];
        self.chunks.views[first.reading][place.chunk].length(place.index, first.time_axis().unwrap_or(0))
    }

    /// Notes in `cut` that a pick has lost values.
    #[cold]
    pub fn mark(&self, cut: &mut Vec<bool>, pick: u32) {
        cut.resize(self.picks.len(), false);
        cut[pick as usize] = true;
    }

    pub fn blame(&self, column: &Column, pick: usize, error: Error) -> Error {
        error.in_column(self.layout.readings[column.reading].leaf.path()).at_row(self.picks[pick].row)
    }

    /// As [`Self::blame`], with the time step of `cell`, by which a group finds the row that it came from.
    pub fn blame_cell(&self, column: &Column, pick: usize, cell: usize, error: Error) -> Error {
        let place = self.places[pick];
        let step = self.chunks.views[column.reading][place.chunk].step_of(place.index, cell);
        self.blame(column, pick, error).at_item(step.map(|step| step as u64))
    }
}

//! Gathers strings and bytes, which are truncated and windowed like numbers but never padded.

use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::buffer::OffsetBuffer;
use arrow_array::{ArrayRef, LargeBinaryArray, LargeListArray, LargeStringArray};
use arrow_schema::Field;

use super::rows::Rows;
use super::trace::kept;
use super::view::{ChunkLocation, View};
use crate::error::Result;
use crate::layout::{Column, FillRule, Rule, check_batch_bytes};
use crate::memory::{SHORT_BYTES, append_start, prefetched};
use crate::spec::SpecType;
use crate::tensor::prefetch_row;

/// The size of one text column, computed without copying it.
#[derive(Clone, Copy, Default)]
pub(super) struct TextSize {
    lists: usize,
    strings: usize,
    string_bytes: usize,
}

impl TextSize {
    pub fn of(rows: &Rows, column: &Column, truncated: &mut Vec<bool>) -> Result<Self> {
        TextWalk { rows, column, truncated, sink: Self::default() }.run()
    }

    pub fn bytes(&self) -> usize {
        (self.lists + self.strings) * size_of::<i64>() + self.string_bytes
    }
}

/// One column of text as large lists, one for each axis, around large strings or bytes.
pub(super) fn gather(rows: &Rows, column: &Column, size: TextSize, truncated: &mut Vec<bool>) -> Result<ArrayRef> {
    let levels = (0..=column.rules.len()).map(|_| ListLengths::default()).collect();
    let mut offsets = Vec::with_capacity(size.strings + 1);
    offsets.push(0);
    let bytes = Vec::with_capacity(size.string_bytes + SHORT_BYTES);
    let sink = Builders { levels, offsets, bytes, nulls: NullBufferBuilder::new(size.strings) };
    let Builders { mut levels, offsets, bytes, mut nulls } = TextWalk { rows, column, truncated, sink }.run()?;
    nulls.append_n_non_nulls(offsets.len() - 1 - nulls.len());
    let offsets = OffsetBuffer::new(offsets.into());
    let leaves: ArrayRef = match rows.layout.readings[column.reading].leaf.content {
        // SAFETY: each value is a whole string from a string array, and has an offset and a validity bit.
        SpecType::Text => Arc::new(unsafe { LargeStringArray::new_unchecked(offsets, bytes.into(), nulls.finish()) }),
        _ => Arc::new(LargeBinaryArray::try_new(offsets, bytes.into(), nulls.finish())?),
    };
    // A packed row replaces the lists that it joins, and the text at an anchor replaces its window.
    if matches!(column.rules.first(), Some(Rule::Segment)) || column.at_anchor {
        levels.remove(1);
    }
    let mut around = levels.into_iter().skip(usize::from(rows.segments.is_none())).rev();
    around.try_fold(leaves, |items, lists| lists.around(items))
}

/// Receives strings in order, and each list after its items. Level 0 is the rows of a pack.
trait Sink {
    fn string(&mut self, string: Option<(&[u8], usize)>) -> Result<()>;
    fn list(&mut self, level: usize, len: Option<usize>) -> Result<()>;
}

impl Sink for TextSize {
    #[inline(always)]
    fn string(&mut self, string: Option<(&[u8], usize)>) -> Result<()> {
        // The string is copied soon.
        if let Some((bytes, len)) = string {
            prefetch_row(bytes, 0, len.max(SHORT_BYTES));
            self.string_bytes += len;
        }
        self.strings += 1;
        check_batch_bytes(self.bytes())
    }

    fn list(&mut self, _: usize, _: Option<usize>) -> Result<()> {
        self.lists += 1;
        check_batch_bytes(self.bytes())
    }
}

struct Builders {
    levels: Vec<ListLengths>,
    offsets: Vec<i64>,
    bytes: Vec<u8>,
    /// Only filled up to the latest null.
    nulls: NullBufferBuilder,
}

impl Sink for Builders {
    #[inline(always)]
    fn string(&mut self, string: Option<(&[u8], usize)>) -> Result<()> {
        match string {
            Some((bytes, len)) => append_start(&mut self.bytes, bytes, len),
            None => {
                self.nulls.append_n_non_nulls(self.offsets.len() - 1 - self.nulls.len());
                self.nulls.append_null();
            }
        }
        self.offsets.push(self.bytes.len() as i64);
        Ok(())
    }

    fn list(&mut self, level: usize, len: Option<usize>) -> Result<()> {
        self.levels[level].0.push(len);
        Ok(())
    }
}

struct TextWalk<'a, S> {
    rows: &'a Rows<'a>,
    column: &'a Column,
    truncated: &'a mut Vec<bool>,
    sink: S,
}

impl<S: Sink> TextWalk<'_, S> {
    fn run(mut self) -> Result<S> {
        let rows = self.rows;
        let column = self.column;
        let mut in_slot = 0;
        let views = &rows.chunks.views[column.reading];
        let prefetch_one = |location: &ChunkLocation| match &views[location.chunk] {
            View { levels, .. } if !levels.is_empty() => levels[0].prefetch(location.index),
            View { text: Some(text), .. } => text.prefetch(location.index),
            View { text: None, .. } => {}
        };
        if column.rules.is_empty() && rows.segments.is_none() {
            for location in prefetched(&rows.locations, prefetch_one) {
                self.sink.string(string_at(&views[location.chunk], Some(location.index)))?;
            }
            return Ok(self.sink);
        }
        for (position, (pick, location)) in rows.picks.iter().zip(prefetched(&rows.locations, prefetch_one)).enumerate()
        {
            let view = &views[location.chunk];
            let (level, first, len) = match column.rules.first() {
                Some(Rule::Segment) => (1, view.levels[0].range(location.index).start + pick.start as usize, pick.len),
                _ => (0, location.index, 1),
            };
            (first..first + len as usize).try_for_each(|item| self.visit(view, position as u32, level, Some(item)))?;
            in_slot += len as usize;
            if rows.segments.is_some() && rows.picks.get(position + 1).is_none_or(|next| next.slot != pick.slot) {
                self.sink.list(0, Some(std::mem::take(&mut in_slot)))?;
            }
        }
        Ok(self.sink)
    }

    /// Visits one item of a level. `item` is None for a time step outside its series.
    fn visit(&mut self, view: &View, pick: u32, level: usize, item: Option<usize>) -> Result<()> {
        let Some(rule) = self.column.rules.get(level) else {
            return self.sink.string(string_at(view, item));
        };
        let item = item.filter(|&item| !view.levels[level].is_null(item));
        let items = item.map_or(0..0, |item| view.levels[level].range(item));
        let len = match rule {
            Rule::Window { offsets, known } => {
                let visible = self.rows.visible(pick, items.len(), *known) as i64;
                let anchor = i64::from(self.rows.picks[pick as usize].start);
                let repeats_edge =
                    self.column.missing == FillRule::Edge && !(anchor == 0 && self.rows.is_forecast_past(offsets));
                for step in offsets.runs.iter().cloned().flatten().map(|offset| anchor + offset) {
                    let step = if repeats_edge { step.min(visible - 1).max(0) } else { step };
                    let item = (0..visible).contains(&step).then(|| items.start + step as usize);
                    self.visit(view, pick, level + 1, item)?;
                }
                Some(offsets.len)
            }
            Rule::Pad(axis) | Rule::Jagged(axis) => {
                let items = self.rows.before_holdout(pick, items, axis.holdout);
                let kept = kept(items.clone(), axis);
                if kept.len() < items.len() {
                    self.rows.mark_truncated(self.truncated, pick);
                }
                kept.clone().try_for_each(|item| self.visit(view, pick, level + 1, Some(item)))?;
                item.map(|_| kept.len())
            }
            Rule::Segment => unreachable!("segments are gathered by slot"),
        };
        self.sink.list(level + 1, len)
    }
}

/// The bytes from the start of a string to the end of its buffer, and the string's length. None for a null or no item.
#[inline(always)]
fn string_at(view: &View, item: Option<usize>) -> Option<(&[u8], usize)> {
    let item = item.filter(|&item| view.is_valid(item))?;
    Some(view.text.as_ref()?.bytes_from(item))
}

/// The length of each list of one level, or None for a null list.
#[derive(Default)]
struct ListLengths(Vec<Option<usize>>);

impl ListLengths {
    fn around(self, items: ArrayRef) -> Result<ArrayRef> {
        let mut nulls = NullBufferBuilder::new(self.0.len());
        self.0.iter().for_each(|len| nulls.append(len.is_some()));
        let offsets = OffsetBuffer::from_lengths(self.0.iter().map(|len| len.unwrap_or(0)));
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        Ok(Arc::new(LargeListArray::try_new(field, offsets, items, nulls.finish())?))
    }
}

//! Gathers strings and bytes, which are cut and windowed like numbers but never padded.

use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::buffer::OffsetBuffer;
use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::{ArrayRef, LargeListArray, LargeStringArray};
use arrow_schema::Field;

use super::rows::Rows;
use super::trace::kept;
use super::view::View;
use crate::error::Result;
use crate::layout::{Column, Missing, Rule, check_batch_bytes};
use crate::spec::SpecType;

/// One column of text as large lists, one for each axis, around large strings or bytes.
pub(super) fn gather(rows: &Rows, column: &Column, cut: &mut Vec<bool>) -> Result<ArrayRef> {
    let in_slots = rows.segments.is_some();
    let lists = (0..column.rules.len()).map(|_| Lists::default()).collect();
    let mut gatherer = Gatherer { rows, column, cut, lists, values: LargeBinaryBuilder::new(), items: 0 };
    let mut slots = Lists::default();
    for (position, (pick, place)) in rows.picks.iter().zip(&rows.places).enumerate() {
        let view = &rows.chunks.views[column.reading][place.chunk];
        match column.rules.first() {
            Some(Rule::Segment) => {
                let first = view.levels[0].range(place.index).start + pick.start as usize;
                (first..first + pick.len as usize)
                    .try_for_each(|item| gatherer.push(view, position as u32, 1, Some(item)))?;
                slots.open += pick.len as usize;
            }
            _ => {
                gatherer.push(view, position as u32, 0, Some(place.index))?;
                slots.open += 1;
            }
        }
        if in_slots && rows.picks.get(position + 1).is_none_or(|next| next.slot != pick.slot) {
            slots.close(true);
        }
    }
    let bytes = gatherer.values.finish();
    let leaves: ArrayRef = match rows.layout.readings[column.reading].leaf.content {
        SpecType::Text => Arc::new(LargeStringArray::try_from_binary(bytes)?),
        _ => Arc::new(bytes),
    };
    let inner = gatherer.lists.into_iter().skip(usize::from(matches!(column.rules.first(), Some(Rule::Segment))));
    in_slots.then_some(slots).into_iter().chain(inner).rev().try_fold(leaves, |items, lists| lists.around(items))
}

struct Gatherer<'a> {
    rows: &'a Rows<'a>,
    column: &'a Column,
    cut: &'a mut Vec<bool>,
    lists: Vec<Lists>,
    values: LargeBinaryBuilder,
    items: usize,
}

impl Gatherer<'_> {
    /// Appends one item of a level, or a null for a step outside its series.
    fn push(&mut self, view: &View, pick: u32, level: usize, item: Option<usize>) -> Result<()> {
        self.items += 1;
        check_batch_bytes(self.items * 8 + self.values.values_slice().len())?;
        let Some(rule) = self.column.rules.get(level) else {
            let item = item.filter(|&item| view.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(item)));
            self.values.append_option(item.zip(view.text.as_ref()).map(|(item, text)| text.get(item)));
            return Ok(());
        };
        let item = item.filter(|&item| !view.levels[level].is_null(item));
        let items = item.map_or(0..0, |item| view.levels[level].range(item));
        self.lists[level].open = match rule {
            Rule::Window { offsets, known } => {
                let visible = self.rows.visible(pick, items.len(), *known) as i64;
                let anchor = i64::from(self.rows.picks[pick as usize].start);
                for step in offsets.runs.iter().cloned().flatten().map(|offset| anchor + offset) {
                    let step = if self.column.missing == Missing::Edge { step.min(visible - 1).max(0) } else { step };
                    self.push(
                        view,
                        pick,
                        level + 1,
                        (0..visible).contains(&step).then(|| items.start + step as usize),
                    )?;
                }
                offsets.len
            }
            Rule::Pad(axis) | Rule::Jagged(axis) => {
                let kept = kept(items.clone(), axis);
                if kept.len() < items.len() {
                    self.rows.mark(self.cut, pick);
                }
                kept.clone().try_for_each(|item| self.push(view, pick, level + 1, Some(item)))?;
                kept.len()
            }
            Rule::Segment => unreachable!("segments are gathered by slot"),
        };
        self.lists[level].close(item.is_some() || matches!(rule, Rule::Window { .. }));
        Ok(())
    }
}

/// One level of lists, as it is built.
#[derive(Default)]
struct Lists {
    lengths: Vec<usize>,
    valid: Vec<bool>,
    /// The items of the list that is not closed yet.
    open: usize,
}

impl Lists {
    fn close(&mut self, valid: bool) {
        self.lengths.push(std::mem::take(&mut self.open));
        self.valid.push(valid);
    }

    fn around(self, items: ArrayRef) -> Result<ArrayRef> {
        let mut nulls = NullBufferBuilder::new(self.valid.len());
        nulls.append_slice(&self.valid);
        let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
        Ok(Arc::new(LargeListArray::try_new(field, OffsetBuffer::from_lengths(self.lengths), items, nulls.finish())?))
    }
}

//! Records the real extent of each padded row, so that the padding can be removed again.

use std::ops::Range;

use super::rows::Rows;
use super::trace::kept;
use super::view::View;
use crate::layout::{Column, Pick, RowColumn, Rule};

/// What one row, or one item of a list in it, contains without its padding.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Extent {
    Null,
    /// The struct at this depth of the column's path is null.
    NullStruct(usize),
    Cell,
    /// A list of that many cells, none of them null.
    Cells(usize),
    List(Vec<Extent>),
}

pub(crate) static CELL: Extent = Extent::Cell;

/// The unpadded extents of one column of a batch.
#[derive(Debug, Default)]
pub(crate) struct ColumnExtents {
    pub of_rows: Vec<Extent>,
    /// For a decoded column, the shape of each cell: None if it is damaged, and empty if it fills its slot.
    pub of_cells: Vec<Option<Vec<usize>>>,
}

/// What [`super::Batch::to_rows`] needs in addition to the arrays.
#[derive(Debug)]
pub(crate) struct Extents {
    /// None for a window, which stays padded.
    pub columns: Vec<Option<ColumnExtents>>,
    /// For each packed row, its number of segments and of values.
    pub segments: Vec<Extent>,
    pub positions: Vec<Extent>,
}

impl Extents {
    pub(super) fn new(rows: &Rows, row_columns: &[Option<RowColumn>]) -> Self {
        let of_column = |(column, form): (&Column, &Option<RowColumn>)| {
            let of_rows = Walk { rows, column, form: form.as_ref()? }.rows();
            Some(ColumnExtents { of_rows, of_cells: Vec::new() })
        };
        let slots = || rows.picks.chunk_by(|a, b| a.slot == b.slot).filter(|_| rows.segments.is_some());
        Self {
            columns: rows.layout.columns.iter().zip(row_columns).map(of_column).collect(),
            segments: slots().map(|picks| Extent::Cells(picks.len())).collect(),
            positions: slots().map(|picks| Extent::Cells(picks.iter().map(|pick| pick.len as usize).sum())).collect(),
        }
    }
}

struct Walk<'a> {
    rows: &'a Rows<'a>,
    column: &'a Column,
    form: &'a RowColumn,
}

impl Walk<'_> {
    fn rows(&self) -> Vec<Extent> {
        let views = &self.rows.chunks.views[self.column.reading];
        let is_segmented = matches!(self.column.rules.first(), Some(Rule::Segment));
        let of_pick = |(number, pick): (usize, &Pick)| {
            let location = self.rows.locations[number];
            let view = &views[location.chunk];
            if !is_segmented {
                return self.item(view, number as u32, 0, location.index);
            }
            let first = view.levels[0].range(location.index).start + pick.start as usize;
            self.items(view, number as u32, 1, first..first + pick.len as usize)
        };
        let mut picks = self.rows.picks.iter().enumerate().map(of_pick);
        if self.rows.segments.is_none() {
            return picks.collect();
        }
        let of_slot = |segments: &[Pick]| {
            let segments = picks.by_ref().take(segments.len());
            if is_segmented { segments.fold(Extent::Cells(0), joined) } else { list(segments.collect()) }
        };
        self.rows.picks.chunk_by(|a, b| a.slot == b.slot).map(of_slot).collect()
    }

    fn item(&self, view: &View, pick: u32, level: usize, item: usize) -> Extent {
        let mut structs = view.null_structs.iter().filter(|_| self.form.keeps_nulls);
        if let Some(null) = structs.find(|own| own.level == level && own.nulls.is_null(item)) {
            return Extent::NullStruct(null.depth);
        }
        match self.column.rules.get(level) {
            Some(Rule::Pad(_)) if view.levels[level].is_null(item) && self.form.keeps_nulls => Extent::Null,
            Some(Rule::Pad(axis)) => {
                let items = self.rows.before_holdout(pick, view.levels[level].range(item), axis.holdout);
                self.items(view, pick, level + 1, kept(items, axis))
            }
            _ => self.cell(view, item),
        }
    }

    fn items(&self, view: &View, pick: u32, level: usize, items: Range<usize>) -> Extent {
        let is_innermost = level == self.column.rules.len();
        if is_innermost && (items.is_empty() || view.nulls.is_none()) {
            return Extent::Cells(items.len());
        }
        let items = items.map(|item| self.item(view, pick, level, item)).collect();
        if is_innermost { list(items) } else { Extent::List(items) }
    }

    /// A decoded cell may have a path even where its bytes are null, so only its decoder knows whether it is present.
    fn cell(&self, view: &View, cell: usize) -> Extent {
        let reading = &self.rows.layout.readings[self.column.reading];
        // Boxes may have a list level below the column's rules. Their own mask reports its nulls.
        let has_cells = view.levels.len() == self.column.rules.len();
        let flags = if has_cells { reading.flags_per_cell() } else { 0 };
        let may_be_null = self.form.keeps_nulls && self.column.decoded.is_none() && view.nulls.is_some() && flags > 0;
        if !may_be_null {
            return Extent::Cell;
        }
        let has_nans = || self.rows.layout.outputs[self.column.output].dtype().is_some_and(|dtype| dtype.is_float());
        match (cell * flags..(cell + 1) * flags).filter(|&flag| view.is_valid(flag)).count() {
            0 => Extent::Null,
            valid if valid == flags || has_nans() => Extent::Cell,
            _ => elements(view, &reading.cell, cell),
        }
    }
}

/// Which elements are null in one `item` of that fixed `shape`.
fn elements(view: &View, shape: &[usize], item: usize) -> Extent {
    match shape.split_first() {
        Some((&len, inner)) => list((item * len..(item + 1) * len).map(|item| elements(view, inner, item)).collect()),
        None if view.is_valid(item) => Extent::Cell,
        None => Extent::Null,
    }
}

fn list(items: Vec<Extent>) -> Extent {
    if items.iter().all(|item| *item == Extent::Cell) { Extent::Cells(items.len()) } else { Extent::List(items) }
}

/// Concatenates two lists.
fn joined(first: Extent, second: Extent) -> Extent {
    if let (Extent::Cells(first), Extent::Cells(second)) = (&first, &second) {
        return Extent::Cells(first + second);
    }
    let mut items = first.into_items();
    items.extend(second.into_items());
    Extent::List(items)
}

impl Extent {
    fn into_items(self) -> Vec<Self> {
        match self {
            Self::Cells(count) => vec![Self::Cell; count],
            Self::List(items) => items,
            _ => Vec::new(),
        }
    }

    /// The items of a list, or None if this is not a list.
    pub fn items(&self) -> Option<impl ExactSizeIterator<Item = &Self>> {
        let (count, listed) = match self {
            Self::Cells(count) => (*count, &[][..]),
            Self::List(items) => (items.len(), &items[..]),
            _ => return None,
        };
        Some((0..count).map(move |at| listed.get(at).unwrap_or(&CELL)))
    }
}

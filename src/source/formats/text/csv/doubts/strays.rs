//! The few cells that turn a column of numbers, dates or truth values into text.

use crate::source::formats::text::file_line::{Example, FileLine};
use crate::source::storage::listing::Found;
use crate::warning::Warning;

/// After this many cells of text, a column that has few other cells is text, and is looked at no further.
const ENOUGH_TEXT: u64 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum CellKind {
    Number,
    Date,
    Truth,
    /// A number in other digits, with a sign of its unit, or negative as accountants write it.
    Dressed,
    Text,
}

const NAMES: [&str; 3] = ["numbers", "dates", "true or false"];
const KINDS: usize = CellKind::Text as usize + 1;

/// How many of a column's cells are of each [`CellKind`], and the first of each.
#[derive(Clone, Default)]
pub struct CellKinds {
    counts: [u64; KINDS],
    first: [Option<Example>; KINDS],
}

/// The first cell that is not like the most of its column.
pub struct Stray<'a> {
    pub example: &'a Example,
    usual: &'static str,
    is_dressed: bool,
    /// Whether such cells are few enough to tell of, without another column to agree.
    is_rare: bool,
}

impl CellKinds {
    #[inline]
    pub fn add(&mut self, kind: CellKind, cell: &str, file_line: FileLine) {
        self.counts[kind as usize] += 1;
        self.first[kind as usize].get_or_insert_with(|| Example { file_line, cell: cell.chars().take(40).collect() });
    }

    /// Counts more of a kind that has been added before.
    #[inline]
    pub fn add_more(&mut self, kind: CellKind, count: u64) {
        self.counts[kind as usize] += count;
    }

    pub fn merge(&mut self, later: Self) {
        self.counts.iter_mut().zip(later.counts).for_each(|(count, later)| *count += later);
        self.first.iter_mut().zip(later.first).for_each(|(first, later)| *first = first.take().or(later));
    }

    pub fn is_plainly_text(&self) -> bool {
        let text = self.counts[CellKind::Text as usize];
        text > ENOUGH_TEXT && 2 * text > self.counts.iter().sum()
    }

    /// Each of the `files` may have rows under its header, or at its end.
    pub fn stray(&self, files: usize) -> Option<Stray<'_>> {
        let (dressed, all) = (self.counts[CellKind::Dressed as usize], self.counts.iter().sum::<u64>());
        if dressed > 0 && dressed + self.counts[CellKind::Number as usize] == all {
            let example = self.first[CellKind::Dressed as usize].as_ref()?;
            return Some(Stray { example, usual: NAMES[0], is_dressed: true, is_rare: true });
        }
        let usual = (0..NAMES.len()).max_by_key(|&kind| self.counts[kind])?;
        let (alike, others) = (self.counts[usual], all - self.counts[usual]);
        let firsts = self.first.iter().enumerate().filter(|&(kind, _)| kind != usual);
        let example = firsts.filter_map(|(_, first)| first.as_ref()).min_by_key(|example| example.file_line)?;
        let is_few = |times: u64| 10 * others <= alike || (others <= 2 * files as u64 && times * others <= alike);
        is_few(2).then(|| Stray { example, usual: NAMES[usual], is_dressed: false, is_rare: is_few(3) })
    }
}

/// The warning for a line that has the first strays of these `columns`.
pub fn stray_warning(columns: &[(&str, Stray)], files: &[&Found]) -> Option<Warning> {
    let (name, Stray { example: Example { file_line, cell }, usual, is_dressed, is_rare }) = columns.first()?;
    if columns.len() > 1 {
        let names: Vec<String> = columns.iter().take(8).map(|(name, _)| format!("'{name}'")).collect();
        let cause =
            format!("its cells, such as '{cell}', turn {} columns into text: {}", columns.len(), names.join(", "));
        let cure =
            "mend it, or pass format='csv:skip_under=1' for a row under the header, or 'csv:skip_last=1' for the last";
        return Some(file_line.warning(files, cause, cure));
    }
    let cause = match is_dressed {
        true => format!("'{cell}' is no plain number in the digits 0 to 9, so the column is text"),
        false => format!("'{cell}' turns this column of {usual} into text"),
    };
    let cure =
        "mend it, pass over its row with format='csv:skip_under=1' or 'csv:skip_last=1', or declare str with spec=";
    is_rare.then(|| file_line.warning(files, cause, cure).in_column(name))
}

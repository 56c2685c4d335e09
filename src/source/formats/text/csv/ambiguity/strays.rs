//! Finds the few cells that turn a column of numbers, dates or booleans into text.

use crate::source::formats::text::file_line::{Example, FileLine};

/// The hint for a column that may be meant as text.
pub const AS_TEXT: &str = "if the column is text, give it Spec((), 'str') in spec=";

/// After this many text cells, a column with few other cells is text, and its cells are no longer classified.
const ENOUGH_TEXT: u64 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum CellKind {
    Number,
    Date,
    Bool,
    /// An id such as `007` or `K1A 0B1`.
    Code,
    Text,
}

const NAMES: [&str; 3] = ["numbers", "dates", "true or false"];
const KINDS: usize = CellKind::Text as usize + 1;

/// How many of a column's cells are of each [`CellKind`], and the first of each.
#[derive(Clone, Default)]
pub struct CellKinds {
    counts: [u64; KINDS],
    first: [Option<Example>; KINDS],
    /// Whether a number has a sign or a fraction, which no id has.
    has_sign_or_fraction: bool,
    /// Whether the text cells are not all the same.
    has_other_words: bool,
}

/// The first cell that is unlike the majority of its column.
pub struct Stray<'a> {
    pub example: &'a Example,
    /// The kind of the majority.
    pub usual: &'static str,
    /// Whether all stray cells are this one word.
    pub is_only_word: bool,
}

impl CellKinds {
    #[inline]
    pub fn add(&mut self, kind: CellKind, cell: &str, file_line: FileLine) {
        self.counts[kind as usize] += 1;
        let first = self.first[kind as usize]
            .get_or_insert_with(|| Example { file_line, cell: cell.chars().take(40).collect() });
        match kind {
            CellKind::Number if !self.has_sign_or_fraction => {
                self.has_sign_or_fraction = !cell.bytes().all(|it| it.is_ascii_digit())
            }
            CellKind::Text => self.has_other_words |= first.cell != cell,
            _ => {}
        }
    }

    /// Counts more cells of a kind that has already been added.
    #[inline]
    pub fn add_more(&mut self, kind: CellKind, count: u64) {
        self.counts[kind as usize] += count;
    }

    pub fn merge(&mut self, later: Self) {
        let words = [&*self, &later].map(|kinds| kinds.first[CellKind::Text as usize].as_ref());
        self.has_other_words |= later.has_other_words || matches!(words, [Some(a), Some(b)] if a.cell != b.cell);
        self.has_sign_or_fraction |= later.has_sign_or_fraction;
        self.counts.iter_mut().zip(later.counts).for_each(|(count, later)| *count += later);
        self.first.iter_mut().zip(later.first).for_each(|(first, later)| *first = first.take().or(later));
    }

    fn count(&self, kind: CellKind) -> u64 {
        self.counts[kind as usize]
    }

    pub fn is_plainly_text(&self) -> bool {
        let text = self.count(CellKind::Text) + self.count(CellKind::Code);
        text > ENOUGH_TEXT && 2 * text > self.counts.iter().sum()
    }

    /// The first cell that is not of the column's commonest kind among numbers, dates and booleans, if it has any.
    pub fn first_unusual(&self) -> Option<Stray<'_>> {
        let usual = self.usual().filter(|&kind| self.counts[kind] > 0)?;
        let firsts = self.first.iter().enumerate().filter(|&(kind, _)| kind != usual);
        let example = firsts.filter_map(|(_, first)| first.as_ref()).min_by_key(|example| example.file_line)?;
        let others = self.counts.iter().sum::<u64>() - self.counts[usual];
        let is_only_word = others == 1 || (others == self.count(CellKind::Text) && !self.has_other_words);
        Some(Stray { example, usual: NAMES[usual], is_only_word })
    }

    fn usual(&self) -> Option<usize> {
        (0..NAMES.len()).max_by_key(|&kind| self.counts[kind])
    }

    /// As [`Self::first_unusual`], but only if the unusual cells look like mistakes. Each of the `files` may have extra
    /// rows under its header or at its end.
    pub fn stray(&self, files: usize) -> Option<Stray<'_>> {
        let stray = self.first_unusual()?;
        let usual = self.usual()?;
        let alike = self.counts[usual];
        let others = self.counts.iter().sum::<u64>() - alike;
        let are_codes =
            usual == CellKind::Number as usize && self.count(CellKind::Code) > 0 && !self.has_sign_or_fraction;
        let are_few = 10 * others <= alike || (others <= 2 * files as u64 && 3 * others <= alike);
        let is_word_for_null = stray.is_only_word && self.has_sign_or_fraction && alike > 1 && others <= alike;
        (!are_codes && (are_few || is_word_for_null)).then_some(stray)
    }
}

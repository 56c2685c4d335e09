//! Splits the records of a block into cells. The scanner has already validated their quotes.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memmem};

use super::dialect::Dialect;
use crate::error::Result;
use crate::source::formats::text::blocks::TextBlock;
use crate::source::formats::text::masks::{VECTOR_BYTES, WORD_BYTES, byte_mask, bytes_at, vector_mask};

/// This many rows are read column by column, while their text is in the L1 cache.
const TILE_ROWS: usize = 128;

/// The positions of the cells of a block's rows.
pub struct Rows {
    /// Ranges in the block's text, followed by `rewritten`. A block is far shorter than 2 GiB.
    cells: Vec<Range<u32>>,
    /// The cells that are not simply the text between their quotes.
    rewritten: String,
    rows: Vec<RowSpan>,
}

struct RowSpan {
    cells: Range<u32>,
    line: u64,
}

/// The cells of one row, without their quotes.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    texts: [&'a str; 2],
    cells: &'a [Range<u32>],
    /// Its last line.
    pub line: u64,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.cells.len()
    }

    /// Empty past the last cell.
    #[inline(always)]
    pub fn cell(self, column: usize) -> &'a str {
        let Some(span) = self.cells.get(column) else { return "" };
        let [text, rewritten] = self.texts;
        let start = span.start as usize;
        let end = span.end as usize;
        if end <= text.len() { &text[start..end] } else { &rewritten[start - text.len()..end - text.len()] }
    }

    pub fn iter(self) -> impl DoubleEndedIterator<Item = &'a str> {
        (0..self.len()).map(move |column| self.cell(column))
    }

    /// All the cells, concatenated.
    pub fn joined(self) -> Cow<'a, str> {
        if self.len() == 1 { self.cell(0).into() } else { self.iter().collect() }
    }
}

impl Rows {
    /// Splits every record of `block` that contains more than line breaks.
    pub(super) fn split(block: &TextBlock, dialect: Dialect) -> Self {
        let text = block.text.as_bytes();
        let separator = dialect.separator;
        let has_quotes = dialect.quotes && separator != b'"';
        let stops = match dialect {
            Dialect { is_doubled: true, .. } => Stops::doubled(text, separator),
            Dialect { is_aligned: true, .. } => Stops::new(text, |byte| (byte == b' ') | (byte == b'\t')),
            _ => Stops::new(text, |byte| byte == separator),
        };
        let has_spaces = dialect.is_aligned || dialect.is_padded;
        let is_simple = !(has_spaces || dialect.is_doubled || has_quotes && memchr(b'"', text).is_some());
        let cells = Vec::with_capacity(stops.count() + 1);
        let rows = Vec::with_capacity(block.ends.len());
        let mut split = Self { cells, rewritten: String::new(), rows };
        // A file may have two byte-order marks.
        let mut at = if block.text.starts_with('\u{feff}') { '\u{feff}'.len_utf8() } else { 0 };
        for &(record_end, line) in &block.ends {
            at += text[at..record_end].iter().take_while(|&&byte| is_break(byte)).count();
            if at == record_end {
                continue;
            }
            let end = record_end - usize::from(is_break(text[record_end - 1]));
            let first = split.cells.len();
            if is_simple {
                stops.split_row(at..end, &mut split.cells);
            }
            while !is_simple && at <= end {
                if has_spaces {
                    let is_space = |byte: &&u8| **byte == b' ' || (dialect.is_aligned && **byte == b'\t');
                    let next = at + text[at..end].iter().take_while(is_space).count();
                    if dialect.is_aligned && next == end {
                        break;
                    }
                    if dialect.is_aligned || (has_quotes && text[next..end].starts_with(b"\"")) {
                        at = next;
                    }
                }
                let stop = match has_quotes && at < end && text[at] == b'"' {
                    true if dialect.escapes => split.add_escaped(&block.text, at..end, &stops),
                    true => split.add_quoted(&block.text, at..end, &stops),
                    false => {
                        let stop = stops.next_from(at).min(end);
                        split.cells.push(at as u32..stop as u32);
                        stop
                    }
                };
                at = stop + dialect.separator_len();
            }
            split.rows.push(RowSpan { cells: first as u32..split.cells.len() as u32, line });
            at = record_end;
        }
        split
    }

    /// Adds the quoted cell at the start of the `rest` of a row, and returns its end.
    #[inline(always)]
    fn add_quoted(&mut self, text: &str, rest: Range<usize>, stops: &Stops) -> usize {
        let bytes = &text.as_bytes()[..rest.end];
        let start = rest.start + 1;
        // Most cells are too short for a `memchr` call to pay off.
        let quote = match vector_mask(&bytes_at(text.as_bytes(), start), |byte| byte == b'"') {
            0 => memchr(b'"', &bytes[start..]).map_or(rest.end, |ahead| start + ahead),
            near => rest.end.min(start + near.trailing_zeros() as usize),
        };
        let stop_after = |closing: usize| stops.next_from(rest.end.min(closing + 1)).min(rest.end);
        if quote + 1 >= rest.end || stops.has(quote + 1) {
            self.cells.push(start as u32..quote as u32);
            return rest.end.min(quote + 1);
        }
        let first = text.len() + self.rewritten.len();
        if self.rewritten.is_empty() {
            self.rewritten.reserve(text.len() - start + VECTOR_BYTES);
        }
        self.rewritten.push_str(&text[start..quote]);
        let closing = append_unquoted(&text[..rest.end], quote, &mut self.rewritten);
        let stop = stop_after(closing);
        self.rewritten.push_str(&text[rest.end.min(closing + 1)..stop]);
        self.cells.push(first as u32..(text.len() + self.rewritten.len()) as u32);
        stop
    }

    /// As [`Self::add_quoted`], where a backslash may escape a quote or a backslash.
    #[inline(never)]
    fn add_escaped(&mut self, text: &str, rest: Range<usize>, stops: &Stops) -> usize {
        let first = text.len() + self.rewritten.len();
        let mut unread = text[rest.start + 1..rest.end].chars();
        while let Some(character) = unread.next() {
            match (character, unread.as_str().bytes().next()) {
                ('\\', Some(b'"' | b'\\')) | ('"', Some(b'"')) => self.rewritten.extend(unread.next()),
                ('"', _) => break,
                _ => self.rewritten.push(character),
            }
        }
        let after = rest.end - unread.as_str().len();
        let stop = stops.next_from(after).min(rest.end);
        self.rewritten.push_str(&text[after..stop]);
        self.cells.push(first as u32..(text.len() + self.rewritten.len()) as u32);
        stop
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn tiles(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.len()).step_by(TILE_ROWS).map(|start| start..self.len().min(start + TILE_ROWS))
    }

    /// `block` is the one that was split.
    #[inline(always)]
    pub(super) fn row<'a>(&'a self, block: &'a TextBlock, number: usize) -> Row<'a> {
        let RowSpan { cells, line } = &self.rows[number];
        let cells = &self.cells[cells.start as usize..cells.end as usize];
        Row { texts: [&block.text, &self.rewritten], cells, line: *line }
    }

    pub(super) fn iter<'a>(&'a self, block: &'a TextBlock) -> impl Iterator<Item = Row<'a>> {
        (0..self.len()).map(move |number| self.row(block, number))
    }

    /// The cell at `index` in each row.
    pub(super) fn column<'a>(&'a self, block: &'a TextBlock, index: usize) -> ColumnCells<'a> {
        ColumnCells { rows: self, block, index, unread: 0..self.len() }
    }

    /// The range of the cell at `index` in a row. It is in the block's own text if it ends within that text.
    #[inline(always)]
    pub(super) fn span(&self, number: usize, index: usize) -> Range<usize> {
        let cells = &self.rows[number].cells;
        let at = cells.start as usize + index;
        if at < cells.end as usize { self.cells[at].start as usize..self.cells[at].end as usize } else { 0..0 }
    }

    /// The bytes starting at the cell at `index` in a row, and the cell's length.
    #[inline(always)]
    pub(super) fn bytes_from<'a>(&'a self, block: &'a TextBlock, number: usize, index: usize) -> (&'a [u8], usize) {
        let span = self.span(number, index);
        let text = block.text.as_bytes();
        let bytes = if span.end <= text.len() {
            &text[span.start..]
        } else {
            &self.rewritten.as_bytes()[span.start - text.len()..]
        };
        (bytes, span.len())
    }

    /// Keeps the rows that are `wanted`.
    pub(super) fn retain(&mut self, block: &TextBlock, wanted: impl Fn(Row) -> Result<bool>) -> Result<()> {
        let mut kept = 0;
        for number in 0..self.len() {
            if wanted(self.row(block, number))? {
                self.rows.swap(kept, number);
                kept += 1;
            }
        }
        self.rows.truncate(kept);
        Ok(())
    }

    /// Adds a row with no cells for each line after `previous` that no row covers. The file has one column.
    pub(super) fn add_empty_lines(&mut self, block: &TextBlock, mut previous: u64) {
        let first_lines: Vec<u64> = self.iter(block).map(|row| row.line - line_breaks(&row.joined())).collect();
        let empty = |line| RowSpan { cells: 0..0, line };
        for (row, first_line) in std::mem::take(&mut self.rows).into_iter().zip(first_lines) {
            self.rows.extend((previous + 1..first_line).map(empty));
            previous = row.line;
            self.rows.push(row);
        }
        self.rows.extend((previous + 1..=block.ends.last().map_or(0, |&(_, line)| line)).map(empty));
    }

    /// Empties each cell for which `is_null` returns true, given the cell's index in its row and its text.
    pub(super) fn empty_cells(&mut self, block: &TextBlock, mut is_null: impl FnMut(usize, &str) -> bool) {
        for number in 0..self.len() {
            for (index, cell) in self.rows[number].cells.clone().enumerate() {
                if is_null(index, self.row(block, number).cell(index)) {
                    self.cells[cell as usize] = 0..0;
                }
            }
        }
    }
}

/// Appends `text` from `quote` on, undoubling quotes. Returns the position of the first single quote, or the end.
fn append_unquoted(text: &str, mut quote: usize, out: &mut String) -> usize {
    let text = text.as_bytes();
    // SAFETY: `out` ends up with only pieces of a `str` that were split at quotes.
    let out = unsafe { out.as_mut_vec() };
    while text.get(quote + 1) == Some(&b'"') {
        out.push(b'"');
        quote += 2;
        while let Some(vector) = text[quote..].first_chunk() {
            out.extend_from_slice(vector);
            let len = vector_mask(vector, |byte| byte == b'"').trailing_zeros() as usize;
            if len < VECTOR_BYTES {
                out.truncate(out.len() - VECTOR_BYTES + len);
                quote += len;
                break;
            }
            quote += VECTOR_BYTES;
        }
        while let Some(&byte) = text.get(quote).filter(|&&byte| byte != b'"') {
            out.push(byte);
            quote += 1;
        }
    }
    quote
}

pub(super) fn line_breaks(cell: &str) -> u64 {
    (cell.matches(['\n', '\r']).count() - cell.matches("\r\n").count()) as u64
}

/// A struct instead of a closure, to guarantee that loops over cells inline it.
#[derive(Clone)]
pub(super) struct ColumnCells<'a> {
    rows: &'a Rows,
    block: &'a TextBlock,
    index: usize,
    unread: Range<usize>,
}

impl<'a> Iterator for ColumnCells<'a> {
    type Item = &'a str;

    #[inline(always)]
    fn next(&mut self) -> Option<&'a str> {
        Some(self.rows.row(self.block, self.unread.next()?).cell(self.index))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.unread.size_hint()
    }
}

impl ExactSizeIterator for ColumnCells<'_> {}

#[inline(always)]
fn is_break(byte: u8) -> bool {
    (byte == b'\n') | (byte == b'\r')
}

/// One bit per byte of text, set where an unquoted cell ends.
struct Stops(Vec<u64>);

impl Stops {
    #[inline(always)]
    fn new(text: &[u8], separates: impl Fn(u8) -> bool) -> Self {
        Self(text.chunks(WORD_BYTES).map(|bytes| byte_mask(bytes, |byte| separates(byte) | is_break(byte))).collect())
    }

    fn doubled(text: &[u8], separator: u8) -> Self {
        let mut words: Vec<u64> = text.chunks(WORD_BYTES).map(|bytes| byte_mask(bytes, is_break)).collect();
        for at in memmem::find_iter(text, &[separator; 2]) {
            words[at / WORD_BYTES] |= 1 << (at % WORD_BYTES);
        }
        Self(words)
    }

    fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Adds the cells of a row that has no quotes.
    #[inline(always)]
    fn split_row(&self, row: Range<usize>, cells: &mut Vec<Range<u32>>) {
        let mut start = row.start;
        let mut index = start / WORD_BYTES;
        let mut word = self.0[index] & (u64::MAX << (start % WORD_BYTES));
        loop {
            while word == 0 {
                index += 1;
                word = self.0.get(index).copied().unwrap_or(1);
            }
            let stop = row.end.min(index * WORD_BYTES + word.trailing_zeros() as usize);
            cells.push(start as u32..stop as u32);
            if stop == row.end {
                return;
            }
            start = stop + 1;
            word &= word - 1;
        }
    }

    #[inline(always)]
    fn has(&self, at: usize) -> bool {
        self.0[at / WORD_BYTES] >> (at % WORD_BYTES) & 1 == 1
    }

    /// The first stop at or after `at`, or a position past the text.
    #[inline(always)]
    fn next_from(&self, mut at: usize) -> usize {
        while let Some(word) = self.0.get(at / WORD_BYTES) {
            match word >> (at % WORD_BYTES) {
                0 => at = (at / WORD_BYTES + 1) * WORD_BYTES,
                ahead => return at + ahead.trailing_zeros() as usize,
            }
        }
        at
    }
}

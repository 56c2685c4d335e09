//! Finds where each row ends, and rejects the stray quotes that would make a lenient reader merge rows.

use memchr::{memchr3, memmem};

use super::dialect::Dialect;
use crate::error::{Result, bail};
use crate::source::formats::text::blocks::Scanner;
use crate::source::formats::text::masks::{WORD_BYTES, between_quotes, byte_mask};
use crate::source::request::text_options::CsvOptions;

const MAX_CELLS: usize = 1 << 20;
/// After a row with a quote, the next rows probably have quotes too.
const ROWS_AFTER_A_QUOTE: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
enum State {
    CellStart,
    Plain,
    Quoted,
    /// After a backslash within quotes, if backslashes are escapes.
    Escaped,
    /// After a quote within quotes, which either closes them or is doubled.
    Closed,
    /// After spaces that follow the closing quote.
    Trailing,
}

#[derive(Clone)]
pub(super) struct CsvScanner {
    dialect: Dialect,
    /// The fix that an error about quotes suggests.
    hint: String,
    state: State,
    /// The line of the last byte.
    line: u64,
    last: u8,
    quote_line: u64,
    cells: usize,
    is_blank: bool,
    /// The number of rows left before the search for plain ends resumes.
    pause: u32,
}

impl CsvScanner {
    /// `start` is the start of the file.
    pub fn new(dialect: Dialect, start: &[u8], options: &CsvOptions) -> Self {
        let hint = format!("if quotes are plain text in this file, pass {}", options.suggest("no_quotes"));
        let escaped = format!("if \\\" stands for a quote, pass {}", options.suggest("escape=backslash"));
        let hint = match (dialect.escapes, memmem::find(start, b"\\\"")) {
            (true, _) => hint,
            (false, Some(_)) => format!("{escaped}; {hint}"),
            (false, None) => format!("{hint}; {escaped}"),
        };
        Self {
            dialect,
            hint,
            state: State::CellStart,
            line: 1,
            last: 0,
            quote_line: 0,
            cells: 0,
            is_blank: true,
            pause: 0,
        }
    }

    /// Skips the start of `bytes` up to a line break, or as far as its quotes are valid. Returns the length skipped.
    fn skip(&mut self, bytes: &[u8]) -> usize {
        let Dialect { quotes, is_padded, is_aligned, separator, .. } = self.dialect;
        if self.dialect.escapes {
            return 0;
        }
        let is_usual = quotes && !is_padded && !is_aligned && separator != b'"';
        let mut skipped = 0;
        if is_usual && self.state != State::Trailing && !matches!(self.last, b'\n' | b'\r') {
            while let Some(len) = bytes[skipped..].first_chunk().and_then(|word| self.skip_word(word)) {
                skipped += len;
                if len < WORD_BYTES {
                    return skipped;
                }
            }
        }
        skipped + self.skip_ordinary(&bytes[skipped..])
    }

    /// As [`Self::skip`], using bitmasks. None if a quote is misplaced, or the row is near the limit on cells.
    #[inline(always)]
    fn skip_word(&mut self, word: &[u8; WORD_BYTES]) -> Option<usize> {
        let separator = self.dialect.separator;
        let len = byte_mask(word, |byte| (byte == b'\n') | (byte == b'\r')).trailing_zeros();
        let Some(last) = len.checked_sub(1) else { return Some(0) };
        let within = u64::MAX >> (63 - last);
        let quotes = byte_mask(word, |byte| byte == b'"') & within;
        if quotes == 0 && len < u64::BITS && matches!(self.state, State::CellStart | State::Plain) {
            // The row ends here, so its cells need no counting.
            return Some(len as usize);
        }
        let quoted = between_quotes(quotes, self.state == State::Quoted);
        let separators = byte_mask(word, |byte| byte == separator) & within & !quoted;
        let opening = quotes & quoted;
        let closing = quotes & !quoted;
        let cell_starts = separators << 1 | u64::from(self.state == State::CellStart);
        let after_closing = closing << 1 | u64::from(self.state == State::Closed);
        let misplaced = (opening & !(cell_starts | after_closing)) | (after_closing & within & !(quotes | separators));
        if misplaced != 0 || self.cells + WORD_BYTES >= MAX_CELLS {
            return None;
        }
        self.cells += separators.count_ones() as usize;
        self.quote_line = if opening & cell_starts == 0 { self.quote_line } else { self.line };
        self.last = word[last as usize];
        let state = (quoted >> last & 1) | (closing >> last & 1) << 1 | (3 * (separators >> last & 1));
        self.state = [State::Plain, State::Quoted, State::Closed, State::CellStart][state as usize];
        Some(len as usize)
    }

    /// Skips the start of `bytes` up to a quote or a line break. Returns the length skipped.
    fn skip_ordinary(&mut self, bytes: &[u8]) -> usize {
        if matches!(self.state, State::Closed | State::Trailing) || matches!(self.last, b'\n' | b'\r') {
            return 0;
        }
        // Stop before the limit on cells can be exceeded.
        let bytes = &bytes[..bytes.len().min(MAX_CELLS - 1 - self.cells)];
        let (run, rest) = bytes.split_at(memchr3(b'"', b'\n', b'\r', bytes).unwrap_or(bytes.len()));
        let Some(&last) = run.last() else { return 0 };
        if self.state != State::Quoted {
            if !matches!(rest.first(), Some(b'\n' | b'\r')) {
                self.cells += run.iter().filter(|&&byte| byte == self.dialect.separator).count();
            }
            let padding =
                if self.dialect.is_padded { run.iter().rev().take_while(|&&it| it == b' ').count() } else { 0 };
            if let Some(&before) = run[..run.len() - padding].last() {
                self.state = if self.dialect.separates(before) { State::CellStart } else { State::Plain };
            }
        }
        self.last = last;
        run.len()
    }
}

impl Scanner for CsvScanner {
    fn find_end(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        let mut at = 0;
        while let Some(&byte) = bytes.get(at) {
            at += 1;
            self.line += u64::from(self.last == b'\n' || (self.last == b'\r' && byte != b'\n'));
            self.last = byte;
            self.state = match (self.state, byte) {
                (State::Quoted, b'\\') if self.dialect.escapes => State::Escaped,
                (State::Escaped, _) => State::Quoted,
                (State::Quoted, b'"') => State::Closed,
                (State::Quoted, _) | (State::Closed, b'"') => State::Quoted,
                (_, b'\n' | b'\r') if self.is_blank => continue,
                (_, b'\n' | b'\r') => {
                    self.state = State::CellStart;
                    self.cells = 0;
                    self.is_blank = true;
                    return Ok(Some(at));
                }
                _ if self.dialect.separates(byte) => {
                    self.cells += 1;
                    if self.cells >= MAX_CELLS {
                        bail!(Limit, "line {} has more cells than the limit of {MAX_CELLS}", self.line);
                    }
                    State::CellStart
                }
                (State::CellStart, b'"') if self.dialect.quotes => {
                    self.quote_line = self.line;
                    State::Quoted
                }
                (State::CellStart, b' ') if self.dialect.is_padded => State::CellStart,
                (State::Closed | State::Trailing, b' ') => State::Trailing,
                (State::Closed | State::Trailing, _) => {
                    bail!(Damaged, "line {}: a cell continues after its closing quote; {}", self.quote_line, self.hint)
                }
                (State::CellStart | State::Plain, _) => State::Plain,
            };
            self.is_blank = false;
            at += self.skip(&bytes[at..]);
        }
        Ok(None)
    }

    /// Rows with no quote end at the next line break, and are too short here to exceed the limit on cells.
    fn find_plain_ends(&mut self, bytes: &[u8], enough: usize, mut found: impl FnMut(usize, u64)) {
        if self.pause > 0 {
            self.pause -= 1;
            return;
        }
        let mut line = self.line;
        let mut last = self.last;
        let mut next = 0;
        for (word, start) in
            bytes[..bytes.len().min(MAX_CELLS - 1)].as_chunks::<WORD_BYTES>().0.iter().zip((0..).step_by(WORD_BYTES))
        {
            let mut stops = byte_mask(word, |byte| (byte == b'\n') | (byte == b'\r') | (byte == b'"'));
            while stops != 0 {
                let at = start + stops.trailing_zeros() as usize;
                stops &= stops - 1;
                if bytes[at] == b'"' {
                    self.pause = ROWS_AFTER_A_QUOTE;
                    return;
                }
                line += u64::from(last == b'\n' || (last == b'\r' && bytes[next] != b'\n'));
                last = bytes[at];
                let is_blank = std::mem::replace(&mut next, at + 1) == at;
                if !is_blank {
                    self.line = line;
                    self.last = last;
                    found(next, line);
                    if next >= enough {
                        return;
                    }
                }
            }
        }
    }

    fn finish(&self) -> Result<()> {
        if matches!(self.state, State::Quoted | State::Escaped) {
            bail!(
                Damaged,
                "line {}: a quote is never closed, so the file may be truncated; {}",
                self.quote_line,
                self.hint
            );
        }
        Ok(())
    }

    fn line(&self) -> u64 {
        self.line
    }
}

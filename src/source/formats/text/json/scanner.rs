//! Finds where each top-level object ends, even if it spans several lines.

use crate::error::{Result, bail};
use crate::limits::MAX_DEPTH;
use crate::source::formats::text::blocks::Scanner;
use crate::source::formats::text::masks::{WORD_BYTES, between_quotes, byte_mask};
use crate::source::schema::normal::too_deep;

#[derive(Clone, Default)]
pub(super) struct JsonScanner {
    breaks: u64,
    /// How many brackets are open, not counting an array around all the objects.
    depth: usize,
    in_array: bool,
    /// Whether an outermost array is a single value, because its items are not objects.
    is_array_whole: bool,
    in_string: bool,
    /// Whether a backslash escapes the first byte of the next word.
    escaped: bool,
    /// The line on which the current object began.
    first_line: u64,
    /// The last byte outside a string that was not a space.
    last: u8,
}

impl Scanner for JsonScanner {
    fn find_end(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        for (index, word) in bytes.chunks(WORD_BYTES).enumerate() {
            let (escaped, escapes_next) = escapes(byte_mask(word, |byte| byte == b'\\'), self.escaped);
            let in_strings = between_quotes(byte_mask(word, |byte| byte == b'"') & !escaped, self.in_string);
            let brackets = byte_mask(word, |byte| (byte | 0x20 == b'{') | (byte | 0x20 == b'}'));
            let stops = byte_mask(word, |byte| byte == b'\n') | (brackets & !in_strings);
            let mut at = 0;
            while at < word.len() {
                let run = ((stops >> at).trailing_zeros() as usize).min(word.len() - at);
                if run > 0 && self.depth > 0 {
                    self.skip(&word[at..at + run], in_strings >> (at + run - 1) & 1 == 1);
                    at += run;
                    continue;
                }
                at += 1;
                if self.step(word[at - 1])? {
                    self.escaped = false;
                    return Ok(Some(index * WORD_BYTES + at));
                }
            }
            self.escaped = if word.len() < WORD_BYTES { escaped >> word.len() & 1 == 1 } else { escapes_next };
        }
        Ok(None)
    }

    fn finish(&self) -> Result<()> {
        match (self.depth, self.in_array) {
            (0, false) => Ok(()),
            (0, true) => bail!(Damaged, "the file is truncated: its array is not closed"),
            _ => self.unclosed(),
        }
    }

    fn line(&self) -> u64 {
        self.breaks + 1
    }
}

/// The bytes that `backslashes` escape, and whether the next word's first byte is escaped. This is simdjson's method.
#[inline(always)]
fn escapes(backslashes: u64, is_first_escaped: bool) -> (u64, bool) {
    const EVEN: u64 = u64::MAX / 3;
    let backslashes = backslashes & !u64::from(is_first_escaped);
    let after_backslashes = backslashes << 1 | u64::from(is_first_escaped);
    // The carry clears each run of backslashes that starts at an odd position.
    let (even_runs, carry) = (backslashes & !EVEN & !after_backslashes).overflowing_add(backslashes);
    ((EVEN ^ (even_runs << 1)) & after_backslashes, carry)
}

impl JsonScanner {
    pub fn new(is_array_whole: bool) -> Self {
        Self { is_array_whole, ..Self::default() }
    }

    /// Skips bytes within an object that contain no line break, and no bracket outside a string.
    #[inline(always)]
    fn skip(&mut self, bytes: &[u8], ends_in_string: bool) {
        self.in_string = ends_in_string;
        let last = bytes.iter().rfind(|byte| !matches!(byte, b' ' | b'\t' | b'\r'));
        self.last = if self.in_string { b'"' } else { *last.unwrap_or(&self.last) };
    }

    /// Consumes a line break, a bracket or a byte between objects. Returns whether it ends a top-level object.
    #[inline(always)]
    fn step(&mut self, byte: u8) -> Result<bool> {
        if self.in_string {
            bail!(Damaged, "line {} is truncated or is not valid JSON: a string is not closed", self.line());
        }
        match (byte, self.depth) {
            (b'\n', _) => self.breaks += 1,
            (b' ' | b'\t' | b'\r', _) => {}
            (b'{' | b'[', 0) if byte == b'{' || self.is_array_whole => {
                self.depth = 1;
                self.first_line = self.line();
                self.last = byte;
            }
            (b'[', 0) if !self.in_array => self.in_array = true,
            (b']', 0) if self.in_array => self.in_array = false,
            // Concatenated files keep their byte-order marks.
            (b',' | 0xef | 0xbb | 0xbf, 0) => {}
            (_, 0) => bail!(
                Damaged,
                "line {}: expected a JSON object for each row, found '{}'",
                self.line(),
                byte.escape_ascii()
            ),
            (b'{' | b'[', _) => self.open(byte)?,
            (_, 1) => {
                self.depth = 0;
                return Ok(true);
            }
            _ => {
                self.depth -= 1;
                self.last = byte;
            }
        }
        Ok(false)
    }

    fn open(&mut self, bracket: u8) -> Result<()> {
        // Otherwise a truncated line would swallow all the lines after it.
        if !matches!(self.last, b':' | b',' | b'[') {
            return self.unclosed();
        }
        if self.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        self.last = bracket;
        Ok(())
    }

    fn unclosed(&self) -> Result<()> {
        bail!(Damaged, "line {} is truncated or is not valid JSON: its object is not closed", self.first_line)
    }
}

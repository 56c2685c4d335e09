//! Finds where each top-level object ends, whether or not it keeps to one line.

use crate::error::{Result, bail};
use crate::limits::MAX_DEPTH;
use crate::source::formats::text::blocks::Scanner;
use crate::source::formats::text::marks::{WORD_BYTES, marks};
use crate::source::schema::normal::too_deep;

#[derive(Clone, Default)]
pub(super) struct JsonScanner {
    breaks: u64,
    /// How many brackets are open, not counting an array around all the objects.
    depth: usize,
    in_array: bool,
    /// Whether an outermost array is one value, since it holds no objects.
    is_array_whole: bool,
    in_string: bool,
    escaped: bool,
    /// The line on which the current object began.
    first_line: u64,
    /// The last byte outside a string that was not a space.
    last: u8,
}

impl Scanner for JsonScanner {
    fn find_end(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        for (index, word) in bytes.chunks(WORD_BYTES).enumerate() {
            let (quotes, stops) = (marks(word, |byte| byte == b'"'), marks(word, is_stop));
            let mut at = 0;
            while at < word.len() {
                let run = ((stops >> at).trailing_zeros() as usize).min(word.len() - at);
                if run > 0 && self.depth > 0 && !self.escaped {
                    self.pass(&word[at..at + run], (quotes >> at << (WORD_BYTES - run)).count_ones());
                    at += run;
                    continue;
                }
                at += 1;
                if self.step(word[at - 1])? {
                    return Ok(Some(index * WORD_BYTES + at));
                }
            }
        }
        Ok(None)
    }

    fn finish(&self) -> Result<()> {
        match (self.depth, self.in_array) {
            (0, false) => Ok(()),
            (0, true) => bail!(Damaged, "the file is cut short: its array is not closed"),
            _ => self.unclosed(),
        }
    }

    fn line(&self) -> u64 {
        self.breaks + 1
    }
}

/// Whether a byte within an object needs a look of its own: a line break, a bracket or a backslash. So does `|`,
/// which lies among them.
fn is_stop(byte: u8) -> bool {
    (byte == b'\n') | matches!(byte | 0x20, b'{'..=b'}')
}

impl JsonScanner {
    pub fn new(is_array_whole: bool) -> Self {
        Self { is_array_whole, ..Self::default() }
    }

    /// Passes over bytes within an object, none of which is a stop, and of which so many are `quotes`.
    fn pass(&mut self, bytes: &[u8], quotes: u32) {
        self.in_string ^= quotes % 2 == 1;
        let last = bytes.iter().rfind(|byte| !matches!(byte, b' ' | b'\t' | b'\r'));
        self.last = if self.in_string { b'"' } else { *last.unwrap_or(&self.last) };
    }

    /// Takes one byte, and says whether it ends a top-level object.
    #[inline(always)]
    fn step(&mut self, byte: u8) -> Result<bool> {
        if self.in_string {
            match byte {
                b'\n' => {
                    bail!(Damaged, "line {} is cut short or is not valid JSON: a string is not closed", self.line())
                }
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = true,
                b'"' => self.in_string = false,
                _ => {}
            }
            return Ok(false);
        }
        match (byte, self.depth) {
            (b'\n', _) => self.breaks += 1,
            (b' ' | b'\t' | b'\r', _) => {}
            (b'{' | b'[', 0) if byte == b'{' || self.is_array_whole => {
                (self.depth, self.first_line, self.last) = (1, self.line(), byte)
            }
            (b'[', 0) if !self.in_array => self.in_array = true,
            (b']', 0) if self.in_array => self.in_array = false,
            // Files that were joined keep their byte-order marks.
            (b',' | 0xef | 0xbb | 0xbf, 0) => {}
            (_, 0) => bail!(
                Damaged,
                "line {}: expected a JSON object for each row, found '{}'",
                self.line(),
                byte.escape_ascii()
            ),
            (b'{' | b'[', _) => self.open(byte)?,
            (b'}' | b']', 1) => {
                self.depth = 0;
                return Ok(true);
            }
            (b'}' | b']', _) => (self.depth, self.last) = (self.depth - 1, byte),
            _ => (self.in_string, self.last) = (byte == b'"', byte),
        }
        Ok(false)
    }

    fn open(&mut self, bracket: u8) -> Result<()> {
        // Otherwise a line that is cut short would take in all those after it.
        if !matches!(self.last, b':' | b',' | b'[') {
            return self.unclosed();
        }
        if self.depth > MAX_DEPTH {
            return Err(too_deep());
        }
        (self.depth, self.last) = (self.depth + 1, bracket);
        Ok(())
    }

    fn unclosed(&self) -> Result<()> {
        bail!(Damaged, "line {} is cut short or is not valid JSON: its object is not closed", self.first_line)
    }
}

//! Splits a text file into blocks of whole records.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use memchr::memchr_iter;

use crate::error::{Error, Result, bail, error};
use crate::limits::MAX_LINE_BYTES;
use crate::source::formats::compression::decompressed;
use crate::source::formats::wrong_type;
use crate::source::storage::blob::Blob;
use crate::source::storage::sequential::{SequentialReader, unreadable};

pub(super) const BLOCK_BYTES: usize = 1 << 20;
/// The size of each read, and so of the slice that [`Text::peek`] returns at the start of a file.
const BUFFER_BYTES: usize = 64 << 10;
/// A longer record is measured before any more of it is buffered.
const MAX_UNMEASURED_BYTES: usize = 8 << 20;

/// Replaces each byte that is not UTF-8, when [marking](Splitter::marking_bad_bytes) is on.
pub(super) const NOT_UTF8: char = '\x1a';

/// `as_latin1` is the `format` argument that would read the file as Latin-1.
pub(super) fn not_utf8(line: u64, as_latin1: &str) -> Error {
    error!(Value, "line {line} is not UTF-8 text; name its encoding, such as {as_latin1}")
}

/// Finds where records end, without parsing them.
pub(super) trait Scanner: Clone + Send {
    /// The number of `bytes` that complete the current record, if it ends in them. Resumes where the last call stopped.
    fn find_end(&mut self, bytes: &[u8]) -> Result<Option<usize>>;

    /// A fast path between records: calls `found` with the end and line of each simple record at the start of `bytes`.
    /// Stops at the first record that ends at or after `enough`.
    fn find_plain_ends(&mut self, _bytes: &[u8], _enough: usize, _found: impl FnMut(usize, u64)) {}

    /// Checks that the text may end here.
    fn finish(&self) -> Result<()>;

    /// The current line, counted from 1.
    fn line(&self) -> u64;
}

/// Whole records.
#[derive(Default)]
pub(super) struct TextBlock {
    pub text: String,
    /// Where each record ends, and its last line.
    pub ends: Vec<(usize, u64)>,
    /// The last line of the previous block.
    pub line_before: u64,
    /// The first line in which a byte was replaced by [`NOT_UTF8`].
    pub bad_line: Option<u64>,
}

impl TextBlock {
    /// Each record with its last line.
    pub fn records(&self) -> impl Iterator<Item = (&str, u64)> {
        let starts = [0].into_iter().chain(self.ends.iter().map(|&(end, _)| end));
        starts.zip(&self.ends).map(|(start, &(end, line))| (&self.text[start..end], line))
    }
}

/// A file's text as UTF-8.
pub(super) struct Text {
    blob: Arc<dyn Blob>,
    encoding: Option<&'static Encoding>,
    /// The `format` argument that would read the file as Latin-1.
    as_latin1: String,
    reader: BufReader<Box<dyn Read + Send>>,
    /// The number of bytes consumed.
    position: u64,
}

impl Text {
    pub fn open(blob: &Arc<dyn Blob>, encoding: Option<&'static Encoding>, as_latin1: String) -> Result<Self> {
        let mut plain = decompressed(SequentialReader::new(blob.clone())).map_err(unreadable)?;
        let mut first = Vec::new();
        plain.by_ref().take(wrong_type::START_BYTES).read_to_end(&mut first).map_err(unreadable)?;
        let encoding = encoding.or_else(|| unmarked_utf16(&first)).filter(|&encoding| encoding != UTF_8);
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true);
        let mut text = decoder.build(Read::chain(io::Cursor::new(first), plain));
        let mut start = Vec::new();
        text.by_ref().take(wrong_type::START_BYTES).read_to_end(&mut start).map_err(unreadable)?;
        wrong_type::check(&start)?;
        text.by_ref().take((BUFFER_BYTES - start.len()) as u64).read_to_end(&mut start).map_err(unreadable)?;
        let text = Read::chain(io::Cursor::new(start), text);
        let reader = BufReader::with_capacity(BUFFER_BYTES, Box::new(text) as _);
        Ok(Self { blob: blob.clone(), encoding, as_latin1, reader, position: 0 })
    }

    /// The next bytes, without consuming them. Empty at the end of the file.
    #[inline]
    pub fn peek(&mut self) -> Result<&[u8]> {
        self.reader.fill_buf().map_err(unreadable)
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.reader.consume(len);
        self.position += len as u64;
    }
}

/// Detects UTF-16 by its zero bytes: each ASCII character has one, always on the same side.
fn unmarked_utf16(start: &[u8]) -> Option<&'static Encoding> {
    let (units, _) = start.as_chunks::<2>();
    let zeros = [0, 1].map(|side| units.iter().filter(|unit| unit[side] == 0).count());
    let is_usual = |side: usize| zeros[side] > 1 && 4 * zeros[side] > units.len() && zeros[side] > 8 * zeros[1 - side];
    [UTF_16BE, UTF_16LE].into_iter().zip([0, 1]).find(|&(_, side)| is_usual(side)).map(|(encoding, _)| encoding)
}

/// The blocks of one file.
pub(super) struct Splitter<S> {
    text: Text,
    scanner: S,
    /// A second reader, which reads ahead to measure long records.
    lookahead: Option<Text>,
    marks_bad_bytes: bool,
    done: bool,
}

impl<S: Scanner> Splitter<S> {
    pub fn new(text: Text, scanner: S) -> Self {
        Self { text, scanner, lookahead: None, marks_bad_bytes: false, done: false }
    }

    /// Marks bytes that are not UTF-8 instead of failing, since they may be in a column that is never read.
    pub fn marking_bad_bytes(self) -> Self {
        Self { marks_bad_bytes: true, ..self }
    }

    fn next_block(&mut self) -> Result<TextBlock> {
        let expected = self.text.blob.size().min((BLOCK_BYTES + BUFFER_BYTES) as u64);
        let mut bytes = Vec::with_capacity(expected as usize);
        let mut ends = Vec::new();
        let line_before = if self.text.position == 0 { 0 } else { self.scanner.line() };
        while bytes.len() < BLOCK_BYTES && !self.done {
            let start = bytes.len();
            let ahead = self.text.peek()?;
            self.scanner.find_plain_ends(ahead, BLOCK_BYTES - start, |end, line| ends.push((start + end, line)));
            if let Some(&(end, _)) = ends.last().filter(|&&(end, _)| end > start) {
                bytes.extend_from_slice(&ahead[..end - start]);
                self.text.consume(end - start);
                continue;
            }
            self.read_record(&mut bytes)?;
            if bytes.len() > start {
                ends.push((bytes.len(), self.scanner.line()));
            }
        }
        let line_at = |bytes: &[u8], at: usize| {
            let (end, last_line) = ends[ends.partition_point(|&(end, _)| end <= at)];
            last_line - memchr_iter(b'\n', &bytes[at..end - 1]).count() as u64
        };
        let mut checked = 0;
        let mut bad_line = None;
        while let Err(cause) = simdutf8::compat::from_utf8(&bytes[checked..]) {
            checked += cause.valid_up_to();
            let line = *bad_line.get_or_insert_with(|| line_at(&bytes, checked));
            if !self.marks_bad_bytes {
                return Err(not_utf8(line, &self.text.as_latin1));
            }
            bytes[checked] = NOT_UTF8 as u8;
        }
        // SAFETY: the bytes have just been validated.
        let text = unsafe { String::from_utf8_unchecked(bytes) };
        // The decoder writes U+FFFD for invalid bytes. Of its encodings, only UTF-16 can contain that character.
        if let Some(encoding) = self.text.encoding.filter(|&encoding| encoding != UTF_16LE && encoding != UTF_16BE)
            && let Some(at) = text.find(char::REPLACEMENT_CHARACTER)
        {
            bail!(
                Value,
                "line {} is not {} text; name another encoding",
                line_at(text.as_bytes(), at),
                encoding.name()
            );
        }
        Ok(TextBlock { text, ends, line_before, bad_line })
    }

    fn read_record(&mut self, bytes: &mut Vec<u8>) -> Result<()> {
        let start = bytes.len();
        let mut is_measured = false;
        loop {
            let ahead = self.text.peek()?;
            if ahead.is_empty() {
                self.done = true;
                return self.scanner.finish();
            }
            let end = self.scanner.find_end(ahead)?;
            let len = end.unwrap_or(ahead.len());
            bytes.extend_from_slice(&ahead[..len]);
            self.text.consume(len);
            if end.is_some() {
                return Ok(());
            }
            if bytes.len() - start > MAX_UNMEASURED_BYTES && !std::mem::replace(&mut is_measured, true) {
                bytes.reserve_exact(self.measure_rest(bytes.len() - start)?);
            }
        }
    }

    /// The remaining length of a record, of which `buffered` bytes have been read.
    fn measure_rest(&mut self, buffered: usize) -> Result<usize> {
        let lookahead = match &mut self.lookahead {
            Some(lookahead) => lookahead,
            none => none.insert(Text::open(&self.text.blob, self.text.encoding, String::new())?),
        };
        let behind = self.text.position - lookahead.position;
        lookahead.position +=
            io::copy(&mut lookahead.reader.by_ref().take(behind), &mut io::sink()).map_err(unreadable)?;
        let mut scanner = self.scanner.clone();
        let mut rest = 0;
        loop {
            let ahead = lookahead.peek()?;
            let end = scanner.find_end(ahead)?;
            let len = end.unwrap_or(ahead.len());
            lookahead.consume(len);
            rest += len;
            // A record also contains the line break before or after it.
            if buffered + rest > MAX_LINE_BYTES + 2 {
                bail!(Limit, "line {}: a line or a row is longer than the limit of 256 MiB", self.scanner.line());
            }
            if end.is_some() || len == 0 {
                return Ok(rest);
            }
        }
    }
}

impl<S: Scanner> Iterator for Splitter<S> {
    type Item = Result<TextBlock>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.done).then(|| self.next_block().inspect_err(|_| self.done = true))
    }
}

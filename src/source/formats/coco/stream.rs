//! Reads a JSON file of any size one value at a time, buffering only a window of its text.

use std::io::Read;
use std::sync::Arc;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType};

use crate::error::{Error, Result, bail, error};
use crate::limits::MAX_LINE_BYTES;
use crate::memory::reserve;
use crate::source::formats::compression::decompressed;
use crate::source::storage::blob::Blob;
use crate::source::storage::sequential::{SequentialReader, unreadable};

const WINDOW_BYTES: usize = 1 << 20;
/// A token that is truncated by the window's end causes an error at most this far before that end.
const LONGEST_TOKEN: usize = 16;

pub(super) type Parsed<T> = std::result::Result<T, JiterError>;

pub(super) struct JsonStream {
    source: Box<dyn Read + Send>,
    window: Vec<u8>,
    /// The bytes of the window that have been consumed, and the window's offset in the text.
    at: usize,
    before: u64,
    has_ended: bool,
}

impl JsonStream {
    pub fn open(blob: &Arc<dyn Blob>) -> Result<Self> {
        let source = decompressed(SequentialReader::new(blob.clone())).map_err(unreadable)?;
        let mut stream = Self { source, window: Vec::new(), at: 0, before: 0, has_ended: false };
        stream.read_more()?;
        stream.at = if stream.window.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
        Ok(stream)
    }

    /// Skips whitespace, and returns the next byte without consuming it.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            self.at = self.window.len() - self.window[self.at..].trim_ascii_start().len();
            if self.at < self.window.len() || self.has_ended {
                return Ok(self.window.get(self.at).copied());
            }
            self.read_more()?;
        }
    }

    /// Calls `member` with each key of an object, to consume its value.
    pub fn each_member(&mut self, mut member: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.each_between(*b"{}", |stream| {
            let key = stream.value(|jiter| jiter.next_str().map(str::to_owned))?;
            stream.expect(b':')?;
            member(stream, &key)
        })
    }

    /// Calls `item` to consume each item of an array.
    pub fn each_item(&mut self, item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.each_between(*b"[]", item)
    }

    /// Parses the next value. If it extends past the window, `parse` is called again with more text.
    pub fn value<T>(&mut self, mut parse: impl FnMut(&mut Jiter) -> Parsed<T>) -> Result<T> {
        loop {
            let text = &self.window[self.at..];
            let mut jiter = Jiter::new(text).with_allow_inf_nan();
            match parse(&mut jiter) {
                Ok(value) if jiter.current_index() < text.len() || self.has_ended => {
                    self.at += jiter.current_index();
                    return Ok(value);
                }
                Err(cause) if self.has_ended || !may_be_truncated(&cause, text.len()) => {
                    return Err(self.invalid(cause.index, cause.error_type));
                }
                _ => self.read_more()?,
            }
        }
    }

    /// Skips a value, which may be an array of any size.
    pub fn skip(&mut self) -> Result<()> {
        match self.peek()? {
            Some(b'[') => self.each_item(|stream| stream.value(|jiter| jiter.next_skip())),
            _ => self.value(|jiter| jiter.next_skip()),
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.peek()?.map_or(Ok(()), |_| Err(self.invalid(0, "more follows the outermost object")))
    }

    fn each_between(&mut self, [open, close]: [u8; 2], mut one: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(open)?;
        let mut has_more = self.peek()? != Some(close);
        while has_more {
            one(self)?;
            has_more = self.peek()? == Some(b',');
            self.at += usize::from(has_more);
        }
        self.expect(close)
    }

    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.peek()? != Some(byte) {
            return Err(self.invalid(0, format_args!("expected '{}'", char::from(byte))));
        }
        self.at += 1;
        Ok(())
    }

    /// At least doubles the unconsumed text, so that a long value is parsed only a few times.
    fn read_more(&mut self) -> Result<()> {
        self.window.drain(..self.at);
        self.before += std::mem::take(&mut self.at) as u64;
        if self.window.len() >= MAX_LINE_BYTES {
            bail!(Limit, "the value at byte {} is longer than the limit of 256 MiB", self.before);
        }
        let more = self.window.len().max(WINDOW_BYTES);
        reserve(&mut self.window, more)?;
        let len = self.source.by_ref().take(more as u64).read_to_end(&mut self.window).map_err(unreadable)?;
        self.has_ended = len < more;
        Ok(())
    }

    fn invalid(&self, ahead: usize, cause: impl std::fmt::Display) -> Error {
        let at = self.before + (self.at + ahead) as u64;
        error!(Damaged, "the file is truncated or is not valid COCO, at byte {at}: {cause}")
    }
}

fn may_be_truncated(cause: &JiterError, len: usize) -> bool {
    cause.index + LONGEST_TOKEN >= len
        || matches!(cause.error_type, JiterErrorType::JsonError(JsonErrorType::EofWhileParsingString))
}

/// Calls `member` to consume the value of each of `keys` that the object has, unless it is null. Skips other keys.
pub(super) fn each_of(
    jiter: &mut Jiter,
    keys: &[&'static str],
    mut member: impl FnMut(&mut Jiter, &'static str) -> Parsed<()>,
) -> Parsed<()> {
    let known = |key: &[u8]| keys.iter().copied().find(|known| known.as_bytes() == key);
    let mut next = jiter.next_object_bytes()?.map(known);
    while let Some(key) = next {
        match key {
            Some(key) if jiter.peek()? != jiter::Peek::Null => member(jiter, key)?,
            _ => jiter.next_skip()?,
        }
        next = jiter.next_key_bytes()?.map(known);
    }
    Ok(())
}

/// Parses an array, with `item` for each element.
pub(super) fn list<T>(jiter: &mut Jiter, mut item: impl FnMut(&mut Jiter) -> Parsed<T>) -> Parsed<Vec<T>> {
    let mut items = Vec::new();
    let mut next = jiter.next_array()?;
    while next.is_some() {
        items.push(item(jiter)?);
        next = jiter.array_step()?;
    }
    Ok(items)
}

/// Parses a number, which some tools write as a string or a bool.
pub(super) fn number(jiter: &mut Jiter) -> Parsed<f64> {
    match jiter.peek()? {
        jiter::Peek::String => {
            let index = jiter.current_index();
            let error_type = JiterErrorType::JsonError(JsonErrorType::InvalidNumber);
            jiter.known_str()?.trim().parse().map_err(|_| JiterError { error_type, index })
        }
        peek @ (jiter::Peek::True | jiter::Peek::False) => jiter.known_bool(peek).map(f64::from),
        peek => jiter.known_float(peek),
    }
}

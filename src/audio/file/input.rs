//! The bytes of an audio file, in memory or read by range.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use symphonia::core::io::MediaSource;
use twox_hash::XxHash64;

use crate::decode::Cell;
use crate::error::{Error, Result};
use crate::source::{Access, Root};

/// Reads start at `FIRST_READ` bytes, and double in size while they are sequential.
const FIRST_READ: u64 = 16 << 10;
const LARGEST_READ: u64 = 1 << 20;
const ID3V1_BYTES: u64 = 128;

pub(crate) struct Input<'a> {
    contents: Contents<'a>,
    pub(super) size: u64,
    /// For a file that is read by range, a hash of its location and modification time.
    pub(in crate::audio) version: Option<u64>,
    /// The first read error, saved because a demuxer may mistake it for the end of the file.
    failure: OnceLock<Error>,
    expected: AtomicU64,
}

enum Contents<'a> {
    Memory(&'a [u8]),
    /// Buffers the start of the file and the latest other read.
    File(Access<'a>, Mutex<[Window; 2]>),
}

#[derive(Default)]
struct Window {
    start: u64,
    bytes: Bytes,
}

impl Window {
    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl<'a> Input<'a> {
    fn new(contents: Contents<'a>, size: u64, version: Option<u64>) -> Self {
        Self { contents, size, version, failure: OnceLock::new(), expected: AtomicU64::new(0) }
    }

    pub fn of_bytes(bytes: &'a [u8]) -> Self {
        Self::new(Contents::Memory(bytes), bytes.len() as u64, None)
    }

    /// Runs `work` on a cell's bytes, or on the file that it names.
    pub fn of<T>(cell: &Cell, work: impl FnOnce(&Input) -> Result<T>) -> Result<T> {
        match cell.path() {
            Some(path) if !cell.is_downloaded() => Self::of_file(cell.root, path, work),
            Some(path) => work(&Input::of_bytes(&cell.read()?)).map_err(|error| with_path(cell.root, path, error)),
            None => work(&Input::of_bytes(&cell.read()?)),
        }
    }

    pub fn of_file<T>(root: &Root, path: &str, work: impl FnOnce(&Input) -> Result<T>) -> Result<T> {
        let (blob, stamp) = root.open_stamped(path)?;
        let version = XxHash64::oneshot(stamp, [root.location(), path].join("\0").as_bytes());
        let run = || {
            let input = Input::new(Contents::File(blob.open()?, Mutex::default()), blob.size(), Some(version));
            let outcome = work(&input);
            input.check()?;
            blob.check_unchanged()?;
            outcome
        };
        run().map_err(|error| with_path(root, path, error))
    }

    pub(in crate::audio) fn in_memory(&self) -> Option<&'a [u8]> {
        match self.contents {
            Contents::Memory(bytes) => Some(bytes),
            Contents::File(..) => None,
        }
    }

    /// An error if any read has failed.
    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// Hints how many consecutive bytes are about to be read, so that they need few requests.
    pub(super) fn expect(&self, bytes: u64) {
        self.expected.store(bytes, Relaxed);
    }

    /// Calls `look` with the bytes from `at` on: at least `len` of them, unless the file ends first.
    pub(super) fn peek<T>(&self, at: u64, len: usize, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let (access, windows) = match &self.contents {
            _ if at >= self.size => return Ok(look(&[])),
            Contents::Memory(bytes) => return Ok(look(&bytes[at as usize..])),
            Contents::File(access, windows) => (access, windows),
        };
        let end = self.size.min(at + len as u64);
        let mut windows = windows.lock().unwrap_or_else(PoisonError::into_inner);
        let buffered = windows.iter().position(|window| window.start <= at && end.max(at + 1) <= window.end());
        let index = buffered.unwrap_or(usize::from(at > 0));
        if buffered.is_none() {
            let before = windows.iter().rev().find(|window| (window.start..=window.end()).contains(&at));
            let grown = before.map_or(0, |window| 2 * window.bytes.len() as u64);
            let wanted = Some(self.expected.swap(0, Relaxed)).filter(|&bytes| bytes > 0).unwrap_or(grown);
            let range = at..self.size.min(end.max(at + wanted.clamp(FIRST_READ, LARGEST_READ)));
            let bytes = access.read_range(range).inspect_err(|error| _ = self.failure.set(error.clone()))?;
            windows[index] = Window { start: at, bytes };
        }
        Ok(look(&windows[index].bytes[(at - windows[index].start) as usize..]))
    }

    /// The `N` bytes at `at`, with zeros past the end of the file.
    pub(super) fn array<const N: usize>(&self, at: u64) -> Result<[u8; N]> {
        self.peek(at, N, |bytes| std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
    }
}

fn with_path(root: &Root, path: &str, error: Error) -> Error {
    Error::new(error.kind(), format_args!("{}: {}", root.name_of(path), error.message())).caused_by(error)
}

/// A workaround for a common defect that other readers tolerate and symphonia does not.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Repair {
    None,
    /// Presents the RIFF length of a WAV file as unknown. The length of the data chunk still applies.
    RiffLength,
    /// Hides a trailing ID3v1 tag, which would be read as part of FLAC's last frame. Also presents a minimum block
    /// size of 0 as the maximum block size.
    Flac,
}

/// An [`Input`] from `start` on, for a demuxer.
pub(super) struct Reader<'a> {
    input: &'a Input<'a>,
    start: u64,
    position: u64,
    repair: Repair,
}

impl<'a> Reader<'a> {
    pub fn new(input: &'a Input<'a>, start: u64, repair: Repair) -> Self {
        Self { input, start, position: 0, repair }
    }

    fn read_some(&mut self, out: &mut [u8]) -> Result<usize> {
        let at = self.start.saturating_add(self.position);
        let mut count = self.input.peek(at, 1, |bytes| {
            let count = bytes.len().min(out.len());
            out[..count].copy_from_slice(&bytes[..count]);
            count
        })?;
        let tag = self.input.size.saturating_sub(ID3V1_BYTES);
        if self.repair == Repair::Flac && at.saturating_add(count as u64) > tag && self.input.array(tag)? == *b"TAG" {
            count = tag.saturating_sub(at) as usize;
        }
        if self.repair == Repair::RiffLength && self.position == 0 && count >= 8 {
            out[4..8].fill(0xff);
        }
        if self.repair == Repair::Flac && self.position == 0 && count >= 12 && out[8..10] == [0, 0] {
            out.copy_within(10..12, 8);
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl Read for Reader<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < out.len() {
            match self.read_some(&mut out[filled..]).map_err(io::Error::other)? {
                0 => break,
                count => filled += count,
            }
        }
        Ok(filled)
    }
}

impl Seek for Reader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => (self.input.size - self.start).checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

impl MediaSource for Reader<'_> {
    fn is_seekable(&self) -> bool {
        true
    }

    fn byte_len(&self) -> Option<u64> {
        Some(self.input.size - self.start)
    }
}

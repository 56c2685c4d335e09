//! Iterates over the files of a tar archive, reading only as much of each as is requested.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use tar::{Header, PaxExtensions};

use super::store::Sink;
use crate::error::{Result, bail, error};
use crate::limits::MAX_MEMBER_BYTES;
use crate::source::formats::compression::{decompressed, is_compressed};
use crate::source::storage::blob::Blob;
use crate::source::storage::sequential::{SequentialReader, unreadable};

const BLOCK_BYTES: usize = 512;
/// The size limit for a long name, or for all the attributes of one member.
const MAX_EXTENSION_BYTES: u64 = 1 << 20;
/// An archive ends with two blocks of zeros, and is then padded to a whole record: 10 KiB, unless `tar -b` chose another.
const END_BYTES: u64 = 2 * BLOCK_BYTES as u64;
const SMALL_RECORD_BYTES: u64 = 64 << 10;
const MAX_RECORD_BYTES: u64 = 16 << 20;
const REQUEST_BYTES: u64 = 4 << 20;
const BUFFER_BYTES: usize = 128 << 10;

/// A file or a hard link in the archive.
#[derive(Default)]
pub(super) struct Entry {
    pub name: Vec<u8>,
    pub size: u64,
    /// The earlier member that a hard link points to.
    pub link: Option<Vec<u8>>,
}

/// The overrides from the extension headers before a member.
#[derive(Default)]
struct Extensions {
    name: Option<Vec<u8>>,
    link: Option<Vec<u8>>,
    size: Option<u64>,
    is_sparse: bool,
}

enum Input {
    Plain(SequentialReader),
    Compressed(BufReader<Box<dyn Read + Send>>),
}

pub(super) struct Archive {
    input: Input,
    /// The bytes between here and the next header.
    unread: u64,
    /// The offset of the next header.
    position: u64,
}

impl Archive {
    pub fn open(blob: &Arc<dyn Blob>) -> Result<Self> {
        let mut stored = SequentialReader::new(blob.clone()).with_requests_up_to(REQUEST_BYTES);
        let input = match is_compressed(stored.fill_buf().map_err(unreadable)?) {
            true => {
                Input::Compressed(BufReader::with_capacity(BUFFER_BYTES, decompressed(stored).map_err(unreadable)?))
            }
            false => Input::Plain(stored),
        };
        Ok(Self { input, unread: 0, position: 0 })
    }

    /// Whether the archive is compressed as a whole, so that its members cannot be read in place.
    pub fn is_compressed(&self) -> bool {
        matches!(self.input, Input::Compressed(_))
    }

    /// The next file. Folders, symbolic links and devices are skipped.
    pub fn next_entry(&mut self) -> Result<Option<Entry>> {
        let mut extensions = Extensions::default();
        while let Some(header) = self.next_header()? {
            let kind = header.entry_type();
            let stated = header.entry_size().map_err(|_| error!(Damaged, "a tar header has no valid size"))?;
            let is_extension = matches!(kind.as_byte(), b'L' | b'K' | b'x' | b'X' | b'g');
            let size = extensions.size.filter(|_| !is_extension).unwrap_or(stated);
            // Some writers record a size for links and folders, but none writes contents for them.
            let size = if matches!(kind.as_byte(), b'1'..=b'6') { 0 } else { size };
            self.unread = size.checked_next_multiple_of(BLOCK_BYTES as u64).unwrap_or(u64::MAX);
            self.position = self.position.saturating_add(self.unread);
            if is_extension {
                extensions.add(kind.as_byte(), self.extension(size)?);
                continue;
            }
            let Extensions { name, link, is_sparse, .. } = std::mem::take(&mut extensions);
            let name = name.unwrap_or_else(|| header.path_bytes().into_owned());
            if is_sparse || kind.is_gnu_sparse() {
                bail!(Value, "'{}' is a sparse file; write the shard without --sparse", name_as_text(&name));
            }
            if self.is_compressed() && size > MAX_MEMBER_BYTES as u64 {
                bail!(Limit, "'{}' claims {size} bytes, over the limit of 2 GiB", name_as_text(&name));
            }
            if kind.is_hard_link() {
                let link = link.or_else(|| header.link_name_bytes().map(Vec::from)).unwrap_or_default();
                return Ok(Some(Entry { name, size, link: Some(link) }));
            }
            if kind.is_file() || kind.is_contiguous() {
                return Ok(Some(Entry { name, size, link: None }));
            }
        }
        Ok(None)
    }

    /// Reads the first bytes of the current entry, which has `size` bytes, into `start`, and returns the offset of its
    /// contents. For a compressed archive the offset is into `sink`, where the contents are copied unless they all fit
    /// in `start`.
    pub fn contents(&mut self, size: u64, start: &mut [u8], sink: &mut Sink) -> Result<u64> {
        self.reader().read_exact(start).map_err(unreadable)?;
        self.unread -= size;
        let mut left = size - start.len() as u64;
        let compressed = match &mut self.input {
            Input::Plain(stored) => return stored.skip(left).map(|()| stored.position() - size).map_err(unreadable),
            Input::Compressed(_) if left == 0 => return Ok(0),
            Input::Compressed(compressed) => compressed,
        };
        let offset = sink.reserve(size)?;
        sink.write(offset, start)?;
        while left > 0 {
            let bytes = compressed.fill_buf().map_err(unreadable)?;
            let len = left.min(bytes.len() as u64) as usize;
            if len == 0 {
                return Err(unreadable(io::ErrorKind::UnexpectedEof.into()));
            }
            sink.write(offset + size - left, &bytes[..len])?;
            compressed.consume(len);
            left -= len as u64;
        }
        Ok(offset)
    }

    fn reader(&mut self) -> &mut dyn BufRead {
        match &mut self.input {
            Input::Plain(stored) => stored,
            Input::Compressed(compressed) => compressed,
        }
    }

    fn skip_unread(&mut self) -> io::Result<()> {
        let len = std::mem::take(&mut self.unread);
        match &mut self.input {
            Input::Plain(stored) => stored.skip(len),
            Input::Compressed(compressed) => match io::copy(&mut compressed.take(len), &mut io::sink())? == len {
                true => Ok(()),
                false => Err(io::ErrorKind::UnexpectedEof.into()),
            },
        }
    }

    /// Continues past the zeros that end an archive, since archives joined with `cat` have those between them.
    fn next_header(&mut self) -> Result<Option<Header>> {
        self.skip_unread().map_err(unreadable)?;
        let mut header = Header::new_old();
        let mut padding = 0;
        while padding <= END_BYTES + MAX_RECORD_BYTES {
            let len = read_up_to(self.reader(), header.as_mut_bytes()).map_err(unreadable)?;
            let follows_hole = !is_padding(padding, self.position);
            self.position = self.position.saturating_add(len as u64);
            match (len == BLOCK_BYTES, header.as_bytes()[..len].iter().all(|&byte| byte == 0)) {
                (true, true) => padding += len as u64,
                _ if follows_hole => break,
                (true, false) if has_valid_checksum(&header) => return Ok(Some(header)),
                (true, false) => bail!(Damaged, "expected a tar header, found other bytes"),
                (false, true) if padding > 0 => return Ok(None),
                (false, _) => bail!(Damaged, "the tar archive is truncated; fetch or write it again"),
            }
        }
        bail!(Damaged, "the tar archive has zeros in place of members, as an unfinished download does; fetch it again")
    }

    fn extension(&mut self, size: u64) -> Result<Vec<u8>> {
        if size > MAX_EXTENSION_BYTES {
            bail!(Limit, "a member's name or attributes claim {size} bytes, over the limit of 1 MiB");
        }
        let mut bytes = vec![0; size as usize];
        self.reader().read_exact(&mut bytes).map_err(unreadable)?;
        self.unread -= size;
        Ok(bytes)
    }
}

impl Extensions {
    fn add(&mut self, kind: u8, bytes: Vec<u8>) {
        let text = || bytes.split(|&byte| byte == 0).next().map(Vec::from);
        match kind {
            b'L' => self.name = text(),
            b'K' => self.link = text(),
            b'g' => {}
            _ => PaxExtensions::new(&bytes).flatten().for_each(|pair| match pair.key_bytes() {
                b"path" => self.name = Some(pair.value_bytes().to_vec()),
                b"linkpath" => self.link = Some(pair.value_bytes().to_vec()),
                b"size" => self.size = pair.value().ok().and_then(|size| size.parse().ok()),
                key => self.is_sparse |= key.starts_with(b"GNU.sparse."),
            }),
        }
    }
}

/// Whether this many zeros before the offset `end` can be an archive's padding. A large record is a power of two.
fn is_padding(zeros: u64, end: u64) -> bool {
    let least_record = zeros.saturating_sub(END_BYTES);
    least_record <= SMALL_RECORD_BYTES || (zeros < end && end.is_multiple_of(least_record.next_power_of_two()))
}

/// Fills `out` unless the input ends first, and returns the number of bytes read.
fn read_up_to(input: &mut dyn BufRead, out: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < out.len() {
        match input.read(&mut out[filled..])? {
            0 => break,
            len => filled += len,
        }
    }
    Ok(filled)
}

/// The checksum counts its own field as spaces. Old writers summed signed bytes.
fn has_valid_checksum(header: &Header) -> bool {
    let bytes = header.as_bytes();
    let sum = |value: fn(u8) -> i32| {
        let of = |bytes: &[u8]| bytes.iter().map(|&byte| value(byte)).sum::<i32>();
        of(bytes) - of(&header.as_old().cksum) + of(&[b' '; 8])
    };
    header
        .cksum()
        .is_ok_and(|stated| stated as i32 == sum(i32::from) || stated as i32 == sum(|byte| (byte as i8).into()))
}

/// Escapes a byte that is not UTF-8 as `\xe9`. To keep names distinct, a backslash that looks like the start of such an
/// escape becomes `\x5c`.
pub(super) fn name_as_text(name: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(name)
        && !name.contains(&b'\\')
    {
        return text.into();
    }
    let mut text = String::new();
    for chunk in name.utf8_chunks() {
        for (at, character) in chunk.valid().char_indices() {
            match chunk.valid().as_bytes()[at..] {
                [b'\\', b'x', b'8' | b'9' | b'a'..=b'f', b'0'..=b'9' | b'a'..=b'f', ..]
                | [b'\\', b'x', b'5', b'c', ..] => text.push_str(r"\x5c"),
                _ => text.push(character),
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text.into()
}

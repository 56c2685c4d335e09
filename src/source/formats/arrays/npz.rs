//! The members of a `.npz` file, which is a zip archive. Uncompressed members are read in place.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use flate2::bufread::DeflateDecoder;
use rawzip::{CompressionMethod, RECOMMENDED_BUFFER_SIZE, RangeReader, ReaderAt, ZipLocator};

use super::ArrayColumn;
use super::npy::{self, HEADER_BYTES};
use crate::error::{Error, Result, bail, error};
use crate::source::storage::blob::{Access, AnonymousFile, Blob};
use crate::source::storage::cache::Cache;
use crate::source::storage::listing::FoundFile;

/// How much of a compressed member is fetched at once.
const FETCHED_BYTES: usize = 4 << 20;

struct Archive<'a> {
    access: Access<'a>,
    size: u64,
}

impl ReaderAt for Archive<'_> {
    fn read_at(&self, out: &mut [u8], start: u64) -> io::Result<usize> {
        let len = self.size.saturating_sub(start).min(out.len() as u64) as usize;
        if len > 0 {
            self.access.read_into(start, &mut out[..len]).map_err(io::Error::other)?;
        }
        Ok(len)
    }
}

impl<'a> Archive<'a> {
    fn of(blob: &'a dyn Blob) -> Result<Self> {
        Ok(Self { access: blob.open()?, size: blob.size() })
    }

    fn inflated(&self, stored: Range<u64>, fetched: usize) -> impl Read {
        DeflateDecoder::new(BufReader::with_capacity(fetched, RangeReader::new(self, stored)))
    }
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    error!(Value, "expected NumPy's arrays, as numpy.savez writes them, but the archive is damaged: {cause}")
}

pub(super) fn columns(file: &FoundFile, cache: &Cache) -> Result<Vec<ArrayColumn>> {
    let bytes = Archive::of(&*file.blob)?;
    let mut buffer = vec![0; RECOMMENDED_BUFFER_SIZE];
    let located = ZipLocator::new().locate_in_reader(&bytes, &mut buffer, bytes.size);
    let archive = located.map_err(|(_, cause)| damaged(cause))?;
    let mut entries = archive.entries(&mut buffer);
    let mut columns = Vec::new();
    while let Some(entry) = entries.next_entry().map_err(damaged)? {
        let path = String::from_utf8_lossy(entry.file_path().as_ref()).into_owned();
        let Some(name) = path.strip_suffix(".npy") else { continue };
        let (start, end) = archive.get_entry(entry.wayfinder()).map_err(damaged)?.compressed_data_range();
        if end > bytes.size {
            return Err(damaged("it is truncated"));
        }
        let column = match entry.compression_method() {
            CompressionMethod::STORE => npy::column_at(name, file, start..end),
            CompressionMethod::DEFLATE => {
                let mut header = Vec::new();
                bytes
                    .inflated(start..end, HEADER_BYTES)
                    .take(HEADER_BYTES as u64)
                    .read_to_end(&mut header)
                    .map_err(damaged)?;
                let member =
                    CompressedMember { stored: start..end, size: entry.uncompressed_size_hint(), crc: entry.crc32() };
                let blob = file.blob.clone();
                let cache = cache.clone();
                npy::column_of(name, &file.name, &header, 0..member.size, move || member.decompress(&*blob, &cache))
            }
            other => Err(error!(Value, "the member is compressed with {other}; save it with numpy.savez")),
        };
        columns.push(column.map_err(|error| error.in_column(name))?);
    }
    if columns.is_empty() {
        bail!(Value, "the archive contains no NumPy array");
    }
    Ok(columns)
}

struct CompressedMember {
    stored: Range<u64>,
    size: u64,
    crc: u32,
}

impl CompressedMember {
    /// Deflate has no random access, so the member is decompressed once, into a temporary file.
    fn decompress(&self, blob: &dyn Blob, cache: &Cache) -> Result<Arc<dyn Blob>> {
        let bytes = Archive::of(blob)?;
        let mut decompressed =
            flate2::CrcReader::new(bytes.inflated(self.stored.clone(), FETCHED_BYTES).take(self.size));
        let mut file = io::BufWriter::with_capacity(1 << 20, cache.scratch()?);
        let size = io::copy(&mut decompressed, &mut file)?;
        if size != self.size || decompressed.crc().sum() != self.crc {
            return Err(damaged("its checksum does not match its contents"));
        }
        blob.check_unchanged()?;
        Ok(Arc::new(AnonymousFile::new(file.into_inner().map_err(io::IntoInnerError::into_error)?)?))
    }
}

//! The pages of a column chunk: their headers, levels and decompressed bytes.
//!
//! The `parquet` crate's page reader decompresses each page whole, so on large pages it pays the cost that [`snappy`]
//! avoids. On small pages it takes 1.4 to 2.1 times as long as this reader, which is 3 to 13% of a first epoch.

mod body;
mod header;
mod input;
mod levels;
mod lz4;
mod predictor;
mod snappy;
mod table;
mod window;

use std::ops::Range;

use parquet::basic::{CompressionCodec, Encoding, Type as Physical};
use parquet::file::metadata::ColumnChunkMetaData;

pub use self::body::PageBody;
use self::body::Scratch;
pub use self::header::{PageHeader, PageKind, is_dictionary_encoding};
use self::input::PageInput;
pub use self::levels::Levels;
use self::snappy::BlockOffsets;
pub use self::table::{PageLocation, PageTable};
pub use self::window::{Padded, SLACK};
use super::bits::Mask;
use super::errors::{damaged, too_short};
use super::leaf::LeafColumn;
use super::source::RangeReader;
use super::thrift::ThriftError;
use crate::error::{Error, Result, bail};
use crate::limits::{MAX_PAGE_BYTES, MAX_STRING_PAGE_BYTES};

/// Enough for a header, unless it has the statistics of long strings.
pub const HEADER_GUESS: usize = 128;
const MAX_HEADER_BYTES: usize = 32 << 20;

/// One leaf column of one row group.
pub struct ColumnChunk<'a> {
    pub leaf: &'a LeafColumn,
    pub metadata: &'a ColumnChunkMetaData,
    pub rows: usize,
    /// The byte range of the chunk's pages in the file.
    pub byte_range: Range<u64>,
    /// Whether text is decoded as a dictionary array.
    pub keeps_dictionary: bool,
    /// Whether the decoded values are short-lived.
    pub is_transient: bool,
}

impl<'a> ColumnChunk<'a> {
    pub fn new(leaf: &'a LeafColumn, metadata: &'a ColumnChunkMetaData, rows: usize, file_size: u64) -> Result<Self> {
        if let Some(other) = metadata.file_path().filter(|path| !path.is_empty()) {
            bail!(Value, "this file only describes data that is stored in '{other}': open that instead");
        }
        if leaf.is_encrypted {
            bail!(Value, "this column is encrypted, and encrypted Parquet cannot be read; leave it out with columns=");
        }
        // Some writers store the offset 0 when there is no dictionary.
        let data = metadata.data_page_offset();
        let start =
            metadata.dictionary_page_offset().filter(|&at| at > 0 && (at < data || data == 0)).unwrap_or(data) as u64;
        let end = start.saturating_add(metadata.compressed_size() as u64);
        if end > file_size {
            return Err(damaged(format_args!("the column's pages end at byte {end} of {file_size}")));
        }
        let chunk = Self { leaf, metadata, rows, byte_range: start..end, keeps_dictionary: false, is_transient: false };
        if chunk.entries() < rows || chunk.entries() > rows && leaf.lists() == 0 {
            return Err(damaged(format_args!("the footer gives {} values for {rows} rows", chunk.entries())));
        }
        Ok(chunk)
    }

    pub fn has_dictionary(&self) -> bool {
        self.metadata.encodings().any(is_dictionary_encoding)
    }

    /// Values, nulls and empty lists, as the footer counts them.
    pub fn entries(&self) -> usize {
        self.metadata.num_values() as usize
    }

    /// Calls `visit` for each non-empty page with its byte range, its header and the number of rows before it. `visit`
    /// returns the number of rows that start in the page.
    pub fn walk(
        &self,
        pages: &mut Pages,
        mut visit: impl FnMut(&mut Pages, Range<u64>, &PageHeader, usize) -> Result<usize>,
    ) -> Result<()> {
        let mut at = self.byte_range.start;
        let mut entries = 0;
        let mut rows = 0;
        while entries < self.entries() && at < self.byte_range.end {
            let header = pages.header(at)?;
            if header.has_entries() {
                entries += header.entries;
                if entries > self.entries() {
                    break;
                }
                rows += visit(pages, at..header.byte_range.end, &header, rows)?;
            }
            at = header.byte_range.end;
        }
        if (entries, rows) != (self.entries(), self.rows) {
            let values = self.entries();
            let expected = self.rows;
            return Err(damaged(format_args!(
                "the footer gives {values} values in {expected} rows, and the pages {entries} in {rows}"
            )));
        }
        Ok(())
    }
}

/// Reads the pages of a chunk, in any order.
pub struct Pages<'a> {
    chunk: &'a ColumnChunk<'a>,
    input: PageInput<'a>,
    scratch: Scratch,
}

/// An open data page.
pub struct DataPage<'p, 'a> {
    pub repetition: Levels,
    pub definition: Levels,
    pub values: PageBody<'p, 'a>,
}

impl<'a> Pages<'a> {
    pub fn new(chunk: &'a ColumnChunk<'a>, reader: RangeReader<'a>) -> Result<Self> {
        Ok(Self { chunk, input: PageInput::new(reader)?, scratch: Scratch::new()? })
    }

    pub fn header(&mut self, at: u64) -> Result<PageHeader> {
        self.input.seek(at..self.chunk.byte_range.end);
        let mut guess = HEADER_GUESS;
        let header = loop {
            match PageHeader::parse(self.input.peek_no_further(guess)?.exact(), at) {
                Ok(header) => break header,
                Err(ThriftError::Short) if guess < self.input.remaining().min(MAX_HEADER_BYTES) => guess *= 4,
                Err(_) => return Err(damaged(format_args!("the page header at byte {at} cannot be parsed"))),
            }
        };
        let limit = match self.chunk.metadata.column_type() {
            Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY => MAX_STRING_PAGE_BYTES,
            _ => MAX_PAGE_BYTES,
        };
        if header.uncompressed > limit {
            let bytes = header.uncompressed;
            let limit = limit >> 30;
            bail!(Limit, "a page has {bytes} bytes once decompressed, and the limit is {limit} GiB");
        }
        if header.byte_range.end > self.chunk.byte_range.end {
            return Err(damaged(format_args!("the page at byte {at} runs past the end of its column")));
        }
        Ok(header)
    }

    /// The dictionary, which is a chunk's first page.
    pub fn dictionary(&mut self) -> Result<(PageHeader, PageBody<'_, 'a>)> {
        let header = self.header(self.chunk.byte_range.start)?;
        let is_plain = matches!(header.encoding, Encoding::PLAIN | Encoding::PLAIN_DICTIONARY);
        if header.kind != PageKind::Dictionary || !is_plain {
            return Err(damaged("a page refers to a dictionary, and there is none"));
        }
        if header.entries > header.uncompressed {
            return Err(too_short());
        }
        self.seek_verified(&header)?;
        let codec = self.chunk.metadata.compression_codec();
        let body = PageBody::new(&mut self.input, codec, header.uncompressed, &mut self.scratch, None)?;
        Ok((header, body))
    }

    pub fn data<'p>(&'p mut self, header: &PageHeader, location: Option<&'p PageLocation>) -> Result<DataPage<'p, 'a>> {
        self.seek_verified(header)?;
        self.open(header, self.chunk.leaf.defined(), location.map(|location| &location.block_offsets))
    }

    /// The entries at which rows start. Only the repetition levels are read.
    pub fn row_starts(&mut self, header: &PageHeader) -> Result<Mask> {
        if self.chunk.leaf.lists() == 0 {
            return Ok(Mask::All);
        }
        self.input.seek(header.byte_range.clone());
        Ok(self.open(header, 0, None)?.repetition.below(1))
    }

    fn seek_verified(&mut self, header: &PageHeader) -> Result<()> {
        self.input.seek(header.byte_range.clone());
        match header.checksum {
            Some(expected) if crc32fast::hash(self.input.peek(usize::MAX)?.exact()) != expected => {
                Err(damaged(format_args!("the page at byte {} fails its checksum", header.byte_range.start)))
            }
            _ => Ok(()),
        }
    }

    /// Reads the levels. With `defined` at 0 it stops after the repetition levels.
    fn open<'p>(
        &'p mut self,
        header: &PageHeader,
        defined: u8,
        block_offsets: Option<&'p BlockOffsets>,
    ) -> Result<DataPage<'p, 'a>> {
        let lists = self.chunk.leaf.lists();
        let entries = header.entries;
        let codec = self.chunk.metadata.compression_codec();
        match header.kind {
            PageKind::Version1 { repetition, definition } => {
                let mut values =
                    PageBody::new(&mut self.input, codec, header.uncompressed, &mut self.scratch, block_offsets)?;
                let repetition = Levels::read(&mut values, repetition, lists, entries)?;
                let definition = Levels::read(&mut values, definition, defined, entries)?;
                Ok(DataPage { repetition, definition, values })
            }
            PageKind::Version2 { repetition, definition, is_compressed } => {
                let size = header.uncompressed.checked_sub(repetition + definition).ok_or_else(too_short)?;
                let mut levels = |len, highest| {
                    let bytes = self.input.peek(if highest > 0 { len } else { 0 })?;
                    let levels = Levels::from_runs(Padded { len: len.min(bytes.len), ..bytes }, highest, entries)?;
                    self.input.skip(len).map(|()| levels)
                };
                let repetition = levels(repetition, lists)?;
                let definition = levels(definition, defined)?;
                // Some writers mark a compressed page as uncompressed.
                let is_compressed =
                    is_compressed || self.chunk.leaf.writer.always_compresses() || self.input.remaining() != size;
                let codec = if is_compressed { codec } else { CompressionCodec::UNCOMPRESSED };
                Ok(DataPage {
                    repetition,
                    definition,
                    values: PageBody::new(&mut self.input, codec, size, &mut self.scratch, block_offsets)?,
                })
            }
            PageKind::Dictionary | PageKind::Other => Err(wrong_rows()),
        }
    }
}

pub fn wrong_rows() -> Error {
    damaged("a page does not contain the expected rows")
}

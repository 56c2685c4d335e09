//! Parses page headers.

use std::ops::Range;

use parquet::basic::Encoding;

use crate::source::formats::parquet::thrift::{Parsed, STRUCT, Thrift, ThriftError, Wire, require};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageKind {
    Dictionary,
    /// The levels are compressed with the values, each kind after its length unless it is bit-packed.
    Version1 {
        repetition: Encoding,
        definition: Encoding,
    },
    /// The levels come first, uncompressed, and these are their lengths.
    Version2 {
        repetition: usize,
        definition: usize,
        is_compressed: bool,
    },
    /// An index page, or an unknown kind.
    Other,
}

#[derive(Clone, Debug)]
pub struct PageHeader {
    pub kind: PageKind,
    /// Values, nulls and empty lists: one for each level.
    pub entries: usize,
    pub encoding: Encoding,
    pub uncompressed: usize,
    /// The page's byte range in the file, after this header.
    pub byte_range: Range<u64>,
    pub checksum: Option<u32>,
}

impl PageHeader {
    /// Parses the start of `bytes`, which are at the file offset `at`.
    pub fn parse(bytes: &[u8], at: u64) -> Parsed<Self> {
        let mut page_type = None;
        let mut uncompressed = None;
        let mut compressed = None;
        let mut checksum = None;
        let mut details = [None; 4];
        let mut thrift = Thrift::new(bytes);
        thrift.fields(STRUCT, |thrift, id, wire| {
            match id {
                1 => page_type = Some(thrift.count(wire)?),
                2 => uncompressed = Some(thrift.count(wire)?),
                3 => compressed = Some(thrift.count(wire)?),
                4 => checksum = Some(thrift.integer(wire)? as u32),
                5..=8 => details[id as usize - 5] = Some(Details::parse(thrift, wire)?),
                _ => thrift.skip(wire)?,
            }
            Ok(())
        })?;
        let (Some(page_type), Some(uncompressed), Some(compressed)) = (page_type, uncompressed, compressed) else {
            return Err(ThriftError::Malformed);
        };
        let of = details.get(page_type).copied().flatten().unwrap_or_default();
        let (kind, entries, encoding) = match page_type {
            0 => (
                PageKind::Version1 { repetition: of.encoding(4)?, definition: of.encoding(3)? },
                of.count(1)?,
                of.encoding(2)?,
            ),
            2 => (PageKind::Dictionary, of.count(1)?, of.encoding(2)?),
            3 => {
                let is_compressed = of.count(7) != Ok(0);
                (
                    PageKind::Version2 { repetition: of.count(6)?, definition: of.count(5)?, is_compressed },
                    of.count(1)?,
                    of.encoding(4)?,
                )
            }
            _ => (PageKind::Other, 0, Encoding::PLAIN),
        };
        require(compressed <= i32::MAX as usize)?;
        let start = at + (bytes.len() - thrift.unread()) as u64;
        Ok(Self { kind, entries, encoding, uncompressed, byte_range: start..start + compressed as u64, checksum })
    }

    /// Whether this is a non-empty data page.
    pub fn has_entries(&self) -> bool {
        self.kind != PageKind::Dictionary && self.entries > 0
    }

    pub fn uses_dictionary(&self) -> bool {
        is_dictionary_encoding(self.encoding)
    }
}

pub fn is_dictionary_encoding(encoding: Encoding) -> bool {
    matches!(encoding, Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY)
}

/// The numbers and flags in the struct that each kind of page adds to its header, by field id.
#[derive(Clone, Copy, Default)]
struct Details([Option<i32>; 8]);

impl Details {
    fn parse(thrift: &mut Thrift, wire: Wire) -> Parsed<Self> {
        let mut details = Self::default();
        thrift.fields(wire, |thrift, id, wire| match details.0.get_mut(id as usize) {
            Some(field) if wire.is_scalar() => {
                let value = thrift.flag(wire).map(i64::from).or_else(|_| thrift.integer(wire))?;
                *field = value.try_into().ok();
                Ok(())
            }
            _ => thrift.skip(wire),
        })?;
        Ok(details)
    }

    fn count(&self, id: usize) -> Parsed<usize> {
        self.0[id].and_then(|value| value.try_into().ok()).ok_or(ThriftError::Malformed)
    }

    fn encoding(&self, id: usize) -> Parsed<Encoding> {
        Encoding::VARIANTS.iter().copied().find(|&known| Some(known as i32) == self.0[id]).ok_or(ThriftError::Malformed)
    }
}

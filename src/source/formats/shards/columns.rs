//! Maps each member suffix to a column.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::Read;
use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, Int64Array, StringArray, new_null_array};
use arrow_schema::Field;

use super::arrays;
use super::index::Record;
use super::shard::Shard;
use crate::error::{Error, Result, bail, error};
use crate::limits::{MAX_LINE_BYTES, MAX_MEMBER_BYTES};
use crate::memory::{check_available, reserve};
use crate::source::formats::context::OpenContext;
use crate::source::formats::text::JsonDocuments;
use crate::source::request::format::Format;
use crate::source::storage::sequential::unreadable;
use crate::spec::{Spec, SpecType};

pub(super) const KEY: &str = "__key__";
pub(super) const MAX_SUFFIXES: usize = 1000;

/// The index stores whole members up to these sizes: the first for text and JSON, the second for the rest. Fingerprints
/// depend on both.
const INDEXED_TEXT_BYTES: u64 = 64 << 10;
const INDEXED_BYTES: u64 = 256;
const INFLATED_AT_ONCE: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Bytes,
    Text,
    Integer,
    Json,
    Array,
}

impl Kind {
    /// Uses the last component of the suffix, so that `seg.npy` is an array too.
    fn of(suffix: &str) -> Self {
        match suffix.rsplit('.').next() {
            Some("txt") => Self::Text,
            Some("cls") => Self::Integer,
            Some("json") => Self::Json,
            Some("npy") => Self::Array,
            _ => Self::Bytes,
        }
    }
}

/// How many of a member's first bytes the index stores. No option affects this, so one index works for all options.
pub(super) fn bytes_to_index(suffix: &str, size: u64) -> usize {
    (match Kind::of(suffix.trim_end_matches(".gz")) {
        _ if size <= INDEXED_BYTES => size,
        Kind::Text | Kind::Json if size <= INDEXED_TEXT_BYTES => size,
        // Enough for the `.npy` header.
        Kind::Array => INDEXED_BYTES,
        _ => 0,
    }) as usize
}

pub(super) fn too_many_suffixes(suffixes: &[String]) -> Error {
    let last = suffixes.last().map_or("", String::as_str);
    error!(
        Limit,
        "its members have more than {MAX_SUFFIXES} suffixes, such as '{last}'; a key ends at the first dot of a file's \
         name, so write the shard with no other dots in them"
    )
}

/// The members with one suffix.
pub(super) struct Column {
    pub suffix: String,
    pub kind: Kind,
    pub is_gzip: bool,
}

/// The columns of all shards, in order of first appearance.
pub(super) struct Columns(pub Vec<Column>);

impl Columns {
    pub fn of(shards: &[Shard], context: &OpenContext) -> Result<Self> {
        let decompresses = matches!(context.format, Format::WebDataset(options) if options.decompresses);
        let mut seen = HashSet::new();
        let mut columns = Vec::new();
        for (shard, file) in shards.iter().zip(context.files) {
            for suffix in shard.index.suffixes.iter().filter(|&suffix| seen.insert(suffix)) {
                let inner = suffix.strip_suffix(".gz").filter(|_| decompresses);
                let kind = match context.options.specs.of(std::slice::from_ref(suffix)).map(Spec::element) {
                    Some(SpecType::Text) => Kind::Text,
                    Some(SpecType::Bytes) => Kind::Bytes,
                    _ => Kind::of(inner.unwrap_or(suffix)),
                };
                columns.push(Column { suffix: suffix.clone(), kind, is_gzip: inner.is_some() });
            }
            if columns.len() > MAX_SUFFIXES {
                return Err(too_many_suffixes(&shard.index.suffixes).in_file(&file.name));
            }
        }
        Ok(Self(columns))
    }
}

impl Column {
    /// Whether the cells are the members' bytes, unchanged.
    pub fn is_as_stored(&self) -> bool {
        self.kind == Kind::Bytes && !self.is_gzip
    }

    pub fn check_size(&self, size: u64) -> Result<()> {
        let (most, limit) = match self.kind {
            Kind::Bytes | Kind::Array => (MAX_MEMBER_BYTES, "2 GiB"),
            _ => (MAX_LINE_BYTES, "256 MiB"),
        };
        if size > most as u64 {
            bail!(Limit, "the member is larger than the limit of {limit}");
        }
        Ok(())
    }

    /// A member's contents, decompressed if the column is gzipped.
    pub fn inflated<'a>(&self, bytes: Cow<'a, [u8]>) -> Result<Cow<'a, [u8]>> {
        if !self.is_gzip {
            return Ok(bytes);
        }
        let mut decoder = flate2::bufread::MultiGzDecoder::new(&*bytes);
        let mut plain = Vec::new();
        let mut step = (4 * bytes.len()).clamp(64, INFLATED_AT_ONCE);
        loop {
            reserve(&mut plain, step)?;
            if decoder.by_ref().take(step as u64).read_to_end(&mut plain).map_err(unreadable)? < step {
                return Ok(plain.into());
            }
            self.check_size(plain.len() as u64)?;
            step = INFLATED_AT_ONCE;
        }
    }

    /// Decodes the contents of each record's member into an array of `field`, with at least the `wanted` subfields.
    pub fn decode(
        &self,
        [field, wanted]: [&Field; 2],
        records: &[Record],
        contents: &[Option<Cow<[u8]>>],
    ) -> Result<ArrayRef> {
        let bytes: usize = contents.iter().flatten().map(|contents| contents.len()).sum();
        if bytes > MAX_MEMBER_BYTES {
            bail!(Limit, "a few rows have more than 2 GiB once they are decompressed, which is the limit");
        }
        check_available(2 * bytes)?;
        let cells = || contents.iter().map(Option::as_deref);
        Ok(match self.kind {
            _ if field.data_type().is_null() => new_null_array(field.data_type(), records.len()),
            Kind::Bytes => Arc::new(cells().collect::<BinaryArray>()),
            Kind::Text => Arc::new(StringArray::from(each(records, cells(), text)?)),
            Kind::Integer => Arc::new(Int64Array::from(each(records, cells(), integer)?)),
            Kind::Json => JsonDocuments::decode(field, wanted, cells())?,
            Kind::Array => arrays::join(field.data_type(), &each(records, cells(), arrays::decode)?)?,
        })
    }
}

fn each<'a, T>(
    records: &[Record],
    cells: impl Iterator<Item = Option<&'a [u8]>>,
    decode: impl Fn(&'a [u8]) -> Result<T>,
) -> Result<Vec<Option<T>>> {
    records
        .iter()
        .zip(cells)
        .map(|(record, cell)| cell.map(&decode).transpose().map_err(|e| record.locate(e)))
        .collect()
}

pub(super) fn text(bytes: &[u8]) -> Result<&str> {
    simdutf8::basic::from_utf8(bytes).map_err(|_| error!(Value, "expected text in UTF-8"))
}

pub(super) fn integer(bytes: &[u8]) -> Result<i64> {
    let found = || String::from_utf8_lossy(&bytes[..bytes.len().min(40)]);
    let number = str::from_utf8(bytes).ok().and_then(|text| text.trim().parse().ok());
    number.ok_or_else(|| error!(Value, "expected an integer, found '{}'", found()))
}

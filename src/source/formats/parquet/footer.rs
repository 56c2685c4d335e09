//! Finds, checks and parses a file's footer.

use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader};
use parquet::schema::types::SchemaDescPtr;

use super::errors::damaged;
use super::source::OpenFile;
use super::thrift::{Parsed, STRUCT, Thrift, Wire, require};
use crate::error::{Result, bail};
use crate::limits::MAX_DEPTH;
use crate::panics::catch_decoder_panic;
use crate::source::schema::normal::too_deep;

const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";
/// The footer's length and the magic bytes.
const TAIL_BYTES: u64 = 8;
/// Enough for most footers, so that a remote file opens in one request.
const REMOTE_GUESS: u64 = 64 << 10;
/// The Thrift field id of the row groups.
const ROW_GROUPS: i16 = 4;

pub(super) struct Footer {
    pub metadata: ParquetMetaData,
    /// The deepest nesting of groups, not counting the root.
    pub depth: usize,
    /// The leaf columns that are encrypted although the footer is plaintext.
    pub encrypted: Vec<usize>,
}

/// A footer that has been read and validated, and is safe to parse.
pub(super) struct FooterBytes {
    bytes: Vec<u8>,
    pub hash: u64,
    scan: FooterScan,
}

impl FooterBytes {
    pub fn read(source: &OpenFile) -> Result<Self> {
        let mut bytes = footer_bytes(source)?;
        let hash = twox_hash::XxHash64::oneshot(source.size(), &bytes);
        let scan = scan(&bytes).map_err(|_| damaged("the footer cannot be parsed"))?;
        for &(unread, as_text) in &scan.enums {
            let at = bytes.len() - unread;
            bytes[at] = as_text;
        }
        // A list takes two groups. The `parquet` crate's parser recurses, so the depth is checked first.
        if scan.depth > 2 * MAX_DEPTH {
            return Err(too_deep());
        }
        Ok(Self { bytes, hash, scan })
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// A key that is equal for files with the same columns. None if the columns also depend on the row groups.
    pub fn description(&self) -> Option<&[u8]> {
        (!self.scan.has_cipher).then_some(&self.scan.description)
    }

    /// Pass the `schema` of a footer with the same [`Self::description`] to avoid parsing it again.
    pub fn parse(&self, schema: Option<&SchemaDescPtr>) -> Result<Footer> {
        let options = schema.map(|schema| ParquetMetaDataOptions::new().with_schema(schema.clone()));
        let decode = || ParquetMetaDataReader::decode_metadata_with_options(&self.bytes, options.as_ref());
        let metadata = catch_decoder_panic(|| decode().map_err(damaged))?;
        check_counts(&metadata)?;
        let encrypted = if self.scan.has_cipher {
            encrypted_columns(&self.bytes).map_err(|_| damaged("the footer cannot be parsed"))?
        } else {
            Vec::new()
        };
        Ok(Footer { metadata, depth: self.scan.depth, encrypted })
    }
}

fn footer_bytes(source: &OpenFile) -> Result<Vec<u8>> {
    let size = source.size();
    if size < MAGIC.len() as u64 + TAIL_BYTES {
        bail!(Damaged, "the file is empty or truncated: {size} bytes are too few for Parquet");
    }
    let guess = if source.is_remote() { REMOTE_GUESS.min(size) } else { TAIL_BYTES };
    let mut bytes = source.read(size - guess..size)?;
    let tail = bytes.split_off(bytes.len() - TAIL_BYTES as usize);
    match &tail[4..] {
        MAGIC => {}
        ENCRYPTED_MAGIC => bail!(Value, "the file is encrypted, and encrypted Parquet cannot be read"),
        _ => bail!(Damaged, "the file is truncated or is not Parquet: it does not end with 'PAR1'"),
    }
    let len = u32::from_le_bytes([tail[0], tail[1], tail[2], tail[3]]);
    let end = size - TAIL_BYTES;
    match (bytes.len().checked_sub(len as usize), end.checked_sub(len.into())) {
        (Some(start), _) => Ok(bytes.split_off(start)),
        (None, Some(start)) => source.read(start..end),
        (None, None) => Err(damaged(format_args!("its footer claims {len} of its {size} bytes"))),
    }
}

#[derive(Default)]
struct FooterScan {
    depth: usize,
    has_cipher: bool,
    /// The offset from the end of each byte that annotates a column as ENUM, with the byte that annotates it as text.
    ///
    /// An ENUM is text. The `parquet` crate reads it as bytes, and rejects a column that has both annotations.
    enums: Vec<(usize, u8)>,
    /// Every footer field except the row count and the row groups.
    description: Vec<u8>,
}

fn scan(footer: &[u8]) -> Parsed<FooterScan> {
    const SCHEMA: i16 = 2;
    const NUM_ROWS: i16 = 3;
    const ENCRYPTION_ALGORITHM: i16 = 8;
    let mut scan = FooterScan::default();
    Thrift::new(footer).fields(STRUCT, |thrift, id, wire| {
        let start = footer.len() - thrift.unread();
        scan.has_cipher |= id == ENCRYPTION_ALGORITHM;
        match id {
            SCHEMA => scan.depth = scan.depth.max(schema_depth(thrift, wire, &mut scan.enums)?),
            _ => thrift.skip(wire)?,
        }
        if id != NUM_ROWS && id != ROW_GROUPS {
            scan.description.extend(id.to_le_bytes());
            scan.description.extend(&footer[start..footer.len() - thrift.unread()]);
        }
        Ok(())
    })?;
    Ok(scan)
}

/// The depth of the schema, which the footer stores as a flat list of elements with their numbers of children.
fn schema_depth(thrift: &mut Thrift, wire: Wire, enums: &mut Vec<(usize, u8)>) -> Parsed<usize> {
    let (len, item) = thrift.list(wire)?;
    let mut children_left: Vec<usize> = Vec::new();
    let mut deepest = 0;
    for _ in 0..len {
        let children = child_count(thrift, item, enums)?;
        require(children < len)?;
        if let Some(left) = children_left.last_mut() {
            *left -= 1;
        }
        if children > 0 {
            deepest = deepest.max(children_left.len());
            children_left.push(children);
        }
        while children_left.pop_if(|left| *left == 0).is_some() {}
    }
    Ok(deepest)
}

fn encrypted_columns(footer: &[u8]) -> Parsed<Vec<usize>> {
    const COLUMNS: i16 = 1;
    const CRYPTO_METADATA: i16 = 8;
    let mut encrypted = Vec::new();
    each_item(&mut Thrift::new(footer), STRUCT, ROW_GROUPS, &mut |thrift, group, wire| {
        each_item(thrift, wire, COLUMNS, &mut |thrift, column, wire| {
            thrift.fields(wire, |thrift, id, wire| {
                encrypted.extend((group == 0 && id == CRYPTO_METADATA).then_some(column));
                thrift.skip(wire)
            })
        })
    })?;
    Ok(encrypted)
}

type Visit<'v> = dyn FnMut(&mut Thrift, usize, Wire) -> Parsed<()> + 'v;

/// Reads a struct, and calls `visit` with each item of its field `list` and the item's index.
fn each_item(thrift: &mut Thrift, wire: Wire, list: i16, visit: &mut Visit) -> Parsed<()> {
    thrift.fields(wire, |thrift, id, wire| {
        if id != list {
            return thrift.skip(wire);
        }
        let (len, item) = thrift.list(wire)?;
        (0..len).try_for_each(|number| visit(thrift, number, item))
    })
}

fn child_count(thrift: &mut Thrift, wire: Wire, enums: &mut Vec<(usize, u8)>) -> Parsed<usize> {
    const NUM_CHILDREN: i16 = 5;
    const CONVERTED_TYPE: i16 = 6;
    const LOGICAL_TYPE: i16 = 10;
    /// ENUM's id as both a converted type and a logical type.
    const ENUM: i16 = 4;
    const CONVERTED_UTF8: u8 = 0;
    /// The header of the first member of a union, which is a struct.
    const LOGICAL_STRING: u8 = 0x1c;
    let mut children = 0;
    thrift.fields(wire, |thrift, id, wire| {
        let start = thrift.unread();
        let was_one_byte = |thrift: &Thrift| thrift.unread() + 1 == start;
        match id {
            NUM_CHILDREN => children = thrift.count(wire)?,
            CONVERTED_TYPE => {
                let is_enum = thrift.integer(wire)? == i64::from(ENUM) && was_one_byte(thrift);
                enums.extend(is_enum.then_some((start, CONVERTED_UTF8)));
            }
            LOGICAL_TYPE => thrift.fields(wire, |thrift, member, wire| {
                enums.extend((member == ENUM && was_one_byte(thrift)).then_some((start, LOGICAL_STRING)));
                thrift.skip(wire)
            })?,
            _ => thrift.skip(wire)?,
        }
        Ok(())
    })?;
    Ok(children)
}

/// Every later sum and product of counts relies on these bounds.
fn check_counts(metadata: &ParquetMetaData) -> Result<()> {
    let plausible = |count: i64| (0..1 << 48).contains(&count);
    let mut rows = 0;
    for group in metadata.row_groups() {
        if !plausible(group.num_rows()) || !plausible(rows + group.num_rows()) {
            return Err(damaged(format_args!("a row group claims {} rows", group.num_rows())));
        }
        rows += group.num_rows();
        for chunk in group.columns().iter().filter(|_| group.num_rows() > 0) {
            let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            if ![chunk.num_values(), chunk.compressed_size(), chunk.uncompressed_size(), text]
                .into_iter()
                .all(plausible)
            {
                return Err(damaged("the footer gives impossible sizes").in_column(chunk.column_path().string()));
            }
        }
    }
    // Some early writers left the total at 0.
    let total = metadata.file_metadata().num_rows();
    if total != rows && total != 0 {
        return Err(damaged(format_args!("the footer claims {total} rows, and its row groups {rows}")));
    }
    Ok(())
}

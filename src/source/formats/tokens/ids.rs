//! Where the ids of one file lie, and their type.

use std::ops::Range;
use std::sync::Arc;

use super::megatron::Index;
use crate::error::{Result, bail};
use crate::source::formats::packed::without_compression;
use crate::source::formats::wrong_type;
use crate::source::request::token_options::TokenOptions;
use crate::source::storage::blob::{Blob, start_of};
use crate::source::storage::listing::Found;
use crate::tensor::DType;

const LLM_C_HEADER_BYTES: u64 = 1024;

#[derive(Clone)]
pub(super) struct Ids {
    pub name: String,
    pub blob: Arc<dyn Blob>,
    pub dtype: DType,
    pub count: u64,
    /// What follows the last whole id.
    pub spare_bytes: u64,
    pub index: Option<Index>,
    header_bytes: u64,
}

impl Ids {
    pub fn new(file: &Found, index: Option<&Found>, options: TokenOptions) -> Result<Self> {
        if without_compression(&file.path) != file.path {
            bail!(Value, "a token file is read in place, so it cannot be compressed; unpack it");
        }
        let start = start_of(&*file.blob, LLM_C_HEADER_BYTES)?;
        // Shorter signs of other kinds of file may well be ids.
        if start.starts_with(b"version https://") {
            wrong_type::refuse(&start)?;
        }
        let index = match index.map(Index::open).transpose() {
            // Another program's index does not matter to a format that needs none.
            Ok(Some(None)) if options.dtype.is_some() && options.rows.is_some() => None,
            Ok(Some(None)) => bail!(Damaged, "the .idx file beside it is not in Megatron's format; {SPELL_IT_OUT}"),
            other => other?.flatten(),
        };
        let header = header(&start, file.blob.size())?;
        let stated = header.map(|(dtype, _)| (dtype, "header")).or(index.as_ref().map(|own| (own.dtype, "index")));
        let dtype = match (options.dtype, stated) {
            (Some(asked), Some((own, place))) if asked != own => {
                bail!(Value, "the format has {asked}, and its {place} has {own}; leave the type out of the format")
            }
            (Some(dtype), _) | (_, Some((dtype, _))) if options.rows.is_some() || index.is_some() => dtype,
            _ => bail!(Value, "no .idx file lies beside this token file; {SPELL_IT_OUT}"),
        };
        let header_bytes = header.map_or(0, |(_, bytes)| bytes);
        let (bytes, width) = (file.blob.size() - header_bytes, dtype.width() as u64);
        let (name, blob) = (file.name.clone(), file.blob.clone());
        Ok(Self { name, blob, dtype, count: bytes / width, spare_bytes: bytes % width, index, header_bytes })
    }

    pub fn width(&self) -> u64 {
        self.dtype.width() as u64
    }

    /// The place of some ids in the file.
    pub fn bytes_of(&self, ids: Range<u64>) -> Range<u64> {
        self.header_bytes + ids.start * self.width()..self.header_bytes + ids.end * self.width()
    }
}

const SPELL_IT_OUT: &str =
    "give the type and the rows, as in format='tokens:uint16,block=1024' or format='tokens:uint16,end=50256'";

/// The type and the size of the header that llm.c or NumPy wrote, which would otherwise be read as ids.
fn header(start: &[u8], file_bytes: u64) -> Result<Option<(DType, u64)>> {
    let word = |at: usize| start.as_chunks::<4>().0.get(at).map(|bytes| u32::from_le_bytes(*bytes));
    let of_llm_c = match (word(0), word(1)) {
        (Some(20_240_520), Some(1)) => Some(DType::UInt16),
        (Some(20_240_801), Some(7)) => Some(DType::UInt32),
        _ => None,
    };
    if let Some(dtype) = of_llm_c {
        let count = u64::from(word(2).unwrap_or(0));
        if file_bytes != LLM_C_HEADER_BYTES + count * dtype.width() as u64 {
            bail!(Damaged, "its header tells of {count} ids of {dtype}, and it has {file_bytes} bytes");
        }
        return Ok(Some((dtype, LLM_C_HEADER_BYTES)));
    }
    let [0x93, b'N', b'U', b'M', b'P', b'Y', 1, 0, low, high, rest @ ..] = start else { return Ok(None) };
    let length = usize::from(u16::from_le_bytes([*low, *high]));
    let text = String::from_utf8_lossy(rest.get(..length).unwrap_or_default());
    let kinds = [
        ("'|u1'", DType::UInt8),
        ("'<i2'", DType::Int16),
        ("'<u2'", DType::UInt16),
        ("'<i4'", DType::Int32),
        ("'<u4'", DType::UInt32),
        ("'<i8'", DType::Int64),
    ];
    match kinds.iter().find(|(name, _)| text.contains(name) && text.contains("'fortran_order': False")) {
        Some(&(_, dtype)) => Ok(Some((dtype, (start.len() - rest.len() + length) as u64))),
        None => bail!(Value, "this NumPy file does not hold little-endian integers in C order; save it as such"),
    }
}

//! The position and dtype of the ids in one file.

use std::ops::Range;
use std::sync::Arc;

use super::megatron::Index;
use crate::error::{Result, bail};
use crate::source::formats::compression::without_compression;
use crate::source::formats::npy_header::NpyHeader;
use crate::source::formats::wrong_type;
use crate::source::request::token_options::TokenOptions;
use crate::source::storage::blob::{Blob, start_of};
use crate::source::storage::listing::FoundFile;
use crate::tensor::DType;

const LLM_C_HEADER_BYTES: u64 = 1024;

#[derive(Clone)]
pub(super) struct Ids {
    pub name: String,
    pub blob: Arc<dyn Blob>,
    pub dtype: DType,
    pub count: u64,
    /// The bytes after the last whole id.
    pub spare_bytes: u64,
    pub index: Option<Index>,
    header_bytes: u64,
}

impl Ids {
    pub fn new(file: &FoundFile, index: Option<&FoundFile>, options: TokenOptions) -> Result<Self> {
        if without_compression(&file.path) != file.path {
            bail!(Value, "a token file is read in place, so it cannot be compressed; decompress it");
        }
        let start = start_of(&*file.blob, LLM_C_HEADER_BYTES)?;
        // The shorter magic bytes of other file types could be valid ids.
        if start.starts_with(b"version https://") {
            wrong_type::check(&start)?;
        }
        let index = match index.map(Index::open).transpose() {
            // Another program's index does not matter to a format that needs none.
            Ok(Some(None)) if options.dtype.is_some() && options.rows.is_some() => None,
            Ok(Some(None)) => bail!(Damaged, "the .idx file beside it is not in Megatron's format; {FORMAT_HINT}"),
            other => other?.flatten(),
        };
        let header = header(&start, file.blob.size())?;
        let stated = header.map(|(dtype, _)| (dtype, "header")).or(index.as_ref().map(|own| (own.dtype, "index")));
        let dtype = match (options.dtype, stated) {
            (Some(asked), Some((own, origin))) if asked != own => {
                bail!(Value, "the format has {asked}, and its {origin} has {own}; leave the type out of the format")
            }
            (Some(dtype), _) | (_, Some((dtype, _))) if options.rows.is_some() || index.is_some() => dtype,
            _ => bail!(Value, "there is no .idx file beside this token file; {FORMAT_HINT}"),
        };
        let header_bytes = header.map_or(0, |(_, bytes)| bytes);
        let bytes = file.blob.size() - header_bytes;
        let width = dtype.width() as u64;
        // When rows do not come from the index, nothing else would detect a truncated file.
        if let Some(index) = index.as_ref().filter(|_| options.rows.is_some()) {
            index.ends(index.rows().saturating_sub(1)..index.rows(), bytes)?;
        }
        let name = file.name.clone();
        let blob = file.blob.clone();
        Ok(Self { name, blob, dtype, count: bytes / width, spare_bytes: bytes % width, index, header_bytes })
    }

    pub fn width(&self) -> u64 {
        self.dtype.width() as u64
    }

    /// The byte range of some ids in the file.
    pub fn bytes_of(&self, ids: Range<u64>) -> Range<u64> {
        self.header_bytes + ids.start * self.width()..self.header_bytes + ids.end * self.width()
    }
}

const FORMAT_HINT: &str =
    "give the type and the rows, as in format='tokens:uint16,block=1024' or format='tokens:uint16,end=50256'";

/// The dtype and the size of the header that llm.c or NumPy wrote, which would otherwise be read as ids.
fn header(start: &[u8], file_bytes: u64) -> Result<Option<(DType, u64)>> {
    let word = |at: usize| start.as_chunks::<4>().0.get(at).map(|bytes| u32::from_le_bytes(*bytes));
    let (dtype, bytes, count): (_, _, u64) = match (word(0), word(1), word(2)) {
        (Some(20_240_520), Some(1), Some(count)) => (DType::UInt16, LLM_C_HEADER_BYTES, count.into()),
        (Some(20_240_801), Some(7), Some(count)) => (DType::UInt32, LLM_C_HEADER_BYTES, count.into()),
        _ if start.starts_with(b"\x93NUMPY") => {
            let header = NpyHeader::parse_any(start)?;
            let is_flat = header.data_type.is_integer() && !header.is_big_endian && !header.is_fortran;
            let Some(dtype) = DType::of_arrow(&header.data_type).filter(|_| is_flat) else {
                bail!(Value, "this NumPy file does not contain little-endian integers in C order; save it as such");
            };
            (dtype, header.data_start as u64, header.shape.into_iter().fold(1, u64::saturating_mul))
        }
        _ => return Ok(None),
    };
    if file_bytes != count.saturating_mul(dtype.width() as u64).saturating_add(bytes) {
        bail!(Damaged, "its header declares {count} ids of {dtype}, but the file has {file_bytes} bytes");
    }
    Ok(Some((dtype, bytes)))
}

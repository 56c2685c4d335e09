//! The `.idx` file that Megatron-LM, NeMo and GPT-NeoX write beside their ids.
//!
//! ```text
//! header | each sequence's length, i32 | its first byte, i64 | each document's first sequence, and their count, i64
//! ```

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Error, Result, bail, error};
use crate::source::storage::blob::{Blob, start_of};
use crate::source::storage::listing::FoundFile;
use crate::tensor::DType;

const MAGIC: &[u8] = b"MMIDIDX\0\0";
const HEADER_BYTES: u64 = 34;

#[derive(Clone)]
pub(super) struct Index {
    name: String,
    blob: Arc<dyn Blob>,
    pub dtype: DType,
    sequences: u64,
    /// If there are none, each sequence is a row.
    documents: u64,
}

impl Index {
    /// Returns None if the file is some other kind of index.
    pub fn open(file: &FoundFile) -> Result<Option<Self>> {
        let name = file.file_name();
        let header = start_of(&*file.blob, HEADER_BYTES)?;
        if !header.starts_with(MAGIC) {
            return Ok(None);
        }
        let number = |at: usize| header.get(at..).and_then(<[u8]>::first_chunk).map(|own| u64::from_le_bytes(*own));
        let (Some(version), Some(sequences), Some(firsts)) = (number(9), number(18), number(26)) else {
            bail!(Damaged, "its index {name} is truncated");
        };
        let dtype = match (version, header[17]) {
            (1, 1) => DType::UInt8,
            (1, 2) => DType::Int8,
            (1, 3) => DType::Int16,
            (1, 4) => DType::Int32,
            (1, 5) => DType::Int64,
            (1, 8) => DType::UInt16,
            (1, code) => bail!(Damaged, "its index {name} has the type {code}, which is none of Megatron's integers"),
            _ => bail!(Damaged, "its index {name} has version {version}, and only version 1 is read"),
        };
        let needed = u128::from(HEADER_BYTES) + 12 * u128::from(sequences) + 8 * u128::from(firsts);
        if needed > file.blob.size().into() {
            let size = file.blob.size();
            bail!(
                Damaged,
                "its index {name} is truncated: {sequences} sequences need {needed} bytes, and it has {size}"
            );
        }
        let name = name.to_owned();
        let blob = file.blob.clone();
        Ok(Some(Self { name, blob, dtype, sequences, documents: firsts.saturating_sub(1) }))
    }

    pub fn rows(&self) -> u64 {
        if self.documents == 0 { self.sequences } else { self.documents }
    }

    /// The end offset, in ids, of each of `rows`. The rows must cover the file of `file_bytes` with no gaps.
    pub fn ends(&self, rows: Range<u64>, file_bytes: u64) -> Result<Vec<u64>> {
        let firsts = self.first_sequences(&rows)?;
        let wanted = firsts[0]..firsts[firsts.len() - 1];
        // The next sequence's start verifies that no bytes of the file are skipped.
        let starts_at = HEADER_BYTES + 4 * self.sequences;
        let ranges = [
            HEADER_BYTES + 4 * wanted.start..HEADER_BYTES + 4 * wanted.end,
            starts_at + 8 * wanted.start..starts_at + 8 * self.sequences.min(wanted.end + 1),
        ];
        let [lengths, starts] = ranges.map(|range| self.read(range));
        let lengths = lengths?;
        let starts = starts?;
        let start = |sequence: u64| match starts.as_chunks::<8>().0.get((sequence - wanted.start) as usize) {
            Some(bytes) => i128::from(i64::from_le_bytes(*bytes)),
            None => file_bytes.into(),
        };
        if rows.start == 0 && start(0) != 0 {
            return Err(self.mismatch(0, format_args!("the first {} bytes belong to no row", start(0))));
        }
        let width = self.dtype.width() as i128;
        let mut ends = Vec::with_capacity(firsts.len());
        for (row, pair) in rows.zip(firsts.windows(2)) {
            for sequence in pair[0]..pair[1] {
                let length = i32::from_le_bytes(lengths.as_chunks::<4>().0[(sequence - wanted.start) as usize]);
                let end = start(sequence) + i128::from(length) * width;
                let next = start(sequence + 1);
                if length < 0 || end > file_bytes.into() {
                    let cause = format_args!("{length} ids would end at byte {end}, and the file has {file_bytes}");
                    return Err(self.mismatch(row, cause));
                }
                if end != next {
                    return Err(
                        self.mismatch(row, format_args!("the row ends at byte {end}, where {next} was expected"))
                    );
                }
            }
            ends.push((start(pair[1]) / width) as u64);
        }
        Ok(ends)
    }

    /// The first sequence of each of `rows`, and of the row after them.
    fn first_sequences(&self, rows: &Range<u64>) -> Result<Vec<u64>> {
        if self.documents == 0 {
            return Ok((rows.start..=rows.end).collect());
        }
        let at = HEADER_BYTES + 12 * self.sequences;
        let bytes = self.read(at + 8 * rows.start..at + 8 * (rows.end + 1))?;
        let firsts: Vec<u64> = bytes.as_chunks::<8>().0.iter().map(|bytes| u64::from_le_bytes(*bytes)).collect();
        for (row, pair) in rows.clone().zip(firsts.windows(2)) {
            let is_whole = (row > 0 || pair[0] == 0) && (row + 1 < self.documents || pair[1] == self.sequences);
            if !is_whole || pair[0] > pair[1] || pair[1] > self.sequences {
                let cause = format_args!("the row has the sequences {} to {} of {}", pair[0], pair[1], self.sequences);
                return Err(self.mismatch(row, cause));
            }
        }
        Ok(firsts)
    }

    fn read(&self, range: Range<u64>) -> Result<bytes::Bytes> {
        if range.is_empty() { Ok(bytes::Bytes::new()) } else { self.blob.open()?.read_range(range) }
    }

    fn mismatch(&self, row: u64, cause: std::fmt::Arguments) -> Error {
        let name = &self.name;
        error!(Damaged, "its index {name} does not fit it: {cause}; one is truncated, or they come from different runs")
            .at_row(row)
    }
}

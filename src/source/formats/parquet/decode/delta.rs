//! Validates the counts in delta-encoded pages, since the `parquet` crate allocates memory by them.

use parquet::basic::Encoding;

use crate::error::Result;
use crate::source::formats::parquet::errors::damaged;
use crate::source::formats::parquet::thrift::varint;

/// Checks that each integer stream in `page` has exactly `count` values.
pub fn check_counts(mut page: &[u8], encoding: Encoding, count: usize) -> Result<()> {
    let is_valid = match encoding {
        Encoding::DELTA_BINARY_PACKED | Encoding::DELTA_LENGTH_BYTE_ARRAY => header(&mut page, count).is_some(),
        // The lengths of prefixes, and then those of suffixes.
        Encoding::DELTA_BYTE_ARRAY => skip_stream(&mut page, count).and_then(|()| header(&mut page, count)).is_some(),
        _ => true,
    };
    if is_valid { Ok(()) } else { Err(damaged("a delta-encoded page does not have the values that it should")) }
}

/// Returns the number of miniblocks per block, and of integers per miniblock.
fn header(bytes: &mut &[u8], count: usize) -> Option<(usize, usize)> {
    let block = number(bytes)?;
    let miniblocks = number(bytes)?;
    let total = number(bytes)?;
    let _first = number(bytes)?;
    let per_miniblock = block.checked_div(miniblocks)?;
    let fits = count == 1 && miniblocks <= 1 << 16 || miniblocks <= bytes.len();
    (total == count && fits && (1..1 << 31).contains(&per_miniblock)).then_some((miniblocks, per_miniblock))
}

fn skip_stream(bytes: &mut &[u8], count: usize) -> Option<()> {
    let (miniblocks, per_miniblock) = header(bytes, count)?;
    let mut left = count - 1;
    while left > 0 {
        let _least_delta = number(bytes)?;
        for &width in bytes.split_off(..miniblocks)?.iter().take(left.div_ceil(per_miniblock)) {
            bytes.split_off(..usize::from(width) * per_miniblock / 8)?;
            left = left.saturating_sub(per_miniblock);
        }
    }
    Some(())
}

fn number(bytes: &mut &[u8]) -> Option<usize> {
    let (value, len) = varint(bytes)?;
    *bytes = &bytes[len..];
    Some(value as usize)
}

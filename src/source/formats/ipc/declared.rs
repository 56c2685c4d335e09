//! Validates the decompressed sizes that buffers declare, before memory is allocated for them.

use arrow::ipc::RecordBatch as Header;

use crate::error::{Result, bail};
use crate::limits::MAX_BATCH_BYTES;
use crate::memory::check_available;

/// The decompressed size that a buffer declares, or None if it is stored uncompressed.
pub(super) fn declared_len(buffer: &[u8]) -> Option<u64> {
    u64::try_from(i64::from_le_bytes(*buffer.first_chunk()?)).ok()
}

/// Rejects a declared size above the limit, since it is allocated before it can be verified.
pub(super) fn check_declared_len(bytes: u64) -> Result<()> {
    if bytes > MAX_BATCH_BYTES as u64 {
        bail!(Limit, "a compressed batch claims {bytes} bytes, over the limit of 4 GiB; the file may be damaged");
    }
    Ok(())
}

/// Rejects a compressed dictionary for which Arrow's decoder would allocate more memory than is available.
pub(super) fn check_expansion(header: &Header, body: &[u8]) -> Result<()> {
    let buffers = header.compression().and(header.buffers()).into_iter().flatten().filter(|buffer| buffer.length() > 0);
    let claims = buffers.filter_map(|buffer| declared_len(body.get(buffer.offset() as usize..)?));
    let total = claims.fold(0, u64::saturating_add);
    check_declared_len(total)?;
    check_available(total as usize)
}

//! Appends many short strings.

/// A string of up to this length is copied as one fixed-size block, which avoids a call and a branch on its length.
pub(crate) const SHORT_BYTES: usize = 32;

/// Appends the first `len` of `bytes`. It is quickest if `out` has [`SHORT_BYTES`] to spare.
#[inline(always)]
pub(crate) fn append_start(out: &mut Vec<u8>, bytes: &[u8], len: usize) {
    match bytes.first_chunk::<SHORT_BYTES>() {
        Some(short) if len <= SHORT_BYTES && out.capacity() - out.len() >= SHORT_BYTES => {
            out.extend_from_slice(short);
            out.truncate(out.len() - SHORT_BYTES + len);
        }
        _ => out.extend_from_slice(&bytes[..len]),
    }
}

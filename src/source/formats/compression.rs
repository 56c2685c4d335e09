//! Files that are compressed as a whole.

use std::io::{self, BufRead, Cursor, Read};

use crate::error::Result;
use crate::source::storage::blob::{Blob, start_of};

const SUFFIXES: [&str; 6] = ["gz", "gzip", "bgz", "zst", "zstd", "bz2"];
/// The largest window that `zstd --long` writes is 2 GiB. Only the part that is filled takes memory.
const MAX_ZSTD_WINDOW_LOG: u32 = 31;
/// The most bytes that [`decompressed_start`] returns.
const START_BYTES: u64 = 64 << 10;
/// bzip2 outputs nothing before the end of its first block.
const COMPRESSED_START_BYTES: u64 = 1 << 20;

/// The path without its compression suffix, if it has one.
pub(in crate::source) fn without_compression(path: &str) -> &str {
    let is_compressed = |suffix: &str| SUFFIXES.iter().any(|name| suffix.eq_ignore_ascii_case(name));
    path.rsplit_once('.').filter(|(_, suffix)| is_compressed(suffix)).map_or(path, |(plain, _)| plain)
}

enum Codec {
    Gzip,
    Zstd,
    Bzip2,
}

fn codec_of(start: &[u8]) -> Option<Codec> {
    match start {
        [0x1f, 0x8b, ..] => Some(Codec::Gzip),
        // A frame, or the skippable frame that pzstd writes first.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Some(Codec::Zstd),
        // A block, or the end of an empty stream.
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31, 0x41, 0x59, ..] | [b'B', b'Z', b'h', b'1'..=b'9', 0x17, 0x72, ..] => {
            Some(Codec::Bzip2)
        }
        _ => None,
    }
}

/// Whether [`decompressed`] decompresses a file with this `start`.
pub(in crate::source) fn is_compressed(start: &[u8]) -> bool {
    codec_of(start).is_some()
}

/// The bytes of `stored`, decompressed if they start with a codec's magic bytes.
pub(in crate::source) fn decompressed(mut stored: impl BufRead + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    Ok(match codec_of(stored.fill_buf()?) {
        Some(Codec::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(stored)),
        Some(Codec::Zstd) => {
            let mut decoder = zstd::Decoder::with_buffer(stored)?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_LOG)?;
            Box::new(decoder)
        }
        Some(Codec::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(stored)),
        None => Box::new(stored),
    })
}

/// The first decompressed bytes of a file, up to any decoding error.
pub(in crate::source) fn decompressed_start(blob: &dyn Blob) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    let _ =
        decompressed(Cursor::new(start_of(blob, COMPRESSED_START_BYTES)?))?.take(START_BYTES).read_to_end(&mut start);
    Ok(start)
}

//! Detects files that are named like data but contain something else.

use crate::error::{Error, ErrorKind, Result, bail};
use crate::source::formats::compression::decompressed_start;
use crate::source::storage::blob::{Blob, start_of};
use crate::source::storage::listing::FoundFile;

/// How many of a file's first bytes [`check`] needs.
pub(in crate::source) const START_BYTES: u64 = 512;
/// The offset of a tar archive's magic bytes, after the name of its first file.
const TAR_MAGIC_OFFSET: usize = 257;

const POINTER: &str = "a Git LFS pointer, and not the data; fetch that with `git lfs pull`";
const ANNEXED: &str = "a git-annex pointer, and not the data; fetch that with `git annex get`";
const WEB_PAGE: &str = "a web page, and not the data; download the raw file, having signed in if that is needed";

/// The magic bytes of each file type, and its description.
const MAGIC_BYTES: [(&[u8], &str); 16] = [
    (b"\x89HDF\r\n", "HDF5; open it with h5py, as in Dataset(h5py.File(path))"),
    (b"version https://git-lfs.", POINTER),
    (b"version https://hawser.", POINTER),
    (b"# xet version", "a Xet pointer, and not the data; download the file itself"),
    (b"/annex/objects/", ANNEXED),
    (b"../.git/annex/objects/", ANNEXED),
    (b"<!doctype html", WEB_PAGE),
    (b"<html", WEB_PAGE),
    (b"<?xml ", "XML, such as a server's error or a spreadsheet, and not the data; download or export it again"),
    (b"PK\x03\x04", "a zip archive or an Excel workbook; unpack it, or save it as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook; save it as CSV"),
    (b"\xfd7zXZ\0", "compressed with xz; decompress it with `xz -d`, which makes a .tar of a .tar.xz, and open that"),
    (b"BZh91AY", "compressed with bzip2; decompress it"),
    (b"\x04\x22\x4d\x18", "compressed with LZ4; decompress it"),
    (b"\x1f\x8b", "compressed with gzip; decompress it"),
    (b"\x28\xb5\x2f\xfd", "compressed with Zstandard; decompress it"),
];

/// Rejects a file of the wrong type, given its `start`. For a text format, pass the decompressed start.
pub(in crate::source) fn check(start: &[u8]) -> Result<()> {
    if let Some([b'u', b's', b't', b'a', b'r', 0 | b' ', ..]) = start.get(TAR_MAGIC_OFFSET..)
        && start[..TAR_MAGIC_OFFSET].contains(&0)
    {
        bail!(Damaged, "the file is a tar archive; unpack it, or pass format='webdataset' if it is a shard");
    }
    check_magic(start)
}

fn check_magic(start: &[u8]) -> Result<()> {
    let start = start.trim_ascii_start();
    let has = |magic: &[u8]| start.get(..magic.len()).is_some_and(|start| start.eq_ignore_ascii_case(magic));
    match MAGIC_BYTES.iter().find(|(magic, _)| has(magic)) {
        Some((_, what)) => bail!(Damaged, "the file is {what}"),
        None => Ok(()),
    }
}

/// Describes a file of unknown format, unless it is text.
pub(in crate::source) fn describe(file: &FoundFile) -> Option<String> {
    let start = decompressed_start(&*file.blob).ok()?;
    let by_start = || check(&start).err().map(|error| error.message().trim_start_matches("the file is ").to_owned());
    // UTF-16 has zero bytes too, but not three in a row.
    let is_binary = start.windows(3).any(|bytes| bytes == [0; 3]);
    let binary = || is_binary.then(|| "neither text nor of a format that is read; save it as Parquet".to_owned());
    by_start().or_else(binary)
}

/// Replaces an `error` from opening the file with the file's real type, if that explains the error.
pub(in crate::source) fn explain(error: Error, blob: &dyn Blob) -> Error {
    let start = (error.kind() == ErrorKind::Damaged).then(|| start_of(blob, START_BYTES).ok()).flatten();
    start.and_then(|start| check(&start).err()).unwrap_or(error)
}

/// As [`explain`], for a format that may be compressed, or be a tar archive.
pub(in crate::source) fn explain_archive(error: Error, blob: &dyn Blob) -> Error {
    let start = (error.kind() == ErrorKind::Damaged).then(|| decompressed_start(blob).ok()).flatten();
    start.and_then(|start| check_magic(&start).err()).unwrap_or(error)
}

//! Windows. See `unix.rs` for what each function is for.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::windows::fs::{FileExt as _, MetadataExt};
use std::path::Path;

/// Positioned reads and writes, as on Unix. They move the file's cursor.
pub(crate) trait FileExt {
    fn read_exact_at(&self, out: &mut [u8], at: u64) -> io::Result<()>;

    fn write_all_at(&self, bytes: &[u8], at: u64) -> io::Result<()>;
}

impl FileExt for File {
    fn read_exact_at(&self, out: &mut [u8], at: u64) -> io::Result<()> {
        let mut done = 0;
        while done < out.len() {
            match self.seek_read(&mut out[done..], at + done as u64)? {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                count => done += count,
            }
        }
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], at: u64) -> io::Result<()> {
        let mut done = 0;
        while done < bytes.len() {
            match self.seek_write(&bytes[done..], at + done as u64)? {
                0 => return Err(ErrorKind::WriteZero.into()),
                count => done += count,
            }
        }
        Ok(())
    }
}

pub(crate) fn modified(metadata: &Metadata) -> (i64, i64) {
    seconds_and_nanoseconds(metadata.last_write_time())
}

/// The standard library has no change time here. The creation time at least detects a replaced file.
pub(crate) fn status_changed(metadata: &Metadata) -> (i64, i64) {
    seconds_and_nanoseconds(metadata.creation_time())
}

/// A tick is 100 ns.
fn seconds_and_nanoseconds(ticks: u64) -> (i64, i64) {
    ((ticks / 10_000_000) as i64, (ticks % 10_000_000 * 100) as i64)
}

/// A constant, since no change of metadata updates the creation time.
pub(crate) fn status(_: &Metadata) -> (u32, u32, u32, u64) {
    Default::default()
}

pub(crate) fn is_same_file(first: &Metadata, second: &Metadata) -> bool {
    (first.len(), first.last_write_time()) == (second.len(), second.last_write_time())
}

/// Sparse files are not detected.
pub(crate) fn bytes_on_disk(metadata: &Metadata) -> u64 {
    metadata.len()
}

pub(crate) fn free_bytes(_: &File) -> Option<u64> {
    None
}

/// A new file inherits the permissions of its folder.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).open(path)
}

pub(crate) fn user_id() -> u32 {
    0
}

pub(crate) fn host_name() -> Vec<u8> {
    std::env::var("COMPUTERNAME").unwrap_or_default().into_bytes()
}

pub(crate) fn cores_on_machine() -> Option<usize> {
    None
}

/// # Safety
/// Windows has no `fork`, so the handlers never run.
pub(crate) unsafe fn at_fork(_: extern "C" fn(), _: extern "C" fn(), _: extern "C" fn()) {}

//! Linux and macOS.

use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
pub(crate) use std::os::unix::fs::FileExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// When the contents were written, in seconds and nanoseconds.
pub(crate) fn modified(metadata: &Metadata) -> (i64, i64) {
    (metadata.mtime(), metadata.mtime_nsec())
}

/// The time of the last change to the file or its metadata. No program can set it back.
pub(crate) fn status_changed(metadata: &Metadata) -> (i64, i64) {
    (metadata.ctime(), metadata.ctime_nsec())
}

/// The mode, owner, group and link count. Changing any of them also updates [`status_changed`].
pub(crate) fn status(metadata: &Metadata) -> (u32, u32, u32, u64) {
    (metadata.mode(), metadata.uid(), metadata.gid(), metadata.nlink())
}

pub(crate) fn is_same_file(first: &Metadata, second: &Metadata) -> bool {
    (first.dev(), first.ino()) == (second.dev(), second.ino())
}

/// The disk space that a file uses, not counting the holes of a sparse file.
pub(crate) fn bytes_on_disk(metadata: &Metadata) -> u64 {
    512 * metadata.blocks()
}

/// The free space on the file system of `file`, if it is reported.
#[allow(clippy::unnecessary_cast, reason = "the widths differ between systems")]
pub(crate) fn free_bytes(file: &File) -> Option<u64> {
    // SAFETY: the struct is plain numbers, and the call only fills it.
    let disk = unsafe {
        let mut disk: libc::statvfs = std::mem::zeroed();
        (libc::fstatvfs(file.as_raw_fd(), &mut disk) == 0).then_some(disk)?
    };
    (disk.f_blocks > 0).then(|| (disk.f_bavail as u64).saturating_mul(disk.f_frsize as u64))
}

/// Opens a file to read and write. If it is new, no other user may open it.
pub(crate) fn open_private(path: &Path) -> std::io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)
}

pub(crate) fn user_id() -> u32 {
    // SAFETY: the call has no preconditions.
    unsafe { libc::geteuid() }
}

pub(crate) fn host_name() -> Vec<u8> {
    let mut name = [0u8; 256];
    // SAFETY: the call writes no more than the length that it is given.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    name.into_iter().take_while(|&byte| byte != 0).collect()
}

/// The number of cores, including those that this process may not use.
pub(crate) fn cores_on_machine() -> Option<usize> {
    // SAFETY: the call has no preconditions.
    usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }).ok()
}

/// Registers `before` to run before each `fork`, and the other handlers to run after it.
///
/// # Safety
/// The handlers must neither allocate nor take a lock.
pub(crate) unsafe fn at_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the caller guarantees that the handlers are safe to run.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

//! Cache entries that are being written. A live writer holds a lock, which distinguishes its files from a killed
//! writer's.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tempfile::TempPath;

use super::checked::{CheckedFile, ChecksumWriter};
use super::unwritable;
use crate::error::Result;
use crate::source::digest::hash_of;
use crate::source::storage::blob::{AnonymousFile, Blob};
use crate::system::{host_name, is_same_file, open_private};

const PREFIX: &str = ".sheaf-";
const LOCK_SUFFIX: &str = ".lock";
/// On some network file systems locks are local to a machine, so another machine's draft is judged by its age.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);
/// A larger entry is synced: it is read piecemeal, so corruption from a power cut would surface only mid-run.
const MAX_UNSYNCED_BYTES: u64 = 16 << 20;

/// An entry that is removed unless it is finished.
pub(crate) struct Draft {
    file: ChecksumWriter<BufWriter<File>>,
    folder: PathBuf,
    /// The temporary path, and the final path.
    names: Option<(TempPath, PathBuf)>,
}

impl Draft {
    pub(super) fn anonymous(folder: &Path, file: File) -> Self {
        Self { file: ChecksumWriter::new(BufWriter::new(file)), folder: folder.to_owned(), names: None }
    }

    pub(super) fn named(folder: &Path, path: PathBuf) -> Result<Self> {
        loop {
            let made = tempfile::Builder::new().prefix(&own_prefix()).tempfile_in(folder);
            let (file, name) = made.map_err(|cause| unwritable(folder, cause))?.into_parts();
            // Until the file is locked, another process may remove it as abandoned.
            if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && name.exists() {
                return Ok(Self { names: Some((name, path)), ..Self::anonymous(folder, file) });
            }
        }
    }

    /// The folder to name in the error if writing fails.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Renames the entry to its final path, and opens it for reading.
    pub fn finish(self) -> Result<Arc<dyn Blob>> {
        let failed = |cause: &dyn std::fmt::Display| unwritable(&self.folder, cause);
        let Some((name, path)) = self.names else {
            let file = self.file.into_plain().into_inner().map_err(|cause| failed(&cause))?;
            return Ok(Arc::new(AnonymousFile::new(file)?));
        };
        let keep = || -> io::Result<File> {
            let file = self.file.into_checked()?.into_inner()?;
            if file.metadata()?.len() > MAX_UNSYNCED_BYTES {
                file.sync_data()?;
            }
            name.persist(&path)?;
            let _ = file.unlock();
            Ok(file)
        };
        let file = CheckedFile::new(keep().map_err(|cause| failed(&cause))?, path);
        Ok(Arc::new(file.ok_or_else(|| failed(&"what was written cannot be read back"))?))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// A file lock, which the operating system releases if the process is killed.
pub(crate) struct EntryLock(Option<(File, PathBuf)>);

impl EntryLock {
    pub(super) fn try_new(folder: Option<&Path>, name: u64) -> Option<Self> {
        let Some(folder) = folder else { return Some(Self(None)) };
        let path = folder.join(format!("{PREFIX}{name:016x}{LOCK_SUFFIX}"));
        loop {
            let Ok(file) = open_private(&path) else { return Some(Self(None)) };
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return None,
                // Another process removed the file before we locked it, so this lock would exclude nobody.
                Ok(()) if is_unlinked(&file, &path) => {}
                _ => return Some(Self(Some((file, path)))),
            }
        }
    }
}

impl Drop for EntryLock {
    fn drop(&mut self) {
        if let Some((file, path)) = &self.0 {
            remove_if_named(file, path);
            // Closing would not unlock the file while a forked child has it open too.
            let _ = file.unlock();
        }
    }
}

/// Removes the drafts and locks of dead processes. Errors are ignored, since a read-only cache is still usable.
pub(super) fn remove_abandoned(folder: &Path) {
    let own = own_prefix();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let Some(name) = name.to_str().filter(|name| name.starts_with(PREFIX)) else { continue };
        let Ok(file) = File::options().write(true).open(entry.path()) else { continue };
        let age = file.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
        let is_abandoned = match file.try_lock() {
            Err(TryLockError::WouldBlock) => false,
            Ok(()) if name.starts_with(&own) || name.ends_with(LOCK_SUFFIX) => true,
            _ => age.is_some_and(|age| age > ABANDONED_AFTER),
        };
        if is_abandoned {
            remove_if_named(&file, &entry.path());
        }
    }
}

/// Removes `path` unless another file has replaced `file` there. Returns whether `path` no longer refers to `file`.
pub(super) fn remove_if_named(file: &File, path: &Path) -> bool {
    is_unlinked(file, path) || fs::remove_file(path).is_ok()
}

fn is_unlinked(file: &File, path: &Path) -> bool {
    let is_named = |own: fs::Metadata| path.metadata().is_ok_and(|named| is_same_file(&named, &own));
    !file.metadata().is_ok_and(is_named)
}

fn own_prefix() -> String {
    format!("{PREFIX}{:016x}-", hash_of(&host_name()))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_lock_has_one_holder_while_the_folder_is_being_cleaned() {
        let folder = tempfile::tempdir().unwrap();
        let holders = AtomicUsize::new(0);
        let was_shared = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for _ in 0..2000 {
                        remove_abandoned(folder.path());
                        if let Some(_lock) = EntryLock::try_new(Some(folder.path()), 0) {
                            was_shared.fetch_or(holders.fetch_add(1, SeqCst) > 0, SeqCst);
                            std::thread::yield_now();
                            holders.fetch_sub(1, SeqCst);
                        }
                    }
                });
            }
        });
        assert!(!was_shared.into_inner());
    }
}

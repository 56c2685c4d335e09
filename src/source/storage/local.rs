//! Files, folders and globs on this machine.

use std::fs::{self, File, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use percent_encoding::percent_decode_str;

use super::blob::{Access, Blob, Version};
use super::listing::{FoundFile, Listing, LocationKind};
use super::names::{Hidden, split_glob};
use crate::error::{Error, Result, bail, error};

pub(in crate::source) struct LocalFile {
    /// Absolute, so that the process may change its working directory.
    path: PathBuf,
    version: Version,
}

impl LocalFile {
    pub fn new(path: &Path, metadata: &Metadata) -> Result<Self> {
        Ok(Self { path: std::path::absolute(path)?, version: Version::of(metadata) })
    }

    /// A hash that changes when the file does.
    pub fn stamp(&self) -> u64 {
        self.version.stamp()
    }
}

impl Blob for LocalFile {
    fn size(&self) -> u64 {
        self.version.size()
    }

    fn open(&self) -> Result<Access<'_>> {
        let file = File::open(&self.path)?;
        self.version.check(&file.metadata()?)?;
        Ok(Access::Local(file))
    }

    fn check_unchanged(&self) -> Result<()> {
        self.version.check(&fs::metadata(&self.path)?)
    }
}

/// Expands a `file://` URL or a leading `~` to a plain path.
pub(crate) fn expanded(location: &Path) -> PathBuf {
    let of_url = location.to_str().and_then(|text| text.strip_prefix("file://")).map(percent_decode_str);
    let location = of_url.map_or_else(|| location.to_owned(), |path| PathBuf::from(&*path.decode_utf8_lossy()));
    match (location.strip_prefix("~"), std::env::home_dir()) {
        (Ok(below), Some(home)) => home.join(below),
        _ => location,
    }
}

/// Every file that `location` matches.
pub(in crate::source) fn list(location: &Path, hidden: Hidden) -> Result<Listing> {
    let location = &*expanded(location);
    let text = slashed(location);
    let mut walk = Walk { hidden, files: Vec::new(), inside: Vec::new() };
    let (kind, base) = match (fs::metadata(location), split_glob(&text)) {
        (Ok(metadata), _) if metadata.is_dir() => {
            walk.folder(location)?;
            (LocationKind::Folder, location)
        }
        (Ok(metadata), _) if metadata.is_file() => {
            walk.file(location, &metadata)?;
            (LocationKind::File, location.parent().unwrap_or(location))
        }
        (Ok(_), _) => bail!(Io, "expected a file or a folder, found a pipe or a device; save the data to a file first"),
        (Err(_), Some((base, pattern))) => {
            // A folder that exists is taken literally, even if its name contains brackets.
            let literal = location.ancestors().skip(1).find(|folder| folder.is_dir() && folder.starts_with(base));
            let base = literal.unwrap_or(Path::new(base));
            let pattern = location.strip_prefix(base).map_or(pattern.into(), slashed);
            walk.glob(base, &pattern.split('/').collect::<Vec<_>>())?;
            // A pattern such as `**/*` matches both a file and its folders.
            walk.files.sort_by(|a, b| a.path.cmp(&b.path));
            walk.files.dedup_by(|a, b| a.path == b.path);
            (LocationKind::Glob, base)
        }
        (Err(cause), None) => return Err(cause.into()),
    };
    Ok(Listing { kind, base: whole_path(&base.join("."))?, files: walk.files })
}

fn whole_path(path: &Path) -> Result<String> {
    Ok(slashed(&std::path::absolute(path)?).trim_end_matches('/').to_owned())
}

/// The path with `/` between folders, on any system.
fn slashed(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

struct Walk {
    hidden: Hidden,
    files: Vec<FoundFile>,
    /// The folders being searched, to avoid following a symbolic link cycle.
    inside: Vec<PathBuf>,
}

impl Walk {
    fn file(&mut self, path: &Path, metadata: &Metadata) -> Result<()> {
        let file = LocalFile::new(path, metadata)?;
        let name = path.display().to_string();
        let stamp = file.stamp();
        self.files.push(FoundFile { name, path: whole_path(&file.path)?, stamp, blob: Arc::new(file) });
        Ok(())
    }

    fn entry(&mut self, path: &Path) -> Result<()> {
        let metadata = fs::metadata(path);
        // A writer has renamed or removed its temporary file since the folder was read. A broken link is an error.
        if metadata.is_err()
            && fs::symlink_metadata(path).is_err_and(|cause| cause.kind() == std::io::ErrorKind::NotFound)
        {
            return Ok(());
        }
        match metadata.map_err(|cause| Error::from(cause).in_file(path.display()))? {
            metadata if metadata.is_dir() => self.folder(path),
            metadata if metadata.is_file() => self.file(path, &metadata),
            _ => Ok(()),
        }
    }

    fn folder(&mut self, folder: &Path) -> Result<()> {
        self.each_in(folder, &mut |walk, name, path| match walk.hidden.is_searched(name) {
            true => walk.entry(path),
            false => Ok(()),
        })
    }

    fn glob(&mut self, path: &Path, pattern: &[&str]) -> Result<()> {
        let Some((&first, rest)) = pattern.split_first() else { return self.entry(path) };
        if !path.join(".").is_dir() {
            return Ok(());
        }
        if first == "**" && rest.is_empty() {
            return self.folder(path);
        }
        if first == "**" {
            self.glob(path, rest)?;
            return self.each_in(path, &mut |walk, name, below| match walk.hidden.has(name) {
                true => Ok(()),
                false => walk.glob(below, pattern),
            });
        }
        let wildcard = glob::Pattern::new(first).map_err(|cause| error!(Value, "this is not a valid glob: {cause}"))?;
        self.each_in(path, &mut |walk, name, below| match wildcard.matches(name)
            && (walk.hidden.has(first) || !walk.hidden.has(name))
        {
            true => walk.glob(below, rest),
            false => Ok(()),
        })
    }

    fn each_in(&mut self, folder: &Path, visit: &mut dyn FnMut(&mut Self, &str, &Path) -> Result<()>) -> Result<()> {
        let named = |cause| Error::from(cause).in_file(folder.display());
        let real = folder.join(".").canonicalize().map_err(named)?;
        if self.inside.contains(&real) {
            return Ok(());
        }
        let names: std::io::Result<Vec<_>> = fs::read_dir(&real).map_err(named)?.map(|e| Ok(e?.file_name())).collect();
        self.inside.push(real);
        for name in names.map_err(named)? {
            visit(self, &name.to_string_lossy(), &folder.join(&name))?;
        }
        self.inside.pop();
        Ok(())
    }
}

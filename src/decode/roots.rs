//! Which folder a cell's path lies under.

use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::source::{Home, Root};

/// The folders that the paths of one column can lie under.
pub(crate) struct Roots {
    /// With the folder of the data files whose paths lie under each. The last is for rows from no such file.
    roots: Vec<(Option<String>, Root)>,
}

impl Roots {
    pub fn one(root: Root) -> Self {
        Self { roots: vec![(None, root)] }
    }

    pub fn of<'a>(homes: impl IntoIterator<Item = &'a Home>) -> Result<Self> {
        let mut roots: Vec<(Option<String>, Root)> = Vec::new();
        for home in homes.into_iter().filter(|home| home.folder.is_some()) {
            if roots.iter().all(|(folder, _)| *folder != home.folder) {
                roots.push((home.folder.clone(), home.root(None)?));
            }
        }
        if roots.len() != 1 {
            roots.push((None, Home::default().root(None)?));
        }
        Ok(Self { roots })
    }

    pub fn is_remote(&self) -> bool {
        self.roots.iter().any(|(_, root)| root.is_remote())
    }

    /// The root of a cell of the data file that `file` gives. That is only asked for if there are several.
    pub fn of_file(&self, file: impl FnOnce() -> Option<String>) -> &Root {
        let ((_, last), others) = self.roots.split_last().expect("there is a root");
        let nearest = || {
            let file = file()?;
            let file = if file.contains("://") { PathBuf::from(file) } else { std::path::absolute(file).ok()? };
            let folders = others.iter().filter_map(|(folder, root)| Some((folder.as_ref()?, root)));
            folders.filter(|(folder, _)| file.starts_with(Path::new(folder))).max_by_key(|(folder, _)| folder.len())
        };
        if others.is_empty() { last } else { nearest().map_or(last, |(_, root)| root) }
    }
}

//! Finds the folder that a cell's path is relative to.

use std::collections::HashMap;

use crate::error::{Result, error};
use crate::source::{DataLocation, FilesId, Root};

/// The folders that the paths of one column can be relative to.
pub(crate) struct Roots {
    roots: Vec<Root>,
    /// The index of the root for the rows of each source. All other rows use the last root.
    of_sources: HashMap<FilesId, usize>,
}

impl Roots {
    pub fn one(root: Root) -> Self {
        Self { roots: vec![root], of_sources: HashMap::new() }
    }

    /// Takes each source of rows, paired with each location that its cells may be relative to.
    pub fn of(locations: &[(FilesId, &DataLocation)]) -> Result<Self> {
        let mut distinct: Vec<&DataLocation> = Vec::new();
        let mut positions: HashMap<FilesId, Option<usize>> = HashMap::new();
        let mut of_folders = HashMap::new();
        for &(source, location) in locations {
            let position = *of_folders.entry(&location.folder).or_insert_with(|| {
                distinct.push(location);
                distinct.len() - 1
            });
            let known = positions.entry(source).or_insert(Some(position));
            *known = known.filter(|&known| known == position);
        }
        // Rows from memory have no folder. If the other rows have only one, they share it.
        let with_folders: Vec<&DataLocation> =
            distinct.iter().copied().filter(|location| location.folder.is_some()).collect();
        match with_folders[..] {
            [] => return DataLocation::default().root(None).map(Self::one),
            [only] => return only.root(None).map(Self::one),
            _ => {}
        }
        let mut roots = distinct.iter().map(|location| location.root(None)).collect::<Result<Vec<_>>>()?;
        roots.push(Root::unknown(error!(Value, "it comes from a joined table with several folders; pass root=")));
        let of_sources = positions.into_iter().filter_map(|(source, position)| Some((source, position?))).collect();
        Ok(Self { roots, of_sources })
    }

    pub fn is_remote(&self) -> bool {
        self.roots.iter().any(Root::is_remote)
    }

    /// The root of a cell whose row comes from `source`, which is only called if there are several roots.
    pub fn of_source(&self, source: impl FnOnce() -> Option<FilesId>) -> &Root {
        let own = if self.of_sources.is_empty() { None } else { source().and_then(|id| self.of_sources.get(&id)) };
        &self.roots[own.copied().unwrap_or(self.roots.len() - 1)]
    }
}

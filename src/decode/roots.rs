//! Which folder a cell's path lies under.

use std::collections::HashMap;

use crate::error::{Result, error};
use crate::source::{DataLocation, FilesId, Root};

/// The folders that the paths of one column can lie under.
pub(crate) struct Roots {
    roots: Vec<Root>,
    /// The position of the root for the rows of each source. Any other row has the last.
    of_sources: HashMap<FilesId, usize>,
}

impl Roots {
    pub fn one(root: Root) -> Self {
        Self { roots: vec![root], of_sources: HashMap::new() }
    }

    /// From each source of rows, with each home that their cells may have.
    pub fn of(homes: &[(FilesId, &DataLocation)]) -> Result<Self> {
        let mut distinct: Vec<&DataLocation> = Vec::new();
        let mut positions: HashMap<FilesId, Option<usize>> = HashMap::new();
        let mut of_folders = HashMap::new();
        for &(source, home) in homes {
            let position = *of_folders.entry(&home.folder).or_insert_with(|| {
                distinct.push(home);
                distinct.len() - 1
            });
            let known = positions.entry(source).or_insert(Some(position));
            *known = known.filter(|&known| known == position);
        }
        // Rows from memory have no folder, and share the only one.
        let with_folders: Vec<&DataLocation> = distinct.iter().copied().filter(|home| home.folder.is_some()).collect();
        match with_folders[..] {
            [] => return DataLocation::default().root(None).map(Self::one),
            [only] => return only.root(None).map(Self::one),
            _ => {}
        }
        let mut roots = distinct.iter().map(|home| home.root(None)).collect::<Result<Vec<_>>>()?;
        roots.push(Root::unknown(error!(Value, "it comes from a joined table with several folders; pass root=")));
        let of_sources = positions.into_iter().filter_map(|(source, position)| Some((source, position?))).collect();
        Ok(Self { roots, of_sources })
    }

    pub fn is_remote(&self) -> bool {
        self.roots.iter().any(Root::is_remote)
    }

    /// The root of a cell whose row comes from `source`. That is only asked for if it matters.
    pub fn of_source(&self, source: impl FnOnce() -> Option<FilesId>) -> &Root {
        let own = if self.of_sources.is_empty() { None } else { source().and_then(|id| self.of_sources.get(&id)) };
        &self.roots[own.copied().unwrap_or(self.roots.len() - 1)]
    }
}

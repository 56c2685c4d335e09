//! Operations that recurse into dicts only, and treat any other node as a single value.

use std::collections::HashMap;

use super::{Path, Step, Tree};
use crate::error::{Result, bail, error};

/// A path, and the node that each of several dicts has there.
type Zipped<'a, T> = (Path, Vec<&'a Tree<T>>);

impl<T> Tree<T> {
    /// Merges dicts at every depth; any other value in `update` replaces the old one.
    ///
    /// Existing keys keep their position, and new keys are appended.
    pub fn merge(self, update: Self) -> Self {
        match (self, update) {
            (Self::Dict(mut entries), Self::Dict(updates)) => {
                let positions: HashMap<_, _> = entries.iter().map(|(key, _)| key.clone()).zip(0..).collect();
                for (key, update) in updates {
                    match positions.get(&key) {
                        Some(&position) => {
                            let (_, old): &mut (_, Self) = &mut entries[position];
                            *old = std::mem::replace(old, Self::None).merge(update);
                        }
                        None => entries.push((key, update)),
                    }
                }
                Self::Dict(entries)
            }
            (_, update) => update,
        }
    }

    /// Walks the first dict in entry order, and returns the nodes of all dicts at each value that is not a dict.
    ///
    /// A key that another dict lacks is an error. Extra keys in the other dicts are ignored.
    pub fn zip<'a>(dicts: &[&'a Self]) -> Result<Vec<Zipped<'a, T>>> {
        if dicts.is_empty() || dicts.iter().any(|dict| !matches!(dict, Self::Dict(_))) {
            bail!(Type, "only dicts can be zipped, and there must be at least one");
        }
        let mut zipped = Vec::new();
        zip_below(dicts.to_vec(), &mut Path::default(), &mut zipped)?;
        Ok(zipped)
    }
}

fn zip_below<'a, T>(nodes: Vec<&'a Tree<T>>, path: &mut Path, zipped: &mut Vec<Zipped<'a, T>>) -> Result<()> {
    if !matches!(nodes[0], Tree::Dict(_)) {
        zipped.push((path.clone(), nodes));
        return Ok(());
    }
    let entries: Vec<HashMap<Step, _>> = nodes.iter().map(|node| node.children().into_iter().collect()).collect();
    for (step, _) in nodes[0].children() {
        let found = entries.iter().enumerate().map(|(which, entries)| {
            entries.get(&step).copied().ok_or_else(|| error!(Key, "dict {which} has no {path}{step}"))
        });
        let found = found.collect::<Result<_>>()?;
        path.below(step, |path| zip_below(found, path, zipped))?;
    }
    Ok(())
}

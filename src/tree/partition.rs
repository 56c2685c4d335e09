//! Sorting leaves into groups by path, and putting them back.

use std::collections::BTreeMap;

use super::{Path, Tree};
use crate::error::{Result, bail};

/// Returns whether a node belongs to one of the groups of [`Tree::partition`].
pub type Filter<'a, T> = &'a dyn Fn(&Tree<T>) -> bool;

impl<T> Tree<T> {
    /// One group of leaves for each filter, and a last one for the rest.
    ///
    /// The outermost node that a filter accepts claims every leaf below it, for the first such filter.
    ///
    /// ```
    /// use sheaf::tree::Tree;
    ///
    /// let tree = Tree::Tuple(vec![Tree::Leaf(1), Tree::List(vec![Tree::Leaf(2)])]);
    /// let groups = tree.partition(&[&|node| matches!(node, Tree::List(_))]);
    /// assert_eq!(groups[0][0].0.to_string(), "[1][0]");
    /// assert_eq!(tree.combine(groups.concat())?.leaves(), [&&1, &&2]);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn partition(&self, filters: &[Filter<'_, T>]) -> Vec<Vec<(Path, &T)>> {
        let mut groups = vec![Vec::new(); filters.len() + 1];
        self.replace(|path, node| {
            let claim = filters.iter().position(|filter| filter(node)).or(node.as_leaf().map(|_| filters.len()))?;
            let from_root = |below: Path| path.steps().iter().chain(below.steps()).cloned().collect();
            groups[claim].extend(node.leaves_with_paths().into_iter().map(|(below, leaf)| (from_root(below), leaf)));
            Some(Tree::<()>::None)
        });
        groups
    }

    /// This structure with the leaves given by path. A later one overrides an earlier one.
    ///
    /// The error lists the paths that are missing or, if none is, those that are unexpected.
    pub fn combine<U>(&self, leaves: impl IntoIterator<Item = (Path, U)>) -> Result<Tree<U>> {
        let mut unused = BTreeMap::new();
        unused.extend(leaves);
        let mut found = Vec::new();
        let mut missing = Vec::new();
        for (path, _) in self.leaves_with_paths() {
            match unused.remove(&path) {
                Some(leaf) => found.push(leaf),
                None => missing.push(path.to_string()),
            }
        }
        if !missing.is_empty() {
            bail!(Key, "missing paths: {}", missing.join(", "));
        }
        if !unused.is_empty() {
            bail!(Key, "unexpected paths: {}", unused.keys().map(Path::to_string).collect::<Vec<_>>().join(", "));
        }
        self.unflatten(found)
    }
}

//! Turns a list of trees into a tree of lists.

use std::collections::HashMap;

use crate::error::{Result, bail, error};
use crate::tree::{Path, Step, Tree};

impl<T> Tree<T> {
    /// The structure of the first sample, with every sample's leaf at each leaf. Extra keys in later dicts are ignored.
    #[doc(hidden)]
    pub fn transpose(samples: &[Self]) -> Result<Tree<Vec<&T>>> {
        if samples.is_empty() {
            bail!(Value, "expected at least one sample, found none");
        }
        transpose(&samples.iter().collect::<Vec<_>>(), &mut Path::default())
    }
}

/// `nodes` has each sample's node at `path`.
fn transpose<'a, T>(nodes: &[&'a Tree<T>], path: &mut Path) -> Result<Tree<Vec<&'a T>>> {
    let first = nodes[0];
    if first.as_leaf().is_some() {
        let leaves = nodes.iter().map(|node| node.as_leaf()).collect::<Option<_>>();
        return leaves.map(Tree::Leaf).ok_or_else(|| path.annotate(error!(Type, "expected a tensor in every sample")));
    }
    let steps: Vec<Step> = first.children().into_iter().map(|(step, _)| step).collect();
    let mut by_step: Vec<_> = steps.iter().map(|_| Vec::with_capacity(nodes.len())).collect();
    for (&node, row) in nodes.iter().zip(0..) {
        let children = node.children();
        if matches!(first, Tree::List(_)) && node.as_leaf().is_some() {
            let error = error!(Value, "expected a list or tuple of {} items, found a single value", steps.len());
            return Err(path.annotate(error).at_row(row));
        }
        if !matches!(first, Tree::Dict(_)) && children.len() != steps.len() {
            return Err(path
                .annotate(error!(Value, "expected {} items, found {}", steps.len(), children.len()))
                .at_row(row));
        }
        if children.iter().map(|(step, _)| step).eq(&steps) {
            by_step.iter_mut().zip(children).for_each(|(below, (_, child))| below.push(child));
            continue;
        }
        let children: HashMap<_, _> = children.into_iter().collect();
        for (below, step) in by_step.iter_mut().zip(&steps) {
            let Some(&child) = children.get(step) else {
                let error = error!(Key, "the sample lacks this key, which the first has").at_row(row);
                return Err(path.below(step.clone(), |path| path.annotate(error)));
            };
            below.push(child);
        }
    }
    let children = steps.into_iter().zip(by_step).map(|(step, below)| path.below(step, |path| transpose(&below, path)));
    Ok(first.with_children(children.collect::<Result<_>>()?))
}

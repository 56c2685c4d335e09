//! Walks over a dataset's tree of nodes: its fingerprint, its cache key, and rewrites.

use std::collections::HashMap;
use std::hash::Hasher;
use std::io::Write;

use twox_hash::XxHash64;

use super::Dataset;
use super::memo::{Memo, combined_hash, once, stable_hash};
use super::node::Node;
use super::operator::Operator;
use crate::column::{Names, field_at};
use crate::error::{Result, error};
use crate::source::Cache;

/// A stable hash of the JSON of `value`.
pub(super) fn json_hash(value: &impl serde::Serialize) -> Result<u64> {
    struct Hashing(XxHash64);

    impl Write for Hashing {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.write(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let mut hashing = Hashing(XxHash64::default());
    serde_json::to_writer(&mut hashing, value).map_err(|cause| error!(Bug, "a step cannot be written: {cause}"))?;
    Ok(hashing.0.finish())
}

impl Dataset {
    /// A hash of the data and of every step. It is stored in a loader's state, so it must be the same in every release.
    pub(crate) fn fingerprint(&self) -> Result<u64> {
        let make = || {
            let own = match (self.node(), self.operator()) {
                (Node::Cached(_) | Node::Robot(_), _) => return self.input().fingerprint(),
                (Node::Scan(scan), Operator::Scan(scanned)) => scan.fingerprint(scanned)?,
                (Node::Read(read), _) => json_hash(&Node::Read(read.without_syntax()))?,
                (Node::Map(_) | Node::Custom(_), Operator::Step(bound)) => {
                    stable_hash([bound.step.fingerprint().unwrap_or_else(|| bound.step.describe())])
                }
                (node, _) => json_hash(node)?,
            };
            let inputs = self.inputs().iter().map(Self::fingerprint).collect::<Result<Vec<_>>>()?;
            Ok(combined_hash(inputs.into_iter().chain([own])))
        };
        once(&self.0.lazy.fingerprint, make).copied()
    }

    /// What else a cache entry depends on: the modification times of files, the code of functions, and the CSV options
    /// of a preparation. None if that is unknown.
    fn stamp(&self) -> Option<u64> {
        *crate::memory::get_or_make(&self.0.lazy.stamp, || {
            let own = match (self.node(), self.operator()) {
                (_, Operator::Scan(scanned)) => scanned.stamp(),
                (Node::Map(map), _) => map.key.as_ref().map(|_| map.version)?,
                (Node::Custom(custom), _) => custom.0.fingerprint().map(|_| 0)?,
                (Node::Read(read), _) => json_hash(read).ok()?,
                _ => 0,
            };
            let inputs: Vec<u64> = self.inputs().iter().map(Self::stamp).collect::<Option<_>>()?;
            Some(combined_hash(inputs.into_iter().chain([own])))
        })
    }

    /// The cache entry for results that depend on the rows and their values.
    pub(super) fn memo(&self) -> Memo {
        let folder = &self.info().cache;
        // If the data cannot be hashed, reading it raises the error.
        let key = || Some(combined_hash([self.stamp()?, self.fingerprint().ok()?]));
        match folder.folder().and_then(|_| key()) {
            Some(key) => Memo { cache: Some(folder.stamped(|| key)), key: 0 },
            None => Memo::default(),
        }
    }

    /// The cache for results that depend on the rows and their values. It has no folder if those cannot be
    /// fingerprinted.
    pub(crate) fn cache(&self) -> Cache {
        self.memo().cache.unwrap_or_default()
    }

    /// Visits each dataset in the tree once, after its inputs, with the results of `visit` for those inputs.
    ///
    /// The inputs of a dataset for which `is_source` is true are skipped.
    pub(crate) fn fold<T: Clone>(
        &self,
        is_source: fn(&Node) -> bool,
        visit: &mut dyn FnMut(&Self, Vec<T>) -> Result<T>,
    ) -> Result<T> {
        let mut done = HashMap::<usize, T>::new();
        let mut open = vec![self];
        while let Some(&data) = open.last() {
            let inputs = if is_source(data.node()) { &[] } else { data.inputs() };
            match inputs.iter().find(|input| !done.contains_key(&input.id())) {
                Some(input) => open.push(input),
                None => {
                    let made = visit(data, inputs.iter().map(|input| done[&input.id()].clone()).collect())?;
                    done.insert(data.id(), made);
                    open.pop();
                }
            }
        }
        Ok(done.remove(&self.id()).expect("it is visited last"))
    }

    /// Whether the rows come from the rows of `other`.
    pub(super) fn descends_from(&self, other: &Self) -> bool {
        self.is(other) || self.parents().iter().any(|parent| parent.descends_from(other))
    }

    /// The same rows, after `change` has replaced the step that some columns come from. None if nothing is replaced.
    ///
    /// `change` is called at each step, with the names that the columns have there. A column is followed only through
    /// steps that pass it through without reading it.
    pub(super) fn rewritten_at(
        &self,
        paths: &[Names],
        change: &impl Fn(&Self, &[Names]) -> Result<Option<Self>>,
    ) -> Result<Option<Self>> {
        self.rewritten_once(paths, change, &mut HashMap::new())
    }

    /// A step that several parts share stays one step, since copies of it would be fitted separately.
    fn rewritten_once(
        &self,
        paths: &[Names],
        change: &impl Fn(&Self, &[Names]) -> Result<Option<Self>>,
        done: &mut HashMap<(usize, Vec<Names>), Option<Self>>,
    ) -> Result<Option<Self>> {
        if let Some(changed) = change(self, paths)? {
            return Ok(Some(changed));
        }
        let deciding = self.deciding_paths();
        let is_read = |source: &Names| match self.operator() {
            Operator::Step(step) => field_at(step.read.fields(), source).is_some(),
            _ => deciding.contains(source),
        };
        let sources: Vec<Names> =
            paths.iter().filter_map(|path| self.source_of(path)).filter(|s| !is_read(s)).collect();
        if sources.is_empty() || matches!(self.node(), Node::Robot(_)) {
            return Ok(None);
        }
        let mut inputs = self.inputs().to_vec();
        let mut is_changed = false;
        for parent in &mut inputs[..self.parents().len()] {
            let key = (parent.id(), sources.clone());
            if !done.contains_key(&key) {
                let changed = parent.rewritten_once(&sources, change, done)?;
                done.insert(key.clone(), changed);
            }
            if let Some(changed) = done[&key].clone() {
                *parent = changed;
                is_changed = true;
            }
        }
        // The vocabulary of a group's key counts the rows before grouping, so those rows must remain an ancestor.
        if matches!(self.node(), Node::Encode(_))
            && let Some(counted) = inputs.get_mut(1).filter(|counted| !counted.is(self.input()))
            && let Some(changed) = done.iter().find_map(|((id, _), own)| own.as_ref().filter(|_| *id == counted.id()))
        {
            *counted = changed.clone();
        }
        is_changed.then(|| self.with_same_rows(self.node().clone(), inputs)).transpose()
    }
}

//! The description of a loader's batches that a transform reads, and updates with its outputs, before the first batch.

use twox_hash::XxHash64;

use super::sibling;
use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::error::{Result, bail, error};
use crate::layout::{Layout, Leaf, Role, nearest};
use crate::spec::{Spec, SpecType};
use crate::tensor::{DType, Scalar};

/// The arrays of a loader's batches as they reach a [`Transform`](crate::Transform), without the batch axis.
#[derive(Debug)]
pub struct BatchSpec<'a> {
    dataset: &'a Dataset,
    layout: &'a mut Layout,
    pub(super) entries: Vec<(Names, Spec)>,
    pub(super) casts: Vec<(Names, DType)>,
}

/// A column of integers whose non-padding elements a transform visits.
#[derive(Clone, Debug)]
pub(super) struct IntegerColumn {
    /// The column's key in a batch.
    pub path: Names,
    pub leaf: Leaf,
    pub dtype: DType,
    /// The index into a batch's traces.
    pub trace: usize,
    /// Makes this column's draws independent of other columns'.
    pub key: u64,
    output: usize,
}

impl IntegerColumn {
    pub fn name(&self) -> String {
        self.path.join(".")
    }

    pub fn check_fits(&self, largest: i64) -> Result<()> {
        if Scalar::from(largest).to_bytes(self.dtype).is_err() {
            let name = self.name();
            let error = error!(Value, "{largest} does not fit {}; pass cast={{'{name}': 'int64'}}", self.dtype);
            return Err(error.in_column(name));
        }
        Ok(())
    }
}

impl<'a> BatchSpec<'a> {
    pub(super) fn new(dataset: &'a Dataset, layout: &'a mut Layout) -> Self {
        let outputs = layout.outputs.iter().enumerate().filter(|&(index, _)| !layout.is_left_out_of_rows(index));
        let entries =
            outputs.map(|(_, own)| (own.path.clone(), Spec::ragged(own.shape.clone(), own.content))).collect();
        Self { dataset, layout, entries, casts: Vec::new() }
    }

    /// The dataset that the batches come from.
    pub fn dataset(&self) -> &Dataset {
        self.dataset
    }

    /// The array at a path.
    pub fn get(&self, path: impl Into<ColumnPath>) -> Result<&Spec> {
        Ok(&self.entries[self.position(&path.into(), "the transform")?].1)
    }

    /// Declares that the transform adds or replaces an array. The loader's `cast` is then applied to it.
    pub fn insert(&mut self, path: impl Into<ColumnPath>, spec: Spec) {
        let path = path.into().into_names();
        let casts = &self.layout.casts.columns;
        // `cast` was resolved before this path was known, so it may have split the same text at other dots.
        let own = casts.iter().rfind(|(names, _)| names.join(".") == path.join("."));
        let named = own.or_else(|| nearest(casts, &path)).map(|(_, dtype)| *dtype);
        let spec = match spec.element() {
            SpecType::Tensor(made) if self.layout.casts.target(made, named) != made => {
                let dtype = self.layout.casts.target(made, named);
                self.casts.push((path.clone(), dtype));
                Spec::ragged(spec.shape().to_vec(), SpecType::Tensor(dtype))
            }
            _ => spec,
        };
        match self.entries.iter_mut().find(|(known, _)| *known == path) {
            Some(entry) => entry.1 = spec,
            None => self.entries.push((path, spec)),
        }
    }

    /// Declares that the transform removes an array.
    pub fn remove(&mut self, path: impl Into<ColumnPath>) -> Result<()> {
        self.entries.remove(self.position(&path.into(), "the transform")?);
        Ok(())
    }

    fn position(&self, path: &ColumnPath, option: &str) -> Result<usize> {
        let known: Vec<Names> = self.entries.iter().map(|(path, _)| path.clone()).collect();
        path.position(&known, option)
    }

    /// Makes each batch record the positions of the column's non-padding elements.
    pub(super) fn trace_column(&mut self, path: &ColumnPath, option: &str) -> Result<IntegerColumn> {
        let (path, spec) = self.entries[self.position(path, option)?].clone();
        let layout = &mut *self.layout;
        let found = layout.columns.iter().position(|own| layout.outputs[own.output].path == path);
        let index = found.filter(|&index| layout.columns[index].decoded.is_none());
        let is_integer = |dtype: DType| !dtype.is_float() && !dtype.is_time() && dtype != DType::Bool;
        let (index, dtype) = match (index, spec.element()) {
            (Some(index), SpecType::Tensor(dtype)) if is_integer(dtype) => (index, dtype),
            (Some(_), other) => {
                let error = error!(Type, "{option} needs integers, but found {other}; use tokenize or encode first");
                return Err(error.in_column(path.join(".")));
            }
            (None, _) => bail!(
                Value,
                "{option} needs a column of the dataset, but '{}' is derived by the loader",
                path.join(".")
            ),
        };
        let column = &layout.columns[index];
        if column.time_axis().is_some_and(|axis| axis > 0) {
            return Err(error!(Value, "{option} needs time as a window's first axis").in_column(path.join(".")));
        }
        layout.traced.push(index);
        Ok(IntegerColumn {
            leaf: layout.readings[column.reading].leaf.clone(),
            dtype,
            trace: layout.traced.len() - 1,
            key: XxHash64::oneshot(0, path.join("\0").as_bytes()),
            output: column.output,
            path,
        })
    }

    /// The sibling mask column that is 0 where `column` was stored with padding.
    pub(super) fn stored_mask(&self, column: &IntegerColumn) -> Option<Names> {
        let Layout { columns, outputs, .. } = &*self.layout;
        let is_stored = |path: &Names| {
            let mut stored = columns.iter().filter(|own| own.decoded.is_none()).map(|own| &outputs[own.output]);
            let axes = outputs[column.output].shape.len();
            stored.any(|own| own.path == *path && own.dtype().is_some() && own.shape.len() == axes)
                && self.entries.iter().any(|(known, _)| known == path)
        };
        let has_usual_ids = is_stored(&sibling(&column.path, |_| "input_ids".into()));
        let prefix = column.path.last()?.strip_suffix("input_ids").or((!has_usual_ids).then_some(""));
        let attention = prefix.map(|prefix| sibling(&column.path, |_| format!("{prefix}attention_mask")));
        attention.into_iter().chain([sibling(&column.path, |name| format!("{name}_mask"))]).find(is_stored)
    }

    /// Declares `int64` values for each element of `column`, with an extra last axis of length `axis`.
    pub(super) fn insert_like(&mut self, column: &IntegerColumn, path: &Names, axis: Option<usize>) -> Result<()> {
        if self.entries.iter().any(|(known, _)| known.starts_with(path)) {
            let name = path.join(".");
            let error = error!(Value, "a transform would replace this column: call drop('{name}') first, or rename it");
            return Err(error.in_column(name));
        }
        let output = &self.layout.outputs[column.output];
        let is_jagged = output.role == Role::Jagged;
        let shape: Vec<_> = output.shape.iter().copied().chain(axis.map(Some)).collect();
        self.insert(path.clone(), Spec::ragged(shape, SpecType::Tensor(DType::Int64)));
        if is_jagged {
            let offsets = Spec::ragged(Vec::new(), self.layout.outputs[column.output + 1].content);
            self.entries.push((sibling(path, |name| format!("{name}_offsets")), offsets));
        }
        Ok(())
    }
}

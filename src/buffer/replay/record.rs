//! The layout of a step's leaves in the step's record.
//!
//! A step's leaves are stored contiguously, so that a random step costs one run of cache lines and one page,
//! however many leaves it has.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::buffer::columns::fixed_layout;
use crate::column::{ColumnPath, Names, with_parents};
use crate::error::{Error, Result, bail, error};
use crate::spec::Spec;
use crate::tensor::{DType, Scalar, Tensor, byte_size};
use crate::tree::{Path, Tree};

/// One leaf of a step.
pub(super) struct RecordField {
    pub path: Path,
    pub names: Names,
    pub spec: Spec,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The field that this field equals one step later. If set, this field is not stored in the record.
    pub next_of: Option<usize>,
    /// As `next_of`, or inferred from the names of observations. An inferred field is still stored in the record.
    pub follows: Option<usize>,
    /// The byte offset in the record, or in a row of next values if `next_of` is set.
    pub offset: usize,
    pub width: usize,
}

impl RecordField {
    pub fn annotate(&self, error: Error) -> Error {
        self.path.annotate(error)
    }

    /// Whether this flag is set at `row` of the validated `values`.
    pub fn is_set(&self, values: &Tensor, row: usize) -> bool {
        self.is_true(&values.buffer()[row * self.width..][..self.width])
    }

    /// Whether the bytes of one flag are true. A float flag of -0.0 is false, although a bit is set.
    pub fn is_true(&self, flag: &[u8]) -> bool {
        flag.iter().any(|&byte| byte != 0) && Scalar::load(self.dtype, flag) != Scalar::Float(0.0)
    }

    /// Rejects a tensor whose shape is not `outer` followed by the spec's shape.
    pub fn check_shape(&self, tensor: &Tensor, outer: &[usize]) -> Result<()> {
        if tensor.shape().iter().eq(outer.iter().chain(&self.shape)) {
            return Ok(());
        }
        let expected = [outer, &self.shape].concat();
        Err(self.annotate(error!(Value, "expected the shape {expected:?}, found {:?}", tensor.shape())))
    }

    /// Casts values of the correct shape to the spec's dtype, and checks the bounds.
    fn cast_and_check<'a>(&self, tensor: &'a Tensor) -> Result<Cow<'a, Tensor>> {
        let mut tensor = Cow::Borrowed(tensor);
        if tensor.dtype() != self.dtype {
            tensor = Cow::Owned(tensor.converted(self.dtype).map_err(|error| self.annotate(error))?);
        }
        if self.spec.bounds().is_some() {
            let outer = tensor.shape().len() - self.shape.len();
            self.spec.validate_from(&tensor, outer).map_err(|error| self.annotate(error))?;
        }
        Ok(tensor)
    }
}

/// The fields of a step, in the order of the specs' leaves.
pub(super) struct Record {
    pub specs: Tree<Spec>,
    pub fields: Vec<RecordField>,
    /// The bytes of one step's record.
    pub width: usize,
    /// The bytes of one step's `next_of` fields.
    pub next_width: usize,
    /// Pairs of fields that are equal within an episode: the first at one step, and the second at the following step.
    pub continuities: Vec<(usize, usize)>,
}

impl Record {
    pub fn new(specs: Tree<Spec>, next_of: &[(ColumnPath, ColumnPath)]) -> Result<Self> {
        // Specs with no Arrow schema could not be saved, so fail early.
        specs.to_schema()?;
        let mut fields = Vec::new();
        for (path, spec) in specs.leaves_with_paths() {
            let (dtype, shape) = fixed_layout(spec).map_err(|error| path.annotate(error))?;
            let names = path.names();
            let width = byte_size(dtype, &shape)?;
            fields.push(RecordField {
                path,
                names,
                spec: spec.clone(),
                dtype,
                shape,
                next_of: None,
                follows: None,
                offset: 0,
                width,
            });
        }
        if fields.is_empty() {
            bail!(Value, "a replay buffer needs at least one spec");
        }
        let mut record = Self { specs, fields, width: 0, next_width: 0, continuities: Vec::new() };
        next_of.iter().try_for_each(|(next, source)| record.pair(next, source))?;
        for at in 0..record.fields.len() {
            record.fields[at].follows =
                record.fields[at].next_of.or_else(|| record.observation_before(&record.fields[at]));
        }
        record.continuities = record.find_continuities();
        for field in &mut record.fields {
            let end = if field.next_of.is_some() { &mut record.next_width } else { &mut record.width };
            field.offset = *end;
            *end = end.saturating_add(field.width);
        }
        Ok(record)
    }

    /// Makes each field at or below `next` the next value of the matching field at or below `source`.
    fn pair(&mut self, next: &ColumnPath, source: &ColumnPath) -> Result<()> {
        let depth = |path: &ColumnPath| path.resolve(&self.paths(), "next_of").map(|names| names.len());
        let next_depth = depth(next)?;
        let source_depth = depth(source)?;
        let sources = self.find(source, "next_of")?;
        for at in self.find(next, "next_of")? {
            let field = &self.fields[at];
            let is_match = |other: &usize| self.fields[*other].names[source_depth..] == field.names[next_depth..];
            let Some(matching) = sources.iter().copied().find(is_match) else {
                return Err(field.annotate(error!(Value, "next_of pairs it with '{source}', which has no such field")));
            };
            let other = &self.fields[matching];
            if (other.dtype, &other.shape) != (field.dtype, &field.shape) {
                let misfit =
                    error!(Value, "next_of needs the spec of '{source}', {}, found {}", other.spec, field.spec);
                return Err(field.annotate(misfit));
            }
            let is_source = self.fields.iter().any(|any| any.next_of == Some(at));
            if matching == at || is_source || other.next_of.is_some() || field.next_of.is_some() {
                return Err(field.annotate(error!(Value, "a column can be in next_of once, and on one side only")));
            }
            self.fields[at].next_of = Some(matching);
        }
        Ok(())
    }

    /// Each `next_of` field, with its source field.
    pub fn next_pairs(&self) -> impl Iterator<Item = (&RecordField, &RecordField)> {
        self.fields.iter().filter_map(|field| Some((field, &self.fields[field.next_of?])))
    }

    /// Whether a step can be stored without reading the previous step.
    pub fn has_independent_steps(&self) -> bool {
        self.continuities.is_empty()
    }

    /// The path of every leaf and container.
    pub fn paths(&self) -> Vec<Names> {
        let paths = with_parents(self.fields.iter().map(|field| &field.names));
        BTreeSet::from_iter(paths).into_iter().collect()
    }

    /// The fields at or below `path`. `option` is named in the error.
    pub fn find(&self, path: &ColumnPath, option: &str) -> Result<Vec<usize>> {
        Ok(self.fields_below(&path.resolve(&self.paths(), option)?))
    }

    pub fn fields_below(&self, names: &[String]) -> Vec<usize> {
        (0..self.fields.len()).filter(|&at| self.fields[at].names.starts_with(names)).collect()
    }

    /// The leaves of a tree that has the specs' paths and no others.
    pub fn leaves_of(&self, tree: &Tree<Tensor>) -> Result<Vec<Tensor>> {
        let found = tree.leaves_with_paths();
        let expected = || self.fields.iter().map(|field| &field.path);
        if found.iter().map(|(path, _)| path).eq(expected()) {
            return Ok(found.into_iter().map(|(_, leaf)| leaf.clone()).collect());
        }
        let found = BTreeSet::from_iter(found.iter().map(|(path, _)| path));
        let expected = BTreeSet::from_iter(expected());
        match (expected.difference(&found).next(), found.difference(&expected).next()) {
            (Some(missing), _) => Err(missing.annotate(error!(Key, "the step has no value for this spec"))),
            (_, Some(unexpected)) => Err(unexpected.annotate(error!(Key, "the step has a value with no spec"))),
            _ => bail!(Value, "the step's fields are not in the order of the specs"),
        }
    }

    /// [`RecordField::cast_and_check`] of each leaf.
    pub fn cast_and_check<'a>(&self, leaves: &'a [Tensor]) -> Result<Vec<Cow<'a, Tensor>>> {
        let mut checked = Vec::with_capacity(leaves.len());
        for (field, leaf) in self.fields.iter().zip(leaves) {
            checked.push(field.cast_and_check(leaf)?);
        }
        Ok(checked)
    }
}

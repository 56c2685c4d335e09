//! Where each leaf of a step lies in the step's record.
//!
//! A step's leaves are stored side by side, so that a random step costs one run of cache lines and one page,
//! however many leaves it has.

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::buffer::columns::fixed_layout;
use crate::column::{ColumnPath, Names, with_parents};
use crate::error::{Error, Result, bail, error};
use crate::spec::Spec;
use crate::tensor::{DType, Tensor, byte_size};
use crate::tree::{Path, Tree};

/// One leaf of a step.
pub(super) struct RecordField {
    pub path: Path,
    pub names: Names,
    pub spec: Spec,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The field whose value one step later this one is. It then has no place in the record.
    pub next_of: Option<usize>,
    /// As `next_of`, or by the names of observations, where it is stored all the same.
    pub follows: Option<usize>,
    /// Where it starts in the record, or else in a row of next values.
    pub offset: usize,
    pub width: usize,
}

impl RecordField {
    pub fn blame(&self, error: Error) -> Error {
        self.path.blame(error)
    }

    /// Whether a flag is set in the step at `row` of its checked `values`.
    pub fn is_set(&self, values: &Tensor, row: usize) -> bool {
        values.buffer()[row * self.width..][..self.width].iter().any(|&byte| byte != 0)
    }

    /// Refuses a tensor that is not the spec's shape under the axes `outer`.
    pub fn check_shape(&self, tensor: &Tensor, outer: &[usize]) -> Result<()> {
        if tensor.shape().iter().eq(outer.iter().chain(&self.shape)) {
            return Ok(());
        }
        let expected = [outer, &self.shape].concat();
        Err(self.blame(error!(Value, "expected the shape {expected:?}, found {:?}", tensor.shape())))
    }

    /// Values of the right shape, in the spec's dtype and within its bounds.
    fn admit<'a>(&self, tensor: &'a Tensor) -> Result<Cow<'a, Tensor>> {
        let mut tensor = Cow::Borrowed(tensor);
        if tensor.dtype() != self.dtype {
            tensor = Cow::Owned(tensor.converted(self.dtype).map_err(|error| self.blame(error))?);
        }
        if self.spec.bounds().is_some() {
            let outer = tensor.shape().len() - self.shape.len();
            self.spec.validate_from(&tensor, outer).map_err(|error| self.blame(error))?;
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
    /// Each field of a step that the second field of the following step repeats, unless an episode ends between them.
    pub continuities: Vec<(usize, usize)>,
}

impl Record {
    pub fn new(specs: Tree<Spec>, next_of: &[(ColumnPath, ColumnPath)]) -> Result<Self> {
        // What no schema can hold could not be saved, which is better found out now.
        specs.to_schema()?;
        let mut fields = Vec::new();
        for (path, spec) in specs.leaves_with_paths() {
            let (dtype, shape) = fixed_layout(spec).map_err(|error| path.blame(error))?;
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

    /// Makes each field at or below `next` the next value of its like at or below `source`.
    fn pair(&mut self, next: &ColumnPath, source: &ColumnPath) -> Result<()> {
        let depth = |path: &ColumnPath| path.resolve(&self.paths(), "next_of").map(|names| names.len());
        let next_depth = depth(next)?;
        let source_depth = depth(source)?;
        let sources = self.find(source, "next_of")?;
        for at in self.find(next, "next_of")? {
            let field = &self.fields[at];
            let is_like = |other: &usize| self.fields[*other].names[source_depth..] == field.names[next_depth..];
            let Some(like) = sources.iter().copied().find(is_like) else {
                return Err(field.blame(error!(Value, "next_of pairs it with '{source}', which has no such field")));
            };
            let other = &self.fields[like];
            if (other.dtype, &other.shape) != (field.dtype, &field.shape) {
                let misfit =
                    error!(Value, "next_of needs the spec of '{source}', {}, found {}", other.spec, field.spec);
                return Err(field.blame(misfit));
            }
            let is_source = self.fields.iter().any(|any| any.next_of == Some(at));
            if like == at || is_source || other.next_of.is_some() || field.next_of.is_some() {
                return Err(field.blame(error!(Value, "a column can be in next_of once, and on one side only")));
            }
            self.fields[at].next_of = Some(like);
        }
        Ok(())
    }

    /// Each `next_of` field, and the field of which it is the next value.
    pub fn next_pairs(&self) -> impl Iterator<Item = (&RecordField, &RecordField)> {
        self.fields.iter().filter_map(|field| Some((field, &self.fields[field.next_of?])))
    }

    /// Whether a step is stored without a look at the one before it.
    pub fn has_independent_steps(&self) -> bool {
        self.continuities.is_empty() && self.next_pairs().next().is_none()
    }

    /// The path of every leaf and container.
    pub fn paths(&self) -> Vec<Names> {
        let paths = with_parents(self.fields.iter().map(|field| &field.names));
        BTreeSet::from_iter(paths).into_iter().collect()
    }

    /// The fields at or below a path that `option` gave.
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
            (Some(missing), _) => Err(missing.blame(error!(Key, "the step has no value for this spec"))),
            (_, Some(unexpected)) => Err(unexpected.blame(error!(Key, "the step has a value with no spec"))),
            _ => bail!(Value, "the step's fields are not in the order of the specs"),
        }
    }

    /// [`RecordField::admit`] of each leaf.
    pub fn admit<'a>(&self, leaves: &'a [Tensor]) -> Result<Vec<Cow<'a, Tensor>>> {
        let mut admitted = Vec::with_capacity(leaves.len());
        for (field, leaf) in self.fields.iter().zip(leaves) {
            admitted.push(field.admit(leaf)?);
        }
        Ok(admitted)
    }
}

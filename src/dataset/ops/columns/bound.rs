//! Binds a [`Step`] to a dataset, and runs it on chunks.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};

use super::Step;
use super::cached::{CachedTable, RowWarning};
use crate::column::{FieldIndex, Names, field_at, positions_by_name, prune};
use crate::dataset::Dataset;
use crate::dataset::exec::{Mapped, Mapping};
use crate::dataset::info::DatasetInfo;
use crate::dataset::nested::{batch_of, leaf_paths, leaves_except, lift, outermost_list, project};
use crate::dataset::series::Series;
use crate::error::{Result, bail, error};
use crate::memory::detached;
use crate::source::{Section, Sizing, Table, added, check, decoded_bytes, fixed_bytes};
use crate::type_name::type_name;

/// The most bytes that an expensive step receives per call.
const COSTLY_SLICE_BYTES: u64 = 1 << 20;

/// The most bytes per call for a step that consumes columns, so that each call reuses the previous call's memory.
const CONSUMED_SLICE_BYTES: u64 = 8 << 20;

/// A user-defined step.
#[derive(Clone)]
pub(crate) struct Custom(pub Arc<dyn Step>);

impl Dataset {
    /// Applies a user-defined step.
    pub fn apply(&self, step: impl Step) -> Result<Self> {
        self.then(Custom(Arc::new(step)))
    }
}

impl Custom {
    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        inputs[0].bind_step(self.0.clone(), |_| {})
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        self.0.describe()
    }
}

/// A step whose paths are resolved.
pub(crate) struct BoundStep {
    pub step: Arc<dyn Step>,
    pub read: SchemaRef,
    pub made: SchemaRef,
    /// The position of each column in `made`.
    made_positions: HashMap<String, usize>,
    removed: Vec<Names>,
    /// Only for a step whose result is cached.
    pub(super) row_warnings: Vec<RowWarning>,
    /// The size of the step's columns in a pool, as a fraction of their size when the step returns them.
    pub(super) held_share: f64,
    /// Whether the step receives whole chunks, whose text may be dictionary-encoded.
    pub(super) takes_dictionaries: bool,
}

impl Dataset {
    /// Binds `step` to this dataset. `adjust` sets internal options that the trait does not expose.
    pub(in crate::dataset) fn bind_step(
        &self,
        step: Arc<dyn Step>,
        adjust: impl FnOnce(&mut BoundStep),
    ) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let before = self.info();
        let description = step.describe();
        let name = description.split('(').next().unwrap_or_default();
        let read = prune(&before.schema, &self.to_read(&step.reads(), name)?);
        let made: Vec<_> = step.makes(&read)?.into_iter().map(|field| field.with_nullable(true)).collect();
        let made = Arc::new(Schema::new(made));
        check(made.fields(), "")?;
        let removed = self.expand(&step.removes(), name)?;
        let made_positions = positions_by_name(made.fields());
        let mut bound = BoundStep {
            step,
            read,
            made,
            made_positions,
            removed,
            row_warnings: Vec::new(),
            held_share: 1.0,
            takes_dictionaries: false,
        };
        adjust(&mut bound);
        let mut info = before.with_columns(bound.schema(&before.schema), |path| bound.source_of(path));
        if let (Some(after), Some(series)) = (&mut info.series, &before.series) {
            bound.add_lists(series, after);
        }
        Ok((info, Arc::new(bound)))
    }
}

impl BoundStep {
    fn makes(&self, name: &str) -> bool {
        self.made_positions.contains_key(name)
    }

    pub(in crate::dataset) fn source_of(&self, path: &[String]) -> Option<Names> {
        (!self.makes(&path[0])).then(|| path.to_vec())
    }

    /// New columns go where the first removed column was, or else last.
    fn schema(&self, before: &SchemaRef) -> SchemaRef {
        let kept = prune(before, &leaves_except(before.fields(), &self.removed));
        let mut added: Vec<FieldRef> = self.made.fields().to_vec();
        let [in_before, in_kept] = [before, &kept].map(|schema| positions_by_name(schema.fields()));
        added.retain(|field| !in_before.contains_key(field.name()));
        let mut fields = Vec::new();
        for name in before.fields().iter().map(|field| field.name()) {
            let made = self.made_positions.get(name).map(|&at| &self.made.fields()[at]);
            match made.or_else(|| in_kept.get(name).map(|&at| &kept.fields()[at])) {
                Some(field) => fields.push(field.clone()),
                None => fields.append(&mut added),
            }
        }
        fields.append(&mut added);
        Arc::new(Schema::new_with_metadata(fields, before.metadata().clone()))
    }

    /// Lists computed from the time steps of a series are aligned with those time steps too.
    fn add_lists(&self, before: &Series, after: &mut Series) {
        let read_lists = before.lists_in(&self.read);
        if read_lists.is_empty() {
            return;
        }
        let is_checked = self.step.is_itemwise() && read_lists.iter().all(|list| before.lists.contains(list));
        let lists = if is_checked { &mut after.lists } else { &mut after.unchecked };
        for leaf in leaf_paths(self.made.fields()) {
            let Some(list) = outermost_list(self.made.fields(), &leaf).map(<[String]>::to_vec) else { continue };
            let field = field_at(self.made.fields(), &list).expect("it is on the leaf's path");
            let is_ragged = !matches!(field.data_type(), DataType::FixedSizeList(..));
            if is_ragged && !lists.contains(&list) {
                lists.push(list);
            }
        }
        if read_lists.iter().any(|list| before.extended.contains(list)) {
            after.extended.extend(self.made.fields().iter().map(|field| vec![field.name().clone()]));
        }
        after.can_be_sliced &= self.step.is_itemwise();
    }

    /// The positions in `made` of the `wanted` columns that the step computes.
    pub fn wanted_of(&self, wanted: &Schema) -> Vec<usize> {
        wanted.fields().iter().filter_map(|field| self.made_positions.get(field.name()).copied()).collect()
    }

    /// Checks that the step's output has the types of `fields` and as many rows as its input.
    pub fn checked(&self, arrays: Vec<ArrayRef>, fields: &[FieldRef], rows: usize) -> Result<Vec<ArrayRef>> {
        let step = &self.step;
        if arrays.len() != fields.len() {
            bail!(
                Value,
                "{} must return an array for each of its {} columns",
                step.describe(),
                self.made.fields().len()
            );
        }
        for (array, field) in arrays.iter().zip(fields) {
            let expected = field.data_type();
            let found = array.data_type();
            let count = array.len();
            if count != rows || found != expected {
                let error = error!(
                    Value,
                    "{} must return {rows} rows of {}, and returned {count} of {}",
                    step.describe(),
                    type_name(expected),
                    type_name(found)
                );
                return Err(error.in_column(field.name()).at_row(0));
            }
        }
        Ok(arrays)
    }

    /// The leaves of `wanted` that pass through unchanged.
    pub fn passed(&self, wanted: &Schema) -> Vec<Names> {
        leaf_paths(wanted.fields()).into_iter().filter(|leaf| !self.makes(&leaf[0])).collect()
    }

    pub(in crate::dataset) fn table(self: &Arc<Self>, own: &Dataset) -> Result<Arc<dyn Table>> {
        let plain = Mapped::over(own.input().table()?, own.schema(), self.clone());
        if self.step.is_kept() { CachedTable::over(own, self.clone(), plain) } else { Ok(plain) }
    }
}

impl Mapping for BoundStep {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        let mut paths = self.passed(wanted);
        if !self.wanted_of(wanted).is_empty() {
            paths.extend(leaf_paths(self.read.fields()));
        }
        prune(inner, &paths)
    }

    fn sections(&self, inner: &dyn Table, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let mut sections = inner.sections_by(&prune(inner.schema(), &self.passed(wanted)), sizing)?;
        let mut each_row = 0;
        let mut growth = 0.0;
        for at in self.wanted_of(wanted) {
            match fixed_bytes(self.made.field(at).data_type()) {
                Some(bytes) => each_row += (bytes as f64 * self.held_share) as u64,
                None => growth += self.step.growth(at)? * self.held_share,
            }
        }
        sections.iter_mut().for_each(|section| section.bytes += each_row * section.rows);
        if growth == 0.0 {
            return Ok(sections);
        }
        let mut made = inner.sections_by(&self.read, sizing)?;
        made.iter_mut().for_each(|section| section.bytes = (section.bytes as f64 * growth).ceil() as u64);
        Ok(added(&sections, &made))
    }

    fn prepare(&self, wanted: &SchemaRef, _all: Option<&[RecordBatch]>) -> Result<()> {
        let made = self.wanted_of(wanted);
        if made.is_empty() { Ok(()) } else { self.step.prepare(&made) }
    }

    fn consumes(&self, wanted: &SchemaRef) -> bool {
        let fields = FieldIndex::new(wanted.fields());
        let is_passed_through = |leaf: &Names| !self.makes(&leaf[0]) && fields.field_at(leaf).is_some();
        !self.wanted_of(wanted).is_empty() && !leaf_paths(self.read.fields()).iter().all(is_passed_through)
    }

    fn passes_through(&self, wanted: &SchemaRef) -> bool {
        self.wanted_of(wanted).is_empty()
    }

    fn takes_dictionaries(&self, _inner: &Schema, wanted: &SchemaRef) -> bool {
        self.takes_dictionaries && self.consumes(wanted)
    }

    fn slice_bytes(&self, wanted: &SchemaRef) -> Option<u64> {
        match self.step.is_costly() && !self.wanted_of(wanted).is_empty() {
            true => Some(COSTLY_SLICE_BYTES),
            false => self.consumes(wanted).then_some(CONSUMED_SLICE_BYTES),
        }
    }

    fn apply(&self, chunk: &RecordBatch, _rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let Self { step, read, made, .. } = self;
        let positions = self.wanted_of(wanted);
        let arrays = match self.takes_dictionaries {
            _ if positions.is_empty() => Vec::new(),
            true => step.apply_some(chunk, &positions)?,
            false => step.apply_some(&project(chunk, read)?, &positions)?,
        };
        let fields: Vec<FieldRef> = positions.iter().map(|&at| made.fields()[at].clone()).collect();
        let mut arrays = self.checked(arrays, &fields, chunk.num_rows())?.into_iter();
        let mut passed = project(chunk, &prune(chunk.schema_ref(), &self.passed(wanted)))?;
        // Columns that were read together share memory, so the few that remain would keep the consumed ones alive.
        if self.consumes(wanted) && 3 * decoded_bytes(&passed) < 2 * decoded_bytes(chunk) {
            passed = detached(&passed)?;
        }
        let in_passed = FieldIndex::new(passed.schema_ref().fields());
        let column = |field: &FieldRef| match self.makes(field.name()) {
            true => lift(&arrays.next().expect("each computed column has an array"), &[], field.data_type()),
            false => lift(passed.column(in_passed.index_of(field.name())), &[], field.data_type()),
        };
        batch_of(wanted, wanted.fields().iter().map(column).collect::<Result<_>>()?, chunk.num_rows())
    }
}

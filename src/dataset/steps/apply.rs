//! Lays a [`Step`] over a dataset.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, FieldRef, Schema, SchemaRef};

use super::Step;
use super::kept::{KeptTable, Remark};
use crate::column::{Names, field_at, prune};
use crate::dataset::Dataset;
use crate::dataset::fingerprint::Fingerprint;
use crate::dataset::nested::{batch_of, leaf_paths, lift, outermost_list, project};
use crate::dataset::origin::{Origin, Outline};
use crate::dataset::series::Series;
use crate::dataset::tables::{Mapped, Mapping};
use crate::error::{Result, bail, error};
use crate::memory::detached;
use crate::source::{Section, Sizing, Table, added, check, decoded_bytes, fixed_bytes};

/// What a costly step is given at once.
const COSTLY_SLICE_BYTES: u64 = 1 << 20;

/// What a step that uses columns up is given at once, so that the next slice reuses the memory of this one.
const CONSUMED_SLICE_BYTES: u64 = 8 << 20;

/// A step whose paths are resolved.
pub(super) struct Applied {
    pub step: Box<dyn Step>,
    pub read: SchemaRef,
    pub made: SchemaRef,
    removed: Vec<Names>,
    /// A keyword changes no order, so a loader's state does not hold it.
    pub is_keyword: bool,
    /// Only for a step that is kept.
    pub remarks: Vec<Remark>,
}

impl Dataset {
    /// The dataset after a step of your own.
    pub fn apply(&self, step: impl Step) -> Result<Self> {
        let (outline, applied) = self.bind(step)?;
        Ok(self.derive(outline, Arc::new(applied)))
    }

    /// The parts of [`Self::apply`], for a step that has more to say.
    pub(super) fn bind(&self, step: impl Step) -> Result<(Outline, Applied)> {
        let (before, description) = (self.outline(), step.describe());
        let name = description.split('(').next().unwrap_or_default();
        let read = prune(&before.schema, &self.to_read(&step.reads(), name)?);
        let made: Vec<_> = step.makes(&read)?.into_iter().map(|field| field.with_nullable(true)).collect();
        let made = Arc::new(Schema::new(made));
        check(made.fields(), "")?;
        let removed = self.expand(&step.removes(), name)?;
        let applied = Applied { step: Box::new(step), read, made, removed, is_keyword: false, remarks: Vec::new() };
        let mut outline = before.with_columns(applied.schema(&before.schema), |path| applied.source_of(path));
        if let (Some(after), Some(series)) = (&mut outline.series, &before.series) {
            applied.add_lists(series, after);
        }
        Ok((outline, applied))
    }
}

impl Applied {
    fn makes(&self, name: &str) -> bool {
        self.made.fields().find(name).is_some()
    }

    fn source_of(&self, path: &[String]) -> Option<Names> {
        (!self.makes(&path[0])).then(|| path.to_vec())
    }

    /// New columns take the place of the first that is removed, or else come last.
    fn schema(&self, before: &SchemaRef) -> SchemaRef {
        let mut leaves = leaf_paths(before.fields());
        leaves.retain(|leaf| !self.removed.iter().any(|removed| leaf.starts_with(removed)));
        let kept = prune(before, &leaves);
        let mut added: Vec<FieldRef> = self.made.fields().to_vec();
        added.retain(|field| before.fields().find(field.name()).is_none());
        let mut fields = Vec::new();
        for name in before.fields().iter().map(|field| field.name()) {
            match self.made.fields().find(name).or_else(|| kept.fields().find(name)) {
                Some((_, field)) => fields.push(field.clone()),
                None => fields.append(&mut added),
            }
        }
        fields.append(&mut added);
        Arc::new(Schema::new_with_metadata(fields, before.metadata().clone()))
    }

    /// The lists that it makes of the time steps of a series run along those too.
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
        after.can_be_cut &= self.step.is_itemwise();
    }

    /// The positions of the columns of `wanted` that it makes.
    pub fn wanted_of(&self, wanted: &Schema) -> Vec<usize> {
        wanted.fields().iter().filter_map(|field| Some(self.made.fields().find(field.name())?.0)).collect()
    }

    /// What the step gave, if it has the types of `fields` and as many rows as it was given.
    pub fn checked(&self, arrays: Vec<ArrayRef>, fields: &[FieldRef], rows: usize) -> Result<Vec<ArrayRef>> {
        let step = &self.step;
        if arrays.len() != fields.len() {
            bail!(Value, "{} must give an array for each of its {} columns", step.describe(), self.made.fields().len());
        }
        for (array, field) in arrays.iter().zip(fields) {
            let (expected, found, count) = (field.data_type(), array.data_type(), array.len());
            if count != rows || found != expected {
                let error = error!(
                    Value,
                    "{} must give {rows} rows of {expected}, and gave {count} of {found}",
                    step.describe()
                );
                return Err(error.in_column(field.name()).at_row(0));
            }
        }
        Ok(arrays)
    }

    /// The leaves of `wanted` that it hands on.
    pub fn passed(&self, wanted: &Schema) -> Vec<Names> {
        leaf_paths(wanted.fields()).into_iter().filter(|leaf| !self.makes(&leaf[0])).collect()
    }
}

impl Origin for Arc<Applied> {
    fn describe(&self) -> String {
        self.step.describe()
    }

    fn identity(&self) -> Option<String> {
        self.step.fingerprint()
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        let (before, identity) = (own.input().fingerprint(), self.identity().unwrap_or_else(|| self.describe()));
        if self.is_keyword { before.with_values(&identity) } else { before.with_step(&identity) }
    }

    fn keeps_rows(&self) -> bool {
        true
    }

    fn table(&self, own: &Dataset) -> Result<Arc<dyn Table>> {
        let size = |(at, field): (usize, &FieldRef)| match fixed_bytes(field.data_type()) {
            Some(bytes) => Ok(MadeSize::EachRow(bytes)),
            None => self.step.growth(at).map(MadeSize::OfRead),
        };
        let sizes = self.made.fields().iter().enumerate().map(size).collect::<Result<_>>()?;
        let plain =
            Mapped::over(own.input().table()?, own.schema(), Arc::new(Stepping { applied: self.clone(), sizes }));
        if self.step.is_kept() { KeptTable::over(own, self.clone(), plain) } else { Ok(plain) }
    }

    fn source_of(&self, path: &[String]) -> Option<Names> {
        Applied::source_of(self, path)
    }
}

enum MadeSize {
    EachRow(u64),
    /// For each byte that is read.
    OfRead(f64),
}

struct Stepping {
    applied: Arc<Applied>,
    /// Of each column that it makes.
    sizes: Vec<MadeSize>,
}

impl Mapping for Stepping {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        let mut paths = self.applied.passed(wanted);
        if !self.applied.wanted_of(wanted).is_empty() {
            paths.extend(leaf_paths(self.applied.read.fields()));
        }
        prune(inner, &paths)
    }

    fn sections(&self, inner: &dyn Table, wanted: &SchemaRef, sizing: Sizing) -> Result<Vec<Section>> {
        let mut sections = inner.sections_by(&prune(inner.schema(), &self.applied.passed(wanted)), sizing)?;
        let (mut each_row, mut growth) = (0, 0.0);
        for at in self.applied.wanted_of(wanted) {
            match self.sizes[at] {
                MadeSize::EachRow(bytes) => each_row += bytes,
                MadeSize::OfRead(more) => growth += more,
            }
        }
        sections.iter_mut().for_each(|section| section.bytes += each_row * section.rows);
        if growth == 0.0 {
            return Ok(sections);
        }
        let mut made = inner.sections_by(&self.applied.read, sizing)?;
        made.iter_mut().for_each(|section| section.bytes = (section.bytes as f64 * growth).ceil() as u64);
        Ok(added(&sections, &made))
    }

    fn prepare(&self, wanted: &SchemaRef, _all: Option<&[RecordBatch]>) -> Result<()> {
        let made = self.applied.wanted_of(wanted);
        if made.is_empty() { Ok(()) } else { self.applied.step.prepare(&made) }
    }

    fn consumes(&self, wanted: &SchemaRef) -> bool {
        let is_handed_on = |leaf: &Names| !self.applied.makes(&leaf[0]) && field_at(wanted.fields(), leaf).is_some();
        !self.applied.wanted_of(wanted).is_empty() && !leaf_paths(self.applied.read.fields()).iter().all(is_handed_on)
    }

    fn slice_bytes(&self, wanted: &SchemaRef) -> Option<u64> {
        match self.applied.step.is_costly() && !self.applied.wanted_of(wanted).is_empty() {
            true => Some(COSTLY_SLICE_BYTES),
            false => self.consumes(wanted).then_some(CONSUMED_SLICE_BYTES),
        }
    }

    fn apply(&self, chunk: &RecordBatch, _rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        let Applied { step, read, made, .. } = &*self.applied;
        let positions = self.applied.wanted_of(wanted);
        let arrays =
            if positions.is_empty() { Vec::new() } else { step.apply_some(&project(chunk, read)?, &positions)? };
        let fields: Vec<FieldRef> = positions.iter().map(|&at| made.fields()[at].clone()).collect();
        let mut arrays = self.applied.checked(arrays, &fields, chunk.num_rows())?.into_iter();
        let mut passed = project(chunk, &prune(chunk.schema_ref(), &self.applied.passed(wanted)))?;
        // Columns that were read together share memory, so a few that stay would hold on to those that are used up.
        if self.consumes(wanted) && 3 * decoded_bytes(&passed) < 2 * decoded_bytes(chunk) {
            passed = detached(&passed)?;
        }
        let column = |field: &FieldRef| match self.applied.makes(field.name()) {
            true => lift(&arrays.next().expect("there is one for each"), &[], field.data_type()),
            false => lift(passed.column_by_name(field.name()).expect("it is handed on"), &[], field.data_type()),
        };
        batch_of(wanted, wanted.fields().iter().map(column).collect::<Result<_>>()?, chunk.num_rows())
    }
}

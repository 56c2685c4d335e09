//! Replaces each null or NaN in a series by the last real value before it.

mod kernel;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Fields, SchemaRef};
use serde::{Deserialize, Serialize};

use self::kernel::{Carry, filled_list};
use crate::column::{ColumnPath, Names, field_at, item_field, prune};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::exec::{Mapped, Mapping};
use crate::dataset::info::{DatasetInfo, into_paths};
use crate::dataset::items::Splice;
use crate::dataset::nested::{ReplaceDepth, column, leaf_paths, outermost_list, replace_in};
use crate::dataset::series::Series;
use crate::error::{Result, bail, error};
use crate::meaning::Meaning;
use crate::memory::MemoMap;
use crate::source::Table;

/// A slice of a long series is filled from a checkpoint at most this many time steps before it.
const CHECKPOINT_STEPS: u64 = 1 << 10;
/// The pass that finds the checkpoints reads about this many values at a time.
const PASS_VALUES: u64 = 1 << 18;

impl Dataset {
    /// Replaces each null or NaN by the last real value before it in its series. A path may contain `*`.
    ///
    /// With a `limit`, a value fills at most that many time steps. Each position of a vector is filled separately.
    ///
    /// ```
    /// let sales = sheaf::Dataset::builder("data/sales.parquet").group_by(["store"]).order_by("day");
    /// let ahead = sales.every("1d".parse::<sheaf::Every>()?).open()?.extend(2)?.fill_forward(["price"], Some(1))?;
    /// let first = ahead.getitem(&(0..1).into())?;
    /// assert_eq!(first.tensor::<bool>("price_mask")?.values()[366..], [true, false]);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn fill_forward(
        &self,
        columns: impl IntoIterator<Item = impl Into<ColumnPath>>,
        limit: Option<u32>,
    ) -> Result<Self> {
        let all_leaves = leaf_paths(self.info().schema.fields());
        let time = self.info().series.as_ref().and_then(|series| series.time.as_ref());
        let mut leaves: Vec<Names> = Vec::new();
        for path in into_paths(columns) {
            let named = self.to_read(std::slice::from_ref(&path), "fill_forward")?;
            let is_named = |leaf: &&Names| named.iter().any(|names| leaf.starts_with(names));
            // A wildcard or a struct skips the columns that have no time steps, such as the keys.
            let (series, others): (Vec<&Names>, Vec<&Names>) =
                all_leaves.iter().filter(is_named).partition(|leaf| self.time_list(leaf).is_ok());
            if let ([], [other, ..]) = (&series[..], &others[..]) {
                self.time_list(other)?;
            }
            let is_new = |leaf: &&Names| Some(*leaf) != time && !leaves.contains(leaf);
            leaves.extend(Vec::from_iter(series.into_iter().filter(is_new).cloned()));
        }
        if leaves.is_empty() {
            bail!(Value, "fill_forward needs at least one column that is not the time");
        }
        self.then(FillForward { columns: leaves, limit })
    }

    /// The list along which time runs, on the path of `leaf`.
    fn time_list(&self, leaf: &Names) -> Result<Names> {
        let fields = self.info().schema.fields();
        let is_stacked = |list: &[String]| {
            field_at(fields, list).is_some_and(|field| {
                matches!(field.data_type(), DataType::FixedSizeList(..)) && !Meaning::of(field).stacked.is_empty()
            })
        };
        let is_map = |list: &[String]| {
            field_at(fields, list).is_some_and(|field| matches!(field.data_type(), DataType::Map(..)))
        };
        let error = match outermost_list(fields, leaf) {
            Some(list) if is_map(list) => error!(Type, "fill_forward expects a series, found a map; leave it out"),
            Some(list) if self.is_grouped() && !self.has_steps_at(list) => {
                error!(
                    Type,
                    "fill_forward expects a value for each time step, found a list that does not run along time"
                )
            }
            Some(list) if is_stacked(list) => {
                error!(Type, "fill_forward expects a series, found a stacked vector; call with_time or group_by first")
            }
            Some(list) if has_inner_list_of_structs(fields, list, leaf) => {
                error!(Type, "fill_forward expects one value for each time step, found a field in a nested list")
            }
            Some(list) => return Ok(list.to_vec()),
            None if self.is_grouped() => {
                error!(
                    Type,
                    "fill_forward expects a value for each time step, found one value a series; leave it out of static="
                )
            }
            None => {
                error!(Type, "fill_forward expects a series, found one value a row; call group_by with order_by= first")
            }
        };
        Err(error.in_column(leaf.join(".")))
    }
}

/// Whether the path from the items of `list` to `leaf` passes through another list.
fn has_inner_list_of_structs(fields: &Fields, list: &[String], leaf: &[String]) -> bool {
    (list.len()..leaf.len()).any(|end| {
        let field = field_at(fields, &leaf[..end]).expect("the path is resolved");
        let parent = if end == list.len() { item_field(field.data_type()) } else { Some(field) };
        !parent.is_some_and(|parent| matches!(parent.data_type(), DataType::Struct(_)))
    })
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FillForward {
    /// The paths of leaves.
    pub columns: Vec<Names>,
    pub limit: Option<u32>,
}

impl FillForward {
    pub(in crate::dataset) fn describe(&self) -> String {
        let limit = self.limit.map(|limit| format!(", limit={limit}")).unwrap_or_default();
        format!("fill_forward({}{limit})", listed(&self.columns))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<Filling>)> {
        let data = &inputs[0];
        data.check_has(&self.columns, "fill_forward")?;
        if self.limit == Some(0) {
            bail!(Value, "fill_forward's limit must be at least 1, and is 0");
        }
        let column = |leaf: &Names| Ok(FilledColumn { list: data.time_list(leaf)?, leaf: leaf.clone() });
        let columns = self.columns.iter().map(column).collect::<Result<_>>()?;
        Ok((data.info().clone(), Arc::new(Filling { columns, limit: self.limit.unwrap_or(u32::MAX) })))
    }
}

struct FilledColumn {
    leaf: Names,
    /// The start of `leaf`, up to the list of time steps.
    list: Names,
}

impl FilledColumn {
    /// The path of the leaf within one time step.
    fn field_path(&self) -> &[String] {
        &self.leaf[self.list.len()..]
    }
}

pub(crate) struct Filling {
    columns: Vec<FilledColumn>,
    limit: u32,
}

impl Filling {
    pub(in crate::dataset) fn fills(&self, path: &[String]) -> bool {
        self.columns.iter().any(|column| column.leaf == path)
    }

    pub(in crate::dataset) fn table(self: &Arc<Self>, own: &Dataset) -> Result<Arc<dyn Table>> {
        let series =
            own.is_grouped().then(|| Ok::<_, crate::Error>((own.series().clone(), own.timelines()?.lengths.clone())));
        let filled =
            FilledSeries { filling: self.clone(), series: series.transpose()?, checkpoints: MemoMap::default() };
        Ok(Mapped::over(own.input().table()?, own.schema(), Arc::new(filled)))
    }

    /// The indices of the columns that `wanted` has.
    fn among(&self, wanted: &SchemaRef) -> Vec<usize> {
        (0..self.columns.len()).filter(|&at| field_at(wanted.fields(), &self.columns[at].leaf).is_some()).collect()
    }

    /// Fills the columns at `indices`. `carries` is empty, or has what each starts from in the chunk's only series.
    fn fill(
        &self,
        chunk: &RecordBatch,
        indices: &[usize],
        carries: &[Carry],
        wanted: &SchemaRef,
    ) -> Result<RecordBatch> {
        let lists: Vec<&Names> = indices.iter().map(|&at| &self.columns[at].list).collect();
        replace_in(chunk, wanted, &lists, ReplaceDepth::Field, &|at, field, list| {
            filled_list(field, list, self.columns[indices[at]].field_path(), self.limit, carries.get(at))
        })
    }
}

struct FilledSeries {
    filling: Arc<Filling>,
    /// The series and their lengths. None for plain lists, which are never read in slices.
    series: Option<(Series, Arc<[u32]>)>,
    /// By row and column, the carry at each multiple of [`CHECKPOINT_STEPS`] after the start.
    checkpoints: MemoMap<(u64, usize), Arc<[Carry]>>,
}

impl FilledSeries {
    fn series(&self) -> &(Series, Arc<[u32]>) {
        self.series.as_ref().expect("only series are read in slices")
    }

    /// The first call makes a pass over that column of the series.
    fn checkpoints(&self, inner: &dyn Table, row: u64, index: usize) -> Result<Arc<[Carry]>> {
        self.checkpoints.get_or_make((row, index), || {
            let filled = &self.filling.columns[index];
            let wanted = prune(inner.schema(), std::slice::from_ref(&filled.leaf));
            let last = (u64::from(self.series().1[row as usize]) - 1) / CHECKPOINT_STEPS;
            let mut carries: Vec<Carry> = Vec::new();
            while (carries.len() as u64) < last {
                let done = carries.len() as u64;
                let at_once =
                    carries.last().map_or(1, |carry| PASS_VALUES / CHECKPOINT_STEPS / carry.width().max(1) as u64);
                let end = last.min(done + at_once.max(1));
                let chunk = inner.read_slice(row, done * CHECKPOINT_STEPS..end * CHECKPOINT_STEPS, &wanted)?;
                let values: ArrayRef = kernel::time_steps(&column(&chunk, &filled.list)?, filled.field_path())?;
                for start in (0..values.len()).step_by(CHECKPOINT_STEPS as usize) {
                    let block = values.slice(start, (CHECKPOINT_STEPS as usize).min(values.len() - start));
                    carries.push(Carry::after(carries.last(), &block)?);
                }
                if carries.len() as u64 != end {
                    let error =
                        error!(Value, "expected an item for each of the series' time steps; drop this column first");
                    return Err(inner.locate(row, error.in_column(filled.leaf.join("."))));
                }
            }
            Ok(carries.into())
        })
    }
}

impl Mapping for FilledSeries {
    fn needed(&self, inner: &SchemaRef, wanted: &SchemaRef) -> SchemaRef {
        prune(inner, &leaf_paths(wanted.fields()))
    }

    fn passes_through(&self, wanted: &SchemaRef) -> bool {
        self.filling.among(wanted).is_empty()
    }

    fn apply(&self, chunk: &RecordBatch, _rows: &[Range<u64>], wanted: &SchemaRef) -> Result<RecordBatch> {
        self.filling.fill(chunk, &self.filling.among(wanted), &[], wanted)
    }

    fn inner_steps(&self, inner: &dyn Table, row: u64, steps: Range<u64>, wanted: &SchemaRef) -> Result<Range<u64>> {
        let indices = self.filling.among(wanted);
        if indices.is_empty() {
            return Ok(steps);
        }
        let start = steps.start - steps.start % CHECKPOINT_STEPS;
        // Find the checkpoints here, since slices are then filled in parallel and each would make the pass.
        if start > 0 {
            indices.iter().try_for_each(|&index| self.checkpoints(inner, row, index).map(drop))?;
        }
        Ok(start..steps.end)
    }

    fn slice(
        &self,
        inner: &dyn Table,
        row: u64,
        steps: Range<u64>,
        chunk: RecordBatch,
        wanted: &SchemaRef,
    ) -> Result<RecordBatch> {
        let indices = self.filling.among(wanted);
        let start = self.inner_steps(inner, row, steps.clone(), wanted)?.start;
        let carry =
            |&index: &usize| Ok(self.checkpoints(inner, row, index)?[(start / CHECKPOINT_STEPS) as usize - 1].clone());
        let carries = indices.iter().filter(|_| start > 0).map(carry).collect::<Result<Vec<_>>>()?;
        let filled = self.filling.fill(&chunk, &indices, &carries, wanted)?;
        let mut splice = Splice::default();
        splice.copy((steps.start - start) as usize..(steps.end - start) as usize);
        splice.end_row((steps.end - start) as usize);
        splice.apply_to(&filled, &self.series().0.lists_in(wanted), wanted)
    }
}

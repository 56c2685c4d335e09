//! The count, range, mean, standard deviation and quantiles of numeric leaves, from one pass.

mod moments;
mod sketch;

use arrow::compute::cast;
use arrow::datatypes::Float64Type;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Fields};
use rayon::prelude::*;

use super::Dataset;
use super::nested::{ListLevel, descend, leaf_paths};
use super::scan::{pieces, scan};
use crate::column::{ColumnPath, Names, field_at, innermost, item_field};
use crate::error::{Result, bail, error};
use crate::meaning::Meaning;
use crate::memory::{Threads, try_map};
use crate::spec::tensor_shape;
use crate::tensor::{Element, Tensor};
use crate::type_name::type_name;
use moments::Moments;
use sketch::Sketch;

/// The statistics that [`Dataset::stats`] computes for one numeric leaf. Each tensor has the leaf's fixed trailing
/// dimensions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ColumnStats {
    /// The number of values that are neither null nor NaN, as `int64`.
    pub count: Tensor,
    /// The number of nulls, as `int64`. A null list of variable length contains none.
    pub nulls: Tensor,
    /// The minimum: `int64` or `uint64` for integers, else `float64`, with NaN where there are no values.
    pub min: Tensor,
    /// The maximum, in the dtype of `min`.
    pub max: Tensor,
    /// The mean, as `float64`.
    pub mean: Tensor,
    /// The population standard deviation, as `float64`.
    pub std: Tensor,
    /// Each requested fraction, and its quantile as `float64`.
    pub quantiles: Vec<(f64, Tensor)>,
    /// The column that each position came from, if they were stacked.
    pub stacked: Vec<String>,
}

/// A numeric leaf.
#[derive(Clone)]
pub(super) struct NumericLeaf {
    pub path: Names,
    pub data_type: DataType,
    /// The leaf's fixed trailing dimensions.
    pub shape: Vec<usize>,
    pub meaning: Meaning,
}

/// The running statistics of a leaf over some rows.
struct Summary {
    moments: Vec<Moments>,
    /// The lists of the innermost level, if it is ragged.
    lists: ListSummary,
    depth: usize,
}

/// How many lists are not empty, and the range of their lengths.
#[derive(Clone, Copy)]
struct ListSummary {
    count: u64,
    shortest: usize,
    longest: usize,
}

impl ListSummary {
    const NONE: Self = Self { count: 0, shortest: usize::MAX, longest: 0 };

    fn add(&mut self, more: Self) {
        self.count += more.count;
        self.shortest = self.shortest.min(more.shortest);
        self.longest = self.longest.max(more.longest);
    }
}

impl NumericLeaf {
    /// None unless the leaf at `path` is numeric.
    pub fn new(fields: &Fields, path: Names) -> Result<Option<Self>> {
        let mut shape = Vec::new();
        let mut data_type = &DataType::Null;
        for mut field in (1..=path.len()).filter_map(|end| field_at(fields, &path[..end])) {
            data_type = innermost(field.data_type());
            while let Some(item) = item_field(field.data_type()) {
                match *field.data_type() {
                    DataType::FixedSizeList(_, size) => {
                        let axes = tensor_shape(field)?.filter(|axes| axes.iter().product::<usize>() == size as usize);
                        shape.extend(axes.unwrap_or_else(|| vec![size as usize]));
                    }
                    _ => shape.clear(),
                }
                field = item;
            }
        }
        let meaning = field_at(fields, &path).map(|field| Meaning::of(field)).unwrap_or_default();
        Ok(data_type.is_numeric().then(|| Self { path, data_type: data_type.clone(), shape, meaning }))
    }

    pub fn width(&self) -> usize {
        self.shape.iter().product()
    }

    /// The summary of a chunk, and its values.
    fn summarise(&self, chunk: &RecordBatch) -> Result<(Summary, ArrayRef)> {
        let mut summary = self.empty_summary();
        let values = descend(chunk, &self.path, &mut |level: &ListLevel| {
            summary.lists = ListSummary::NONE;
            if level.is_ragged() {
                for length in level.lengths().filter(|&length| length > 0) {
                    summary.lists.add(ListSummary { count: 1, shortest: length, longest: length });
                }
            }
            summary.depth += 1;
        })?;
        summary.moments = Moments::of(&values, self.width())?;
        Ok((summary, values))
    }

    fn empty_summary(&self) -> Summary {
        Summary { moments: vec![Moments::NONE; self.width()], lists: ListSummary::NONE, depth: 0 }
    }

    fn report(&self, all: &[Moments], sketches: &[Sketch], shares: &[f64]) -> Result<ColumnStats> {
        fn tensor<T: Element>(shape: &[usize], all: &[Moments], pick: impl Fn(&Moments) -> T) -> Result<Tensor> {
            Tensor::new(shape, &all.iter().map(pick).collect::<Vec<_>>())
        }
        let shape = &self.shape[..];
        let end = |integer: fn(&Moments) -> i128, float: fn(&Moments) -> f64| match &self.data_type {
            other if !other.is_integer() || all.iter().any(|own| own.count == 0) => tensor(shape, all, float),
            DataType::UInt64 => tensor(shape, all, |own| integer(own) as u64),
            _ => tensor(shape, all, |own| integer(own) as i64),
        };
        let found: Vec<Vec<f64>> =
            sketches.par_iter().zip(all).map(|(sketch, own)| sketch.quantiles(shares, own.range)).collect();
        let quantile = |(at, &share): (usize, &f64)| {
            Ok((share, Tensor::new(shape, &found.iter().map(|own| own[at]).collect::<Vec<_>>())?))
        };
        Ok(ColumnStats {
            count: tensor(shape, all, |own| own.count as i64)?,
            nulls: tensor(shape, all, |own| own.nulls as i64)?,
            min: end(|own| own.integer_range.0, |own| own.range.0)?,
            max: end(|own| own.integer_range.1, |own| own.range.1)?,
            mean: tensor(shape, all, |own| own.mean)?,
            std: tensor(shape, all, Moments::std)?,
            quantiles: shares.iter().enumerate().map(quantile).collect::<Result<_>>()?,
            stacked: self.meaning.stacked.clone(),
        })
    }
}

impl Summary {
    fn add(&mut self, more: &Self) {
        self.moments.iter_mut().zip(&more.moments).for_each(|(total, more)| total.add(more));
        self.lists.add(more.lists);
        self.depth = more.depth;
    }
}

/// Adds each position's values to its sketch, in order.
fn sketch(sketches: &mut [Sketch], values: &ArrayRef) -> Result<()> {
    let floats = cast(values, &DataType::Float64)?;
    let width = sketches.len();
    let floats = floats.as_primitive::<Float64Type>();
    sketches.par_iter_mut().enumerate().for_each(|(position, sketch)| {
        let own = floats.values().iter().copied().enumerate().skip(position).step_by(width);
        match floats.nulls() {
            None if width == 1 => sketch.extend(floats.values().iter().copied().filter(|value| !value.is_nan())),
            nulls => {
                let is_real = |&(at, value): &(usize, f64)| !value.is_nan() && nulls.is_none_or(|own| own.is_valid(at));
                sketch.extend(own.filter(is_real).map(|(_, value)| value))
            }
        }
    });
    Ok(())
}

impl Dataset {
    /// Reads every numeric leaf once, one piece at a time. A mix counts each row of its parts once.
    pub fn stats(&self) -> Result<Vec<(ColumnPath, ColumnStats)>> {
        self.stats_of(std::iter::empty::<ColumnPath>(), &[])
    }

    /// As [`Self::stats`], for `columns` (or all, if it is empty), with the quantiles at `shares` from 0 to 1.
    ///
    /// A quantile is within 0.1% of the exact rank, and is the same on every machine.
    ///
    /// ```
    /// let stats = sheaf::Dataset::open("data/reviews.parquet")?.stats_of(["stars"], &[0.0, 1.0])?;
    /// assert_eq!(stats[0].1.quantiles[1].1.values::<f64>()?, [5.0]);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn stats_of(
        &self,
        columns: impl IntoIterator<Item = impl Into<ColumnPath>>,
        shares: &[f64],
    ) -> Result<Vec<(ColumnPath, ColumnStats)>> {
        if let Some(share) = shares.iter().find(|share| !(0.0..=1.0).contains(*share)) {
            bail!(Value, "quantiles are fractions from 0 to 1, but found {share}");
        }
        let leaves = self.numeric_leaves(&super::info::into_paths(columns), "stats", |_| true)?;
        let data = self.unrounded(leaves.iter().map(|leaf| &leaf.path))?;
        let found = Threads::shared().run(|| data.stats_at(&leaves, shares, None))?;
        Ok(leaves.into_iter().map(|leaf| leaf.path.into()).zip(found).collect())
    }

    /// The numeric leaves at or below `paths`, or all of them if there is no path.
    ///
    /// A struct's path, or one with `*`, skips the leaves that are not numeric or that `suits` rejects.
    pub(super) fn numeric_leaves(
        &self,
        paths: &[ColumnPath],
        step: &str,
        suits: impl Fn(&Names) -> bool,
    ) -> Result<Vec<NumericLeaf>> {
        let fields = self.info().schema.fields();
        let all = leaf_paths(fields).into_iter().filter_map(|path| NumericLeaf::new(fields, path).transpose());
        let all = all.collect::<Result<Vec<_>>>()?;
        let mut chosen: Vec<NumericLeaf> = Vec::new();
        for path in paths {
            let named = self.to_read(std::slice::from_ref(path), step)?;
            let under = named.iter().flat_map(|names| all.iter().filter(|leaf| leaf.path.starts_with(names)));
            let is_named = |leaf: &NumericLeaf| path.find(std::slice::from_ref(&leaf.path)).is_some();
            let under: Vec<&NumericLeaf> = under.filter(|leaf| suits(&leaf.path) || is_named(leaf)).collect();
            if under.is_empty() {
                let found = innermost(field_at(fields, &named[0]).expect("the path is resolved").data_type());
                let error = error!(
                    Type,
                    "{step} expects numbers, found {}; leave the column out, or give it a spec",
                    type_name(found)
                );
                return Err(error.in_column(named[0].join(".")));
            }
            let new: Vec<_> =
                under.into_iter().filter(|leaf| chosen.iter().all(|known| known.path != leaf.path)).cloned().collect();
            chosen.extend(new);
        }
        Ok(if paths.is_empty() { all } else { chosen })
    }

    /// The statistics of `leaves`. `all` has every row without its history, if they are in memory.
    pub(super) fn stats_at(
        &self,
        leaves: &[NumericLeaf],
        shares: &[f64],
        all: Option<&[RecordBatch]>,
    ) -> Result<Vec<ColumnStats>> {
        let mut summaries: Vec<Summary> = leaves.iter().map(NumericLeaf::empty_summary).collect();
        let mut sketches: Vec<Vec<Sketch>> =
            leaves.iter().map(|leaf| vec![Sketch::new(); if shares.is_empty() { 0 } else { leaf.width() }]).collect();
        // A long series is read in slices, each of which repeats the static columns, so those need a separate pass.
        for in_slices in [false, true] {
            let own: Vec<usize> =
                (0..leaves.len()).filter(|&at| self.can_be_sliced_at(&leaves[at].path) == in_slices).collect();
            let summarise = |_, chunk: &RecordBatch| {
                let found = try_map(own.clone(), |at| leaves[at].summarise(chunk))?.into_iter();
                Ok(found.map(|(summary, values)| (summary, (!shares.is_empty()).then_some(values))).collect::<Vec<_>>())
            };
            let mut add = |found: Vec<(Summary, Option<ArrayRef>)>| {
                for (&at, (more, _)) in own.iter().zip(&found) {
                    summaries[at].add(more);
                }
                let of_own = sketches.iter_mut().enumerate().filter(|(at, _)| own.binary_search(at).is_ok());
                let work = of_own.zip(found).filter_map(|((_, sketches), (_, values))| Some((sketches, values?)));
                try_map(work.collect::<Vec<_>>(), |(sketches, values)| sketch(sketches, &values)).map(drop)
            };
            match all {
                _ if own.is_empty() => {}
                Some(chunks) => try_map(chunks, |chunk| summarise(0, chunk))?.into_iter().try_for_each(&mut add)?,
                None => {
                    let (table, wanted) =
                        self.values_to_scan(&own.iter().map(|&at| leaves[at].path.clone()).collect::<Vec<_>>())?;
                    scan(&*table, &wanted, &pieces(&*table, &wanted)?, summarise, add)?;
                }
            }
        }
        for (leaf, summary) in leaves.iter().zip(&summaries) {
            self.check_for_vectors(leaf, summary)?;
        }
        let report = |(at, leaf): (usize, &NumericLeaf)| leaf.report(&summaries[at].moments, &sketches[at], shares);
        leaves.iter().enumerate().map(report).collect()
    }

    /// Rejects plain lists that all have one length, which are ambiguous: vectors need per-position statistics, series
    /// do not.
    fn check_for_vectors(&self, leaf: &NumericLeaf, summary: &Summary) -> Result<()> {
        let ListSummary { count, shortest, longest } = summary.lists;
        let is_steps = summary.depth == 1 && self.has_steps_at(&leaf.path);
        let is_known = is_steps || leaf.meaning.is_ragged || leaf.meaning.role.is_some();
        if count < 2 || shortest != longest || longest < 2 || is_known || self.info().coding(&leaf.path).is_some() {
            return Ok(());
        }
        let path = leaf.path.join(".");
        let outer = "None, ".repeat(summary.depth - 1 - usize::from(self.has_steps_at(&leaf.path)));
        let spec = |axis: &str| format!("spec={{'{path}': Spec(({outer}{axis},), '{}')}}", type_name(&leaf.data_type));
        Err(error!(
            Value,
            "every list has {longest} values; for vectors, with statistics for each position, pass {}, and for series, \
             with the same for all, {}",
            spec(&longest.to_string()),
            spec("None")
        )
        .in_column(path))
    }
}

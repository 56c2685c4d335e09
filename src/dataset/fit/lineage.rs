//! Traces a training set back to the rows and time steps of an earlier dataset that it comes from.

use std::sync::Arc;

use arrow::array::BooleanBufferBuilder;
use arrow::datatypes::Int64Type;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};
use serde::{Deserialize, Serialize};

use crate::column::{Names, field_at, item_field};
use crate::dataset::Dataset;
use crate::dataset::exec::{Conversion, Conversions, RowMap};
use crate::dataset::info::{DatasetInfo, Draws};
use crate::dataset::items::Splice;
use crate::dataset::memo::once;
use crate::dataset::nested::{ListLevel, ReplaceDepth, column, outermost_list};
use crate::dataset::ops::columns::HIDDEN_ROW;
use crate::dataset::ops::series::{Group, Regular};
use crate::dataset::scan::{pieces, scan};
use crate::dataset::selection::Selection;
use crate::dataset::series::Timelines;
use crate::error::Result;

const ALL_STEPS: u32 = u32::MAX;

/// A set of a dataset's rows and, if it is grouped, the number of leading time steps included of each.
pub(in crate::dataset) struct Lineage {
    rows: BooleanBufferBuilder,
    steps: Option<Vec<u32>>,
}

impl Lineage {
    fn none_of(data: &Dataset) -> Result<Self> {
        let count = data.row_count()? as usize;
        let mut rows = BooleanBufferBuilder::new(0);
        rows.append_n(count, false);
        Ok(Self { rows, steps: data.is_grouped().then(|| vec![0; count]) })
    }

    fn steps_of(&self, row: u64) -> u32 {
        match &self.steps {
            Some(steps) => steps[row as usize],
            None if self.rows.get_bit(row as usize) => ALL_STEPS,
            None => 0,
        }
    }

    fn add(&mut self, row: u64, steps: u32) {
        if steps > 0 {
            self.rows.set_bit(row as usize, true);
        }
        if let Some(known) = &mut self.steps {
            known[row as usize] = known[row as usize].max(steps);
        }
    }

    /// Adds to `found` the rows of `ancestor` that these rows of `data` come from.
    fn trace(mut self, data: &Dataset, ancestor: &Dataset, found: &mut Self) -> Result<()> {
        if let Some(steps) = &mut self.steps {
            steps.iter_mut().zip(data.timelines()?.lengths.iter()).for_each(|(own, &length)| *own = length.min(*own));
        }
        if data.is(ancestor) {
            (0..data.row_count()?).for_each(|row| found.add(row, self.steps_of(row)));
            return Ok(());
        }
        if let (Some(regular), Some(steps)) = (data.node().get::<Regular>(), &mut self.steps) {
            regular.count_in_rows(data, steps)?;
        }
        if data.node().keeps_rows() {
            // The rows below `with_time` have no time steps.
            self.steps.take_if(|_| !data.input().is_grouped());
            return self.trace(data.input(), ancestor, found);
        }
        let mut first = 0;
        for parent in data.parents() {
            if parent.descends_from(ancestor) {
                self.in_parent(data, parent, first)?.trace(parent, ancestor, found)?;
            }
            first += parent.row_count()?;
        }
        Ok(())
    }

    /// Maps these rows to one parent of `data`, whose rows follow `first` rows of the other parents.
    fn in_parent(&self, data: &Dataset, parent: &Dataset, first: u64) -> Result<Self> {
        let mut before = Self::none_of(parent)?;
        let mut own = first..;
        let mut add = |row: u64| before.add(row, own.next().map_or(0, |own| self.steps_of(own)));
        match (data.row_map()?, data.node().get::<Group>()) {
            (_, Some(group)) => {
                let path = vec![HIDDEN_ROW.to_owned()];
                let numbered = group.thin(data, &parent.number(HIDDEN_ROW)?, Some(path.clone()))?;
                let (table, wanted) = numbered.rows_to_scan(std::slice::from_ref(&path))?;
                let read = |first: u64, chunk: &RecordBatch| Ok((first, column(chunk, &path)?));
                scan(&*table, &wanted, &pieces(&*table, &wanted)?, read, |(first, lists)| {
                    for (group, rows) in (first..).zip(lists.as_list::<i64>().iter().flatten()) {
                        let rows = rows.as_primitive::<Int64Type>().values().iter();
                        rows.take(self.steps_of(group) as usize).for_each(|&row| before.add(row as u64, ALL_STEPS));
                    }
                    Ok(())
                })?;
            }
            (RowMap::Kept(selection), _) => selection.runs(&(0..parent.row_count()?), |run| run.for_each(&mut add)),
            (RowMap::Taken(rows), _) => rows.iter().copied().for_each(add),
            _ => (0..parent.row_count()?).for_each(add),
        }
        Ok(before)
    }
}

/// The rows of the first input that a training set comes from, each once.
///
/// The last input is that training set, and the second is its ancestor that has the same rows as the first. With a
/// single input, the result is that input without the last `holdout` time steps of each series.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Training {
    pub holdout: u32,
}

impl Training {
    pub(in crate::dataset) fn describe(&self) -> String {
        "training()".to_owned()
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, ())> {
        let mut info = DatasetInfo { draws: Draws::EachOnce, ..inputs[0].info().clone() };
        if let Some(series) = &mut info.series {
            series.grid = None;
        }
        Ok((info, ()))
    }

    fn lineage<'a>(&self, own: &'a Dataset) -> Result<&'a Lineage> {
        once(&own.0.rows.lineage, || {
            let training = &own.inputs()[own.inputs().len() - 1];
            let ancestor = own.inputs().get(1).unwrap_or(own.input());
            let mut all = Lineage::none_of(training)?;
            let mut found = Lineage::none_of(ancestor)?;
            let lengths = training.is_grouped().then(|| training.timelines()).transpose()?.map(|own| &own.lengths);
            for row in 0..training.row_count()? {
                all.add(row, lengths.map_or(ALL_STEPS, |all| all[row as usize].saturating_sub(self.holdout)));
            }
            all.trace(training, ancestor, &mut found)?;
            Ok(found)
        })
    }

    pub(in crate::dataset) fn rows(&self, own: &Dataset) -> Result<RowMap> {
        let lineage = self.lineage(own)?;
        if own.has_history() {
            let before = own.input().timelines()?;
            let exceeds_history = |row: u64| lineage.steps_of(row) > before.history_of(row as usize);
            return Ok(RowMap::Kept(Selection::of(own.input().row_count()?, exceeds_history).into()));
        }
        let mut selection = Selection::default();
        selection.push(0, &lineage.rows.finish_cloned());
        Ok(RowMap::Kept(selection.into()))
    }

    pub(in crate::dataset) fn timelines(&self, own: &Dataset) -> Result<Timelines> {
        let (RowMap::Kept(selection), Some(steps)) = (own.row_map()?, &self.lineage(own)?.steps) else {
            unreachable!("it keeps rows, and has time steps if it is grouped")
        };
        Ok(Timelines { lengths: selection.pick(steps).into(), ..Timelines::carried(own)? })
    }
}

/// Removes the last items of the lists that contain some leaves.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trim {
    pub leaves: Vec<Names>,
    pub items: u32,
}

impl Trim {
    pub(in crate::dataset) fn describe(&self) -> String {
        String::new()
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<Conversions>)> {
        let before = inputs[0].info();
        let items = self.items as usize;
        let fields = before.schema.fields();
        let is_ragged = |list: &&[String]| {
            field_at(fields, list)
                .is_some_and(|own| !matches!(own.data_type(), arrow_schema::DataType::FixedSizeList(..)))
        };
        let lists = self.leaves.iter().filter_map(|leaf| outermost_list(fields, leaf)).filter(is_ragged);
        let mut lists: Vec<Names> = lists.map(<[String]>::to_vec).collect();
        lists.sort_unstable();
        lists.dedup();
        let trim = move |list: &ArrayRef| {
            let level = ListLevel::of(list).expect("it is a list");
            let mut splice = Splice::default();
            for length in level.lengths() {
                splice.copy(0..length.saturating_sub(items));
                splice.end_row(length);
            }
            let item = item_field(list.data_type()).expect("it is a list");
            Ok(splice.list(item, splice.items(&level.shown_items()?)?)?.1)
        };
        // Windows run along this list, so it is not a vector.
        let convert = |(path, meaning): (&Names, _)| Conversion {
            path: path.clone(),
            field: Box::new(|field| Ok(field.clone())),
            values: Box::new(trim),
            meaning: crate::meaning::Meaning { is_ragged: true, ..meaning },
        };
        let columns = lists.iter().zip(inputs[0].meanings(&lists)).map(convert).collect();
        Conversions::bind(before, ReplaceDepth::Field, columns, |_, _| Ok(()))
    }
}

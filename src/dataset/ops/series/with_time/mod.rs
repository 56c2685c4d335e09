//! Makes a series of each row's lists or vectors, by giving them a start and an interval.

mod start;
mod table;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, FieldRef, Schema};
use serde::{Deserialize, Serialize};

use self::start::{Start, split_zone};
use crate::column::{ColumnPath, Names, field_at, item_field};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::fit::Fitted;
use crate::dataset::info::{DatasetInfo, into_paths};
use crate::dataset::nested::{ReplaceDepth, outermost_list, replace_field};
use crate::dataset::ops::columns::ScaleNode;
use crate::dataset::scan::{pieces, scan};
use crate::dataset::series::{Series, Timelines};
use crate::dataset::time::{Clock, Every, Grid, Spans, TimeSpan};
use crate::error::{Result, bail, error};
use crate::meaning::Meaning;
use crate::spec::tensor_shape;

impl Dataset {
    /// Makes a series of the lists or vectors in `columns`, and adds its times as the column `name`.
    ///
    /// `start` is the name of a column with each row's first time, or else one time or integer for all the rows. A time
    /// may end in a zone, as `2024-01-31 09:30[Europe/Paris]` does.
    ///
    /// ```
    /// let reviews = sheaf::Dataset::open("data/reviews.parquet")?.filter("length(input_ids) > 0")?;
    /// let daily = reviews.with_time(["input_ids"], "2024-01-05", "1b".parse::<sheaf::Every>()?, "day")?;
    /// let first = daily.extend(1)?.calendar([sheaf::CalendarFeature::Weekday])?.getitem(&(0..1).into())?;
    /// assert_eq!(first.tensor::<i64>("weekday")?.values()[..2], [4, 0]);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn with_time(
        &self,
        columns: impl IntoIterator<Item = impl Into<ColumnPath>>,
        start: &str,
        every: impl Into<Every>,
        name: &str,
    ) -> Result<Self> {
        let every = every.into();
        let fields = self.info().schema.fields();
        let mut lists: Vec<Names> = Vec::new();
        for path in self.to_read(&into_paths(columns), "with_time")? {
            let list = outermost_list(fields, &path).unwrap_or(&path).to_vec();
            if !lists.contains(&list) {
                lists.push(list);
            }
        }
        self.timed(WithTime { columns: lists, start: Start::new(self, start, every)?, every, name: name.to_owned() })
    }

    /// Puts `node` below a scale of its columns, so that the scale can be fitted on the training time steps alone.
    fn timed(&self, node: WithTime) -> Result<Self> {
        let is_series = |path: &Names| node.columns.iter().any(|list| path.starts_with(list));
        match self.node().get::<ScaleNode>().filter(|scale| !self.is_grouped() && scale.fitted_paths().any(is_series)) {
            Some(scale) => {
                let timed = self.input().timed(node.clone())?;
                Self::new(scale.clone(), vec![timed.clone(), timed.training(Fitted::Numbers)?])
            }
            None => self.then(node),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct WithTime {
    /// The paths of lists.
    pub columns: Vec<Names>,
    start: Start,
    every: Every,
    name: String,
}

impl WithTime {
    pub(in crate::dataset) fn describe(&self) -> String {
        format!("with_time({}, start='{}', every='{}')", listed(&self.columns), self.start, self.every)
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<TimeAxis>)> {
        let data = &inputs[0];
        if self.columns.is_empty() {
            bail!(Value, "with_time needs at least one column");
        }
        data.check_has(&self.columns, "with_time")?;
        data.check_is_free(&self.name, "with_time")?;
        let grid = Grid::new(Clock::of(&self.start.time_type(data, self.every)?)?, self.every)?;
        let before = data.info();
        let mut fields = before.schema.fields().to_vec();
        for path in &self.columns {
            if data.is_grouped() && !data.has_steps_at(path) {
                let error = error!(Type, "with_time expects a list with an item for each row of a group");
                return Err(error.in_column(path.join(".")));
            }
            let at = before.schema.index_of(&path[0])?;
            fields[at] = replace_field(&fields[at], &path[1..], ReplaceDepth::Field, &series_field)
                .map_err(|error| error.in_column(path.join(".")))?;
        }
        fields
            .push(Field::new(&self.name, DataType::new_large_list(grid.clock.data_type().clone(), true), true).into());
        let time = vec![self.name.clone()];
        let mut series = before.series.clone().unwrap_or_else(|| Series::of_lists(self.columns.clone()));
        series.lists.push(time.clone());
        series.time = Some(time);
        series.grid = Some(grid.clone());
        series.may_repeat_times = false;
        series.is_timed_by_position = false;
        let schema = Arc::new(Schema::new_with_metadata(fields, before.schema.metadata().clone()));
        Ok((
            DatasetInfo { schema, series: Some(series), ..before.clone() },
            Arc::new(TimeAxis { node: self.clone(), grid }),
        ))
    }
}

/// The axes of a list of fixed size, of which the first becomes time. None for any other field.
fn fixed_shape(field: &Field) -> Result<Option<Vec<usize>>> {
    let DataType::FixedSizeList(_, size) = *field.data_type() else { return Ok(None) };
    Ok(Some(tensor_shape(field)?.filter(|shape| !shape.is_empty()).unwrap_or_else(|| vec![size as usize])))
}

/// The field of a list or a vector as a series, whose length may vary.
fn series_field(field: &FieldRef) -> Result<FieldRef> {
    let meaning = Meaning::of(field);
    let Some(item) = item_field(field.data_type()) else {
        bail!(
            Type,
            "with_time expects a list or a vector, found one value a row; stack('y', 'd_*') makes a vector of wide columns"
        )
    };
    let shape = fixed_shape(field)?;
    if shape.is_some() && meaning.is_scaled_by_position {
        bail!(Value, "scale has given each position of this vector its own statistics; call with_time before scale");
    }
    let mut item = item.as_ref().clone().with_name("item").with_nullable(true);
    for &size in shape.iter().flat_map(|shape| shape[1..].iter().rev()) {
        item = Field::new_list_field(DataType::FixedSizeList(item.into(), size as i32), true);
    }
    let stacked = if shape.is_some() { Vec::new() } else { meaning.stacked.clone() };
    let field = Field::new(field.name(), DataType::LargeList(item.into()), true);
    Ok(Arc::new(Meaning { stacked, ..meaning }.given_to(field)))
}

pub(crate) struct TimeAxis {
    node: WithTime,
    grid: Grid,
}

impl TimeAxis {
    pub(in crate::dataset) fn is_time(&self, path: &[String]) -> bool {
        path[0] == self.node.name
    }

    /// The lengths and spans of the series that the rows of `data` become.
    pub(in crate::dataset) fn timelines(&self, data: &Dataset) -> Result<Timelines> {
        let before = data.is_grouped().then(|| data.timelines()).transpose()?;
        let lengths = before.map_or_else(|| self.lengths(data), |before| Ok(before.lengths.clone()))?;
        let spans = Some(self.spans(data, &lengths)?);
        Ok(Timelines { lengths, history: before.and_then(|before| before.history.clone()), spans })
    }

    fn lengths(&self, data: &Dataset) -> Result<Arc<[u32]>> {
        let path = &self.node.columns[0];
        let field = field_at(data.info().schema.fields(), path).expect("the path is resolved");
        let lengths = match fixed_shape(field)? {
            Some(shape) => vec![shape[0] as u32; data.row_count()? as usize].into(),
            None => data.lengths(path)?,
        };
        if let Some(row) = lengths.iter().position(|&length| length == 0) {
            let name = path.join(".");
            let error = error!(
                Value,
                "with_time expects at least one time step, found an empty or null list; call filter('length({name}) > 0') first"
            );
            return Err(data.table()?.locate(row as u64, error.in_column(name)));
        }
        Ok(lengths)
    }

    fn spans(&self, data: &Dataset, lengths: &[u32]) -> Result<Spans> {
        let clock = &self.grid.clock;
        let Start::Column { path, .. } = &self.node.start else {
            let start = clock.tick_of_text(split_zone(&self.node.start.to_string()).0)?;
            return lengths.iter().map(|&length| self.grid.span_from(start, length)).collect();
        };
        let (table, wanted) = data.rows_to_scan(std::slice::from_ref(path))?;
        let spans_of = |first: u64, chunk: &RecordBatch| {
            let starts = self.node.start.ticks(chunk, clock).map_err(|error| error.in_column(path.join(".")))?;
            let span = |(row, (&start, &length)): (usize, (&i64, &u32))| {
                self.grid.span_from(start, length).map_err(|error| error.in_column(path.join(".")).at_row(row as u64))
            };
            starts.iter().zip(&lengths[first as usize..]).enumerate().map(span).collect::<Result<Vec<TimeSpan>>>()
        };
        let mut spans = Vec::new();
        scan(&*table, &wanted, &pieces(&*table, &wanted)?, spans_of, |more| {
            spans.extend(more);
            Ok(())
        })?;
        Ok(spans.into_iter().collect())
    }
}

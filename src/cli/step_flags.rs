//! The flags for dataset steps, which are applied in the order listed here.

use std::path::{Path, PathBuf};

use super::{given, keyed, parsed};
use crate::error::{Result, bail};
use crate::{
    AsOf, CalendarFeature, Cut, DType, Dataset, DatasetBuilder, Every, Format, Index, Missing, Preparation, Scale,
    ScaleMethod, SplitOptions,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Steps, in this order")]
pub(super) struct StepFlags {
    /// Apply a saved preparation
    #[arg(long, value_name = "FILE")]
    prepare: Option<PathBuf>,
    /// Make a series of these lists or vectors; NAME=PATHS first stacks wide columns, such as 'sales=d_*'
    #[arg(long, value_name = "[NAME=]PATHS", requires_all = ["start", "interval"])]
    with_time: Option<String>,
    /// The first time of --with-time, or the column that has it
    #[arg(long, value_name = "TIME", requires = "with_time", allow_negative_numbers = true)]
    start: Option<String>,
    /// The time step of --with-time, such as 1d
    #[arg(long, value_name = "INTERVAL", requires = "with_time", value_parser = parsed::<Every>)]
    interval: Option<Every>,
    /// The name of the column that --with-time adds
    #[arg(long, value_name = "NAME", default_value = "time", requires = "with_time")]
    time_name: String,
    /// Append this many future time steps to each series
    #[arg(long, value_name = "N")]
    extend: Option<u32>,
    /// Join the columns of a small lookup table, such as item=items.csv
    #[arg(long, value_name = "KEYS=SOURCE", value_parser = |text: &str| keyed(text, parsed::<PathBuf>))]
    join: Vec<(String, PathBuf)>,
    /// Like --format, for the --join tables
    #[arg(long, value_name = "FORMAT", requires = "join", value_parser = parsed::<Format>)]
    join_format: Option<Format>,
    /// Make the last --join an as-of join on this time column; its KEYS may be empty
    #[arg(long, value_name = "PATH", requires = "join")]
    as_of: Option<String>,
    /// The greatest age of an --as-of match, such as 7d
    #[arg(long, value_name = "INTERVAL", requires = "as_of")]
    within: Option<String>,
    /// Replace each null or NaN in these columns by the last real value of the series
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    fill_forward: Vec<String>,
    /// The most time steps that one value fills
    #[arg(long, value_name = "N", requires = "fill_forward")]
    fill_limit: Option<u32>,
    /// Add calendar features: minute, hour, weekday, day, day_of_year, week, month, quarter or year
    #[arg(long, value_name = "FEATURES", value_delimiter = ',', value_parser = parsed::<CalendarFeature>)]
    calendar: Vec<CalendarFeature>,
    /// Compute a column from a SQL expression, such as 'total=price * count' or 'count_*=ln(1 + _)'
    #[arg(long, value_name = "NAME=EXPRESSION", value_parser = |text: &str| keyed(text, parsed::<String>))]
    compute: Vec<(String, String)>,
    /// Add a column of this name with each row's index
    #[arg(long, value_name = "NAME")]
    number: Option<String>,
    /// Like --where, but applied after grouping and joining
    #[arg(long = "filter", value_name = "CONDITION", allow_hyphen_values = true)]
    conditions: Vec<String>,
    /// Keep the rows from START up to, but not including, END
    #[arg(long, value_name = "START..END", allow_hyphen_values = true, value_parser = rows)]
    take: Option<(i64, i64)>,
    /// Hold out this fraction of the rows as part 1
    #[arg(long, value_name = "FRACTION", group = "parts")]
    split_fraction: Option<f64>,
    /// Split into this many folds, and hold out --fold as part 1
    #[arg(long, value_name = "N", group = "parts", conflicts_with = "split_fraction")]
    folds: Option<u32>,
    /// The fold to hold out, counted from 0
    #[arg(long, value_name = "N", default_value_t = 0, requires = "folds")]
    fold: usize,
    /// Keep rows with the same values of these keys on the same side of the split
    #[arg(long, value_name = "PATHS", value_delimiter = ',', requires = "parts", conflicts_with = "split_time")]
    by: Option<Vec<String>>,
    /// Stratify the split by these columns
    #[arg(long, value_name = "PATHS", value_delimiter = ',', requires = "parts", conflicts_with = "split_time")]
    stratify: Option<Vec<String>>,
    /// Split every series at these times, or fractions of the times; last=N counts from the end of each series
    #[arg(long, value_name = "CUTS", value_delimiter = ',', group = "parts", value_parser = cut)]
    split_time: Vec<Cut>,
    /// Which part of the split to keep; 0 is the training set
    #[arg(long, value_name = "N", default_value_t = 0, requires = "parts")]
    part: usize,
    /// Stack numeric columns into one vector, such as 'x=num_*' or 'codes:int64=a,b'
    #[arg(long, value_name = "NAME[:DTYPE]=PATHS", value_parser = |text: &str| keyed(text, parsed::<String>))]
    stack: Vec<(String, String)>,
    /// Normalize these numeric columns
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    scale: Vec<String>,
    /// standard, range or quantile [default: standard]
    #[arg(long, value_name = "METHOD", requires = "scale", value_parser = parsed::<ScaleMethod>)]
    scale_method: Option<ScaleMethod>,
    /// The value that replaces nulls and NaN after scaling
    #[arg(long, value_name = "NUMBER", requires = "scale", allow_negative_numbers = true)]
    scale_fill: Option<f32>,
    /// Sample rows in proportion to the weights in this column
    #[arg(long, value_name = "PATH", group = "draws")]
    weighted: Option<String>,
    /// Sample rows so that each value of these columns is equally likely
    #[arg(long, value_name = "PATHS", value_delimiter = ',', group = "draws")]
    balanced: Vec<String>,
    /// The number of rows sampled per epoch
    #[arg(long, value_name = "N", requires = "draws")]
    rows: Option<u64>,
    /// Drop these columns
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    drop: Vec<String>,
    /// Save the fitted preprocessing steps as JSON
    #[arg(long, value_name = "FILE")]
    save_preparation: Option<PathBuf>,
    #[cfg(feature = "text")]
    #[command(flatten)]
    pub text: super::text_flags::TextFlags,
}

/// Applies `step` if its flag has any values.
fn listed<T: Clone>(
    data: Dataset,
    flag: &[T],
    step: impl FnOnce(&Dataset, Vec<T>) -> Result<Dataset>,
) -> Result<Dataset> {
    if flag.is_empty() { Ok(data) } else { step(&data, flag.to_vec()) }
}

impl StepFlags {
    /// `table_at` returns the builder of a `--join` table.
    pub fn apply(
        &self,
        mut data: Dataset,
        table_at: impl Fn(&Path) -> Result<DatasetBuilder>,
        missing: Option<Missing>,
        seed: u64,
    ) -> Result<Dataset> {
        if let Some(path) = &self.prepare {
            let text = std::fs::read_to_string(path).map_err(crate::Error::from);
            let read = text.and_then(|text| Preparation::from_json(&text, []));
            data = read.map_err(|error| error.in_file(path.display()))?.apply_to(&data)?;
        }
        data = self.timed(data)?;
        if let Some(steps) = self.extend {
            data = data.extend(steps)?;
        }
        data = self.joined(data, table_at, missing)?;
        data = listed(data, &self.fill_forward, |data, paths| data.fill_forward(paths, self.fill_limit))?;
        #[cfg(feature = "text")]
        {
            data = self.text.apply(data)?;
        }
        data = listed(data, &self.calendar, |data, features| data.calendar(features))?;
        for (name, expression) in &self.compute {
            data = data.compute([(name.trim(), expression)])?;
        }
        if let Some(name) = &self.number {
            data = data.number(name)?;
        }
        for condition in &self.conditions {
            data = data.filter(condition)?;
        }
        if let Some((start, stop)) = self.take {
            data = data.take(&Index::Slice { start: Some(start), stop: Some(stop), step: 1 })?;
        }
        data = self.chosen_part(data, seed)?;
        for (name, paths) in &self.stack {
            let (name, dtype) =
                name.rsplit_once(':').map_or((&name[..], Ok(DType::Float32)), |(name, dtype)| (name, dtype.parse()));
            data = data.stack(name, paths.split(','), dtype?)?;
        }
        let scale = given(Scale::new(self.scale_method.unwrap_or_default()), self.scale_fill, Scale::fill);
        data = listed(data, &self.scale, |data, paths| data.scale(paths, &scale))?;
        if let Some(path) = &self.weighted {
            data = data.weighted(path.as_str(), self.rows)?;
        }
        data = listed(data, &self.balanced, |data, paths| data.balanced(paths, self.rows))?;
        data = listed(data, &self.drop, |data, paths| data.drop(paths))?;
        if let Some(path) = &self.save_preparation {
            let saved = std::fs::write(path, data.preparation()?.to_json()?);
            saved.map_err(|cause| crate::Error::from(cause).in_file(path.display()))?;
        }
        Ok(data)
    }

    fn timed(&self, data: Dataset) -> Result<Dataset> {
        let (Some(paths), Some(start), Some(every)) = (&self.with_time, &self.start, self.interval) else {
            return Ok(data);
        };
        match paths.split_once('=') {
            Some((name, wide)) => {
                data.stack(name, wide.split(','), DType::Float32)?.with_time([name], start, every, &self.time_name)
            }
            None => data.with_time(paths.split(','), start, every, &self.time_name),
        }
    }

    fn joined(
        &self,
        mut data: Dataset,
        table_at: impl Fn(&Path) -> Result<DatasetBuilder>,
        missing: Option<Missing>,
    ) -> Result<Dataset> {
        for (index, (keys, source)) in self.join.iter().enumerate() {
            let table = given(table_at(source)?, self.join_format, |table, format| table.format(format)).open()?;
            let keys = keys.split_terminator(',');
            data = match self.as_of.as_deref().filter(|_| index + 1 == self.join.len()) {
                Some(time) => {
                    let as_of = self.within.iter().try_fold(AsOf::new(time), |as_of, text| as_of.within_text(text))?;
                    data.join_as_of(&table, keys, &given(as_of, missing, AsOf::missing))?
                }
                None => data.join(&table, keys, missing.unwrap_or_default())?,
            };
        }
        Ok(data)
    }

    fn chosen_part(&self, data: Dataset, seed: u64) -> Result<Dataset> {
        let options = given(SplitOptions::new(seed), self.by.clone(), SplitOptions::by);
        let options = given(options, self.stratify.clone(), SplitOptions::stratify);
        let parts: Vec<Dataset> = match (self.split_fraction, self.folds) {
            (Some(fraction), _) => <[_; 2]>::from(data.split_with(fraction, &options)?).into(),
            (_, Some(count)) => match data.folds(count, &options)?.into_iter().nth(self.fold) {
                Some(sides) => <[_; 2]>::from(sides).into(),
                None => bail!(Value, "--fold counts from 0 and there are {count} folds, but found {}", self.fold),
            },
            _ if self.split_time.is_empty() => vec![data],
            _ => data.split_time(self.split_time.clone())?,
        };
        match parts.get(self.part) {
            Some(part) => Ok(part.clone()),
            None => bail!(Value, "--part counts from 0 and there are {} parts, but found {}", parts.len(), self.part),
        }
    }
}

fn rows(text: &str) -> Result<(i64, i64), String> {
    let (start, end) = text.split_once("..").ok_or("expected START..END, such as 0..1000")?;
    Ok((parsed(start)?, parsed(end)?))
}

fn cut(text: &str) -> Result<Cut, String> {
    if let Some(steps) = text.strip_prefix("last=") {
        return parsed(steps).map(Cut::Last);
    }
    Ok(parsed(text).map(Cut::Integer).or_else(|_| parsed(text).map(Cut::Share)).unwrap_or_else(|_| text.into()))
}

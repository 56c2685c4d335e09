//! Adds the columns of a small table to the rows that match it, by key or as of a time.

mod as_of;
mod key;

use std::sync::{Arc, OnceLock};

use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

pub use self::as_of::AsOf;
use self::as_of::{AsOfNode, TimeIndex, TimeMatcher};
use self::key::JoinKey;
use super::{BoundStep, Step};
use crate::column::{ColumnPath, Names, prune};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::expression::is_instant;
use crate::dataset::fixed_width::take_values;
use crate::dataset::info::{DatasetInfo, into_paths};
use crate::dataset::items::{WhichLists, by_item};
use crate::dataset::keys::{describe_key, only_dictionary};
use crate::dataset::memo::once;
use crate::dataset::nested::{column, leaf_paths, lifted, lifted_at};
use crate::dataset::numbering::{NONE, Numbering};
use crate::dataset::scan::locate;
use crate::error::{Error, Result, bail, error};
use crate::source::{Missing, Sizing, total_bytes};

impl Dataset {
    /// Adds the columns of `other` to the rows with the same keys. `other` must fit in memory and have unique keys.
    ///
    /// A list of keys is looked up item by item, and produces lists. With [`Missing::Null`], a key that `other` lacks
    /// produces nulls. An encoded key is matched by value.
    ///
    /// ```
    /// use sheaf::{Dataset, Missing};
    ///
    /// let stores = Dataset::builder("data/sales.parquet").group_by(["store"]).static_columns(["region"]).open()?;
    /// let sales = Dataset::open("data/sales.parquet")?.select(["store", "sales"])?;
    /// let sales = sales.join(&stores.select(["store", "region"])?, ["store"], Missing::Error)?;
    /// assert!(!sales.filter("region = 'north'")?.is_empty()?);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn join(
        &self,
        other: &Self,
        on: impl IntoIterator<Item = impl Into<ColumnPath>>,
        missing: Missing,
    ) -> Result<Self> {
        let on = self.to_read(&into_paths(on), "join's on")?;
        self.joined(other, Join { on, missing, as_of: None })
    }

    /// Adds the columns of the latest row of `other` that has the same keys and is at or before each time.
    ///
    /// Neither dataset needs to be sorted, and `on` may be empty. Of several rows with one time, the last is taken.
    ///
    /// ```
    /// use sheaf::{AsOf, Dataset};
    ///
    /// let sales = Dataset::open("data/sales.parquet")?;
    /// let prices = sales.filter("day = '2024-06-01'")?.select(["store", "day", "price"])?;
    /// let week = AsOf::new("day").within("6d".parse::<sheaf::Every>()?);
    /// let joined = sales.select(["store", "day"])?.join_as_of(&prices, ["store"], &week)?;
    /// assert_eq!(joined.filter("price IS NOT NULL AND (day < '2024-06-01' OR day > '2024-06-07')")?.len()?, 0);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn join_as_of(
        &self,
        other: &Self,
        on: impl IntoIterator<Item = impl Into<ColumnPath>>,
        as_of: &AsOf,
    ) -> Result<Self> {
        let on = self.to_read(&into_paths(on), "join's on")?;
        let Ok([time]) = <[Names; 1]>::try_from(self.to_read(std::slice::from_ref(&as_of.time), "join's as_of")?)
        else {
            bail!(Value, "as_of is one column, but '{}' matches several", as_of.time)
        };
        let matching = AsOfNode::new(self, other, time.clone(), as_of.within);
        let matching = matching.map_err(|error| error.in_column(time.join(".")))?;
        self.joined(other, Join { on, missing: as_of.missing, as_of: Some(matching) })
    }

    fn joined(&self, other: &Self, node: Join) -> Result<Self> {
        if node.matches_times_of(self) && (self.ends_at_a_cut() || self.has_history()) {
            other.check_unscaled_for_join_by_time()?;
        }
        Self::new(node, vec![self.clone(), other.clone()])
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Join {
    pub on: Vec<Names>,
    pub missing: Missing,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub as_of: Option<AsOfNode>,
}

impl Join {
    /// Whether the other dataset's rows are looked up by the time of `series`.
    pub(in crate::dataset) fn matches_times_of(&self, series: &Dataset) -> bool {
        let time = series.info().series.as_ref().and_then(|series| series.time.as_ref());
        self.as_of.is_some() || time.is_some_and(|time| self.on.contains(time))
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        let as_of = self.as_of.as_ref().map(|AsOfNode { time, within, .. }| {
            let within = within.map(|within| format!(", within={within}")).unwrap_or_default();
            format!(", as_of='{}'{within}", time.join("."))
        });
        format!("join(on={}{})", listed(&self.on), as_of.unwrap_or_default())
    }

    /// The keys, and then the time of an as-of join.
    pub(in crate::dataset) fn matched_paths(&self) -> impl Iterator<Item = &Names> {
        self.on.iter().chain(self.as_of.iter().map(|as_of| &as_of.time))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let [data, other] = inputs else { bail!(Value, "join needs a table") };
        let on = self.on.clone();
        data.check_has(self.matched_paths(), "join")?;
        match &self.as_of {
            None if on.is_empty() => bail!(Value, "join needs at least one key in on"),
            Some(as_of) if on.contains(&as_of.time) => {
                bail!(Value, "'{}' is the time of as_of, so leave it out of on", as_of.time.join("."))
            }
            _ => {}
        }
        let matcher =
            |node: &AsOfNode| TimeMatcher::new(data, other, node).map_err(|error| error.in_column(node.time.join(".")));
        let as_of = self.as_of.as_ref().map(matcher).transpose()?;
        let keys =
            on.iter().map(|path| JoinKey::new(data, other, path).map_err(|error| error.in_column(path.join("."))));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut leaves = leaf_paths(other.info().schema.fields());
        leaves.retain(|leaf| keys.iter().chain(as_of.iter().map(|as_of| &as_of.key)).all(|key| key.theirs != *leaf));
        let added = prune(&other.info().schema, &leaves);
        if added.fields().is_empty() {
            bail!(Value, "join would add nothing, since the other dataset has only the keys");
        }
        added.fields().iter().try_for_each(|field| data.check_is_free(field.name(), "join"))?;
        let types: Vec<DataType> =
            self.matched_paths().map(|path| lifted_at(data.info().schema.fields(), path).data_type().clone()).collect();
        let around = |field: &FieldRef| Arc::new(WhichLists::All.around(&types.iter().collect::<Vec<_>>(), field));
        let is_by_text = as_of.is_none() && matches!(&keys[..], [only] if only.data_type.is_string());
        let join = JoinStep {
            growth: added.fields().iter().map(|_| OnceLock::new()).collect(),
            data: data.clone(),
            other: other.clone(),
            made: added.fields().iter().map(around).collect(),
            columns: added.fields().iter().map(|_| OnceLock::new()).collect(),
            index: OnceLock::new(),
            added,
            on,
            keys,
            as_of,
            missing: self.missing,
            description: self.describe(),
        };
        let (mut info, bound) = data.bind_step(Arc::new(join), |bound| bound.takes_dictionaries = is_by_text)?;
        info.vocabularies.extend(other.info().vocabularies.iter().filter(|(path, _)| leaves.contains(path)).cloned());
        Ok((info, bound))
    }
}

struct JoinStep {
    data: Dataset,
    other: Dataset,
    on: Vec<Names>,
    keys: Vec<JoinKey>,
    as_of: Option<TimeMatcher>,
    missing: Missing,
    description: String,
    /// The other dataset's columns except the keys, and the same columns wrapped in the keys' lists.
    added: SchemaRef,
    made: Vec<FieldRef>,
    index: OnceLock<JoinIndex>,
    /// Each column of `added`, loaded on first use.
    columns: Vec<OnceLock<ArrayRef>>,
    growth: Vec<OnceLock<f64>>,
}

/// The other dataset's rows by key.
struct JoinIndex {
    numbering: Numbering,
    rows: RowsOfKeys,
    /// Whether one of its keys has no code in our vocabulary.
    has_lost_keys: bool,
    /// For each of our keys, whether its dates in text have the day first. One chunk may not show that.
    days_first: Vec<Option<bool>>,
}

/// Indexed by the number of a key.
enum RowsOfKeys {
    Unique(Vec<u32>),
    Timed(TimeIndex),
}

fn has_null_at(columns: &[ArrayRef]) -> impl Fn(usize) -> bool + use<> {
    let nulls: Vec<_> = columns.iter().filter_map(|column| column.logical_nulls()).collect();
    move |row| nulls.iter().any(|nulls| nulls.is_null(row))
}

impl JoinStep {
    /// Reads each column of `schema` from the other dataset, as one array.
    fn read(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let table = self.other.own_table()?;
        let rows = self.other.row_count()?;
        if rows >= u32::MAX.into() {
            bail!(Limit, "the other dataset of a join has {rows} rows, and the limit is {}", u32::MAX - 1);
        }
        Ok(concat_batches(schema, &table.read((rows > 0).then_some(0..rows).as_slice(), schema)?)?)
    }

    /// One column of the other dataset.
    fn read_key(&self, key: &JoinKey) -> Result<ArrayRef> {
        column(&self.read(&prune(&self.other.info().schema, std::slice::from_ref(&key.theirs)))?, &key.theirs)
    }

    fn index(&self) -> Result<&JoinIndex> {
        once(&self.index, || {
            let stored = self.keys.iter().map(|key| self.read_key(key)).collect::<Result<Vec<_>>>()?;
            let table = self.other.table()?;
            let located =
                |key: &JoinKey, error: Error| locate(&*table, error.in_column(key.theirs.join(".")), |row| row);
            let translate = |(key, values): (&JoinKey, _)| key.translate(values).map_err(|error| located(key, error));
            let keys = self.keys.iter().zip(&stored).map(translate).collect::<Result<Vec<_>>>()?;
            let is_lost = |(ours, theirs): (&ArrayRef, &ArrayRef)| ours.null_count() > theirs.logical_null_count();
            let mut numbering = Numbering::default();
            let numbers = numbering.number_rows(&keys, self.other.row_count()? as usize)?;
            let rows = match &self.as_of {
                Some(as_of) => {
                    let sorted = as_of.sort(&numbers, numbering.len().max(1), &self.read_key(&as_of.key)?);
                    RowsOfKeys::Timed(sorted.map_err(|error| located(&as_of.key, error))?)
                }
                None => RowsOfKeys::Unique(self.unique_rows(&numbers, &keys, &stored)?),
            };
            let day_first = |(path, key): (&Names, &JoinKey)| {
                let is_text = lifted_at(self.data.info().schema.fields(), path).data_type().is_string();
                if is_text && is_instant(&key.data_type) { self.data.has_days_first(path) } else { Ok(None) }
            };
            let days_first = self.on.iter().zip(&self.keys).map(day_first).collect::<Result<_>>()?;
            Ok(JoinIndex { numbering, rows, has_lost_keys: keys.iter().zip(&stored).any(is_lost), days_first })
        })
    }

    /// The row of each key number. A repeated key is an error, unless it contains a null and so never matches.
    fn unique_rows(&self, numbers: &[u32], keys: &[ArrayRef], stored: &[ArrayRef]) -> Result<Vec<u32>> {
        let mut rows = Vec::new();
        let has_null = has_null_at(keys);
        for (row, &number) in numbers.iter().enumerate() {
            match rows.get(number as usize) {
                None => rows.push(row as u32),
                Some(_) if has_null(row) => {}
                Some(_) => {
                    let key = describe_key(&self.on, stored, row);
                    let error = error!(
                        Value,
                        "the other dataset of a join has each key once, but {key} comes again; filter or group it first"
                    );
                    return Err(self.other.table()?.locate(row as u64, error.in_column(self.keys[0].theirs.join("."))));
                }
            }
        }
        Ok(rows)
    }

    /// The columns of `added` at these indices. Any that are not loaded yet are read together.
    fn columns(&self, wanted: &[usize]) -> Result<Vec<&ArrayRef>> {
        let mut unloaded: Vec<usize> = wanted.iter().copied().filter(|&at| self.columns[at].get().is_none()).collect();
        if !unloaded.is_empty() {
            unloaded.sort_unstable();
            let read = self.read(&Arc::new(self.added.project(&unloaded)?))?;
            unloaded.iter().zip(read.columns()).for_each(|(&at, values)| _ = self.columns[at].set(values.clone()));
        }
        Ok(wanted.iter().filter_map(|&at| self.columns[at].get()).collect())
    }

    /// The number of each of our keys in the index, or null if the other dataset lacks it.
    fn key_numbers(&self, ours: &[ArrayRef]) -> Result<UInt32Array> {
        let JoinIndex { numbering, has_lost_keys, days_first, .. } = self.index()?;
        let keys = self.keys.iter().enumerate().map(|(at, key)| {
            key.conform(&ours[at], days_first[at]).map_err(|error| error.in_column(self.on[at].join(".")))
        });
        let keys = if only_dictionary(ours).is_some() { ours.to_vec() } else { keys.collect::<Result<Vec<_>>>()? };
        let mut found = numbering.find_rows(&keys, keys[0].len())?;
        for nulls in keys.iter().filter_map(|key| key.logical_nulls()) {
            (!nulls.inner()).set_indices().for_each(|row| found[row] = NONE);
        }
        if !found.contains(&NONE) {
            return Ok(found.into());
        }
        let valid = BooleanBuffer::collect_bool(found.len(), |row| found[row] != NONE);
        for row in (!&valid).set_indices().filter(|_| *has_lost_keys) {
            if let Some(at) = self.keys.iter().zip(&keys).position(|(key, ours)| key.hides_value(ours, row)) {
                let error = error!(
                    Value,
                    "a vocabulary's unknown or hashed code does not tell which row to join; join before encoding"
                );
                return Err(error.in_column(self.on[at].join(".")).at_row(row as u64));
            }
        }
        if let (Some(row), Missing::Error) = ((!&valid).set_indices().next(), self.missing) {
            let coded = if self.keys.iter().any(|key| key.codings[0].is_some()) { "the code " } else { "" };
            let key = describe_key(&self.on, ours, row);
            let error = error!(
                Value,
                "the other dataset of a join has no row for {coded}{key}; missing='null' gives nulls there"
            );
            return Err(error.in_column(self.on[0].join(".")).at_row(row as u64));
        }
        found.iter_mut().filter(|number| **number == NONE).for_each(|number| *number = 0);
        Ok(UInt32Array::new(found.into(), Some(valid.into())))
    }

    /// The columns of `added` at the positions `wanted`, for some of the other dataset's rows.
    fn take(&self, wanted: &[usize], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
        self.columns(wanted)?.into_iter().map(|values| take_values(values, rows)).collect()
    }

    /// Looks the keys up first, so that the key of a series is hashed once and not for each time step.
    fn apply_as_of(
        &self,
        (as_of, index): (&TimeMatcher, &TimeIndex),
        rows: &RecordBatch,
        keys: &[ArrayRef],
        (wanted, made): (&[usize], &[FieldRef]),
    ) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::new();
        if !keys.is_empty() {
            let types: Vec<&DataType> = keys.iter().map(|key| key.data_type()).collect();
            let numbers = WhichLists::All.around(&types, &Field::new("key", DataType::UInt32, true));
            columns = by_item(WhichLists::All, (&self.on, keys), &[numbers.into()], &|keys| {
                Ok(vec![Arc::new(self.key_numbers(keys)?)])
            })?;
        }
        columns.push(lifted(rows, &as_of.path)?);
        let paths = Vec::from_iter(self.on.iter().take(1).chain([&as_of.path]).cloned());
        by_item(WhichLists::All, (&paths, &columns), made, &|columns| {
            let (times, numbers) = columns.split_last().expect("the time is among them");
            let in_column = |error: Error| error.in_column(as_of.path.join("."));
            let found =
                as_of.find(index, numbers.first().map(|numbers| numbers.as_primitive()), times).map_err(in_column)?;
            if let (Missing::Error, Some(nulls)) = (self.missing, found.nulls())
                && let Some(row) = (!nulls.inner()).set_indices().next()
            {
                let time = describe_key(std::slice::from_ref(&as_of.path), std::slice::from_ref(times), row);
                let error = error!(
                    Value,
                    "the other dataset of a join has no row as of {time}; missing='null' gives nulls there"
                );
                return Err(in_column(error).at_row(row as u64));
            }
            self.take(wanted, &found)
        })
    }
}

impl Step for JoinStep {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn reads(&self) -> Vec<ColumnPath> {
        self.on.iter().chain(self.as_of.iter().map(|as_of| &as_of.path)).cloned().map(Into::into).collect()
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(self.made.iter().map(|field| field.as_ref().clone()).collect())
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.apply_some(rows, &(0..self.made.len()).collect::<Vec<_>>())
    }

    fn apply_some(&self, rows: &RecordBatch, wanted: &[usize]) -> Result<Vec<ArrayRef>> {
        let keys = self.on.iter().map(|path| lifted(rows, path)).collect::<Result<Vec<_>>>()?;
        let made: Vec<FieldRef> = wanted.iter().map(|&at| self.made[at].clone()).collect();
        let row_of_key = match (&self.index()?.rows, &self.as_of) {
            (RowsOfKeys::Unique(row_of_key), _) => row_of_key,
            (RowsOfKeys::Timed(index), as_of) => {
                let as_of = as_of.as_ref().expect("only an as-of join sorts by time");
                return self.apply_as_of((as_of, index), rows, &keys, (wanted, &made));
            }
        };
        by_item(WhichLists::All, (&self.on, &keys), &made, &|keys| {
            let numbers = self.key_numbers(keys)?;
            // Only repeated null keys make the numbers differ from the rows.
            match row_of_key.last().is_none_or(|&last| last as usize + 1 == row_of_key.len()) {
                true => self.take(wanted, &numbers),
                false => self.take(wanted, &numbers.unary(|number| row_of_key[number as usize])),
            }
        })
    }

    fn prepare(&self, wanted: &[usize]) -> Result<()> {
        self.index()?;
        self.columns(wanted).map(drop)
    }

    /// Assumes that the column has the same size relative to the keys as in the other dataset.
    fn growth(&self, made: usize) -> Result<f64> {
        let table = self.other.own_table()?;
        let bytes = |paths: &[Names]| {
            table.sections_by(&prune(table.schema(), paths), Sizing::FOR_PIECES).map(|all| total_bytes(&all))
        };
        // An as-of join has a value for each time, while a series stores its keys only once.
        let keys: Vec<Names> = match &self.as_of {
            Some(as_of) => vec![as_of.key.theirs.clone()],
            None => self.keys.iter().map(|key| key.theirs.clone()).collect(),
        };
        let measure =
            || Ok(bytes(&[vec![self.added.field(made).name().clone()]])? as f64 / bytes(&keys)?.max(1) as f64);
        once(&self.growth[made], measure).copied()
    }

    fn is_itemwise(&self) -> bool {
        true
    }
}

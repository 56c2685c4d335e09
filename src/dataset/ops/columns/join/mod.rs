//! Adds the columns of a small table to the rows that have its keys.

mod key;

use std::sync::{Arc, OnceLock};

use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use self::key::JoinKey;
use super::{BoundStep, Step};
use crate::column::{ColumnPath, Names, prune};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::fixed_width::take_values;
use crate::dataset::info::{DatasetInfo, into_paths};
use crate::dataset::items::{WhichLists, by_item};
use crate::dataset::keys::{describe_key, only_dictionary};
use crate::dataset::memo::once;
use crate::dataset::nested::{column, leaf_paths, lifted, lifted_at};
use crate::dataset::numbering::{NONE, Numbering};
use crate::dataset::scan::locate;
use crate::error::{Result, bail, error};
use crate::source::{Missing, Sizing, total_bytes};

impl Dataset {
    /// Adds the columns of `other`, which fits in memory and has each key once, to the rows with the same keys.
    ///
    /// A key in a list is looked up item by item, and gives lists. With [`Missing::Null`], a key that `other` lacks
    /// gives nulls. A key that has a vocabulary is matched by its values.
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
        Self::new(Join { on, missing }, vec![self.clone(), other.clone()])
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Join {
    pub on: Vec<Names>,
    pub missing: Missing,
}

impl Join {
    pub(in crate::dataset) fn describe(&self) -> String {
        format!("join(on={})", listed(&self.on))
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let ([data, other], Self { on, missing }) = (inputs, self.clone()) else { bail!(Value, "join needs a table") };
        data.check_has(&on, "join")?;
        if on.is_empty() {
            bail!(Value, "join needs at least one key in on");
        }
        let keys =
            on.iter().map(|path| JoinKey::new(data, other, path).map_err(|error| error.in_column(path.join("."))));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut leaves = leaf_paths(other.info().schema.fields());
        leaves.retain(|leaf| keys.iter().all(|key| key.theirs != *leaf));
        let added = prune(&other.info().schema, &leaves);
        if added.fields().is_empty() {
            bail!(Value, "join would add nothing, since the other dataset has only the keys");
        }
        added.fields().iter().try_for_each(|field| data.check_is_free(field.name(), "join"))?;
        let types: Vec<DataType> =
            on.iter().map(|path| lifted_at(data.info().schema.fields(), path).data_type().clone()).collect();
        let around = |field: &FieldRef| Arc::new(WhichLists::All.around(&types.iter().collect::<Vec<_>>(), field));
        let is_by_text = matches!(&keys[..], [only] if only.data_type.is_string());
        let join = JoinStep {
            growth: added.fields().iter().map(|_| OnceLock::new()).collect(),
            other: other.clone(),
            made: added.fields().iter().map(around).collect(),
            columns: added.fields().iter().map(|_| OnceLock::new()).collect(),
            index: OnceLock::new(),
            added,
            on,
            keys,
            missing,
        };
        let (mut info, bound) = data.bind_step(Arc::new(join), |bound| bound.takes_dictionaries = is_by_text)?;
        info.vocabularies.extend(other.info().vocabularies.iter().filter(|(path, _)| leaves.contains(path)).cloned());
        Ok((info, bound))
    }
}

struct JoinStep {
    other: Dataset,
    on: Vec<Names>,
    keys: Vec<JoinKey>,
    missing: Missing,
    /// The other dataset's columns but the keys, and the same inside the keys' lists.
    added: SchemaRef,
    made: Vec<FieldRef>,
    /// The other's keys, and the row of each.
    /// The numbers of its keys, the row of each, and whether a key was lost to a vocabulary.
    index: OnceLock<(Numbering, Vec<u32>, bool)>,
    /// Each of `added`, once it is wanted.
    columns: Vec<OnceLock<ArrayRef>>,
    growth: Vec<OnceLock<f64>>,
}

fn has_null_at(columns: &[ArrayRef]) -> impl Fn(usize) -> bool + use<> {
    let nulls: Vec<_> = columns.iter().filter_map(|column| column.logical_nulls()).collect();
    move |row| nulls.iter().any(|nulls| nulls.is_null(row))
}

impl JoinStep {
    /// Each column of `schema` in the other dataset, as one array.
    fn read(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let table = self.other.own_table()?;
        let rows = self.other.row_count()?;
        if rows >= u32::MAX.into() {
            bail!(Limit, "the other dataset of a join has {rows} rows, and the limit is {}", u32::MAX - 1);
        }
        Ok(concat_batches(schema, &table.read((rows > 0).then_some(0..rows).as_slice(), schema)?)?)
    }

    fn index(&self) -> Result<&(Numbering, Vec<u32>, bool)> {
        once(&self.index, || {
            let read = |key: &JoinKey| {
                column(&self.read(&prune(&self.other.info().schema, std::slice::from_ref(&key.theirs)))?, &key.theirs)
            };
            let stored = self.keys.iter().map(read).collect::<Result<Vec<_>>>()?;
            let table = self.other.table()?;
            let translate = |(key, values): (&JoinKey, _)| {
                key.translate(values).map_err(|error| locate(&*table, error.in_column(key.theirs.join(".")), |row| row))
            };
            let keys = self.keys.iter().zip(&stored).map(translate).collect::<Result<Vec<_>>>()?;
            let mut numbering = Numbering::default();
            let mut rows = Vec::new();
            let has_null = has_null_at(&keys);
            for (row, number) in numbering.number_rows(&keys, keys[0].len())?.into_iter().enumerate() {
                match rows.get(number as usize) {
                    None => rows.push(row as u32),
                    Some(_) if has_null(row) => {}
                    Some(_) => {
                        let key = describe_key(&self.on, &stored, row);
                        let error = error!(
                            Value,
                            "the other dataset of a join has each key once, but {key} comes again; filter or group it first"
                        );
                        return Err(table.locate(row as u64, error.in_column(self.keys[0].theirs.join("."))));
                    }
                }
            }
            let is_lost = |(ours, theirs): (&ArrayRef, &ArrayRef)| ours.null_count() > theirs.logical_null_count();
            Ok((numbering, rows, keys.iter().zip(&stored).any(is_lost)))
        })
    }

    /// The columns of `added` at these positions. Those that have not been read are read together.
    fn columns(&self, wanted: &[usize]) -> Result<Vec<&ArrayRef>> {
        let mut lacking: Vec<usize> = wanted.iter().copied().filter(|&at| self.columns[at].get().is_none()).collect();
        if !lacking.is_empty() {
            lacking.sort_unstable();
            let read = self.read(&Arc::new(self.added.project(&lacking)?))?;
            lacking.iter().zip(read.columns()).for_each(|(&at, values)| _ = self.columns[at].set(values.clone()));
        }
        Ok(wanted.iter().filter_map(|&at| self.columns[at].get()).collect())
    }

    /// The other dataset's row for each of ours.
    fn rows(&self, ours: &[ArrayRef]) -> Result<UInt32Array> {
        let keys = ours.iter().zip(&self.keys).zip(&self.on);
        let keys =
            keys.map(|((values, key), path)| key.conform(values).map_err(|error| error.in_column(path.join("."))));
        let keys = if only_dictionary(ours).is_some() { ours.to_vec() } else { keys.collect::<Result<Vec<_>>>()? };
        let (numbering, rows, has_lost_keys) = self.index()?;
        let mut found = numbering.find_rows(&keys, keys[0].len())?;
        for nulls in keys.iter().filter_map(|key| key.logical_nulls()) {
            (!nulls.inner()).set_indices().for_each(|row| found[row] = NONE);
        }
        let is_whole = !found.contains(&NONE);
        // Only repeated null keys make the numbers differ from the rows.
        if is_whole && rows.last().is_none_or(|&last| last as usize + 1 == rows.len()) {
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
        found.iter_mut().for_each(|number| *number = rows.get(*number as usize).copied().unwrap_or(0));
        Ok(UInt32Array::new(found.into(), (!is_whole).then(|| valid.into())))
    }
}

impl Step for JoinStep {
    fn describe(&self) -> String {
        format!("join(on={})", listed(&self.on))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        self.on.iter().cloned().map(Into::into).collect()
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
        by_item(WhichLists::All, (&self.on, &keys), &made, &|keys| {
            let rows = self.rows(keys)?;
            self.columns(wanted)?.into_iter().map(|values| take_values(values, &rows)).collect()
        })
    }

    fn prepare(&self, wanted: &[usize]) -> Result<()> {
        self.index()?;
        self.columns(wanted).map(drop)
    }

    /// As large, beside its keys, as it is in the other dataset.
    fn growth(&self, made: usize) -> Result<f64> {
        let table = self.other.own_table()?;
        let bytes = |paths: &[Names]| {
            table.sections_by(&prune(table.schema(), paths), Sizing::FOR_PIECES).map(|all| total_bytes(&all))
        };
        let keys: Vec<Names> = self.keys.iter().map(|key| key.theirs.clone()).collect();
        let measure =
            || Ok(bytes(&[vec![self.added.field(made).name().clone()]])? as f64 / bytes(&keys)?.max(1) as f64);
        once(&self.growth[made], measure).copied()
    }

    fn is_itemwise(&self) -> bool {
        true
    }
}

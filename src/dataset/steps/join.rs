//! Adds the columns of a small table to the rows that have its keys.

use std::sync::{Arc, OnceLock};

use arrow::compute::{cast, concat, take};
use arrow::datatypes::Int64Type;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, UInt32Array, new_empty_array};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};

use super::Step;
use crate::column::{ColumnPath, Names, field_at, innermost, prune};
use crate::dataset::Dataset;
use crate::dataset::description::{listed, spelled};
use crate::dataset::fingerprint::Fingerprint;
use crate::dataset::items::{Lists, by_item};
use crate::dataset::keys::{describe_key, for_each_block};
use crate::dataset::memo::once;
use crate::dataset::nested::{column, leaf_paths, lifted, lifted_at};
use crate::dataset::numbering::Numbering;
use crate::dataset::origin::Origin;
use crate::dataset::vocabulary::{Coding, Word};
use crate::error::{Result, bail, error};
use crate::source::{Missing, Table, conform_array, widen_fields};
use crate::source::{Sizing, total_bytes};
use crate::warning::Warnings;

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
        let on = self.to_read(&on.into_iter().map(Into::into).collect::<Vec<_>>(), "join's on")?;
        if on.is_empty() {
            bail!(Value, "join needs at least one key in on");
        }
        let keys = on.iter().map(|path| Key::new(self, other, path).map_err(|error| error.in_column(path.join("."))));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut leaves = leaf_paths(other.outline().schema.fields());
        leaves.retain(|leaf| keys.iter().all(|key| key.theirs != *leaf));
        let added = prune(&other.outline().schema, &leaves);
        if added.fields().is_empty() {
            bail!(Value, "join would add nothing, since the other dataset has only the keys");
        }
        added.fields().iter().try_for_each(|field| self.check_is_free(field.name(), "join"))?;
        let types: Vec<DataType> =
            on.iter().map(|path| lifted_at(self.outline().schema.fields(), path).data_type().clone()).collect();
        let around = |field: &FieldRef| Arc::new(Lists::All.around(&types.iter().collect::<Vec<_>>(), field));
        let join = Join {
            other: other.clone(),
            made: added.fields().iter().map(around).collect(),
            columns: added.fields().iter().map(|_| OnceLock::new()).collect(),
            index: OnceLock::new(),
            added,
            on,
            keys,
            missing,
        };
        let (mut outline, applied) = self.bind(join)?;
        outline
            .vocabularies
            .extend(other.outline().vocabularies.iter().filter(|(path, _)| leaves.contains(path)).cloned());
        let origin = Joined { applied: Arc::new(applied), other: other.clone() };
        Ok(Self::new(outline, origin, vec![self.clone()], Warnings::after([self.warnings(), other.warnings()])))
    }
}

/// One column of the key.
struct Key {
    /// Its path in the other dataset.
    theirs: Names,
    /// A type that holds the values of both.
    data_type: DataType,
    /// The vocabularies of ours and of theirs, whose codes need not mean the same.
    codings: [Option<Arc<Coding>>; 2],
}

impl Key {
    fn new(data: &Dataset, other: &Dataset, path: &Names) -> Result<Self> {
        // The field of a struct, or of the items of a list, is matched by its own name if the other has no such path.
        let names = [path.join("."), path[path.len() - 1].clone()].map(ColumnPath::from);
        let theirs =
            other.scalars(&names[..1], "join's on").or_else(|error| other.scalars(&names[1..], "").map_err(|_| error));
        let theirs =
            theirs.map_err(|error| error.reworded(|message| format!("in the other dataset, {message}")))?.remove(0);
        let ours = innermost(lifted_at(data.outline().schema.fields(), path).data_type()).clone();
        let own_type = field_at(other.outline().schema.fields(), &theirs).expect("the path is resolved").data_type();
        let coding = |of: &Dataset, path: &Names| of.outline().coding(path).cloned();
        let mut codings = [coding(data, path), coding(other, &theirs)];
        // The names of labels matter only where the other side has names.
        if ours.is_integer() && own_type.is_integer() {
            codings = codings.map(|coding| coding.filter(|coding| !coding.is_labels));
        }
        let data_type = match &codings {
            [Some(_), _] => DataType::Int64,
            [None, Some(_)] if ours.is_string() => DataType::LargeUtf8,
            [None, Some(_)] => DataType::Int64,
            [None, None] => {
                let [our_fields, their_fields] =
                    [&ours, own_type].map(|own| Fields::from(vec![Field::new("key", own.clone(), true)]));
                let unlike = |_| {
                    error!(
                        Type,
                        "join cannot match {ours} with the other dataset's {own_type}; spec= can make them agree"
                    )
                };
                widen_fields(&our_fields, &their_fields).map_err(unlike)?[0].data_type().clone()
            }
        };
        Ok(Self { theirs, data_type, codings })
    }

    /// The other dataset's keys as ours are spelled. One that we have no code for is null.
    fn translate(&self, keys: &ArrayRef) -> Result<ArrayRef> {
        if self.codings.iter().all(Option::is_none) {
            return conform_array(keys, &self.data_type, "");
        }
        let mut words: Vec<Option<Word>> = Vec::with_capacity(keys.len());
        match &self.codings[1] {
            Some(theirs) => {
                let (vocabulary, codes) = (theirs.vocabulary()?, cast(keys, &DataType::Int64)?);
                words.extend(codes.as_primitive::<Int64Type>().iter().map(|code| vocabulary.decode(code?).cloned()));
            }
            None => for_each_block(std::slice::from_ref(keys), keys.len(), &mut |block| {
                words.extend(block.iter().map(|key| Some(Word::of_key((*key)?, keys.data_type().is_string()))));
            })?,
        }
        let ours = self.codings[0].as_ref().map(|ours| ours.coder()).transpose()?;
        if self.data_type.is_string() {
            let text = |word: Option<Word>| if let Some(Word::Text(text)) = word { Some(text) } else { None };
            return Ok(Arc::new(words.into_iter().map(text).collect::<arrow_array::LargeStringArray>()));
        }
        let number = |word: &Option<Word>| match (word.as_ref()?, ours) {
            (word, Some(coder)) => coder.listed_word(word),
            (Word::Int(value), None) => i64::try_from(*value).ok(),
            (_, None) => None,
        };
        Ok(Arc::new(words.iter().map(number).collect::<Int64Array>()))
    }
}

struct Join {
    other: Dataset,
    on: Vec<Names>,
    keys: Vec<Key>,
    missing: Missing,
    /// The other dataset's columns but the keys, and the same inside the keys' lists.
    added: SchemaRef,
    made: Vec<FieldRef>,
    /// The other's keys, and the row of each.
    index: OnceLock<(Numbering, Vec<u32>)>,
    /// Each of `added`, once it is wanted.
    columns: Vec<OnceLock<ArrayRef>>,
}

fn has_null_at(columns: &[ArrayRef]) -> impl Fn(usize) -> bool + use<> {
    let nulls: Vec<_> = columns.iter().filter_map(|column| column.logical_nulls()).collect();
    move |row| nulls.iter().any(|nulls| nulls.is_null(row))
}

impl Join {
    /// All of what `path` names in the other dataset, as one array.
    fn read(&self, path: &[String], schema: &SchemaRef) -> Result<ArrayRef> {
        let (table, rows) = (self.other.own_table()?, self.other.row_count()?);
        if rows >= u32::MAX.into() {
            bail!(Limit, "the other dataset of a join has {rows} rows, and the limit is {}", u32::MAX - 1);
        }
        let chunks = table.read((rows > 0).then_some(0..rows).as_slice(), schema)?;
        let pieces = chunks.iter().map(|chunk| column(chunk, path)).collect::<Result<Vec<_>>>()?;
        let none = new_empty_array(field_at(schema.fields(), path).expect("the path is resolved").data_type());
        Ok(concat(&pieces.iter().chain([&none]).map(AsRef::as_ref).collect::<Vec<_>>())?)
    }

    fn index(&self) -> Result<&(Numbering, Vec<u32>)> {
        once(&self.index, || {
            let read = |key: &Key| {
                self.read(&key.theirs, &prune(&self.other.outline().schema, std::slice::from_ref(&key.theirs)))
            };
            let stored = self.keys.iter().map(read).collect::<Result<Vec<_>>>()?;
            let keys =
                self.keys.iter().zip(&stored).map(|(key, values)| key.translate(values)).collect::<Result<Vec<_>>>()?;
            let (mut numbering, mut rows, has_null) = (Numbering::default(), Vec::new(), has_null_at(&keys));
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
                        return Err(self
                            .other
                            .table()?
                            .locate(row as u64, error.in_column(self.keys[0].theirs.join("."))));
                    }
                }
            }
            Ok((numbering, rows))
        })
    }

    fn column(&self, at: usize) -> Result<&ArrayRef> {
        let name = std::slice::from_ref(self.added.field(at).name());
        once(&self.columns[at], || self.read(name, &prune(&self.added, &[name.to_vec()])))
    }

    /// The other dataset's row for each of ours.
    fn rows(&self, ours: &[ArrayRef]) -> Result<UInt32Array> {
        let keys = ours.iter().zip(&self.keys).map(|(values, key)| conform_array(values, &key.data_type, ""));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let (numbering, rows) = self.index()?;
        let has_null = has_null_at(&keys);
        let (mut found, mut lacking) = (Vec::with_capacity(keys[0].len()), Vec::new());
        numbering.find_rows(&keys, keys[0].len(), |_, number| {
            let number = number.filter(|_| !has_null(found.len()));
            if number.is_none() {
                lacking.push(found.len());
            }
            found.push(number.map_or(0, |number| rows[number as usize]));
        })?;
        if let (Some(&row), Missing::Error) = (lacking.first(), self.missing) {
            let coded = if self.keys.iter().any(|key| key.codings[0].is_some()) { "the code " } else { "" };
            let key = describe_key(&self.on, ours, row);
            let error = error!(
                Value,
                "the other dataset of a join has no row for {coded}{key}; missing='null' gives nulls there"
            );
            return Err(error.in_column(self.on[0].join(".")).at_row(row as u64));
        }
        let mut valid = arrow::array::BooleanBufferBuilder::new(found.len());
        valid.append_n(found.len(), true);
        for &row in &lacking {
            valid.set_bit(row, false);
        }
        Ok(UInt32Array::new(found.into(), (!lacking.is_empty()).then(|| valid.finish().into())))
    }
}

impl Step for Join {
    fn describe(&self) -> String {
        format!("join({}, on={})", self.other.lineage(), listed(&self.on))
    }

    fn fingerprint(&self) -> Option<String> {
        Some(format!("join {} {}", spelled(&self.on), self.missing == Missing::Null))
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
        by_item(Lists::All, (&self.on, &keys), &made, &|keys| {
            let rows = self.rows(keys)?;
            wanted.iter().map(|&at| Ok(take(self.column(at)?, &rows, None)?)).collect()
        })
    }

    fn prepare(&self, wanted: &[usize]) -> Result<()> {
        self.index()?;
        wanted.iter().try_for_each(|&at| self.column(at).map(drop))
    }

    /// As large, beside its keys, as it is in the other dataset.
    fn growth(&self, made: usize) -> Result<f64> {
        let table = self.other.own_table()?;
        let bytes = |paths: &[Names]| {
            table.sections_by(&prune(table.schema(), paths), Sizing::FOR_PORTIONS).map(|all| total_bytes(&all))
        };
        let keys: Vec<Names> = self.keys.iter().map(|key| key.theirs.clone()).collect();
        Ok(bytes(&[vec![self.added.field(made).name().clone()]])? as f64 / bytes(&keys)?.max(1) as f64)
    }

    fn is_itemwise(&self) -> bool {
        true
    }
}

/// The step, whose fingerprint and cache entries depend on the other dataset too.
struct Joined {
    applied: Arc<super::apply::Applied>,
    other: Dataset,
}

impl Origin for Joined {
    fn describe(&self) -> String {
        self.applied.describe()
    }

    fn identity(&self) -> Option<String> {
        self.applied.identity()
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        self.applied.fingerprint(own).with_step(&format!("with {:016x}", self.other.fingerprint().whole()))
    }

    fn stamp(&self) -> Option<u64> {
        self.other.stamp()
    }

    fn keeps_rows(&self) -> bool {
        true
    }

    fn table(&self, own: &Dataset) -> Result<Arc<dyn Table>> {
        self.applied.table(own)
    }

    fn source_of(&self, path: &[String]) -> Option<Names> {
        Origin::source_of(&self.applied, path)
    }
}

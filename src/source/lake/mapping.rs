//! Matches the columns that a file stores to those that the table declares, by field id or by name.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::take;
use arrow::datatypes::TimestampMicrosecondType;
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, StructArray, UInt32Array, make_array};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};

use super::snapshot::{FIELD_ID, STORED_NAMES, Snapshot, UNSUPPORTED_TYPE};
use crate::column::{Names, innermost, item_field, with_item};
use crate::error::{Result, bail, error};
use crate::source::formats::parquet::ParquetFile;
use crate::source::rows::reader::FileReader;
use crate::source::schema::conform::conform_array;
use crate::source::schema::size::array_bytes;
use crate::type_name::type_name;

/// Where each declared column comes from. Files with the same stored schema share a mapping.
pub(super) struct Mapping {
    stored: Fields,
    origins: Origins,
}

/// By the declared names of one struct's fields. A field that has no entry is null.
#[derive(Default)]
struct Origins(HashMap<String, Origin>);

enum Origin {
    /// `below` is for the fields of its struct, under any number of lists.
    Stored { name: String, below: Origins },
    /// One value for each file of the snapshot.
    Constant(ArrayRef),
}

/// What a declared scalar column is in one file.
pub(super) enum Located {
    Stored(Names),
    Constant(ArrayRef),
    Null,
}

impl Mapping {
    pub fn new(declared: &Fields, file: &ParquetFile, snapshot: &Snapshot) -> Result<Self> {
        let stored = file.schema().fields().clone();
        let origins = Matcher { snapshot, path: Vec::new() }.fields(declared, &stored)?;
        Ok(Self { stored, origins })
    }

    pub fn is_for(&self, file: &ParquetFile) -> bool {
        self.stored == *file.schema().fields()
    }

    /// What to read from the file for the `wanted` columns. Only its names and nesting are meaningful.
    pub fn stored_schema(&self, wanted: &Schema) -> Schema {
        Schema::new(self.origins.stored_fields(wanted.fields()))
    }

    /// The bytes per row of the `wanted` columns that are constant in the file.
    pub fn constant_bytes(&self, wanted: &Schema, file: usize) -> u64 {
        let bytes = |field: &FieldRef| match self.origins.0.get(field.name()) {
            Some(Origin::Constant(values)) => array_bytes(values, file..file + 1),
            _ => 0,
        };
        wanted.fields().iter().map(bytes).sum()
    }

    pub fn locate(&self, path: &[String], file: usize) -> Located {
        let mut origins = &self.origins;
        let mut stored = Names::new();
        for declared in path {
            match origins.0.get(declared) {
                Some(Origin::Stored { name, below }) => {
                    stored.push(name.clone());
                    origins = below;
                }
                Some(Origin::Constant(values)) if values.is_valid(file) => {
                    return Located::Constant(values.slice(file, 1));
                }
                _ => return Located::Null,
            }
        }
        Located::Stored(stored)
    }

    /// The `wanted` columns of a chunk of the file, under their declared names. The caller widens types and adds nulls.
    pub fn apply(&self, chunk: RecordBatch, wanted: &Schema, file: usize) -> Result<RecordBatch> {
        let rows = RecordBatchOptions::new().with_row_count(Some(chunk.num_rows()));
        let (fields, columns, _) = self.origins.apply(&chunk.into(), wanted.fields(), file)?.into_parts();
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &rows)?)
    }
}

impl Origins {
    fn stored_fields(&self, wanted: &Fields) -> Fields {
        let stored = |field: &FieldRef| {
            let Origin::Stored { name, below } = self.0.get(field.name())? else { return None };
            let data_type = match innermost(field.data_type()) {
                DataType::Struct(children) => DataType::Struct(below.stored_fields(children)),
                _ => DataType::Null,
            };
            Some(Field::new(name, data_type, true))
        };
        wanted.iter().filter_map(stored).collect()
    }

    fn apply(&self, stored: &StructArray, wanted: &Fields, file: usize) -> Result<StructArray> {
        let positions: HashMap<&String, usize> = stored.fields().iter().map(|field| field.name()).zip(0..).collect();
        let mut fields = Vec::with_capacity(wanted.len());
        let mut columns = Vec::with_capacity(wanted.len());
        for field in wanted {
            let (values, is_nullable) = match self.0.get(field.name()) {
                Some(Origin::Stored { name, below }) => {
                    let position = positions[name];
                    let values = below.apply_below(stored.column(position), field.data_type(), file)?;
                    (values, stored.fields()[position].is_nullable())
                }
                Some(Origin::Constant(values)) => {
                    (take(values, &UInt32Array::from_value(file as u32, stored.len()), None)?, true)
                }
                None => continue,
            };
            fields.push(Field::new(field.name(), values.data_type().clone(), is_nullable));
            columns.push(values);
        }
        Ok(StructArray::try_new_with_length(fields.into(), columns, stored.nulls().cloned(), stored.len())?)
    }

    fn apply_below(&self, stored: &ArrayRef, wanted: &DataType, file: usize) -> Result<ArrayRef> {
        let items = item_field(stored.data_type()).zip(item_field(wanted));
        Ok(match (stored.data_type(), wanted) {
            (DataType::Struct(_), DataType::Struct(fields)) => {
                Arc::new(self.apply(stored.as_struct(), fields, file)?)
            }
            // Spark's INT96 timestamps are in UTC and do not say so. A cast would convert them one by one.
            (DataType::Timestamp(TimeUnit::Microsecond, _), DataType::Timestamp(_, zone)) => {
                Arc::new(stored.as_primitive::<TimestampMicrosecondType>().clone().with_timezone_opt(zone.clone()))
            }
            // A filter can use a dictionary only if its entries have the declared type.
            (DataType::Dictionary(..), _) => {
                let dictionary = stored.as_any_dictionary();
                dictionary.with_values(conform_array(dictionary.values(), wanted, "")?)
            }
            (list, _)
                if matches!(innermost(wanted), DataType::Struct(_))
                    && let Some((item, wanted)) = items =>
            {
                let data = stored.to_data();
                let values = self.apply_below(&make_array(data.child_data()[0].clone()), wanted.data_type(), file)?;
                let item = Field::new(item.name(), values.data_type().clone(), item.is_nullable());
                let renamed = data.into_builder().data_type(with_item(list, item.into()));
                make_array(renamed.child_data(vec![values.to_data()]).build()?)
            }
            _ => stored.clone(),
        })
    }
}

struct Matcher<'a> {
    snapshot: &'a Snapshot,
    /// The declared path of the field that is being matched.
    path: Names,
}

impl Matcher<'_> {
    fn fields(&mut self, declared: &Fields, stored: &Fields) -> Result<Origins> {
        let by_id: HashMap<_, _> =
            stored.iter().filter_map(|field| Some((field.metadata().get(FIELD_ID)?, field))).collect();
        let by_name: HashMap<_, _> = stored.iter().map(|field| (field.name(), field)).collect();
        let ignores_case = self.snapshot.ignores_case;
        let named = |name: &String| {
            let in_any_case = || stored.iter().find(|field| ignores_case && field.name().eq_ignore_ascii_case(name));
            by_name.get(name).copied().or_else(in_any_case)
        };
        let find = |field: &Field| {
            let metadata = field.metadata();
            Ok(match (metadata.get(FIELD_ID), metadata.get(STORED_NAMES)) {
                _ if metadata.get(UNSUPPORTED_TYPE).is_some() => None,
                (Some(id), _) if !by_id.is_empty() => by_id.get(id).copied(),
                (_, Some(names)) => serde_json::from_str::<Names>(names).unwrap_or_default().iter().find_map(named),
                (_, None) => bail!(Value, "this file has no field ids, and the table has no name mapping"),
            })
        };
        let mut origins = Origins::default();
        for field in declared {
            self.insert(&mut origins, field, find(field)?)?;
        }
        Ok(origins)
    }

    fn insert(&mut self, origins: &mut Origins, declared: &Field, stored: Option<&FieldRef>) -> Result<()> {
        self.path.push(declared.name().clone());
        let origin = match stored {
            Some(stored) => {
                let below = self.below(declared.data_type(), stored.data_type())?;
                Some(Origin::Stored { name: stored.name().clone(), below })
            }
            None => {
                self.snapshot.logged.get(&self.path).and_then(|logged| logged.constant.clone()).map(Origin::Constant)
            }
        };
        origins.0.extend(origin.map(|origin| (declared.name().clone(), origin)));
        self.path.pop();
        Ok(())
    }

    fn below(&mut self, declared: &DataType, stored: &DataType) -> Result<Origins> {
        match (declared, stored, item_field(declared).zip(item_field(stored))) {
            (DataType::Struct(declared), DataType::Struct(stored), _) => self.fields(declared, stored),
            // Writers name a map's keys and values as they like, so those are matched by position.
            (_, DataType::Map(..), Some((declared, stored)))
                if let (DataType::Struct(declared), DataType::Struct(stored)) =
                    (declared.data_type(), stored.data_type()) =>
            {
                let mut origins = Origins::default();
                for field in declared {
                    self.insert(&mut origins, field, stored.get(usize::from(field.name() != "key")))?;
                }
                Ok(origins)
            }
            (.., Some((declared, stored))) => self.below(declared.data_type(), stored.data_type()),
            _ if is_readable_as(stored, declared) => Ok(Origins::default()),
            _ => {
                let declared = type_name(declared);
                let error = error!(Type, "the table declares {declared}, but this file stores {}", type_name(stored));
                Err(error.in_column(self.path.join(".")))
            }
        }
    }
}

/// Whether a cast keeps the meaning of the values. A value that does not fit is an error when it is read.
fn is_readable_as(stored: &DataType, declared: &DataType) -> bool {
    use DataType::*;
    let is_decimal =
        |data_type: &DataType| data_type.is_numeric() && !data_type.is_integer() && !data_type.is_floating();
    let is_bytes =
        |data_type: &DataType| matches!(data_type, Utf8 | LargeUtf8 | Binary | LargeBinary | FixedSizeBinary(_));
    match (stored, declared) {
        (Null, _) | (_, Null) => true,
        (Date32 | Date64, Date32 | Timestamp(..)) | (Timestamp(..), Timestamp(..)) => true,
        (Time32(_) | Time64(_), Time64(_)) => true,
        _ if stored.is_integer() => declared.is_numeric(),
        _ if stored.is_floating() => declared.is_floating(),
        _ if is_decimal(stored) => is_decimal(declared),
        _ if is_bytes(stored) => is_bytes(declared),
        _ => stored == declared,
    }
}

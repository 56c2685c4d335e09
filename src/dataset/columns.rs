//! Keeps and renames columns.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{FieldRef, Schema, SchemaRef};

use super::nested::{batch_of, column, leaf_paths, lift, lifted_field};
use crate::column::{Names, prune};
use crate::error::{Error, Result, bail};
use crate::source::{Section, Table};

/// Columns that are each a column or a field of `inner`, under a name of their own.
pub(super) struct Renamed {
    inner: Arc<dyn Table>,
    schema: SchemaRef,
    sources: Vec<Names>,
}

impl Renamed {
    /// A path with no new name stays nested, in the column that it is part of.
    pub fn new(inner: Arc<dyn Table>, picks: &[(Option<String>, Names)]) -> Result<Self> {
        let unnamed: Vec<Names> =
            picks.iter().filter(|(name, _)| name.is_none()).map(|(_, path)| path.clone()).collect();
        let kept = prune(inner.schema(), &unnamed);
        let (mut fields, mut sources, mut seen) = (Vec::<FieldRef>::new(), Vec::new(), HashSet::new());
        for (name, path) in picks {
            if name.is_none() && !seen.insert(&path[0]) {
                continue;
            }
            let (field, source) = match name {
                None => (kept.field_with_name(&path[0])?.clone(), &path[..1]),
                Some(name) => {
                    let top = Arc::new(inner.schema().field_with_name(&path[0])?.clone());
                    (lifted_field(&top, &path[1..]).as_ref().clone().with_name(name), &path[..])
                }
            };
            if fields.iter().any(|other| other.name() == field.name()) {
                bail!(Value, "columns gives the name '{}' twice", field.name());
            }
            fields.push(field.into());
            sources.push(source.to_vec());
        }
        Ok(Self { inner, schema: Arc::new(Schema::new(fields)), sources })
    }

    fn source(&self, name: &str) -> &Names {
        &self.sources[self.schema.index_of(name).expect("wanted columns are the table's")]
    }

    fn needed(&self, wanted: &SchemaRef) -> SchemaRef {
        let source = |path: &Names| [self.source(&path[0]), &path[1..]].concat();
        prune(self.inner.schema(), &leaf_paths(wanted.fields()).iter().map(source).collect::<Vec<_>>())
    }
}

impl Table for Renamed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections(&self, wanted: &SchemaRef) -> Vec<Section> {
        self.inner.sections(&self.needed(wanted))
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let sources: Vec<_> =
            wanted.fields().iter().map(|field| (self.source(field.name()), field.data_type())).collect();
        let rename = |chunk: RecordBatch| {
            let columns = sources.iter().map(|(path, kind)| lift(&column(&chunk, &path[..1])?, &path[1..], kind));
            batch_of(wanted, columns.collect::<Result<_>>()?, chunk.num_rows())
        };
        self.inner.read(ranges, &self.needed(wanted))?.into_iter().map(rename).collect()
    }

    fn locate(&self, row: u64, error: Error) -> Error {
        self.inner.locate(row, error)
    }
}

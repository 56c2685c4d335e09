//! Turns the arguments of `sheaf.Dataset`, whose types Python has checked, into the core's builder.

use std::io::Cursor;
use std::path::PathBuf;

use arrow::ipc::reader::StreamReader;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyString;
use sheaf::{Dataset, DatasetBuilder, Missing, SortFiles, Source, Vocabulary, Word};

use super::capsules::import_stream;
use super::columns::batch_of_plan;
use super::to_path;
use crate::error::{Result, bail};
use crate::loader::Argument;
use crate::spec::spec_from_python;

type Object<'py> = Bound<'py, PyAny>;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options<'py> {
    columns: Option<Vec<(Option<String>, Object<'py>)>>,
    filter: Option<String>,
    specs: Vec<(Object<'py>, Object<'py>)>,
    vocabularies: Vec<(Object<'py>, Object<'py>)>,
    group_by: Vec<Object<'py>>,
    order_by: Vec<Object<'py>>,
    constants: Vec<Object<'py>>,
    format: Option<String>,
    split: Option<String>,
    sort_files: Option<Object<'py>>,
    missing: Object<'py>,
    storage_options: Vec<(String, String)>,
    cache: Option<PathBuf>,
}

pub fn builder_of(kind: &str, source: &Object<'_>) -> Result<DatasetBuilder> {
    Ok(match kind {
        "places" => Dataset::builder(source.extract::<Vec<PathBuf>>()?),
        "table" => Dataset::builder(Source::table(import_stream(source)?)),
        "stream" => Dataset::builder(Source::stream(import_stream(source)?)),
        "arrays" => Dataset::builder(batch_of_plan(source)?),
        "pickled" => {
            let (identity, rows): (u64, PyBackedBytes) = source.extract()?;
            Dataset::builder(Source::table(Box::new(StreamReader::try_new(Cursor::new(rows), None)?)))
                .identified_as(identity)
        }
        other => bail!(Value, "'{other}' is not a kind of source"),
    })
}

impl Options<'_> {
    pub fn apply(self, mut builder: DatasetBuilder) -> Result<DatasetBuilder> {
        let paths = |paths: &[Object<'_>]| paths.iter().map(to_path).collect::<Result<Vec<_>>>();
        if let Some(columns) = self.columns {
            builder = builder.columns(paths(&[])?);
            for (name, path) in columns {
                builder = match name {
                    Some(name) => builder.rename(name, to_path(&path)?),
                    None => builder.columns([to_path(&path)?]),
                };
            }
        }
        for (path, spec) in &self.specs {
            builder = builder.spec(to_path(path)?, spec_from_python(spec)?);
        }
        for (path, vocabulary) in &self.vocabularies {
            builder = builder.vocabulary(to_path(path)?, to_vocabulary(vocabulary)?);
        }
        builder = builder.group_by(paths(&self.group_by)?).static_columns(paths(&self.constants)?);
        builder = paths(&self.order_by)?.into_iter().fold(builder, DatasetBuilder::order_by);
        builder = self.filter.into_iter().fold(builder, DatasetBuilder::filter);
        builder = self.split.into_iter().fold(builder, DatasetBuilder::split);
        if let Some(order) = &self.sort_files {
            builder = builder.sort_files(to_sort_files(order)?);
        }
        builder = builder.missing(to_missing(&self.missing)?);
        builder = self.cache.into_iter().fold(builder, DatasetBuilder::cache);
        builder =
            self.format.map(|format| format.parse()).transpose()?.into_iter().fold(builder, DatasetBuilder::format);
        Ok(self.storage_options.into_iter().fold(builder, |builder, (key, value)| builder.storage_option(key, value)))
    }
}

fn to_sort_files(order: &Object<'_>) -> Result<SortFiles> {
    match order.extract::<bool>() {
        Ok(false) => Ok(SortFiles::AsListed),
        Ok(true) => Ok(SortFiles::Name),
        Err(_) => {
            Argument::new("sort_files", order).choice(&[("name", SortFiles::Name), ("number", SortFiles::Number)])
        }
    }
}

pub fn to_missing(missing: &Object<'_>) -> Result<Missing> {
    Argument::new("missing", missing).choice(&[("error", Missing::Error), ("null", Missing::Null)])
}

fn to_vocabulary(vocabulary: &Object<'_>) -> Result<Vocabulary> {
    let to_word = |value: PyResult<Object<'_>>| -> PyResult<Word> {
        let value = value?;
        if value.is_instance_of::<PyString>() {
            value.extract().map(Word::Text)
        } else {
            value.extract().map(Word::Int)
        }
    };
    let values = vocabulary.getattr("values")?;
    let known = match values.is_instance_of::<PyString>() {
        true => Vocabulary::auto(),
        false => Vocabulary::new(values.try_iter()?.map(to_word).collect::<PyResult<Vec<_>>>()?),
    };
    let unknown: Option<i64> = vocabulary.getattr("unknown")?.extract()?;
    Ok(unknown.into_iter().fold(known.reserved(vocabulary.getattr("reserved")?.extract()?), Vocabulary::unknown))
}

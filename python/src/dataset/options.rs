//! Turns the arguments of `sheaf.Dataset`, whose types Python has checked, into the core's builder.

use std::io::Cursor;
use std::path::PathBuf;

use arrow::ipc::reader::StreamReader;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use sheaf::{Dataset, DatasetBuilder, Every, Missing, SortFiles, Source};

use super::capsules::import_stream;
use super::columns::source_of_dict;
use super::vocabulary::to_vocabulary;
use super::{to_dataset, to_path, to_paths};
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
    one_series: bool,
    every: Option<String>,
    duplicates: Option<String>,
    constants: Vec<Object<'py>>,
    format: Option<String>,
    split: Option<String>,
    config: Option<String>,
    names: Option<Vec<String>>,
    sort_files: Option<Object<'py>>,
    missing: Object<'py>,
    storage_options: Vec<(String, String)>,
    cache: Option<PathBuf>,
}

pub fn builder_of(kind: &str, source: &Object<'_>) -> Result<DatasetBuilder> {
    Ok(match kind {
        "dataset" => to_dataset(source)?.with_options(),
        "place" => Dataset::builder(source.get_item(0)?.extract::<PathBuf>()?),
        "places" => Dataset::builder(source.extract::<Vec<PathBuf>>()?),
        "table" => Dataset::builder(Source::table(import_stream(source)?)),
        "stream" => Dataset::builder(Source::stream(import_stream(source)?)),
        "arrays" => Dataset::builder(source_of_dict(source)?),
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
        if let Some(columns) = self.columns {
            builder = builder.columns(to_paths(&[])?);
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
        builder = builder.group_by(to_paths(&self.group_by)?).static_columns(to_paths(&self.constants)?);
        for path in to_paths(&self.order_by)? {
            builder = builder.order_by(path);
        }
        if self.one_series {
            builder = builder.one_series();
        }
        if let Some(every) = self.every {
            builder = builder.every(every.parse::<Every>()?);
        }
        if let Some(rule) = self.duplicates {
            builder = builder.duplicates(rule.parse()?);
        }
        if let Some(condition) = self.filter {
            builder = builder.filter(condition);
        }
        if let Some(name) = self.split {
            builder = builder.split(name);
        }
        if let Some(name) = self.config {
            builder = builder.config(name);
        }
        if let Some(names) = self.names {
            builder = builder.names(names);
        }
        if let Some(order) = &self.sort_files {
            builder = builder.sort_files(to_sort_files(order)?);
        }
        builder = builder.missing(to_missing(&self.missing)?);
        if let Some(folder) = self.cache {
            builder = builder.cache(folder);
        }
        if let Some(format) = self.format {
            builder = builder.format(format.parse()?);
        }
        for (key, value) in self.storage_options {
            builder = builder.storage_option(key, value);
        }
        Ok(builder)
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

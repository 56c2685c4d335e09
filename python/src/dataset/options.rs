//! Converts the arguments of `sheaf.Dataset`, already type-checked in Python, to the core's builder.

use std::path::PathBuf;

use pyo3::prelude::*;
use sheaf::{Dataset, DatasetBuilder, Every, GroupBy, Missing, SortFiles, Source};

use super::columns::{Raise, source_of_dict, source_of_records};
use super::sliced::source_of_sliced;
use super::to_dataset;
use super::vocabulary::to_vocabulary;
use crate::Object;
use crate::arguments::{Argument, to_path, to_paths};
use crate::capsules::import_stream;
use crate::error::{Result, bail};
use crate::spec::spec_from_python;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Options<'py> {
    columns: Option<Vec<(Option<String>, Object<'py>)>>,
    filter: Option<String>,
    specs: Vec<(Object<'py>, Object<'py>)>,
    vocabularies: Vec<(Object<'py>, Object<'py>)>,
    groups: Option<GroupOptions<'py>>,
    format: Option<String>,
    split: Option<String>,
    config: Option<String>,
    version: Option<i64>,
    names: Option<Vec<String>>,
    file_column: Option<String>,
    sort_files: Option<Object<'py>>,
    missing: Object<'py>,
    storage_options: Vec<(String, String)>,
    cache: Option<PathBuf>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct GroupOptions<'py> {
    keys: Vec<Object<'py>>,
    order_by: Vec<Object<'py>>,
    constants: Vec<Object<'py>>,
    every: Option<String>,
    duplicates: Option<String>,
    round: Option<Object<'py>>,
}

impl GroupOptions<'_> {
    pub fn to_core(&self) -> Result<GroupBy> {
        let mut options = GroupBy::new(to_paths(&self.keys)?).static_columns(to_paths(&self.constants)?);
        options = to_paths(&self.order_by)?.into_iter().fold(options, GroupBy::order_by);
        options = match self.every.as_deref() {
            Some("row") => options.every_row(),
            Some(every) => options.every(every.parse::<Every>()?),
            None => options,
        };
        if let Some(round) = &self.round {
            options = options.round(Argument::new("round", round).variant()?);
        }
        Ok(self
            .duplicates
            .iter()
            .try_fold(options, |options, rule| rule.parse().map(|rule| options.duplicates(rule)))?)
    }
}

pub fn builder_of(kind: &str, source: &Object<'_>, options: &Options<'_>) -> Result<DatasetBuilder> {
    let raise = if options.columns.is_some() { Raise::WhenRead } else { Raise::AtOnce };
    Ok(match kind {
        "dataset" => to_dataset(source)?.with_options(),
        "location" => Dataset::builder(source.get_item(0)?.extract::<PathBuf>()?),
        "locations" => Dataset::builder(source.extract::<Vec<PathBuf>>()?),
        "table" => Dataset::builder(Source::table(import_stream(source)?)),
        "stream" => Dataset::builder(Source::stream(import_stream(source)?)),
        "arrays" => Dataset::builder(source_of_dict(source, raise)?),
        "frame" => Dataset::builder(source_of_dict(source, Raise::WhenRead)?),
        "sliced" => Dataset::builder(source_of_sliced(source)?),
        "records" => Dataset::builder(source_of_records(source, None, raise)?),
        other => bail!(Value, "'{other}' is not a kind of source"),
    })
}

impl Options<'_> {
    /// Whether opening is quick: it neither groups rows nor waits for the cache.
    pub fn only_opens(&self) -> bool {
        self.groups.is_none() && self.cache.is_none()
    }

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
        if let Some(groups) = &self.groups {
            builder = builder.groups(groups.to_core()?);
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
        if let Some(version) = self.version {
            builder = builder.version(version);
        }
        if let Some(names) = self.names {
            builder = builder.names(names);
        }
        if let Some(name) = self.file_column {
            builder = builder.file_column(name);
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
    Argument::new("missing", missing).variant()
}

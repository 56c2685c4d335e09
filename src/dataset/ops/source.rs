//! The leaf nodes of a dataset: its sources.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_schema::{Fields, Schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::column::{Names, field_at, innermost};
use crate::dataset::Dataset;
use crate::dataset::filter::skip_files;
use crate::dataset::info::{DatasetInfo, Draws};
use crate::dataset::memo::{combined_hash, stable_hash};
use crate::dataset::scan::count_rows;
use crate::dataset::vocabulary::{Coding, Vocabulary};
use crate::dataset::walks::json_hash;
use crate::error::{Result, bail};
use crate::source::{Cache, DataLocation, Files, OpenOptions, Opened, Source, Table, open};
use crate::warning::Warnings;

/// All the rows of some files, or of data in memory.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Scan {
    /// Empty for data in memory. Paths and URLs may contain secrets, so a pickle stores them separately.
    #[serde(skip)]
    pub locations: Vec<PathBuf>,
    pub is_list: bool,
    /// The working directory when the dataset was opened, against which relative paths are resolved.
    pub opened_in: Option<PathBuf>,
    pub options: OpenOptions,
    /// The columns that are read, or None for all. The others may differ freely among files.
    pub paths: Option<Vec<Names>>,
    /// The folder against which paths in cells are resolved, if it is not the folder of the data files.
    pub cell_root: Option<String>,
    /// For a copy from a pickle: the original's fingerprint, and its fingerprint of format 1.
    pub copy_of: Option<[u64; 2]>,
}

pub(crate) struct Scanned {
    pub files: Arc<Files>,
    pub data_location: DataLocation,
    pub warnings: Warnings,
}

impl Scan {
    /// Opens the files again.
    pub(in crate::dataset) fn bind(&self, _inputs: &[Dataset]) -> Result<(DatasetInfo, Scanned)> {
        if self.locations.is_empty() {
            bail!(Value, "data in memory cannot be opened again");
        }
        let moved = self.opened_in.as_ref().filter(|&folder| std::env::current_dir().ok().as_ref() != Some(folder));
        let is_relative =
            |location: &Path| location.to_str().is_none_or(|text| !text.contains("://") && !text.starts_with('~'));
        let found = |location: &PathBuf| {
            moved.filter(|_| is_relative(location)).map_or(location.clone(), |at| at.join(location))
        };
        self.select(open(
            Source::of_locations(self.locations.iter().map(found).collect(), self.is_list),
            &self.options,
        )?)
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        String::new()
    }

    pub(in crate::dataset) fn select(&self, mut opened: Opened) -> Result<(DatasetInfo, Scanned)> {
        if let (Some(lake), Some(condition)) = (&mut opened.lake, &self.options.condition) {
            skip_files(lake, condition)?;
        }
        let files = Arc::new(opened.select(self.paths.as_deref())?);
        let schema = files.schema().clone();
        let mut data_location = files.data_location().clone();
        data_location.folder = self.cell_root.clone().or(data_location.folder);
        let info = DatasetInfo {
            vocabularies: class_labels(&schema),
            schema,
            series: None,
            draws: Draws::EachOnce,
            cache: Cache::new(self.options.cache.as_deref())?,
        };
        Ok((info, Scanned { files, data_location, warnings: self.options.warnings.clone() }))
    }

    /// A copy with each location pinned to the revision that was found, so that it opens the same files later.
    pub fn pinned(&self, scanned: &Scanned) -> Self {
        let pin = |location: &PathBuf| {
            location.to_str().map_or(location.clone(), |text| scanned.data_location.pinned(text).into())
        };
        let mut pinned = Self { locations: self.locations.iter().map(pin).collect(), ..self.clone() };
        if let Some(table) = scanned.files.table_version() {
            pinned.options.version = table.option;
            pinned.locations = table.metadata_file.as_ref().map_or(pinned.locations, |file| vec![file.into()]);
        }
        pinned
    }

    pub fn format_1_fingerprint(&self, scanned: &Scanned) -> u64 {
        self.copy_of.map_or_else(|| scanned.files.format_1_fingerprint(), |[_, known]| known)
    }

    /// A hash of the data and of the options that decide its values.
    pub fn fingerprint(&self, scanned: &Scanned) -> Result<u64> {
        if let Some([known, _]) = self.copy_of {
            return Ok(known);
        }
        let OpenOptions { format, names, missing, specs, .. } = &self.options;
        Ok(combined_hash([scanned.files.fingerprint()?, json_hash(&(format, names, missing, specs))?]))
    }
}

impl Scanned {
    pub(in crate::dataset) fn describe(&self) -> String {
        let file_of = |row| self.files.source_of(row, None).file;
        match (file_of(0), file_of(count_rows(&*self.files).saturating_sub(1))) {
            (Some(first), Some(last)) if first != last => format!("'{first}' to '{last}'"),
            (Some(only), _) => format!("'{only}'"),
            (None, _) if self.data_location.folder.is_some() => "files with no rows".to_owned(),
            (None, _) => "data in memory".to_owned(),
        }
    }

    pub(in crate::dataset) fn stamp(&self) -> u64 {
        let fields = self.files.schema().fields().iter();
        let columns = stable_hash(fields.map(|field| format!("{} {}", field.name(), field.data_type())));
        combined_hash([self.files.stamp(), columns])
    }
}

/// A LeRobot dataset. Its input contains the steps that opening it applied, which count as part of the source.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Robot {
    #[serde(skip)]
    pub location: String,
    #[serde(skip)]
    pub storage_options: Vec<(String, String)>,
    pub episodes: Option<Vec<i64>>,
    pub cache: Option<PathBuf>,
    /// For a pickle: the original's fingerprint.
    pub copy_of: Option<u64>,
}

impl Robot {
    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, ())> {
        let mut info = inputs[0].info().clone();
        if let Some(series) = &mut info.series {
            // A camera needs all of an episode's rows to match them with the frames of its video.
            series.can_be_sliced = false;
        }
        Ok((info, ()))
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        String::new()
    }
}

/// Gives later steps a cache in this folder.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Cached(pub PathBuf);

impl Cached {
    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, ())> {
        Ok((DatasetInfo { cache: Cache::new(Some(&self.0))?, ..inputs[0].info().clone() }, ()))
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        String::new()
    }
}

/// The names of each Hugging Face `ClassLabel`, whose column already contains their codes.
fn class_labels(schema: &Schema) -> Vec<(Names, Arc<Coding>)> {
    let notes = schema.metadata().get("huggingface").and_then(|text| serde_json::from_str::<Value>(text).ok());
    let mut found = Vec::new();
    if let Some(notes) = notes {
        find_labels(&notes["info"]["features"], &mut Vec::new(), schema.fields(), &mut found);
    }
    found
}

fn find_labels(feature: &Value, path: &mut Names, fields: &Fields, found: &mut Vec<(Names, Arc<Coding>)>) {
    match (feature, feature["_type"].as_str()) {
        (_, Some("ClassLabel")) => {
            let names = feature["names"].as_array().into_iter().flatten().filter_map(Value::as_str);
            if field_at(fields, path).is_some_and(|field| innermost(field.data_type()).is_integer()) {
                found.push((path.clone(), Arc::new(Coding::of_codes(Vocabulary::new(names), true))));
            }
        }
        (_, Some(_)) => find_labels(&feature["feature"], path, fields, found),
        (Value::Array(items), None) => items.iter().for_each(|item| find_labels(item, path, fields, found)),
        (Value::Object(children), None) => {
            for (name, child) in children {
                path.push(name.clone());
                find_labels(child, path, fields, found);
                path.pop();
            }
        }
        _ => {}
    }
}

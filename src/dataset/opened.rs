//! The dataset that every other rests on: all the rows of some files.

use std::sync::Arc;

use arrow_schema::{Fields, Schema};
use serde_json::Value;

use super::Dataset;
use super::fingerprint::{Fingerprint, combined_hash};
use super::memo::stable_hash;
use super::origin::{Origin, Outline};
use super::scan::count_rows;
use super::vocabulary::{Coding, Vocabulary};
use crate::column::{Names, field_at, innermost};
use crate::error::{Result, error};
use crate::source::{Cache, Files, Home, Table};
use crate::warning::Warnings;

pub(super) struct OpenedFiles {
    pub files: Arc<Files>,
    pub home: Home,
    /// Stands for the data in place of the files' own fingerprint, in a copy from a pickle.
    pub identity: Option<u64>,
}

impl OpenedFiles {
    pub fn into_dataset(self, cache: Cache, warnings: Warnings) -> Dataset {
        let schema = self.files.schema().clone();
        let outline = Outline { vocabularies: class_labels(&schema), schema, series: None, is_drawn: false, cache };
        Dataset::new(outline, self, Vec::new(), warnings)
    }

    pub fn data_hash(&self) -> u64 {
        self.identity.unwrap_or_else(|| self.files.format_1_fingerprint())
    }

    fn file_of(&self, row: u64) -> Option<String> {
        self.files.locate(row, error!(Value, "")).file().map(str::to_owned)
    }
}

impl Origin for OpenedFiles {
    fn describe(&self) -> String {
        match (self.file_of(0), self.file_of(count_rows(&*self.files).saturating_sub(1))) {
            (Some(first), Some(last)) if first != last => format!("'{first}' to '{last}'"),
            (Some(only), _) => format!("'{only}'"),
            (None, _) if self.home.folder.is_some() => "files with no rows".to_owned(),
            (None, _) => "data in memory".to_owned(),
        }
    }

    fn identity(&self) -> Option<String> {
        Some("files".to_owned())
    }

    fn fingerprint(&self, _own: &Dataset) -> Fingerprint {
        Fingerprint { data: self.data_hash(), ..Fingerprint::default() }
    }

    fn stamp(&self) -> Option<u64> {
        let fields = self.files.schema().fields().iter();
        let columns = stable_hash(fields.map(|field| format!("{} {}", field.name(), field.data_type())));
        Some(combined_hash([self.files.stamp(), self.data_hash(), columns]))
    }

    fn table(&self, _own: &Dataset) -> Result<Arc<dyn Table>> {
        Ok(self.files.clone())
    }

    fn files(&self) -> Option<&OpenedFiles> {
        Some(self)
    }
}

/// The names of each Hugging Face `ClassLabel`, whose column holds their codes already.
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
                found.push((path.clone(), Arc::new(Coding::of_labels(Vocabulary::new(names)))));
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

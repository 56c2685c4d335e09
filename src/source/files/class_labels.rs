//! Unifies the class codes of files whose Hugging Face `ClassLabel`s list their classes in different orders.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayData, AsArray, make_array};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use arrow_schema::{DataType, Schema, SchemaRef};
use serde_json::Value;

use crate::column::Names;
use crate::error::{Result, error};
use crate::memory::Arena;
use crate::source::formats::fragment::Fragment;
use crate::source::rows::reader::{Download, FileReader, Measured, RequestLimit};
use crate::source::rows::table::{Section, Statistics};

pub(super) const KEY: &str = "huggingface";

/// Recodes `fragments` by class name: the first file's classes keep their codes, and new classes follow as they appear.
///
/// Returns the merged metadata, if it differs from the first file's.
pub(super) fn unify(fragments: &mut [Fragment]) -> Option<String> {
    let metadata_of = |fragment: &Fragment| fragment.reader.schema().metadata().get(KEY).cloned();
    let first = fragments.first().map(metadata_of)?;
    if fragments.iter().all(|fragment| metadata_of(fragment) == first) {
        return None;
    }
    let mut classes = HashMap::<Names, HashMap<String, i64>>::new();
    let mut joined = None;
    for fragment in fragments.iter_mut().filter(|fragment| fragment.has_rows()) {
        let Some(mut metadata_json) = metadata_of(fragment).and_then(|text| serde_json::from_str::<Value>(&text).ok())
        else {
            continue;
        };
        let mut codes = HashMap::new();
        each_label(&mut metadata_json, &mut |path, names| {
            let known = classes.entry(path.to_vec()).or_default();
            let mut code_of = |name: &str| {
                let next = known.len() as i64;
                *known.entry(name.to_owned()).or_insert(next)
            };
            let own: Vec<i64> = names.iter().filter_map(Value::as_str).map(&mut code_of).collect();
            if !own.iter().copied().eq(0..own.len() as i64) {
                codes.insert(path.to_vec(), own);
            }
        });
        if !codes.is_empty() {
            fragment.reader = Arc::new(Recoded { inner: fragment.reader.clone(), codes });
        }
        joined.get_or_insert(metadata_json);
    }
    each_label(joined.as_mut()?, &mut |path, names| {
        let mut all: Vec<(&String, &i64)> = classes[path].iter().collect();
        all.sort_by_key(|(_, code)| **code);
        *names = all.into_iter().map(|(name, _)| name.as_str().into()).collect();
    });
    joined.map(|metadata_json| metadata_json.to_string())
}

type Visit<'a> = dyn FnMut(&[String], &mut Vec<Value>) + 'a;

/// Calls `visit` with the path and the class names of each `ClassLabel`.
fn each_label(metadata_json: &mut Value, visit: &mut Visit) {
    fn walk(feature: &mut Value, path: &mut Names, visit: &mut Visit) {
        match (feature["_type"].as_str().map(|kind| kind == "ClassLabel"), feature) {
            (Some(true), feature) => feature["names"].as_array_mut().into_iter().for_each(|names| visit(path, names)),
            (Some(false), feature) => feature.get_mut("feature").into_iter().for_each(|item| walk(item, path, visit)),
            (None, Value::Array(items)) => items.iter_mut().for_each(|item| walk(item, path, visit)),
            (None, Value::Object(children)) => {
                for (name, child) in children {
                    path.push(name.clone());
                    walk(child, path, visit);
                    path.pop();
                }
            }
            _ => {}
        }
    }
    metadata_json.pointer_mut("/info/features").into_iter().for_each(|features| walk(features, &mut Vec::new(), visit));
}

/// Maps the integers at `path` in `data` through `codes`. A negative code means no label, and is unchanged.
fn recode(data: ArrayData, path: &[String], codes: &[i64]) -> Result<ArrayData> {
    let (child, below) = match (data.data_type(), path) {
        (DataType::Struct(fields), [name, below @ ..]) => (fields.find(name).map(|(at, _)| at), below),
        (DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..), _) => (Some(0), path),
        (own, []) if own.is_integer() => {
            let new = |code: i64| match usize::try_from(code) {
                Ok(at) => codes.get(at).copied().ok_or_else(|| error!(Value, "its ClassLabel has no class {code}")),
                Err(_) => Ok(code),
            };
            let old = cast(&make_array(data.clone()), &DataType::Int64)?;
            let new = old.as_primitive::<Int64Type>().iter().map(|code| code.map(new).transpose());
            let exactly = CastOptions { safe: false, ..Default::default() };
            return Ok(cast_with_options(&new.collect::<Result<Int64Array>>()?, own, &exactly)?.to_data());
        }
        _ => (None, path),
    };
    let Some(child) = child else { return Ok(data) };
    let mut children = data.child_data().to_vec();
    children[child] = recode(children[child].clone(), below, codes)?;
    Ok(data.into_builder().child_data(children).build()?)
}

struct Recoded {
    inner: Arc<dyn FileReader>,
    /// For each column path, the new code of each old code.
    codes: HashMap<Names, Vec<i64>>,
}

impl Recoded {
    fn recode(&self, chunk: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = chunk.columns().to_vec();
        for (path, codes) in &self.codes {
            let Some((at, _)) = path.first().and_then(|name| chunk.schema_ref().column_with_name(name)) else {
                continue;
            };
            let recoded = recode(columns[at].to_data(), &path[1..], codes);
            columns[at] = make_array(recoded.map_err(|error| error.in_column(path.join(".")))?);
        }
        if columns.is_empty() { Ok(chunk.clone()) } else { Ok(RecordBatch::try_new(chunk.schema(), columns)?) }
    }
}

impl FileReader for Recoded {
    fn schema(&self) -> &SchemaRef {
        self.inner.schema()
    }

    fn sections(&self, wanted: &Schema) -> Vec<Section> {
        self.inner.sections(wanted)
    }

    fn measure(&self, wanted: &Schema) -> Result<Measured> {
        self.inner.measure(wanted)
    }

    fn profile(&self, section: usize, wanted: &Schema, limit: Option<RequestLimit>) -> Result<Option<Vec<Section>>> {
        self.inner.profile(section, wanted, limit)
    }

    fn is_read_in_bulk(&self) -> bool {
        self.inner.is_read_in_bulk()
    }

    fn reads_single_rows(&self) -> bool {
        self.inner.reads_single_rows()
    }

    fn read(&self, section: usize, rows: &[Range<usize>], wanted: &Schema, arena: &Arena) -> Result<Vec<RecordBatch>> {
        self.inner.read(section, rows, wanted, arena)?.iter().map(|chunk| self.recode(chunk)).collect()
    }

    fn downloads(
        &self,
        section: usize,
        rows: &[Range<usize>],
        wanted: &Schema,
        bytes: u64,
    ) -> Result<Option<Vec<Download>>> {
        self.inner.downloads(section, rows, wanted, bytes)
    }

    fn find_pages(&self, section: usize, wanted: &Schema, limit: RequestLimit) -> Result<()> {
        self.inner.find_pages(section, wanted, limit)
    }

    fn statistics(&self, section: usize, path: &[String]) -> Statistics {
        if self.codes.contains_key(path) { Statistics::default() } else { self.inner.statistics(section, path) }
    }

    fn categories(&self, path: &[String]) -> Result<Vec<ArrayRef>> {
        self.inner.categories(path)
    }

    fn has_categories(&self) -> bool {
        self.inner.has_categories()
    }

    fn fingerprint(&self) -> u64 {
        self.inner.fingerprint()
    }
}

//! Finds the columns that contain images or audio, and summarizes the file headers.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::Float64Type;
use arrow_array::{Array, ArrayRef, Float64Array, LargeBinaryArray};
use arrow_schema::{DataType, Fields};
use bytes::Bytes;
use indicatif::HumanCount;

use crate::Dataset;
use crate::column::{Names, innermost, item_field, prune};
use crate::dataset::{pieces, scan};
use crate::decode::Segment;
use crate::error::{Error, ErrorKind, Printable, Result};
use crate::layout::is_cell;
use crate::memory::Threads;
use crate::source::{Root, Table};

/// Each path costs a file read, so only about this many are sampled per column.
const SAMPLED_PATHS: usize = 512;
const PATHS_AT_ONCE: usize = 32;
/// A column is reported if any of its first this many rows contains a file of the right kind.
const FIRST_ROWS: u64 = 1 << 14;

/// The statistics collected for one kind of media file, in addition to its formats.
pub(super) trait Details: Default + Send {
    const TITLE: &str;
    /// A string column is treated as file paths only if some value ends in one of these suffixes.
    const SUFFIXES: &[&str];

    /// Records one file, and returns its format or the reason that it cannot be read.
    fn add(&mut self, bytes: &[u8], segment: Option<Segment>) -> String;

    fn add_files(&mut self, root: &Root, files: &[(&str, Option<Segment>)]) -> Vec<String> {
        let contents = root.read_all(&Vec::from_iter(files.iter().map(|(path, _)| *path)));
        let add = |(bytes, (_, segment)): (Result<Bytes>, &(&str, _))| match bytes {
            Ok(bytes) => self.add(&bytes, *segment),
            Err(error) if error.kind() == ErrorKind::NotFound => error_label(&error),
            Err(_) => "unreadable".to_owned(),
        };
        contents.into_iter().zip(files).map(add).collect()
    }

    fn merge(&mut self, other: Self);

    /// Whether no file of this kind has been found.
    fn is_empty(&self) -> bool;

    fn write(&self, out: &mut dyn Write) -> io::Result<()>;
}

pub(super) fn error_label(error: &Error) -> String {
    let fault = match error.kind() {
        ErrorKind::NotFound => "missing",
        ErrorKind::Limit => "too large",
        ErrorKind::Damaged => "damaged",
        _ => "unreadable",
    };
    fault.to_owned()
}

/// How often each value occurs.
#[derive(Default)]
pub(super) struct Counts<T>(pub BTreeMap<T, u64>);

impl<T: Ord> Counts<T> {
    pub fn add(&mut self, value: T) {
        *self.0.entry(value).or_default() += 1;
    }

    pub fn merge(&mut self, other: Self) {
        other.0.into_iter().for_each(|(value, count)| *self.0.entry(value).or_default() += count);
    }

    /// Formats the counts as in `3 JPEG, 1 PNG`, most common first.
    pub fn listed(&self, name: impl Fn(&T) -> String) -> String {
        let mut all: Vec<_> = self.0.iter().collect();
        all.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
        Vec::from_iter(all.iter().map(|(value, count)| format!("{} {}", HumanCount(**count), name(value)))).join(", ")
    }
}

/// The `sheaf inspect` report for the columns that contain one kind of media file.
pub(super) struct Report<D>(Vec<(Names, Column<D>)>);

#[derive(Default)]
struct Column<D> {
    /// Counts of file formats and of error labels.
    kinds: Counts<String>,
    details: D,
    unread_paths: u64,
}

impl<D: Details> Report<D> {
    pub fn of(data: &Dataset) -> Result<Self> {
        let root = data.data_location().root(None)?;
        Threads::shared().run(|| {
            let table = data.table()?;
            let mut columns = Vec::new();
            for names in candidates(data.schema().fields()) {
                let wanted = prune(table.schema(), std::slice::from_ref(&names));
                let all = pieces(&*table, &wanted)?;
                let count = |pieces: &[Range<u64>], paths| Column::<D>::of(&*table, &names, pieces, &root, paths);
                let first = all.first().map(|rows| rows.start..rows.end.min(rows.start + FIRST_ROWS));
                if !count(first.as_slice(), PATHS_AT_ONCE)?.details.is_empty() {
                    columns.push((names.clone(), count(&all, SAMPLED_PATHS)?));
                }
            }
            Ok(Self(columns))
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (names, column) in &self.0 {
            let sample = if column.unread_paths > 0 { ", in a sample" } else { "" };
            let kinds = column.kinds.listed(String::clone);
            writeln!(out, "\n{} of {}{sample}: {kinds}", D::TITLE, Printable(&names.join(".")))?;
            column.details.write(out)?;
        }
        Ok(())
    }
}

/// The columns that could contain media: binary, string, and structs that represent one file.
fn candidates(fields: &Fields) -> Vec<Names> {
    let mut found = Vec::new();
    for field in fields {
        let name = vec![field.name().clone()];
        match innermost(field.data_type()) {
            DataType::Struct(children) if is_cell(children) => {
                let is_video = children.find("timestamp").is_some();
                if !is_video {
                    found.push(name);
                }
            }
            DataType::Struct(children) => {
                found.extend(candidates(children).into_iter().map(|below| [name.clone(), below].concat()));
            }
            leaf if leaf.is_string() || leaf.is_binary() => found.push(name),
            _ => {}
        }
    }
    found
}

impl<D: Details> Column<D> {
    /// Scans all inline bytes in `pieces`, and a sample of about `max_paths` referenced files.
    fn of(table: &dyn Table, names: &Names, pieces: &[Range<u64>], root: &Root, max_paths: usize) -> Result<Self> {
        let wanted = prune(table.schema(), std::slice::from_ref(names));
        let mut all = Self::default();
        let rows = pieces.last().map_or(1, |last| last.end as usize);
        let count = |first: u64, chunk: &arrow_array::RecordBatch| {
            let paths_before = |row: usize| (row * max_paths).div_ceil(rows);
            let paths = paths_before(first as usize + chunk.num_rows()) - paths_before(first as usize);
            Self::of_cells(&cells(chunk.column(0), names.len() - 1)?, root, paths)
        };
        scan(table, &wanted, pieces, count, |counts| {
            all.kinds.merge(counts.kinds);
            all.details.merge(counts.details);
            all.unread_paths += counts.unread_paths;
            Ok(())
        })?;
        Ok(all)
    }

    fn of_cells(cells: &ArrayRef, root: &Root, max_paths: usize) -> Result<Self> {
        let field = |name: &str| -> Result<LargeBinaryArray> {
            let values = match cells.as_struct_opt() {
                Some(fields) => fields.column_by_name(name),
                None => (cells.data_type().is_string() == (name == "path")).then_some(cells),
            };
            let values = values.and_then(|values| cast(values, &DataType::LargeBinary).ok());
            Ok(values.map_or_else(|| LargeBinaryArray::new_null(cells.len()), |values| values.as_binary().clone()))
        };
        let bytes = field("bytes")?;
        let paths = field("path")?;
        let seconds = |name: &str| {
            let numbers = cast(cells.as_struct_opt()?.column_by_name(name)?, &DataType::Float64).ok()?;
            Some(numbers.as_primitive::<Float64Type>().clone())
        };
        let [starts, durations] = ["start", "duration"].map(seconds);
        let mut column = Self::default();
        let mut files = Vec::new();
        for cell in (0..cells.len()).filter(|&cell| cells.is_valid(cell)) {
            let number = |all: &Float64Array| all.is_valid(cell).then(|| all.value(cell));
            let duration = durations.as_ref().and_then(number);
            let segment = starts.as_ref().map(|starts| Segment { start: number(starts).unwrap_or(0.0), duration });
            if bytes.is_valid(cell) {
                column.kinds.add(column.details.add(bytes.value(cell), segment));
            } else if paths.is_valid(cell) {
                files.extend(std::str::from_utf8(paths.value(cell)).map(|path| (path, segment)));
            }
        }
        let has_suffix = |path: &str| D::SUFFIXES.iter().any(|suffix| path.to_ascii_lowercase().ends_with(suffix));
        if files.iter().take(PATHS_AT_ONCE).any(|(path, _)| has_suffix(path)) {
            let count = max_paths.min(files.len());
            let sample: Vec<_> = (0..count).map(|index| files[index * files.len() / count]).collect();
            column.unread_paths = (files.len() - count) as u64;
            for kind in sample.chunks(PATHS_AT_ONCE).flat_map(|files| column.details.add_files(root, files)) {
                column.kinds.add(kind);
            }
        }
        Ok(column)
    }
}

/// The values under any list levels and under `structs` struct levels, each already pruned to one field.
fn cells(array: &ArrayRef, structs: usize) -> Result<ArrayRef> {
    if let Some(item) = item_field(array.data_type()) {
        let lists: ArrayRef = match array.as_map_opt() {
            Some(map) => return cells(&(std::sync::Arc::new(map.entries().clone()) as ArrayRef), structs),
            None => cast(array, &DataType::LargeList(item.clone()))?,
        };
        let lists = lists.as_list::<i64>();
        let first = lists.offsets()[0] as usize;
        let end = lists.offsets()[lists.len()] as usize;
        return cells(&lists.values().slice(first, end - first), structs);
    }
    match array.as_struct_opt().filter(|_| structs > 0) {
        Some(parent) => cells(parent.column(0), structs - 1),
        None => Ok(array.clone()),
    }
}

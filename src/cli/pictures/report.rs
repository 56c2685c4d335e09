//! Finds the columns that hold pictures, and counts their formats and sizes from their headers.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow_array::{Array, ArrayRef, LargeBinaryArray};
use arrow_schema::{DataType, Fields};
use indicatif::HumanCount;

use crate::Dataset;
use crate::column::{Names, innermost, item_field, prune};
use crate::dataset::{portions, scan};
use crate::error::{ErrorKind, Printable, Result};
use crate::layout::is_cell;
use crate::media::{Encoded, other_format};
use crate::memory::Threads;
use crate::source::{Root, Table};

/// Each path is a file to read, so only about this many of a column are.
const SAMPLED_PATHS: usize = 512;
const PATHS_AT_ONCE: usize = 32;
/// A column is of pictures if one of so many rows has one.
const FIRST_ROWS: u64 = 1 << 14;
const SUFFIXES: [&str; 8] = [".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"];

/// What `sheaf inspect` says of each column of pictures.
pub(in crate::cli) struct Report(Vec<(Names, PictureCensus)>);

#[derive(Default)]
struct PictureCensus {
    /// How many there are of each format, and of each fault.
    kinds: BTreeMap<String, u64>,
    /// How many there are of each height and width.
    sizes: BTreeMap<(usize, usize), u64>,
    /// Whether any cell is known to be a picture.
    has_pictures: bool,
    unread_paths: u64,
}

impl Report {
    pub fn of(data: &Dataset) -> Result<Self> {
        let root = data.home().root(None)?;
        Threads::shared().run(|| {
            let (table, mut columns) = (data.table()?, Vec::new());
            for names in candidates(data.schema().fields()) {
                let wanted = prune(table.schema(), std::slice::from_ref(&names));
                let all = portions(&*table, &wanted)?;
                let count = |portions: &[Range<u64>], paths| PictureCensus::of(&*table, &names, portions, &root, paths);
                let first = all.first().map(|rows| rows.start..rows.end.min(rows.start + FIRST_ROWS));
                if count(first.as_slice(), PATHS_AT_ONCE)?.has_pictures {
                    columns.push((names.clone(), count(&all, SAMPLED_PATHS)?));
                }
            }
            Ok(Self(columns))
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        for (names, census) in &self.0 {
            let mut kinds: Vec<_> = census.kinds.iter().collect();
            kinds.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
            let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{} {kind}", HumanCount(**count))).collect();
            let sample = if census.unread_paths > 0 { ", in a sample" } else { "" };
            writeln!(out, "\nPictures of {}{sample}: {}", Printable(&names.join(".")), kinds.join(", "))?;
            write_spread(out, "Height", census.sizes.iter().map(|((height, _), count)| (*height, *count)))?;
            write_spread(out, "Width", census.sizes.iter().map(|((_, width), count)| (*width, *count)))?;
        }
        Ok(())
    }
}

fn write_spread(out: &mut dyn Write, name: &str, counts: impl Iterator<Item = (usize, u64)>) -> io::Result<()> {
    let mut counts: Vec<_> = counts.collect();
    counts.sort_unstable();
    let (Some(&(least, _)), Some(&(most, _))) = (counts.first(), counts.last()) else { return Ok(()) };
    if least == most {
        return writeln!(out, "  {name}: all {least}");
    }
    let total: u64 = counts.iter().map(|(_, count)| count).sum();
    let (mut median, mut seen) = (most, 0);
    for &(side, count) in &counts {
        seen += count;
        if 2 * seen >= total {
            median = side;
            break;
        }
    }
    writeln!(out, "  {name}: min {least}, median {median}, max {most}")
}

/// The columns of bytes, of text, and of structs that are one picture each.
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

impl PictureCensus {
    /// Of all the bytes in `portions`, and of about `most_paths` of their files.
    fn of(table: &dyn Table, names: &Names, portions: &[Range<u64>], root: &Root, most_paths: usize) -> Result<Self> {
        let (wanted, mut all) = (prune(table.schema(), std::slice::from_ref(names)), Self::default());
        let rows = portions.last().map_or(1, |last| last.end as usize);
        let count = |first: u64, chunk: &arrow_array::RecordBatch| {
            let share = |row: usize| (row * most_paths).div_ceil(rows);
            let paths = share(first as usize + chunk.num_rows()) - share(first as usize);
            Self::of_cells(&cells(chunk.column(0), names.len() - 1)?, root, paths)
        };
        scan(table, &wanted, portions, count, |part| {
            for (kind, count) in part.kinds {
                *all.kinds.entry(kind).or_default() += count;
            }
            for (size, count) in part.sizes {
                *all.sizes.entry(size).or_default() += count;
            }
            all.has_pictures |= part.has_pictures;
            all.unread_paths += part.unread_paths;
            Ok(())
        })?;
        Ok(all)
    }

    fn of_cells(cells: &ArrayRef, root: &Root, most_paths: usize) -> Result<Self> {
        let field = |name: &str| -> Result<LargeBinaryArray> {
            let own = match cells.as_struct_opt() {
                Some(fields) => fields.column_by_name(name),
                None => (cells.data_type().is_string() == (name == "path")).then_some(cells),
            };
            let own = own.and_then(|own| cast(own, &DataType::LargeBinary).ok());
            Ok(own.map_or_else(|| LargeBinaryArray::new_null(cells.len()), |own| own.as_binary().clone()))
        };
        let (bytes, paths) = (field("bytes")?, field("path")?);
        let (mut census, mut files) = (Self::default(), Vec::new());
        for cell in (0..cells.len()).filter(|&cell| cells.is_valid(cell)) {
            if bytes.is_valid(cell) {
                census.count(bytes.value(cell));
            } else if paths.is_valid(cell) {
                files.extend(std::str::from_utf8(paths.value(cell)));
            }
        }
        // Text that does not look like pictures' paths is not taken for paths at all.
        let has_suffix = |path: &&str| SUFFIXES.iter().any(|suffix| path.to_ascii_lowercase().ends_with(suffix));
        if files.iter().take(PATHS_AT_ONCE).any(has_suffix) {
            let count = most_paths.min(files.len());
            let sample: Vec<&str> = (0..count).map(|index| files[index * files.len() / count]).collect();
            census.unread_paths = (files.len() - count) as u64;
            for file in sample.chunks(PATHS_AT_ONCE).flat_map(|paths| root.read_all(paths)) {
                match file {
                    Ok(file) => census.count(&file),
                    Err(error) if error.kind() == ErrorKind::NotFound => census.note("missing"),
                    Err(_) => census.note("unreadable"),
                }
            }
        }
        Ok(census)
    }

    fn count(&mut self, bytes: &[u8]) {
        match (Encoded::new(bytes), other_format(bytes)) {
            (Ok(picture), _) => {
                self.note(picture.format());
                *self.sizes.entry((picture.size().height, picture.size().width)).or_default() += 1;
                self.has_pictures = true;
            }
            (Err(_), Some(format)) => self.note(&format!("{format} (not supported)")),
            (Err(error), None) if error.kind() == ErrorKind::Limit => self.note("too large"),
            (Err(_), None) => self.note("damaged"),
        }
    }

    fn note(&mut self, kind: &str) {
        *self.kinds.entry(kind.to_owned()).or_default() += 1;
    }
}

/// What lies under any lists and under `structs` structs, each of which has been pruned to one field.
fn cells(array: &ArrayRef, structs: usize) -> Result<ArrayRef> {
    if let Some(item) = item_field(array.data_type()) {
        let lists: ArrayRef = match array.as_map_opt() {
            Some(map) => return cells(&(std::sync::Arc::new(map.entries().clone()) as ArrayRef), structs),
            None => cast(array, &DataType::LargeList(item.clone()))?,
        };
        let lists = lists.as_list::<i64>();
        let (first, end) = (lists.offsets()[0] as usize, lists.offsets()[lists.len()] as usize);
        return cells(&lists.values().slice(first, end - first), structs);
    }
    match array.as_struct_opt().filter(|_| structs > 0) {
        Some(parent) => cells(parent.column(0), structs - 1),
        None => Ok(array.clone()),
    }
}

//! Hive partitions: columns whose values come from folder names, such as `year=2024/`.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use arrow::datatypes::Date32Type;
use arrow_array::{ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, StringArray};
use percent_encoding::percent_decode_str;

use crate::source::request::specs::DeclaredSpecs;
use crate::spec::SpecType;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A partition column.
pub(in crate::source) struct HivePartition {
    pub name: String,
    /// One value for each file.
    pub values: ArrayRef,
    /// Whether sizes and fingerprints of format 1 include it. They omit a partition above the only path of a list.
    pub is_counted: bool,
}

/// The partitions in `paths` below `outer`, which is their `root` or a folder above it.
pub(in crate::source) fn partitions(
    paths: &[&str],
    root: &str,
    outer: &str,
    specs: &DeclaredSpecs,
) -> Vec<HivePartition> {
    let decode = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| String::from(text), String::from);
    let mut columns: Vec<(String, Vec<Option<String>>)> = Vec::new();
    for (file, path) in paths.iter().enumerate() {
        let folders = path.strip_prefix(outer).unwrap_or(path).rsplit_once('/').unwrap_or_default().0;
        for (key, value) in folders.split('/').filter_map(|name| name.split_once('=')).filter(|(k, _)| !k.is_empty()) {
            let key = decode(key);
            let column = columns.iter().position(|(name, _)| *name == key).unwrap_or_else(|| {
                columns.push((key, vec![None; paths.len()]));
                columns.len() - 1
            });
            columns[column].1[file] = (value != NULL).then(|| decode(value));
        }
    }
    let above_root = root[outer.len()..].split('/').filter_map(|name| name.split_once('='));
    let uncounted: Vec<String> = above_root.map(|(key, _)| decode(key)).collect();
    let partition = |(name, texts): (String, Vec<Option<String>>)| {
        let is_text = specs.of(std::slice::from_ref(&name)).is_some_and(|spec| spec.element() == SpecType::Text);
        let values = if is_text { Arc::new(StringArray::from(texts)) } else { typed(texts) };
        HivePartition { is_counted: !uncounted.contains(&name), name, values }
    };
    columns.into_iter().map(partition).collect()
}

fn typed(texts: Vec<Option<String>>) -> ArrayRef {
    let date = |text: &str| Some(Date32Type::from_naive_date(text.parse().ok().filter(|_| text.len() == 10)?));
    // Only text that a writer would print for a float is parsed as one, so that hashes such as `12e4` stay text.
    let float = |text: &str| {
        let value = text.parse::<f64>().ok().filter(|value| value.abs() < 1e15)?;
        (text.contains('.') || value.to_string() == text).then_some(value.to_bits())
    };
    if let Some(values) = parse_all(&texts, |text| text.parse::<i64>().ok()) {
        Arc::new(Int64Array::from(values))
    } else if let Some(bits) = parse_all(&texts, float) {
        Arc::new(bits.into_iter().map(|bits| bits.map(f64::from_bits)).collect::<Float64Array>())
    } else if let Some(values) = parse_all(&texts, date) {
        Arc::new(Date32Array::from(values))
    } else if let Some(values) = parse_all(&texts, |text| text.to_ascii_lowercase().parse::<bool>().ok()) {
        Arc::new(BooleanArray::from(values))
    } else {
        Arc::new(StringArray::from(texts))
    }
}

/// The values, if every string parses and no two strings, such as `7` and `007`, become the same value.
fn parse_all<T: Eq + Hash>(texts: &[Option<String>], parse: impl Fn(&str) -> Option<T>) -> Option<Vec<Option<T>>> {
    let parse_one = |text: &Option<String>| text.as_deref().map_or(Some(None), |text| parse(text).map(Some));
    let values: Vec<Option<T>> = texts.iter().map(parse_one).collect::<Option<_>>()?;
    (values.iter().collect::<HashSet<_>>().len() == texts.iter().collect::<HashSet<_>>().len()).then_some(values)
}

/// `folder` without the partitions, such as `year=2024`, that it ends with.
pub(in crate::source) fn above_partitions(mut folder: &str) -> &str {
    while let Some((parent, _)) = folder.rsplit_once('/').filter(|(_, name)| name.contains('=')) {
        folder = parent;
    }
    folder
}

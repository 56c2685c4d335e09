//! Paths to the columns and fields of a nested schema.
//!
//! Only structs add a name to a path. Lists add none, and a map is a list of structs with
//! the fields `key` and `value`.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::error::{Result, error};

/// The exact names from a top-level column down to a field.
pub(crate) type Names = Vec<String>;

/// The path of each of `leaves`, preceded by the paths of its parent structs.
pub(crate) fn with_parents(leaves: impl IntoIterator<Item = impl AsRef<[String]>>) -> Vec<Names> {
    let mut paths = Vec::new();
    for leaf in leaves {
        let names = leaf.as_ref();
        paths.extend((1..=names.len()).map(|len| names[..len].to_vec()));
    }
    paths
}

/// A path to a column or a nested field, as a user writes it.
///
/// A string is matched against dotted paths, and a column whose own name has dots wins. A list of names
/// is matched exactly. Where several columns are allowed, `*` is a wildcard within one name, unless a
/// column has exactly that name.
///
/// ```
/// use sheaf::ColumnPath;
/// assert_eq!(ColumnPath::from("user.age").to_string(), ColumnPath::from(["user", "age"]).to_string());
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredPath", into = "StoredPath")]
pub struct ColumnPath {
    parts: Names,
    exact: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredPath {
    Dotted(String),
    Exact(Names),
}

impl From<StoredPath> for ColumnPath {
    fn from(stored: StoredPath) -> Self {
        match stored {
            StoredPath::Dotted(text) => text.into(),
            StoredPath::Exact(names) => names.into(),
        }
    }
}

impl From<ColumnPath> for StoredPath {
    fn from(path: ColumnPath) -> Self {
        if path.exact { Self::Exact(path.parts) } else { Self::Dotted(path.to_string()) }
    }
}

impl ColumnPath {
    /// The path of a new column. A string is a single name, even if it has dots.
    pub(crate) fn into_names(self) -> Names {
        self.parts
    }

    /// The path in `known` that this path refers to, if any.
    pub(crate) fn find<'a>(&self, known: &'a [Names]) -> Option<&'a Names> {
        self.find_among(known.iter())
    }

    fn find_among<'a>(&self, known: impl Iterator<Item = &'a Names>) -> Option<&'a Names> {
        let matches = |names: &&Names| match self.exact {
            true => **names == self.parts,
            false => self.parts[0].starts_with(&names[0]) && names.join(".") == self.parts[0],
        };
        known.filter(matches).min_by_key(|names| (names.len(), std::cmp::Reverse(names[0].len())))
    }

    /// Whether this path has a wildcard and matches `names`. A `*` matches any text within one name.
    pub(crate) fn fits(&self, names: &[String]) -> bool {
        if !self.parts.iter().any(|part| part.contains('*')) {
            return false;
        }
        if self.exact {
            return names.len() == self.parts.len()
                && self.parts.iter().zip(names).all(|(part, name)| fits(part, name));
        }
        matches_dotted(&self.parts[0], names)
    }

    /// As [`Self::resolve`], where a `*` expands to every matching column or field, in schema order.
    pub(crate) fn expand(&self, known: &[Names], option: &str) -> Result<Vec<Names>> {
        if let Some(names) = self.find(known) {
            return Ok(vec![names.clone()]);
        }
        let fitting: Vec<Names> = known.iter().filter(|names| self.fits(names)).cloned().collect();
        if fitting.is_empty() { self.resolve(known, option).map(|names| vec![names]) } else { Ok(fitting) }
    }

    /// Expands all of `paths`, in order and without duplicates.
    pub(crate) fn expand_all(paths: &[Self], known: &[Names], option: &str) -> Result<Vec<Names>> {
        let index = PathIndex::new(known);
        let mut all = Vec::new();
        for path in paths {
            all.extend(index.expand(path, option)?);
        }
        Ok(deduplicated(all))
    }

    /// Python's `("store", "item")` is a nested path if that exists. Otherwise it is read as several columns.
    fn spread(&self, known: &[Names]) -> Vec<Self> {
        let exists = |path: &Self| path.find(known).is_some() || known.iter().any(|names| path.fits(names));
        if self.parts.len() < 2 || exists(self) {
            return vec![self.clone()];
        }
        let each: Vec<Self> = self.parts.iter().map(|name| name.as_str().into()).collect();
        let starts_at_struct = known.iter().any(|names| names.len() > 1 && names[0] == self.parts[0]);
        if exists(&each[0]) && (each.iter().all(exists) || !starts_at_struct) { each } else { vec![self.clone()] }
    }

    /// As [`Self::resolve`], returning the index in `known`.
    pub(crate) fn position(&self, known: &[Names], option: &str) -> Result<usize> {
        let names = self.resolve(known, option)?;
        Ok(known.iter().position(|path| *path == names).expect("it was just found"))
    }

    /// As [`Self::find`], with an error that names `option` and suggests the nearest path.
    pub(crate) fn resolve(&self, known: &[Names], option: &str) -> Result<Names> {
        self.find(known).cloned().ok_or_else(|| {
            let hint = nearest(&self.to_string(), known).map(|path| format!("; did you mean '{path}'?"));
            let columns = Some(listed(known)).filter(|names| !names.is_empty());
            let hint = hint.or(columns.map(|names| format!("; the columns are {names}"))).unwrap_or_default();
            error!(Key, "{option} names '{self}', which is not a column{hint}")
        })
    }
}

/// The path that is most similar to `wanted`, compared as a whole or by its last name, if any is close enough.
fn nearest(wanted: &str, known: &[Names]) -> Option<String> {
    let wanted = wanted.to_lowercase();
    let similarity = |name: &str| {
        let name = name.to_lowercase();
        let is_part = wanted.len().min(name.len()) > 2 && (name.contains(&wanted) || wanted.contains(&name));
        strsim::normalized_damerau_levenshtein(&name, &wanted).max(if is_part { MIN_SIMILARITY } else { 0.0 })
    };
    let scored = known.iter().rev().map(|names| {
        let path = names.join(".");
        (similarity(&path).max(names.last().map_or(0.0, |last| 0.9 * similarity(last))), path)
    });
    scored.filter(|(score, _)| *score >= MIN_SIMILARITY).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, path)| path)
}

/// The first few top-level names.
fn listed(known: &[Names]) -> String {
    const MAX_LISTED: usize = 12;
    let mut names = known.iter().filter(|names| names.len() == 1).map(|names| format!("'{}'", names[0]));
    let first = names.by_ref().take(MAX_LISTED).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// The minimum similarity, from 0 to 1, for a name to be suggested.
const MIN_SIMILARITY: f64 = 0.5;

/// Looks up many paths without scanning every column each time.
pub(crate) struct PathIndex<'a> {
    known: &'a [Names],
    by_text: HashMap<String, Vec<&'a Names>>,
}

impl<'a> PathIndex<'a> {
    pub fn new(known: &'a [Names]) -> Self {
        let mut by_text: HashMap<_, Vec<_>> = HashMap::new();
        for names in known {
            by_text.entry(names.join(".")).or_default().push(names);
        }
        Self { known, by_text }
    }

    /// As [`ColumnPath::find`].
    pub fn find(&self, path: &ColumnPath) -> Option<Names> {
        path.find_among(self.by_text.get(&path.to_string())?.iter().copied()).cloned()
    }

    /// As [`ColumnPath::resolve`].
    pub fn resolve(&self, path: &ColumnPath, option: &str) -> Result<Names> {
        self.find(path).map_or_else(|| path.resolve(self.known, option), Ok)
    }

    /// As [`ColumnPath::expand_all`], for one path.
    pub fn expand(&self, path: &ColumnPath, option: &str) -> Result<Vec<Names>> {
        if let Some(names) = self.find(path) {
            return Ok(vec![names]);
        }
        let mut all = Vec::new();
        for path in path.spread(self.known) {
            all.extend(path.expand(self.known, option)?);
        }
        Ok(deduplicated(all))
    }
}

fn deduplicated(mut paths: Vec<Names>) -> Vec<Names> {
    let mut seen = HashSet::new();
    paths.retain(|path| seen.insert(path.clone()));
    paths
}

/// Whether `name` matches `pattern`, in which `*` is a wildcard.
fn fits(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut unread) = name.strip_prefix(start).and_then(|name| name.strip_suffix(end)) else { return false };
    for piece in middle.split('*') {
        let Some((_, after)) = unread.split_once(piece) else { return false };
        unread = after;
    }
    true
}

/// Whether `pattern` can be split at dots into segments that match `names`, which may contain dots themselves.
fn matches_dotted(pattern: &str, names: &[String]) -> bool {
    match names {
        [] => false,
        [only] => fits(pattern, only),
        [first, rest @ ..] => pattern
            .match_indices('.')
            .any(|(dot, _)| fits(&pattern[..dot], first) && matches_dotted(&pattern[dot + 1..], rest)),
    }
}

impl fmt::Display for ColumnPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.parts.join("."))
    }
}

impl From<String> for ColumnPath {
    fn from(text: String) -> Self {
        Self { parts: vec![text], exact: false }
    }
}

impl From<&str> for ColumnPath {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl From<Vec<String>> for ColumnPath {
    fn from(parts: Vec<String>) -> Self {
        Self { parts, exact: true }
    }
}

impl<const N: usize> From<[&str; N]> for ColumnPath {
    fn from(names: [&str; N]) -> Self {
        Vec::from(names.map(str::to_owned)).into()
    }
}

/// The field of a list's items, or of a map's entries.
pub(crate) fn item_field(data_type: &DataType) -> Option<&FieldRef> {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::ListView(item)
        | DataType::LargeListView(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => Some(item),
        _ => None,
    }
}

/// The same kind of list with another item field.
pub(crate) fn with_item(list: &DataType, item: FieldRef) -> DataType {
    match list {
        DataType::LargeList(_) => DataType::LargeList(item),
        DataType::ListView(_) => DataType::ListView(item),
        DataType::LargeListView(_) => DataType::LargeListView(item),
        DataType::FixedSizeList(_, size) => DataType::FixedSizeList(item, *size),
        DataType::Map(_, sorted) if matches!(item.data_type(), DataType::Struct(both) if both.len() == 2) => {
            DataType::Map(item, *sorted)
        }
        _ => DataType::List(item),
    }
}

/// The element type under any number of list levels.
pub(crate) fn innermost(data_type: &DataType) -> &DataType {
    item_field(data_type).map_or(data_type, |item| innermost(item.data_type()))
}

/// The path of every column and field, parents first.
pub(crate) fn all_paths(fields: &Fields) -> Vec<Names> {
    let mut paths = Vec::new();
    for field in fields {
        let name = vec![field.name().clone()];
        paths.push(name.clone());
        if let DataType::Struct(children) = innermost(field.data_type()) {
            paths.extend(all_paths(children).into_iter().map(|below| [name.clone(), below].concat()));
        }
    }
    paths
}

/// The position of each field, by name. If two fields share a name, the first is used.
pub(crate) fn positions_by_name(fields: &Fields) -> HashMap<String, usize> {
    fields.iter().enumerate().rev().map(|(position, field)| (field.name().clone(), position)).collect()
}

/// The field that `names` leads to.
pub(crate) fn field_at<'a>(fields: &'a Fields, names: &[String]) -> Option<&'a FieldRef> {
    let (first, rest) = names.split_first()?;
    field_below(fields.iter().find(|field| field.name() == first)?, rest)
}

fn field_below<'a>(field: &'a FieldRef, rest: &[String]) -> Option<&'a FieldRef> {
    match innermost(field.data_type()) {
        _ if rest.is_empty() => Some(field),
        DataType::Struct(children) => field_at(children, rest),
        _ => None,
    }
}

/// Looks up many fields without scanning every column each time.
pub(crate) struct FieldIndex<'a> {
    fields: &'a Fields,
    positions: HashMap<String, usize>,
}

impl<'a> FieldIndex<'a> {
    pub fn new(fields: &'a Fields) -> Self {
        Self { fields, positions: positions_by_name(fields) }
    }

    /// The position of a column that is known to exist.
    pub fn index_of(&self, name: &str) -> usize {
        self.positions[name]
    }

    /// As [`field_at`].
    pub fn field_at(&self, names: &[String]) -> Option<&'a FieldRef> {
        let (first, rest) = names.split_first()?;
        field_below(&self.fields[*self.positions.get(first)?], rest)
    }
}

/// The schema with only the fields at or below one of `paths`, in schema order.
pub(crate) fn prune(schema: &Schema, paths: &[Names]) -> SchemaRef {
    let paths: Vec<&[String]> = paths.iter().map(Vec::as_slice).collect();
    Arc::new(Schema::new_with_metadata(prune_fields(schema.fields(), &paths), schema.metadata().clone()))
}

fn prune_fields(fields: &Fields, paths: &[&[String]]) -> Fields {
    let mut by_name: HashMap<&String, Vec<&[String]>> = HashMap::new();
    for path in paths {
        by_name.entry(&path[0]).or_default().push(&path[1..]);
    }
    let prune_one = |field: &FieldRef| {
        let below = by_name.get(field.name())?;
        Some(if below.iter().any(|rest| rest.is_empty()) { field.clone() } else { prune_below(field, below) })
    };
    fields.iter().filter_map(prune_one).collect()
}

fn prune_below(field: &Field, paths: &[&[String]]) -> FieldRef {
    let pruned = match (field.data_type(), item_field(field.data_type())) {
        (DataType::Struct(children), _) => DataType::Struct(prune_fields(children, paths)),
        (list, Some(item)) => with_item(list, prune_below(item, paths)),
        (leaf, None) => leaf.clone(),
    };
    Arc::new(field.clone().with_data_type(pruned))
}

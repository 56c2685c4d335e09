//! A file that is a single JSON value containing all its rows, as pandas and web services write.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use jiter::Jiter;

use super::{line_feeds, surrogates};
use crate::error::{Result, bail, error};
use crate::source::formats::text::blocks::{BLOCK_BYTES, TextBlock};
use crate::source::request::text_options::{JsonOptions, JsonRows, escaped};

/// The keys under which a single file conventionally has its rows.
const USUAL_KEYS: [&str; 6] = ["data", "records", "rows", "results", "examples", "instances"];
/// A row may contain a short list. Many files of one row each are common, so there a list must be longer.
const MIN_ROWS: usize = 5;
const MIN_ROWS_AMONG_FILES: usize = 20;

/// The keys of an object, each with the text of its value.
type Members<'a> = Vec<(String, &'a str)>;
/// The text of an object for each row.
type Rows<'a> = Vec<Cow<'a, str>>;

/// A file's position among the files that are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FilePosition {
    Only,
    First,
    Later,
}

/// The rows inside the values of `block`, as new blocks. None if its one object is itself a row.
pub(super) fn rows_within(
    block: &TextBlock,
    options: &JsonOptions,
    position: FilePosition,
) -> Result<Option<Vec<TextBlock>>> {
    let mut blocks = vec![TextBlock { line_before: block.line_before, ..TextBlock::default() }];
    for (record, last_line) in block.records() {
        let Some(start) = start_of_value(record) else { continue };
        let repaired = surrogates::repaired(&record[start..]);
        let value = str::from_utf8(&repaired).map_err(|cause| error!(Damaged, "{cause}"))?.trim_end();
        let first_line = last_line - line_feeds(&record.as_bytes()[start..]);
        let Some(rows) = rows_of(value, options, position)? else { return Ok(None) };
        let mut line = first_line;
        let mut counted = 0;
        for row in rows {
            if let Cow::Borrowed(row) = row {
                let at = row.as_ptr().addr() - value.as_ptr().addr();
                line += line_feeds(&value.as_bytes()[std::mem::replace(&mut counted, at)..at]);
            }
            add_row(&mut blocks, &row, line);
        }
    }
    Ok(Some(blocks))
}

/// Where a record's JSON value starts. Only an array of arrays is one value: the scanner splits an array of objects.
pub(super) fn start_of_value(record: &str) -> Option<usize> {
    if is_array_of_arrays(record.as_bytes()) { record.find('[') } else { record.find('{') }
}

pub(super) fn is_array_of_arrays(text: &[u8]) -> bool {
    text.trim_ascii_start().strip_prefix(b"[").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"["))
}

/// Errors in this row will name `line`.
fn add_row(blocks: &mut Vec<TextBlock>, row: &str, line: u64) {
    let last = blocks.last().expect("there is one from the start");
    let previous = last.ends.last().map_or(last.line_before.max(1), |&(_, line)| line);
    if last.text.len() >= BLOCK_BYTES {
        blocks.push(TextBlock { line_before: previous, ..TextBlock::default() });
    }
    let block = blocks.last_mut().expect("there is one from the start");
    block.text.extend(std::iter::repeat_n('\n', line.saturating_sub(previous) as usize));
    block.text.push_str(row);
    block.ends.push((block.text.len(), line.max(previous) + line_feeds(row.as_bytes())));
}

fn rows_of<'a>(value: &'a str, options: &JsonOptions, position: FilePosition) -> Result<Option<Rows<'a>>> {
    let invalid = || error!(Damaged, "the file is truncated or is not valid JSON");
    if value.starts_with('[') {
        return of_arrays(&items(value).ok_or_else(invalid)?, None, None).map(Some);
    }
    // The row parser reports what is wrong with an object, and where.
    let Some(outer) = members(value) else { return Ok(None) };
    let by_columns = match options.rows {
        Some(JsonRows::Under(key)) => return under_key(&outer, &key, options).map(Some),
        Some(JsonRows::Columns) => true,
        Some(JsonRows::Index) => false,
        Some(JsonRows::Lines) => return Ok(None),
        None => return detect_rows(&outer, options, position),
    };
    let rows = if by_columns { of_columns(&outer) } else { of_index(&outer) };
    let expected = if by_columns { "objects, or lists of one length" } else { "objects" };
    rows.map(Some).ok_or_else(|| error!(Value, "the orient in format needs an object whose members are {expected}"))
}

fn under_key<'a>(outer: &Members<'a>, key: &str, options: &JsonOptions) -> Result<Rows<'a>> {
    let Some(value) = at_path(outer, key) else {
        let hint = longest_records(outer).map(|(key, _)| format!("; pass {}", suggest_records(options, &key)));
        bail!(Value, "format has records={key}, which is not a key of the file{}", hint.unwrap_or_default());
    };
    match (items(value), members(value)) {
        (Some(rows), _) if rows.iter().all(|row| row.starts_with('{')) => Ok(rows.into_iter().map(Cow::from).collect()),
        (Some(rows), _) => of_arrays(&rows, None, None),
        (_, Some(keyed)) if let Some(rows) = of_index(&keyed) => Ok(rows),
        _ => bail!(Value, "format has records={key}, but its value is not a list of objects"),
    }
}

fn at_path<'a>(outer: &Members<'a>, path: &str) -> Option<&'a str> {
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    member(outer, path).or_else(|| at_path(&members(member(outer, first)?)?, rest))
}

fn suggest_records(options: &JsonOptions, key: &str) -> String {
    options.without_rows().suggest(&format!("records={}", escaped(key)))
}

/// The rows of an object that is clearly a table. It is an error if the object could be either a table or a row.
fn detect_rows<'a>(outer: &Members<'a>, options: &JsonOptions, position: FilePosition) -> Result<Option<Rows<'a>>> {
    if let Some(rows) = of_pandas_table(outer) {
        return Ok(Some(rows));
    }
    if outer.iter().all(|(key, _)| ["columns", "index", "data"].contains(&key.as_str()))
        && let [Some(names), Some(rows), labels] = ["columns", "data", "index"].map(|key| items(member(outer, key)?))
    {
        return of_arrays(&rows, Some(&names), labels.as_deref()).map(Some);
    }
    let enough = match position {
        FilePosition::Only => MIN_ROWS,
        FilePosition::First => MIN_ROWS_AMONG_FILES,
        FilePosition::Later => usize::MAX,
    };
    let is_alone = position == FilePosition::Only;
    let as_one_row = format!("or {} if the object is one row", options.suggest("lines"));
    let [as_columns, as_index] = ["orient=columns", "orient=index"].map(|option| options.suggest(option));
    if let Some(inner) = outer.iter().map(|(_, value)| members(value)).collect::<Option<Vec<Members>>>()
        && let Some(first) = inner.first().filter(|first| !first.is_empty())
    {
        let is_grid = inner.iter().all(|other| other.iter().map(|it| &it.0).eq(first.iter().map(|it| &it.0)));
        let is_large = outer.len() > 1 && outer.len().max(first.len()) >= enough;
        // A single file is rarely one row, unless that row is one pair, such as a translation.
        let is_lone_table = is_alone && (outer.len() > 1 || (first.len() > 2 && has_uniform_members(&inner).is_none()));
        match [outer, first].map(|members| members.iter().all(|(key, _)| key.parse::<i64>().is_ok())) {
            [false, true] if is_grid => return Ok(of_columns(outer)),
            [true, false] if is_grid || is_large => return Ok(of_index(outer)),
            [is_numbered, _] if is_grid && (is_large || is_numbered || is_lone_table) => {
                match has_uniform_members(&inner) {
                    Some(true) if is_alone => return Ok(of_columns(outer)),
                    Some(false) if is_alone => return Ok(of_index(outer)),
                    _ => bail!(
                        Value,
                        "the file is one JSON object; pass {as_columns} if its members are columns, {as_index} if they \
                     are rows, {as_one_row}"
                    ),
                }
            }
            _ if outer.len() >= enough.max(MIN_ROWS_AMONG_FILES) => {
                bail!(Value, "the file is one JSON object; pass {as_index} if its members are rows, {as_one_row}")
            }
            _ => {}
        }
    }
    match longest_records(outer) {
        Some((key, _)) if is_alone && USUAL_KEYS.contains(&key.as_str()) && outer.len() < MIN_ROWS => {
            let rows = under_key(outer, &key, options)?;
            let Some((other, _)) = outer.iter().find(|other| other.0 != key && is_more_data(other, &rows)) else {
                return Ok(Some(rows));
            };
            let both = of_columns(outer).filter(|own| own.len() == rows.len());
            let both = both.map(|_| format!("{as_columns} if they are columns, ")).unwrap_or_default();
            bail!(
                Value,
                "the file is one JSON object with data under both '{key}' and '{other}'; pass {both}{} for only the rows \
                 under '{key}', {as_one_row}",
                suggest_records(options, &key)
            );
        }
        Some((key, count)) if count >= enough => {
            let as_records = suggest_records(options, &key);
            bail!(Value, "the file is one JSON object; pass {as_records} if its rows are under '{key}', {as_one_row}")
        }
        _ => {}
    }
    let are_lists = outer.len() > 1 && outer.iter().all(|(_, value)| value.starts_with('['));
    if is_alone && are_lists && of_columns(outer).is_some_and(|rows| rows.len() > 1) {
        bail!(Value, "the file is one JSON object; pass {as_columns} if its members are columns, {as_one_row}");
    }
    Ok(None)
}

/// Whether a sibling of `rows` has a value for each row, or more rows like them. Any other sibling is metadata.
fn is_more_data((name, value): &(String, &str), rows: &Rows) -> bool {
    let keys = |row: &str| members(row).map(|own| BTreeSet::from_iter(own.into_iter().map(|(key, _)| key)));
    match (items(value), members(value)) {
        _ if ["columns", "fields"].contains(&name.as_str()) => false,
        (Some(list), _) => {
            let has_same_keys = || list.first().zip(rows.first()).is_some_and(|(own, row)| keys(own) == keys(row));
            (list.len() == rows.len() && list.len() > 1) || has_same_keys()
        }
        (_, Some(keyed)) if keyed.len() == rows.len() => {
            keyed.len() >= MIN_ROWS_AMONG_FILES || keyed.iter().all(|(key, _)| key.parse::<i64>().is_ok())
        }
        _ => false,
    }
}

/// True if each member of a grid has values of one kind, and false if each key has. None if both or neither.
fn has_uniform_members(grid: &[Members]) -> Option<bool> {
    let kind = |value: &str| match value.as_bytes()[0] {
        b'n' => None,
        first @ (b'"' | b'[' | b'{') => Some(first),
        b't' | b'f' => Some(b't'),
        _ => Some(if value.contains(['.', 'e', 'N', 'I']) { b'.' } else { b'0' }),
    };
    let is_uniform = |values: &mut dyn Iterator<Item = &str>| {
        let mut kinds = values.filter_map(kind);
        kinds.next().is_none_or(|first| kinds.all(|other| other == first))
    };
    let by_member = grid.iter().all(|members| is_uniform(&mut members.iter().map(|(_, value)| *value)));
    let by_key = (0..grid[0].len()).all(|index| is_uniform(&mut grid.iter().map(|members| members[index].1)));
    (by_member != by_key).then_some(by_member)
}

/// The path of the longest list of objects, at the top or one level down, and its length.
fn longest_records(outer: &Members) -> Option<(String, usize)> {
    let count =
        |value: &str| Some(items(value).filter(|rows| rows.first().is_some_and(|it| it.starts_with('{')))?.len());
    let below = |(key, value): &(String, &str)| {
        let own = count(value).map(|count| (key.clone(), count));
        let inner = members(value).into_iter().flatten();
        own.or_else(|| inner.filter_map(|(name, it)| Some((format!("{key}.{name}"), count(it)?))).max_by_key(|it| it.1))
    };
    outer.iter().filter_map(below).max_by_key(|(_, count)| *count)
}

/// `orient="table"`, without the row numbers that it adds.
fn of_pandas_table<'a>(outer: &Members<'a>) -> Option<Rows<'a>> {
    let schema: serde_json::Value = serde_json::from_str(member(outer, "schema")?).ok()?;
    let first = schema["fields"].as_array()?.first()?;
    let rows = items(member(outer, "data")?).filter(|rows| rows.iter().all(|row| row.starts_with('{')))?;
    let label = |row: &&'a str| member(&members(row)?, "index");
    let has_integer_index = schema["primaryKey"] == serde_json::json!(["index"]) && first["type"] == "integer";
    if !has_integer_index || !are_row_numbers(&rows.iter().filter_map(label).collect::<Vec<_>>()) {
        return Some(rows.into_iter().map(Cow::from).collect());
    }
    let without_index = |row| Some(object(members(row)?.iter().skip(1).map(|(key, value)| (key.as_str(), *value))));
    rows.into_iter().map(without_index).collect()
}

/// `orient="values"`, or `"split"` with the text of its `names` and `labels`.
fn of_arrays<'a>(rows: &[&str], names: Option<&[&str]>, labels: Option<&[&str]>) -> Result<Rows<'a>> {
    let unquoted = |text: &&str| serde_json::from_str(text).unwrap_or_else(|_| (*text).to_owned());
    let names: Vec<String> = match (names, rows.first().and_then(|row| items(row))) {
        (Some(names), _) => names.iter().map(unquoted).collect(),
        (None, first) => (0..first.map_or(0, |cells| cells.len())).map(|index| format!("column_{index}")).collect(),
    };
    let labels = labels.filter(|labels| labels.len() == rows.len() && !are_row_numbers(labels));
    let label_name = label_column(names.iter().map(String::as_str));
    let row = |(number, row): (usize, &&str)| {
        let cells = items(row).filter(|cells| cells.len() == names.len());
        let mismatch =
            || error!(Value, "expected an object, or a list of {} values", names.len()).at_row(number as u64);
        let label = labels.map(|labels| (label_name, labels[number]));
        Ok(object(label.into_iter().chain(names.iter().map(String::as_str).zip(cells.ok_or_else(mismatch)?))))
    };
    rows.iter().enumerate().map(row).collect()
}

/// `orient="columns"`, or a list for each column. A value that is not a list is repeated in every row.
fn of_columns<'a>(outer: &Members) -> Option<Rows<'a>> {
    let lists: Vec<_> = outer.iter().map(|(_, value)| items(value)).collect();
    if let Some(first) = lists.iter().flatten().next() {
        let len = Some(first.len()).filter(|&len| lists.iter().flatten().all(|list| list.len() == len))?;
        let row = |number: usize| {
            let cells = outer.iter().zip(&lists);
            object(cells.map(|((name, value), list)| (name.as_str(), list.as_ref().map_or(*value, |it| it[number]))))
        };
        return Some((0..len).map(row).collect());
    }
    let mut labels = Vec::new();
    let mut rows = Vec::<Vec<(&str, &str)>>::new();
    let mut indices = HashMap::new();
    for (name, column) in outer {
        for (label, value) in members(column)? {
            let index = *indices.entry(label).or_insert_with_key(|label| {
                labels.push(label.clone());
                rows.push(Vec::new());
                rows.len() - 1
            });
            rows[index].push((name, value));
        }
    }
    Some(labelled(&labels, rows))
}

/// `orient="index"`, or any object that has a row under each key.
fn of_index<'a>(outer: &Members) -> Option<Rows<'a>> {
    let rows = outer.iter().map(|(_, value)| members(value)).collect::<Option<Vec<_>>>()?;
    let labels: Vec<String> = outer.iter().map(|(label, _)| label.clone()).collect();
    Some(labelled(&labels, rows.iter().map(|row| row.iter().map(|(key, value)| (key.as_str(), *value)).collect())))
}

/// The rows with their labels as the column `index`, unless the labels are just row numbers.
fn labelled<'a, 'r>(labels: &[String], rows: impl IntoIterator<Item = Vec<(&'r str, &'r str)>>) -> Rows<'a> {
    let is_kept = !are_row_numbers(labels);
    let are_integers = labels.iter().all(|label| label.parse::<i64>().is_ok_and(|it| it.to_string() == *label));
    let row = |(label, cells): (&String, Vec<(&str, &str)>)| {
        let label = if are_integers { label.clone() } else { quoted(label) };
        let name = label_column(cells.iter().map(|(key, _)| *key));
        object(is_kept.then_some((name, label.as_str())).into_iter().chain(cells))
    };
    labels.iter().zip(rows).map(row).collect()
}

/// The name for the column of row labels beside the `others`, as pandas' `reset_index` chooses it.
fn label_column<'a>(mut others: impl Iterator<Item = &'a str>) -> &'static str {
    if others.any(|name| name == "index") { "level_0" } else { "index" }
}

/// Row numbers may have gaps after a filter. Years, ids and times are larger.
fn are_row_numbers(labels: &[impl AsRef<str>]) -> bool {
    let numbers = labels.iter().map(|label| label.as_ref().parse::<usize>().ok()).collect::<Option<Vec<_>>>();
    numbers.is_some_and(|numbers| numbers.into_iter().min().is_none_or(|least| least < 1000))
}

fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn object<'a, 'm>(members: impl Iterator<Item = (&'m str, &'m str)>) -> Cow<'a, str> {
    let members: Vec<String> = members.map(|(key, value)| format!("{}:{value}", quoted(key))).collect();
    format!("{{{}}}", members.join(",")).into()
}

fn member<'a>(members: &Members<'a>, key: &str) -> Option<&'a str> {
    members.iter().find(|(name, _)| name == key).map(|&(_, value)| value)
}

/// None unless `text` is a valid object.
fn members(text: &str) -> Option<Members<'_>> {
    let mut jiter = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let mut members = Vec::new();
    let mut key = jiter.next_object().ok()?.map(str::to_owned);
    while let Some(name) = key {
        members.push((name, next_value(&mut jiter, text)?));
        key = jiter.next_key().ok()?.map(str::to_owned);
    }
    jiter.finish().ok().map(|()| members)
}

/// None unless `text` is a valid array.
fn items(text: &str) -> Option<Vec<&str>> {
    let mut jiter = Jiter::new(text.as_bytes()).with_allow_inf_nan();
    let mut items = Vec::new();
    let mut next = jiter.next_array().ok()?;
    while next.is_some() {
        items.push(next_value(&mut jiter, text)?);
        next = jiter.array_step().ok()?;
    }
    jiter.finish().ok().map(|()| items)
}

fn next_value<'a>(jiter: &mut Jiter, text: &'a str) -> Option<&'a str> {
    let start = jiter.current_index();
    jiter.next_skip().ok()?;
    Some(text[start..jiter.current_index()].trim_ascii_start())
}

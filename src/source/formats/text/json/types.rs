//! Resolves the type of each field from its inferred shape.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::chats::is_rendered;
use super::shape::{JsonKind, JsonShape, KINDS, MAX_SPARSE_KEYS};
use crate::column::{Names, item_field, with_item};
use crate::error::{Error, Result, error};
use crate::source::formats::text::file_line::FileLine;
use crate::source::request::options::OpenOptions;
use crate::source::schema::json::{is_json_text, json_text};
use crate::source::schema::normal::{unbatchable, with_read_error};
use crate::source::storage::listing::FoundFile;
use crate::spec::SpecType;

/// Up to this many cells are decoded however few of them have a value.
const MIN_SPARSE_CELLS: u64 = 1 << 24;

/// `fields` with the null type for those that are stored as JSON text.
pub(in crate::source) fn without_json_text(fields: &Fields) -> Fields {
    fn without(field: &FieldRef) -> FieldRef {
        let data_type = match (field.data_type(), item_field(field.data_type())) {
            _ if is_json_text(field) => DataType::Null,
            (DataType::Struct(children), _) => DataType::Struct(without_json_text(children)),
            (list, Some(item)) => with_item(list, without(item)),
            (_, None) => return field.clone(),
        };
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    }
    fields.iter().map(without).collect()
}

pub(super) struct TypeResolver<'a> {
    files: &'a [&'a FoundFile],
    options: &'a OpenOptions,
    /// The path of the current field.
    path: Names,
    /// Whether a [`FileLine`] is a row, since the file has no lines.
    counts_rows: bool,
}

impl<'a> TypeResolver<'a> {
    pub fn new(files: &'a [&'a FoundFile], options: &'a OpenOptions) -> Self {
        Self { files, options, path: Vec::new(), counts_rows: false }
    }

    /// The field of a column whose cells are each a document.
    pub fn of_documents(self, name: &str, shape: &JsonShape) -> Field {
        let mut resolver = Self { path: vec![name.to_owned()], counts_rows: true, ..self };
        let field = resolver.field(name, shape);
        resolver.unless_sparse(field, shape, shape.objects)
    }

    /// The columns of a file whose objects are each a row.
    pub fn of_rows(mut self, rows: &JsonShape) -> Result<Fields> {
        let fields = self.fields(rows)?;
        let column = |(field, (_, shape)): (&FieldRef, &(String, JsonShape))| {
            self.unless_sparse(field.as_ref().clone(), shape, rows.objects)
        };
        let columns: Fields = fields.iter().zip(&rows.members).map(column).collect();
        self.check_cells(&DataType::Struct(columns.clone()), rows, rows.objects).map(|()| columns)
    }

    /// Makes a column of too many nulls unreadable, which keeps the other columns readable. A chat becomes JSON text.
    fn unless_sparse(&self, column: Field, shape: &JsonShape, rows: u64) -> Field {
        match self.check_cells(column.data_type(), shape, rows) {
            Ok(()) => column,
            Err(reason) if shape.lists_tools() || shape.lists_messages() => {
                unbatchable(json_text(column.name(), DataType::Utf8), &reason)
            }
            Err(reason) => with_read_error(Field::new(column.name(), DataType::Null, true), &reason),
        }
    }

    /// Limits the nulls of all depths together to what one object with [`MAX_SPARSE_KEYS`] keys can cause.
    fn check_cells(&self, data_type: &DataType, shape: &JsonShape, rows: u64) -> Result<()> {
        let mut size = DecodedSize::default();
        size.add_children(data_type, shape, rows, rows);
        let limit = MAX_SPARSE_KEYS.saturating_mul(size.values + rows).max(MIN_SPARSE_CELLS);
        match shape.first.iter().flatten().min().filter(|_| size.cells > limit) {
            Some(&file_line) => Err(self.too_sparse(file_line, size.keys)),
            None => Ok(()),
        }
    }

    fn too_sparse(&self, file_line: FileLine, keys: usize) -> Error {
        let message = format!("these objects have {keys} keys and share few; write them as lists of keys and values");
        self.error(file_line, message)
    }

    fn error(&self, file_line: FileLine, message: impl std::fmt::Display) -> Error {
        match self.counts_rows {
            true => error!(Value, "{message}").in_file(&self.files[file_line.file].name).at_row(file_line.line),
            false => file_line.error(self.files, message),
        }
    }

    fn fields(&mut self, object: &JsonShape) -> Result<Fields> {
        if let Some(file_line) = object.first[JsonKind::Object as usize].filter(|_| object.is_sparse()) {
            return Err(self.too_sparse(file_line, object.members.len()));
        }
        let is_message = !self.path.is_empty() && object.is_message();
        let mut fields = Vec::new();
        for (key, member) in &object.members {
            self.path.push(key.clone());
            fields.push(if member.repeated.is_some() {
                // A repeated key has no single value, even as JSON text.
                self.field(key, member)
            } else if member.lists_tools() || (is_message && is_rendered(key)) {
                self.as_written(key, member)
            } else if is_message || member.lists_messages() || (key == "tools" && member.item.is_some()) {
                self.try_field(key, member)
                    .unwrap_or_else(|reason| unbatchable(json_text(key, DataType::Utf8), &reason))
            } else {
                self.field(key, member)
            });
            self.path.pop();
        }
        Ok(fields.into())
    }

    /// The field for a part of a chat that a template renders.
    fn as_written(&mut self, name: &str, shape: &JsonShape) -> Field {
        if shape.survives_typing() {
            return self.field(name, shape);
        }
        if shape.is_text() || (shape.has_text() && self.is_declared_text()) {
            return Field::new(name, DataType::Utf8, true);
        }
        // Strings gain quotes as JSON text, which `chat` removes but a batch would keep.
        match shape.has_text().then(|| self.try_field(name, shape)) {
            Some(Err(reason)) => unbatchable(json_text(name, DataType::Utf8), &reason),
            _ => json_text(name, DataType::Utf8),
        }
    }

    fn is_declared_text(&self) -> bool {
        self.options.specs.of(&self.path).is_some_and(|spec| spec.element() == SpecType::Text)
    }

    fn field(&mut self, name: &str, shape: &JsonShape) -> Field {
        self.try_field(name, shape)
            .unwrap_or_else(|reason| with_read_error(Field::new(name, DataType::Null, true), &reason))
    }

    fn try_field(&mut self, name: &str, shape: &JsonShape) -> Result<Field> {
        if let Some(file_line) = shape.repeated {
            return Err(self.error(file_line, "an object has this key twice"));
        }
        let is_scalar = shape.first[JsonKind::Number as usize].or(shape.first[JsonKind::Text as usize]).is_some();
        let seen =
            KINDS.iter().zip(shape.first).filter_map(|(&(kind, name), file_line)| Some((file_line?, kind, name)));
        let mut seen: Vec<_> = seen.filter(|(_, kind, _)| !(is_scalar && matches!(kind, JsonKind::Special))).collect();
        seen.sort_by_key(|&(file_line, ..)| file_line);
        let data_type = match seen[..] {
            [] => DataType::Null,
            [(_, JsonKind::List, _)] => {
                let item = shape.item.as_ref().expect("a list has an item");
                DataType::List(self.field("item", item).into())
            }
            [(_, JsonKind::Object, _)] => DataType::Struct(self.fields(shape)?),
            _ if self.is_declared_text() => DataType::Utf8,
            [(_, JsonKind::Bool, _)] => DataType::Boolean,
            [(file_line, JsonKind::Number | JsonKind::Special, _)] => shape.numbers.data_type().ok_or_else(|| {
                self.error(file_line, "the numbers from here on fit neither int64 nor float64 exactly; quote them")
            })?,
            [(_, JsonKind::Text, _)] => {
                shape.moments.data_type(false).filter(|_| !shape.has_other_text).unwrap_or(DataType::Utf8)
            }
            [(first, _, expected), (file_line, _, found), ..] => {
                return Err(self.mixed([(first, expected), (file_line, found)]));
            }
        };
        Ok(Field::new(name, data_type, true))
    }

    fn mixed(&self, [(first, expected), (file_line, found)]: [(FileLine, &str); 2]) -> Error {
        let of_file =
            if first.file == file_line.file { String::new() } else { format!(" of {}", self.files[first.file].name) };
        let unit = if self.counts_rows { "in row" } else { "on line" };
        let conflict = format!("expected {expected} as {unit} {}{of_file}, found {found}", first.line);
        let hint = "fix it, declare str with spec=, or leave the column out with columns=";
        self.error(file_line, format_args!("{conflict}; {hint}"))
    }
}

/// What the arrays below a field would hold once decoded.
#[derive(Default)]
struct DecodedSize {
    keys: usize,
    /// Includes the null that stands for each missing key.
    cells: u64,
    /// Only those that the text has.
    values: u64,
}

impl DecodedSize {
    /// Adds the arrays below one of `len` cells, in a table of `rows` rows.
    fn add_children(&mut self, data_type: &DataType, shape: &JsonShape, len: u64, rows: u64) {
        match (data_type, &shape.item) {
            (DataType::List(field), Some(item)) => self.add(field, item, item.uses, rows),
            (DataType::Struct(fields), _) => {
                self.keys += fields.len();
                fields.iter().zip(&shape.members).for_each(|(field, (_, own))| self.add(field, own, len, rows));
            }
            _ => {}
        }
    }

    fn add(&mut self, field: &Field, shape: &JsonShape, len: u64, rows: u64) {
        // Even an empty array takes memory in every block of rows.
        self.cells = self.cells.saturating_add(len.max(rows / 10));
        self.values += shape.uses;
        self.add_children(field.data_type(), shape, len, rows);
    }
}

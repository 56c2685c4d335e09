//! Settles the type of each field from what has been seen of it.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};

use super::shape::{JsonKind, JsonShape, KINDS};
use crate::column::{Names, item_field, with_item};
use crate::error::Result;
use crate::source::formats::text::file_line::FileLine;
use crate::source::request::options::OpenOptions;
use crate::source::schema::normal::unreadable;
use crate::source::storage::listing::Found;
use crate::spec::SpecType;
use crate::warning::Warning;

/// Objects with more keys than this must mostly share them, or nulls would take rows × keys of memory.
const MAX_SPARSE_KEYS: u64 = 1000;
/// The extension type of a field that is kept as JSON text.
const JSON_TEXT: &str = "arrow.json";

pub(super) fn is_json_text(field: &Field) -> bool {
    field.extension_type_name() == Some(JSON_TEXT)
}

/// `fields` with nulls in place of those that are kept as JSON text.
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

pub(super) struct Typing<'a> {
    files: &'a [&'a Found],
    options: &'a OpenOptions,
    /// Where the current field is, and how many of the lists on the way there hold objects.
    path: Names,
    lists_of_objects: usize,
    pub warnings: Vec<Warning>,
}

impl<'a> Typing<'a> {
    pub fn new(files: &'a [&'a Found], options: &'a OpenOptions) -> Self {
        Self { files, options, path: Vec::new(), lists_of_objects: 0, warnings: Vec::new() }
    }

    pub fn fields(&mut self, object: &JsonShape) -> Result<Fields> {
        let (keys, uses) = (object.members.len() as u64, object.members.iter().map(|(_, own)| own.uses).sum::<u64>());
        let is_sparse = keys > MAX_SPARSE_KEYS && keys.saturating_mul(object.objects) > 100 * uses;
        if let Some(file_line) = object.first[JsonKind::Object as usize].filter(|_| is_sparse) {
            let message =
                format!("these objects have {keys} keys and share few; write them as lists of keys and values");
            return Err(file_line.error(self.files, message));
        }
        let mut fields = Vec::new();
        for (key, member) in &object.members {
            self.path.push(key.clone());
            fields.push(self.field(key, member));
            self.path.pop();
        }
        Ok(fields.into())
    }

    fn field(&mut self, name: &str, shape: &JsonShape) -> Field {
        self.try_field(name, shape).unwrap_or_else(|reason| unreadable(name, &reason))
    }

    fn try_field(&mut self, name: &str, shape: &JsonShape) -> Result<Field> {
        if let Some(file_line) = shape.repeated {
            return Err(file_line.error(self.files, "an object has this key twice"));
        }
        let is_scalar = shape.first[JsonKind::Number as usize].or(shape.first[JsonKind::Text as usize]).is_some();
        let seen =
            KINDS.iter().zip(shape.first).filter_map(|(&(kind, name), file_line)| Some((file_line?, kind, name)));
        let mut seen: Vec<_> = seen.filter(|(_, kind, _)| !(is_scalar && matches!(kind, JsonKind::Special))).collect();
        seen.sort_by_key(|&(file_line, ..)| file_line);
        let is_declared_text = self.options.specs.of(&self.path).is_some_and(|spec| spec.element() == SpecType::Text);
        let data_type = match seen[..] {
            [] => DataType::Null,
            [(_, JsonKind::List, _)] => {
                let item = shape.item.as_ref().expect("a list has an item");
                self.lists_of_objects += usize::from(item.objects > 0);
                let field = self.field("item", item);
                self.lists_of_objects -= usize::from(item.objects > 0);
                DataType::List(field.into())
            }
            [(_, JsonKind::Object, _)] => DataType::Struct(self.fields(shape)?),
            _ if is_declared_text => DataType::Utf8,
            [(_, JsonKind::Bool, _)] => DataType::Boolean,
            [(file_line, JsonKind::Number | JsonKind::Special, _)] => shape.numbers.data_type().ok_or_else(|| {
                file_line.error(
                    self.files,
                    "from here on are numbers that neither int64 nor float64 holds exactly; quote them",
                )
            })?,
            [(_, JsonKind::Text, _)] => {
                shape.moments.data_type(false).filter(|_| !shape.has_other_text).unwrap_or(DataType::Utf8)
            }
            [(first, _, expected), (file_line, _, found), ..] => {
                let is_nested = seen.iter().any(|(_, kind, _)| matches!(kind, JsonKind::List | JsonKind::Object));
                return self.mixed(name, [(first, expected), (file_line, found)], is_nested);
            }
        };
        Ok(Field::new(name, data_type, true))
    }

    /// The parts of a chat and the arguments of its tools differ by design. A string among plain numbers is a slip.
    fn mixed(
        &mut self,
        name: &str,
        [(first, expected), (file_line, found)]: [(FileLine, &str); 2],
        is_nested: bool,
    ) -> Result<Field> {
        let of_file =
            if first.file == file_line.file { String::new() } else { format!(" of {}", self.files[first.file].name) };
        let conflict = format!("expected {expected} as on line {}{of_file}, found {found}", first.line);
        if !is_nested && self.lists_of_objects == 0 {
            let cure = "mend it, declare str with spec=, or leave the column out with columns=";
            return Err(file_line.error(self.files, format_args!("{conflict}; {cure}")));
        }
        let cause = format!("{conflict}, so each value of this field is kept as JSON text");
        let cure = "parse it, or declare str with spec= to have its strings without quotes";
        self.warnings.push(file_line.warning(self.files, cause, cure).in_column(self.path.join(".")));
        let metadata = [("ARROW:extension:name", JSON_TEXT), ("ARROW:extension:metadata", "")];
        Ok(Field::new(name, DataType::Utf8, true).with_metadata(metadata))
    }
}

//! A column whose cells are JSON documents, such as the members of a shard. It is typed like a field of JSON Lines.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, FieldRef, Schema};
use jiter::Jiter;

use super::column::JsonColumn;
use super::shape::{JsonShape, Parsed};
use super::surrogates;
use super::types::TypeResolver;
use crate::column::item_field;
use crate::error::{Result, error};
use crate::source::formats::text::file_line::FileLine;
use crate::source::request::options::OpenOptions;
use crate::source::schema::normal::normalize;
use crate::source::storage::listing::FoundFile;

/// What type inference has collected from the documents so far.
#[derive(Default)]
pub(in crate::source) struct JsonDocuments(JsonShape);

impl JsonDocuments {
    /// Adds the document in this `row` of the file with index `file`.
    pub fn add(&mut self, document: &[u8], file: usize, row: u64) -> Result<()> {
        // Skipping enforces a depth limit, so it goes first.
        parse(document, |jiter| jiter.next_skip())?;
        parse(document, |jiter| {
            let peek = jiter.peek()?;
            self.0.add(jiter, peek, FileLine { file, line: row })
        })
    }

    pub fn merge(&mut self, later: Self) {
        self.0.merge(later.0);
    }

    pub fn field(&self, name: &str, files: &[&FoundFile], options: &OpenOptions) -> Result<Field> {
        let field = TypeResolver::new(files, options).of_documents(name, &self.0);
        normalize(&Schema::new(vec![field.clone()])).map(|_| field)
    }

    /// Decodes documents that were inferred as `field`. Anything that is not in `wanted` is skipped, and becomes null.
    pub fn decode<'a>(
        field: &Field,
        wanted: &Field,
        documents: impl Iterator<Item = Option<&'a [u8]>>,
    ) -> Result<ArrayRef> {
        let field = only(field, Some(wanted));
        let shape = shape_of(&field);
        let mut column = JsonColumn::new(&field, &shape);
        for document in documents {
            parse(document.unwrap_or(b"null"), |jiter| {
                let peek = jiter.peek()?;
                column.add(jiter, peek)
            })?;
        }
        column.finish()
    }
}

fn parse(document: &[u8], read: impl FnOnce(&mut Jiter) -> Parsed) -> Result<()> {
    let text = simdutf8::basic::from_utf8(document).map_err(|_| error!(Value, "expected JSON in UTF-8"))?;
    let repaired = surrogates::repaired(text.trim_start_matches('\u{feff}'));
    let mut jiter = Jiter::new(&repaired).with_allow_inf_nan();
    let parsed = read(&mut jiter).and_then(|()| jiter.finish());
    parsed.map_err(|cause| error!(Damaged, "this is not valid JSON: {}", cause.error_type))
}

fn only(field: &Field, wanted: Option<&Field>) -> FieldRef {
    let data_type = match (field.data_type(), wanted.map(Field::data_type)) {
        (_, None) => DataType::Null,
        (DataType::Struct(own), Some(DataType::Struct(wanted))) => {
            let child = |own: &FieldRef| only(own, wanted.find(own.name()).map(|(_, wanted)| wanted.as_ref()));
            DataType::Struct(own.iter().map(child).collect())
        }
        (DataType::List(own), Some(list)) => DataType::List(only(own, Some(item_field(list).unwrap_or(own)))),
        (own, _) => own.clone(),
    };
    Arc::new(field.clone().with_data_type(data_type))
}

/// As much of a shape as decoding needs.
fn shape_of(field: &Field) -> JsonShape {
    let mut shape = JsonShape::default();
    match field.data_type() {
        DataType::List(item) => shape.item = Some(Box::new(shape_of(item))),
        DataType::Struct(members) => {
            for (expected, member) in members.iter().enumerate() {
                let index = shape.index_or_add(member.name(), expected);
                shape.members[index].1 = shape_of(member);
            }
        }
        _ => {}
    }
    shape
}

//! Builds an array from JSON values whose type is resolved.

use std::sync::Arc;

use arrow::array::{BooleanBuilder, Float64Builder, Int64Builder, NullBufferBuilder, StringBuilder, UInt64Builder};
use arrow::buffer::OffsetBuffer;
use arrow_array::{ArrayRef, ListArray, NullArray, StructArray};
use arrow_schema::{DataType, Field, FieldRef, Fields};
use jiter::{Jiter, Peek};

use super::integer;
use super::shape::{JsonShape, Parsed, special_float};
use crate::error::Result;
use crate::source::schema::json::is_json_text;
use crate::time_text::{Moment, moment_array};

pub(super) struct JsonColumn<'a> {
    values: JsonValues<'a>,
    len: usize,
}

enum JsonValues<'a> {
    /// Nulls, or values that cannot be typed.
    Skipped,
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Unsigned(UInt64Builder),
    Float(Float64Builder),
    /// Strings, and the source text of any other value that is declared as text.
    Text(StringBuilder),
    Json(StringBuilder),
    Moment(Int64Builder, &'a DataType),
    List {
        field: &'a FieldRef,
        items: Box<JsonColumn<'a>>,
        offsets: Vec<i32>,
        valid: NullBufferBuilder,
    },
    Object {
        fields: &'a Fields,
        shape: &'a JsonShape,
        members: Vec<JsonColumn<'a>>,
        valid: NullBufferBuilder,
    },
}

impl<'a> JsonColumn<'a> {
    pub fn new(field: &'a Field, shape: &'a JsonShape) -> Self {
        let data_type = field.data_type();
        let valid = NullBufferBuilder::new(0);
        let values = match (data_type, &shape.item) {
            (DataType::Boolean, _) => JsonValues::Bool(BooleanBuilder::with_capacity(0)),
            (DataType::Int64, _) => JsonValues::Int(Int64Builder::with_capacity(0)),
            (DataType::UInt64, _) => JsonValues::Unsigned(UInt64Builder::with_capacity(0)),
            (DataType::Float64, _) => JsonValues::Float(Float64Builder::with_capacity(0)),
            (DataType::Utf8, _) if is_json_text(field) => JsonValues::Json(StringBuilder::with_capacity(0, 0)),
            (DataType::Utf8, _) => JsonValues::Text(StringBuilder::with_capacity(0, 0)),
            (DataType::Date32 | DataType::Timestamp(..), _) => {
                JsonValues::Moment(Int64Builder::with_capacity(0), data_type)
            }
            (DataType::List(field), Some(item)) => {
                JsonValues::List { field, items: Box::new(Self::new(field, item)), offsets: vec![0], valid }
            }
            (DataType::Struct(fields), _) => {
                let members = fields.iter().zip(&shape.members).map(|(field, (_, own))| Self::new(field, own));
                JsonValues::Object { fields, shape, members: members.collect(), valid }
            }
            _ => JsonValues::Skipped,
        };
        Self { values, len: 0 }
    }

    pub fn add(&mut self, jiter: &mut Jiter, peek: Peek) -> Parsed {
        match &mut self.values {
            _ if peek == Peek::Null => return jiter.known_null().map(|()| self.add_null()),
            JsonValues::Skipped => jiter.known_skip(peek)?,
            JsonValues::Bool(values) => values.append_value(jiter.known_bool(peek)?),
            JsonValues::Int(values) => values.append_value(integer(jiter, peek)? as i64),
            JsonValues::Unsigned(values) => values.append_value(integer(jiter, peek)?),
            JsonValues::Float(values) if peek == Peek::String => {
                values.append_option(special_float(jiter.known_str()?))
            }
            JsonValues::Float(values) => values.append_value(jiter.known_float(peek)?),
            JsonValues::Text(values) if peek == Peek::String => values.append_value(jiter.known_str()?),
            JsonValues::Text(values) | JsonValues::Json(values) => {
                let start = jiter.current_index();
                jiter.known_skip(peek)?;
                values.append_value(str::from_utf8(jiter.slice_to_current(start)).unwrap_or_default());
            }
            JsonValues::Moment(values, data_type) => {
                values.append_option(Moment::parse(jiter.next_str()?).and_then(|moment| moment.value(data_type, false)))
            }
            JsonValues::List { items, offsets, valid, .. } => {
                let mut next = jiter.next_array()?;
                while let Some(peek) = next {
                    items.add(jiter, peek)?;
                    next = jiter.array_step()?;
                }
                offsets.push(items.len as i32);
                valid.append_non_null();
            }
            JsonValues::Object { shape, members, valid, .. } => {
                let mut next = jiter.next_object()?.and_then(|key| shape.index_of(key, 0));
                while let Some(index) = next {
                    let peek = jiter.peek()?;
                    members[index].add(jiter, peek)?;
                    // A repeated key is skipped, and counts once.
                    members[index].len = self.len + 1;
                    next = jiter.next_key()?.and_then(|key| shape.index_of(key, index + 1));
                }
                members.iter_mut().filter(|member| member.len == self.len).for_each(Self::add_null);
                valid.append_non_null();
            }
        }
        self.len += 1;
        Ok(())
    }

    fn add_null(&mut self) {
        match &mut self.values {
            JsonValues::Skipped => {}
            JsonValues::Bool(values) => values.append_null(),
            JsonValues::Int(values) | JsonValues::Moment(values, _) => values.append_null(),
            JsonValues::Unsigned(values) => values.append_null(),
            JsonValues::Float(values) => values.append_null(),
            JsonValues::Text(values) | JsonValues::Json(values) => values.append_null(),
            JsonValues::List { items, offsets, valid, .. } => {
                offsets.push(items.len as i32);
                valid.append_null();
            }
            JsonValues::Object { members, valid, .. } => {
                members.iter_mut().for_each(Self::add_null);
                valid.append_null();
            }
        }
        self.len += 1;
    }

    pub fn finish(self) -> Result<ArrayRef> {
        Ok(match self.values {
            JsonValues::Skipped => Arc::new(NullArray::new(self.len)),
            JsonValues::Bool(mut values) => Arc::new(values.finish()),
            JsonValues::Int(mut values) => Arc::new(values.finish()),
            JsonValues::Unsigned(mut values) => Arc::new(values.finish()),
            JsonValues::Float(mut values) => Arc::new(values.finish()),
            JsonValues::Text(mut values) | JsonValues::Json(mut values) => Arc::new(values.finish()),
            JsonValues::Moment(mut values, data_type) => moment_array(values.finish(), data_type)?,
            JsonValues::List { field, items, offsets, mut valid } => {
                let offsets = OffsetBuffer::new(offsets.into());
                Arc::new(ListArray::try_new(field.clone(), offsets, items.finish()?, valid.finish())?)
            }
            JsonValues::Object { fields, members, mut valid, .. } => {
                let members = members.into_iter().map(Self::finish).collect::<Result<_>>()?;
                Arc::new(StructArray::try_new_with_length(fields.clone(), members, valid.finish(), self.len)?)
            }
        })
    }
}

//! Infers and decodes a block in one pass, if the values at each path are of one kind, as programs write them.
//!
//! Any other block, and any with an error, is parsed once for its [`JsonShape`] and again for its columns.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanBufferBuilder, NullBufferBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, StringArray, StructArray,
    new_null_array,
};
use arrow_schema::{DataType, Field};

use super::cursor::{Cursor, Number};
use super::objects;
use super::shape::{JsonKind, JsonShape, MAX_SPARSE_KEYS};
use crate::source::formats::text::blocks::TextBlock;
use crate::source::formats::text::file_line::FileLine;
use crate::source::formats::text::masks::bytes_at;
use crate::source::schema::json::is_json_text;
use crate::time_text::{Moment, moment_array};

/// The shape of a block's rows, and the rows in the types inferred from this block alone.
pub struct Regular {
    pub shape: JsonShape,
    rows: ArrayRef,
}

impl Regular {
    pub(super) fn parse(block: &TextBlock, file: usize) -> Option<Self> {
        let mut rows = Column::new();
        let mut cursor = Cursor { text: &block.text, at: 0, keys: 0 };
        for (object, line, _) in objects(block) {
            cursor.at = object.start;
            rows.add(&mut cursor, FileLine { file, line })?;
            if cursor.at != object.end {
                return None;
            }
        }
        let len = rows.len;
        let (shape, rows) = rows.finish(len)?;
        Some(Self { shape, rows })
    }

    /// The rows as a struct of the resolved type. None if the conversion needs their source text.
    pub(super) fn decode(&self, row: &Field) -> Option<ArrayRef> {
        convert(&self.rows, row)
    }
}

fn convert(own: &ArrayRef, field: &Field) -> Option<ArrayRef> {
    let nulls = own.nulls().cloned();
    Some(match (own.data_type(), field.data_type()) {
        (DataType::Null, to) | (_, to @ DataType::Null) => new_null_array(to, own.len()),
        _ if is_json_text(field) => return None,
        (DataType::List(_), DataType::List(item)) => {
            let list = own.as_list::<i32>();
            Arc::new(
                ListArray::try_new(item.clone(), list.offsets().clone(), convert(list.values(), item)?, nulls).ok()?,
            )
        }
        (DataType::Struct(own_fields), DataType::Struct(fields)) => {
            let member = |(expected, field): (usize, &Arc<Field>)| {
                let is_expected = own_fields.get(expected).is_some_and(|own| own.name() == field.name());
                match if is_expected { Some(expected) } else { own_fields.find(field.name()).map(|found| found.0) } {
                    Some(index) => convert(own.as_struct().column(index), field),
                    None => Some(new_null_array(field.data_type(), own.len())),
                }
            };
            let members = fields.iter().enumerate().map(member).collect::<Option<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), members, nulls, own.len()).ok()?)
        }
        (from, to) if from == to => own.clone(),
        (DataType::Int64, DataType::UInt64) => {
            Arc::new(own.as_primitive::<Int64Type>().unary::<_, UInt64Type>(|value| value as u64))
        }
        (DataType::Int64, DataType::Float64) => {
            Arc::new(own.as_primitive::<Int64Type>().unary::<_, Float64Type>(|value| value as f64))
        }
        (DataType::Utf8, to @ (DataType::Date32 | DataType::Timestamp(..))) => {
            let moments = own.as_string::<i32>().iter().map(|text| Moment::parse(text?)?.value(to, false));
            moment_array(moments.collect(), to).ok()?
        }
        _ => return None,
    })
}

/// The values at one path. Missing ones become nulls when the next value comes, or at the end.
struct Column {
    /// Excludes the shapes of items and members, which are in their own columns.
    shape: JsonShape,
    values: Values,
    len: usize,
    /// Filled only up to the last null.
    valid: NullBufferBuilder,
    /// One bit per form of number that `shape` has seen. Short numbers of the same form add nothing new.
    number_forms: u8,
}

enum Values {
    Nulls,
    Bools(BooleanBufferBuilder),
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Texts { bytes: Vec<u8>, offsets: Vec<i32> },
    Lists { items: Box<Column>, offsets: Vec<i32> },
    Objects(Vec<(RawKey, Column)>),
}

impl Column {
    fn new() -> Self {
        let valid = NullBufferBuilder::new(0);
        Self { shape: JsonShape::default(), values: Values::Nulls, len: 0, valid, number_forms: 0 }
    }

    /// Adds the next value.
    #[inline(always)]
    fn add(&mut self, cursor: &mut Cursor, file_line: FileLine) -> Option<()> {
        match cursor.peek() {
            b'-' | b'0'..=b'9' | b'N' => self.add_number(cursor, file_line)?,
            b'n' => {
                self.shape.has_null = true;
                self.add_nulls(1);
                return cursor.word("null");
            }
            first => self.add_other(first, cursor, file_line)?,
        }
        self.len += 1;
        Some(())
    }

    #[inline(always)]
    fn add_number(&mut self, cursor: &mut Cursor, file_line: FileLine) -> Option<()> {
        let start = cursor.at;
        let number = cursor.number()?;
        let (form, is_long) = match number {
            Number::Integer(value) => (1 << u8::from(value < 0), cursor.at - start > 15),
            Number::Float(_) => (4, false),
        };
        if self.number_forms & form == 0 || is_long {
            self.note_number(cursor.since(start), form, number, file_line);
        }
        match (&mut self.values, number) {
            (Values::Integers(values), Number::Integer(value)) => values.push(value),
            (Values::Floats(values), Number::Integer(value)) => values.push(value as f64),
            (Values::Floats(values), Number::Float(value)) => values.push(value),
            _ => return None,
        }
        Some(())
    }

    /// Records a number in `shape`, and widens the column's type to fit it.
    #[cold]
    fn note_number(&mut self, text: &[u8], form: u8, number: Number, file_line: FileLine) {
        self.number_forms |= form;
        let kind = self.shape.add_number(text);
        self.shape.first[kind as usize].get_or_insert(file_line);
        if let Values::Nulls = self.values {
            self.values = Values::Integers(vec![0; self.len]);
        }
        if let (Values::Integers(values), Number::Float(_)) = (&self.values, number) {
            self.values = Values::Floats(values.iter().map(|&value| value as f64).collect());
        }
    }

    /// Adds a value that is neither a number nor null, and starts with the byte `first`.
    fn add_other(&mut self, first: u8, cursor: &mut Cursor, file_line: FileLine) -> Option<()> {
        if let Values::Nulls = self.values {
            self.values = match first {
                b'"' => Values::Texts { bytes: Vec::new(), offsets: vec![0] },
                b'[' => Values::Lists { items: Box::new(Self::new()), offsets: vec![0] },
                b'{' => Values::Objects(Vec::new()),
                _ => Values::Bools(BooleanBufferBuilder::new(0)),
            };
            self.values.add_blanks(self.len);
        }
        let kind = match (&mut self.values, first) {
            (Values::Bools(values), b't' | b'f') => {
                let value = first == b't';
                if value { cursor.word("true") } else { cursor.word("false") }?;
                values.append(value);
                JsonKind::Bool
            }
            (Values::Texts { bytes, offsets }, b'"') => {
                let kind = self.shape.add_text(cursor.string(bytes)?);
                offsets.push(bytes.len() as i32);
                kind
            }
            (Values::Lists { items, offsets }, b'[') => {
                items.add_items(cursor, file_line)?;
                offsets.push(items.len as i32);
                JsonKind::List
            }
            (Values::Objects(members), b'{') => {
                add_members(&mut self.shape, members, self.len, cursor, file_line)?;
                JsonKind::Object
            }
            _ => return None,
        };
        self.shape.first[kind as usize].get_or_insert(file_line);
        Some(())
    }

    /// Adds the items of the next list.
    #[inline(never)]
    fn add_items(&mut self, cursor: &mut Cursor, file_line: FileLine) -> Option<()> {
        cursor.at += 1;
        if cursor.peek() == b']' {
            return cursor.word("]");
        }
        loop {
            self.shape.uses += 1;
            self.add(cursor, file_line)?;
            match cursor.take() {
                b',' => {}
                last => return (last == b']').then_some(()),
            }
        }
    }

    fn add_nulls(&mut self, count: usize) {
        self.valid.append_n_non_nulls(self.len - self.valid.len());
        self.valid.append_n_nulls(count);
        self.values.add_blanks(count);
        self.len += count;
    }

    fn finish(mut self, len: usize) -> Option<(JsonShape, ArrayRef)> {
        if self.len < len {
            self.add_nulls(len - self.len);
        }
        self.valid.append_n_non_nulls(len - self.valid.len());
        let Self { mut shape, values, mut valid, .. } = self;
        let nulls = valid.finish();
        let array: ArrayRef = match values {
            Values::Nulls => Arc::new(NullArray::new(len)),
            Values::Bools(mut values) => Arc::new(BooleanArray::new(values.finish(), nulls)),
            Values::Integers(values) => Arc::new(Int64Array::new(shrunk(values).into(), nulls)),
            Values::Floats(values) => Arc::new(Float64Array::new(shrunk(values).into(), nulls)),
            Values::Texts { bytes, offsets } => {
                let offsets = OffsetBuffer::new(offsets.into());
                // SAFETY: each value is a whole `str`, and there is a null bit for each.
                Arc::new(unsafe { StringArray::new_unchecked(offsets, shrunk(bytes).into(), nulls) })
            }
            Values::Lists { items, offsets } => {
                let count = items.len;
                let (item, items) = items.finish(count)?;
                shape.item = Some(item.into());
                let field = Field::new_list_field(items.data_type().clone(), true);
                Arc::new(ListArray::try_new(field.into(), OffsetBuffer::new(offsets.into()), items, nulls).ok()?)
            }
            Values::Objects(members) => {
                let mut fields = Vec::new();
                let mut arrays = Vec::new();
                for ((key, own_shape), (_, member)) in shape.members.iter_mut().zip(members) {
                    let array;
                    (*own_shape, array) = member.finish(len)?;
                    fields.push(Field::new(&*key, array.data_type().clone(), true));
                    arrays.push(array);
                }
                Arc::new(StructArray::try_new_with_length(fields.into(), arrays, nulls, len).ok()?)
            }
        };
        Some((shape, array))
    }
}

impl Values {
    /// Adds placeholder values for null slots.
    fn add_blanks(&mut self, count: usize) {
        match self {
            Self::Nulls | Self::Objects(_) => {}
            Self::Bools(values) => values.append_n(count, false),
            Self::Integers(values) => values.resize(values.len() + count, 0),
            Self::Floats(values) => values.resize(values.len() + count, 0.0),
            Self::Texts { offsets, .. } | Self::Lists { offsets, .. } => {
                offsets.resize(offsets.len() + count, offsets[offsets.len() - 1]);
            }
        }
    }
}

fn shrunk<T>(mut values: Vec<T>) -> Vec<T> {
    values.shrink_to_fit();
    values
}

/// Adds the members of the next object, as this `row`.
#[inline(never)]
fn add_members(
    object: &mut JsonShape,
    members: &mut Vec<(RawKey, Column)>,
    row: usize,
    cursor: &mut Cursor,
    file_line: FileLine,
) -> Option<()> {
    object.objects += 1;
    cursor.at += 1;
    if cursor.peek() == b'}' {
        return cursor.word("}");
    }
    let mut expected = 0;
    loop {
        let index = match members.get(expected) {
            Some((key, _)) if key.skip(cursor) => expected,
            _ => find_member(object, members, expected, cursor)?,
        };
        let member = &mut members[index].1;
        if member.len != row {
            // The member is already past the row if the object has this key twice.
            member.add_nulls(row.checked_sub(member.len)?);
        }
        member.shape.uses += 1;
        member.add(cursor, file_line)?;
        expected = index + 1;
        match cursor.take() {
            b',' => {}
            last => return (last == b'}').then_some(()),
        }
    }
}

/// Reads a key and its colon, and returns its index among the members.
#[inline(never)]
fn find_member(
    object: &mut JsonShape,
    members: &mut Vec<(RawKey, Column)>,
    expected: usize,
    cursor: &mut Cursor,
) -> Option<usize> {
    let start = cursor.at;
    (cursor.peek() == b'"').then_some(())?;
    let index = object.index_or_add(cursor.string(&mut Vec::with_capacity(64))?, expected);
    (cursor.take() == b':').then_some(())?;
    object.keys_change_order |= index + 1 < expected;
    if index == members.len() {
        // With more keys, nulls must not be allocated before the shape shows that there are few enough.
        cursor.keys += 1;
        (cursor.keys <= MAX_SPARSE_KEYS).then_some(())?;
        members.push((RawKey::default(), Column::new()));
    }
    members[index].0.set(cursor.since(start));
    Some(index)
}

/// A key as it was last written, with its quotes, spaces and colon.
#[derive(Default)]
struct RawKey {
    bytes: Vec<u8>,
    /// The first 16 bytes, and a mask of the ones that are in use.
    start: u128,
    mask: u128,
}

impl RawKey {
    fn set(&mut self, bytes: &[u8]) {
        bytes.clone_into(&mut self.bytes);
        let len = bytes.len().min(16);
        let mut start = [0; 16];
        start[..len].copy_from_slice(&bytes[..len]);
        self.start = u128::from_le_bytes(start);
        self.mask = u128::MAX >> (8 * (16 - len));
    }

    /// Skips the key, if it is next.
    #[inline(always)]
    fn skip(&self, cursor: &mut Cursor) -> bool {
        let text = cursor.text.as_bytes();
        let is_next = u128::from_le_bytes(bytes_at(text, cursor.at)) & self.mask == self.start
            && (self.bytes.len() <= 16 || text[cursor.at..].starts_with(&self.bytes));
        cursor.at += if is_next { self.bytes.len() } else { 0 };
        is_next
    }
}

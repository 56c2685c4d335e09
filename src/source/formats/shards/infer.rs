//! Infers the type of each column from the members of all shards. A bad member makes only its own column unreadable.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::SHARDS_AT_ONCE;
use super::arrays::ArrayType;
use super::columns::{Column, Columns, KEY, Kind, integer, text};
use super::index::{Extent, Record};
use super::shard::{Fetched, Shard};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::in_order;
use crate::panics::catch_bug;
use crate::source::digest::hash_of;
use crate::source::formats::context::OpenContext;
use crate::source::formats::npy_header::NpyHeader;
use crate::source::formats::text::JsonDocuments;
use crate::source::schema::normal::with_read_error;

/// The key column, followed by `columns`.
pub(super) fn schema(shards: &[Shard], columns: &Columns, context: &OpenContext) -> Result<SchemaRef> {
    let names: Vec<_> = context.files.iter().map(|file| (&file.path, &file.name)).collect();
    let key = hash_of(&(context.format, context.options.specs.entries(), names));
    if let Some(cached) = context.cache.get(key) {
        return Ok(cached.schema());
    }
    let mut all: Vec<InferredType> = columns.0.iter().map(|_| InferredType::default()).collect();
    let infer_one = |&file: &usize| {
        let types = catch_bug(|| infer_types(&shards[file], file, columns));
        Ok((file, types.map_err(|error| error.in_file(&context.files[file].name))?))
    };
    in_order(&Vec::from_iter(0..shards.len()), SHARDS_AT_ONCE, infer_one, |(file, types)| {
        all.iter_mut().zip(types).for_each(|(all, own)| all.merge(own, &context.files[file].name));
        Ok(())
    })?;
    let fields = columns.0.iter().zip(all).map(|(column, inferred)| inferred.into_field(column, context));
    let schema =
        Arc::new(Schema::new(Vec::from_iter([Field::new(KEY, DataType::Utf8, false)].into_iter().chain(fields))));
    context.cache.put(key, &RecordBatch::new_empty(schema.clone()))?;
    Ok(schema)
}

fn infer_types(shard: &Shard, file: usize, columns: &Columns) -> Result<Vec<InferredType>> {
    let mut types: Vec<InferredType> = columns.0.iter().map(|_| InferredType::default()).collect();
    let typed = columns.0.iter().enumerate().filter(|(_, column)| column.kind != Kind::Bytes);
    let typed: Vec<_> = typed.map(|(position, column)| (position, column, shard.number_of(column))).collect();
    for section in shard.index.sections.iter().filter(|_| !typed.is_empty()) {
        let bytes = shard.records(section)?;
        let all_rows = 0..(section.rows.end - section.rows.start) as usize;
        let records = Record::of_rows(section, &bytes, &[all_rows])?;
        let unindexed = records.iter().flat_map(|record| {
            typed.iter().filter_map(move |&(_, column, suffix)| {
                Some((record.row, record.member(suffix).filter(|member| needs_all(column, member))?))
            })
        });
        let fetched = shard.fetch(unindexed)?;
        for &(position, column, suffix) in &typed {
            let inferred = &mut types[position];
            for record in &records {
                let Some(member) = record.member(suffix).filter(|_| inferred.first_error.is_none()) else { continue };
                match inferred.add(column, member, &fetched, (file, record.row)).map_err(|error| record.locate(error)) {
                    Err(error) if matches!(error.kind(), ErrorKind::Io | ErrorKind::Memory) => return Err(error),
                    added => inferred.first_error = added.err(),
                }
            }
        }
    }
    Ok(types)
}

/// Whether inferring the member's type needs more bytes than the index stores.
fn needs_all(column: &Column, member: &Extent) -> bool {
    let is_needed = match column.kind {
        Kind::Bytes | Kind::Text => false,
        Kind::Integer | Kind::Json => true,
        Kind::Array => column.is_gzip || NpyHeader::parse(member.start).is_err(),
    };
    is_needed && column.check_size(member.size).is_ok()
}

#[derive(Default)]
struct InferredType {
    json: JsonDocuments,
    array: Option<ArrayType>,
    /// The error of the first member that cannot be read.
    first_error: Option<Error>,
}

impl InferredType {
    fn add(&mut self, column: &Column, member: Extent, fetched: &Fetched, (file, row): (usize, u64)) -> Result<()> {
        column.check_size(member.size)?;
        if !member.is_in_index() && !needs_all(column, &member) {
            return if column.kind == Kind::Array {
                self.add_array(ArrayType::of(member.start, member.size)?)
            } else {
                Ok(())
            };
        }
        let contents = column.inflated(fetched.contents(member)?)?;
        match column.kind {
            Kind::Bytes => Ok(()),
            Kind::Text => text(&contents).map(drop),
            Kind::Integer => integer(&contents).map(drop),
            Kind::Json => self.json.add(&contents, file, row),
            Kind::Array => self.add_array(ArrayType::of(&contents, contents.len() as u64)?),
        }
    }

    fn add_array(&mut self, own: ArrayType) -> Result<()> {
        match &mut self.array {
            Some(all) => all.merge(own)?,
            none => *none = Some(own),
        }
        Ok(())
    }

    fn merge(&mut self, later: Self, file: &str) {
        self.json.merge(later.json);
        let conflict = later.array.and_then(|array| self.add_array(array).err());
        self.first_error = self.first_error.take().or(conflict).or(later.first_error).map(|error| error.in_file(file));
    }

    fn into_field(self, column: &Column, context: &OpenContext) -> Field {
        let name = &column.suffix;
        let of_type = |data_type| Field::new(name, data_type, true);
        let field = self.first_error.map_or(Ok(()), Err).and_then(|()| match column.kind {
            Kind::Bytes => Ok(of_type(DataType::Binary)),
            Kind::Text => Ok(of_type(DataType::Utf8)),
            Kind::Integer => Ok(of_type(DataType::Int64)),
            Kind::Json => self.json.field(name, context.files, context.options),
            Kind::Array => Ok(of_type(self.array.map_or(DataType::Null, |array| array.data_type()))),
        });
        field.unwrap_or_else(|error| {
            let plain = if matches!(column.kind, Kind::Integer | Kind::Json) { "str" } else { "bytes" };
            let can_be_declared = error.kind() != ErrorKind::Limit;
            let declared = format!(", or read it as it is stored with spec={{'{name}': sheaf.Spec((), {plain})}}");
            let declared = if can_be_declared { declared.as_str() } else { "" };
            let reason = error.reworded(|cause| format!("{cause}; leave the column out with columns={declared}"));
            with_read_error(of_type(DataType::Null), &reason)
        })
    }
}

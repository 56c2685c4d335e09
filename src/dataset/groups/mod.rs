//! Turns a long table into one row a group.
//!
//! [`Census`] finds the groups, [`Gathered`] brings the rows of each together if they are interleaved, and
//! [`Grouped`] lays list offsets over those rows.

mod census;
mod gathered;
mod grouped;
mod keys;
mod order;

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};

pub(super) use census::Census;
pub(super) use gathered::DEFAULT_MEMORY;
pub(super) use grouped::Grouped;

use super::nested::outermost_list;
use crate::column::{ColumnPath, Names, all_paths, field_at};
use crate::error::{Result, bail, error};

/// The columns that decide the groups and their order.
#[derive(Clone, Hash)]
pub(super) struct Grouping {
    pub keys: Vec<Names>,
    pub order: Vec<Names>,
    /// Those that the user calls static.
    pub constants: Vec<Names>,
}

impl Grouping {
    pub fn new(
        fields: &Fields,
        keys: &[ColumnPath],
        order: &[ColumnPath],
        constants: &[ColumnPath],
    ) -> Result<Option<Self>> {
        match (keys, order, constants) {
            ([], [], []) => return Ok(None),
            ([], [], _) => bail!(Value, "static names columns with one value a group, so it needs group_by"),
            ([], _, _) => bail!(Value, "order_by sorts the rows of each group, so it needs group_by"),
            _ => {}
        }
        let known = all_paths(fields);
        let resolve = |paths: &[ColumnPath], option: &str| {
            let each = |path: &ColumnPath| {
                let names = path.resolve(&known, option)?;
                let data_type = field_at(fields, &names).expect("the path is resolved").data_type();
                let in_list = outermost_list(fields, &names).is_some_and(|list| list.len() < names.len());
                if in_list || (option != "static" && data_type.is_nested()) {
                    let found = if in_list { "a field in a list".to_owned() } else { data_type.to_string() };
                    return Err(error!(Type, "{option} expects one value a row, found {found}").in_column(path));
                }
                Ok(names)
            };
            paths.iter().map(each).collect::<Result<Vec<_>>>()
        };
        Ok(Some(Self {
            keys: resolve(keys, "group_by")?,
            order: resolve(order, "order_by")?,
            constants: resolve(constants, "static")?,
        }))
    }

    pub fn paths(&self) -> Vec<Names> {
        [&self.keys[..], &self.order, &self.constants].concat()
    }

    fn scalars(&self) -> impl Iterator<Item = &Names> {
        self.keys.iter().chain(&self.constants)
    }

    /// Whether what lies at `path` has one value a group.
    pub fn is_scalar(&self, path: &[String]) -> bool {
        self.scalars().any(|scalar| path.starts_with(scalar))
    }

    pub fn schema(&self, flat: &Schema) -> SchemaRef {
        Arc::new(Schema::new(self.fields(flat.fields(), &[])))
    }

    fn fields(&self, flat: &Fields, parent: &[String]) -> Fields {
        let each = |field: &FieldRef| {
            let path = [parent, std::slice::from_ref(field.name())].concat();
            let data_type = match field.data_type() {
                _ if self.is_scalar(&path) => return Arc::new(field.as_ref().clone().with_nullable(true)),
                DataType::Struct(children) if self.scalars().any(|scalar| scalar.starts_with(&path)) => {
                    DataType::Struct(self.fields(children, &path))
                }
                _ => DataType::LargeList(Arc::new(field.as_ref().clone().with_name("item").with_nullable(true))),
            };
            Arc::new(Field::new(field.name(), data_type, true))
        };
        flat.iter().map(each).collect()
    }
}

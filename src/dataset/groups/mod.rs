//! `group_by`: turns a long table into one row per group.
//!
//! [`GroupIndex`] finds the groups, `GatheredTable` makes each contiguous if they are interleaved, and
//! [`Grouped`] adds list offsets over those rows.

mod grouped;
mod index;
mod keys;
mod on_grid;
mod order;
mod sections;

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};

pub(super) use grouped::Grouped;
pub(super) use index::GroupIndex;
pub(super) use on_grid::InterleavedRows;
pub(super) use order::ties;

use super::nested::{leaf_paths, outermost_list};
use super::time::Grid;
use crate::column::{Names, field_at};
use crate::error::{Result, error};
use crate::type_name::type_name;

/// The columns that decide the groups and their order.
#[derive(Clone)]
pub(crate) struct Grouping {
    pub keys: Vec<Names>,
    pub order: Vec<Names>,
    /// The columns that the user lists as `static`.
    pub constants: Vec<Names>,
    /// The time grid of `every`, on which each group's span is then computed.
    pub(super) grid: Option<Grid>,
}

impl Grouping {
    /// Rejects columns that cannot be grouped or sorted by.
    pub fn check(&self, fields: &Fields) -> Result<()> {
        for (paths, option) in [(&self.keys, "group_by"), (&self.order, "order_by"), (&self.constants, "static")] {
            for names in paths {
                let data_type = field_at(fields, names).expect("the path is resolved").data_type();
                let in_list = outermost_list(fields, names).is_some_and(|list| list.len() < names.len());
                if in_list || (option != "static" && data_type.is_nested()) {
                    let found = if in_list { "a field in a list".to_owned() } else { type_name(data_type) };
                    return Err(
                        error!(Type, "{option} expects one value per row, found {found}").in_column(names.join("."))
                    );
                }
            }
        }
        Ok(())
    }

    /// The leaves of `wanted` that have one value per group, and those that are in lists.
    fn scalars_and_lists(&self, wanted: &Schema) -> (Vec<Names>, Vec<Names>) {
        leaf_paths(wanted.fields()).into_iter().partition(|path| self.is_scalar(path))
    }

    /// The list columns of the grouped schema.
    pub fn lists(&self, grouped: &Schema) -> Vec<Names> {
        let leaves = self.scalars_and_lists(grouped).1;
        let mut lists: Vec<Names> =
            leaves.iter().filter_map(|leaf| Some(outermost_list(grouped.fields(), leaf)?.to_vec())).collect();
        lists.dedup();
        lists
    }

    pub fn paths(&self) -> Vec<Names> {
        [&self.keys[..], &self.order, &self.constants].concat()
    }

    fn scalars(&self) -> impl Iterator<Item = &Names> {
        self.keys.iter().chain(&self.constants)
    }

    /// Whether the field at `path` has one value per group.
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

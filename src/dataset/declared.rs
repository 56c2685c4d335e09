//! A column's spec, as a change to the field that it names.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{FieldRef, Fields};

use super::nested::Reach;
use super::reshaped::Change;
use crate::column::{field_at, item_field};
use crate::error::{Result, error};
use crate::spec::Spec;

#[derive(Clone)]
pub(super) struct Declared(Spec);

impl Declared {
    /// A spec has an axis for each list around its field too. Those lists hold other fields, so they stay as they are.
    pub fn new(spec: &Spec, fields: &Fields, path: &[String]) -> Result<Self> {
        let parents = (1..path.len()).filter_map(|end| field_at(fields, &path[..end]));
        let lists = parents.flat_map(|parent| {
            std::iter::successors(item_field(parent.data_type()), |item| item_field(item.data_type()))
        });
        let own = match (lists.count(), spec.shape()) {
            (0, _) => Ok(spec.clone()),
            (outer, shape) if shape.get(..outer).is_some_and(|axes| axes.iter().all(Option::is_none)) => {
                spec.replace(&shape[outer..], spec.element())
            }
            (outer, _) => Err(error!(
                Value,
                "this field lies in {outer} list(s), so its shape starts with as many None, but found {spec}"
            )),
        };
        own.map(Self).map_err(|error| error.in_column(path.join(".")))
    }
}

impl Change for Declared {
    const REACH: Reach = Reach::Field;

    fn field(&self, field: &FieldRef) -> Result<FieldRef> {
        Ok(Arc::new(self.0.shape_field(field)?.with_nullable(true)))
    }

    fn values(&self, values: &ArrayRef) -> Result<ArrayRef> {
        self.0.shape_column(values)
    }
}

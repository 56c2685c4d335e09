//! Follows an ordered categorical through the steps to the files that list its categories.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, FieldRef, Fields};

use super::Dataset;
use super::node::Node;
use super::operator::Operator;
use crate::column::{field_at, innermost, item_field, with_item};
use crate::error::{ErrorKind, Result};
use crate::source::{conform_array, merge_categories, with_categories};

impl Dataset {
    /// The values of an ordered categorical, in their order. None if the column is encoded.
    pub(super) fn categories(&self, path: &[String]) -> Result<Option<ArrayRef>> {
        if self.has_vocabulary_at(path) { Ok(None) } else { self.decoded_categories(path) }
    }

    /// As [`Self::categories`], also for the values that an encoded column's codes stand for.
    pub(super) fn decoded_categories(&self, path: &[String]) -> Result<Option<ArrayRef>> {
        if field_at(self.info().schema.fields(), path).is_none() {
            return Ok(None);
        }
        match (self.node(), self.operator(), self.source_of(path)) {
            (_, Operator::Scan(scanned), _) => scanned.files.categories(path),
            (Node::Concat(_) | Node::Mix(_), ..) => {
                let lists = self.parents().iter().map(|parent| parent.decoded_categories(path));
                let Some(lists) = lists.collect::<Result<Option<Vec<_>>>>()? else { return Ok(None) };
                let alike = lists.iter().map(|list| conform_array(list, lists[0].data_type(), ""));
                let merged = alike.collect::<Result<Vec<_>>>().and_then(|lists| merge_categories(&lists));
                merged.map(Some).map_err(|error| error.in_column(path.join(".")))
            }
            (_, _, Some(source)) => self.input().decoded_categories(&source),
            (Node::Encode(_), _, None) => self.input().decoded_categories(path),
            (Node::Join(_), _, None) => self.inputs()[1].decoded_categories(path),
            _ => Ok(None),
        }
    }

    /// The fields for a copy of the rows, with the categories of each ordered categorical in its metadata.
    pub(super) fn fields_with_categories(&self) -> Result<Fields> {
        let fields = self.info().schema.fields();
        // Following every column of a wide table is slow.
        let has_any = self.fold(|_| false, &mut |data, inputs: Vec<bool>| {
            Ok(inputs.contains(&true) || matches!(data.operator(), Operator::Scan(own) if own.files.has_categories()))
        })?;
        if has_any { self.with_categories_below(fields, &[]) } else { Ok(fields.clone()) }
    }

    fn with_categories_below(&self, fields: &Fields, parent: &[String]) -> Result<Fields> {
        let each = |field: &FieldRef| self.with_categories_at(field, &[parent, &[field.name().clone()]].concat());
        fields.iter().map(each).collect()
    }

    fn with_categories_at(&self, field: &FieldRef, path: &[String]) -> Result<FieldRef> {
        let own = field.as_ref().clone();
        Ok(Arc::new(match (field.data_type(), item_field(field.data_type())) {
            (DataType::Struct(children), _) => {
                own.with_data_type(DataType::Struct(self.with_categories_below(children, path)?))
            }
            (list, Some(item)) if matches!(innermost(list), DataType::Struct(_)) => {
                own.with_data_type(with_item(list, self.with_categories_at(item, path)?))
            }
            _ => match self.decoded_categories(path) {
                Ok(Some(categories)) => with_categories(own, &categories, self.has_vocabulary_at(path))?,
                Err(error) if !matches!(error.kind(), ErrorKind::Value | ErrorKind::Type) => return Err(error),
                // Sources that disagree on the order have no order to keep.
                Ok(None) | Err(_) => own,
            },
        }))
    }
}

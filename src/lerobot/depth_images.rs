//! The step that marks a camera's stored images as depth maps.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow_array::{ArrayRef, LargeListArray, RecordBatch, StructArray, new_null_array};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

use crate::column::{ColumnPath, item_field};
use crate::dataset::Step;
use crate::error::{Result, bail};
use crate::type_name::type_name;

/// Adds the field `depth` to each cell. It is null, since the images store distances and need no scale.
pub(super) struct DepthImages(pub String);

/// The item of a camera's lists, and its fields with `depth`.
fn item_and_fields(camera: &Field) -> Result<(&FieldRef, Fields)> {
    let Some((item, DataType::Struct(fields))) = item_field(camera.data_type()).map(|item| (item, item.data_type()))
    else {
        bail!(
            Type,
            "expected the images of the depth camera '{}', found {}",
            camera.name(),
            type_name(camera.data_type())
        );
    };
    Ok((item, fields.iter().cloned().chain([Field::new("depth", DataType::Utf8, true).into()]).collect()))
}

impl Step for DepthImages {
    fn describe(&self) -> String {
        format!("depth_images('{}')", self.0)
    }

    fn fingerprint(&self) -> Option<String> {
        Some(self.describe())
    }

    fn reads(&self) -> Vec<ColumnPath> {
        vec![[self.0.as_str()].into()]
    }

    fn makes(&self, read: &Schema) -> Result<Vec<Field>> {
        let (_, fields) = item_and_fields(read.field(0))?;
        Ok(vec![Field::new(&self.0, DataType::new_large_list(DataType::Struct(fields), true), true)])
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let (item, fields) = item_and_fields(rows.schema_ref().field(0))?;
        let lists = cast(rows.column(0), &DataType::LargeList(item.clone()))?;
        let (_, offsets, cells, null_lists) = lists.as_list::<i64>().clone().into_parts();
        let (_, mut columns, nulls) = cells.as_struct().clone().into_parts();
        columns.push(new_null_array(&DataType::Utf8, cells.len()));
        let item = Arc::new(Field::new_list_field(DataType::Struct(fields.clone()), true));
        let cells = Arc::new(StructArray::try_new(fields, columns, nulls)?);
        Ok(vec![Arc::new(LargeListArray::try_new(item, offsets, cells, null_lists)?)])
    }

    fn is_itemwise(&self) -> bool {
        true
    }
}

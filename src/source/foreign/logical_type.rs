//! Recognises columns whose stored values encode another logical type, and converts them to that type.

use std::sync::Arc;

use arrow::array::{AsArray, make_array};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType, Field, FieldRef};
use serde_json::{Value, json};

use super::periods::Period;
use super::{tensors, vectors};
use crate::column::{item_field, with_item};
use crate::error::{Result, error};
use crate::source::request::options::OpenOptions;
use crate::source::schema::conform::conform_array;
use crate::source::schema::normal::{reorders_axes, with_read_error};

const NAME: &str = "ARROW:extension:name";
const METADATA: &str = "ARROW:extension:metadata";

/// The logical type of a stored field, and how to convert to it.
pub(super) struct LogicalType {
    /// The field after conversion.
    pub field: FieldRef,
    conversion: Conversion,
}

enum Conversion {
    Cast,
    Period(Period),
    /// Flat values and their shapes become nested lists of this depth.
    Ragged(usize),
    SparkVector,
    /// The conversions of a struct's fields, or of a list's items.
    Below(Vec<Option<LogicalType>>),
}

/// The options that decide whether a field is left as stored.
pub(super) struct Context<'a> {
    pub options: &'a OpenOptions,
    pub wanted: &'a [Vec<String>],
    pub has_spark_vectors: bool,
}

impl Context<'_> {
    /// Whether the user selects a subfield of `path`.
    pub fn selects_subfield(&self, path: &[String]) -> bool {
        self.wanted.iter().any(|wanted| wanted.len() > path.len() && wanted.starts_with(path))
    }

    /// Whether the user declared a spec for `path` that the stored type already fits.
    pub fn declares(&self, path: &[String], stored: &Field) -> bool {
        // A period's ordinal must not be read as a number of seconds.
        let spec = self.options.specs.of(path).filter(|spec| !spec.dtype().is_some_and(|dtype| dtype.is_time()));
        spec.is_some_and(|spec| spec.shape_field(stored).is_ok())
    }
}

impl LogicalType {
    /// `field` is the normalized field at `path`.
    pub fn of(field: &FieldRef, path: &[String], context: &Context) -> Option<Self> {
        let own = Self::of_extension(field).or_else(|| Self::of_unknown_shape(field)).or_else(|| {
            let is_vector = context.has_spark_vectors && vectors::is_vector(field.data_type());
            is_vector.then(|| Self::new(field, vectors::dense_type(), Conversion::SparkVector))
        });
        match own {
            Some(_) if context.selects_subfield(path) || context.declares(path, field) => None,
            Some(own) => Some(own),
            None => Self::below(field, path, context),
        }
    }

    /// The conversion of flat values in `field` whose shapes have `ndim` axes. [`Self::apply`] takes a struct of both.
    pub fn ragged(field: &Field, values: &FieldRef, ndim: usize) -> Option<Self> {
        Some(Self::new(field, tensors::ragged_type(values, ndim)?, Conversion::Ragged(ndim)))
    }

    fn new(stored: &Field, data_type: DataType, conversion: Conversion) -> Self {
        let mut field = stored.clone().with_data_type(data_type);
        field.metadata_mut().retain(|key, _| key != NAME && key != METADATA);
        Self { field: Arc::new(field), conversion }
    }

    fn of_extension(field: &Field) -> Option<Self> {
        let name = field.extension_type_name()?;
        let notes: Value = serde_json::from_str(field.extension_type_metadata().unwrap_or("")).unwrap_or_default();
        match (name, field.data_type()) {
            ("arrow.bool8", DataType::Int8) => Some(Self::new(field, DataType::Boolean, Conversion::Cast)),
            ("pandas.period", DataType::Int64) => {
                let period = Period::named(notes["freq"].as_str()?)?;
                Some(Self::new(field, period.data_type(), Conversion::Period(period)))
            }
            ("ray.data.arrow_tensor" | "ray.data.arrow_tensor_v2", list) => {
                let shape: Vec<i32> = serde_json::from_value(notes).ok()?;
                let size =
                    shape.iter().try_fold(1i32, |size, &axis| size.checked_mul(axis).filter(|&size| size > 0))?;
                let flat = DataType::FixedSizeList(item_field(list)?.clone(), size);
                let mut tensor = Self::new(field, flat, Conversion::Cast);
                let metadata = Arc::make_mut(&mut tensor.field).metadata_mut();
                metadata.insert(NAME, "arrow.fixed_shape_tensor");
                metadata.insert(METADATA, json!({"shape": shape}).to_string());
                Some(tensor)
            }
            ("ray.data.arrow_variable_shaped_tensor" | "arrow.variable_shape_tensor", DataType::Struct(parts)) => {
                let [data, shape] = &parts[..] else { return None };
                let ndim = match shape.data_type() {
                    _ if reorders_axes(&notes["permutation"]) => return None,
                    DataType::FixedSizeList(_, ndim) => *ndim as usize,
                    _ => notes.as_u64()? as usize,
                };
                Self::ragged(field, data, ndim)
            }
            _ => None,
        }
    }

    fn of_unknown_shape(field: &Field) -> Option<Self> {
        field.extension_type_name().filter(|name| name.starts_with("ray.data.arrow_tensor"))?;
        let reason = error!(Value, "the shape of these tensors cannot be read; declare it with spec=");
        Some(Self { field: Arc::new(with_read_error(field.clone(), &reason)), conversion: Conversion::Cast })
    }

    fn below(field: &FieldRef, path: &[String], context: &Context) -> Option<Self> {
        let (children, logical_types): (&[FieldRef], Vec<_>) = match (field.data_type(), item_field(field.data_type()))
        {
            (DataType::Struct(children), _) => {
                let of_child = |child: &FieldRef| Self::of(child, &[path, &[child.name().clone()]].concat(), context);
                (children, children.iter().map(of_child).collect())
            }
            (_, Some(item)) => (std::slice::from_ref(item), vec![Self::of(item, path, context)]),
            (_, None) => return None,
        };
        logical_types.iter().flatten().next()?;
        let mut fields =
            children.iter().zip(&logical_types).map(|(own, logical)| logical.as_ref().map_or(own, |m| &m.field));
        let data_type = match field.data_type() {
            DataType::Struct(_) => DataType::Struct(fields.cloned().collect()),
            list => with_item(list, fields.next()?.clone()),
        };
        Some(Self {
            field: Arc::new(field.as_ref().clone().with_data_type(data_type)),
            conversion: Conversion::Below(logical_types),
        })
    }

    /// `stored` has the type of the normalized field.
    pub fn apply(&self, stored: &ArrayRef) -> Result<ArrayRef> {
        match &self.conversion {
            Conversion::Cast => conform_array(stored, self.field.data_type(), self.field.name()),
            Conversion::Period(period) => period.starts(stored.as_primitive()),
            Conversion::Ragged(ndim) => tensors::ragged(stored.as_struct(), *ndim),
            Conversion::SparkVector => vectors::dense(stored.as_struct()),
            Conversion::Below(logical_types) => {
                let data = stored.to_data();
                let apply = |(child, logical): (&arrow_data::ArrayData, &Option<Self>)| match logical {
                    Some(logical) => Ok(logical.apply(&make_array(child.clone()))?.to_data()),
                    None => Ok(child.clone()),
                };
                let children = data.child_data().iter().zip(logical_types).map(apply).collect::<Result<_>>()?;
                let changed = data.into_builder().data_type(self.field.data_type().clone()).child_data(children);
                Ok(make_array(changed.build()?))
            }
        }
    }
}

//! The leaves of a nested schema, each with the lists above it.

use arrow_schema::{DataType, Field, Schema};

use crate::column::{Names, item_field};
use crate::error::{Result, bail, error};
use crate::limits::MAX_DEPTH;
use crate::meaning::Meaning;
use crate::spec::{SpecType, element_of, tensor_shape};
use crate::type_name::type_name;

/// A column of numbers or text, under any number of structs and lists.
#[derive(Clone, Debug)]
pub(crate) struct Leaf {
    pub names: Names,
    /// The index of the column, and then of the field in each struct on the path.
    pub children: Vec<usize>,
    /// For each list on the path, its shape if that is fixed.
    pub lists: Vec<Option<Vec<usize>>>,
    pub content: SpecType,
    /// The Arrow type of its values.
    pub stored: DataType,
    pub meaning: Meaning,
}

impl Leaf {
    /// Every leaf, in the schema's order.
    pub fn all(schema: &Schema) -> Result<Vec<Self>> {
        let mut leaves = Vec::new();
        let root = Self {
            names: Vec::new(),
            children: Vec::new(),
            lists: Vec::new(),
            content: SpecType::Text,
            stored: DataType::Null,
            meaning: Meaning::default(),
        };
        for (position, field) in schema.fields().iter().enumerate() {
            root.child(position, field).descend(field, &mut leaves)?;
        }
        Ok(leaves)
    }

    /// The size of each axis of one row, or none where it is ragged.
    pub fn dims(&self) -> Vec<Option<usize>> {
        let axes = |list: &Option<Vec<usize>>| {
            list.as_ref().map_or(vec![None], |shape| shape.iter().copied().map(Some).collect())
        };
        self.lists.iter().flat_map(axes).collect()
    }

    /// The number of axes up to and including the last ragged one.
    pub fn ragged_depth(&self) -> usize {
        self.dims().iter().rposition(Option::is_none).map_or(0, |last| last + 1)
    }

    pub fn path(&self) -> String {
        self.names.join(".")
    }

    fn child(&self, position: usize, field: &Field) -> Self {
        let mut child = Self { meaning: Meaning::of(field), ..self.clone() };
        child.names.push(field.name().clone());
        child.children.push(position);
        child
    }

    fn descend(mut self, field: &Field, leaves: &mut Vec<Self>) -> Result<()> {
        if self.names.len() + self.lists.len() > MAX_DEPTH + 1 {
            bail!(Limit, "column '{}' exceeds the limit of nesting {MAX_DEPTH} deep", self.names[0]);
        }
        match (field.data_type(), item_field(field.data_type())) {
            (_, Some(item)) => {
                self.lists.push(fixed_shape(field).map_err(|error| error.in_column(self.path()))?);
                self.descend(item, leaves)
            }
            (DataType::Struct(fields), _) => {
                for (position, field) in fields.iter().enumerate() {
                    self.child(position, field).descend(field, leaves)?;
                }
                Ok(())
            }
            (DataType::Dictionary(_, values), _) => self.descend(&Field::new("", (**values).clone(), true), leaves),
            (DataType::RunEndEncoded(_, values), _) => self.descend(values, leaves),
            (data_type, _) => {
                let unsupported = |_| {
                    error!(Type, "no batch holds {}: leave it out with columns=", type_name(data_type))
                        .in_column(self.path())
                };
                self.content = element_of(data_type).map_err(unsupported)?;
                self.stored = data_type.clone();
                leaves.push(self);
                Ok(())
            }
        }
    }
}

/// The axes of a list whose size is fixed.
fn fixed_shape(field: &Field) -> Result<Option<Vec<usize>>> {
    let DataType::FixedSizeList(_, size) = *field.data_type() else { return Ok(None) };
    let shape = tensor_shape(field)?.unwrap_or_else(|| vec![size as usize]);
    if shape.iter().try_fold(1, |len: usize, &axis| len.checked_mul(axis)) != Some(size as usize) {
        bail!(Value, "expected a tensor of {size} elements, found the shape {shape:?}");
    }
    Ok(Some(shape))
}

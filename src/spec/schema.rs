//! Trees of specs to and from Arrow schemas.

use arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};

use super::metadata::{Bound, NodeKind, Notes};
use super::record::{check_depth, check_distinct, container, schema_of};
use super::{Spec, SpecType};
use crate::DType;
use crate::column::item_field;
use crate::error::{Result, bail, error};
use crate::tree::Tree;
use crate::type_name::type_name;

pub(super) const EXTENSION_NAME: &str = "ARROW:extension:name";
pub(super) const EXTENSION_METADATA: &str = "ARROW:extension:metadata";

impl Tree<Spec> {
    /// The schema of a table with one such tree per row. [`Self::from_schema`] returns the same tree.
    ///
    /// Containers are structs, fixed axes fixed-size lists and ragged axes lists. Bounds, and which
    /// structs represent tuples or lists, are in the metadata.
    ///
    /// ```
    /// use sheaf::{DType, Spec, tree::Tree};
    ///
    /// let specs = Tree::dict([("action", Tree::Leaf(Spec::new([2], DType::Float32).between(-1, 1)?))]);
    /// assert_eq!(Tree::from_schema(&specs.to_schema()?)?, specs);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn to_schema(&self) -> Result<Schema> {
        schema_of(&self.try_map(|path, spec| spec.to_field().map_err(|error| path.annotate(error)))?)
    }

    /// The specs of a row of any schema. A list of structs is a dict of specs with a ragged first axis.
    pub fn from_schema(schema: &Schema) -> Result<Self> {
        let root = SchemaReader { dicts_only: false, names: Vec::new(), shape: Vec::new() };
        root.fields(Notes::read(schema.metadata())?.node, schema.fields())
    }
}

/// As [`Tree::from_schema`], but every struct is a dict of its fields' names, as it is in a batch.
pub(crate) fn specs_of(fields: &Fields) -> Result<Tree<Spec>> {
    SchemaReader { dicts_only: true, names: Vec::new(), shape: Vec::new() }.fields(None, fields)
}

/// A position in a schema.
#[derive(Clone)]
struct SchemaReader<'a> {
    dicts_only: bool,
    names: Vec<&'a str>,
    /// The axes of the lists above.
    shape: Vec<Option<usize>>,
}

impl<'a> SchemaReader<'a> {
    fn fields(&self, node: Option<NodeKind>, fields: &'a Fields) -> Result<Tree<Spec>> {
        let children = fields.iter().map(|field| {
            let mut below = self.clone();
            below.names.push(field.name());
            below.field(field, Notes::default()).map_err(|error| error.in_column(below.names.join(".")))
        });
        let children = children.collect::<Result<Vec<_>>>()?;
        if self.dicts_only {
            check_distinct(fields)?;
            return Ok(Tree::dict(fields.iter().map(|field| field.name().as_str()).zip(children)));
        }
        container(node, fields, children)
    }

    /// `outer` is the notes of the lists around the field.
    fn field(&mut self, field: &'a Field, outer: Notes) -> Result<Tree<Spec>> {
        check_depth(self.names.len().max(self.shape.len()))?;
        let notes = Some(Notes::read(field.metadata())?).filter(|notes| *notes != Notes::default()).unwrap_or(outer);
        if let Some(item) = item_field(field.data_type()) {
            match (tensor_shape(field)?, field.data_type()) {
                (Some(shape), _) => self.shape.extend(shape.into_iter().map(Some)),
                (_, DataType::FixedSizeList(_, size)) => self.shape.push(usize::try_from(*size).ok()),
                _ => self.shape.push(None),
            }
            return self.field(item, notes);
        }
        match field.data_type() {
            DataType::Struct(fields) => self.fields(notes.node, fields),
            DataType::Null if notes.node.is_some() && !self.dicts_only => {
                container(notes.node, &Fields::empty(), Vec::new())
            }
            leaf => {
                let element = match notes.dtype.filter(|_| !self.dicts_only) {
                    Some(name) => name.parse()?,
                    None if field.metadata().get(EXTENSION_NAME).is_some_and(|name| name == "arrow.bool8") => {
                        DType::Bool.into()
                    }
                    None => element_of(leaf)?,
                };
                let spec = Spec::ragged(self.shape.clone(), element);
                Ok(Tree::Leaf(match &notes.bounds {
                    Some([minimum, maximum]) => spec.with_bounds([minimum.parse()?, maximum.parse()?])?,
                    None => spec,
                }))
            }
        }
    }
}

/// The shape of an `arrow.fixed_shape_tensor`.
pub(crate) fn tensor_shape(field: &Field) -> Result<Option<Vec<usize>>> {
    #[derive(serde::Deserialize)]
    struct Extension {
        shape: Vec<usize>,
    }
    if field.metadata().get(EXTENSION_NAME).is_none_or(|name| name != "arrow.fixed_shape_tensor") {
        return Ok(None);
    }
    let text = field.metadata().get(EXTENSION_METADATA).map_or("", String::as_str);
    let extension: Extension =
        serde_json::from_str(text).map_err(|cause| error!(Value, "the tensor has no shape: {cause}"))?;
    Ok(Some(extension.shape))
}

pub(crate) fn element_of(leaf: &DataType) -> Result<SpecType> {
    match leaf {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Ok(SpecType::Text),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => {
            Ok(SpecType::Bytes)
        }
        DataType::Dictionary(_, values) => element_of(values),
        DataType::RunEndEncoded(_, values) => element_of(values.data_type()),
        _ => DType::of_arrow(leaf)
            .map(SpecType::Tensor)
            .ok_or_else(|| error!(Type, "no spec describes {}", type_name(leaf))),
    }
}

/// The usual Arrow type for a column of this element type. bfloat16 is stored as float32.
pub(super) fn arrow_type(element: SpecType) -> DataType {
    match element {
        SpecType::Text => DataType::Utf8,
        SpecType::Bytes => DataType::Binary,
        SpecType::Tensor(DType::Bool) => DataType::Boolean,
        SpecType::Tensor(DType::BFloat16) => DataType::Float32,
        SpecType::Tensor(DType::Date) => DataType::Date32,
        SpecType::Tensor(dtype) => dtype.storage(),
    }
}

/// The type of one axis around `items`.
pub(super) fn list_type(size: Option<usize>, items: DataType) -> Result<DataType> {
    match size.map(i32::try_from) {
        None => Ok(DataType::new_list(items, true)),
        Some(Ok(size)) => Ok(DataType::new_fixed_size_list(items, size, true)),
        Some(Err(_)) => bail!(Limit, "a fixed axis in Arrow has at most {} elements", i32::MAX),
    }
}

impl Spec {
    fn to_field(&self) -> Result<Field> {
        check_depth(self.ndim())?;
        let data_type = self.shape.iter().try_rfold(arrow_type(self.element), |items, &size| list_type(size, items))?;
        // Parquet's coarsest timestamp counts milliseconds.
        let is_stored_as_another = |dtype: &DType| matches!(dtype, DType::BFloat16 | DType::DateTime(TimeUnit::Second));
        let notes =
            Notes { dtype: self.dtype().filter(is_stored_as_another).map(|dtype| dtype.to_string()), ..self.notes() };
        Ok(Field::new("", data_type, true).with_metadata(notes.written_to(Default::default())))
    }

    pub(super) fn notes(&self) -> Notes {
        Notes { bounds: self.bounds().map(|(minimum, maximum)| [minimum, maximum].map(Bound::new)), ..Notes::default() }
    }
}

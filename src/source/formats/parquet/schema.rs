//! A file's Arrow schema, with the leaf columns and definition levels that store each field.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema, TimeUnit};
use parquet::basic::Repetition;
use parquet::file::metadata::RowGroupMetaData;
use parquet::schema::types::Type;

use super::embedded::ArrowSchema;
use super::errors::damaged;
use super::footer::Footer;
use super::leaf::{Layer, LeafColumn, decoded_type};
use super::sizes;
use super::writer::Writer;
use crate::DType;
use crate::column::{innermost, item_field, with_item};
use crate::error::Result;
use crate::limits::MAX_DEPTH;
use crate::source::request::options::OpenOptions;
use crate::source::schema::normal::too_deep;

/// A field, and where it is stored.
#[derive(Clone)]
pub(super) struct SchemaNode {
    pub field: FieldRef,
    /// A struct's fields or a list's item.
    pub children: Vec<SchemaNode>,
    /// The first leaf column at or below this field.
    pub column: usize,
}

/// The fields of a file.
pub(super) struct Columns {
    pub schema: Arc<Schema>,
    pub leaves: Vec<LeafColumn>,
    nodes: Vec<SchemaNode>,
}

impl Columns {
    /// The INT96 times of the leaves `in_nanos` are read as nanoseconds.
    pub fn new(footer: &Footer, options: &OpenOptions, in_nanos: &[usize]) -> Result<Self> {
        let descriptor = footer.metadata.file_metadata().schema_descr();
        let ArrowSchema { schema, mut written } = ArrowSchema::new(footer)?;
        if written.len() != descriptor.num_columns() {
            written.clear();
        }
        let mut routes = Vec::new();
        descriptor.root_schema().get_fields().iter().for_each(|field| find_routes(field, &mut Vec::new(), &mut routes));
        let mut walk = Walk { footer, options, in_nanos, written, routes, above: Vec::new(), leaves: Vec::new() };
        let nodes = schema.fields().iter().map(|field| walk.node(field)).collect::<Result<Vec<_>>>()?;
        let schema = Arc::new(Schema::new_with_metadata(fields_of(&nodes), schema.metadata().clone()));
        Ok(Self { schema, leaves: walk.leaves, nodes })
    }

    /// The fields that `wanted` names.
    pub fn project(&self, wanted: &Schema) -> Vec<SchemaNode> {
        project(&self.nodes, wanted.fields())
    }

    /// The leaf at `path`, unless it is inside a list.
    pub fn scalar(&self, path: &[String]) -> Option<&SchemaNode> {
        let mut nodes = &self.nodes;
        let mut found = None;
        for name in path {
            let node = nodes.iter().find(|node| node.field.name() == name)?;
            nodes = &node.children;
            found = Some(node);
        }
        found.filter(|node| node.children.is_empty() && self.leaves[node.column].lists() == 0)
    }

    /// The decoded size of some leaves of a row group, as the footer states it.
    pub fn decoded_bytes(&self, group: &RowGroupMetaData, columns: &[usize]) -> u64 {
        let leaf_bytes = |&column: &usize| sizes::stated(&self.leaves[column], group.column(column), group);
        columns.iter().map(leaf_bytes).fold(0, u64::saturating_add)
    }
}

/// The leaf columns below `nodes`, in order.
pub(super) fn leaf_columns(nodes: &[SchemaNode]) -> Vec<usize> {
    let below =
        |node: &SchemaNode| if node.children.is_empty() { vec![node.column] } else { leaf_columns(&node.children) };
    nodes.iter().flat_map(below).collect()
}

pub(super) fn fields_of(nodes: &[SchemaNode]) -> Fields {
    nodes.iter().map(|node| node.field.clone()).collect()
}

/// Lists, for each leaf, the repetition of every element from the top level down to it.
fn find_routes(element: &Type, above: &mut Vec<Repetition>, routes: &mut Vec<Vec<Repetition>>) {
    let info = element.get_basic_info();
    above.push(if info.has_repetition() { info.repetition() } else { Repetition::REQUIRED });
    match element.is_primitive() {
        true => routes.push(above.clone()),
        false => element.get_fields().iter().for_each(|field| find_routes(field, above, routes)),
    }
    above.pop();
}

/// Pairs Arrow's fields with Parquet's leaves, which come in the same order.
struct Walk<'a> {
    footer: &'a Footer,
    options: &'a OpenOptions,
    in_nanos: &'a [usize],
    /// The leaves of the embedded schema, if there is one.
    written: Vec<Field>,
    routes: Vec<Vec<Repetition>>,
    above: Vec<FieldRef>,
    leaves: Vec<LeafColumn>,
}

impl Walk<'_> {
    fn node(&mut self, field: &FieldRef) -> Result<SchemaNode> {
        if self.above.len() > MAX_DEPTH {
            return Err(too_deep().in_column(self.above[0].name()));
        }
        let column = self.leaves.len();
        self.above.push(field.clone());
        let node = match (field.data_type(), item_field(field.data_type())) {
            (DataType::Struct(fields), _) => {
                parent(field, fields.iter().map(|field| self.node(field)).collect::<Result<_>>()?)
            }
            (_, Some(item)) => parent(field, vec![self.node(item)?]),
            (data_type, None) => {
                let leaf =
                    self.leaf(data_type).ok_or_else(|| damaged("its type is not valid").in_column(field.name()))?;
                let field = Arc::new(field.as_ref().clone().with_data_type(leaf.data_type.clone()));
                self.leaves.push(leaf);
                SchemaNode { field, children: Vec::new(), column }
            }
        };
        self.above.pop();
        Ok(node)
    }

    fn leaf(&self, data_type: &DataType) -> Option<LeafColumn> {
        let mut route = self.routes.get(self.leaves.len())?.iter().copied().peekable();
        let mut layers = Vec::<Layer>::new();
        let mut names = Vec::new();
        let mut defined = 0;
        for (depth, field) in self.above.iter().enumerate() {
            // Arrow's keys are never nullable, but some writers declare them optional.
            let in_map = depth >= 2 && matches!(self.above[depth - 2].data_type(), DataType::Map(..));
            let optional = if in_map { route.peek() == Some(&Repetition::OPTIONAL) } else { field.is_nullable() };
            let mut next = |kind| route.find(|&step| step != Repetition::REQUIRED).filter(|&step| step == kind);
            if optional {
                defined += next(Repetition::OPTIONAL).map(|_| 1)?;
            }
            if !layers.last().is_some_and(|layer| layer.is_list) {
                names.push(field.name().clone());
            }
            let is_list = item_field(field.data_type()).is_some();
            let fixed_size = match field.data_type() {
                DataType::FixedSizeList(_, size) => Some(usize::try_from(*size).ok()?),
                _ => None,
            };
            layers.push(Layer { defined, is_list, fixed_size });
            if is_list {
                defined += next(Repetition::REPEATED).map(|_| 1)?;
            }
        }
        if !route.all(|step| step == Repetition::REQUIRED) {
            return None;
        }
        let column = self.leaves.len();
        let file = self.footer.metadata.file_metadata();
        let written = self.written.get(column);
        let declared = self.options.specs.of(&names).and_then(|spec| spec.dtype());
        let was_nanos =
            written.is_some_and(|it| matches!(it.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _)));
        let wants_nanos = match declared {
            Some(dtype) => dtype == DType::DateTime(TimeUnit::Nanosecond),
            None => was_nanos || self.in_nanos.contains(&column),
        };
        Some(LeafColumn {
            name: names.join("."),
            data_type: decoded_type(
                file.schema_descr().column(column).physical_type(),
                data_type,
                written,
                wants_nanos,
            ),
            layers,
            key_bytes: if let DataType::Dictionary(key, _) = data_type { key.primitive_width() } else { None },
            is_ordered: written.and_then(Field::dict_is_ordered) == Some(true),
            is_encrypted: self.footer.encrypted.contains(&column),
            writer: Writer::new(file.created_by()),
            has_declared_unit: declared.is_some(),
        })
    }
}

/// A struct or list like `field` with these `children`, which must not be empty.
fn parent(field: &FieldRef, children: Vec<SchemaNode>) -> SchemaNode {
    let data_type = match field.data_type() {
        DataType::Struct(_) => DataType::Struct(fields_of(&children)),
        list => with_item(list, children[0].field.clone()),
    };
    SchemaNode {
        field: Arc::new(field.as_ref().clone().with_data_type(data_type)),
        column: children[0].column,
        children,
    }
}

fn project(nodes: &[SchemaNode], wanted: &Fields) -> Vec<SchemaNode> {
    let wanted: HashMap<_, _> = wanted.iter().map(|field| (field.name(), field.data_type())).collect();
    nodes.iter().filter_map(|node| Some(project_below(node, wanted.get(node.field.name())?))).collect()
}

fn project_below(node: &SchemaNode, wanted: &DataType) -> SchemaNode {
    let children = match (node.field.data_type(), innermost(wanted)) {
        (DataType::Map(..), _) => return node.clone(),
        (DataType::Struct(_), DataType::Struct(fields)) => match project(&node.children, fields) {
            // At least one leaf is needed for the struct's nulls and the lengths of the lists around it.
            none if none.is_empty() => vec![node.children[0].clone()],
            some => some,
        },
        (list, _) if item_field(list).is_some() => vec![project_below(&node.children[0], wanted)],
        _ => return node.clone(),
    };
    parent(&node.field, children)
}

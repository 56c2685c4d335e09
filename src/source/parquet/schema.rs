//! A file's Arrow schema, with the leaf columns and definition levels that store each field.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields, Schema, TimeUnit};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::basic::{Repetition, Type as Physical};
use parquet::file::metadata::{KeyValue, RowGroupMetaData};
use parquet::schema::types::{SchemaDescriptor, Type};

use super::footer::Footer;
use super::{damaged, too_deep};
use crate::column::{innermost, item_field, with_item};
use crate::error::Result;
use crate::limits::MAX_DEPTH;
use crate::panics::catch_decoder_panic;

/// The Arrow schema that a writer embeds cannot be parsed when it is nested deeper than this.
const MAX_EMBEDDED_DEPTH: usize = 60;

/// A field, and where it is stored.
#[derive(Clone)]
pub(super) struct Node {
    pub field: FieldRef,
    /// A struct's fields or a list's item.
    pub children: Vec<Node>,
    /// The first leaf column at or below it.
    pub column: usize,
}

/// A leaf column, and the meaning of its levels.
pub(super) struct Leaf {
    /// Its dotted path.
    pub name: String,
    pub data_type: DataType,
    /// The fields from the top-level one down to the leaf itself.
    pub layers: Vec<Layer>,
}

/// One field on the way to a leaf.
#[derive(Clone, Copy)]
pub(super) struct Layer {
    /// The lowest definition level at which it is not null. A list has an item from the next level on.
    pub defined: u8,
    pub is_list: bool,
    /// The size of a fixed-size list.
    pub fixed_size: Option<usize>,
}

impl Leaf {
    /// The highest repetition level.
    pub fn lists(&self) -> u8 {
        self.layers.iter().filter(|layer| layer.is_list).count() as u8
    }

    /// The highest definition level.
    pub fn defined(&self) -> u8 {
        self.layers.last().map_or(0, |layer| layer.defined)
    }
}

/// The fields of a file.
pub(super) struct Columns {
    pub schema: Arc<Schema>,
    pub leaves: Vec<Leaf>,
    nodes: Vec<Node>,
}

impl Columns {
    pub fn new(footer: &Footer) -> Result<Self> {
        let descriptor = footer.metadata.file_metadata().schema_descr();
        let schema = catch_decoder_panic(|| arrow_schema(footer))?;
        let mut routes = Vec::new();
        descriptor.root_schema().get_fields().iter().for_each(|field| find_routes(field, &mut Vec::new(), &mut routes));
        let mut walk = Walk { descriptor, routes, above: Vec::new(), leaves: Vec::new() };
        let nodes = schema.fields().iter().map(|field| walk.node(field)).collect::<Result<Vec<_>>>()?;
        let schema = Arc::new(Schema::new_with_metadata(fields_of(&nodes), schema.metadata().clone()));
        Ok(Self { schema, leaves: walk.leaves, nodes })
    }

    /// The fields that `wanted` names.
    pub fn project(&self, wanted: &Schema) -> Vec<Node> {
        project(&self.nodes, wanted.fields())
    }

    /// The leaf at `path`, unless it lies in a list.
    pub fn scalar(&self, path: &[String]) -> Option<&Node> {
        let (mut nodes, mut found) = (&self.nodes, None);
        for name in path {
            let node = nodes.iter().find(|node| node.field.name() == name)?;
            (nodes, found) = (&node.children, Some(node));
        }
        found.filter(|node| node.children.is_empty() && self.leaves[node.column].lists() == 0)
    }

    /// The size of some leaves of a row group once decoded. The order of batches depends on it.
    pub fn decoded_bytes(&self, group: &RowGroupMetaData, columns: &[usize]) -> u64 {
        let leaf_bytes = |&column: &usize| {
            let (leaf, chunk) = (&self.leaves[column], group.column(column));
            let values = chunk.num_values() as u64;
            let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size()) as u64;
            let bytes = match &leaf.data_type {
                DataType::Null | DataType::Boolean => values.div_ceil(8),
                DataType::FixedSizeBinary(width) => values.saturating_mul(*width as u64),
                DataType::Dictionary(key, _) => values * key.primitive_width().unwrap_or(4) as u64,
                other => other.primitive_width().map_or(text + 4 * values, |width| values * width as u64),
            };
            bytes.saturating_add(4 * u64::from(leaf.lists()) * group.num_rows() as u64)
        };
        columns.iter().map(leaf_bytes).fold(0, u64::saturating_add)
    }
}

/// The leaf columns below `nodes`, in order.
pub(super) fn leaf_columns(nodes: &[Node]) -> Vec<usize> {
    let below = |node: &Node| if node.children.is_empty() { vec![node.column] } else { leaf_columns(&node.children) };
    nodes.iter().flat_map(below).collect()
}

pub(super) fn fields_of(nodes: &[Node]) -> Fields {
    nodes.iter().map(|node| node.field.clone()).collect()
}

fn arrow_schema(footer: &Footer) -> Result<Schema> {
    let file = footer.metadata.file_metadata();
    let convert = |pairs| parquet_to_arrow_schema(file.schema_descr(), pairs);
    match convert(file.key_value_metadata()) {
        // A tool that changes a file's columns may copy the embedded schema as it was.
        Err(error) if footer.depth > MAX_EMBEDDED_DEPTH || error.to_string().contains("incompatible arrow schema") => {
            let pairs = file.key_value_metadata().into_iter().flatten();
            let others: Vec<KeyValue> = pairs.filter(|pair| pair.key != ARROW_SCHEMA_META_KEY).cloned().collect();
            parquet_to_arrow_schema(file.schema_descr(), Some(&others))
        }
        converted => converted,
    }
    .map_err(damaged)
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
    descriptor: &'a SchemaDescriptor,
    routes: Vec<Vec<Repetition>>,
    above: Vec<FieldRef>,
    leaves: Vec<Leaf>,
}

impl Walk<'_> {
    fn node(&mut self, field: &FieldRef) -> Result<Node> {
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
                Node { field, children: Vec::new(), column }
            }
        };
        self.above.pop();
        Ok(node)
    }

    fn leaf(&self, data_type: &DataType) -> Option<Leaf> {
        let mut route = self.routes.get(self.leaves.len())?.iter().copied().peekable();
        let (mut layers, mut names, mut defined) = (Vec::<Layer>::new(), Vec::new(), 0);
        for (depth, field) in self.above.iter().enumerate() {
            // Arrow's keys are never nullable, but some writers declare them optional.
            let in_map = depth >= 2 && matches!(self.above[depth - 2].data_type(), DataType::Map(..));
            let optional = if in_map { route.peek() == Some(&Repetition::OPTIONAL) } else { field.is_nullable() };
            let mut next = |kind| route.find(|&step| step != Repetition::REQUIRED).filter(|&step| step == kind);
            if optional {
                defined += next(Repetition::OPTIONAL).map(|_| 1)?;
            }
            if !layers.last().is_some_and(|layer| layer.is_list) {
                names.push(field.name().as_str());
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
        let data_type = match (self.descriptor.column(self.leaves.len()).physical_type(), data_type) {
            // Nanoseconds wrap outside the years 1677 to 2262, and writers of INT96 count in microseconds.
            (Physical::INT96, DataType::Timestamp(TimeUnit::Nanosecond, zone)) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            (_, other) => other.clone(),
        };
        route.all(|step| step == Repetition::REQUIRED).then(|| Leaf { name: names.join("."), data_type, layers })
    }
}

/// A struct or list like `field` around `children`, of which there is at least one.
fn parent(field: &FieldRef, children: Vec<Node>) -> Node {
    let data_type = match field.data_type() {
        DataType::Struct(_) => DataType::Struct(fields_of(&children)),
        list => with_item(list, children[0].field.clone()),
    };
    Node { field: Arc::new(field.as_ref().clone().with_data_type(data_type)), column: children[0].column, children }
}

fn project(nodes: &[Node], wanted: &Fields) -> Vec<Node> {
    let wanted: HashMap<_, _> = wanted.iter().map(|field| (field.name(), field.data_type())).collect();
    nodes.iter().filter_map(|node| Some(project_below(node, wanted.get(node.field.name())?))).collect()
}

fn project_below(node: &Node, wanted: &DataType) -> Node {
    let children = match (node.field.data_type(), innermost(wanted)) {
        (DataType::Map(..), _) => return node.clone(),
        (DataType::Struct(_), DataType::Struct(fields)) => match project(&node.children, fields) {
            // Only a leaf can tell where the struct is null, and how long the lists around it are.
            none if none.is_empty() => vec![node.children[0].clone()],
            some => some,
        },
        (list, _) if item_field(list).is_some() => vec![project_below(&node.children[0], wanted)],
        _ => return node.clone(),
    };
    parent(&node.field, children)
}

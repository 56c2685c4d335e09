//! Trees as Arrow fields, and trees of arrays as struct arrays and record batches.
//!
//! A container is a struct, and one with no children is a column of nulls, because Parquet has no empty
//! struct. Positions and integer keys become names. The metadata records the original kind of each field.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, make_array};
use arrow::buffer::NullBuffer;
use arrow_array::{Array, ArrayRef, NullArray, RecordBatch, RecordBatchOptions, StructArray};
use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

use super::metadata::{NodeKind, Notes};
use crate::error::{Error, Result, bail, error};
use crate::limits::MAX_DEPTH;
use crate::tree::{Key, Step, Tree};

/// The name of the one column of a tree that is a leaf.
pub(crate) const LONE_LEAF: &str = "value";

pub(crate) fn check_depth(depth: usize) -> Result<()> {
    if depth > MAX_DEPTH {
        bail!(Limit, "the nesting is deeper than {MAX_DEPTH} levels");
    }
    Ok(())
}

/// The schema of a tree whose leaves are fields with no names yet.
pub(super) fn schema_of(tree: &Tree<Field>) -> Result<Schema> {
    let fields = match tree {
        Tree::Leaf(field) => vec![field.clone().with_name(LONE_LEAF)].into(),
        _ => fields_below(tree, 1)?,
    };
    let node = Some(node_of(tree)?).filter(|node| *node != NodeKind::Dict);
    Ok(Schema::new_with_metadata(fields, Notes { node, ..Notes::default() }.written_to(Default::default())))
}

fn node_of<T>(tree: &Tree<T>) -> Result<NodeKind> {
    Ok(match tree {
        Tree::Leaf(_) => NodeKind::Leaf,
        Tree::None => NodeKind::None,
        Tree::Static(_) => bail!(Type, "a static value cannot be stored in an Arrow schema"),
        Tree::List(_) => NodeKind::List,
        Tree::Tuple(_) => NodeKind::Tuple,
        Tree::NamedTuple(name, _) => NodeKind::NamedTuple(name.clone()),
        Tree::Dict(_) => NodeKind::Dict,
        Tree::Namespace(_) => NodeKind::Namespace,
    })
}

fn fields_below(tree: &Tree<Field>, depth: usize) -> Result<Fields> {
    check_depth(depth)?;
    let field = |(step, child): (Step, &Tree<Field>)| {
        let (field, node) = match child {
            Tree::Leaf(field) => {
                (field.clone(), matches!(field.data_type(), DataType::Struct(_)).then_some(NodeKind::Leaf))
            }
            _ if child.children().is_empty() => (Field::new("", DataType::Null, true), Some(node_of(child)?)),
            _ => {
                let field = Field::new_struct("", fields_below(child, depth + 1)?, true);
                (field, Some(node_of(child)?).filter(|node| *node != NodeKind::Dict))
            }
        };
        let integer_key = matches!(step, Step::Key(Key::Int(_)));
        let metadata =
            Notes { node, integer_key, ..Notes::read(field.metadata())? }.written_to(field.metadata().clone());
        Ok(field.with_name(step.name()).with_metadata(metadata))
    };
    let fields = tree.children().into_iter().map(field).collect::<Result<_>>()?;
    check_distinct(&fields)?;
    Ok(fields)
}

pub(super) fn check_distinct(fields: &Fields) -> Result<()> {
    let mut seen = HashSet::new();
    match fields.iter().find(|field| !seen.insert(field.name())) {
        Some(field) => bail!(Value, "two fields have the name '{}'", field.name()),
        None => Ok(()),
    }
}

/// Builds the kind of container that `node` names, from the trees of `fields`.
pub(super) fn container<T>(node: Option<NodeKind>, fields: &Fields, children: Vec<Tree<T>>) -> Result<Tree<T>> {
    check_distinct(fields)?;
    let names = fields.iter().map(|field| field.name().clone());
    let key = |field: &FieldRef| match Notes::read(field.metadata())?.integer_key {
        true => Ok(field.name().parse().map_or_else(|_| field.name().as_str().into(), Key::Int)),
        false => Ok(field.name().as_str().into()),
    };
    Ok(match node {
        Some(NodeKind::Leaf) if children.len() == 1 => children.into_iter().next().expect("there is one"),
        Some(NodeKind::None) if children.is_empty() => Tree::None,
        Some(NodeKind::List) => Tree::List(children),
        Some(NodeKind::Tuple) => Tree::Tuple(children),
        Some(NodeKind::NamedTuple(name)) => Tree::NamedTuple(name, names.zip(children).collect()),
        Some(NodeKind::Namespace) => Tree::Namespace(names.zip(children).collect()),
        _ => Tree::dict(fields.iter().map(key).collect::<Result<Vec<Key>>>()?.into_iter().zip(children)),
    })
}

/// The arrays must be equally long.
///
/// ```
/// use std::sync::Arc;
/// use arrow_array::{ArrayRef, Int32Array, RecordBatch};
/// use sheaf::tree::Tree;
///
/// let column = Tree::Leaf(Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef);
/// let tree = Tree::dict([("pair", Tree::Tuple(vec![column.clone(), column]))]);
/// let batch = RecordBatch::try_from(&tree)?;
/// assert_eq!(Tree::try_from(&batch)?, tree);
/// # Ok::<(), sheaf::Error>(())
/// ```
impl TryFrom<&Tree<ArrayRef>> for RecordBatch {
    type Error = Error;

    fn try_from(tree: &Tree<ArrayRef>) -> Result<Self> {
        let rows = tree.leaves().first().map_or(0, |array| array.len());
        let schema = schema_of(&tree.try_map(|path, array| match array.len() {
            len if len == rows => Ok(Field::new("", array.data_type().clone(), true)),
            len => Err(error!(Value, "expected {rows} rows, found {len}").in_column(path.dotted())),
        })?)?;
        let columns = match tree {
            Tree::Leaf(array) => vec![array.clone()],
            _ => columns_below(tree, schema.fields(), rows),
        };
        Ok(Self::try_new_with_options(schema.into(), columns, &RecordBatchOptions::new().with_row_count(Some(rows)))?)
    }
}

fn columns_below(tree: &Tree<ArrayRef>, fields: &Fields, rows: usize) -> Vec<ArrayRef> {
    let column = |((_, child), field): ((_, &Tree<ArrayRef>), &FieldRef)| match (child, field.data_type()) {
        (Tree::Leaf(array), _) => array.clone(),
        (_, DataType::Struct(below)) => {
            Arc::new(StructArray::new(below.clone(), columns_below(child, below, rows), None))
        }
        _ => Arc::new(NullArray::new(rows)),
    };
    tree.children().into_iter().zip(fields).map(column).collect()
}

/// The root must be a dict: a struct array has no metadata to record another kind of root.
impl TryFrom<&Tree<ArrayRef>> for StructArray {
    type Error = Error;

    fn try_from(tree: &Tree<ArrayRef>) -> Result<Self> {
        match tree {
            Tree::Dict(_) => RecordBatch::try_from(tree).map(Self::from),
            _ => bail!(Type, "only a dict becomes a struct array; any tree becomes a record batch"),
        }
    }
}

/// Structs become containers. Where a struct is null, so are the leaves below it.
impl TryFrom<&RecordBatch> for Tree<ArrayRef> {
    type Error = Error;

    fn try_from(batch: &RecordBatch) -> Result<Self> {
        tree_of(Notes::read(batch.schema_ref().metadata())?.node, &batch.clone().into(), 1)
    }
}

/// As for a record batch.
impl TryFrom<&StructArray> for Tree<ArrayRef> {
    type Error = Error;

    fn try_from(array: &StructArray) -> Result<Self> {
        tree_of(None, array, 1)
    }
}

fn tree_of(node: Option<NodeKind>, parent: &StructArray, depth: usize) -> Result<Tree<ArrayRef>> {
    check_depth(depth)?;
    let child = |(field, column): (&FieldRef, &ArrayRef)| {
        let below = if node == Some(NodeKind::Leaf) { node.clone() } else { Notes::read(field.metadata())?.node };
        let column = match NullBuffer::union(parent.nulls(), column.nulls()) {
            nulls if parent.null_count() > 0 && !column.data_type().is_null() => {
                make_array(column.to_data().into_builder().nulls(nulls).build()?)
            }
            _ => column.clone(),
        };
        match (below, column.as_struct_opt()) {
            (Some(NodeKind::Leaf), _) | (None, None) => Ok(Tree::Leaf(column)),
            (below, Some(array)) => tree_of(below, array, depth + 1),
            (below, None) => container(below, &Fields::empty(), Vec::new()),
        }
    };
    let children = parent.fields().iter().zip(parent.columns()).map(child).collect::<Result<_>>()?;
    container(node, parent.fields(), children)
}

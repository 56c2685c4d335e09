//! Trees, against the vectors, and as Arrow data.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, Int32Array, RecordBatch, StructArray};
use arrow_schema::{DataType, Field};
use serde_json::{Value, json};
use sheaf::ErrorKind;
use sheaf::tree::{Filter, Key, Path, Static, Step, Tree};

use crate::vectors::{cases, check, is_tensor, items, sizes};

/// A tensor or a scalar, still in its JSON form.
#[derive(Clone, Debug, PartialEq)]
pub struct Leaf(pub Value);

impl Hash for Leaf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_string().hash(state);
    }
}

/// As Python prints it.
impl fmt::Display for Leaf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Value::Bool(flag) => f.write_str(if *flag { "True" } else { "False" }),
            Value::String(text) => Key::from(text.as_str()).fmt(f),
            Value::Number(int) => int.fmt(f),
            tensor if is_tensor(tensor) => write!(f, "{}{:?}", text(&tensor["dtype"]), sizes(&tensor["shape"])),
            float => match float["float"].as_f64().map(|float| format!("{float:?}")) {
                None => f.write_str(text(&float["float"])),
                Some(digits) => match digits.split_once('e') {
                    Some((digits, power)) => write!(f, "{digits}e{:+03}", power.parse::<i32>().unwrap()),
                    None => f.write_str(&digits),
                },
            },
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn tree(value: &Value) -> Tree<Leaf> {
    let named = |fields| items(fields).iter().map(|field| (text(&field[0]).to_owned(), tree(&field[1]))).collect();
    let key = |key: &Value| key.as_i64().map_or_else(|| text(key).into(), Key::Int);
    match (value, value.as_object().and_then(|object| object.iter().next())) {
        (Value::Null, _) => Tree::None,
        (Value::Array(list), _) => Tree::List(list.iter().map(tree).collect()),
        (_, Some((kind, inner))) => match kind.as_str() {
            "tuple" => Tree::Tuple(items(inner).iter().map(tree).collect()),
            "dict" => Tree::dict(items(inner).iter().map(|entry| (key(&entry[0]), tree(&entry[1])))),
            "namespace" => Tree::Namespace(named(inner)),
            "namedtuple" => Tree::NamedTuple(text(inner).into(), named(&value["fields"])),
            "static" => Tree::Static(Static::new(Leaf(inner.clone()))),
            _ => Tree::Leaf(Leaf(value.clone())),
        },
        _ => Tree::Leaf(Leaf(value.clone())),
    }
}

fn is_kind(node: &Tree<Leaf>, kind: &Value) -> bool {
    let own = match node {
        Tree::List(_) => "list",
        Tree::Tuple(_) | Tree::NamedTuple(..) => "tuple",
        Tree::Dict(_) => "dict",
        Tree::Namespace(_) => "namespace",
        Tree::Leaf(Leaf(Value::Bool(_))) => "bool",
        Tree::Leaf(Leaf(Value::Number(_))) => "int",
        Tree::Leaf(Leaf(Value::String(_))) => "str",
        Tree::Leaf(Leaf(value)) if is_tensor(value) => "tensor",
        Tree::Leaf(_) => "float",
        _ => return false,
    };
    kind == own
}

fn found_pairs(pairs: &[(Path, &&Tree<Leaf>)]) -> Vec<(String, Tree<Leaf>)> {
    pairs.iter().map(|(path, node)| (path.to_string(), Tree::clone(node))).collect()
}

fn expected_pairs(pairs: &Value) -> Vec<(String, Tree<Leaf>)> {
    items(pairs).iter().map(|pair| (text(&pair[0]).into(), tree(&pair[1]))).collect()
}

#[test]
fn flatten_vectors() {
    for case in cases("tree", &["flatten"]) {
        let whole = tree(&case["args"]["tree"]);
        let cut = whole.stop_at(|node| is_kind(node, &case["args"]["is_leaf"]));
        check(&case, Ok(found_pairs(&cut.leaves_with_paths())), expected_pairs);
        let (leaves, structure) = whole.flatten();
        assert_eq!(structure.unflatten(leaves.into_iter().cloned()).unwrap().to_string(), whole.to_string());
    }
}

#[test]
fn partition_vectors() {
    for case in cases("tree", &["partition"]) {
        let whole = tree(&case["args"]["tree"]);
        let accepts = |kind| {
            move |node: &Tree<&Tree<Leaf>>| match node {
                Tree::Leaf(inner) => is_kind(inner, kind),
                container => is_kind(&container.map(|_| Leaf(Value::Null)), kind),
            }
        };
        let tests: Vec<_> = items(&case["args"]["filters"]).iter().map(accepts).collect();
        let filters: Vec<Filter<_>> = tests.iter().map(|test| test as _).collect();
        let cut = whole.stop_at(|node| is_kind(node, &case["args"]["is_leaf"]));
        let groups: Vec<_> = cut.partition(&filters).iter().map(|group| found_pairs(group)).collect();
        check(&case, Ok(groups), |groups| items(groups).iter().map(expected_pairs).collect());
    }
}

#[test]
fn combine_vectors() {
    for case in cases("tree", &["combine"]) {
        let like = tree(&case["args"]["like"]);
        let path = |wanted: &str| {
            let known =
                like.leaves_with_paths().into_iter().map(|(path, _)| path).find(|path| path.to_string() == wanted);
            known.unwrap_or_else(|| Path::from_iter([Step::Attribute(wanted.into())]))
        };
        let pairs = items(&case["args"]["parts"]).iter().flat_map(items);
        let combined = like.combine(pairs.map(|pair| (path(text(&pair[0])), Leaf(pair[1].clone()))));
        for path in case["detail"].as_object().into_iter().flat_map(|detail| detail.values().flat_map(items)) {
            assert!(combined.as_ref().unwrap_err().message().contains(text(path)));
        }
        check(&case, combined, tree);
    }
}

#[test]
fn mask_vectors() {
    for case in cases("tree", &["mask"]) {
        let masked = tree(&case["args"]["tree"]).mask(|leaf| match &case["args"]["is_static"] {
            Value::Null => !is_tensor(&leaf.0),
            kind => is_kind(&Tree::Leaf(leaf.clone()), kind),
        });
        let paths = masked.leaves_with_paths().iter().map(|(path, _)| path.to_string()).collect::<Value>();
        check(&case, Ok((masked, paths)), |expect| (tree(&expect["tree"]), expect["paths"].clone()));
    }
    for case in cases("tree", &["unmask"]) {
        check(&case, Ok(tree(&case["args"]["tree"]).unmask()), tree);
    }
}

#[test]
fn print_vectors() {
    for case in cases("tree", &["tree_repr"]) {
        let width = case["args"]["linewidth"].as_u64().unwrap_or(88) as usize;
        check(&case, Ok(json!(tree(&case["args"]["tree"]).print(width, Leaf::to_string))), Value::clone);
    }
}

#[test]
fn dict_vectors() {
    for case in cases("tree", &["merge"]) {
        // The text shows the order of entries, which equality ignores.
        let merged = tree(&case["args"]["base"]).merge(tree(&case["args"]["update"]));
        check(&case, Ok(merged.to_string()), |expect| tree(expect).to_string());
    }
    for case in cases("tree", &["iter_many"]) {
        let dicts: Vec<_> = items(&case["args"]["dicts"]).iter().map(tree).collect();
        let row = |(path, values): (Path, Vec<&Tree<Leaf>>)| {
            let names: Vec<_> = path.steps().iter().map(|step| json!(step.name())).collect();
            let full = case["args"]["history"].as_array().map(|history| [&history[..], &names].concat());
            (names.last().unwrap().clone(), json!(full), Tree::List(values.into_iter().cloned().collect()))
        };
        let zipped =
            Tree::zip(&dicts.iter().collect::<Vec<_>>()).map(|rows| rows.into_iter().map(row).collect::<Vec<_>>());
        check(&case, zipped, |rows| {
            items(rows).iter().map(|row| (row["key"].clone(), row["path"].clone(), tree(&row["values"]))).collect()
        });
    }
}

#[test]
fn fingerprint_vectors() {
    for case in cases("tree", &["same_hash"]) {
        let [a, b] = ["a", "b"].map(|name| tree(&case["args"][name]).fingerprint());
        check(&case, Ok(json!(a == b)), Value::clone);
    }
}

fn ints(values: &[Option<i32>]) -> ArrayRef {
    Arc::new(Int32Array::from(values.to_vec()))
}

#[test]
fn any_tree_of_arrays_comes_back_from_a_record_batch() {
    for case in cases("tree", &["flatten"]) {
        let mut next = 0..;
        let arrays = tree(&case["args"]["tree"]).unmask().map(|_| ints(&[next.next(), None]));
        assert_eq!(Tree::try_from(&RecordBatch::try_from(&arrays).unwrap()).unwrap(), arrays);
    }
}

#[test]
fn a_null_struct_hides_its_children() {
    let fields = vec![Field::new("x", DataType::Int32, false)];
    let array = StructArray::new(fields.into(), vec![ints(&[Some(1), Some(999)])], Some(vec![true, false].into()));
    let tree = Tree::try_from(&array).unwrap();
    assert_eq!(tree, Tree::dict([("x", Tree::Leaf(ints(&[Some(1), None])))]));
    assert_eq!(StructArray::try_from(&tree).unwrap().column(0).null_count(), 1);
}

#[test]
fn arrays_of_unequal_length_make_no_record_batch() {
    let tree = Tree::dict([("a", Tree::Leaf(ints(&[None]))), ("b", Tree::Leaf(ints(&[])))]);
    let error = RecordBatch::try_from(&tree).unwrap_err();
    assert_eq!((error.kind(), error.column()), (ErrorKind::Value, Some("b")));
}

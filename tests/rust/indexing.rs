//! Indexing and `Buffer` against the conformance cases, whose answers are NumPy's.

use serde_json::Value;
use sheaf::tree::Tree;
use sheaf::{Buffer, ErrorKind, Index, Scalar, Tensor};

use crate::vectors::{cases, check, is_tensor, items, scalar, tensor};

/// None for a float in a slice, which Rust cannot express.
fn index(value: &Value) -> Option<Vec<Index>> {
    let item = |item: &Value| {
        Some(match (item, item.get("slice")) {
            (Value::Null, _) => Index::NewAxis,
            (Value::String(_), _) => Index::Ellipsis,
            (_, Some(parts)) if items(parts).iter().any(Value::is_object) => return None,
            (_, Some(parts)) => {
                Index::Slice { start: parts[0].as_i64(), stop: parts[1].as_i64(), step: parts[2].as_i64().unwrap_or(1) }
            }
            (Value::Number(position), _) => position.as_i64()?.into(),
            _ => array(item).into(),
        })
    };
    items(value).iter().map(item).collect()
}

fn array(value: &Value) -> Tensor {
    match value {
        Value::Bool(flag) => Tensor::new([], &[*flag]).unwrap(),
        _ if is_tensor(value) => tensor(value),
        _ => match scalar(value) {
            Scalar::Int(int) => Tensor::new([], &[int as i64]).unwrap(),
            Scalar::Float(float) => Tensor::new([], &[float]).unwrap(),
            other => panic!("no such scalar: {other}"),
        },
    }
}

fn tree(value: &Value) -> Tree<Tensor> {
    match (value, value.get("dict")) {
        (Value::Array(list), _) => Tree::List(list.iter().map(tree).collect()),
        (_, Some(entries)) => Tree::dict(items(entries).iter().map(|pair| (pair[0].as_str().unwrap(), tree(&pair[1])))),
        _ => Tree::Leaf(array(value)),
    }
}

#[test]
fn getitem_and_setitem_pass_the_vectors() {
    for case in cases("index", &["getitem", "setitem"]) {
        let (x, Some(index)) = (tensor(&case["args"]["x"]), index(&case["args"]["index"])) else {
            assert_eq!(case["error"], "type");
            continue;
        };
        let value = case["args"].get("value");
        check(&case, value.map_or_else(|| x.getitem(&index), |value| x.setitem(&index, &array(value))), tensor);
    }
}

#[test]
fn cond_take_passes_the_vectors() {
    for case in cases("index", &["cond_take"]) {
        let found = tensor(&case["args"]["x"]).cond_take(&tensor(&case["args"]["mask"]));
        check(&case, found, |expect| (tensor(&expect["values"]), tensor(&expect["indices"])));
    }
}

#[test]
fn buffers_pass_the_vectors() {
    let buffer = |case: &Value| Buffer::new(&tree(&case["args"]["buffer"])).unwrap();
    for case in cases("tree", &["buffer_capacity"]) {
        check(&case, buffer(&case).capacity(), |expect| expect.as_u64().unwrap() as usize);
    }
    for case in cases("tree", &["buffer_index"]) {
        check(&case, buffer(&case).getitem(&index(&case["args"]["index"]).unwrap()), tree);
    }
    for case in cases("tree", &["buffer_set"]) {
        let mut buffer = buffer(&case);
        let outcome = buffer.setitem(&index(&case["args"]["index"]).unwrap(), &tree(&case["args"]["data"]));
        let after = buffer.getitem(&[]).unwrap();
        if outcome.is_err() {
            assert_eq!(after, tree(&case["args"]["buffer"]));
        }
        check(&case, outcome.map(|()| after), tree);
    }
}

#[test]
fn a_contiguous_selection_is_a_slice() {
    let x = Tensor::new([4, 2], &[0i32, 1, 2, 3, 4, 5, 6, 7]).unwrap();
    let rows = x.getitem(&[(1..3).into(), Index::NewAxis]).unwrap();
    assert_eq!(rows.buffer().as_ptr(), x.buffer()[8..].as_ptr());
    assert_ne!(rows.into_unshared().unwrap().buffer().as_ptr(), x.buffer()[8..].as_ptr());
}

#[test]
fn only_memory_with_one_holder_is_handed_on_without_a_copy() {
    let x = Tensor::new([2], &[1u8, 2]).unwrap();
    let start = x.buffer().as_ptr();
    assert_ne!(x.clone().into_unshared().unwrap().buffer().as_ptr(), start);
    assert_eq!(x.into_unshared().unwrap().buffer().as_ptr(), start);
}

#[test]
fn extreme_integers_do_not_overflow() {
    let x = Tensor::new([3, 1], &[1, 2, 3]).unwrap();
    for (end, expected) in [(i64::MIN, 3), (i64::MAX, 1)] {
        let slice = Index::Slice { start: None, stop: Some(end), step: end };
        assert_eq!(x.getitem(&[slice]).unwrap().values::<i32>().unwrap(), [expected]);
        for item in [end.into(), Tensor::new([1], &[end]).unwrap().into()] {
            assert_eq!(x.getitem(&[item]).unwrap_err().kind(), ErrorKind::Index);
        }
    }
}

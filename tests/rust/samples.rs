//! Padding, stacking and casting against the vectors, and batches of samples.

use std::sync::Arc;

use serde_json::{Value, json};
use sheaf::arrow_array::{Array, FixedSizeListArray, Int32Array, ListViewArray, RecordBatch};
use sheaf::arrow_schema::{DataType, Field};
use sheaf::tree::Tree;
use sheaf::{Cast, Collate, DType, ErrorKind, Pad, SampleValue, Side, Spec, Stack, Tensor, default_dtype, pad_to_size};

use crate::trees::tree;
use crate::vectors::{cases, check, is_tensor, items, tensor};

fn side(args: &Value) -> Side {
    if args["is_right_pad"] == false { Side::Left } else { Side::Right }
}

fn dtype(value: &Value) -> DType {
    value.as_str().unwrap_or("float32").parse().unwrap()
}

/// None if a leaf is no tensor.
fn tensors(value: &Value) -> Option<Tree<Tensor>> {
    tree(value).try_map(|_, leaf| if is_tensor(&leaf.0) { Ok(tensor(&leaf.0)) } else { Err(()) }).ok()
}

#[test]
fn pad_to_size_vectors() {
    for case in cases("collate", &["pad_to_size"]) {
        let args = &case["args"];
        let size = args["size"].as_u64().unwrap_or(0) as usize;
        let axis = args["axis"].as_i64().unwrap_or(0) as isize;
        check(&case, pad_to_size(&tensor(&args["x"]), size, axis, side(args)), tensor);
    }
}

#[test]
fn stack_vectors() {
    let mut checked = 0;
    for case in cases("collate", &["stack", "batchify"]) {
        let args = &case["args"];
        // A tree in Rust has one type of leaf, so there is nothing to hand back unstacked, not even a dict.
        let Some(samples) = items(&args["data"]).iter().map(tensors).collect::<Option<Vec<_>>>() else { continue };
        if case["expect"].to_string().contains("tuple") || case["tag"] == "pass-through" {
            continue;
        }
        let stack =
            Stack::new().dtype(dtype(&args["dtype"])).variable_length(args["variable_length"] == true).side(side(args));
        let leaves = |tree: Tree<Tensor>| {
            tree.leaves_with_paths().into_iter().map(|(path, leaf)| (path, leaf.clone())).collect::<Vec<_>>()
        };
        check(&case, stack.batchify(&samples).map(leaves), |expect| leaves(tensors(expect).unwrap()));
        checked += 1;
    }
    assert!(checked > 100, "{checked}");
}

#[test]
fn default_dtype_vectors() {
    for case in cases("tree", &["default_dtype"]) {
        check(&case, default_dtype(dtype(&case["args"]["dtype"])).map(|dtype| json!(dtype.name())), Value::clone);
    }
    for case in cases("tree", &["default_cast"]) {
        let tensors_in = tensors(&case["args"]["tree"]).unwrap();
        let mut dtypes = tensors_in.leaves().into_iter().map(Tensor::dtype);
        let cast = dtypes.try_fold(Cast::new(), |cast, from| Ok(cast.dtype(from, default_dtype(from)?)));
        check(&case, cast.and_then(|cast| cast.apply(&tensors_in)), |expect| tensors(expect).unwrap());
    }
}

fn sample(ids: &[i32], label: SampleValue) -> SampleValue {
    let ids = SampleValue::Tensor(Tensor::new([ids.len()], ids).unwrap());
    SampleValue::Dict(vec![("ids".into(), ids), ("label".into(), label)])
}

#[test]
fn samples_take_every_option_of_a_table() {
    let samples = [sample(&[1, 2, 3], SampleValue::Int(1)), sample(&[4], SampleValue::Float(0.5))];
    let collate = Collate::new()
        .pad(Pad::new().side(Side::Left).fill(-1).max_length(2))
        .cast(Cast::new().column("ids", DType::Int8));
    let batch = collate.samples(&samples, &[]).unwrap();
    assert_eq!(batch.tensor::<i8>("ids").unwrap().values(), [1, 2, -1, 4]);
    assert_eq!(batch.tensor::<f64>("label").unwrap().values(), [1.0, 0.5]);

    let error = Collate::new().samples(&samples, &[("ids".into(), Spec::new([3], DType::Int32))]).unwrap_err();
    assert_eq!((error.kind(), error.column(), error.row()), (ErrorKind::Value, Some("ids"), Some(1)));
}

#[test]
fn nested_list_views_of_one_length_keep_their_order() {
    let item = |data_type: &DataType| Arc::new(Field::new_list_field(data_type.clone(), true));
    let numbers = Arc::new(Int32Array::from_iter_values(0..4));
    let views = ListViewArray::new(item(&DataType::Int32), vec![2, 0].into(), vec![2, 2].into(), numbers, None);
    let row = FixedSizeListArray::new(item(views.data_type()), 2, Arc::new(views), None);
    let rows = RecordBatch::try_from_iter([("x", Arc::new(row) as _)]).unwrap();
    let batch = Collate::new().apply(&rows.schema(), &[rows]).unwrap();
    assert_eq!(batch.tensor::<i32>("x").unwrap().values(), [2, 3, 0, 1]);
}

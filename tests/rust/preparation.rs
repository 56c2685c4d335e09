//! Serving from the preparation that Python saved, against arithmetic by hand.

use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array, Int32Array, RecordBatch, StringArray};
use sheaf::{ErrorKind, Inverted, Preparation, Tensor, Word};

const SAVED: &str = include_str!("../kept/preparation-v1.json");

fn standard(value: f64, training: [f64; 4]) -> f64 {
    let mean = training.iter().sum::<f64>() / 4.0;
    (value - mean) / (training.iter().map(|own| (own - mean).powi(2)).sum::<f64>() / 4.0).sqrt()
}

#[test]
fn a_saved_preparation_serves_a_request() {
    let prepare = Preparation::from_json(SAVED, []).unwrap();
    // In another order than training's, with other types and no label.
    let columns: [(&str, ArrayRef); 3] = [
        ("city", Arc::new(StringArray::from(vec!["Oslo", "Bern"]))),
        ("num_age", Arc::new(Float64Array::from(vec![Some(31.0), None]))),
        ("num_pay", Arc::new(Int32Array::from(vec![4100, 0]))),
    ];
    let batch = prepare.apply(RecordBatch::try_from_iter(columns).unwrap()).unwrap().getitem(&(0..2).into()).unwrap();

    let pay = [1000.0, 2000.0, 3000.0, 8000.0];
    let age = [20.0, 30.0, 40.0, 50.0];
    let expected = [standard(4100.0, pay), standard(31.0, age), standard(0.0, pay), 0.0];
    let x = batch.tensor::<f32>("x").unwrap();
    assert_eq!((x.shape(), x.values()), (&[2, 2][..], &expected.map(|own| own as f32)[..]));
    assert_eq!(batch.tensor::<i64>("city").unwrap().values(), [2, 0]);
    assert_eq!(batch.tensor::<f64>("people").unwrap().values()[0], 0.7);

    let inverted = prepare.invert("x", &Tensor::new([2], &x.values()[..2]).unwrap()).unwrap();
    let Inverted::Numbers(numbers) = inverted else { panic!("x holds numbers") };
    assert_eq!(numbers.values::<f64>().unwrap().iter().map(|own| own.round()).collect::<Vec<_>>(), [4100.0, 31.0]);
    let inverted = prepare.invert("label", &Tensor::new([2], &[1_i64, 0]).unwrap()).unwrap();
    let Inverted::Values(labels) = inverted else { panic!("label holds codes") };
    assert_eq!(labels, [Some(Word::from("y")), Some(Word::from("n"))]);
}

#[test]
fn an_edited_preparation_is_rejected() {
    let error = Preparation::from_json(&SAVED.replace("Oslo", "Bern"), []).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Value);
    assert!(error.to_string().contains("damaged"), "{error}");
}

#[test]
fn an_expression_is_given_the_columns_that_it_names_whatever_was_saved_beside_it() {
    let mut saved: serde_json::Value =
        serde_json::from_str(include_str!("../kept/preparation-v1-compute.json")).unwrap();
    saved["steps"][0]["compute"]["columns"][0]["reads"] = serde_json::json!([["shop"]]);
    let contents = serde_json::to_vec(&["columns", "steps", "tables"].map(|key| &saved[key])).unwrap();
    saved["checksum"] = format!("{:016x}", twox_hash::XxHash64::oneshot(0, &contents)).into();
    let columns: [(&str, ArrayRef); 2] =
        [("shop", Arc::new(StringArray::from(vec!["a"]))), ("sales", Arc::new(Float64Array::from(vec![3.0])))];
    let prepare = Preparation::from_json(&saved.to_string(), []).unwrap();
    let batch = prepare.apply(RecordBatch::try_from_iter(columns).unwrap()).unwrap().getitem(&(0..1).into()).unwrap();
    assert!((batch.tensor::<f64>("log").unwrap().values()[0] - 4_f64.ln()).abs() < 1e-12);
}

//! Reads the conformance cases in tests/vectors, whose README has the encoding.

use std::fmt::Debug;

use half::f16;
use serde_json::Value;
use sheaf::{Element, ErrorKind, Scalar, Tensor};

/// The cases of a file that have one of `ops`.
pub fn cases(file: &str, ops: &[&str]) -> Vec<Value> {
    let text = std::fs::read_to_string(format!("{}/tests/vectors/{file}.jsonl", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let all = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let chosen: Vec<_> = all.filter(|case| ops.contains(&case["op"].as_str().unwrap())).collect();
    assert!(!chosen.is_empty());
    chosen
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

pub fn sizes(value: &Value) -> Vec<usize> {
    items(value).iter().map(|size| size.as_u64().unwrap() as usize).collect()
}

fn float(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| value.as_str().unwrap().parse().unwrap())
}

/// A bool, an integer or a `{"float": …}`.
pub fn scalar(value: &Value) -> Scalar {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Number(int) => int.as_i64().unwrap().into(),
        _ => float(&value["float"]).into(),
    }
}

pub fn is_tensor(value: &Value) -> bool {
    value.get("data").is_some() && value.get("dtype").is_some()
}

pub fn tensor(value: &Value) -> Tensor {
    fn of<T: Element>(value: &Value, read: impl Fn(&Value) -> T) -> Tensor {
        Tensor::new(sizes(&value["shape"]), &items(&value["data"]).iter().map(read).collect::<Vec<_>>()).unwrap()
    }
    let int = |value: &Value| value.as_i64().unwrap();
    match value["dtype"].as_str().unwrap() {
        "bool" => of(value, |x| x.as_bool().unwrap()),
        "uint8" => of(value, |x| int(x) as u8),
        "int8" => of(value, |x| int(x) as i8),
        "int16" => of(value, |x| int(x) as i16),
        "int32" => of(value, |x| int(x) as i32),
        "int64" => of(value, int),
        "float16" => of(value, |x| f16::from_f64(float(x))),
        "float32" => of(value, |x| float(x) as f32),
        "float64" => of(value, float),
        other => panic!("no dtype {other}"),
    }
}

/// `found` is what `decode` makes of the case's answer, or the case's kind of error.
pub fn check<T: PartialEq + Debug>(case: &Value, found: sheaf::Result<T>, decode: impl FnOnce(&Value) -> T) {
    let expected = match case["error"].as_str() {
        None => Ok(decode(&case["expect"])),
        Some("index") => Err(ErrorKind::Index),
        Some("value") => Err(ErrorKind::Value),
        Some("type") => Err(ErrorKind::Type),
        Some(_) => Err(ErrorKind::Key),
    };
    assert_eq!(
        found.as_ref().map_err(|error| error.kind()),
        expected.as_ref().map_err(|kind| *kind),
        "{case}: {found:?}"
    );
}

//! Specs, against the vectors.

use serde_json::{Value, json};
use sheaf::tree::Tree;
use sheaf::{DType, Result, Scalar, Spec, Tensor};

use crate::vectors::{cases, check, is_tensor, items, scalar, sizes, tensor};

fn bound(value: &Value, default: i64) -> Result<Tensor> {
    match value {
        Value::Null => Tensor::new([], &[default]),
        _ if is_tensor(value) => Ok(tensor(value)),
        _ => match scalar(value) {
            float @ Scalar::Float(_) => Tensor::full(DType::Float64, [], float),
            int => Tensor::full(DType::Int64, [], int),
        },
    }
}

fn spec(fields: &Value) -> Result<Spec> {
    let plain = Spec::new(sizes(&fields["shape"]), fields["dtype"].as_str().unwrap_or("float32").parse::<DType>()?);
    match fields["bounded"] == true {
        true => plain.bounded(&bound(&fields["minimum"], 0)?, &bound(&fields["maximum"], 1)?),
        false => Ok(plain),
    }
}

fn replaced(old: &Spec, with: &Value) -> Result<Spec> {
    let shape = with.get("shape").map_or(old.shape().to_vec(), |shape| sizes(shape).into_iter().map(Some).collect());
    let element = with["dtype"].as_str().map_or(Ok(old.element()), str::parse)?;
    match old.bounds().filter(|_| with.get("minimum").or(with.get("maximum")).is_some()) {
        Some((minimum, maximum)) => {
            let new = |name, old: &Tensor| with.get(name).map_or(Ok(old.clone()), |value| bound(value, 0));
            Spec::ragged(shape, element).bounded(&new("minimum", minimum)?, &new("maximum", maximum)?)
        }
        None => old.replace(shape, element),
    }
}

fn describe(spec: Spec) -> (Value, Option<(Tensor, Tensor)>) {
    let fields = json!([
        spec.shape(),
        spec.element().to_string(),
        spec.ndim(),
        spec.numel(),
        spec.is_discrete(),
        spec.is_continuous()
    ]);
    (fields, spec.bounds().map(|(minimum, maximum)| (minimum.clone(), maximum.clone())))
}

#[test]
fn field_vectors() {
    for case in cases("spec", &["spec_new", "spec_from_array", "spec_replace"]) {
        let args = &case["args"];
        // A size in Rust cannot be negative.
        if args["spec"].get("shape").is_some_and(|shape| items(shape).iter().any(|size| !size.is_u64())) {
            continue;
        }
        let found = match case["op"].as_str().unwrap() {
            "spec_new" => spec(&args["spec"]),
            "spec_replace" => replaced(&spec(&args["spec"]).unwrap(), &args["with"]),
            _ => Ok(Spec::of(&tensor(&args["x"]), args["from_dim"].as_i64().unwrap_or(0) as isize)),
        };
        if let Ok(found) = &found {
            let specs = Tree::Tuple(vec![Tree::Leaf(found.clone())]);
            assert_eq!(Tree::from_schema(&specs.to_schema().unwrap()).unwrap(), specs);
        }
        check(&case, found.map(describe), |expect| {
            let fields = ["shape", "dtype", "ndim", "numel", "is_discrete", "is_continuous"].map(|name| &expect[name]);
            (
                json!(fields),
                (expect["bounded"] == true).then(|| (tensor(&expect["minimum"]), tensor(&expect["maximum"]))),
            )
        });
    }
}

#[test]
fn equality_vectors() {
    for case in cases("spec", &["spec_equal"]) {
        let [a, b] = ["a", "b"].map(|name| Tree::Leaf(spec(&case["args"][name]).unwrap()));
        assert!(a != b || a.fingerprint() == b.fingerprint());
        check(&case, Ok(json!(a == b)), Value::clone);
    }
}

#[test]
fn constant_vectors() {
    for case in cases("spec", &["spec_constant", "spec_zeros", "spec_ones"]) {
        let spec = spec(&case["args"]["spec"]).unwrap();
        let outer = case["args"].get("outer_dims").map_or(vec![], sizes);
        let found = match case["op"].as_str().unwrap() {
            "spec_zeros" => spec.zeros(&outer),
            "spec_ones" => spec.ones(&outer),
            _ => spec.constant(scalar(&case["args"]["value"]), &outer),
        };
        check(&case, found, tensor);
    }
}

#[test]
fn validating_a_tree_names_the_path_and_the_position() {
    let specs =
        Tree::dict([("obs", Tree::List(vec![Tree::Leaf(Spec::new([2], DType::Int32).between(0, 9).unwrap())]))]);
    specs.validate(&specs.map(|spec| spec.sample(&[], 0).unwrap())).unwrap();
    let error = specs.validate(&specs.map(|_| Tensor::new([2], &[9, 10]).unwrap())).unwrap_err();
    assert_eq!(error.to_string(), "column 'obs.0': expected a value from 0 to 9, found 10 at position [1]");
    let error = specs.validate(&Tree::dict([("obs", Tree::None)])).unwrap_err();
    assert_eq!(error.to_string(), "expected the structure {'obs': [*]}, found {'obs': None}");
}

//! Runs any text as a new column and as a filter, over extreme values of many types.

#![no_main]

use std::sync::{Arc, LazyLock};

use libfuzzer_sys::fuzz_target;
use sheaf::arrow_array::types::{Int32Type, Int64Type};
use sheaf::arrow_array::*;
use sheaf::{Dataset, Vocabulary};
use sheaf_fuzz::{assert_no_bug, check_rows, set_up};

static DATA: LazyLock<Dataset> = LazyLock::new(|| {
    let words = [Some("a"), Some("é%"), Some(""), None];
    let instants = TimestampMicrosecondArray::from(vec![Some(0), Some(1 << 50), Some(i64::MIN), None]);
    let lists = [Some(vec![Some(1), None]), Some(vec![]), Some(vec![Some(i64::MAX)]), None];
    let columns: [(&str, ArrayRef); 16] = [
        ("n", Arc::new(Int32Array::from(vec![1, 2, 3, 0]))),
        ("b", Arc::new(BooleanArray::from(vec![Some(true), Some(false), Some(true), None]))),
        ("i8", Arc::new(Int8Array::from(vec![Some(i8::MIN), Some(-1), Some(i8::MAX), None]))),
        ("i", Arc::new(Int64Array::from(vec![Some(i64::MIN), Some(-1), Some(i64::MAX), None]))),
        ("u", Arc::new(UInt64Array::from(vec![Some(0), Some(7), Some(u64::MAX), None]))),
        ("f", Arc::new(Float32Array::from(vec![Some(f32::NAN), Some(-0.0), Some(f32::MAX), None]))),
        ("x", Arc::new(Float64Array::from(vec![Some(0.5), Some(f64::NEG_INFINITY), Some(1e300), None]))),
        ("s", Arc::new(StringArray::from(words.to_vec()))),
        ("code", Arc::new(StringArray::from(vec!["a", "b", "a", "1"]))),
        ("kind", Arc::new(DictionaryArray::<Int32Type>::from_iter(words))),
        ("spelled", Arc::new(StringArray::from(vec!["2024-01-31", "1999-12-31", "2024-02-29", "0001-01-01"]))),
        ("d", Arc::new(Date32Array::from(vec![Some(19_000), Some(i32::MIN), Some(i32::MAX), None]))),
        ("t", Arc::new(instants.clone())),
        ("z", Arc::new(instants.with_timezone("Europe/Oslo"))),
        ("span", Arc::new(DurationSecondArray::from(vec![Some(1), Some(i64::MIN), Some(i64::MAX), None]))),
        ("list", Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists))),
    ];
    let data = Dataset::open(RecordBatch::try_from_iter(columns).unwrap()).unwrap();
    data.encode(["code"], &Vocabulary::auto()).unwrap()
});

fuzz_target!(init: set_up(), |text: &str| {
    assert_no_bug(DATA.compute([("y", text)]).and_then(|data| check_rows(&data.select(["y"])?)));
    assert_no_bug(DATA.filter(text).and_then(|data| check_rows(&data.select(["n"])?)));
});

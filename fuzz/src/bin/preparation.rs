//! Loads any text as a preparation, applies it to some rows, inverts its columns and saves it again.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use serde_json::Value;
use sheaf::arrow_array::RecordBatch;
use sheaf::{Dataset, Preparation, Result, Tensor};
use sheaf_fuzz::{assert_no_bug, check_rows, repository, set_up};
use twox_hash::XxHash64;

static REQUEST: LazyLock<RecordBatch> = LazyLock::new(|| {
    let sales = Dataset::open(repository().join("data/sales.parquet")).unwrap();
    sales.head(9).unwrap().reader().unwrap().next().unwrap().unwrap()
});

/// The text with the checksum of its contents, without which no change to them would be read.
fn with_right_checksum(text: &str) -> Option<String> {
    let mut saved: Value = serde_json::from_str(text).ok()?;
    let contents = serde_json::to_vec(&["columns", "steps", "tables"].map(|key| &saved[key])).ok()?;
    *saved.get_mut("checksum")? = format!("{:016x}", XxHash64::oneshot(0, &contents)).into();
    Some(saved.to_string())
}

fn serve(text: &str) -> Result<()> {
    let preparation = Preparation::from_json(text, [])?;
    assert!(preparation.to_string().starts_with("Preparation("));
    assert_no_bug(preparation.to_json().map(drop));
    let prepared = preparation.apply(REQUEST.clone())?;
    let predictions = Tensor::new([2], &[0_i64, 2])?;
    for field in prepared.schema().fields() {
        assert_no_bug(preparation.invert(field.name().as_str(), &predictions).map(drop));
    }
    check_rows(&prepared)
}

fuzz_target!(init: set_up(), |text: &str| assert_no_bug(serve(with_right_checksum(text).as_deref().unwrap_or(text))));

//! Any bytes, read as a Parquet file, give an error or valid arrays with as many rows as the footer says.

#![no_main]

use std::path::Path;

use libfuzzer_sys::fuzz_target;
use sheaf::{Dataset, Format, Result};

/// A few bytes can rightly stand for billions of equal rows, which would only waste the fuzzer's time.
const MAX_ROWS: u64 = 100_000;
/// The crates whose assertions depend on what a file holds, and whose panics the library turns into errors.
const MAY_PANIC: [&str; 2] = ["/parquet-", "/arrow-ipc-"];

fuzz_target!(init: abort_on_own_panics(), |bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let _ = read(file.path());
});

/// The library catches its own decoder's panics too, which would hide them from the fuzzer.
fn abort_on_own_panics() {
    // The library installs its quiet hook when it first opens a file, so this one must come after.
    let _ = read(tempfile::NamedTempFile::new().unwrap().path());
    std::panic::set_hook(Box::new(|panic| {
        if !panic.location().is_some_and(|place| MAY_PANIC.iter().any(|name| place.file().contains(name))) {
            eprintln!("{panic}\n{}", std::backtrace::Backtrace::force_capture());
            std::process::abort();
        }
    }));
}

fn read(path: &Path) -> Result<()> {
    let data = Dataset::builder(path).format(Format::Parquet).open()?;
    if data.len()? <= MAX_ROWS {
        let _ = check(&data);
        // A few scattered rows are found by skipping pages and values.
        check(&data.split(0.1, 0)?.1)?;
    }
    Ok(())
}

fn check(data: &Dataset) -> Result<()> {
    let mut rows = 0;
    for batch in data.reader()? {
        let batch = batch?;
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        rows += batch.num_rows() as u64;
    }
    assert_eq!(rows, data.len()?);
    Ok(())
}

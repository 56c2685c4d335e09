//! What every target checks: any bytes give an error about them, or valid arrays with as many rows as were promised.

use std::path::Path;

use sheaf::{Dataset, DatasetBuilder, ErrorKind, Result};

/// A few bytes can rightly stand for billions of equal rows, which would only waste the fuzzer's time.
const MAX_ROWS: u64 = 100_000;

/// Lets the library catch the panics of its dependencies' decoders, and makes every other panic a finding.
pub fn abort_on_own_panics() {
    sheaf::print_warnings(false);
    std::panic::set_hook(Box::new(|panic| {
        if !sheaf::is_decoding() {
            eprintln!("{panic}\n{}", std::backtrace::Backtrace::force_capture());
            std::process::abort();
        }
    }));
}

/// Reads `bytes` as a file, with the options that `configure` sets.
pub fn check_file(bytes: &[u8], configure: impl Fn(DatasetBuilder) -> DatasetBuilder) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    assert_no_bug(read(file.path(), configure));
}

/// Any error must be about the input.
pub fn assert_no_bug(outcome: Result<()>) {
    if let Err(error) = outcome {
        assert_ne!(error.kind(), ErrorKind::Bug, "{error}");
    }
}

fn read(path: &Path, configure: impl Fn(DatasetBuilder) -> DatasetBuilder) -> Result<()> {
    let data = configure(Dataset::builder(path)).open()?;
    if data.len()? <= MAX_ROWS {
        assert_no_bug(check_rows(&data));
        // A few scattered rows are found by skipping pages and values.
        check_rows(&data.split(0.1, 0)?.1)?;
    }
    Ok(())
}

fn check_rows(data: &Dataset) -> Result<()> {
    let mut rows = 0;
    for batch in data.reader()? {
        let batch = batch?;
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        rows += batch.num_rows() as u64;
    }
    assert_eq!(rows, data.len()?);
    Ok(())
}

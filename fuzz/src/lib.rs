//! What every target checks: any bytes give an error about them, or valid arrays with as many rows as were promised.

use std::alloc::{GlobalAlloc, Layout, System};
use std::backtrace::Backtrace;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sheaf::arrow_array::{ArrayRef, BinaryArray, RecordBatch};
use sheaf::{Dataset, DatasetBuilder, Decoder, ErrorKind, Loader, LoaderBuilder, Result};

/// A few bytes can rightly stand for billions of equal rows, which would only waste the fuzzer's time.
const MAX_ROWS: u64 = 100_000;
/// The largest of the limits that sheaf states for one page or one cell.
const MAX_ALLOCATION: usize = 2 << 30;

/// Aborts on a huge allocation. Without a sanitizer, libFuzzer sees only the memory that is touched.
struct Limited;

#[global_allocator]
static ALLOCATOR: Limited = Limited;

fn check_size(bytes: usize) {
    if bytes > MAX_ALLOCATION {
        abort(format_args!("huge allocation of {bytes} bytes"));
    }
}

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        check_size(layout.size());
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        check_size(layout.size());
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        check_size(size);
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

fn abort(cause: impl std::fmt::Display) -> ! {
    eprintln!("{cause}\n{}", Backtrace::force_capture());
    std::process::abort()
}

/// The root of sheaf's repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Aborts on a panic before the library can catch it, unless it comes from within a dependency's decoder.
pub fn set_up() {
    sheaf::print_warnings(false);
    sheaf::find_ffmpeg_in(|| std::env::var_os("FFMPEG_FOLDER").map(PathBuf::from).into_iter().collect());
    std::panic::set_hook(Box::new(|panic| {
        let is_ours = panic.location().is_some_and(|at| Path::new(at.file()).starts_with(repository().join("src")));
        if is_ours || !sheaf::is_decoding() {
            abort(panic);
        }
    }));
}

/// Any error must be about the input.
pub fn assert_no_bug(outcome: Result<()>) {
    if let Err(error) = outcome {
        assert_ne!(error.kind(), ErrorKind::Bug, "{error}");
    }
}

/// Reads `bytes` as a file, with the options that `configure` sets.
pub fn check_file(bytes: &[u8], configure: impl Fn(DatasetBuilder) -> DatasetBuilder) {
    check_files(&[("x", bytes)], configure);
}

/// Reads the first of these files, which have a folder to themselves.
pub fn check_files(files: &[(&str, &[u8])], configure: impl Fn(DatasetBuilder) -> DatasetBuilder) {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    assert_no_bug(configure(Dataset::builder(folder.path().join(files[0].0))).open().and_then(|data| read(&data)));
}

fn read(data: &Dataset) -> Result<()> {
    if data.len()? <= MAX_ROWS {
        assert_no_bug(check_rows(data));
        // A few scattered rows are found by skipping pages and values.
        check_rows(&data.split(0.1, 0)?.1)?;
    }
    Ok(())
}

/// Reads all the rows, which must be valid and as many as the dataset's length.
pub fn check_rows(data: &Dataset) -> Result<()> {
    let mut rows = 0;
    for batch in data.reader()? {
        let batch = batch?;
        batch.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
        rows += batch.num_rows() as u64;
    }
    assert_eq!(rows, data.len()?);
    Ok(())
}

/// A loader that decodes one cell, in the column `x`. The cell holds bytes, so it cannot name a file.
pub fn decoding(bytes: &[u8], decoder: impl Decoder) -> LoaderBuilder {
    let cell: ArrayRef = Arc::new(BinaryArray::from_vec(vec![bytes]));
    let data = Dataset::open(RecordBatch::try_from_iter([("x", cell)]).unwrap()).unwrap();
    Loader::builder(&data).batch_size(1).threads(1).decode("x", decoder)
}

/// Runs some epochs. The loader must build, so a missing FFmpeg is noticed.
pub fn check_epochs(builder: LoaderBuilder, epochs: usize) {
    let loader = builder.build().unwrap();
    assert_no_bug((0..epochs).try_for_each(|_| loader.iter()?.try_for_each(|batch| batch.map(drop))));
}

//! Opening a Parquet file and decoding all of it.

use std::fs::File;
use std::path::Path;

use arrow_array::RecordBatch;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};
use rayon::prelude::*;
use sheaf::{Dataset, Loader};

fn with_sheaf(path: &Path, threads: usize) -> Loader {
    let loader =
        Loader::builder(&Dataset::open(path).unwrap()).batch_size(64).shuffle(0).threads(threads).build().unwrap();
    loader.prepare().unwrap();
    loader
}

/// A row group at a time on each thread of the current pool, each as one batch.
fn with_stock_reader(path: &Path) -> Vec<RecordBatch> {
    let footer = ArrowReaderMetadata::load(&File::open(path).unwrap(), Default::default()).unwrap();
    let read = |group| {
        let reader = ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(path).unwrap(), footer.clone());
        let rows = footer.metadata().row_group(group).num_rows() as usize;
        reader.with_row_groups(vec![group]).with_batch_size(rows).build().unwrap().map(Result::unwrap)
    };
    (0..footer.metadata().num_row_groups()).into_par_iter().flat_map_iter(read).collect()
}

macro_rules! compare {
    ($table:ident) => {
        #[divan::bench_group(sample_count = 15, sample_size = 1)]
        mod $table {
            use crate::{pool, tables, thread_counts};

            #[divan::bench(args = thread_counts())]
            fn sheaf(bencher: divan::Bencher, threads: usize) {
                let file = tables::write(&tables::$table());
                bencher.bench_local(|| super::with_sheaf(file.path(), threads));
            }

            #[divan::bench(args = thread_counts())]
            fn stock_reader(bencher: divan::Bencher, threads: usize) {
                let file = tables::write(&tables::$table());
                let pool = pool(threads);
                bencher.bench_local(|| pool.install(|| super::with_stock_reader(file.path())));
            }
        }
    };
}

compare!(tokens);
compare!(series);
compare!(events);

//! A shuffled epoch of padded, masked batches from decoded rows, against a copy of as many bytes.

use divan::{Bencher, black_box_drop};
use rayon::prelude::*;
use sheaf::{Batch, Dataset, Loader, Values};

use crate::{pool, tables, thread_counts};

fn prepared(threads: usize) -> Loader {
    let file = tables::write(&tables::tokens());
    let data = Dataset::open(file.path()).unwrap();
    let loader = Loader::builder(&data).batch_size(64).shuffle(0).threads(threads).build().unwrap();
    loader.prepare().unwrap();
    loader
}

fn bytes(batch: Batch) -> usize {
    let size = |values| if let Values::Tensor(tensor) = values { tensor.buffer().len() } else { 0 };
    batch.into_values().into_iter().map(size).sum()
}

#[divan::bench(args = thread_counts(), sample_count = 15, sample_size = 1)]
fn sheaf(bencher: Bencher, threads: usize) {
    let loader = prepared(threads);
    bencher.bench_local(|| loader.iter().unwrap().map(Result::unwrap).for_each(black_box_drop));
}

/// Reads in order, and writes each batch's bytes to a buffer that is used again.
#[divan::bench(args = thread_counts(), sample_count = 15, sample_size = 1)]
fn plain_copy(bencher: Bencher, threads: usize) {
    let sizes: Vec<usize> = prepared(1).iter().unwrap().map(|batch| bytes(batch.unwrap())).collect();
    let largest = sizes.iter().copied().max().unwrap();
    let (source, pool) = (vec![1u8; sizes.len() * largest], pool(threads));
    let copy = |out: &mut Vec<u8>, (from, &size): (&[u8], &usize)| {
        divan::black_box(&mut out[..size]).copy_from_slice(&from[..size]);
    };
    bencher.bench_local(|| {
        pool.install(|| source.par_chunks(largest).zip(&sizes).for_each_init(|| vec![0; largest], copy))
    });
}

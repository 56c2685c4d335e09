//! Decoding against the stock reader and padding against a plain copy: `cargo bench`.
//!
//! Each runs on one thread and on all.

mod decode;
mod pad;
mod tables;

fn thread_counts() -> Vec<usize> {
    let mut counts = vec![1, std::thread::available_parallelism().map_or(1, usize::from)];
    counts.dedup();
    counts
}

fn pool(threads: usize) -> rayon::ThreadPool {
    rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap()
}

fn main() {
    divan::main();
}

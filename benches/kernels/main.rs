//! Decoding against the stock reader and padding against a plain copy: `cargo bench`.
//!
//! Each runs on one thread and on all. `cargo bench -- scaling` runs only the table of speed-ups on 1 to N cores.

mod decode;
mod pad;
mod scaling;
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
    let filters: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if filters != ["scaling"] {
        divan::main();
    }
    let is_timed = std::env::args().any(|argument| argument == "--bench");
    if is_timed && (filters.is_empty() || filters.iter().any(|filter| filter == "scaling")) {
        scaling::main();
    }
}

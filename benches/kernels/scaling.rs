//! The speed-up of decoding, collation and a whole first epoch on 1 to N cores, and the serial share that it implies.
//!
//! The consumer is pinned to the same cores as the loader's threads. Only Linux pins: elsewhere it has one of its own.

use std::path::Path;
use std::time::Instant;

use arrow_array::RecordBatch;
use divan::black_box_drop;
use sheaf::{Dataset, Loader};

use crate::tables;

const RUNS: usize = 9;
const PHASES: [&str; 3] = ["decoding", "collation", "first epoch"];

#[cfg(target_os = "linux")]
mod cores {
    /// Runs `work` on the first `count` of this thread's cores. Threads that it starts inherit them.
    pub fn pinned<T>(count: usize, work: impl FnOnce() -> T) -> T {
        let size = size_of::<libc::cpu_set_t>();
        // SAFETY: a set of cores is plain bits, and each call is given its size.
        unsafe {
            let [mut all, mut some]: [libc::cpu_set_t; 2] = std::mem::zeroed();
            assert_eq!(libc::sched_getaffinity(0, size, &mut all), 0);
            let allowed = (0..8 * size).filter(|&core| libc::CPU_ISSET(core, &all));
            allowed.take(count).for_each(|core| libc::CPU_SET(core, &mut some));
            assert_eq!(libc::sched_setaffinity(0, size, &some), 0);
            let result = work();
            assert_eq!(libc::sched_setaffinity(0, size, &all), 0);
            result
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod cores {
    pub fn pinned<T>(_count: usize, work: impl FnOnce() -> T) -> T {
        work()
    }
}

/// The seconds of each of [`PHASES`].
fn run(path: &Path, threads: usize) -> [f64; 3] {
    let start = Instant::now();
    let data = Dataset::open(path).unwrap();
    let loader = Loader::builder(&data).batch_size(64).shuffle(0).threads(threads).build().unwrap();
    loader.prepare().unwrap();
    let decoding = start.elapsed().as_secs_f64();
    loader.iter().unwrap().map(Result::unwrap).for_each(black_box_drop);
    let whole = start.elapsed().as_secs_f64();
    [decoding, whole - decoding, whole]
}

fn report(name: &str, table: &RecordBatch, counts: &[usize]) {
    let file = tables::write(table);
    let mut best = vec![[f64::INFINITY; 3]; counts.len()];
    // The counts take turns, so that a busy moment of the machine falls on all of them.
    for _ in 0..RUNS {
        for (best, &count) in best.iter_mut().zip(counts) {
            let seconds = cores::pinned(count, || run(file.path(), count));
            best.iter_mut().zip(seconds).for_each(|(best, seconds)| *best = best.min(seconds));
        }
    }
    for (phase, title) in PHASES.iter().enumerate() {
        for (seconds, &count) in best.iter().zip(counts) {
            let speed_up = best[0][phase] / seconds[phase];
            // Amdahl's law, solved for the serial share (Karp and Flatt).
            let serial = 100.0 * (count as f64 / speed_up - 1.0) / (count as f64 - 1.0);
            let serial = if count > 1 { format!("{serial:.1}%") } else { String::new() };
            println!("{name:8}{title:13}{count:>6}{:>9.1}{speed_up:>10.2}{serial:>14}", 1000.0 * seconds[phase]);
        }
    }
}

pub fn main() {
    let all = std::thread::available_parallelism().map_or(1, usize::from);
    let doubling = std::iter::successors(Some(1), |count| Some(2 * count));
    let counts: Vec<usize> = doubling.take_while(|&count| count < all).chain([all]).collect();
    println!("{:21}{:>6}{:>9}{:>10}{:>14}", "scaling", "cores", "ms", "speed-up", "serial share");
    report("tokens", &tables::tokens(), &counts);
    report("series", &tables::series(), &counts);
    report("events", &tables::events(), &counts);
}

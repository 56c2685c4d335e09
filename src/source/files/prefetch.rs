//! Prefetches rows of remote files: I/O threads download the bytes, and the caller's threads decode them as they
//! arrive.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, OnceLock};

use arrow_array::RecordBatch;
use arrow_schema::Schema;

use crate::error::Result;
use crate::memory::{Budget, Threads, lock, try_map};
use crate::panics::catch_bug;
use crate::source::formats::fragment::Fragment;
use crate::source::rows::reader::{Download, RequestLimit};
use crate::source::storage::remote::{MAX_REQUESTS, WAITING};

/// The limits of [`window_bytes`].
const MIN_WINDOW_BYTES: u64 = 16 << 20;
const MAX_WINDOW_BYTES: u64 = 128 << 20;
/// The bytes that a 1 GB/s link carries in a 30 ms round trip.
const FAST_LINK_BYTES: u64 = 32 << 20;
/// The prefetch window is split into about this many downloads, so that downloading and decoding overlap.
const DOWNLOADS_IN_WINDOW: u64 = 16;
/// The most bytes fetched speculatively in one round trip of a page search. More would take longer than another trip.
const MAX_GUESSED_BYTES: u64 = 32 << 20;

/// Rows to read from one section of a file.
pub(in crate::source) struct SectionRows<'a> {
    pub fragment: &'a Fragment,
    pub section: usize,
    pub rows: &'a [Range<usize>],
}

/// Returns the chunks of all `jobs` in order, which decode to about `decoded_bytes`. `decode` takes a job's index and
/// some of its rows, and is called once their bytes have arrived. If several fail, the earliest rows' error is
/// returned.
pub(in crate::source) fn read_ahead(
    jobs: &[SectionRows],
    wanted: &Schema,
    decoded_bytes: u64,
    decode: impl Fn(usize, &[Range<usize>]) -> Result<Vec<RecordBatch>> + Sync,
) -> Result<Vec<RecordBatch>> {
    let window_bytes = window_bytes(decoded_bytes);
    let downloads = plan(jobs, wanted, window_bytes)?;
    let results: Vec<OnceLock<Result<Vec<RecordBatch>>>> = downloads.iter().map(|_| OnceLock::new()).collect();
    let window = InFlight::new(window_bytes);
    let queue = Mutex::new(downloads.iter().enumerate());
    let first_failure = AtomicUsize::new(usize::MAX);
    let start_next = || {
        // The queue stays locked while the window is full, so that downloads start in order.
        let mut queue = lock(&queue);
        let (index, (job, download)) = queue.next()?;
        window.wait_for_room(download);
        if first_failure.load(Relaxed) < index {
            return None;
        }
        let claim = jobs[*job].fragment.remote.as_ref().map(|file| file.claim(&download.ranges)).transpose();
        let bytes = claim.iter().flatten().map(|claim| claim.own_bytes()).sum();
        Some((index, claim, window.take(bytes, 0), window.take(0, download.ranges.len())))
    };
    let finish = |index: usize, claimed: Result<()>| {
        let (job, download) = &downloads[index];
        if results[index].get_or_init(|| claimed.and_then(|()| decode(*job, &download.rows))).is_err() {
            first_failure.fetch_min(index, Relaxed);
        }
    };
    let finish = &finish;
    rayon::in_place_scope(|decoders| {
        on_io_threads(io_thread_count(&downloads, window_bytes), || {
            while let Some((index, claim, bytes, requests)) = start_next() {
                claim.iter().flatten().for_each(|claim| claim.download());
                drop(requests);
                decoders.spawn(move |_| {
                    finish(index, claim.as_ref().map(|_| ()).map_err(Clone::clone));
                    drop((claim, bytes));
                });
            }
        })
    })?;
    let chunks: Vec<_> = results.into_iter().filter_map(OnceLock::into_inner).collect::<Result<_>>()?;
    Ok(chunks.into_iter().flatten().collect())
}

/// The prefetch window: the bytes requested and not yet decoded. It is the budget's share for reading, or up to four
/// times that if less would leave a fast link idle.
fn window_bytes(decoded_bytes: u64) -> u64 {
    let for_fast_link = FAST_LINK_BYTES.min(Budget::current().reading().saturating_mul(4));
    Budget::current().reading().min(decoded_bytes / 2).max(for_fast_link).clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES)
}

/// Returns each download with its job's index. Sections whose pages are not yet located are searched concurrently.
fn plan(jobs: &[SectionRows], wanted: &Schema, window_bytes: u64) -> Result<Vec<(usize, Download)>> {
    let downloads_of = |job: &SectionRows| {
        if job.fragment.remote.is_none() {
            return Ok(None);
        }
        let planned =
            || job.fragment.reader.downloads(job.section, job.rows, wanted, window_bytes / DOWNLOADS_IN_WINDOW);
        catch_bug(planned).map_err(|error| job.fragment.add_file_name(error))
    };
    let planned = try_map(jobs, downloads_of)?;
    let unplanned =
        jobs.iter().zip(&planned).filter(|(job, planned)| planned.is_none() && job.fragment.remote.is_some());
    let unplanned: Vec<&SectionRows> = unplanned.map(|(job, _)| job).collect();
    if !unplanned.is_empty() {
        let each = limit_for_guesses(window_bytes, unplanned.len());
        let find_pages = |job: &&SectionRows| {
            catch_bug(|| job.fragment.reader.find_pages(job.section, wanted, each))
                .map_err(|error| job.fragment.add_file_name(error))
        };
        WAITING.run(|| try_map(&unplanned, find_pages))?;
    }
    let mut downloads = Vec::new();
    for (number, (job, planned)) in jobs.iter().zip(planned).enumerate() {
        let planned = if planned.is_some() { planned } else { downloads_of(job)? };
        let own = planned.unwrap_or_else(|| vec![Download { rows: job.rows.to_vec(), ranges: Vec::new() }]);
        downloads.extend(own.into_iter().map(|download| (number, download)));
    }
    Ok(downloads)
}

/// The limit for each of several concurrent page `searches` that share about `bytes`.
pub(in crate::source) fn limit_for_guesses(bytes: u64, searches: usize) -> RequestLimit {
    let all = RequestLimit { bytes: bytes.clamp(MIN_WINDOW_BYTES, MAX_GUESSED_BYTES), requests: MAX_REQUESTS };
    all.share(1.0 / searches.max(1) as f64)
}

/// Enough threads for twice the average-sized downloads that fit in the window, since some downloads share their bytes.
fn io_thread_count(downloads: &[(usize, Download)], window_bytes: u64) -> usize {
    let all_bytes: u64 = downloads.iter().map(|(_, download)| download.bytes()).sum();
    let fitting = (2 * window_bytes * downloads.len() as u64).div_ceil(all_bytes.max(1));
    (fitting as usize).min(downloads.len()).min(MAX_REQUESTS)
}

/// Runs `work` on each of `count` new threads. Meanwhile the calling thread steals work from its own thread pool, as it
/// does whenever it waits for another.
fn on_io_threads(count: usize, work: impl Fn() + Sync) -> Result<()> {
    Threads::new(Some(1)).run(|| {
        std::thread::scope(|scope| {
            // A thread that fails to start only makes the read slower, so the error is ignored.
            for _ in 1..count {
                let _ = std::thread::Builder::new().name("sheaf-wait".into()).spawn_scoped(scope, &work);
            }
            work();
        });
        Ok(())
    })
}

/// Counts the bytes that are requested and not yet decoded, and the requests in flight.
struct InFlight {
    max_bytes: u64,
    taken: Mutex<(u64, usize)>,
    freed: Condvar,
}

/// A share of an [`InFlight`], which is released on drop.
struct Reservation<'a> {
    window: &'a InFlight,
    bytes: u64,
    requests: usize,
}

impl InFlight {
    fn new(max_bytes: u64) -> Self {
        Self { max_bytes, taken: Mutex::new((0, 0)), freed: Condvar::new() }
    }

    /// A download that is larger than the window runs alone.
    fn wait_for_room(&self, download: &Download) {
        let is_full = |&mut (bytes, requests): &mut (u64, usize)| {
            (bytes > 0 && bytes + download.bytes() > self.max_bytes)
                || (requests > 0 && requests + download.ranges.len() > MAX_REQUESTS)
        };
        drop(self.freed.wait_while(lock(&self.taken), is_full));
    }

    fn take(&self, bytes: u64, requests: usize) -> Reservation<'_> {
        let mut taken = lock(&self.taken);
        *taken = (taken.0 + bytes, taken.1 + requests);
        Reservation { window: self, bytes, requests }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut taken = lock(&self.window.taken);
        *taken = (taken.0 - self.bytes, taken.1 - self.requests);
        self.window.freed.notify_one();
    }
}

//! Predicts where the next pages of a remote chunk start, so that locating them does not take a round trip each.
//!
//! With no page index, only a page's header says where the next page is. But writers end pages at a fixed size or row
//! count, so pages have similar sizes. A guess only decides which bytes are prefetched: a miss costs a round trip.

use std::collections::VecDeque;
use std::ops::Range;

use crate::error::Result;
use crate::source::formats::parquet::source::{MAX_GAP, RangeReader};
use crate::source::rows::reader::RequestLimit;

/// Page sizes change where a writer abandons its dictionary, so only recent pages are used.
const REMEMBERED_PAGES: usize = 16;
/// How many standard deviations a page may be from its expected position.
const MARGIN: f64 = 3.0;
/// The number of guesses allowed for each page that has been seen.
const GUESSES_PER_PAGE: usize = 8;

pub struct PagePredictor {
    limit: RequestLimit,
    chunk_end: u64,
    sizes: VecDeque<f64>,
    pages_seen: usize,
    /// The most bytes that have been read from the start of any page.
    header_bytes: u64,
}

impl PagePredictor {
    /// Each round trip requests about `limit`.
    pub fn new(limit: RequestLimit, chunk_end: u64) -> Self {
        Self { limit, chunk_end, sizes: VecDeque::new(), pages_seen: 0, header_bytes: 0 }
    }

    /// Records the `page` just read. If `reader` lacks the start of the next page, prefetches the starts of several
    /// pages.
    pub fn follow(&mut self, page: &Range<u64>, reader: &mut RangeReader) -> Result<()> {
        if self.sizes.len() == REMEMBERED_PAGES {
            self.sizes.pop_front();
        }
        self.sizes.push_back((page.end - page.start) as f64);
        self.pages_seen += 1;
        self.header_bytes = self.header_bytes.max(reader.position().saturating_sub(page.start));
        if reader.has_fetched(page.end..self.chunk_end.min(page.end + self.header_bytes)) {
            return Ok(());
        }
        reader.prefetch(self.starts_from(page.end))
    }

    /// The ranges that probably contain the starts of the page at `next` and of the pages after it.
    fn starts_from(&self, next: u64) -> Vec<Range<u64>> {
        let count = self.sizes.len() as f64;
        let mean = self.sizes.iter().sum::<f64>() / count;
        // A few pages may be alike by chance, so a prior variance is added to the observed variance.
        let assumed = (mean / 64.0 / (count * count)).powi(2);
        let variance = assumed + self.sizes.iter().map(|size| (size - mean).powi(2)).sum::<f64>() / count;
        let most_requests = self.limit.requests.min(GUESSES_PER_PAGE * self.pages_seen).max(1);
        let mut ranges = Vec::<Range<u64>>::new();
        let mut bytes = 0;
        for pages in (0u32..).map(f64::from) {
            // The pages in between vary around the mean, and the mean is itself an estimate.
            let margin = MARGIN * (variance * (pages + pages * pages / count)).sqrt();
            let start = next + (pages * mean - margin) as u64;
            let end = self
                .chunk_end
                .min(next + (pages * mean + margin) as u64 + self.header_bytes + self.header_bytes / 4 + 1024);
            let is_spent = ranges.len() == most_requests;
            match ranges.last_mut() {
                _ if start >= self.chunk_end => break,
                Some(last) if start <= last.end + MAX_GAP => {
                    let more = end.saturating_sub(last.end).min(self.limit.bytes - bytes);
                    last.end += more;
                    bytes += more;
                }
                Some(_) if is_spent || bytes + (end - start) > self.limit.bytes => break,
                _ => {
                    ranges.push(start..end);
                    bytes += end - start;
                }
            }
            if bytes >= self.limit.bytes || end == self.chunk_end {
                break;
            }
        }
        ranges
    }
}

//! Counts and places the anchors of a series from its length.

use crate::layout::{Anchors, Sample};
use crate::random::Random;

impl Anchors {
    /// The latest anchor, if there is any. For [`Sample::Next`], `length` is the anchor itself.
    fn last(&self, length: u32) -> Option<usize> {
        let hidden = if self.sample == Sample::Next { 0 } else { self.holdout.saturating_add(self.min_future) };
        (length as usize).checked_sub(hidden).filter(|&last| last >= self.min_past)
    }

    pub(crate) fn number(&self, length: u32) -> u64 {
        let Some(last) = self.last(length) else { return 0 };
        let strided = (last - self.min_past) / self.stride + 1;
        (match self.sample {
            Sample::All => strided,
            Sample::Random => self.count,
            Sample::Last => self.count.min(strided),
            Sample::Next => 1,
        }) as u64
    }

    /// The anchor of a series' `index`-th window.
    #[inline]
    pub(super) fn anchor(&self, length: u32, index: u64, random: impl FnOnce() -> Random) -> u32 {
        let (last, index) = (self.last(length).expect("the series has a window"), index as usize);
        (match self.sample {
            Sample::All => self.min_past + index * self.stride,
            Sample::Random => {
                self.min_past
                    + random().below((last - self.min_past) as u64 / self.stride as u64 + 1) as usize * self.stride
            }
            Sample::Last => last - (self.number(length) as usize - 1 - index) * self.stride,
            Sample::Next => last,
        }) as u32
    }
}

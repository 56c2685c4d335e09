//! Chooses which frames to cache, besides those that a batch requests.
//!
//! Most of a frame's cost is its group's key frame, so its neighbours are almost free,
//! and a later batch will need them.
//! While there is room, whole groups are cached. After that, a frame that was served in this epoch is evicted for a
//! neighbour that was not. Groups of two then need only a quarter of their frames in memory to be
//! decoded once per epoch.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::Video;
use crate::media::{DecodedImage, Image, ImageCache};

/// How many recently served frames are tracked.
const MAX_SERVED: usize = 1 << 16;

/// How often each frame of a video has been requested. Only differences matter, so a count may wrap.
pub(super) struct FrameUses(Vec<AtomicU8>);

impl FrameUses {
    pub fn new(frames: usize) -> Self {
        Self((0..frames).map(|_| AtomicU8::new(0)).collect())
    }

    fn count(&self, frame: u32) {
        self.0[frame as usize].fetch_add(1, Relaxed);
    }

    /// Whether `frame` will have fewer uses than `wanted`, after the current use of `wanted`.
    fn is_behind(&self, frame: u32, wanted: u32) -> bool {
        let [frame, wanted] = [frame, wanted].map(|frame| self.0[frame as usize].load(Relaxed));
        wanted.wrapping_sub(frame).cast_signed() >= 0
    }
}

/// The keys of cached frames that have been served, the most recent last.
#[derive(Default)]
pub(super) struct Served(Mutex<VecDeque<u64>>);

/// The groups that are being decoded for the cache, by video and key frame. Other batches wait for those frames.
#[derive(Default)]
pub(super) struct Claims {
    groups: Mutex<HashSet<(u64, u32)>>,
    released: Condvar,
}

pub(super) struct Claim<'a>(&'a Claims, (u64, u32));

impl Claims {
    /// None if another thread has claimed the group of `frame`. With `waits`, it blocks until the group is free.
    pub fn claim(&self, video: &Video, frame: u32, waits: bool) -> Option<Claim<'_>> {
        let group = (video.serial, video.index.group_of(frame).start);
        let groups = self.groups.lock().unwrap_or_else(PoisonError::into_inner);
        let groups = self.released.wait_while(groups, |groups| waits && groups.contains(&group));
        groups.unwrap_or_else(PoisonError::into_inner).insert(group).then(|| Claim(self, group))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.groups.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.1);
        self.0.released.notify_all();
    }
}

/// One column's view of the cached frames.
pub(super) struct FrameCache<'a> {
    pub cache: &'a ImageCache,
    pub served: &'a Served,
    pub image: &'a Image,
    /// The cells' depth scale, as its JSON text.
    pub depth: Option<&'a str>,
}

impl FrameCache<'_> {
    /// Returns a cached frame, and marks it as served.
    pub fn get(&self, video: &Video, frame: u32) -> Option<Arc<DecodedImage>> {
        let key = self.key(video, frame);
        let decoded = if self.may_use_folder() { self.cache.get(key) } else { self.cache.get_from_memory(key) }?;
        video.uses.count(frame);
        self.mark_served(key);
        Some(decoded)
    }

    /// The frames of `wanted` and the neighbours in their group that are worth decoding with them, in order.
    pub fn with_neighbours(&self, video: &Video, mut wanted: Vec<u32>) -> Vec<u32> {
        let group = video.index.group_of(wanted[0]).filter(|&frame| video.index.is_shown(frame));
        if self.has_room() {
            return group.collect();
        }
        let is_due = |frame: &u32| {
            wanted.binary_search(frame).is_err()
                && video.uses.is_behind(*frame, wanted[0])
                && !self.cache.is_in_memory(self.key(video, *frame))
        };
        let room = self.served().len();
        let due: Vec<u32> = group.filter(is_due).take(room).collect();
        wanted.extend(due);
        wanted.sort_unstable();
        wanted
    }

    /// Caches a frame that is being served now, if there is room.
    pub fn insert_wanted(&self, video: &Video, frame: u32, decoded: &Arc<DecodedImage>) {
        video.uses.count(frame);
        if self.has_room() {
            let key = self.key(video, frame);
            self.insert(key, decoded);
            self.mark_served(key);
        }
    }

    /// Caches a frame that has not been served yet. If needed, it evicts the frame whose next use is furthest away.
    pub fn insert_neighbour(&self, video: &Video, frame: u32, decoded: &Arc<DecodedImage>) {
        if !self.has_room() {
            let mut served = self.served();
            while let Some(key) = served.pop_back() {
                if self.cache.release(key) {
                    break;
                }
            }
        }
        self.insert(self.key(video, frame), decoded);
    }

    /// Frames at their full size would fill the cache folder with many times the video's bytes.
    fn may_use_folder(&self) -> bool {
        self.image.is_resized()
    }

    pub fn has_room(&self) -> bool {
        if self.may_use_folder() { self.cache.has_room() } else { self.cache.has_memory() }
    }

    fn insert(&self, key: u64, decoded: &Arc<DecodedImage>) {
        if self.may_use_folder() {
            self.cache.insert(key, decoded);
        } else {
            self.cache.insert_in_memory(key, decoded);
        }
    }

    fn mark_served(&self, key: u64) {
        let mut served = self.served();
        if served.len() == MAX_SERVED {
            served.pop_front();
        }
        served.push_back(key);
    }

    fn served(&self) -> MutexGuard<'_, VecDeque<u64>> {
        self.served.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn key(&self, video: &Video, frame: u32) -> u64 {
        ImageCache::key(&("frame", &video.name, video.stamp, frame, self.image.cache_options(), self.depth))
    }
}

//! Which frames are kept beside those that a batch wants.
//!
//! Most of a frame's cost is its group's key frame, so its neighbours come almost free, and a later batch will want them.
//! While there is room, whole groups are kept. After that, a frame that has had its turn in this epoch gives way to a
//! neighbour that has not. Groups of two then need only a quarter of their frames in memory to be decoded once an epoch.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::Video;
use crate::media::{Image, ImageCache, Picture};

/// How many of the latest frames to have had their turn are remembered.
const MAX_SPENT: usize = 1 << 16;

/// How often each frame of a video has been wanted. Only differences count, so it may wrap.
pub(super) struct FrameTurns(Vec<AtomicU8>);

impl FrameTurns {
    pub fn new(frames: usize) -> Self {
        Self((0..frames).map(|_| AtomicU8::new(0)).collect())
    }

    fn count(&self, frame: u32) {
        self.0[frame as usize].fetch_add(1, Relaxed);
    }

    /// Whether `frame` will have had fewer turns than `wanted`, once that has had this one.
    fn is_behind(&self, frame: u32, wanted: u32) -> bool {
        let [frame, wanted] = [frame, wanted].map(|frame| self.0[frame as usize].load(Relaxed));
        wanted.wrapping_sub(frame).cast_signed() >= 0
    }
}

/// The keys of kept frames that have had their turn, the latest last.
#[derive(Default)]
pub(super) struct Spent(Mutex<VecDeque<u64>>);

/// The groups that are being decoded to be kept, by video and key frame. Another batch waits for those frames.
#[derive(Default)]
pub(super) struct Claims {
    groups: Mutex<HashSet<(u64, u32)>>,
    released: Condvar,
}

pub(super) struct Claim<'a>(&'a Claims, (u64, u32));

impl Claims {
    /// None if another thread has claimed the group of `frame`, unless it `waits` for that.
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

/// One column's view of the kept pictures.
pub(super) struct FrameKeeper<'a> {
    pub kept: &'a ImageCache,
    pub spent: &'a Spent,
    pub image: &'a Image,
    /// The cells' scale of depths, as they hold it.
    pub depth: Option<&'a str>,
}

impl FrameKeeper<'_> {
    /// A kept frame, which has its turn.
    pub fn get(&self, video: &Video, frame: u32) -> Option<Arc<Picture>> {
        let key = self.key(video, frame);
        let picture = if self.may_use_folder() { self.kept.get(key) } else { self.kept.get_from_memory(key) }?;
        video.turns.count(frame);
        self.spend(key);
        Some(picture)
    }

    /// The frames of a group that are worth decoding with `wanted`, those included, in order.
    pub fn with_neighbours(&self, video: &Video, mut wanted: Vec<u32>) -> Vec<u32> {
        let group = video.index.group_of(wanted[0]).filter(|&frame| video.index.is_shown(frame));
        if self.has_room() {
            return group.collect();
        }
        let is_due = |frame: &u32| {
            wanted.binary_search(frame).is_err()
                && video.turns.is_behind(*frame, wanted[0])
                && !self.kept.is_in_memory(self.key(video, *frame))
        };
        let room = self.spent().len();
        let due: Vec<u32> = group.filter(is_due).take(room).collect();
        wanted.extend(due);
        wanted.sort_unstable();
        wanted
    }

    /// Keeps a frame that has its turn now, if there is room.
    pub fn keep_wanted(&self, video: &Video, frame: u32, picture: &Arc<Picture>) {
        video.turns.count(frame);
        if self.has_room() {
            let key = self.key(video, frame);
            self.insert(key, picture);
            self.spend(key);
        }
    }

    /// Keeps a frame whose turn is to come. If need be, it takes the place of the one whose next turn is furthest off.
    pub fn keep_neighbour(&self, video: &Video, frame: u32, picture: &Arc<Picture>) {
        if !self.has_room() {
            let mut spent = self.spent();
            while let Some(key) = spent.pop_back() {
                if self.kept.release(key) {
                    break;
                }
            }
        }
        self.insert(self.key(video, frame), picture);
    }

    /// Frames at their full size would fill the cache folder with many times the video's bytes.
    fn may_use_folder(&self) -> bool {
        self.image.is_resized()
    }

    pub fn has_room(&self) -> bool {
        if self.may_use_folder() { self.kept.has_room() } else { self.kept.has_memory() }
    }

    fn insert(&self, key: u64, picture: &Arc<Picture>) {
        if self.may_use_folder() {
            self.kept.insert(key, picture);
        } else {
            self.kept.hold(key, picture);
        }
    }

    fn spend(&self, key: u64) {
        let mut spent = self.spent();
        if spent.len() == MAX_SPENT {
            spent.pop_front();
        }
        spent.push_back(key);
    }

    fn spent(&self) -> MutexGuard<'_, VecDeque<u64>> {
        self.spent.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn key(&self, video: &Video, frame: u32) -> u64 {
        ImageCache::key(&("frame", &video.name, video.stamp, frame, self.image.kept_key(), self.depth))
    }
}

//! Which frame is shown at a time, and which packets it takes to decode.
//!
//! Packets are numbered in the order that they are decoded, and frames in the order that they are shown.
//!
//! ```text
//! packet  0  1  2  3  4  5  6  7
//! frame   0  3  1  2  6  4  5  7     packets 0 and 4 are keys
//! group   0  0  0  0  1  0  0  1     frames 4 and 5 follow a key, and still need the packets before it
//! ```

use std::ops::Range;

use super::codec::Setup;
use crate::error::{Result, bail};

/// Just under one, so that a time a whole frame past the last is refused however it was rounded.
const MAX_FRAMES_OFF: f64 = 0.98;

/// One frame as the container lists it.
pub(super) struct TrackSample {
    pub offset: u64,
    pub size: u32,
    /// When it is shown, in ticks.
    pub time: i64,
    pub is_key: bool,
}

#[derive(Clone, Copy)]
pub(super) struct PacketEntry {
    offset: u64,
    size: u32,
    pub frame: u32,
}

impl PacketEntry {
    pub fn bytes(self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.size.into())
    }
}

pub(super) struct VideoIndex {
    pub setup: Setup,
    pub packets: Vec<PacketEntry>,
    packet_of_frame: Vec<u32>,
    /// The frames that start groups, in order. The first frame always does.
    keys: Vec<u32>,
    /// The frames before this one are there only for later ones to be decoded from.
    first_shown: u32,
    /// The time of each frame that is shown, from the first.
    seconds: Vec<f64>,
    /// The usual time from one frame to the next.
    frame_seconds: f64,
}

impl VideoIndex {
    /// `samples` are in the order of decoding. `lone_ticks` is the duration of a video's only frame.
    pub fn new(
        setup: Setup,
        samples: &[TrackSample],
        shown: Range<i64>,
        timescale: u32,
        lone_ticks: u64,
    ) -> Result<Self> {
        let count = samples.len() as u32;
        let mut packet_of_frame: Vec<u32> = (0..count).collect();
        packet_of_frame.sort_by_key(|&packet| samples[packet as usize].time);
        let unnumbered = |sample: &TrackSample| PacketEntry { offset: sample.offset, size: sample.size, frame: 0 };
        let mut packets: Vec<PacketEntry> = samples.iter().map(unnumbered).collect();
        for (frame, &packet) in (0..).zip(&packet_of_frame) {
            packets[packet as usize].frame = frame;
        }
        let sample_of = |frame: u32| &samples[packet_of_frame[frame as usize] as usize];
        let keys = (0..count).filter(|&frame| frame == 0 || sample_of(frame).is_key).collect();
        let first_shown = (0..count).take_while(|&frame| sample_of(frame).time < shown.start).count() as u32;
        let times = (first_shown..count).map(|frame| sample_of(frame).time).take_while(|time| shown.contains(time));
        let times: Vec<i64> = times.collect();
        let Some(&start) = times.first() else { bail!(Damaged, "its edit list shows no frame") };
        let mut steps: Vec<u64> = times.windows(2).map(|pair| pair[1].abs_diff(pair[0])).collect();
        steps.sort_unstable();
        let frame_ticks = steps.get(steps.len() / 2).copied().unwrap_or(lone_ticks).max(1);
        let seconds = times.iter().map(|time| time.abs_diff(start) as f64 / timescale as f64).collect();
        let frame_seconds = frame_ticks as f64 / timescale as f64;
        Ok(Self { setup, packets, packet_of_frame, keys, first_shown, seconds, frame_seconds })
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        1024 + self.packets.len() * (size_of::<PacketEntry>() + size_of::<f64>() + 2 * size_of::<u32>())
    }

    /// The frame nearest to `timestamp`, in seconds from the first that is shown.
    pub fn frame_at(&self, timestamp: f64) -> Result<u32> {
        let later = self.seconds.partition_point(|&time| time < timestamp).min(self.seconds.len() - 1);
        let distance = |at: usize| (self.seconds[at] - timestamp).abs();
        let nearest = if later > 0 && distance(later - 1) <= distance(later) { later - 1 } else { later };
        if distance(nearest) < MAX_FRAMES_OFF * self.frame_seconds {
            return Ok(self.first_shown + nearest as u32);
        }
        bail!(
            Value,
            "it has no frame at {timestamp:.4} s: the nearest is at {:.4} s, and its {} frames end at {:.4} s",
            self.seconds[nearest],
            self.seconds.len(),
            self.seconds[self.seconds.len() - 1]
        )
    }

    /// The frames that are decoded from the same key frame as `frame`, which is the first of them.
    pub fn group_of(&self, frame: u32) -> Range<u32> {
        let next = self.keys.partition_point(|&key| key <= frame);
        self.keys[next - 1]..self.keys.get(next).copied().unwrap_or(self.packets.len() as u32)
    }

    /// Those of `frames` that are shown.
    pub fn shown_of(&self, frames: Range<u32>) -> Range<u32> {
        frames.start.max(self.first_shown)..frames.end.min(self.first_shown + self.seconds.len() as u32)
    }

    pub fn packet_of(&self, frame: u32) -> usize {
        self.packet_of_frame[frame as usize] as usize
    }

    /// The packets that it takes to decode `frames`, which are of one group.
    pub fn packets_for(&self, frames: &[u32]) -> Range<usize> {
        let key = self.group_of(frames[0]).start;
        let first = if key == 0 { 0 } else { self.packet_of(key) };
        first..frames.iter().map(|&frame| self.packet_of(frame) + 1).fold(first, usize::max)
    }
}

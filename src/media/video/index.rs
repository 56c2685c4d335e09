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
use super::frame::Colours;
use crate::error::{Result, bail};
use crate::media::geometry::Orientation;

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

/// What the container says of a video track, beside its frames.
pub(super) struct Track {
    pub setup: Setup,
    pub orientation: Orientation,
    pub colours: Option<Colours>,
    /// The ticks in a second.
    pub timescale: u32,
    /// The ticks that the edit list shows, and the seconds that it waits before them.
    pub shown: Range<i64>,
    pub delay: f64,
}

/// When the frames of a video are shown.
pub(crate) struct FrameTimes {
    /// The time of the first on the container's clock, which is what FFmpeg reports.
    pub start: f64,
    /// The time of each, from the first.
    pub seconds: Vec<f64>,
}

pub(super) struct VideoIndex {
    pub setup: Setup,
    pub orientation: Orientation,
    pub colours: Option<Colours>,
    pub packets: Vec<PacketEntry>,
    packet_of_frame: Vec<u32>,
    /// The frames that start groups, in order. The first frame always does.
    keys: Vec<u32>,
    /// The frames before this one are there only for later ones to be decoded from.
    first_shown: u32,
    pub times: FrameTimes,
    /// When the last frame leaves the screen.
    end_seconds: f64,
    /// The usual time from one frame to the next.
    frame_seconds: f64,
}

impl VideoIndex {
    /// `samples` are in the order of decoding. `ticks` is the sum of their durations.
    pub fn new(track: Track, samples: &[TrackSample], ticks: u64) -> Result<Self> {
        let Track { setup, orientation, colours, timescale, shown, delay } = track;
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
        let frame_ticks = steps.get(steps.len() / 2).copied().unwrap_or(ticks).max(1);
        let seconds = times.iter().map(|time| time.abs_diff(start) as f64 / timescale as f64).collect();
        let frame_seconds = frame_ticks as f64 / timescale as f64;
        let end = sample_of(0).time.saturating_add_unsigned(ticks).min(shown.end);
        let end_seconds = end.saturating_sub(start) as f64 / timescale as f64;
        let origin = if shown.start == i64::MIN { 0 } else { shown.start };
        let times = FrameTimes { start: delay + start.saturating_sub(origin) as f64 / timescale as f64, seconds };
        Ok(Self {
            setup,
            orientation,
            colours,
            packets,
            packet_of_frame,
            keys,
            first_shown,
            times,
            end_seconds,
            frame_seconds,
        })
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        1024 + self.packets.len() * (size_of::<PacketEntry>() + size_of::<f64>() + 2 * size_of::<u32>())
    }

    /// The frame on screen at `timestamp`, in seconds from the first, or the next if that is nearer and under half a frame away.
    pub fn frame_at(&self, timestamp: f64) -> Result<u32> {
        let (seconds, frame) = (&self.times.seconds, self.frame_seconds);
        let last = seconds[seconds.len() - 1];
        // A last frame that is held is told from one whose end was only rounded.
        let held = Some(self.end_seconds - last).filter(|&held| held > 1.5 * frame).unwrap_or(frame);
        let margin = (1.0 - MAX_FRAMES_OFF) * frame;
        if !(timestamp > margin - frame && timestamp < last + held - margin) {
            let count = seconds.len();
            bail!(Value, "it has no frame at {timestamp:.4} s: its {count} frames run from 0 to {last:.4} s");
        }
        let shown = seconds.partition_point(|&time| time <= timestamp).saturating_sub(1);
        let is_due = |next: &f64| next - timestamp < (timestamp - seconds[shown]).min(0.51 * frame);
        Ok(self.first_shown + shown as u32 + u32::from(seconds.get(shown + 1).is_some_and(is_due)))
    }

    /// The frames that are decoded from the same key frame as `frame`, which is the first of them.
    pub fn group_of(&self, frame: u32) -> Range<u32> {
        let next = self.keys.partition_point(|&key| key <= frame);
        self.keys[next - 1]..self.keys.get(next).copied().unwrap_or(self.packets.len() as u32)
    }

    /// Those of `frames` that are shown.
    pub fn shown_of(&self, frames: Range<u32>) -> Range<u32> {
        frames.start.max(self.first_shown)..frames.end.min(self.first_shown + self.times.seconds.len() as u32)
    }

    pub fn packet_of(&self, frame: u32) -> usize {
        self.packet_of_frame[frame as usize] as usize
    }

    /// The packets that it takes to decode `frames`, starting at the frame `key`.
    pub fn packets_for(&self, key: u32, frames: &[u32]) -> Range<usize> {
        let first = if key == 0 { 0 } else { self.packet_of(key) };
        first..frames.iter().map(|&frame| self.packet_of(frame) + 1).fold(first, usize::max)
    }
}

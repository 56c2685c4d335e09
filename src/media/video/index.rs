//! Finds the frame that is shown at a time, and the packets that are needed to decode it.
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
use super::track::{Edit, Track, TrackSample, check_frame_count};
use crate::decode::Segment;
use crate::error::{Result, bail};
use crate::media::geometry::{Orientation, Size};
use crate::source::Blob;

/// Just under one frame, so that a time a whole frame past the last is rejected however it was rounded.
const MAX_FRAMES_OFF: f64 = 0.98;

#[derive(Clone, Copy)]
pub(super) struct PacketEntry {
    offset: u64,
    size: u32,
    pub frame: u32,
    is_shown: bool,
}

impl PacketEntry {
    pub fn bytes(self) -> Range<u64> {
        self.offset..self.offset.saturating_add(self.size.into())
    }
}

/// When the frames of a video are shown.
pub(crate) struct FrameTimes {
    /// The time of the first frame on the container's clock, which is what FFmpeg reports.
    pub start: f64,
    /// The time of each frame, relative to the first.
    pub seconds: Vec<f64>,
}

pub(super) struct VideoIndex {
    pub setup: Setup,
    /// The size in the container's header, after applying the orientation.
    pub upright_size: Size,
    pub orientation: Orientation,
    pub colours: Option<Colours>,
    pub packets: Vec<PacketEntry>,
    /// See [`Track::prefix`].
    pub prefix: Vec<u8>,
    packet_of_frame: Vec<u32>,
    /// The frames that start groups, in order. The first frame always does.
    keys: Vec<u32>,
    /// The frames that a player shows, in order. Other frames only serve as references.
    shown: Vec<u32>,
    /// How many of them FFmpeg returns. A frame within [`Edit::slack`] can be requested by its time, but is in no clip.
    frame_count: usize,
    pub times: FrameTimes,
    /// When the last frame ends.
    end_seconds: f64,
    /// The median time between frames.
    frame_seconds: f64,
}

impl VideoIndex {
    pub fn read(blob: &dyn Blob) -> Result<Self> {
        let Track { setup, size, orientation, colours, timescale, edits, delay, samples, prefix, ticks } =
            Track::read(blob)?;
        let count = samples.len() as u32;
        let mut packet_of_frame: Vec<u32> = (0..count).collect();
        packet_of_frame.sort_by_key(|&packet| samples[packet as usize].time);
        let unnumbered =
            |sample: &TrackSample| PacketEntry { offset: sample.offset, size: sample.size, frame: 0, is_shown: false };
        let mut packets: Vec<PacketEntry> = samples.iter().map(unnumbered).collect();
        for (frame, &packet) in (0..).zip(&packet_of_frame) {
            packets[packet as usize].frame = frame;
        }
        let frames: Vec<&TrackSample> = packet_of_frame.iter().map(|&packet| &samples[packet as usize]).collect();
        let keys = (0..count).filter(|&frame| frame == 0 || frames[frame as usize].is_key).collect();
        let Timeline { shown, times, end, frame_count } = Timeline::new(&frames, &edits, ticks, blob.size())?;
        for &frame in &shown {
            packets[packet_of_frame[frame as usize] as usize].is_shown = true;
        }
        let Some(&start) = times.first() else { bail!(Damaged, "it shows no frame") };
        let mut steps: Vec<u64> = times.windows(2).map(|pair| pair[1].abs_diff(pair[0])).collect();
        steps.sort_unstable();
        let frame_ticks = steps.get(steps.len() / 2).copied().unwrap_or(ticks).max(1);
        let seconds = times.iter().map(|time| time.abs_diff(start) as f64 / timescale).collect();
        Ok(Self {
            setup,
            upright_size: orientation.turn(size),
            orientation,
            colours,
            packets,
            prefix,
            packet_of_frame,
            keys,
            shown,
            frame_count: frame_count.max(1),
            times: FrameTimes { start: delay + start as f64 / timescale, seconds },
            end_seconds: end.saturating_sub(start) as f64 / timescale,
            frame_seconds: frame_ticks as f64 / timescale,
        })
    }

    /// The approximate memory usage.
    pub fn bytes(&self) -> usize {
        let of_packets = self.packets.len() * (size_of::<PacketEntry>() + 2 * size_of::<u32>());
        1024 + self.setup.extradata.len() + of_packets + self.shown.len() * (size_of::<f64>() + size_of::<u32>())
    }

    /// The frame shown at `timestamp`, in seconds from the first,
    /// or the next if it is nearer and under half a frame away.
    pub fn frame_at(&self, timestamp: f64) -> Result<u32> {
        let seconds = &self.times.seconds;
        let frame = self.frame_seconds;
        let last = seconds[seconds.len() - 1];
        // Distinguish a last frame with a long duration from one whose end was only rounded.
        let held = Some(self.end_seconds - last).filter(|&held| held > 1.5 * frame).unwrap_or(frame);
        let margin = (1.0 - MAX_FRAMES_OFF) * frame;
        if !(timestamp > margin - frame && timestamp < last + held - margin) {
            let count = seconds.len();
            bail!(Value, "it has no frame at {timestamp:.4} s: its {count} frames run from 0 to {last:.4} s");
        }
        let shown = seconds.partition_point(|&time| time <= timestamp).saturating_sub(1);
        let is_due = |next: &f64| next - timestamp < (timestamp - seconds[shown]).min(0.51 * frame);
        Ok(self.shown[shown + usize::from(seconds.get(shown + 1).is_some_and(is_due))])
    }

    /// The frames that a clip is taken from: all, or those that are first shown within `segment`. There is at least one.
    pub fn frames_within(&self, segment: Option<Segment>) -> Result<&[u32]> {
        let shown = &self.shown[..self.frame_count];
        let Some(Segment { start, duration }) = segment.map(Segment::checked).transpose()? else { return Ok(shown) };
        // MKV rounds times to milliseconds.
        let margin = 0.001f64.min(self.frame_seconds / 2.0);
        let first_from = |time: f64| self.times.seconds[..shown.len()].partition_point(|&own| own < time - margin);
        let first = first_from(start);
        let end = duration.map_or(shown.len(), |duration| first_from(start + duration));
        if first < end {
            return Ok(&shown[first..end]);
        }
        // A single frame is shown for the whole segment.
        if start >= self.end_seconds.max(self.times.seconds[shown.len() - 1] + self.frame_seconds) - margin {
            bail!(Damaged, "it ends at {:.4} s, before the start at {start:.4} s", self.end_seconds);
        }
        Ok(&shown[first.saturating_sub(1)..][..1])
    }

    /// The frames that are decoded from the same key frame as `frame`, which is the first of them.
    pub fn group_of(&self, frame: u32) -> Range<u32> {
        let next = self.keys.partition_point(|&key| key <= frame);
        self.keys[next - 1]..self.keys.get(next).copied().unwrap_or(self.packets.len() as u32)
    }

    pub fn is_shown(&self, frame: u32) -> bool {
        self.packets[self.packet_of(frame)].is_shown
    }

    pub fn packet_of(&self, frame: u32) -> usize {
        self.packet_of_frame[frame as usize] as usize
    }

    /// The packets that are needed to decode `frames`, starting at the frame `key`.
    pub fn packets_for(&self, key: u32, frames: &[u32]) -> Range<usize> {
        let first = if key == 0 { 0 } else { self.packet_of(key) };
        first..frames.iter().map(|&frame| self.packet_of(frame) + 1).fold(first, usize::max)
    }
}

/// A track's frames after applying its edit list.
#[derive(Default)]
struct Timeline {
    shown: Vec<u32>,
    /// When each frame is shown, and when the last one ends, in ticks.
    times: Vec<i64>,
    end: i64,
    /// See [`VideoIndex::frame_count`].
    frame_count: usize,
}

impl Timeline {
    /// `frames` are in display order, and have a total duration of `ticks`.
    fn new(frames: &[&TrackSample], edits: &[Edit], ticks: u64, file_bytes: u64) -> Result<Self> {
        let first_from = |time: i64| frames.partition_point(|frame| frame.time < time);
        let track_end = frames[0].time.saturating_add_unsigned(ticks);
        let mut timeline = Self::default();
        if edits.is_empty() {
            timeline.add(frames, 0..frames.len(), 0);
            return Ok(Self { end: track_end, frame_count: timeline.shown.len(), ..timeline });
        }
        let mut clock = 0i64;
        let mut listed = 0;
        for (number, edit) in edits.iter().enumerate() {
            let shift = clock.saturating_sub(edit.start);
            let within = first_from(edit.start)..first_from(edit.end);
            // Edits may repeat frames, so a few bytes could list any number.
            listed += within.len();
            if listed as u64 > file_bytes {
                bail!(Limit, "its edit list shows more frames than the file has bytes");
            }
            check_frame_count(listed)?;
            timeline.add(frames, within.clone(), shift);
            timeline.frame_count = timeline.shown.len();
            if number + 1 == edits.len() {
                timeline.add(frames, within.end..first_from(edit.end.saturating_add(edit.slack)), shift);
                timeline.end = track_end.min(edit.end.saturating_add(edit.slack)).saturating_add(shift);
            }
            clock = edit.end.saturating_add(shift);
        }
        Ok(timeline)
    }

    fn add(&mut self, frames: &[&TrackSample], numbers: Range<usize>, shift: i64) {
        for frame in numbers.filter(|&frame| frames[frame].is_shown) {
            self.shown.push(frame as u32);
            self.times.push(frames[frame].time.saturating_add(shift));
        }
    }
}

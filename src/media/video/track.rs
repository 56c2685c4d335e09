//! A video track as its container lists it, corrected by decoding where the container is not enough.

use bytes::Bytes;

use super::codec::{FfmpegDecoder, Setup};
use super::demuxer::{self, Container};
use super::frame::Colours;
use super::mp4;
use crate::error::{ErrorKind, Result, bail};
use crate::media::Size;
use crate::media::geometry::Orientation;
use crate::source::{Access, Blob};

/// Six days at 30 frames a second.
const MAX_FRAMES: usize = 1 << 24;
/// How many packets are fetched at once, when they are decoded in sequence.
const PACKETS_AT_ONCE: usize = 64;

/// One packet.
pub(super) struct TrackSample {
    pub offset: u64,
    pub size: u32,
    /// The display time, in ticks.
    pub time: i64,
    pub is_key: bool,
    /// False if a decoder outputs no frame for the packet.
    pub is_shown: bool,
}

/// A range of the track's ticks that an edit list shows.
pub(super) struct Edit {
    pub start: i64,
    pub end: i64,
    /// The tolerance of `end`, which is rounded to the movie's coarser ticks. Some writers also omit the last frame.
    pub slack: i64,
}

pub(super) struct Track {
    pub setup: Setup,
    /// The stored size of the frames, according to the container.
    pub size: Size,
    pub orientation: Orientation,
    pub colours: Option<Colours>,
    /// Ticks per second.
    pub timescale: f64,
    /// If empty, the whole track is shown.
    pub edits: Vec<Edit>,
    /// The seconds before the first edit.
    pub delay: f64,
    /// In decoding order.
    pub samples: Vec<TrackSample>,
    /// The bytes with which every packet starts, if the container stores them only once, as MKV may.
    pub prefix: Vec<u8>,
    /// The sum of the frames' durations.
    pub ticks: u64,
}

pub(super) fn check_frame_count(frames: usize) -> Result<()> {
    if frames > MAX_FRAMES {
        bail!(Limit, "it has more than {MAX_FRAMES} frames, which is the limit");
    }
    Ok(())
}

pub(super) fn with_prefix(prefix: &[u8], stored: Bytes) -> Bytes {
    if prefix.is_empty() { stored } else { [prefix, &stored].concat().into() }
}

impl Track {
    /// The first video track of a file, which has at least one packet.
    pub fn read(blob: &dyn Blob) -> Result<Self> {
        let access = blob.open()?;
        let size = blob.size();
        let head = if size == 0 { Bytes::new() } else { access.read_range(0..size.min(mp4::MIN_READ))? };
        let mut track = match Container::of(&head) {
            Some(container) => demuxer::read_track(container, &access, size, head)?,
            None => mp4::read_track(&access, size, head)?,
        };
        if track.samples.is_empty() || !track.timescale.is_normal() {
            bail!(Damaged, "it has no frames");
        }
        track.hide_broken_start(&access, size)?;
        Ok(track)
    }

    /// A video that was trimmed from another may start with frames whose references are lost.
    /// FFmpeg omits those frames.
    fn hide_broken_start(&mut self, access: &Access<'_>, size: u64) -> Result<()> {
        let Some(key) = self.samples.iter().position(|sample| sample.is_key) else { return Ok(()) };
        let key_time = self.samples[key].time;
        let shown_from = self.edits.iter().map(|edit| edit.start).min().unwrap_or(i64::MIN);
        let is_early = |sample: &TrackSample| sample.is_shown && (shown_from..key_time).contains(&sample.time);
        let Some(last) = self.samples.iter().rposition(is_early) else { return Ok(()) };
        let mut decoded = self.decoded_order(last.max(key) + 1, access, size)?;
        decoded.sort_unstable();
        for (packet, sample) in self.samples.iter_mut().enumerate().filter(|(_, sample)| is_early(sample)) {
            sample.is_shown = decoded.binary_search(&packet).is_ok();
        }
        Ok(())
    }

    /// Decodes the first `count` packets, and lists the packets that produce a frame, in output order.
    pub fn decoded_order(&self, count: usize, access: &Access<'_>, size: u64) -> Result<Vec<usize>> {
        let samples = &self.samples[..count];
        let bytes = |sample: &TrackSample| sample.offset..sample.offset.saturating_add(sample.size.into());
        let total: u64 = samples.iter().map(|sample| u64::from(sample.size)).sum();
        if total > size || samples.iter().any(|sample| sample.size == 0 || bytes(sample).end > size) {
            bail!(Damaged, "it is truncated or damaged, within its first {count} frames");
        }
        let mut decoder = FfmpegDecoder::open(&self.setup)?;
        let mut order = Vec::new();
        let mut collect = |decoder: &mut FfmpegDecoder, sent: Result<()>| {
            let received = sent.and_then(|()| {
                while let Some(packet) = decoder.receive()? {
                    order.extend(usize::try_from(packet).ok().filter(|&packet| packet < count));
                }
                Ok(())
            });
            // A damaged packet just produces no frame.
            received.or_else(|error| if error.kind() == ErrorKind::Damaged { Ok(()) } else { Err(error) })
        };
        for (first, some) in (0..).step_by(PACKETS_AT_ONCE).zip(samples.chunks(PACKETS_AT_ONCE)) {
            let ranges: Vec<_> = some.iter().map(bytes).collect();
            for (packet, stored) in (first..).zip(access.read_ranges(&ranges)?) {
                let sent = decoder.send(&with_prefix(&self.prefix, stored), packet);
                collect(&mut decoder, sent)?;
            }
        }
        let drained = decoder.drain();
        collect(&mut decoder, drained)?;
        Ok(order)
    }
}

//! Lists the packets of an MKV, WebM or AVI file, in one pass of FFmpeg's demuxer.
//!
//! Each packet's offset in the file is recorded, so later reads fetch only the ranges that they need.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ffi::CStr;
use std::ops::Range;

use bytes::Bytes;

use super::avformat::{DemuxedPacket, Demuxer, Input, StreamHeader};
use super::codec::VideoCodec;
use super::mpeg4::{self, FrameKind};
use super::track::{Track, TrackSample, check_frame_count};
use crate::error::{Result, bail};
use crate::source::Access;

/// The size of each read.
const LOCAL_READ: u64 = 256 << 10;
const REMOTE_READ: u64 = 4 << 20;
/// A demuxer goes back to the start after it has read the index at the end.
const CACHED_READS: usize = 3;
/// The longest prefix that MKV's header stripping may have removed from every packet.
const MAX_PREFIX: usize = 8;
/// How many bytes of a packet are compared with the file to verify its offset.
const COMPARED: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Container {
    Avi,
    Matroska,
}

impl Container {
    pub fn of(head: &[u8]) -> Option<Self> {
        match head {
            [0x1a, 0x45, 0xdf, 0xa3, ..] => Some(Self::Matroska),
            [b'R', b'I', b'F', b'F', _, _, _, _, b'A', b'V', b'I', b' ', ..] => Some(Self::Avi),
            _ => None,
        }
    }

    fn name(self) -> &'static CStr {
        match self {
            Self::Avi => c"avi",
            Self::Matroska => c"matroska",
        }
    }

    /// The minimum file size according to the header. None if the file was written to a pipe, with no size.
    fn stated_size(self, head: &[u8]) -> Option<u64> {
        if let Self::Avi = self {
            return Some(u32::from_le_bytes(*head[4..].first_chunk()?)).filter(|&size| size != u32::MAX).map(u64::from);
        }
        // The header element, and then the segment, which contains everything else.
        let header = element_contents(head, 0)?;
        let is_segment = head.get(header.end as usize..)?.starts_with(&[0x18, 0x53, 0x80, 0x67]);
        Some(element_contents(head, header.end as usize).filter(|_| is_segment)?.end)
    }
}

/// The contents of the Matroska element at `start`, whose id has four bytes. None if its size is unknown.
fn element_contents(head: &[u8], start: usize) -> Option<Range<u64>> {
    let length = head.get(start + 4..)?;
    let width = Some(length.first()?.leading_zeros() as usize + 1).filter(|&width| width <= 8)?;
    let unknown = (1 << (7 * width)) - 1;
    let size = length.get(..width)?.iter().fold(0, |all, &byte| all << 8 | u64::from(byte)) & unknown;
    let first = (start + 4 + width) as u64;
    (size != unknown).then_some(first..first + size)
}

/// `head` is the start of the file, which has `size` bytes.
pub(super) fn read_track(container: Container, access: &Access<'_>, size: u64, head: Bytes) -> Result<Track> {
    // FFmpeg would silently return the frames up to the truncation.
    if let Some(stated) = container.stated_size(&head).filter(|&stated| stated > size) {
        bail!(Damaged, "it is truncated: it has {size} bytes, and its header says {stated}");
    }
    let file = BufferedFile { access, size, reads: RefCell::new([(0, head)].into()) };
    let (mut demuxer, header) = Demuxer::open(container.name(), &file)?;
    let mut listing = Listing::new(header);
    while let Some(packet) = demuxer.next_packet()? {
        let start = listing.locate(container, &file, &packet)?;
        listing.add(&packet, start)?;
    }
    listing.finish(access, size)
}

/// The packets that have been listed so far.
struct Listing {
    track: Track,
    /// The times of the frames, unordered, for containers that do not record which frame has which time.
    times: Vec<i64>,
    end: i64,
    has_display_times: bool,
    /// For MPEG-4: each sample's kind, the bits of a frame's time,
    /// and how many packed frames await their empty packets.
    kinds: Vec<FrameKind>,
    time_bits: Option<usize>,
    packed: usize,
}

impl Listing {
    fn new(StreamHeader { setup, size, orientation, colours, timescale }: StreamHeader) -> Self {
        let time_bits = mpeg4::time_bits(&setup.extradata);
        let track = Track {
            setup,
            size,
            orientation,
            colours: Some(colours),
            timescale,
            edits: Vec::new(),
            delay: 0.0,
            samples: Vec::new(),
            prefix: Vec::new(),
            ticks: 0,
        };
        Self {
            track,
            times: Vec::new(),
            end: i64::MIN,
            has_display_times: true,
            kinds: Vec::new(),
            time_bits,
            packed: 0,
        }
    }

    /// The offset in the file of the packet's bytes after the track's prefix. The first packet determines the prefix.
    fn locate(&mut self, container: Container, file: &BufferedFile, packet: &DemuxedPacket) -> Result<u64> {
        let Container::Matroska = container else { return Ok(packet.position) };
        let mut block = [0; 16 + COMPARED];
        let mut filled = 0;
        while filled < block.len() && packet.position + (filled as u64) < file.size {
            filled += file.read_at(packet.position + filled as u64, &mut block[filled..])?;
        }
        // A block starts with its track's number, of any width, two bytes of time and one of flags.
        let header = block[0].leading_zeros() as usize + 1 + 3;
        let is_stored_after = |prefix: usize| {
            let rest = packet.bytes.get(prefix..).unwrap_or_default();
            !rest.is_empty() && block[header..].starts_with(&rest[..rest.len().min(COMPARED)])
        };
        if self.end == i64::MIN
            && let Some(prefix) = (0..=MAX_PREFIX).find(|&prefix| is_stored_after(prefix))
        {
            self.track.prefix = packet.bytes[..prefix].to_vec();
        }
        if !is_stored_after(self.track.prefix.len()) {
            bail!(
                Damaged,
                "its frames are compressed, laced or encrypted: copy it with ffmpeg -i in.mkv -c copy out.mkv"
            );
        }
        Ok(packet.position + header as u64)
    }

    fn add(&mut self, packet: &DemuxedPacket, offset: u64) -> Result<()> {
        let Track { setup, samples, prefix, .. } = &mut self.track;
        if samples.is_empty() && setup.extradata.is_empty() {
            setup.extradata = setup.extradata_from(packet.bytes);
        }
        self.end = self.end.max(packet.time.saturating_add(packet.duration.max(0)));
        self.has_display_times &= packet.has_display_time;
        let sample = |bytes: Range<usize>, is_key: bool| TrackSample {
            offset: offset + bytes.start as u64,
            size: bytes.len().saturating_sub(prefix.len()) as u32,
            time: packet.time,
            is_key,
            // VP8 has packets that only update a reference.
            is_shown: setup.codec != VideoCodec::Vp8 || packet.bytes[0] & 0x10 != 0,
        };
        if setup.codec != VideoCodec::Mpeg4 {
            samples.push(sample(0..packet.bytes.len(), packet.is_key || setup.codec == VideoCodec::Mjpeg));
            self.times.push(packet.time);
            return check_frame_count(samples.len());
        }
        self.time_bits = mpeg4::time_bits(mpeg4::headers(packet.bytes)).or(self.time_bits);
        let before = samples.len();
        for (bytes, kind) in mpeg4::frames(packet.bytes, self.time_bits) {
            if kind != FrameKind::Empty {
                samples.push(sample(bytes, kind == FrameKind::Key));
                self.kinds.push(kind);
            }
        }
        // An empty packet's time belongs to an earlier packed frame, if there is one.
        if let Some(packed) = (self.packed + samples.len() - before).checked_sub(1) {
            self.packed = packed;
            self.times.push(packet.time);
        }
        check_frame_count(samples.len())
    }

    fn finish(mut self, access: &Access<'_>, size: u64) -> Result<Track> {
        self.times.sort_unstable();
        let (Some(&first), Some(&last)) = (self.times.first(), self.times.last()) else { return Ok(self.track) };
        self.track.ticks = self.end.abs_diff(first);
        let order = match self.track.setup.codec {
            VideoCodec::Mpeg4 => display_order(&self.kinds),
            codec if codec.reorders() && !self.has_display_times => {
                self.track.decoded_order(self.track.samples.len(), access, size)?
            }
            _ => return Ok(self.track),
        };
        let samples = &mut self.track.samples;
        samples.iter_mut().for_each(|sample| sample.is_shown = false);
        // The order is later recovered by sorting, so no two frames may share a time.
        let mut latest = first.saturating_sub(1);
        for (number, packet) in order.into_iter().enumerate() {
            latest = self.times.get(number).copied().unwrap_or(last).max(latest.saturating_add(1));
            samples[packet].time = latest;
            samples[packet].is_shown = true;
        }
        // A packet that produces no frame stays after the previous packet.
        let mut previous = first.saturating_sub(1);
        for sample in samples {
            if !sample.is_shown {
                sample.time = previous;
            }
            previous = sample.time;
        }
        Ok(self.track)
    }
}

/// The packets in display order: each B-frame is shown before the reference frame that precedes it in the file.
fn display_order(kinds: &[FrameKind]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..kinds.len()).collect();
    for run in order.chunk_by_mut(|_, &next| kinds[next] == FrameKind::Bidirectional) {
        run.rotate_left(1);
    }
    order
}

/// A file that is read in large ranges, of which the latest few are cached.
struct BufferedFile<'a> {
    access: &'a Access<'a>,
    size: u64,
    /// Each range with its offset.
    reads: RefCell<VecDeque<(u64, Bytes)>>,
}

impl Input for BufferedFile<'_> {
    fn size(&self) -> u64 {
        self.size
    }

    fn read_at(&self, position: u64, out: &mut [u8]) -> Result<usize> {
        let mut reads = self.reads.borrow_mut();
        let holds = |(start, bytes): &(u64, Bytes)| (*start..start + bytes.len() as u64).contains(&position);
        let found = reads.iter().position(holds);
        if found.is_none() {
            let step = if self.access.is_slow() { REMOTE_READ } else { LOCAL_READ };
            let start = position - position % step;
            let bytes = self.access.read_range(start..self.size.min(start + step))?;
            reads.truncate(CACHED_READS - 1);
            reads.push_front((start, bytes));
        }
        let (start, bytes) = &reads[found.unwrap_or(0)];
        let rest = &bytes[(position - start) as usize..];
        let count = rest.len().min(out.len());
        out[..count].copy_from_slice(&rest[..count]);
        Ok(count)
    }
}

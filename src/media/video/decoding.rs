//! Decodes some frames of one group, reusing decoders.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;

use super::Video;
use super::codec::{FfmpegDecoder, Setup};
use super::frame::Frame;
use super::track::with_prefix;
use crate::error::{ErrorKind, Result, bail};

/// How many extra packets a decoder may be sent, so that it outputs a delayed frame without draining.
const PACKETS_AHEAD: usize = 4;
/// Packets that are closer than this are read together.
const MAX_GAP: u64 = 64 << 10;
/// A decoder that is this many packets into a group keeps its state, for the frames that follow.
const MIN_PROGRESS: usize = 8;

/// How many earlier key frames are tried for a frame that cannot be decoded from its own key frame.
const MAX_GROUPS_BACK: usize = 4;

/// Whether later frames may be requested next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Afterwards {
    /// The next frames of the group may be requested, so the decoder stays ready for them.
    MayContinue,
    /// No later frame will be requested, so only the necessary frames are decoded.
    Stops,
}

/// The bytes of some consecutive packets.
pub(super) struct Packets {
    numbers: Range<usize>,
    bytes: Vec<Bytes>,
}

impl Packets {
    /// Reads all the packets that are needed to decode `frames`.
    pub fn for_frames(video: &Video, frames: &[u32], afterwards: Afterwards) -> Result<Self> {
        Self::read(video, wanted_packets(video, video.index.group_of(frames[0]).start, frames, afterwards))
    }

    fn read(video: &Video, numbers: Range<usize>) -> Result<Self> {
        let packets = &video.index.packets[numbers.clone()];
        let mut ranges = Vec::<Range<u64>>::new();
        let mut range_of_packet = Vec::new();
        for bytes in packets.iter().map(|packet| packet.bytes()) {
            if bytes.end > video.blob.size() {
                bail!(
                    Damaged,
                    "it is truncated: it has {} bytes, and a frame ends at {}",
                    video.blob.size(),
                    bytes.end
                );
            }
            match ranges.last_mut() {
                Some(last) if (last.end..last.end + MAX_GAP).contains(&bytes.start) => last.end = bytes.end,
                _ => ranges.push(bytes),
            }
            range_of_packet.push(ranges.len() - 1);
        }
        if packets.iter().map(|packet| packet.bytes().end - packet.bytes().start).sum::<u64>() > video.blob.size() {
            bail!(Damaged, "it is damaged: its frames overlap");
        }
        let read = if ranges.is_empty() { Vec::new() } else { video.blob.open()?.read_ranges(&ranges)? };
        let bytes = packets.iter().zip(range_of_packet).map(|(packet, at)| {
            let bytes = packet.bytes();
            let start = ranges[at].start;
            let stored = read[at].slice((bytes.start - start) as usize..(bytes.end - start) as usize);
            with_prefix(&video.index.prefix, stored)
        });
        Ok(Self { bytes: bytes.collect(), numbers })
    }

    fn get(&self, packet: usize) -> &[u8] {
        &self.bytes[packet - self.numbers.start]
    }
}

/// The packets that `frames` need from `key` on, and a few more of their group that are in the file.
fn wanted_packets(video: &Video, key: u32, frames: &[u32], afterwards: Afterwards) -> Range<usize> {
    let needed = video.index.packets_for(key, frames);
    let group = video.index.group_of(frames[0]);
    let ahead = video.index.packets[needed.end..].iter().take(PACKETS_AHEAD);
    let ahead = ahead.take_while(|packet| group.contains(&packet.frame) && packet.bytes().end <= video.blob.size());
    let looks_ahead = afterwards == Afterwards::MayContinue && video.index.setup.codec.reorders();
    needed.start..needed.end + if looks_ahead { ahead.count() } else { 0 }
}

/// Where in a group a decoder stopped.
#[derive(Clone, Copy)]
struct DecoderProgress {
    video: u64,
    first_packet: usize,
    next_packet: usize,
    /// No frame from this number on has been output or skipped.
    next_frame: u32,
    had_clean_start: bool,
}

struct Worker {
    decoder: FfmpegDecoder,
    setup: Setup,
    progress: Option<DecoderProgress>,
    /// Whether the decoder has in-band parameters from a packet, which would change how it decodes any other group.
    has_own_parameters: bool,
}

/// The frames of one group that are still to be decoded.
struct Request<'a> {
    video: &'a Video<'a>,
    /// The key frame that decoding starts at.
    key: u32,
    missing: Vec<u32>,
    afterwards: Afterwards,
    /// Whether a failure may be due to the frames before `key`.
    may_need_more: bool,
    each: &'a mut dyn FnMut(u32, Frame<'_>) -> Result<()>,
}

/// The decoders that no thread is using, least recently used first.
#[derive(Default)]
pub(super) struct Decoders(Mutex<Vec<Worker>>);

impl Decoders {
    /// Calls `each` for each of `frames`, which are sorted and in one group.
    /// Packets are read unless `packets` has them.
    pub fn decode(
        &self,
        video: &Video,
        frames: &[u32],
        mut packets: Option<Packets>,
        afterwards: Afterwards,
        each: &mut dyn FnMut(u32, Frame<'_>) -> Result<()>,
    ) -> Result<()> {
        let key = video.index.group_of(frames[0]).start;
        let mut request = Request { video, key, missing: frames.to_vec(), afterwards, may_need_more: false, each };
        // With H.264's gradual refresh, a key frame only starts a refresh.
        // Frames before its end need the previous key frame.
        for _ in 0..MAX_GROUPS_BACK {
            match self.decode_from_key(&mut request, packets.take()) {
                Err(error) if error.kind() == ErrorKind::Damaged && request.may_need_more && request.key > 0 => {
                    request.key = video.index.group_of(request.key - 1).start;
                }
                outcome => return outcome,
            }
        }
        self.decode_from_key(&mut request, None)
    }

    fn decode_from_key(&self, request: &mut Request<'_>, packets: Option<Packets>) -> Result<()> {
        let video = request.video;
        let Some(&frame) = request.missing.first() else { return Ok(()) };
        request.may_need_more = false;
        let wanted = wanted_packets(video, request.key, &request.missing, request.afterwards);
        let mut worker = self.take(video, wanted.start, frame)?;
        let first = worker.progress.map_or(wanted.start, |progress| progress.next_packet);
        let packets = packets.filter(|read| read.numbers.start <= first && wanted.end <= read.numbers.end);
        let packets = packets.map_or_else(|| Packets::read(video, first..wanted.end.max(first)), Ok)?;
        if worker.progress.is_none() && request.key > 0 && !wanted.is_empty() {
            // The count omits unreferenced frames, so a group's own refresh is never relied on.
            let before_group = (video.index.group_of(frame).start - request.key) as usize;
            if before_group < video.index.setup.frames_to_recover(packets.get(wanted.start)) {
                self.put_back(worker);
                request.may_need_more = true;
                bail!(Damaged, "it is not refreshed within {MAX_GROUPS_BACK} key frames before its frame {frame}");
            }
        }
        // After an error the decoder is dropped.
        worker.run(request, wanted, &packets)?;
        self.put_back(worker);
        Ok(())
    }

    fn put_back(&self, worker: Worker) {
        if worker.has_own_parameters && worker.progress.is_none() {
            return;
        }
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        idle.push(worker);
        if idle.len() > max_idle() {
            idle.remove(0);
        }
    }

    /// The idle decoder that stopped nearest before `frame` in its group, or else one with no progress.
    fn take(&self, video: &Video, first_packet: usize, frame: u32) -> Result<Worker> {
        let setup = &video.index.setup;
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let precedes_frame = |progress: &DecoderProgress| {
            (progress.video, progress.first_packet) == (video.serial, first_packet) && progress.next_frame <= frame
        };
        let resumable =
            idle.iter().enumerate().filter_map(|(at, worker)| Some((at, worker.progress.filter(precedes_frame)?)));
        if let Some((at, _)) = resumable.max_by_key(|(_, progress)| progress.next_packet) {
            return Ok(idle.remove(at));
        }
        let is_compatible = |worker: &Worker| worker.setup == *setup && !worker.has_own_parameters;
        let free = idle.iter().rposition(|worker| is_compatible(worker) && worker.progress.is_none());
        let oldest = || idle.iter().position(is_compatible).filter(|_| idle.len() >= max_idle());
        let found = free.or_else(oldest).map(|at| idle.remove(at).decoder);
        drop(idle);
        Ok(Worker {
            decoder: found.map_or_else(|| FfmpegDecoder::open(setup), Ok)?,
            setup: setup.clone(),
            progress: None,
            has_own_parameters: false,
        })
    }
}

fn max_idle() -> usize {
    4 * rayon::current_num_threads()
}

impl Worker {
    fn run(&mut self, request: &mut Request<'_>, wanted: Range<usize>, packets: &Packets) -> Result<()> {
        let video = request.video;
        let last = request.missing[request.missing.len() - 1];
        let mut progress = match self.progress.take() {
            Some(progress) => progress,
            None if wanted.is_empty() => bail!(Damaged, "a frame comes before its key frame"),
            None => {
                let had_clean_start = self.setup.is_clean_start(packets.get(wanted.start));
                self.decoder.reset();
                self.decoder.set_strict(had_clean_start);
                let first_packet = wanted.start;
                DecoderProgress {
                    video: video.serial,
                    first_packet,
                    next_packet: first_packet,
                    next_frame: 0,
                    had_clean_start,
                }
            }
        };
        request.may_need_more = !progress.had_clean_start;
        while !request.missing.is_empty() && progress.next_packet < wanted.end {
            let frame = video.index.packets[progress.next_packet].frame;
            let packet = packets.get(progress.next_packet);
            // A frame that is shown before the key frame belongs to the previous group, and would lack its references.
            if frame >= request.key {
                if self.setup.can_skip_frames() {
                    let may_be_next = frame >= last && request.afterwards == Afterwards::MayContinue;
                    self.decoder.skip_unreferenced(!may_be_next && request.missing.binary_search(&frame).is_err());
                }
                self.has_own_parameters |= self.setup.changes_parameters(packet);
                self.decoder.send(packet, frame)?;
                self.receive(request, &mut progress)?;
            }
            progress.next_packet += 1;
        }
        if request.missing.is_empty() {
            let is_far = progress.next_packet - progress.first_packet >= MIN_PROGRESS;
            let has_more_frames = progress.next_frame < video.index.group_of(last).end;
            self.progress =
                Some(progress).filter(|_| is_far && has_more_frames && request.afterwards == Afterwards::MayContinue);
            return Ok(());
        }
        self.decoder.drain()?;
        self.receive(request, &mut progress)?;
        match request.missing.first() {
            None => Ok(()),
            Some(frame) => bail!(Damaged, "it is damaged: its frame {frame} cannot be decoded"),
        }
    }

    /// Receives the decoded frames, and delivers the requested ones.
    fn receive(&mut self, request: &mut Request<'_>, progress: &mut DecoderProgress) -> Result<()> {
        while let Some(number) = self.decoder.receive()? {
            let Ok(number) = u32::try_from(number) else { continue };
            progress.next_frame = progress.next_frame.max(number.saturating_add(1));
            if let Ok(at) = request.missing.binary_search(&number) {
                let frame = self.decoder.frame()?;
                let colours = frame.colours.or(request.video.index.colours);
                (request.each)(request.missing.remove(at), Frame { colours, ..frame })?;
            }
        }
        Ok(())
    }
}

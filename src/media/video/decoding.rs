//! Decodes some frames of one group, with a decoder that is used again.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;

use super::Video;
use super::codec::{Setup, VideoCodec, VideoDecoder};
use super::frame::Frame;
use crate::error::{Result, bail};

/// How many packets past the last that is needed a decoder may be given, to make it let go of a frame without draining.
const PACKETS_AHEAD: usize = 4;
/// Packets that lie closer than this are read together.
const MAX_GAP: u64 = 64 << 10;
/// A decoder that is this many packets into a group is worth keeping there, for the frames that follow.
const MIN_PROGRESS: usize = 8;

/// The bytes of some packets that follow each other.
pub(super) struct Packets {
    numbers: Range<usize>,
    bytes: Vec<Bytes>,
}

impl Packets {
    /// Reads all that it takes to decode `frames`.
    pub fn for_frames(video: &Video, frames: &[u32]) -> Result<Self> {
        Self::read(video, wanted_packets(video, frames))
    }

    fn read(video: &Video, numbers: Range<usize>) -> Result<Self> {
        let packets = &video.index.packets[numbers.clone()];
        let (mut ranges, mut range_of_packet) = (Vec::<Range<u64>>::new(), Vec::new());
        for bytes in packets.iter().map(|packet| packet.bytes()) {
            if bytes.end > video.blob.size() {
                bail!(
                    Damaged,
                    "it is cut short: it has {} bytes, and a frame ends at {}",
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
        let read = if ranges.is_empty() { Vec::new() } else { video.blob.open()?.read_ranges(&ranges)? };
        let bytes = packets.iter().zip(range_of_packet).map(|(packet, at)| {
            let (bytes, start) = (packet.bytes(), ranges[at].start);
            read[at].slice((bytes.start - start) as usize..(bytes.end - start) as usize)
        });
        Ok(Self { bytes: bytes.collect(), numbers })
    }

    fn get(&self, packet: usize) -> &[u8] {
        &self.bytes[packet - self.numbers.start]
    }
}

/// The packets that `frames` need, and a few more of their group that are in the file.
fn wanted_packets(video: &Video, frames: &[u32]) -> Range<usize> {
    let (needed, group) = (video.index.packets_for(frames), video.index.group_of(frames[0]));
    let ahead = video.index.packets[needed.end..].iter().take(PACKETS_AHEAD);
    let ahead = ahead.take_while(|packet| group.contains(&packet.frame) && packet.bytes().end <= video.blob.size());
    needed.start..needed.end + if video.index.setup.codec == VideoCodec::Av1 { 0 } else { ahead.count() }
}

/// Where in a group a decoder stopped.
#[derive(Clone, Copy)]
struct DecoderProgress {
    video: u64,
    first_packet: usize,
    next_packet: usize,
    /// No frame from this one on has come out, or been passed over.
    next_frame: u32,
}

struct Worker {
    decoder: VideoDecoder,
    setup: Setup,
    progress: Option<DecoderProgress>,
}

/// The decoders that no thread is using, least recently used first.
#[derive(Default)]
pub(super) struct Decoders(Mutex<Vec<Worker>>);

impl Decoders {
    /// Calls `each` with every one of `frames`, which are of one group and in order. They are read unless `packets` has them.
    pub fn decode(
        &self,
        video: &Video,
        frames: &[u32],
        packets: Option<Packets>,
        each: &mut dyn FnMut(u32, &Frame<'_>) -> Result<()>,
    ) -> Result<()> {
        let wanted = wanted_packets(video, frames);
        let mut worker = self.take(video, wanted.start, frames[0])?;
        let first = worker.progress.map_or(wanted.start, |progress| progress.next_packet);
        let packets = packets.filter(|read| read.numbers.start <= first && wanted.end <= read.numbers.end);
        let packets = packets.map_or_else(|| Packets::read(video, first..wanted.end.max(first)), Ok)?;
        // After an error the decoder is dropped.
        worker.run(video, frames, wanted, &packets, each)?;
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        idle.push(worker);
        if idle.len() > max_idle() {
            idle.remove(0);
        }
        Ok(())
    }

    /// The decoder that is nearest before `frame` in its group, or else one with no progress.
    fn take(&self, video: &Video, first_packet: usize, frame: u32) -> Result<Worker> {
        let setup = &video.index.setup;
        let mut idle = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let leads_here = |progress: &DecoderProgress| {
            (progress.video, progress.first_packet) == (video.serial, first_packet) && progress.next_frame <= frame
        };
        let on_the_way =
            idle.iter().enumerate().filter_map(|(at, worker)| Some((at, worker.progress.filter(leads_here)?)));
        if let Some((at, _)) = on_the_way.max_by_key(|(_, progress)| progress.next_packet) {
            return Ok(idle.remove(at));
        }
        let free = idle.iter().rposition(|worker| worker.setup == *setup && worker.progress.is_none());
        let oldest = || idle.iter().position(|worker| worker.setup == *setup).filter(|_| idle.len() >= max_idle());
        let found = free.or_else(oldest).map(|at| idle.remove(at).decoder);
        drop(idle);
        Ok(Worker {
            decoder: found.map_or_else(|| VideoDecoder::open(setup), Ok)?,
            setup: setup.clone(),
            progress: None,
        })
    }
}

fn max_idle() -> usize {
    4 * rayon::current_num_threads()
}

impl Worker {
    fn run(
        &mut self,
        video: &Video,
        frames: &[u32],
        wanted: Range<usize>,
        packets: &Packets,
        each: &mut dyn FnMut(u32, &Frame<'_>) -> Result<()>,
    ) -> Result<()> {
        let (group, last) = (video.index.group_of(frames[0]), frames[frames.len() - 1]);
        let mut progress = match self.progress.take() {
            Some(progress) => progress,
            None if wanted.is_empty() => bail!(Damaged, "a frame comes before its key frame"),
            None => {
                self.decoder.reset();
                self.decoder.refuse_faults(
                    self.setup.codec != VideoCodec::H264 || is_idr(&self.setup, packets.get(wanted.start)),
                );
                DecoderProgress {
                    video: video.serial,
                    first_packet: wanted.start,
                    next_packet: wanted.start,
                    next_frame: 0,
                }
            }
        };
        let mut missing = frames.to_vec();
        let mut receive = |decoder: &mut VideoDecoder, missing: &mut Vec<u32>, progress: &mut DecoderProgress| {
            while let Some(number) = decoder.receive()? {
                let Ok(number) = u32::try_from(number) else { continue };
                progress.next_frame = progress.next_frame.max(number.saturating_add(1));
                if let Ok(at) = missing.binary_search(&number) {
                    each(missing.remove(at), &decoder.frame()?)?;
                }
            }
            Result::<_>::Ok(())
        };
        while !missing.is_empty() && progress.next_packet < wanted.end {
            let frame = video.index.packets[progress.next_packet].frame;
            // A frame that is shown before the key belongs to the group before, and would lack its references.
            if frame >= group.start {
                if self.setup.codec == VideoCodec::H264 {
                    self.decoder.skip_unreferenced(frame < last && missing.binary_search(&frame).is_err());
                }
                self.decoder.send(packets.get(progress.next_packet), frame)?;
                receive(&mut self.decoder, &mut missing, &mut progress)?;
            }
            progress.next_packet += 1;
        }
        if missing.is_empty() {
            let is_far = progress.next_packet - progress.first_packet >= MIN_PROGRESS;
            self.progress = Some(progress).filter(|_| is_far && progress.next_frame < group.end);
            return Ok(());
        }
        self.decoder.drain()?;
        receive(&mut self.decoder, &mut missing, &mut progress)?;
        match missing.first() {
            None => Ok(()),
            Some(frame) => bail!(Damaged, "it is damaged: its frame {frame} cannot be decoded"),
        }
    }
}

/// Whether an H.264 packet starts afresh. After any other key frame, the decoder takes the frames that it has not seen for a fault.
fn is_idr(setup: &Setup, mut packet: &[u8]) -> bool {
    const IDR_SLICE: u8 = 5;
    let length_bytes = setup.extradata.get(4).map_or(4, |byte| usize::from(byte & 3) + 1);
    while let Some((length, rest)) = packet.split_at_checked(length_bytes) {
        match rest.first().map(|header| header & 0x1f) {
            Some(IDR_SLICE) => return true,
            Some(1..IDR_SLICE) => return false,
            _ => {}
        }
        packet = rest.get(length.iter().fold(0, |all, &byte| all << 8 | usize::from(byte))..).unwrap_or_default();
    }
    true
}

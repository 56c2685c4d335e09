//! Finds the frames of an MP3 file.
//!
//! MP3 has no timestamps, and often no reliable length. symphonia would estimate the length, and seek by reading
//! from the start each time, so the frames are counted here and their offsets are cached.

use std::sync::Arc;

use symphonia::core::codecs::audio::AudioCodecParameters;
use symphonia::core::codecs::audio::well_known::CODEC_ID_MP3;

use super::index::{Index, Indexes, SMALL_BYTES};
use super::input::Input;
use super::{Demuxer, Header, Packet, Timing, check_duration, longer_than_stated, truncated};
use crate::error::{Result, bail};

/// The number of frames between two entries of an index.
const INDEX_STEP: u64 = 64;
/// The largest offset at which the first frame may start.
const MAX_LEADING_BYTES: u64 = 16 << 10;
/// The header's byte count still matches a file that has up to this many more bytes, for trailing tags.
const TRAILING_BYTES: u64 = 4 << 10;
/// The delay of every MP3 decoder, in samples.
const DECODER_DELAY: u64 = 529;

/// The header of a frame of layer III.
#[derive(Clone, Copy)]
struct Frame {
    rate: u32,
    channels: usize,
    kilobits: u32,
    is_padded: bool,
}

impl Frame {
    fn parse(header: [u8; 4]) -> Option<Self> {
        const KILOBITS: [[u32; 14]; 2] = [
            [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160],
            [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320],
        ];
        let divisor = match [header[0], header[1] & 0xfe] {
            [0xff, 0xfa] => 1,
            [0xff, 0xf2] => 2,
            [0xff, 0xe2] => 4,
            _ => return None,
        };
        Some(Self {
            rate: [44_100, 48_000, 32_000].get(usize::from(header[2] >> 2 & 3))? / divisor,
            channels: if header[3] >> 6 == 3 { 1 } else { 2 },
            kilobits: *KILOBITS[usize::from(divisor == 1)].get(usize::from(header[2] >> 4).checked_sub(1)?)?,
            is_padded: header[2] & 2 != 0,
        })
    }

    fn is_mpeg1(self) -> bool {
        self.rate >= 32_000
    }

    fn samples(self) -> u64 {
        if self.is_mpeg1() { 1152 } else { 576 }
    }

    /// The size of `count` frames at this frame's bitrate, rounded down.
    fn bytes_of(self, count: u64) -> u64 {
        count * self.samples() * u64::from(self.kilobits) * 125 / u64::from(self.rate)
    }

    fn bytes(self) -> u64 {
        self.bytes_of(1) + u64::from(self.is_padded)
    }

    /// The header with the side information that follows it.
    fn head_bytes(self) -> usize {
        4 + [[9, 17], [17, 32]][usize::from(self.is_mpeg1())][self.channels - 1]
    }

    /// How many earlier frames decoding needs: the bit reservoir at the lowest bitrate, and two for the overlap.
    fn frames_needed_before(self) -> u64 {
        let (kilobits, reservoir): (u32, u64) = if self.is_mpeg1() { (32, 511) } else { (8, 255) };
        let least = Self { kilobits, ..self }.bytes_of(1).saturating_sub(self.head_bytes() as u64 + 2);
        reservoir.div_ceil(least.max(1)) + 2
    }

    fn has_same_format(self, other: Self) -> bool {
        (self.rate, self.channels) == (other.rate, other.channels)
    }
}

/// The Xing, Info or VBRI tag that an encoder writes in place of the first frame.
#[derive(Default)]
struct Tag {
    frames: Option<u64>,
    bytes: Option<u64>,
    /// The samples that the encoder added at the start and at the end.
    delay: u64,
    padding: u64,
}

impl Tag {
    fn parse(frame: Frame, bytes: &[u8]) -> Option<Self> {
        if bytes.get(36..40) == Some(b"VBRI") {
            return Some(Self::default());
        }
        let rest = bytes.get(frame.head_bytes()..)?;
        let (flags, mut rest) = rest.strip_prefix(b"Xing").or(rest.strip_prefix(b"Info"))?.split_first_chunk::<4>()?;
        let mut field = |flag: u8, len: usize| (flags[3] & flag != 0).then(|| rest.split_off(..len)).flatten();
        let number = |bytes: &[u8]| bytes.iter().fold(0, |all, &byte| all << 8 | u64::from(byte));
        let [frames, bytes] = [1, 2].map(|flag| field(flag, 4).map(number).filter(|&count| count > 0));
        let _table_and_quality = (field(4, 100), field(8, 4));
        // LAME's extension starts with the encoder's name.
        let both = rest.get(21..24).filter(|_| rest[0] != 0).map_or(0, number);
        Some(Self {
            frames,
            bytes,
            delay: (both >> 12) + DECODER_DELAY,
            padding: (both & 0xfff).saturating_sub(DECODER_DELAY),
        })
    }
}

#[derive(Clone)]
pub(super) struct Mp3<'a> {
    input: &'a Input<'a>,
    indexes: &'a Indexes,
    index: Option<Arc<Index>>,
    /// The sample rate and channels that all frames share.
    format: Frame,
    /// The offset of the first audio frame.
    first: u64,
    /// The number of frames in the tag, if it is trusted without a scan.
    trusted: Option<u64>,
    /// Whether the tag shows that all frames have one bitrate.
    is_constant: bool,
    /// The offset at which to look for the next frame, and that frame's number.
    offset: u64,
    number: u64,
    /// Whether there were other bytes between two frames.
    has_junk: bool,
}

impl<'a> Mp3<'a> {
    pub fn open(input: &'a Input<'a>, start: u64, indexes: &'a Indexes) -> Result<(Header, Self)> {
        let is_small = input.size <= SMALL_BYTES;
        input.expect(if is_small { input.size } else { 0 });
        let Some((start, format)) = find_frame(input, start, start + MAX_LEADING_BYTES)? else {
            bail!(Damaged, "expected WAV, FLAC, MP3, Ogg, M4A, AIFF or WebM audio, and the bytes are none of these")
        };
        let len = format.bytes() as usize;
        let tag = input.peek(start, len, |bytes| Tag::parse(format, bytes.get(..len)?))?;
        let first = start + if tag.is_some() { format.bytes() } else { 0 };
        let tag = tag.unwrap_or_default();
        check_duration(tag.frames.unwrap_or(0) * format.samples(), format.rate)?;
        let spare_bytes = tag.bytes.map(|bytes| (input.size - start).checked_sub(bytes));
        let mut mp3 = Self {
            input,
            indexes,
            index: None,
            format: Frame::parse(input.array(first)?).filter(|frame| frame.has_same_format(format)).unwrap_or(format),
            first,
            trusted: tag
                .frames
                .filter(|_| !is_small && spare_bytes.flatten().is_some_and(|spare| spare <= TRAILING_BYTES)),
            is_constant: false,
            offset: first,
            number: 0,
            has_junk: false,
        };
        let samples = match mp3.trusted.zip(tag.bytes) {
            Some((frames, bytes)) => {
                mp3.is_constant = (first + mp3.format.bytes_of(frames)).abs_diff(start + bytes) <= 2;
                frames * format.samples()
            }
            None => {
                let stated = tag.frames.unwrap_or(0);
                mp3.index(|all| match spare_bytes {
                    Some(None) => all.number >= stated,
                    Some(Some(_)) if !all.has_junk => true,
                    // Some encoders count the tag's own frame.
                    _ => all.number + 1 >= stated,
                })?
                .samples
            }
        };
        let mut codec = AudioCodecParameters::new();
        codec.for_codec(CODEC_ID_MP3);
        let header = Header {
            format: "MP3",
            codec,
            rate: format.rate,
            channels: format.channels,
            len: samples.saturating_sub(tag.delay + tag.padding),
            delay: tag.delay,
            warm_up: format.frames_needed_before() * format.samples(),
            timing: Timing::Exact,
        };
        Ok((header, mp3))
    }

    /// `is_whole` is called after all frames have been counted.
    fn index(&mut self, is_whole: impl FnOnce(&Self) -> bool) -> Result<Arc<Index>> {
        if let Some(index) = &self.index {
            return Ok(index.clone());
        }
        let mut all = self.clone();
        let scan = || {
            let mut offsets = Vec::new();
            while let Some((offset, _)) = all.next_frame()? {
                offsets.extend((all.number % INDEX_STEP == 1).then_some(offset));
            }
            let samples = all.number * all.format.samples();
            is_whole(&all).then_some(Index { samples, delay: 0, offsets }).ok_or_else(truncated)
        };
        let index = self.indexes.get(self.input, self.format.rate, scan)?;
        Ok(self.index.insert(index).clone())
    }

    /// Advances past the next complete frame, and returns its offset and header.
    fn next_frame(&mut self) -> Result<Option<(u64, Frame)>> {
        let here = Frame::parse(self.input.array(self.offset)?).filter(|frame| frame.has_same_format(self.format));
        let (offset, frame) = match here {
            Some(frame) => (self.offset, frame),
            None => match find_frame(self.input, self.offset, self.input.size)? {
                Some(found) => found,
                None => return Ok(None),
            },
        };
        if !frame.has_same_format(self.format) {
            bail!(Damaged, "the audio changes its sample rate or its channels mid-file: convert it to FLAC");
        }
        if offset + frame.bytes() > self.input.size {
            return Ok(None);
        }
        self.has_junk |= offset != self.offset;
        self.offset = offset + frame.bytes();
        self.number += 1;
        Ok(Some((offset, frame)))
    }

    /// The offset of a frame at a constant bitrate. Padding shifts it by a byte or so.
    fn computed_offset(&self, number: u64) -> Result<Option<u64>> {
        let about = self.first + self.format.bytes_of(number);
        let found = find_frame(self.input, about - 2, about + 3)?;
        Ok(found.filter(|(_, frame)| frame.kilobits == self.format.kilobits).map(|(offset, _)| offset))
    }
}

impl Demuxer for Mp3<'_> {
    fn seek(&mut self, position: u64) -> Result<()> {
        let number = position / self.format.samples();
        if number < INDEX_STEP {
            return Ok(());
        }
        if self.is_constant
            && let Some(offset) = self.computed_offset(number)?
        {
            self.offset = offset;
            self.number = number;
            return Ok(());
        }
        let index = self.index(|_| true)?;
        self.offset = *index.offsets.get((number / INDEX_STEP) as usize).ok_or_else(truncated)?;
        self.number = number / INDEX_STEP * INDEX_STEP;
        Ok(())
    }

    fn next(&mut self) -> Result<Option<Packet>> {
        let start = Some((self.number * self.format.samples()) as i64);
        let Some((offset, frame)) = self.next_frame()? else { return Ok(None) };
        let len = frame.bytes() as usize;
        let data = self.input.peek(offset, len, |bytes| bytes[..len].into())?;
        Ok(Some(Packet { data, start, len: Some(frame.samples()) }))
    }

    fn check_end(&mut self, _: u64) -> Result<()> {
        let Some(stated) = self.trusted else { return Ok(()) };
        while self.next_frame()?.is_some() {
            if self.number > stated + 1 {
                return Err(longer_than_stated());
            }
        }
        Ok(())
    }
}

/// The first frame that starts in `from..to`. Other bytes can look like a header, so two more frames must follow.
fn find_frame(input: &Input, mut from: u64, to: u64) -> Result<Option<(u64, Frame)>> {
    while from < to.min(input.size) {
        let (skipped, is_found) =
            input.peek(from, 1, |bytes| memchr::memchr(0xff, bytes).map_or((bytes.len(), false), |at| (at, true)))?;
        from += skipped as u64;
        if is_found
            && from < to
            && let Some(frame) = confirmed(input, from)?
        {
            return Ok(Some((from, frame)));
        }
        from += u64::from(is_found);
    }
    Ok(None)
}

fn confirmed(input: &Input, mut offset: u64) -> Result<Option<Frame>> {
    let Some(first) = Frame::parse(input.array(offset)?) else { return Ok(None) };
    let mut frame = first;
    for _ in 0..2 {
        offset += frame.bytes();
        match Frame::parse(input.array(offset)?) {
            Some(next) if next.has_same_format(first) => frame = next,
            _ => return Ok((offset == input.size).then_some(first)),
        }
    }
    Ok(Some(first))
}

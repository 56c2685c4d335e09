//! WAV and RF64 files of uncompressed samples.
//!
//! symphonia rejects many files that libsndfile accepts: those with a broken tag, an unusual size of `fmt`, or more
//! channels than there are speaker positions. Only two chunks matter, so the other chunks are not parsed here.

use std::ops::RangeInclusive;

use symphonia::core::audio::Channels;
use symphonia::core::codecs::audio::well_known::{
    CODEC_ID_PCM_ALAW, CODEC_ID_PCM_F32LE, CODEC_ID_PCM_F64LE, CODEC_ID_PCM_MULAW, CODEC_ID_PCM_S16LE,
    CODEC_ID_PCM_S24LE, CODEC_ID_PCM_S32LE, CODEC_ID_PCM_U8,
};
use symphonia::core::codecs::audio::{AudioCodecId, AudioCodecParameters};

use super::input::Input;
use super::{Demuxer, Header, Packet, Timing, check_format, truncated};
use crate::error::{Result, bail};

const PACKET_BYTES: usize = 16 << 10;
/// With this format tag, the real tag is at the end of the chunk.
const EXTENSIBLE: u16 = 0xfffe;
/// The data sizes that SoX, LAME and arecord write when their output is a pipe. FFmpeg writes `u32::MAX`.
const PIPED_SIZES: RangeInclusive<u64> = 0x7fff_0000..=0x8000_0000;

pub(super) struct Wav<'a> {
    input: &'a Input<'a>,
    /// Where the samples start in the file.
    data: u64,
    /// The size of one sample of every channel.
    frame_bytes: usize,
    len: u64,
    position: u64,
}

impl<'a> Wav<'a> {
    /// None if the samples are compressed.
    pub fn open(input: &'a Input<'a>, start: u64) -> Result<Option<(Header, Self)>> {
        let Chunks { format, data, size } = Chunks::find(input, start)?;
        let short = |at: usize| u16::from_le_bytes([format[at], format[at + 1]]);
        let tag = if short(0) == EXTENSIBLE { short(24) } else { short(0) };
        let channels = short(2);
        let rate = u32::from(short(4)) | u32::from(short(6)) << 16;
        let width = usize::from(short(14).div_ceil(8));
        check_format(rate, channels.into())?;
        let Some(id) = codec_of(tag, width) else { return Ok(None) };
        if width == 3 && short(12) == 4 * channels {
            bail!(
                Damaged,
                "the header does not say how its 24-bit samples are aligned in 32 bits: convert the file to FLAC"
            );
        }
        let mut codec = AudioCodecParameters::new();
        codec.for_codec(id).with_sample_rate(rate).with_channels(Channels::Discrete(channels));
        let channels = usize::from(channels);
        let frame_bytes = width * channels;
        let len = size / frame_bytes as u64;
        let header = Header { format: "WAV", codec, rate, channels, len, delay: 0, warm_up: 0, timing: Timing::Exact };
        Ok(Some((header, Self { input, data, frame_bytes, len, position: 0 })))
    }
}

fn codec_of(tag: u16, width: usize) -> Option<AudioCodecId> {
    Some(match (tag, width) {
        (1, 1) => CODEC_ID_PCM_U8,
        (1, 2) => CODEC_ID_PCM_S16LE,
        (1, 3) => CODEC_ID_PCM_S24LE,
        (1, 4) => CODEC_ID_PCM_S32LE,
        (3, 4) => CODEC_ID_PCM_F32LE,
        (3, 8) => CODEC_ID_PCM_F64LE,
        (6, 1) => CODEC_ID_PCM_ALAW,
        (7, 1) => CODEC_ID_PCM_MULAW,
        _ => return None,
    })
}

struct Chunks {
    /// The start of `fmt`.
    format: [u8; 26],
    /// The offset and size of the samples, in bytes.
    data: u64,
    size: u64,
}

impl Chunks {
    fn find(input: &Input, start: u64) -> Result<Self> {
        let mut format = None;
        let mut long_size = None;
        let mut at = start + 12;
        while at + 8 <= input.size {
            let body = at + 8;
            let stated = u32::from_le_bytes(input.array(at + 4)?);
            match (&input.array::<4>(at)?, format) {
                (b"fmt ", _) => format = Some(input.array::<26>(body)?),
                (b"ds64", _) => long_size = Some(u64::from_le_bytes(input.array(body + 8)?)),
                (b"data", None) => bail!(Damaged, "the WAV file has no fmt chunk before its samples"),
                (b"data", Some(format)) => {
                    let rest = input.size - body;
                    let size = match u64::from(stated) {
                        _ if stated == u32::MAX => long_size.unwrap_or(rest),
                        size if size > rest && PIPED_SIZES.contains(&size) => rest,
                        size => size,
                    };
                    return if size <= rest { Ok(Self { format, data: body, size }) } else { Err(truncated()) };
                }
                _ => {}
            }
            at = body + u64::from(stated).next_multiple_of(2);
        }
        Err(truncated())
    }
}

impl Demuxer for Wav<'_> {
    fn seek(&mut self, position: u64) -> Result<()> {
        self.position = position;
        Ok(())
    }

    /// A packet ends at the end of the buffered bytes, so that a crop causes no extra request.
    fn next(&mut self) -> Result<Option<Packet>> {
        let start = self.position;
        let frame_bytes = self.frame_bytes;
        let left = (self.len - start).min((PACKET_BYTES / frame_bytes) as u64) as usize;
        let data: Box<[u8]> = self.input.peek(self.data + start * frame_bytes as u64, frame_bytes, |bytes| {
            bytes[..left.min(bytes.len() / frame_bytes) * frame_bytes].into()
        })?;
        let len = (data.len() / frame_bytes) as u64;
        self.position += len;
        Ok((len > 0).then_some(Packet { data, start: Some(start as i64), len: Some(len) }))
    }

    /// Tags may follow the samples.
    fn check_end(&mut self, _: u64) -> Result<()> {
        Ok(())
    }
}

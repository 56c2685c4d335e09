//! Opus, which symphonia demuxes but does not decode.

use std::ptr::NonNull;

use symphonia::core::codecs::audio::AudioCodecParameters;
use unsafe_libopus::{
    OpusMSDecoder, opus_multistream_decode_float, opus_multistream_decoder_create, opus_multistream_decoder_destroy,
    opus_packet_get_nb_samples,
};

use crate::error::{Result, bail, error};
use crate::panics::catch_decoder_panic;

/// Timestamps use this rate, whatever rate the audio was recorded at.
pub(super) const FULL_RATE: u32 = 48_000;
/// The samples of the longest packet, at the full rate.
const MAX_PACKET: usize = 5760;

pub(super) struct OpusHead {
    /// The samples to skip, at the full rate.
    pub delay: u64,
    recorded_rate: u32,
    gain: f32,
    streams: u8,
    stereo_streams: u8,
    /// The stream of each channel.
    mapping: Vec<u8>,
}

impl OpusHead {
    pub fn of(codec: &AudioCodecParameters) -> Result<Self> {
        let head = codec.extra_data.as_deref().and_then(|head| head.strip_prefix(b"OpusHead"));
        head.and_then(Self::parse).ok_or_else(|| error!(Damaged, "the Opus header is damaged"))
    }

    fn parse(head: &[u8]) -> Option<Self> {
        let (fixed, table) = head.split_first_chunk::<11>()?;
        let [version, channels, .., family] = *fixed;
        // MP4 has version 0, and its numbers are big-endian.
        let number = |bytes: &[u8]| {
            let push = |all: u32, byte: &u8| all << 8 | u32::from(*byte);
            if version == 0 { bytes.iter().fold(0, push) } else { bytes.iter().rev().fold(0, push) }
        };
        let (streams, stereo_streams, mapping) = match (family, table) {
            (0, _) if matches!(channels, 1 | 2) => (1, channels - 1, (0..channels).collect()),
            (1 | 2 | 255, [streams, stereo, mapping @ ..]) => {
                (*streams, *stereo, mapping.get(..channels.into())?.to_vec())
            }
            _ => return None,
        };
        let gain = 10f32.powf(f32::from(number(&fixed[8..10]) as i16) / (20.0 * 256.0));
        let recorded_rate = number(&fixed[4..8]);
        Some(Self { delay: number(&fixed[2..4]).into(), recorded_rate, gain, streams, stereo_streams, mapping })
    }

    pub fn channels(&self) -> usize {
        self.mapping.len()
    }

    /// The lowest rate that covers the recorded rate, as in libsndfile, or the full rate if `wanted` is higher.
    pub fn rate(&self, wanted: u32) -> u32 {
        let sufficient =
            [8000, 12_000, 16_000, 24_000].into_iter().find(|&rate| (1..=rate).contains(&self.recorded_rate));
        sufficient.filter(|&rate| rate >= wanted).unwrap_or(FULL_RATE)
    }
}

/// The samples that a packet decodes to at `rate`.
pub(super) fn packet_len(data: &[u8], rate: u32) -> Option<u64> {
    let len = i32::try_from(data.len()).ok().filter(|&len| len > 0)?;
    // SAFETY: it reads at most `len` bytes.
    unsafe { opus_packet_get_nb_samples(data.as_ptr(), len, rate as i32) }.try_into().ok()
}

pub(super) struct Opus {
    decoder: NonNull<OpusMSDecoder>,
    channels: usize,
    gain: f32,
    interleaved: Vec<f32>,
}

impl Opus {
    pub fn new(head: &OpusHead, rate: u32) -> Result<Self> {
        let channels = head.channels();
        let [streams, stereo] = [head.streams, head.stereo_streams].map(i32::from);
        // SAFETY: the mapping has an entry for each channel, and libopus checks the numbers.
        let decoder = unsafe {
            opus_multistream_decoder_create(
                rate as i32,
                channels as i32,
                streams,
                stereo,
                head.mapping.as_ptr(),
                &mut 0,
            )
        };
        let decoder = NonNull::new(decoder).ok_or_else(|| error!(Damaged, "the Opus header is damaged"))?;
        Ok(Self { decoder, channels, gain: head.gain, interleaved: vec![0.0; MAX_PACKET * channels] })
    }

    pub fn decode(&mut self, data: &[u8], planes: &mut Vec<Vec<f32>>) -> Result<()> {
        let Ok(len @ 1..) = i32::try_from(data.len()) else { bail!(Damaged, "the audio has an empty Opus packet") };
        let decoder = self.decoder.as_ptr();
        let out = self.interleaved.as_mut_ptr();
        // SAFETY: the decoder is alive, `data` has `len` bytes,
        // and `out` has room for `MAX_PACKET` samples per channel.
        let decode =
            || Ok(unsafe { opus_multistream_decode_float(decoder, data.as_ptr(), len, out, MAX_PACKET as i32, 0) });
        let Ok(count) = usize::try_from(catch_decoder_panic(decode)?) else {
            bail!(Damaged, "the audio has a damaged Opus packet")
        };
        planes.resize(self.channels, Vec::new());
        for (channel, plane) in planes.iter_mut().enumerate() {
            plane.clear();
            plane.extend(self.interleaved.chunks_exact(self.channels).take(count).map(|all| all[channel] * self.gain));
        }
        Ok(())
    }
}

impl Drop for Opus {
    fn drop(&mut self) {
        // SAFETY: libopus created the decoder, which is not used again.
        unsafe { opus_multistream_decoder_destroy(self.decoder.as_ptr()) };
    }
}

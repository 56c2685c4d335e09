//! Decodes packets with symphonia or libopus, and with FFmpeg for the codecs that neither supports.

use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_OPUS, CODEC_ID_VORBIS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error as SymphoniaError;
use symphonia::core::packet::PacketRef;
use symphonia::core::units::{Duration, Timestamp};

use super::opus::{Opus, OpusHead};
use super::{Packet, truncated};
use crate::error::{Error, Result, error};
#[cfg(feature = "media")]
use crate::media::FfmpegAudioDecoder;
use crate::panics::catch_decoder_panic;

pub(super) const AAC_PACKET: u64 = 1024;

pub(super) struct Codec {
    library: Library,
    /// The channels of the latest packet.
    planes: Vec<Vec<f32>>,
}

enum Library {
    Symphonia(Box<dyn AudioDecoder>),
    Opus(Opus),
    #[cfg(feature = "media")]
    Ffmpeg(FfmpegAudioDecoder),
}

impl Codec {
    pub fn new(codec: &AudioCodecParameters, rate: u32) -> Result<Self> {
        let library = match codec.codec {
            CODEC_ID_OPUS => Library::Opus(Opus::new(&OpusHead::of(codec)?, rate)?),
            #[cfg(feature = "media")]
            _ if let Some(name) = ffmpeg_decoder_name(codec) => {
                Library::Ffmpeg(FfmpegAudioDecoder::open(name, codec.extra_data.as_deref().unwrap_or_default())?)
            }
            _ => Library::Symphonia(symphonia_decoder(codec)?),
        };
        Ok(Self { library, planes: Vec::new() })
    }

    pub fn decode(&mut self, Packet { data, len, .. }: &Packet) -> Result<&mut [Vec<f32>]> {
        match &mut self.library {
            Library::Opus(opus) => opus.decode(data, &mut self.planes)?,
            #[cfg(feature = "media")]
            Library::Ffmpeg(decoder) => decoder.decode(data, &mut self.planes)?,
            Library::Symphonia(decoder) => {
                let packet = PacketRef::new(0, Timestamp::ZERO, Duration::from(len.unwrap_or(0)), data);
                call_symphonia(|| {
                    decoder.decode_ref(&packet).map(|samples| samples.copy_to_vecs_planar(&mut self.planes))
                })?;
                if decoder.codec_params().codec == CODEC_ID_VORBIS {
                    restore_vorbis_order(&mut self.planes);
                }
            }
        }
        Ok(&mut self.planes)
    }
}

/// symphonia reorders Vorbis channels to WAV order. libsndfile keeps the stored order, as sheaf does for Opus.
fn restore_vorbis_order(planes: &mut [Vec<f32>]) {
    if matches!(planes.len(), 3 | 5..=8) {
        planes.swap(1, 2);
    }
    match planes.len() {
        6 => planes[3..].rotate_left(1),
        7 => {
            planes[3..].rotate_left(2);
            planes.swap(5, 6);
        }
        8 => {
            planes[3..].rotate_left(1);
            planes[3..7].rotate_left(2);
        }
        _ => {}
    }
}

/// The sample rate and channels that a track decodes to.
pub(super) struct Signal {
    pub rate: u32,
    pub channels: usize,
    /// The number of samples in each packet, if the codec fixes it.
    pub packet_len: Option<u64>,
}

impl Signal {
    /// `first_packet` is only called if no header has this information.
    pub fn of(
        codec: &AudioCodecParameters,
        wanted_rate: u32,
        first_packet: impl FnOnce() -> Result<Box<[u8]>>,
    ) -> Result<Self> {
        #[cfg(feature = "media")]
        if let Some(name) = ffmpeg_decoder_name(codec) {
            let mut decoder = FfmpegAudioDecoder::open(name, codec.extra_data.as_deref().unwrap_or_default())?;
            let mut planes = Vec::new();
            decoder.decode(&first_packet()?, &mut planes)?;
            let packet_len = planes.first().map(|plane| plane.len() as u64);
            return Ok(Self { rate: decoder.rate(), channels: planes.len(), packet_len });
        }
        let stated = |codec: &AudioCodecParameters| Some((codec.sample_rate?, codec.channels.as_ref()?.count()));
        let (rate, channels) = match (codec.codec, stated(codec)) {
            (CODEC_ID_OPUS, _) => OpusHead::of(codec).map(|head| (head.rate(wanted_rate), head.channels()))?,
            // Containers often misstate the rate and channels of AAC,
            // so they are read from the codec's own configuration.
            (CODEC_ID_AAC, _) | (_, None) => {
                let mut decoder = symphonia_decoder(codec)?;
                match stated(decoder.codec_params()) {
                    Some(both) => both,
                    None => {
                        let data = first_packet()?;
                        let packet = PacketRef::new(0, Timestamp::ZERO, Duration::ZERO, &data);
                        call_symphonia(|| {
                            decoder.decode_ref(&packet).map(|first| (first.spec().rate(), first.num_planes()))
                        })?
                    }
                }
            }
            (_, Some(both)) => both,
        };
        Ok(Self { rate, channels, packet_len: (codec.codec == CODEC_ID_AAC).then_some(AAC_PACKET) })
    }
}

/// None if symphonia supports the codec. For AAC it supports only the LC profile, with up to two channels.
#[cfg(feature = "media")]
fn ffmpeg_decoder_name(codec: &AudioCodecParameters) -> Option<&'static std::ffi::CStr> {
    use symphonia::core::codecs::audio::well_known::{CODEC_ID_AC3, CODEC_ID_EAC3};
    match codec.codec {
        CODEC_ID_AAC => symphonia_decoder(codec).is_err().then_some(c"aac"),
        CODEC_ID_AC3 => Some(c"ac3"),
        CODEC_ID_EAC3 => Some(c"eac3"),
        _ => None,
    }
}

fn symphonia_decoder(codec: &AudioCodecParameters) -> Result<Box<dyn AudioDecoder>> {
    let options = AudioDecoderOptions::default().gapless(false);
    call_symphonia(|| symphonia::default::get_codecs().make_audio_decoder(codec, &options))
}

/// Calls symphonia, and reports both its errors and its panics as a damaged file.
pub(super) fn call_symphonia<T>(call: impl FnOnce() -> Result<T, SymphoniaError>) -> Result<T> {
    catch_decoder_panic(|| call().map_err(to_error))
}

pub(super) fn to_error(cause: SymphoniaError) -> Error {
    match cause {
        SymphoniaError::IoError(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => truncated(),
        SymphoniaError::Unsupported(what) if what.contains("missing") => {
            error!(Damaged, "the audio is truncated ({what})")
        }
        SymphoniaError::Unsupported(what) => {
            error!(Damaged, "this kind of audio is not supported ({what}): convert it to FLAC")
        }
        SymphoniaError::ResetRequired => error!(Damaged, "the file has several chained streams: convert it to FLAC"),
        other => error!(Damaged, "the audio is damaged ({other})"),
    }
}

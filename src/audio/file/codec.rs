//! Decodes packets, with symphonia or libopus.

use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_OPUS};
use symphonia::core::codecs::audio::{AudioCodecParameters, AudioDecoder, AudioDecoderOptions};
use symphonia::core::errors::Error as Fault;
use symphonia::core::packet::PacketRef;
use symphonia::core::units::{Duration, Timestamp};

use super::opus::{Opus, OpusHead};
use super::{Packet, cut_short};
use crate::error::{Error, Result, error};
use crate::panics::catch_decoder_panic;

pub(super) struct Codec {
    library: Library,
    /// The channels of the latest packet.
    planes: Vec<Vec<f32>>,
}

enum Library {
    Symphonia(Box<dyn AudioDecoder>),
    Opus(Opus),
}

impl Codec {
    pub fn new(codec: &AudioCodecParameters, rate: u32) -> Result<Self> {
        let library = match codec.codec {
            CODEC_ID_OPUS => Library::Opus(Opus::new(&OpusHead::of(codec)?, rate)?),
            _ => Library::Symphonia(symphonia_decoder(codec)?),
        };
        Ok(Self { library, planes: Vec::new() })
    }

    pub fn decode(&mut self, Packet { data, len, .. }: &Packet) -> Result<&mut [Vec<f32>]> {
        match &mut self.library {
            Library::Opus(opus) => opus.decode(data, &mut self.planes)?,
            Library::Symphonia(decoder) => {
                let packet = PacketRef::new(0, Timestamp::ZERO, Duration::from(len.unwrap_or(0)), data);
                guarded(|| decoder.decode_ref(&packet).map(|samples| samples.copy_to_vecs_planar(&mut self.planes)))?
            }
        }
        Ok(&mut self.planes)
    }
}

/// The rate and the channels that a track decodes to, unless it is Opus.
pub(super) fn rate_and_channels(codec: &AudioCodecParameters) -> Result<(u32, usize)> {
    let stated = |codec: &AudioCodecParameters| Some((codec.sample_rate?, codec.channels.as_ref()?.count()));
    // A container often misstates AAC's, which has them in its own setup.
    if let Some(both) = stated(codec).filter(|_| codec.codec != CODEC_ID_AAC) {
        return Ok(both);
    }
    let decoder = symphonia_decoder(codec)?;
    let samples = decoder.last_decoded();
    Ok(stated(decoder.codec_params()).unwrap_or((samples.spec().rate(), samples.num_planes())))
}

fn symphonia_decoder(codec: &AudioCodecParameters) -> Result<Box<dyn AudioDecoder>> {
    let options = AudioDecoderOptions::default().gapless(false);
    guarded(|| symphonia::default::get_codecs().make_audio_decoder(codec, &options))
}

/// Calls symphonia, whose errors and panics both say that the file is at fault.
pub(super) fn guarded<T>(call: impl FnOnce() -> Result<T, Fault>) -> Result<T> {
    catch_decoder_panic(|| call().map_err(fault))
}

pub(super) fn fault(cause: Fault) -> Error {
    match cause {
        Fault::IoError(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => cut_short(),
        Fault::Unsupported(what) if what.contains("missing") => error!(Damaged, "the audio is cut short ({what})"),
        Fault::Unsupported(what) => error!(Damaged, "this kind of audio is not supported ({what}): convert it to FLAC"),
        Fault::ResetRequired => error!(Damaged, "the file has several streams end to end: convert it to FLAC"),
        other => error!(Damaged, "the audio is damaged ({other})"),
    }
}

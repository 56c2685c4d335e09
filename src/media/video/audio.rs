//! FFmpeg's decoders for the audio codecs of films and phones that the `audio` module cannot decode itself.

use std::ffi::CStr;

use super::codec::FfmpegDecoder;
use crate::error::Result;

pub(crate) struct FfmpegAudioDecoder(FfmpegDecoder);

impl FfmpegAudioDecoder {
    /// `name` is FFmpeg's name for the decoder, and `extradata` is the container's record of the codec's parameters.
    pub fn open(name: &CStr, extradata: &[u8]) -> Result<Self> {
        let for_audio = |message: &str| message.replace("video frames need", "this audio codec needs");
        FfmpegDecoder::named(&[name], 0, extradata).map(Self).map_err(|error| error.reworded(for_audio))
    }

    /// Replaces `channels` with the samples of one packet.
    pub fn decode(&mut self, packet: &[u8], channels: &mut Vec<Vec<f32>>) -> Result<()> {
        channels.iter_mut().for_each(Vec::clear);
        self.0.send(packet, 0)?;
        while self.0.receive()?.is_some() {
            let planes = self.0.audio_channels()?;
            channels.resize(planes.len(), Vec::new());
            channels.iter_mut().zip(planes).for_each(|(channel, plane)| channel.extend_from_slice(plane));
        }
        Ok(())
    }

    /// The sample rate of the last decoded packet.
    pub fn rate(&self) -> u32 {
        self.0.get(c"ar").try_into().unwrap_or(0)
    }
}

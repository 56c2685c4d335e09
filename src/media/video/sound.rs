//! FFmpeg's decoders for the sound of films and phones, which `audio` has none of its own for.

use std::ffi::CStr;

use super::codec::FfmpegDecoder;
use crate::error::Result;

pub(crate) struct SoundDecoder(FfmpegDecoder);

impl SoundDecoder {
    /// `name` is FFmpeg's, and `extradata` the container's record of the codec's parameters.
    pub fn open(name: &CStr, extradata: &[u8]) -> Result<Self> {
        let for_audio = |message: &str| message.replace("video frames need", "this audio codec needs");
        FfmpegDecoder::named(&[name], 0, extradata).map(Self).map_err(|error| error.reworded(for_audio))
    }

    /// Replaces `channels` with those of one packet.
    pub fn decode(&mut self, packet: &[u8], channels: &mut Vec<Vec<f32>>) -> Result<()> {
        channels.iter_mut().for_each(Vec::clear);
        self.0.send(packet, 0)?;
        while self.0.receive()?.is_some() {
            let planes = self.0.sound()?;
            channels.resize(planes.len(), Vec::new());
            channels.iter_mut().zip(planes).for_each(|(channel, plane)| channel.extend_from_slice(plane));
        }
        Ok(())
    }

    /// The rate of what was decoded last.
    pub fn rate(&self) -> u32 {
        self.0.get(c"ar").try_into().unwrap_or(0)
    }
}

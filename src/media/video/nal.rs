//! Inspects the NAL units of an H.264 or HEVC packet.

use memchr::memmem;

use super::codec::{Setup, VideoCodec};
use super::mpeg4;

pub(super) const START_CODE: [u8; 3] = [0, 0, 1];

impl Setup {
    /// Whether decoding from this key frame needs no earlier frame, as with an IDR frame.
    ///
    /// After any other H.264 key frame, the decoder reports the missing earlier frames as damage.
    pub fn is_clean_start(&self, packet: &[u8]) -> bool {
        const IDR_SLICE: u8 = 5;
        let mut slices = self.units(packet).map(|unit| unit[0] & 0x1f).filter(|kind| (1..=IDR_SLICE).contains(kind));
        self.codec != VideoCodec::H264 || slices.next().is_none_or(|kind| kind == IDR_SLICE)
    }

    /// How many frames are wrong if decoding starts at this H.264 key frame, as happens with gradual refresh.
    pub fn frames_to_recover(&self, packet: &[u8]) -> usize {
        const SEI: u8 = 6;
        let mut messages = self.units(packet).filter(|unit| self.codec == VideoCodec::H264 && unit[0] & 0x1f == SEI);
        messages.find_map(|unit| recovery_frames(&unit[1..])).unwrap_or(0)
    }

    /// Whether the decoder can safely skip unreferenced frames.
    pub fn can_skip_frames(&self) -> bool {
        match self.codec {
            VideoCodec::H264 | VideoCodec::Mpeg4 => true,
            // A higher temporal layer may refer to a frame that is marked as unreferenced.
            VideoCodec::Hevc => self.length_bytes().is_some() && self.extradata[21] >> 3 & 7 == 1,
            _ => false,
        }
    }

    /// Whether a packet has parameters that the container's record lacks. A decoder keeps them when it is reset.
    pub fn changes_parameters(&self, packet: &[u8]) -> bool {
        let is_new = |bytes: &[u8]| memmem::find(&self.extradata, bytes).is_none();
        match self.codec {
            VideoCodec::Mpeg4 => is_new(mpeg4::headers(packet)),
            _ => self.parameter_sets(packet).any(is_new),
        }
    }

    /// Builds the extradata from the first packet, for a container that has none.
    pub fn extradata_from(&self, packet: &[u8]) -> Vec<u8> {
        match self.codec {
            VideoCodec::Mpeg4 => mpeg4::headers(packet).to_vec(),
            _ => self.parameter_sets(packet).flat_map(|unit| [&START_CODE[..], unit].concat()).collect(),
        }
    }

    fn parameter_sets<'a>(&self, packet: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.units(packet).filter(|unit| match self.codec {
            VideoCodec::H264 => matches!(unit[0] & 0x1f, 7 | 8),
            _ => matches!(unit[0] >> 1 & 0x3f, 32..=34),
        })
    }

    /// The size of each unit's length prefix. None if start codes separate the units instead, as in AVI.
    fn length_bytes(&self) -> Option<usize> {
        let byte = self.extradata.get(if self.codec == VideoCodec::H264 { 4 } else { 21 })?;
        (!self.extradata.starts_with(&[0, 0])).then_some(usize::from(byte & 3) + 1)
    }

    /// The units that are not empty.
    fn units<'a>(&self, packet: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = if matches!(self.codec, VideoCodec::H264 | VideoCodec::Hevc) { packet } else { &[] };
        let width = self.length_bytes();
        let next = move || match width {
            Some(width) => {
                let length = rest.split_off(..width)?.iter().fold(0, |all, &byte| all << 8 | usize::from(byte));
                rest.split_off(..length)
            }
            None => {
                rest = &rest[memmem::find(rest, &START_CODE)? + START_CODE.len()..];
                let unit = rest.split_off(..memmem::find(rest, &START_CODE).unwrap_or(rest.len()))?;
                Some(unit.strip_suffix(&[0]).unwrap_or(unit))
            }
        };
        std::iter::from_fn(next).filter(|unit| !unit.is_empty())
    }
}

/// The frame count of the recovery point in some SEI messages.
fn recovery_frames(escaped: &[u8]) -> Option<usize> {
    const RECOVERY_POINT: usize = 6;
    let is_escape = |at: usize| escaped[..=at].ends_with(&[0, 0, 3]);
    let mut bytes = (0..escaped.len()).filter(|&at| !is_escape(at)).map(|at| escaped[at]);
    loop {
        let kind = summed(&mut bytes)?;
        let len = summed(&mut bytes)?;
        let payload: Vec<u8> = bytes.by_ref().take(len).collect();
        if kind == RECOVERY_POINT {
            // An Exp-Golomb code of up to 33 bits.
            let bits = (0..8).fold(0, |all, at| all << 8 | u64::from(payload.get(at).copied().unwrap_or(0)));
            return Some((bits >> 63u32.checked_sub(2 * bits.leading_zeros())?) as usize - 1);
        }
    }
}

/// A number that is written as a sum of bytes, of which all but the last are 255.
fn summed(bytes: &mut impl Iterator<Item = u8>) -> Option<usize> {
    let mut sum = 0;
    loop {
        let byte = bytes.next()?;
        sum += usize::from(byte);
        if byte < u8::MAX {
            return Some(sum);
        }
    }
}

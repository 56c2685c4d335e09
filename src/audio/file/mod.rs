//! Reads any range of an audio file's samples.
//!
//! A file's length is fixed when it is opened, and a read returns exactly the requested range or an error. So the
//! lengths that buckets were planned with are always correct.

mod codec;
mod container;
mod index;
mod input;
mod mp3;
mod mp4;
mod opus;
mod wav;

use std::ops::Range;

use symphonia::core::codecs::audio::AudioCodecParameters;

use self::codec::Codec;
use self::container::{Container, Kind};
pub(super) use self::index::Indexes;
pub(crate) use self::input::Input;
use self::mp3::Mp3;
use self::wav::Wav;
use super::options::RATES;
use crate::error::{Error, Result, bail, error};
use crate::memory::reserve;

const MAX_CHANNELS: usize = 256;
const MAX_SECONDS: u64 = 24 * 3600;
/// The most samples that are preallocated based on the header alone.
const TRUSTED_SAMPLES: usize = 1 << 22;

/// An open file, before any sample is decoded.
pub(super) struct Recording<'a> {
    input: &'a Input<'a>,
    header: Header,
    demuxer: Box<dyn Demuxer + 'a>,
}

struct Header {
    format: &'static str,
    codec: AudioCodecParameters,
    rate: u32,
    channels: usize,
    /// The samples of each channel, without the encoder's delay and padding.
    len: u64,
    delay: u64,
    /// The number of samples to decode after a seek before the output is correct.
    warm_up: u64,
    timing: Timing,
}

/// How to interpret a packet that does not start where the previous packet ended.
#[derive(Clone, Copy, PartialEq)]
enum Timing {
    /// It is damage. Seeking is sample-exact.
    Exact,
    /// It is damage, unless the gap is very short.
    Close,
    /// It is a pause, which a video's audio track may have.
    Gaps,
}

/// Positions count samples from the first decoded sample of the file.
struct Packet {
    data: Box<[u8]>,
    /// None if the packet directly follows the previous one.
    start: Option<i64>,
    /// None if the length is only known after decoding.
    len: Option<u64>,
}

trait Demuxer {
    /// Seeks to a packet that starts at or before `position`. Called at most once, before any packet is read.
    fn seek(&mut self, position: u64) -> Result<()>;

    fn next(&mut self) -> Result<Option<Packet>>;

    /// Rejects a file that continues past its stated length. `excess` is the number of samples already decoded past it.
    fn check_end(&mut self, excess: u64) -> Result<()>;
}

impl<'a> Recording<'a> {
    /// A codec that can decode to several rates chooses one for `wanted_rate`.
    pub fn open(input: &'a Input<'a>, indexes: &'a Indexes, wanted_rate: u32) -> Result<Self> {
        if input.size == 0 {
            bail!(Damaged, "expected audio, found no bytes");
        }
        let start = after_tags(input)?;
        let (header, demuxer): (_, Box<dyn Demuxer + 'a>) = match Kind::of(input.array(start)?) {
            Some(Kind::Wav) if let Some((header, own)) = Wav::open(input, start)? => (header, Box::new(own) as _),
            Some(kind) => Container::open(input, start, kind, indexes, wanted_rate)
                .map(|(header, own)| (header, Box::new(own) as _))?,
            None => Mp3::open(input, start, indexes).map(|(header, own)| (header, Box::new(own) as _))?,
        };
        input.check()?;
        check_duration(header.len, header.rate)?;
        if header.len == 0 {
            bail!(Damaged, "the audio has no samples");
        }
        Ok(Self { input, header, demuxer })
    }

    pub fn rate(&self) -> u32 {
        self.header.rate
    }

    pub fn channels(&self) -> usize {
        self.header.channels
    }

    pub fn len(&self) -> u64 {
        self.header.len
    }

    /// Whether a range decodes to exactly the same values as it does within the whole file.
    pub fn seeks_exactly(&self) -> bool {
        self.header.timing == Timing::Exact
    }

    /// Decodes `range` of each channel, or of their mean. The range must be within the file.
    pub fn read(mut self, range: Range<u64>, mono: bool) -> Result<Vec<Vec<f32>>> {
        let Header { rate, channels, len, delay, warm_up, timing, .. } = self.header;
        let start = (range.start + delay) as i64;
        let end = (range.end + delay) as i64;
        let slack = if timing == Timing::Exact { 0 } else { u64::from(rate) / 20 };
        let mut codec = Codec::new(&self.header.codec, rate)?;
        let mut samples = Samples::new(if mono { 1 } else { channels }, (end - start) as usize)?;
        let warm_from = start - warm_up as i64;
        if range.start > warm_up {
            self.demuxer.seek(warm_from as u64)?;
        }
        self.input.expect((self.input.size as f64 * (end - warm_from) as f64 / len as f64) as u64);

        let mut position = 0i64;
        while position < end {
            let Some(packet) = self.demuxer.next()? else { break };
            match packet.start {
                Some(own) if own <= start && position <= start => position = own,
                Some(own) if own.abs_diff(position) <= slack => {}
                Some(own) if timing == Timing::Gaps => position = own,
                Some(_) => bail!(
                    Damaged,
                    "the audio is damaged after {:.2} seconds",
                    (position - delay as i64) as f64 / f64::from(rate)
                ),
                None => {}
            }
            let ends_by = |limit: i64| packet.len.filter(|&len| position.saturating_add_unsigned(len) <= limit);
            let decoded = match ends_by(warm_from) {
                Some(len) => len,
                None => match codec.decode(&packet) {
                    Ok(planes) if planes.len() != channels => {
                        bail!(Damaged, "the audio changes its number of channels")
                    }
                    Ok(planes) => samples.place(planes, position.saturating_sub(start))?,
                    // A warm-up packet may depend on earlier packets that were not read.
                    Err(error) => ends_by(start).ok_or(error)?,
                },
            };
            position = position.saturating_add_unsigned(decoded);
        }
        if position.saturating_add_unsigned(slack) < end {
            return Err(truncated());
        }
        if range.end == len {
            self.demuxer.check_end(position.saturating_sub(end).max(0) as u64)?;
        }
        self.input.check()?;
        samples.finish()
    }
}

/// Collects the samples of a range, by channel, as its packets are decoded.
struct Samples {
    channels: Vec<Vec<f32>>,
    len: usize,
}

impl Samples {
    fn new(count: usize, len: usize) -> Result<Self> {
        let mut channels = vec![Vec::new(); count];
        channels.iter_mut().try_for_each(|channel| reserve(channel, len.min(TRUSTED_SAMPLES / count)))?;
        Ok(Self { channels, len })
    }

    /// Copies the samples that a packet at offset `at` has within the range. Returns the packet's length.
    fn place(&mut self, planes: &mut [Vec<f32>], at: i64) -> Result<u64> {
        let len = planes[0].len();
        let first = at.clamp(0, self.len as i64) as usize;
        let skipped = (at.min(0).unsigned_abs() as usize).min(len);
        let taken = skipped..len.min(skipped + self.len - first);
        if taken.is_empty() {
            return Ok(len as u64);
        }
        if let ([sum, others @ ..], 1) = (&mut *planes, self.channels.len())
            && !others.is_empty()
        {
            for other in &*others {
                sum.iter_mut().zip(other).for_each(|(sum, sample)| *sum += sample);
            }
            let count = (others.len() + 1) as f32;
            sum.iter_mut().for_each(|sum| *sum /= count);
        }
        for (channel, plane) in self.channels.iter_mut().zip(planes) {
            reserve(channel, (first + taken.len()).saturating_sub(channel.len()))?;
            channel.resize(first, 0.0);
            channel.extend_from_slice(&plane[taken.clone()]);
        }
        Ok(len as u64)
    }

    fn finish(mut self) -> Result<Vec<Vec<f32>>> {
        for channel in &mut self.channels {
            reserve(channel, self.len - channel.len())?;
            channel.resize(self.len, 0.0);
        }
        Ok(self.channels)
    }
}

/// Where a file starts, after any ID3v2 tags.
fn after_tags(input: &Input) -> Result<u64> {
    let mut at = 0;
    while let [b'I', b'D', b'3', _, _, flags, size @ ..] = input.array::<10>(at)? {
        let footer = if flags & 0x10 == 0 { 0 } else { 10 };
        at += 10 + footer + size.iter().fold(0, |all, &byte| all << 7 | u64::from(byte & 0x7f));
    }
    if at < input.size { Ok(at) } else { Err(truncated()) }
}

/// Runs before a decoder allocates any memory.
fn check_format(rate: u32, channels: usize) -> Result<()> {
    if !(1..=MAX_CHANNELS).contains(&channels) {
        bail!(Limit, "the header claims {channels} channels, and the limit is {MAX_CHANNELS}");
    }
    if !RATES.contains(&rate) {
        bail!(
            Limit,
            "the header claims {rate} samples a second, and the limits are {} and {}",
            RATES.start(),
            RATES.end()
        );
    }
    Ok(())
}

fn check_duration(len: u64, rate: u32) -> Result<()> {
    match len / u64::from(rate) {
        ..=MAX_SECONDS => Ok(()),
        seconds => bail!(Limit, "the file claims {} hours of audio, and the limit is 24", seconds.div_ceil(3600)),
    }
}

fn truncated() -> Error {
    error!(Damaged, "the audio is truncated")
}

fn longer_than_stated() -> Error {
    error!(Damaged, "the file contains more audio than its header states: encode it again")
}

/// The properties in an audio file's header.
#[cfg(feature = "cli")]
pub(crate) struct Description {
    pub format: &'static str,
    pub rate: u32,
    pub channels: usize,
    pub seconds: f64,
}

#[cfg(feature = "cli")]
pub(crate) fn describe(input: &Input) -> Result<Description> {
    let Header { format, rate, channels, len, .. } = Recording::open(input, &Indexes::default(), 0)?.header;
    Ok(Description { format, rate, channels, seconds: len as f64 / f64::from(rate) })
}

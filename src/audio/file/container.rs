//! The containers that symphonia demuxes, and how each one records its length and encoder delay.

use symphonia::core::codecs::audio::well_known::{
    CODEC_ID_AAC, CODEC_ID_AC3, CODEC_ID_ALAC, CODEC_ID_EAC3, CODEC_ID_FLAC, CODEC_ID_MP3, CODEC_ID_OPUS,
    CODEC_ID_VORBIS,
};
use symphonia::core::codecs::audio::{AudioCodecId, AudioCodecParameters};
use symphonia::core::errors::Error as SymphoniaError;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatReader, SeekMode, SeekTo, Track, TrackType};
use symphonia::core::io::MediaSourceStream;
use symphonia::core::units::Timestamp;

use super::codec::{AAC_PACKET, Codec, Signal, call_symphonia};
use super::index::{Index, Indexes};
use super::input::{Input, Reader, Repair};
use super::opus::{self, OpusHead};
use super::{Demuxer, Header, Packet, Timing, check_duration, check_format, longer_than_stated, mp4, truncated};
use crate::audio::options::samples_in;
use crate::error::{Result, bail, error};

/// The usual encoder delays of AC-3, AAC and MP3.
const USUAL_DELAYS: [u64; 3] = [256, AAC_PACKET, 1105];
/// Timestamps on an Ogg file's last page are only correct after reading the page before,
/// so seeks stop this far from the end.
const LAST_PAGE_SAMPLES: u64 = 1 << 18;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Wav,
    Aiff,
    Flac,
    Ogg,
    Mp4,
    Matroska,
    /// AAC with no container.
    Adts,
}

impl Kind {
    pub fn of(start: [u8; 12]) -> Option<Self> {
        match start {
            [b'R', b'I', b'F', b'F', .., b'W', b'A', b'V', b'E'] => Some(Self::Wav),
            [b'R', b'F', b'6', b'4', .., b'W', b'A', b'V', b'E'] => Some(Self::Wav),
            [b'F', b'O', b'R', b'M', .., b'A', b'I', b'F', b'F' | b'C'] => Some(Self::Aiff),
            [b'f', b'L', b'a', b'C', ..] => Some(Self::Flac),
            [b'O', b'g', b'g', b'S', ..] => Some(Self::Ogg),
            [_, _, _, _, b'f', b't', b'y', b'p', ..] => Some(Self::Mp4),
            [0x1a, 0x45, 0xdf, 0xa3, ..] => Some(Self::Matroska),
            [0xff, 0xf0 | 0xf1 | 0xf8 | 0xf9, ..] => Some(Self::Adts),
            _ => None,
        }
    }

    /// Whether packets have sample-exact timestamps, which allow seeking.
    fn is_timed(self) -> bool {
        !matches!(self, Self::Matroska | Self::Adts)
    }

    fn reader<'a>(self, input: &'a Input<'a>, start: u64) -> Result<Box<dyn FormatReader + 'a>> {
        let repair = match self {
            Self::Wav => Repair::RiffLength,
            Self::Flac => Repair::Flac,
            _ => Repair::None,
        };
        let stream = MediaSourceStream::new(Box::new(Reader::new(input, start, repair)), Default::default());
        call_symphonia(|| {
            symphonia::default::get_probe().probe(&Hint::new(), stream, Default::default(), Default::default())
        })
    }
}

pub(super) struct Container<'a> {
    input: &'a Input<'a>,
    start: u64,
    kind: Kind,
    reader: Box<dyn FormatReader + 'a>,
    track: Track,
    codec: AudioCodecId,
    rate: u32,
    packet_len: Option<u64>,
    /// The furthest position that is safe to seek to.
    last_seek: u64,
    packets_read: u64,
    /// The position of the first packet that was read, by its timestamp.
    first_position: Option<i64>,
}

impl<'a> Container<'a> {
    pub fn open(
        input: &'a Input<'a>,
        start: u64,
        kind: Kind,
        indexes: &Indexes,
        wanted_rate: u32,
    ) -> Result<(Header, Self)> {
        let reader = kind.reader(input, start)?;
        let track = reader.default_track(TrackType::Audio).cloned();
        let codec = track.as_ref().and_then(|track| track.codec_params.as_ref()?.audio()).cloned();
        let (track, codec) = track.zip(codec).ok_or_else(|| error!(Damaged, "the file has no audio track"))?;
        let first_packet = || {
            let mut reader = kind.reader(input, start)?;
            let mut packets = (0..input.size).map_while(|_| call_symphonia(|| reader.next_packet()).transpose());
            let first = packets.find(|packet| !packet.as_ref().is_ok_and(|packet| packet.track_id != track.id));
            Ok(first.ok_or_else(truncated)??.data)
        };
        let Signal { rate, channels, packet_len } = Signal::of(&codec, wanted_rate, first_packet)?;
        check_format(rate, channels)?;
        let mut container = Self {
            input,
            start,
            kind,
            reader,
            track,
            codec: codec.codec,
            rate,
            packet_len,
            last_seek: 0,
            packets_read: 0,
            first_position: None,
        };
        let (delay, len) = container.delay_and_len(&codec, indexes)?;
        check_duration(delay.max(len), rate)?;
        container.last_seek = match kind {
            // symphonia seeks to the wrong block of ADPCM.
            Kind::Wav => 0,
            Kind::Aiff | Kind::Flac | Kind::Mp4 => u64::MAX,
            Kind::Ogg => (delay + len).saturating_sub(LAST_PAGE_SAMPLES),
            Kind::Matroska | Kind::Adts => 0,
        };
        let timing = match kind {
            Kind::Wav | Kind::Aiff | Kind::Flac => Timing::Exact,
            Kind::Mp4 => Timing::Gaps,
            Kind::Ogg | Kind::Matroska | Kind::Adts => Timing::Close,
        };
        let (format, warm_up) = match codec.codec {
            CODEC_ID_OPUS => ("Opus", u64::from(rate) / 2),
            CODEC_ID_VORBIS => ("Vorbis", 2 * 8192),
            CODEC_ID_AAC => ("AAC", 8 * AAC_PACKET),
            CODEC_ID_AC3 | CODEC_ID_EAC3 => ("AC-3", 2 * 1536),
            CODEC_ID_MP3 => ("MP3", 32 * 576),
            CODEC_ID_FLAC => ("FLAC", 0),
            CODEC_ID_ALAC => ("ALAC", 0),
            _ if kind == Kind::Wav => ("WAV", 0),
            _ if kind == Kind::Aiff => ("AIFF", 0),
            _ => ("PCM", 0),
        };
        Ok((Header { format, codec, rate, channels, len, delay, warm_up, timing }, container))
    }

    fn delay_and_len(&mut self, codec: &AudioCodecParameters, indexes: &Indexes) -> Result<(u64, u64)> {
        let input = self.input;
        let rate = self.rate;
        match (self.kind, self.track.num_frames) {
            (Kind::Wav | Kind::Aiff | Kind::Flac, Some(len)) => Ok((0, len)),
            (Kind::Ogg, None) => Err(truncated()),
            (Kind::Ogg, Some(end)) => {
                let first = self.track.start_ts.get().saturating_add(self.track.delay.unwrap_or(0).into()).max(0);
                Ok((self.samples(first) as u64, self.samples((end as i64).saturating_sub(first).max(0)) as u64))
            }
            (Kind::Mp4, _) => {
                let edit = mp4::edit(input, self.start, self.track.id, rate)?;
                let all = match self.track.duration.filter(|_| !edit.is_fragmented) {
                    Some(ticks) => self.samples(ticks.get() as i64).max(0) as u64,
                    None => indexes.get(input, rate, || self.scan(codec))?.samples,
                };
                let delay = samples_in(edit.start, rate);
                let len = all.saturating_sub(delay);
                // The track's own length is more precise than the edit's, so it is used if the two agree.
                let shorter = edit.duration.filter(|seconds| samples_in(seconds + edit.precision, rate) < len);
                Ok((delay, shorter.map_or(len, |seconds| samples_in(seconds, rate))))
            }
            _ => {
                let index = indexes.get(input, rate, || self.scan(codec))?;
                Ok((index.delay, index.samples.saturating_sub(index.delay)))
            }
        }
    }

    /// Counts the samples of a file whose header has no count, then rewinds.
    fn scan(&mut self, parameters: &AudioCodecParameters) -> Result<Index> {
        let mut codec = Codec::new(parameters, self.rate)?;
        let mut samples = 0;
        let mut first_len = None;
        while let Some(packet) = self.next()? {
            // The last packet of a WAV file reports a full length even when it is shorter.
            let len = match packet.len.filter(|_| self.kind != Kind::Wav) {
                Some(len) => len,
                None => codec.decode(&packet)?.first().map_or(0, Vec::len) as u64,
            };
            first_len.get_or_insert(len);
            samples = packet.start.map_or(samples, |start| start.max(0) as u64).saturating_add(len);
            check_duration(samples, self.rate)?;
        }
        let before_zero = self.first_position.unwrap_or(0).min(0).unsigned_abs();
        let delay = match self.codec {
            CODEC_ID_OPUS => OpusHead::of(parameters)?.delay * u64::from(self.rate) / u64::from(opus::FULL_RATE),
            CODEC_ID_VORBIS => first_len.unwrap_or(0),
            // Matroska rounds the delay to milliseconds.
            _ => USUAL_DELAYS
                .into_iter()
                .find(|usual| usual.abs_diff(before_zero) <= u64::from(self.rate) / 2000)
                .unwrap_or(before_zero),
        };
        self.rewind()?;
        Ok(Index { samples, delay, offsets: Vec::new() })
    }

    fn rewind(&mut self) -> Result<()> {
        self.reader = self.kind.reader(self.input, self.start)?;
        self.packets_read = 0;
        Ok(())
    }

    /// The samples per tick of the track's time base, as a numerator and a denominator.
    fn samples_per_tick(&self) -> (i128, i128) {
        let of_base = |base: symphonia::core::units::TimeBase| {
            (i128::from(base.numer.get()) * i128::from(self.rate), base.denom.get().into())
        };
        self.track.time_base.map_or((1, 1), of_base)
    }

    fn samples(&self, ticks: i64) -> i64 {
        let (samples, per_ticks) = self.samples_per_tick();
        (i128::from(ticks) * samples / per_ticks).clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// The next packet of any track.
    fn next_of_any(&mut self) -> Result<Option<symphonia::core::packet::Packet>> {
        // A damaged index can list any number of empty packets.
        self.packets_read += 1;
        if self.packets_read > self.input.size {
            bail!(Damaged, "the file's index is damaged");
        }
        // A file that was written as a stream has no length, so an early end is normal.
        let may_stop = match self.kind {
            Kind::Wav => self.track.num_frames.is_none(),
            Kind::Matroska => self.reader.media_info().duration.is_none(),
            _ => false,
        };
        let packet = call_symphonia(|| match self.reader.next_packet() {
            Err(SymphoniaError::IoError(cause)) if may_stop && cause.kind() == std::io::ErrorKind::UnexpectedEof => {
                Ok(None)
            }
            other => other,
        })?;
        Ok(packet.filter(|packet| self.kind != Kind::Wav || !packet.data.is_empty()))
    }
}

impl Demuxer for Container<'_> {
    fn seek(&mut self, position: u64) -> Result<()> {
        let (samples, per_ticks) = self.samples_per_tick();
        let ticks = (i128::from(position.min(self.last_seek)) * per_ticks / samples) as i64;
        if ticks == 0 {
            return Ok(());
        }
        let to = SeekTo::Timestamp { ts: Timestamp::new(ticks), track_id: self.track.id };
        match call_symphonia(|| self.reader.seek(SeekMode::Accurate, to)) {
            Ok(reached) if reached.actual_ts.get() <= ticks => Ok(()),
            // Seeking can fail, for example past the end of a video's other tracks.
            // Reading from the start finds any real damage.
            _ => self.rewind(),
        }
    }

    fn next(&mut self) -> Result<Option<Packet>> {
        while let Some(packet) = self.next_of_any()? {
            if packet.track_id != self.track.id {
                continue;
            }
            let position = self.samples(packet.pts.get());
            self.first_position.get_or_insert(position);
            let len = match self.codec {
                CODEC_ID_OPUS => opus::packet_len(&packet.data, self.rate),
                _ if self.packet_len.is_some() => self.packet_len,
                _ => self.kind.is_timed().then(|| self.samples(packet.block_dur().get() as i64).max(0) as u64),
            };
            return Ok(Some(Packet { data: packet.data, start: self.kind.is_timed().then_some(position), len }));
        }
        Ok(None)
    }

    fn check_end(&mut self, excess: u64) -> Result<()> {
        if self.kind == Kind::Flac && (excess > 0 || self.next()?.is_some()) {
            return Err(longer_than_stated());
        }
        // Another stream may follow.
        while self.kind == Kind::Ogg && self.next()?.is_some() {}
        Ok(())
    }
}

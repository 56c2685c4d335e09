//! [`Audio`] as a [`Decoder`]: decodes a column's cells to clips, and writes the clips into their slots.

use std::hash::Hash;
use std::ops::Range;
use std::sync::Arc;

use super::clip::{Clip, Stage};
use super::features::Extractor;
use super::file::{Indexes, Input, Recording};
use super::options::{Audio, AudioCrop, AudioFeatures, MAX_SAMPLES, samples_in};
use super::resample::{Resampler, is_cacheable, resampled_len};
use crate::decode::{Cell, CellColumn, Cells, Damaged, DecodedCache, Decoder, Outputs, Segment, Slot};
use crate::error::{Result, bail};
use crate::memory::{MemoMap, typed_mut};
use crate::random::Random;
use crate::tensor::DType;

/// A clip up to this many crops long is decoded whole and cached, for the random crops of later epochs.
const MAX_CROPS_CACHED: u64 = 8;
/// A segment up to this long is measured without reading the header. A longer duration may mean "to the end".
const MAX_TRUSTED_SECONDS: f64 = 60.0;
/// Hashing a larger cell would cost more than decoding a part of it again.
const MAX_HASHED_BYTES: usize = 16 << 20;

type ClipCache = DecodedCache<Clip>;

/// The decoding state for one column of one loader.
pub struct ClipDecoder {
    audio: Audio,
    extractor: Option<Extractor>,
    /// Keyed by the file's sample rate.
    resamplers: MemoMap<u32, Arc<Resampler>>,
    indexes: Indexes,
    cache: ClipCache,
    /// Whether every file is needed from start to end.
    reads_whole_files: bool,
}

/// The range of a file's samples that a cell refers to.
struct Span {
    /// In the file's samples.
    stored: Range<u64>,
    /// The number of samples after resampling.
    len: u64,
}

impl Decoder for Audio {
    type State = ClipDecoder;
    type Decoded = Arc<Clip>;

    fn open(&self, column: &CellColumn) -> Result<(ClipDecoder, Outputs)> {
        self.check()?;
        if column.has_timestamps() {
            bail!(Type, "its cells have a timestamp, and Audio takes a struct of path, start and duration");
        }
        let state = ClipDecoder {
            audio: self.clone(),
            extractor: Extractor::new(self),
            resamplers: MemoMap::default(),
            indexes: Indexes::new(column.resources.cache.clone()),
            cache: column.resources.decoded_cache(),
            reads_whole_files: self.fixed_samples().is_none() && !column.has_segments(),
        };
        let length = self.fixed_samples().map(|samples| self.length_of(samples as usize));
        let outputs = Outputs::new(self.axes(None, length), DType::Float32).with("_mask", [length], DType::Bool);
        let measure_key = ClipCache::key(&(self.cache_options(), self.root()));
        Ok((state, outputs.mask_damaged(self.damaged == Damaged::Mask).measured_under(measure_key)))
    }

    fn decode(&self, state: &ClipDecoder, cell: &Cell) -> Result<Arc<Clip>> {
        let clip = state.cached_or_decoded(cell)?;
        if clip.stage != Stage::Uncropped {
            return Ok(clip);
        }
        state.finished(clip.cropped(self.cropped(clip.len as u64, cell.key()))?).map(Arc::new)
    }

    fn decode_batch(
        &self,
        state: &ClipDecoder,
        cells: &Cells,
        done: &(dyn Fn(usize, Result<Arc<Clip>>) + Sync),
    ) -> Result<()> {
        let decode = |index: usize, cell: &Cell| {
            let clip = self.decode(state, cell);
            if clip.as_ref().is_ok_and(|clip| clip.stage == Stage::Cropped) {
                cells.note_cut(index);
            }
            done(index, clip);
        };
        if !state.reads_whole_files {
            return cells.for_each_by_range(decode);
        }
        cells.for_each(|cell| state.path_key(cell).is_some_and(|key| state.cache.key_of_path(key).is_none()), decode)
    }

    fn measure(&self, state: &ClipDecoder, cell: &Cell) -> Result<usize> {
        let samples = match checked_segment(cell)?.and_then(|segment| segment.duration) {
            // The end of the file can only make it shorter.
            Some(duration @ ..=MAX_TRUSTED_SECONDS) => samples_in(duration, self.rate).max(1),
            _ => Input::of(cell, |input| Ok(state.span(&state.recording(input)?, cell.segment())?.len))?,
        };
        let samples = samples.min(self.fixed_samples().unwrap_or(u64::MAX));
        check_size(samples, 1)?;
        Ok(self.length_of(samples as usize))
    }

    fn shape(&self, clip: &Arc<Clip>, output: usize) -> Vec<usize> {
        let length = self.fixed_samples().map_or(clip.len, |samples| self.length_of(samples as usize));
        if output == 0 { self.axes(clip.rows, length) } else { vec![length] }
    }

    fn write(&self, _: &ClipDecoder, clip: &Arc<Clip>, output: usize, slot: &mut Slot) {
        if output == 1 {
            let (real, padding) = slot.overwrite().split_at_mut(clip.len);
            real.fill(1);
            return padding.fill(0);
        }
        let width = match (self.features, slot.shape()) {
            (Some(AudioFeatures::Kaldi), shape) => shape[0] * shape[1],
            (_, shape) => shape[shape.len() - 1],
        };
        clip.write(typed_mut(slot.overwrite()), width);
    }

    fn root(&self) -> Option<&str> {
        self.root.as_ref().map(|location| location.0.as_str())
    }
}

impl Audio {
    /// The axes of one clip.
    fn axes<T: From<usize>>(&self, channels: T, length: T) -> Vec<T> {
        match self.features {
            Some(AudioFeatures::Whisper) => vec![self.bands.into(), length],
            Some(AudioFeatures::Kaldi) => vec![length, self.bands.into()],
            None if self.mono => vec![length],
            None => vec![channels, length],
        }
    }

    /// The range that the crop keeps of a clip of `len` samples.
    fn cropped(&self, len: u64, draw: u64) -> Range<u64> {
        let kept = self.fixed_samples().map_or(len, |samples| samples.min(len));
        let start = match self.crop {
            AudioCrop::Start => 0,
            AudioCrop::Center => (len - kept) / 2,
            AudioCrop::Random => Random(draw).below(len - kept + 1),
        };
        start..start + kept
    }
}

impl ClipDecoder {
    fn cached_or_decoded(&self, cell: &Cell) -> Result<Arc<Clip>> {
        checked_segment(cell)?;
        let path_key = self.path_key(cell);
        if let Some(clip) = path_key.and_then(|key| self.cache.get(self.cache.key_of_path(key)?)) {
            return Ok(clip);
        }
        Input::of(cell, |input| {
            let key = self.content_key(input, cell);
            let clip = match key.and_then(|key| self.cache.get(key)) {
                Some(clip) => clip,
                None => self.decoded(input, cell, key)?,
            };
            if let (Some(path_key), Some(key)) = (path_key, key.filter(|_| !self.is_random_crop(&clip))) {
                self.cache.note_path(path_key, key);
            }
            Ok(clip)
        })
    }

    /// Caches the clip under `key`, unless it is a random crop.
    fn decoded(&self, input: &Input, cell: &Cell, key: Option<u64>) -> Result<Arc<Clip>> {
        let mut recording = self.recording(input)?;
        let span = self.span(&recording, cell.segment())?;
        let part = self.audio.cropped(span.len, cell.key());
        let kept = part.end - part.start;
        let cached = |clip: Clip| {
            let Some(key) = key.filter(|_| !self.is_random_crop(&clip)) else { return Ok(Arc::new(clip)) };
            let clip = Arc::new(if self.cache.has_memory() { clip.long_lived()? } else { clip });
            self.cache.insert(key, &clip);
            Ok(clip)
        };
        // If seeking is not sample-exact, the choice must not depend on the cache, or the values would too.
        let whole_is_better = || !recording.seeks_exactly() || (key.is_some() && self.cache.has_room());
        if self.audio.crop == AudioCrop::Random
            && (kept + 1..=kept * MAX_CROPS_CACHED).contains(&span.len)
            && whole_is_better()
        {
            match self.waveform(recording, &span, 0..span.len, Stage::Uncropped) {
                Ok(whole) => return cached(whole),
                // The damage may be outside the crop.
                Err(_) => recording = self.recording(input)?,
            }
        }
        let stage = if kept < span.len { Stage::Cropped } else { Stage::Whole };
        self.finished(self.waveform(recording, &span, part, stage)?).and_then(cached)
    }

    fn is_random_crop(&self, clip: &Clip) -> bool {
        self.audio.crop == AudioCrop::Random && clip.stage == Stage::Cropped
    }

    fn recording<'a>(&'a self, input: &'a Input<'a>) -> Result<Recording<'a>> {
        Recording::open(input, &self.indexes, self.audio.rate)
    }

    fn span(&self, recording: &Recording, segment: Option<Segment>) -> Result<Span> {
        let stored_rate = recording.rate();
        let rate = self.audio.rate;
        let len = recording.len();
        let Segment { start, duration } = segment.unwrap_or(Segment { start: 0.0, duration: None });
        let first = samples_in(start, stored_rate);
        if first >= len {
            let end = len as f64 / f64::from(stored_rate);
            bail!(Damaged, "the segment starts at {start} seconds, and the audio ends at {end:.3}");
        }
        let samples = |rate| duration.map_or(u64::MAX, |duration| samples_in(duration, rate).max(1));
        let stored = first..first + samples(stored_rate).min(len - first);
        Ok(Span { stored, len: samples(rate).min(resampled_len(len - first, stored_rate, rate)) })
    }

    /// Decodes the range `part` of the span, at the batch's sample rate.
    fn waveform(&self, recording: Recording, span: &Span, part: Range<u64>, stage: Stage) -> Result<Clip> {
        let resampler = self.resampler(recording.rate())?;
        let Range { start: first, end } = span.stored;
        let needed = resampler.as_ref().map_or(part.clone(), |resampler| resampler.needed(&part, end - first));
        let longer = (part.end - part.start).max(needed.end - needed.start);
        check_size(longer, if self.audio.mono { 1 } else { recording.channels() })?;
        let mut channels = recording.read(first + needed.start..first + needed.end, self.audio.mono)?;
        if let Some(resampler) = resampler {
            for channel in &mut channels {
                *channel = resampler.apply(channel, needed.start, &part)?;
            }
        }
        Clip::of_channels(channels, stage)
    }

    /// None if the file already has the batch's sample rate.
    fn resampler(&self, from: u32) -> Result<Option<Arc<Resampler>>> {
        let make = || Ok(Arc::new(Resampler::new(from, self.audio.rate)));
        match from == self.audio.rate {
            true => Ok(None),
            false if is_cacheable(from, self.audio.rate) => self.resamplers.get_or_make(from, make).map(Some),
            false => make().map(Some),
        }
    }

    fn finished(&self, mut waveform: Clip) -> Result<Clip> {
        if let Some(extractor) = &self.extractor {
            return extractor.apply(waveform, &self.audio);
        }
        if self.audio.normalize {
            waveform.normalize();
        }
        Ok(waveform)
    }

    fn path_key(&self, cell: &Cell) -> Option<u64> {
        Some(self.key(cell, (cell.root.location(), cell.path()?)))
    }

    /// A cache key that changes with the file's contents. None if the clip should not be cached.
    fn content_key(&self, input: &Input, cell: &Cell) -> Option<u64> {
        self.cache.is_in_use().then_some(())?;
        match input.in_memory() {
            Some(bytes) => (self.reads_whole_files || bytes.len() <= MAX_HASHED_BYTES).then(|| self.key(cell, bytes)),
            None => Some(self.key(cell, input.version?)),
        }
    }

    fn key(&self, cell: &Cell, file: impl Hash) -> u64 {
        let segment = cell.segment().map(|segment| (segment.start.to_bits(), segment.duration.map(f64::to_bits)));
        ClipCache::key(&("audio", self.audio.cache_options(), segment, file))
    }
}

fn checked_segment(cell: &Cell) -> Result<Option<Segment>> {
    if cell.is_null() {
        bail!(Value, "expected audio, found a null: Audio(damaged='mask') gives zeros and a mask");
    }
    cell.segment().map(Segment::checked).transpose()
}

fn check_size(samples: u64, channels: usize) -> Result<()> {
    match samples.saturating_mul(channels as u64) {
        ..=MAX_SAMPLES => Ok(()),
        all => bail!(Limit, "the clip has {all} samples, and the limit is 2^28: Audio(seconds=30) crops it"),
    }
}

//! A decoded clip, as it is cached and written into a batch.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{Float32Type, UInt64Type};
use arrow_array::{ArrayRef, Float32Array, ListArray, RecordBatch, UInt64Array};
use arrow_schema::Field;

use crate::decode::Cached;
use crate::error::Result;
use crate::memory::{Block, check_available, typed, typed_mut};

/// The epsilon of wav2vec2, which avoids a division by zero on silence.
const MIN_VARIANCE: f64 = 1e-7;

/// A waveform or its features.
pub struct Clip {
    /// `rows` of equal length, concatenated: the channels, or Whisper's bands. Kaldi's frames are all in one row.
    pub(super) values: Floats,
    pub(super) rows: usize,
    /// The number of samples or frames, without padding.
    pub(super) len: usize,
    /// The value that pads each row in its slot.
    pub(super) fill: f32,
    pub(super) stage: Stage,
}

pub(super) enum Floats {
    Transient(Vec<f32>),
    LongLived(Block),
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        match self {
            Self::Transient(values) => values,
            Self::LongLived(block) => typed(block),
        }
    }
}

impl DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        match self {
            Self::Transient(values) => values,
            Self::LongLived(block) => typed_mut(block),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Ready for a batch.
    Whole,
    /// Ready for a batch, and cropped to `seconds`.
    Cropped,
    /// A waveform from which each epoch takes a random crop.
    Uncropped,
}

impl Clip {
    pub(super) fn of_channels(mut channels: Vec<Vec<f32>>, stage: Stage) -> Result<Self> {
        let rows = channels.len();
        let len = channels[0].len();
        if rows > 1 {
            check_available(rows * len * size_of::<f32>())?;
        }
        let values = Floats::Transient(if rows == 1 { channels.remove(0) } else { channels.concat() });
        Ok(Self { values, rows, len, fill: 0.0, stage })
    }

    /// Copies the clip for the cache, so that its scratch memory is reused with no page fault.
    pub(super) fn long_lived(self) -> Result<Self> {
        let mut block = Block::lasting(size_of_val(&*self.values))?;
        typed_mut(&mut block).copy_from_slice(&self.values);
        Ok(Self { values: Floats::LongLived(block), ..self })
    }

    /// Copies a range of a waveform's samples.
    pub(super) fn cropped(&self, part: Range<u64>) -> Result<Self> {
        check_available(self.rows * (part.end - part.start) as usize * size_of::<f32>())?;
        let channels =
            self.values.chunks_exact(self.len).map(|all| all[part.start as usize..part.end as usize].to_vec());
        Self::of_channels(channels.collect(), Stage::Cropped)
    }

    /// Normalises a waveform to zero mean and unit variance, over all its channels.
    pub(super) fn normalize(&mut self) {
        standardize(&mut self.values, MIN_VARIANCE);
    }

    /// Sets every value of a slot whose rows have that `width`.
    pub(super) fn write(&self, slot: &mut [f32], width: usize) {
        let stored = self.values.len() / self.rows;
        let (own, other_channels) = slot.split_at_mut(self.rows * width);
        for (number, row) in own.chunks_exact_mut(width).enumerate() {
            row[..stored].copy_from_slice(&self.values[number * stored..][..stored]);
            row[stored..].fill(self.fill);
        }
        other_channels.fill(0.0);
    }
}

/// Subtracts the mean, and divides by `sqrt(variance + epsilon)`.
pub(super) fn standardize(values: &mut [f32], epsilon: f64) {
    let mean = mean_of(values, f64::from);
    let variance = mean_of(values, |value| (f64::from(value) - mean) * (f64::from(value) - mean));
    let scale = (variance + epsilon).sqrt().recip() as f32;
    values.iter_mut().for_each(|value| *value = (*value - mean as f32) * scale);
}

/// The mean of `term`. It uses several accumulators, so that the loop is vectorised.
pub(super) fn mean_of(values: &[f32], term: impl Fn(f32) -> f64) -> f64 {
    let (blocks, rest) = values.as_chunks::<8>();
    let mut sums = [0.0; 8];
    for block in blocks {
        for lane in 0..8 {
            sums[lane] += term(block[lane]);
        }
    }
    sums.into_iter().chain(rest.iter().map(|&value| term(value))).sum::<f64>() / values.len() as f64
}

impl Cached for Clip {
    fn bytes(&self) -> usize {
        match &self.values {
            Floats::Transient(values) => values.capacity() * size_of::<f32>(),
            Floats::LongLived(block) => block.footprint(),
        }
    }

    fn to_record(&self) -> Result<RecordBatch> {
        let list = |values: ArrayRef| -> ArrayRef {
            let item = Arc::new(Field::new_list_field(values.data_type().clone(), false));
            Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([values.len()]), values, None))
        };
        check_available(2 * self.bytes())?;
        let header = vec![self.rows as u64, self.len as u64, self.fill.to_bits().into(), self.stage as u64];
        let header = list(Arc::new(UInt64Array::from(header)));
        let values = list(Arc::new(Float32Array::from(self.values.to_vec())));
        Ok(RecordBatch::try_from_iter([("header", header), ("values", values)])?)
    }

    fn from_record(record: &RecordBatch) -> Option<Self> {
        let items = |column: usize| Some(record.columns().get(column)?.as_list_opt::<i32>()?.values());
        let [rows, len, fill, stage] = items(0)?.as_primitive_opt::<UInt64Type>()?.values()[..] else { return None };
        Some(Self {
            values: Floats::Transient(items(1)?.as_primitive_opt::<Float32Type>()?.values().to_vec()),
            rows: rows as usize,
            len: len as usize,
            fill: f32::from_bits(fill as u32),
            stage: *[Stage::Whole, Stage::Cropped, Stage::Uncropped].get(stage as usize)?,
        })
    }
}

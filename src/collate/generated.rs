//! The arrays that describe a batch's rows: anchors, segments, positions and which rows are real.

use super::rows::Rows;
use crate::error::Result;
use crate::layout::{Generated, Pick};
use crate::memory::{Block, typed_mut};
use crate::tensor::{DType, Tensor};

/// The slots from `real` on are repeats that pad the batch.
pub(super) fn generate(what: Generated, rows: &Rows, real: usize) -> Result<Tensor> {
    match what {
        Generated::WindowStatistic => unreachable!("scaling the windows makes it"),
        Generated::Anchor => per_pick(rows, |pick| i64::from(pick.start) + i64::from(pick.len)),
        Generated::SegmentLengths => per_pick(rows, |pick| pick.len.into()),
        Generated::RowIndex => per_pick(rows, |pick| (rows.dataset.position)(pick.row) as i64),
        Generated::RowIndexMask => per_pick(rows, |_| 1)?.cast(DType::Bool),
        Generated::RowMask => Tensor::new([rows.slots], &(0..rows.slots).map(|slot| slot < real).collect::<Vec<_>>()),
        Generated::SegmentIds => per_position(rows, |segment, ids| ids.fill(segment as i64 + 1)),
        Generated::PositionIds => per_position(rows, |_, ids| ids.iter_mut().zip(0..).for_each(|(id, at)| *id = at)),
    }
}

/// `[B]`, or `[B, S]` for packs.
fn per_pick(rows: &Rows, value: impl Fn(&Pick) -> i64) -> Result<Tensor> {
    let shape: Vec<_> = [rows.slots].into_iter().chain(rows.segments).collect();
    per_slot(rows, shape, |picks, values| {
        values.iter_mut().zip(picks).for_each(|(slot, pick)| *slot = value(pick));
        picks.len()
    })
}

/// `[B, length]`, written a segment at a time.
fn per_position(rows: &Rows, write: impl Fn(usize, &mut [i64])) -> Result<Tensor> {
    let length = rows.layout.pack().expect("segments belong to packs").length;
    per_slot(rows, vec![rows.slots, length], |picks, values| {
        let mut at = 0;
        for (segment, pick) in picks.iter().enumerate() {
            write(segment, &mut values[at..][..pick.len as usize]);
            at += pick.len as usize;
        }
        at
    })
}

/// `write` returns how many values of a slot it wrote. The rest are set to 0.
fn per_slot(rows: &Rows, shape: Vec<usize>, write: impl Fn(&[Pick], &mut [i64]) -> usize) -> Result<Tensor> {
    let width: usize = shape[1..].iter().product();
    let mut block = Block::recycled(rows.slots * width * size_of::<i64>())?;
    for (picks, values) in
        rows.picks.chunk_by(|a, b| a.slot == b.slot).zip(typed_mut(&mut block).chunks_exact_mut(width))
    {
        let written = write(picks, values);
        values[written..].fill(0);
    }
    Tensor::from_block(DType::Int64, shape, block)
}

//! Stretches of an episode around each step that is drawn.

use std::ops::Range;

use super::record::{Field, Record};
use super::ring::Ring;
use super::values::before_slot;
use crate::collate::{EDGE_COPY, fill, fill_from_edges};
use crate::column::Names;
use crate::error::{Result, bail, error};
use crate::layout::{Fill, Offsets, Pad, Padding, Sample, Windows, nearest};
use crate::tensor::{Scalar, Tensor};

/// One field at some offsets from each drawn step.
pub(super) struct Window {
    pub field: usize,
    /// Its path in the batch.
    pub names: Names,
    pub pad: Pad,
    offsets: Offsets,
    mask_nan: bool,
    /// One element of the fill, unless that is the nearest real value.
    fill: Option<[u8; 8]>,
}

impl Window {
    /// A window for each field under each span.
    pub fn resolve(record: &Record, windows: &Windows, padding: &Padding) -> Result<Vec<Self>> {
        check_options(windows)?;
        let mut known = record.paths();
        windows.keep.iter().try_for_each(|path| path.resolve(&known, "keep").map(drop))?;
        let mut spanned = Vec::new();
        for span in &windows.spans {
            let depth = span.path.resolve(&known, "windows")?.len();
            for field in record.find(&span.path, "windows")? {
                let own = &record.fields[field].names;
                let renamed = span.name.as_ref().map(|name| [std::slice::from_ref(name), &own[depth..]].concat());
                spanned.push((field, renamed.unwrap_or_else(|| own.clone()), &span.offsets));
            }
        }
        known.extend(spanned.iter().flat_map(|(_, names, _)| (1..=names.len()).map(|len| names[..len].to_vec())));
        let (pads, rest) = padding.resolve(&known)?;
        let window = |(field, names, offsets): (usize, Names, &Offsets)| {
            let source = &record.fields[field];
            let named = nearest(&pads, &names).or_else(|| nearest(&pads, &source.names));
            let pad = named.map_or(rest, |(_, pad)| pad).clone();
            if let Some(option) = pad.size_option(0..usize::MAX).or(pad.jagged.then_some("jagged")) {
                let misfit = error!(Value, "Pad's {option} does not go with a window, whose offsets set its length");
                return Err(source.blame(misfit));
            }
            let fill = match pad.fill {
                Fill::Edge => None,
                Fill::Number(number) => Some(number.to_bytes(source.dtype).map_err(|_| {
                    source.blame(error!(Value, "Pad's fill must fit {}, and is {number}", source.dtype))
                })?),
            };
            let mask_nan = pad.mask_nan.unwrap_or(windows.horizon.is_some());
            Ok(Self { field, names, pad, offsets: offsets.clone(), mask_nan, fill })
        };
        spanned.into_iter().map(window).collect()
    }

    pub fn looks_back(&self) -> bool {
        self.offsets.runs.iter().any(|run| run.start < 0)
    }

    /// The bytes that one row of a batch takes while it is made.
    pub fn row_bytes(&self, record: &Record) -> usize {
        self.offsets.len.saturating_mul(record.fields[self.field].width.saturating_add(size_of::<i64>()))
    }

    /// The values around each of `anchors`, their mask, and how many of them lie within the episode.
    pub fn cut(&self, record: &Record, ring: &Ring, anchors: &[i64]) -> Result<[Tensor; 3]> {
        let (field, steps) = (&record.fields[self.field], self.offsets.len);
        let (slots, mut mask) = self.locate(ring, field, anchors);
        let lengths: Vec<_> =
            mask.chunks(steps).map(|row| row.iter().filter(|&&flag| flag == 1).count() as i64).collect();
        let mut values = ring.gather(record, field, &slots)?;
        let shape = [&[anchors.len(), steps], &field.shape[..]].concat();
        if self.mask_nan {
            mask = without_nan(field, &values, &mask);
        }
        if !values.is_empty() {
            let flag_width = values.len() / mask.len();
            match &self.fill {
                None if self.mask_nan => {
                    let missing = values.chunks_exact_mut(flag_width).zip(&mask).filter(|(_, flag)| **flag == 0);
                    missing.for_each(|(value, _)| value.fill(0));
                    fill_from_edges(&mut values, &mut mask, steps, field.width / flag_width);
                }
                None => {}
                Some(element) => {
                    let missing = values.chunks_exact_mut(flag_width).zip(&mask).filter(|(_, flag)| **flag != 1);
                    missing.for_each(|(cell, _)| fill(cell, &element[..field.dtype.width()]));
                }
            }
        }
        let mask: Vec<_> = mask.into_iter().map(|flag| flag == 1).collect();
        Ok([
            Tensor::from_block(field.dtype, shape.clone(), values)?,
            Tensor::new(if self.mask_nan { &shape[..] } else { &shape[..2] }, &mask)?,
            Tensor::new([anchors.len()], &lengths)?,
        ])
    }

    /// The slot at each offset of each anchor and a flag of 1, or the episode's nearest live step and [`EDGE_COPY`].
    fn locate(&self, ring: &Ring, field: &Field, anchors: &[i64]) -> (Vec<i64>, Vec<u8>) {
        let reach = self.offsets.runs.iter().fold(0..1, |all, run| all.start.min(run.start)..all.end.max(run.end));
        let cells = anchors.len() * self.offsets.len;
        let (mut slots, mut flags, mut line) = (Vec::with_capacity(cells), Vec::with_capacity(cells), Vec::new());
        for &anchor in anchors {
            line.clear();
            line.extend(ring.history.before(anchor as usize).take(-reach.start as usize).map(|slot| slot as i64));
            if field.next_of.is_some() {
                line.push(before_slot(line.last().copied().unwrap_or(anchor)));
            }
            line.reverse();
            let first = -(line.len() as i64);
            line.extend(ring.history.onward(anchor as usize).take(reach.end as usize).map(|slot| slot as i64));
            for offset in self.offsets.runs.iter().flat_map(Range::clone) {
                let nearest = (offset - first).clamp(0, line.len() as i64 - 1);
                slots.push(line[nearest as usize]);
                flags.push(if nearest == offset - first { 1 } else { EDGE_COPY });
            }
        }
        (slots, flags)
    }
}

fn check_options(windows: &Windows) -> Result<()> {
    windows.check()?;
    let anchors = &windows.anchors;
    let unsuited = [
        ("sample", !matches!(anchors.sample, Sample::All | Sample::Random)),
        ("count", anchors.count != 1),
        ("stride", anchors.stride != 1),
        ("holdout", anchors.holdout != 0),
        ("time_axis", windows.time_axes.iter().any(|(_, axis)| *axis != 0)),
    ];
    match unsuited.into_iter().find(|(_, is_set)| *is_set) {
        Some((option, _)) => {
            bail!(Value, "Windows' {option} does not go with a replay buffer, which draws its own anchors")
        }
        None => Ok(()),
    }
}

/// A flag for each element of `values`: its step's, or 0 for NaN.
fn without_nan(field: &Field, values: &[u8], step_flags: &[u8]) -> Vec<u8> {
    let dtype = field.dtype;
    let flags = step_flags.iter().flat_map(|&flag| std::iter::repeat_n(flag, field.width / dtype.width()));
    let is_nan = |element| matches!(Scalar::load(dtype, element), Scalar::Float(float) if float.is_nan());
    values
        .chunks_exact(dtype.width())
        .zip(flags)
        .map(|(element, flag)| if is_nan(element) { 0 } else { flag })
        .collect()
}

//! Windows of an episode around each sampled step.

use super::record::{Record, RecordField};
use super::ring::{Ring, before_slot};
use crate::collate::{EDGE_COPY, fill, fill_from_edges};
use crate::column::{Names, with_parents};
use crate::error::{Result, bail};
use crate::layout::{FillRule, Offsets, Pad, Padding, Sample, Windows, nearest, path_in_batch, spanned_columns};
use crate::tensor::{Scalar, Tensor};

/// One field at some offsets from each sampled step.
pub(super) struct FieldWindow {
    pub field: usize,
    /// The window's path in the batch.
    pub names: Names,
    pub pad: Pad,
    offsets: Offsets,
    mask_nan: bool,
    missing: FillRule,
}

/// An index into the arrays that [`FieldWindow::gather_window`] returns.
#[derive(Clone, Copy)]
pub(super) enum WindowArray {
    Values,
    Mask,
    Lengths,
}

impl FieldWindow {
    /// A window for each field under each span.
    pub fn resolve(record: &Record, windows: &Windows, padding: &Padding) -> Result<Vec<Self>> {
        check_options(windows)?;
        let mut known = record.paths();
        for path in &windows.keep {
            path.expand(&known, "keep")?;
        }
        let mut spanned = Vec::new();
        for span in &windows.spans {
            for (column, key) in spanned_columns(span, &known)? {
                for field in record.fields_below(&column) {
                    spanned.push((field, path_in_batch(&record.fields[field].names, &column, key.as_ref()), span));
                }
            }
        }
        known.extend(with_parents(spanned.iter().map(|(_, names, _)| names)));
        let (pads, rest) = padding.resolve(&known)?;
        let mut resolved = Vec::new();
        for (field, names, span) in spanned {
            let source = &record.fields[field];
            let named = nearest(&pads, &names).or_else(|| nearest(&pads, &source.names));
            let pad = named.map_or(rest, |(_, pad)| pad).clone();
            pad.check_for_window(0..usize::MAX).map_err(|error| source.annotate(error))?;
            let missing = pad.fill.in_dtype(source.dtype).map_err(|error| source.annotate(error))?;
            let mask_nan = pad.mask_nan.unwrap_or(windows.horizon.is_some());
            resolved.push(Self { field, names, pad, offsets: span.offsets.clone(), mask_nan, missing });
        }
        Ok(resolved)
    }

    /// Whether the window replaces its field in the batch.
    pub fn replaces_field(&self, record: &Record) -> bool {
        self.names == record.fields[self.field].names
    }

    /// The memory needed to build one row of a batch.
    pub fn row_bytes(&self, record: &Record) -> usize {
        self.offsets.len.saturating_mul(record.fields[self.field].width.saturating_add(size_of::<i64>()))
    }

    /// The values around each of `anchors`, their mask, and how many of them are within the episode.
    pub fn gather_window(&self, record: &Record, ring: &Ring, anchors: &[i64]) -> Result<[Tensor; 3]> {
        let field = &record.fields[self.field];
        let steps = self.offsets.len;
        let (slots, mut mask) = self.locate(ring, field, anchors);
        let lengths: Vec<_> =
            mask.chunks(steps).map(|row| row.iter().filter(|&&flag| flag == 1).count() as i64).collect();
        let mut values = ring.gather(record, field, &slots)?;
        let shape = [&[anchors.len(), steps], &field.shape[..]].concat();
        if self.mask_nan {
            mask = without_nan(field, &values, &mask);
        }
        if !values.is_empty() {
            self.fill_missing(field, &mut values, &mut mask);
        }
        let mask: Vec<_> = mask.into_iter().map(|flag| flag == 1).collect();
        Ok([
            Tensor::from_block(field.dtype, shape.clone(), values)?,
            Tensor::new(if self.mask_nan { &shape[..] } else { &shape[..2] }, &mask)?,
            Tensor::new([anchors.len()], &lengths)?,
        ])
    }

    /// For each offset of each anchor: its slot and the flag 1, or the episode's nearest stored step and [`EDGE_COPY`].
    fn locate(&self, ring: &Ring, field: &RecordField, anchors: &[i64]) -> (Vec<i64>, Vec<u8>) {
        let (past, future) = self.offsets.reach();
        let slot_count = anchors.len() * self.offsets.len;
        let mut slots = Vec::with_capacity(slot_count);
        let mut flags = Vec::with_capacity(slot_count);
        // The slots of the episode that the window can reach, in time order.
        let mut series = Vec::new();
        for &anchor in anchors {
            series.clear();
            series.extend(ring.history.before(anchor as usize).take(past).map(|slot| slot as i64));
            if field.follows.is_some() {
                series.push(before_slot(series.last().copied().unwrap_or(anchor)));
            }
            series.reverse();
            let position = series.len();
            series.extend(ring.history.onward(anchor as usize).take(future.max(1)).map(|slot| slot as i64));
            self.offsets.for_each_part(position, series.len(), |part| {
                if part.real {
                    slots.extend_from_slice(&series[part.time_step..][..part.len]);
                } else {
                    slots.resize(slots.len() + part.len, series[part.time_step]);
                }
                flags.resize(slots.len(), if part.real { 1 } else { EDGE_COPY });
            });
        }
        (slots, flags)
    }

    fn fill_missing(&self, field: &RecordField, values: &mut [u8], mask: &mut [u8]) {
        let flag_width = values.len() / mask.len();
        let flagged = values.chunks_exact_mut(flag_width).zip(&*mask);
        if let FillRule::Fill(element) = self.missing {
            flagged.filter(|(_, flag)| **flag != 1).for_each(|(value, _)| fill(value, &element[..field.dtype.width()]));
        } else if self.mask_nan {
            // Edge values are already copied, so only NaN leaves gaps.
            flagged.filter(|(_, flag)| **flag == 0).for_each(|(value, _)| value.fill(0));
            fill_from_edges(values, mask, self.offsets.len, field.width / flag_width);
        }
    }
}

fn check_options(windows: &Windows) -> Result<()> {
    windows.check()?;
    if windows.scale.is_some() {
        bail!(
            Value,
            "a forecast's scale is an option of a loader, and a replay buffer does not apply it: leave it out"
        );
    }
    let anchors = &windows.anchors;
    let unsupported = [
        ("sample", !matches!(anchors.sample, Sample::All | Sample::Random)),
        ("count", anchors.count != 1),
        ("stride", anchors.stride != 1),
        ("holdout", anchors.holdout != 0),
        ("time_axis", windows.time_axes.iter().any(|(_, axis)| *axis != 0)),
    ];
    match unsupported.into_iter().find(|(_, is_set)| *is_set) {
        Some((option, _)) => {
            bail!(Value, "Windows' {option} cannot be used with a replay buffer, which samples its own anchors")
        }
        None => Ok(()),
    }
}

/// A flag for each element of `values`: its step's flag, or 0 for NaN.
fn without_nan(field: &RecordField, values: &[u8], step_flags: &[u8]) -> Vec<u8> {
    let dtype = field.dtype;
    let flags = step_flags.iter().flat_map(|&flag| std::iter::repeat_n(flag, field.width / dtype.width()));
    let is_nan = |element| matches!(Scalar::load(dtype, element), Scalar::Float(float) if float.is_nan());
    values
        .chunks_exact(dtype.width())
        .zip(flags)
        .map(|(element, flag)| if is_nan(element) { 0 } else { flag })
        .collect()
}

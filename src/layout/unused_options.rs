//! Rejects a `Pad` that applies to no column, and warns about options that have no effect.

use super::{Column, Form, Layout, Pad, Rule, Sample};
use crate::error::{Result, bail};
use crate::warning::{Warning, WarningKind};

impl Layout {
    /// `rest` is the `Pad` for all lists.
    pub(super) fn check_pad_applies(&self, rest: &Pad) -> Result<()> {
        let dims = |column: &Column| self.readings[column.reading].leaf.dims();
        let is_filled = |column: &Column| !column.rules.is_empty() && self.outputs[column.output].dtype().is_some();
        if rest.has_fill && !self.columns.iter().any(is_filled) {
            let numbers = self.columns.iter().filter(|column| self.outputs[column.output].dtype().is_some());
            let floats = numbers
                .clone()
                .find(|column| self.outputs[column.output].dtype().is_some_and(|dtype| dtype.is_float()));
            let example =
                floats.into_iter().chain(numbers).next().map_or("<column>".into(), |column| self.path_of(column));
            bail!(
                Value,
                "Pad's fill is for lists of varying length, and the batch has none: leave it out, or name a column whose nulls it fills, as in pad={{'{example}': Pad(fill=...)}}"
            );
        }
        if let Some(name) = rest.mask_name.as_ref().filter(|_| self.row_columns.is_none())
            && !self.outputs.iter().any(|output| output.path.last() == Some(name))
            && let Some(decoded) = self.decoded().find(|decoded| decoded.decoder.outputs.has_own_mask())
        {
            bail!(
                Value,
                "Pad's mask is for lists of varying length unless it names a column, as in pad={{'{}': Pad(mask='{name}')}}",
                decoded.name
            );
        }
        let Some(option) = rest.size_option(0..usize::MAX) else { return Ok(()) };
        let is_sized = |column: &Column| {
            let mut axes = column.rules.iter().zip(dims(column));
            axes.any(|(rule, size)| size.is_none() && matches!(rule, Rule::Pad(_) | Rule::Jagged(_)))
        };
        let already_fits = |column: &Column| match dims(column).first() {
            _ if column.time_axis().is_some() => false,
            Some(&Some(size)) => rest.axis(0).width(size) == size && size <= rest.axis(0).cut,
            _ => true,
        };
        match self.columns.iter().find(|column| !already_fits(column)) {
            Some(column) if !self.columns.iter().any(is_sized) => bail!(
                Value,
                "Pad's {option} is for lists of varying length, and '{}' has a fixed length: leave it out",
                self.path_of(column)
            ),
            _ => Ok(()),
        }
    }

    /// A warning about an option that does not change the batches.
    pub(super) fn unused_option(&self) -> Option<Warning> {
        match &self.form {
            Form::Buckets(_) => {
                let (column, axis) = self.bucketed().next().filter(|_| self.also_measured.is_empty())?;
                let cause = format!("bucket saves no padding, since every row is padded to length={}", axis.length?);
                Some(
                    Warning::new(WarningKind::Options, cause, "Pad's max_length only truncates")
                        .in_column(self.path_of(column)),
                )
            }
            Form::Windows(windows) if windows.anchors.sample == Sample::Next && windows.anchors.stride != 1 => {
                let stride = windows.anchors.stride;
                let cause =
                    format!("Windows' stride={stride} has no effect under sample='next', which takes one anchor");
                Some(Warning::new(WarningKind::Options, cause, "leave it out"))
            }
            _ => None,
        }
    }

    fn path_of(&self, column: &Column) -> String {
        self.outputs[column.output].path.join(".")
    }
}

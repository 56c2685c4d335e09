//! Declares the arrays of a forecast whose windows are scaled by their own past.

use serde::{Deserialize, Serialize};

use super::cast::Casts;
use super::sources::{ColumnSource, nearest};
use super::{Form, Generated, Layout, Output, Role};
use crate::error::{Result, error};
use crate::spec::SpecType;
use crate::tensor::DType;

/// How [`crate::Windows::scale`] scales each window. A scale of 0 becomes 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WindowScale {
    /// Subtracts the mean, and divides by the standard deviation.
    Standard,
    /// Divides by the mean magnitude.
    Mean,
}

/// One leaf of a forecast's target. `past` and `future` are indices of columns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ScaledTarget {
    pub method: WindowScale,
    pub past: usize,
    pub future: usize,
    /// The index of its `_loc` among the outputs. Its `_scale` is the next.
    output: usize,
}

impl Layout {
    /// Marks the targets' columns as scaled, and adds their `_loc` and `_scale` as the first generated arrays.
    pub(super) fn add_window_scales(&mut self, sources: &[ColumnSource]) -> Result<()> {
        let Form::Windows(windows) = &self.form else { return Ok(()) };
        let Some(method) = windows.scale else { return Ok(()) };
        let is_target = |&column: &usize| sources[column].window.is_some_and(|(span, _)| span.is_target);
        let targets: Vec<usize> = (0..sources.len()).filter(is_target).collect();
        for (at, &past) in targets.iter().enumerate() {
            let same_leaf = |column: &&usize| sources[**column].leaf == sources[past].leaf;
            let Some(&future) = targets[at + 1..].iter().find(same_leaf) else { continue };
            let leaf = &self.readings[self.columns[past].reading].leaf;
            let dtype = match leaf.content {
                SpecType::Tensor(dtype) if !dtype.is_time() && self.columns[past].decoded.is_none() => dtype,
                other => {
                    let error = error!(
                        Type,
                        "a forecast's scale expects a target of numbers, found {other}; list it in known or observed"
                    );
                    return Err(error.in_column(leaf.path()));
                }
            };
            let fits_float32 = dtype == DType::Float32 || dtype.width() < 4;
            for column in [past, future] {
                self.columns[column].scaled_in = Some(if fits_float32 { DType::Float32 } else { DType::Float64 });
            }
            self.scaled_targets.push(ScaledTarget { method, past, future, output: self.outputs.len() });
            for suffix in ["loc", "scale"] {
                let values = &self.outputs[self.columns[past].output];
                let mut path = values.path.clone();
                path[0] = format!("{}_{suffix}", path[0].strip_prefix("past_").unwrap_or(&path[0]));
                let shape = values.shape[1..].to_vec();
                self.outputs.push(Output {
                    path,
                    content: SpecType::Tensor(DType::Float32),
                    shape,
                    role: Role::Values,
                });
                self.generated.push(Generated::WindowStatistic);
            }
        }
        Ok(())
    }

    /// Gives each `_loc` and `_scale` the dtype of its target, or `float32` if that is narrower.
    pub(super) fn cast_window_scales(&mut self, casts: &Casts) -> Result<()> {
        for target in &self.scaled_targets {
            let values = [target.past, target.future].map(|column| self.columns[column].output);
            let is_wide = self.outputs[values[0]].dtype() == Some(DType::Float64);
            for output in &mut self.outputs[target.output..][..2] {
                let named = nearest(&casts.columns, &output.path).map(|(_, dtype)| *dtype);
                let dtype = named.unwrap_or(if is_wide { DType::Float64 } else { DType::Float32 });
                output.content = SpecType::Tensor(casts.target(dtype, Some(dtype)));
            }
            for output in values.into_iter().chain(target.output..target.output + 2).map(|index| &self.outputs[index]) {
                if let Some(dtype) = output.dtype().filter(|dtype| !dtype.is_float()) {
                    let error =
                        error!(Type, "a scaled window has fractions, and would be cast to {dtype}: cast it to a float");
                    return Err(error.in_column(output.path.join(".")));
                }
            }
        }
        Ok(())
    }
}

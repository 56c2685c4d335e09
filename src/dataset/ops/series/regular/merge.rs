//! The rules for time steps that have the same time, and their arithmetic.

use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use arrow::compute::{cast, take};
use arrow::datatypes::{ArrowPrimitiveType, Float64Type, Int64Type, UInt64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, ArrowNativeTypeOp, Float64Array, PrimitiveArray, UInt64Array};
use arrow_schema::DataType;

use crate::error::{Error, Result, error};

/// How the time steps of a series that have the same time are handled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Duplicates {
    /// They are an error.
    Error,
    /// Keeps the first in file order, or the earliest if times are rounded.
    First,
    /// Keeps the last in file order, or the latest if times are rounded.
    Last,
    /// Sums numbers, also in vectors and structs, skipping nulls and NaN. Other values are taken from the first row.
    Sum,
    /// Like [`Self::Sum`], with the mean.
    Mean,
    /// Keeps each as a separate time step.
    Keep,
}

/// Parses the variant's name in lower case.
impl FromStr for Duplicates {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [Self::Error, Self::First, Self::Last, Self::Sum, Self::Mean, Self::Keep];
        let unknown = || error!(Value, "duplicates is one of {}, but found '{text}'", all.map(Self::name).join(", "));
        all.into_iter().find(|own| own.name() == text).ok_or_else(unknown)
    }
}

impl Duplicates {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::First => "first",
            Self::Last => "last",
            Self::Sum => "sum",
            Self::Mean => "mean",
            Self::Keep => "keep",
        }
    }

    /// The type of a merged numeric column, or none if merging picks one of the values.
    pub(super) fn merged_type(self, own: &DataType) -> Option<DataType> {
        match self {
            Self::Sum | Self::Mean if own.is_floating() => Some(own.clone()),
            Self::Sum if *own == DataType::UInt64 => Some(DataType::UInt64),
            Self::Sum if own.is_integer() => Some(DataType::Int64),
            Self::Sum | Self::Mean if own.is_numeric() => Some(DataType::Float64),
            _ => None,
        }
    }

    /// Picks one of `items` from each of `runs`.
    pub(super) fn pick(self, items: &ArrayRef, runs: &[Range<usize>]) -> Result<ArrayRef> {
        let chosen = runs.iter().map(|run| if self == Self::Last { run.end - 1 } else { run.start } as u64);
        Ok(take(items, &UInt64Array::from_iter_values(chosen), None)?)
    }

    /// The sum or the mean of each of `lanes`, in the type `to`. A lane is a row for errors, and indices of `items`.
    pub(super) fn merge<Lane: Iterator<Item = usize> + Clone>(
        self,
        items: &ArrayRef,
        lanes: impl Iterator<Item = (usize, Lane)>,
        to: &DataType,
    ) -> Result<ArrayRef> {
        match to {
            DataType::Int64 => return sums::<Int64Type>(&cast(items, to)?, lanes),
            DataType::UInt64 => return sums::<UInt64Type>(items, lanes),
            _ => {}
        }
        let floats = cast(items, &DataType::Float64)?;
        let floats = floats.as_primitive::<Float64Type>();
        let merged = |(_, lane): (usize, Lane)| {
            let valid = || lane.clone().filter(|&at| floats.is_valid(at)).map(|at| floats.value(at));
            let (count, sum) = valid()
                .filter(|value| !value.is_nan())
                .fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
            match self {
                _ if count == 0.0 => valid().next(),
                Self::Mean => Some(sum / count),
                _ => Some(sum),
            }
        };
        Ok(cast(&lanes.map(merged).collect::<Float64Array>(), to)?)
    }
}

fn sums<T: ArrowPrimitiveType>(
    items: &ArrayRef,
    lanes: impl Iterator<Item = (usize, impl Iterator<Item = usize>)>,
) -> Result<ArrayRef> {
    let items = items.as_primitive::<T>();
    let sums = lanes.map(|(row, lane)| {
        let mut values = lane.filter(|&at| items.is_valid(at)).map(|at| items.value(at));
        let sum = values.next().map(|first| values.try_fold(first, ArrowNativeTypeOp::add_checked)).transpose();
        sum.map_err(|_| {
            error!(Value, "the sum of the time steps at this time exceeds what {} can hold", T::DATA_TYPE)
                .at_row(row as u64)
        })
    });
    Ok(Arc::new(sums.collect::<Result<PrimitiveArray<T>>>()?))
}

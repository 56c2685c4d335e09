//! The count, range, mean and deviation of every numeric leaf, from one pass.

use arrow::compute::cast;
use arrow::datatypes::{ArrowPrimitiveType, Float64Type, Int64Type, UInt64Type};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Fields};

use super::Dataset;
use super::groups::DEFAULT_MEMORY;
use super::nested::{descend, leaf_paths};
use super::scan::{scan, steps};
use crate::column::{ColumnPath, Names, field_at, innermost, item_field, prune};
use crate::error::Result;
use crate::memory::Threads;
use crate::spec::tensor_shape;
use crate::tensor::{Element, Tensor};

/// What [`Dataset::stats`] finds in one numeric leaf. Each tensor has the leaf's fixed trailing dimensions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ColumnStats {
    /// The values that are neither null nor NaN, as `int64`.
    pub count: Tensor,
    /// The nulls, as `int64`. A null list of any length holds none.
    pub nulls: Tensor,
    /// The least value: `int64` or `uint64` for integers, else `float64`, with NaN where there is none.
    pub min: Tensor,
    /// The greatest value, in the dtype of `min`.
    pub max: Tensor,
    /// The mean, as `float64`.
    pub mean: Tensor,
    /// The standard deviation of the population, as `float64`.
    pub std: Tensor,
}

/// The values at one position of the trailing dimensions.
#[derive(Clone, Copy)]
struct Moments {
    count: u64,
    nulls: u64,
    mean: f64,
    /// The sum of squared distances from the mean.
    spread: f64,
    range: (f64, f64),
    /// The range of an integer column, which a float would round.
    whole_range: (i128, i128),
}

impl Moments {
    const NONE: Self = Self {
        count: 0,
        nulls: 0,
        mean: 0.0,
        spread: 0.0,
        range: (f64::NAN, f64::NAN),
        whole_range: (i128::MAX, i128::MIN),
    };

    /// The parallel update of Chan, Golub and LeVeque.
    fn add(&mut self, other: &Self) {
        self.nulls += other.nulls;
        if self.count == 0 {
            *self = Self { nulls: self.nulls, ..*other };
        } else if other.count > 0 {
            let (gap, weight) = (other.mean - self.mean, other.count as f64 / (self.count + other.count) as f64);
            self.spread += other.spread + gap * gap * self.count as f64 * weight;
            self.mean = if gap.is_finite() { self.mean + gap * weight } else { self.mean + other.mean };
            self.count += other.count;
            self.range = (self.range.0.min(other.range.0), self.range.1.max(other.range.1));
            self.whole_range =
                (self.whole_range.0.min(other.whole_range.0), self.whole_range.1.max(other.whole_range.1));
        }
    }

    /// The moments at each of `width` positions, which the values take in turn. It finds the mean first.
    fn of(values: &ArrayRef, width: usize) -> Result<Vec<Self>> {
        let mut all = vec![Self::NONE; width];
        let floats = cast(values, &DataType::Float64)?;
        let floats = || floats.as_primitive::<Float64Type>().iter().zip((0..width).cycle());
        for (value, at) in floats() {
            let own = &mut all[at];
            match value {
                None => own.nulls += 1,
                Some(value) if value.is_nan() => {}
                Some(value) => {
                    (own.count, own.mean, own.range) =
                        (own.count + 1, own.mean + value, (own.range.0.min(value), own.range.1.max(value)))
                }
            }
        }
        all.iter_mut().for_each(|own| own.mean = (own.mean / own.count as f64).max(own.range.0).min(own.range.1));
        for (value, at) in floats() {
            all[at].spread += value.filter(|value| !value.is_nan()).map_or(0.0, |value| (value - all[at].mean).powi(2));
        }
        match values.data_type() {
            DataType::UInt64 => widen_ranges::<UInt64Type>(values, &mut all),
            other if other.is_integer() => widen_ranges::<Int64Type>(&cast(values, &DataType::Int64)?, &mut all),
            _ => {}
        }
        Ok(all)
    }
}

fn widen_ranges<T: ArrowPrimitiveType<Native: Into<i128>>>(values: &ArrayRef, all: &mut [Moments]) {
    for (value, at) in values.as_primitive::<T>().iter().zip((0..all.len()).cycle()) {
        if let (Some(value), (least, most)) = (value.map(Into::into), all[at].whole_range) {
            all[at].whole_range = (least.min(value), most.max(value));
        }
    }
}

struct Leaf {
    path: Names,
    data_type: DataType,
    shape: Vec<usize>,
}

impl Leaf {
    fn new(fields: &Fields, path: Names) -> Result<Option<Self>> {
        let (mut shape, mut data_type) = (Vec::new(), &DataType::Null);
        for mut field in (1..=path.len()).filter_map(|end| field_at(fields, &path[..end])) {
            data_type = innermost(field.data_type());
            while let Some(item) = item_field(field.data_type()) {
                match *field.data_type() {
                    DataType::FixedSizeList(_, size) => {
                        let axes = tensor_shape(field)?.filter(|axes| axes.iter().product::<usize>() == size as usize);
                        shape.extend(axes.unwrap_or_else(|| vec![size as usize]));
                    }
                    _ => shape.clear(),
                }
                field = item;
            }
        }
        Ok(data_type.is_numeric().then(|| Self { path, data_type: data_type.clone(), shape }))
    }

    fn report(&self, all: &[Moments]) -> Result<ColumnStats> {
        fn tensor<T: Element>(shape: &[usize], all: &[Moments], pick: impl Fn(&Moments) -> T) -> Result<Tensor> {
            Tensor::new(shape, &all.iter().map(pick).collect::<Vec<_>>())
        }
        let shape = &self.shape[..];
        let end = |whole: fn(&Moments) -> i128, float: fn(&Moments) -> f64| match &self.data_type {
            other if !other.is_integer() || all.iter().any(|own| own.count == 0) => tensor(shape, all, float),
            DataType::UInt64 => tensor(shape, all, |own| whole(own) as u64),
            _ => tensor(shape, all, |own| whole(own) as i64),
        };
        Ok(ColumnStats {
            count: tensor(shape, all, |own| own.count as i64)?,
            nulls: tensor(shape, all, |own| own.nulls as i64)?,
            min: end(|own| own.whole_range.0, |own| own.range.0)?,
            max: end(|own| own.whole_range.1, |own| own.range.1)?,
            mean: tensor(shape, all, |own| if own.count == 0 { f64::NAN } else { own.mean })?,
            std: tensor(shape, all, |own| (own.spread / own.count as f64).sqrt())?,
        })
    }
}

impl Dataset {
    /// Reads every numeric leaf once, a step at a time. A mix counts each row of its parts once.
    pub fn stats(&self) -> Result<Vec<(ColumnPath, ColumnStats)>> {
        let fields = self.0.schema.fields();
        let leaves: Vec<Leaf> = leaf_paths(fields)
            .into_iter()
            .filter_map(|path| Leaf::new(fields, path).transpose())
            .collect::<Result<_>>()?;
        let mut totals: Vec<_> = leaves.iter().map(|leaf| vec![Moments::NONE; leaf.shape.iter().product()]).collect();
        Threads::shared().run(|| {
            let table = self.table_in_steps(DEFAULT_MEMORY)?;
            let wanted = prune(table.schema(), &leaves.iter().map(|leaf| leaf.path.clone()).collect::<Vec<_>>());
            let measure = |_, chunk: &RecordBatch| {
                let each =
                    |leaf: &Leaf| Moments::of(&descend(chunk, &leaf.path, &mut |_| {})?, leaf.shape.iter().product());
                leaves.iter().map(each).collect::<Result<Vec<_>>>()
            };
            let add = |found: Vec<Vec<Moments>>| {
                totals.iter_mut().flatten().zip(found.iter().flatten()).for_each(|(total, more)| total.add(more));
                Ok(())
            };
            scan(&*table, &wanted, &steps(&*table, &wanted), measure, add)
        })?;
        leaves.iter().zip(&totals).map(|(leaf, all)| Ok((leaf.path.clone().into(), leaf.report(all)?))).collect()
    }
}

//! Converts scaled numbers and codes back to their original values.

use super::Preparation;
use crate::column::{ColumnPath, Names, all_paths, field_at};
use crate::dataset::Dataset;
use crate::dataset::nested::leaf_paths;
use crate::dataset::node::Node;
use crate::dataset::operator::Operator;
use crate::dataset::ops::columns::LinearScale;
use crate::dataset::stats::NumericLeaf;
use crate::dataset::vocabulary::{Vocabulary, Word};
use crate::error::{Result, error};
use crate::tensor::{DType, Tensor};

/// The result of [`Preparation::invert`].
#[derive(Clone, Debug)]
pub enum Inverted {
    /// The numbers before they were scaled, as `float64` in the same shape.
    Numbers(Tensor),
    /// The value of each code, in row-major order. Reserved, unknown and hashed codes have none.
    Values(Vec<Option<Word>>),
}

/// How to invert one position of a column.
#[derive(Clone, Default, PartialEq)]
struct Undo<'a> {
    /// The centre and the factor of each scale, in the order applied.
    scales: Vec<[f64; 2]>,
    vocabulary: Option<&'a Vocabulary>,
}

impl Undo<'_> {
    fn unscaled(&self, value: f64) -> f64 {
        let undo = |scaled: f64, &[centre, factor]: &[f64; 2]| {
            centre + if factor == 0.0 { scaled * 0.0 } else { scaled / factor }
        };
        self.scales.iter().rev().fold(value, undo)
    }
}

impl Node {
    /// Whether the node recomputes the column at `path` from its old values, in a way that cannot be inverted.
    fn changes(&self, path: &Names) -> bool {
        match self {
            Self::Map(map) => map.reads.contains(path),
            Self::Compute(compute) => compute.reads(path),
            _ => false,
        }
    }
}

impl Dataset {
    /// Each scaled leaf, with all its scales combined into one.
    pub(in crate::dataset) fn scaled_leaves(&self) -> Vec<(Names, LinearScale)> {
        let scaled = |path: Names| {
            let undo = self.undo(&path).ok().filter(|all| all.iter().any(|own| !own.scales.is_empty()))?;
            let centres = undo.iter().map(|own| own.unscaled(0.0)).collect();
            let factors = undo.iter().map(|own| own.scales.iter().map(|[_, factor]| factor).product()).collect();
            Some((path, LinearScale { centres, factors }))
        };
        leaf_paths(self.info().schema.fields()).into_iter().filter_map(scaled).collect()
    }

    /// The inverse for each position of a leaf's fixed trailing dimensions.
    fn undo(&self, path: &Names) -> Result<Vec<Undo<'_>>> {
        let width = NumericLeaf::new(self.info().schema.fields(), path.clone())?.map_or(1, |leaf| leaf.width());
        let mut found = match (self.info().coding(path), self.node(), self.source_of(path)) {
            (Some(coding), ..) => vec![Undo { vocabulary: Some(coding.vocabulary()?), ..Undo::default() }],
            (_, Node::Concat(_) | Node::Mix(_), _) => self.undo_in_parts(path)?,
            (_, _, Some(source)) => self.input().undo(&source)?,
            (_, Node::Stack(stack), None) => {
                stack.columns.iter().map(|column| self.input().undo(column)).collect::<Result<Vec<_>>>()?.concat()
            }
            (_, Node::Scale(_) | Node::Declare(_) | Node::FillForward(_), None) => self.input().undo(path)?,
            (_, Node::Join(_), None) => self.inputs()[1].undo(path)?,
            (_, node, None) if node.changes(path) && self.input().has_undo(path) => {
                let error = error!(
                    Value,
                    "{} has changed it after it was scaled or encoded, and cannot be undone; put that step first",
                    node.describe()
                );
                return Err(error.in_column(path.join(".")));
            }
            _ => vec![Undo::default()],
        };
        found = found.into_iter().cycle().take(width).collect();
        let linear = match (self.node(), self.operator()) {
            (_, Operator::Scale(scaler)) => scaler.fitted_at(path)?,
            (Node::Label(label), _) => label.scaled.iter().find(|(own, _)| own == path).map(|(_, linear)| linear),
            _ => None,
        };
        let positions = linear.into_iter().flat_map(|linear| linear.centres.iter().zip(&linear.factors));
        found.iter_mut().zip(positions).for_each(|(undo, (&centre, &factor))| undo.scales.push([centre, factor]));
        Ok(found)
    }

    /// The inverse that the datasets of a `concat` or a `mix` share.
    fn undo_in_parts(&self, path: &Names) -> Result<Vec<Undo<'_>>> {
        let parts = self.parents().iter().filter(|part| field_at(part.info().schema.fields(), path).is_some());
        let mut all = parts.map(|part| part.undo(path)).collect::<Result<Vec<_>>>()?;
        all.dedup();
        if all.len() > 1 {
            let error = error!(Value, "the datasets of the {} were scaled separately", self.node().describe());
            return Err(error.in_column(path.join(".")));
        }
        Ok(all.pop().unwrap_or_else(|| vec![Undo::default()]))
    }

    fn has_undo(&self, path: &Names) -> bool {
        let is_changed = |undo: &Undo| !undo.scales.is_empty() || undo.vocabulary.is_some();
        self.undo(path).map_or(true, |all| all.iter().any(is_changed))
    }
}

impl Preparation {
    /// Undoes `scale`, or decodes a vocabulary, for values of a prepared column, such as a model's predictions.
    ///
    /// `values` may have any leading axes. In a vector of both numbers and codes, the codes are unchanged.
    pub fn invert(&self, column: impl Into<ColumnPath>, values: &Tensor) -> Result<Inverted> {
        let data = &self.0.whole;
        let path = column.into().resolve(&all_paths(data.info().schema.fields()), "invert")?;
        let reject = |error: crate::Error| Err(error.in_column(path.join(".")));
        let Some(leaf) = NumericLeaf::new(data.info().schema.fields(), path.clone())? else {
            return reject(error!(Type, "invert expects a column of numbers or codes"));
        };
        let undo = data.undo(&path)?;
        let shape = values.shape();
        let has_only_codes = undo.iter().all(|own| own.scales.is_empty()) && data.info().coding(&path).is_some();
        if !shape.ends_with(&leaf.shape) && shape.last() != Some(&leaf.width()) && leaf.width() != 1 && !has_only_codes
        {
            return reject(error!(Value, "expected values whose shape ends in {:?}, found {shape:?}", leaf.shape));
        }
        let floats = values.clone().cast(DType::Float64)?;
        let unscaled = |(&value, undo): (&f64, &Undo)| undo.unscaled(value);
        let numbers: Vec<f64> = floats.values::<f64>()?.iter().zip(undo.iter().cycle()).map(unscaled).collect();
        if undo.is_empty() || undo.iter().any(|own| own.vocabulary.is_none()) {
            return Ok(Inverted::Numbers(Tensor::new(shape, &numbers)?));
        }
        if let Some((value, _)) = numbers
            .iter()
            .zip(undo.iter().cycle())
            .find(|(value, undo)| undo.scales.is_empty() && value.fract().abs() > 0.0)
        {
            return reject(error!(Value, "expected codes, found {value}; take the argmax of scores first"));
        }
        let decode = |(code, undo): (&f64, &Undo)| {
            undo.vocabulary?.decode(Some(code.round()).filter(|own| !own.is_nan())? as i64).cloned()
        };
        Ok(Inverted::Values(numbers.iter().zip(undo.iter().cycle()).map(decode).collect()))
    }
}

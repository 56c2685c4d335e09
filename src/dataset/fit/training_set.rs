//! Finds the training set that corresponds to a dataset.

use super::Fitted;
use crate::dataset::memo::once;
use crate::dataset::node::Node;
use crate::dataset::operator::Operator;
use crate::dataset::ops::rows::Split;
use crate::dataset::ops::series::SplitTime;
use crate::dataset::{Dataset, concat};
use crate::error::Result;

impl Dataset {
    /// Whether all the rows are held out. Splitting such rows again does not give a training set.
    pub(in crate::dataset) fn is_held_out(&self) -> bool {
        match (self.node(), self.operator()) {
            (_, Operator::Scan(scanned)) => scanned.files.training_split().is_some(),
            (Node::Split(Split { part: 1.., .. }) | Node::SplitTime(SplitTime { part: 1.., .. }), _) => true,
            _ => self.parents().iter().all(Self::is_held_out),
        }
    }

    /// Whether the dataset comes from a part of a split, or from a named split of a folder.
    pub(super) fn is_part(&self) -> bool {
        match self.node() {
            Node::Scan(scan) => scan.options.split.is_some(),
            Node::Split(_) | Node::SplitTime(_) => true,
            _ => self.parents().iter().all(Self::is_part),
        }
    }

    /// Whether the dataset comes from a folder's split other than the training split.
    pub(in crate::dataset) fn is_of_held_out_files(&self) -> bool {
        self.sources().iter().all(|source| source.files.training_split().is_some())
    }

    /// The training rows after the same steps. A dataset with no split among its steps is its own training set.
    pub(in crate::dataset) fn training(&self, fitted: Fitted) -> Result<Self> {
        let other = once(&self.0.lazy.training[fitted as usize], || {
            Ok(Some(self.find_training(fitted)?).filter(|found| !found.is(self)))
        });
        let explain = |message: &str| format!("{message} (in the training set, which steps are fitted on)");
        Ok(other.map_err(|error| error.reworded(explain))?.as_ref().unwrap_or(self).clone())
    }

    fn find_training(&self, fitted: Fitted) -> Result<Self> {
        let mut inputs = self.inputs().to_vec();
        match (self.node(), self.operator()) {
            (Node::Scan(scan), Operator::Scan(scanned)) => {
                let Some(split) = scanned.files.training_split() else { return Ok(self.clone()) };
                let mut scan = scan.pinned(scanned);
                scan.options.split = Some(split);
                scan.copy_of = None;
                Self::new(scan, inputs)
            }
            // Row positions mean nothing in another part of a split.
            (Node::Split(_) | Node::SplitTime(_) | Node::Take(_), _) if self.input().is_held_out() => {
                self.input().training(fitted)
            }
            (Node::Split(_) | Node::SplitTime(_), _) if fitted == Fitted::Codes && self.input().is_part() => {
                self.input().training(fitted)
            }
            (Node::Split(split @ Split { part: 1.., .. }), _) => Self::new(Split { part: 0, ..split.clone() }, inputs),
            (Node::SplitTime(split @ SplitTime { part: 1.., .. }), _) => {
                Self::new(SplitTime { part: 0, ..split.clone() }, inputs)
            }
            (Node::Split(_) | Node::SplitTime(_) | Node::Robot(_), _) => Ok(self.clone()),
            (node, _) => {
                let parents =
                    self.parents().iter().map(|parent| parent.training(fitted)).collect::<Result<Vec<_>>>()?;
                if parents.iter().zip(self.parents()).all(|(training, own)| training.is(own)) {
                    return Ok(self.clone());
                }
                if !matches!(node, Node::Concat(_) | Node::Mix(_)) {
                    inputs[0] = parents[0].clone();
                    return if matches!(node, Node::Take(_)) {
                        Ok(inputs.remove(0))
                    } else {
                        Self::new(node.clone(), inputs)
                    };
                }
                // The parts of one split share one training set, which must count once.
                let mut distinct = Vec::new();
                let mut seen = Vec::new();
                for parent in parents {
                    let unmarked = if matches!(parent.node(), Node::Mark(_)) { parent.input() } else { &parent };
                    if !seen.contains(&unmarked.fingerprint()?) {
                        seen.push(unmarked.fingerprint()?);
                        distinct.push(parent);
                    }
                }
                concat(&distinct)
            }
        }
    }
}

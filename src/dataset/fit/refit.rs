//! Rebuilds the fitted steps before a split, so that they are fitted only on the rows that end up in its training set.

use std::collections::HashMap;
use std::sync::Arc;

use super::Fitted;
use super::lineage::{Training, Trim};
use crate::column::Names;
use crate::dataset::Dataset;
use crate::dataset::nested::{leaf_paths, outermost_list};
use crate::dataset::node::Node;
use crate::dataset::operator::Operator;
use crate::dataset::walks::json_hash;
use crate::error::{Result, error};

impl Node {
    fn fitted_paths(&self, with_codes: bool) -> Vec<&Names> {
        match self {
            Self::Scale(scale) => scale.fitted_paths().collect(),
            Self::Encode(encode) if with_codes => encode.fitted_paths().collect(),
            _ => Vec::new(),
        }
    }
}

impl Dataset {
    /// The `count` parts of a split, whose nodes `part` returns. The first is the training set, unless `self` is held
    /// out.
    pub(in crate::dataset) fn parts<N: Into<Node>>(
        &self,
        count: usize,
        part: impl Fn(usize) -> N,
    ) -> Result<Vec<Self>> {
        let whole = self.with_copies_merged()?;
        let first = whole.then(part(0))?;
        let fitted = Refit::new(&whole, &first, 0).of(&whole, &[])?;
        // A split's strata and keys come from the values before refitting.
        let reads_values = matches!(first.node(), Node::Split(split) if split.reads_values());
        let inputs = [fitted.clone()].into_iter().chain((reads_values && !fitted.is(&whole)).then_some(whole));
        let mut parts = vec![first.with_same_rows(part(0), inputs.clone().collect())?];
        for number in 1..count {
            let held_out = Self::new(part(number), inputs.clone().collect())?;
            // Let the other parts share the first part's lazily computed results.
            for (fitted, is_first) in [(Fitted::Numbers, !self.is_held_out()), (Fitted::Codes, !self.is_part())] {
                let _ = is_first.then(|| held_out.0.lazy.training[fitted as usize].set(Some(parts[0].clone())));
            }
            parts.push(held_out);
        }
        Ok(parts)
    }

    /// The same rows, with the steps fitted on all but the last `holdout` time steps of the lists at `paths`.
    pub(crate) fn fitted_before_last(&self, holdout: u32, paths: &[Names]) -> Result<Self> {
        let leaves = leaf_paths(self.info().schema.fields());
        let leaves = leaves.into_iter().filter(|leaf| paths.iter().any(|path| leaf.starts_with(path)));
        let (steps, lists): (Vec<Names>, Vec<Names>) = leaves.partition(|leaf| self.has_steps_at(leaf));
        let whole = self.with_copies_merged()?;
        let training = whole.then(Training { holdout: if steps.is_empty() { 0 } else { holdout } })?;
        let fitted = Refit::new(&whole, &training, holdout).of(&whole, &lists)?;
        // The original dataset, which users decode and test with, does not know of a loader's holdout.
        for (path, coding) in &fitted.info().vocabularies {
            self.info().coding(path).inspect(|own| coding.guard.share_with(&own.guard));
        }
        Ok(fitted)
    }

    /// Rejects scaling for windows or a preparation with one `holdout` after scaling with another.
    ///
    /// Each is fitted on the time steps that it leaves visible, so a model would be tested or served on a different
    /// scale.
    pub(crate) fn check_one_holdout(&self, holdout: u32) -> Result<()> {
        if let (Node::Scale(scale), Operator::Scale(scaler)) = (self.node(), self.operator())
            && let Some(path) = scale.fitted_paths().next()
        {
            scaler.holdout.check(&holdout, Fitted::Numbers, path)?;
        }
        self.parents().iter().try_for_each(|parent| parent.check_one_holdout(holdout))
    }

    /// Rejects testing on the last `steps` with codes that differ from those of a training loader that hid these steps.
    pub(crate) fn check_codes_before_last(&self, steps: u32, paths: &[Names]) -> Result<()> {
        if self.is_part() || !self.fits_codes() {
            return Ok(());
        }
        self.vocabulary()?;
        self.fitted_before_last(steps, paths)?.vocabulary().map(drop)
    }

    fn fits_codes(&self) -> bool {
        matches!(self.node(), Node::Encode(encode) if encode.fitted_paths().next().is_some())
            || self.parents().iter().any(Self::fits_codes)
    }

    /// The same nodes, with the copies of a step that was rebuilt for each part of a union merged, so that it is fitted
    /// once.
    fn with_copies_merged(&self) -> Result<Self> {
        let has_inputs =
            |data: &Self, inputs: &[Self]| data.inputs().iter().map(Self::id).eq(inputs.iter().map(Self::id));
        // The copies of a step share their `LazyRows`. A user-defined step has no JSON, and is never changed.
        let mut known = HashMap::<_, Vec<Self>>::new();
        self.fold(|node| matches!(node, Node::Scan(_) | Node::Robot(_)), &mut |data, inputs: Vec<Self>| {
            if inputs.is_empty() {
                return Ok(data.clone());
            }
            let copies = known.entry(Arc::as_ptr(&data.0.rows)).or_default();
            for copy in copies.iter() {
                if has_inputs(copy, &inputs) && json_hash(copy.node()).ok() == json_hash(data.node()).ok() {
                    return Ok(copy.clone());
                }
            }
            let made = if has_inputs(data, &inputs) {
                data.clone()
            } else {
                data.with_same_rows(data.node().clone(), inputs)?
            };
            copies.push(made.clone());
            Ok(made)
        })
    }

    /// Whether a leaf's values depend on the statistics that a `scale` fits.
    pub(crate) fn depends_on_scale(&self, path: &Names) -> bool {
        self.depends_on_fit(path, false, false)
    }

    /// Rejects this table for a join on the time of series that are split by time, if it is scaled by all of its rows.
    pub(in crate::dataset) fn check_unscaled_for_join_by_time(&self) -> Result<()> {
        let leaves = leaf_paths(self.info().schema.fields());
        let Some(leaf) = leaves.iter().find(|leaf| !self.is_part() && self.depends_on_scale(leaf)) else {
            return Ok(());
        };
        let error = error!(
            Value,
            "scale in the other dataset of a join by time would be fitted on the held-out times too; call scale after join"
        );
        Err(error.in_column(leaf.join(".")))
    }

    /// Whether a leaf's values, or with `lengths_only` the lengths of its lists, depend on a fitted step.
    fn depends_on_fit(&self, path: &Names, lengths_only: bool, with_codes: bool) -> bool {
        let may_change_lengths = matches!(self.operator(), Operator::Step(bound) if !bound.step.is_itemwise());
        let lengths_only = lengths_only && !(may_change_lengths && self.source_of(path).is_none());
        let depends =
            |from: &Names| self.parents().iter().any(|parent| parent.depends_on_fit(from, lengths_only, with_codes));
        !self.is_held_out()
            && ((!lengths_only && self.node().fitted_paths(with_codes).contains(&path))
                || self.made_from(path).iter().any(depends))
    }
}

struct Refit<'a> {
    /// The training set, over the steps before refitting.
    training: &'a Dataset,
    holdout: u32,
    /// See [`Fitted::Codes`].
    with_codes: bool,
    done: HashMap<usize, Dataset>,
}

impl<'a> Refit<'a> {
    fn new(whole: &Dataset, training: &'a Dataset, holdout: u32) -> Self {
        Self { training, holdout, with_codes: !whole.is_part(), done: HashMap::new() }
    }

    /// `lists` are the leaves of `data` that lose their last items to a holdout, although they are not series.
    fn of(&mut self, data: &Dataset, lists: &[Names]) -> Result<Dataset> {
        if data.is_held_out() {
            return Ok(data.clone());
        }
        if let Some(done) = self.done.get(&data.id()) {
            return Ok(done.clone());
        }
        let lists: Vec<Names> = lists.iter().flat_map(|leaf| data.made_from(leaf)).collect();
        let mut inputs = data.inputs().to_vec();
        for parent in &mut inputs[..data.parents().len()] {
            *parent = self.of(parent, &lists)?;
        }
        if !data.node().fitted_paths(self.with_codes).is_empty() {
            // The vocabulary of a group's key counts the rows before they are grouped.
            let counted = data.inputs().get(1).filter(|counted| data.descends_from(counted));
            let before = counted.unwrap_or(data.input());
            let after = self.of(before, &lists)?;
            let rows = vec![after.clone(), before.clone(), self.training.clone()];
            let mut training = Dataset::new(Training { holdout: 0 }, rows)?;
            if !lists.is_empty() {
                training = training.then(Trim { leaves: lists, items: self.holdout })?;
            }
            inputs = vec![inputs[0].clone(), if counted.is_some() { after } else { inputs[1].clone() }, training];
        }
        let is_same =
            inputs.len() == data.inputs().len() && inputs.iter().zip(data.inputs()).all(|(new, old)| new.is(old));
        let made = if is_same { data.clone() } else { data.with_same_rows(data.node().clone(), inputs)? };
        for path in data.deciding_paths().iter().filter(|_| !is_same) {
            let is_list = outermost_list(data.input().info().schema.fields(), path).is_some();
            if data.input().depends_on_fit(path, is_list, self.with_codes) {
                let error = error!(
                    Value,
                    "{} decides which rows are trained on, and reads what scale or a vocabulary fits on those rows; \
                     put it before that step, or split first",
                    data.node().describe()
                );
                return Err(error.in_column(path.join(".")));
            }
        }
        let holds_out_times = self.holdout > 0 || matches!(self.training.node(), Node::SplitTime(_));
        if holds_out_times && matches!(data.node(), Node::Join(join) if join.matches_times_of(self.training)) {
            data.inputs()[1].check_unscaled_for_join_by_time()?;
        }
        if let Node::WithTime(node) = data.node()
            && holds_out_times
            && !data.input().is_grouped()
        {
            let mut leaves = leaf_paths(data.input().info().schema.fields()).into_iter();
            let is_fitted = |leaf: &Names| {
                node.columns.iter().any(|list| leaf.starts_with(list))
                    && data.input().depends_on_fit(leaf, false, self.with_codes)
            };
            if let Some(leaf) = leaves.find(is_fitted) {
                let error = error!(
                    Value,
                    "scale or a vocabulary before with_time would be fitted on the held-out time steps too; call with_time first"
                );
                return Err(error.in_column(leaf.join(".")));
            }
        }
        self.done.insert(data.id(), made.clone());
        Ok(made)
    }
}

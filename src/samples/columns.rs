//! Turns samples into one Arrow array for each leaf, a level of nesting at a time.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::NullBufferBuilder;
use arrow::buffer::OffsetBuffer;
use arrow_array::{ArrayRef, FixedSizeListArray, LargeListArray};
use arrow_schema::Field;

use super::{SampleValue, values};
use crate::error::{Error, Result, error};
use crate::layout::check_batch_bytes;
use crate::spec::{ListAxis, check_depth, locate};
use crate::tree::Tree;
use crate::{DType, Tensor};

/// One leaf of all the samples, inside the lists above it.
#[derive(Clone)]
pub(super) struct Column {
    pub array: ArrayRef,
    /// None for strings, and where no sample has a value.
    pub dtype: Option<DType>,
    pub ndim: usize,
    pub has_nulls: bool,
    /// The error to give if no spec allows it: tensors differ along an axis other than their first.
    pub uneven: Option<Error>,
}

/// Consecutive slots of one level.
#[derive(Clone, Copy)]
pub(super) enum Run<'a> {
    /// A single slot, which is no tensor.
    One(&'a SampleValue),
    /// All the parts of a tensor that its first `axis` axes pick out.
    Parts { tensor: &'a Tensor, axis: usize },
}

impl<'a> Run<'a> {
    fn of(value: &'a SampleValue) -> Self {
        if let SampleValue::Tensor(tensor) = value { Self::Parts { tensor, axis: 0 } } else { Self::One(value) }
    }

    pub fn slots(self) -> usize {
        match self {
            Self::One(_) => 1,
            Self::Parts { tensor, axis } => tensor.shape()[..axis].iter().product(),
        }
    }

    /// The length of each slot, if they are lists.
    fn len(self) -> Option<usize> {
        match self {
            Self::One(SampleValue::List(items)) => Some(items.len()),
            Self::One(_) => None,
            Self::Parts { tensor, axis } => tensor.shape().get(axis).copied(),
        }
    }

    fn is_inner_axis(self) -> bool {
        matches!(self, Self::Parts { axis: 1.., .. })
    }

    /// None for a null, which goes with any kind.
    fn kind(self) -> Option<Kind> {
        Some(match self {
            Self::One(SampleValue::Null) => return None,
            Self::One(SampleValue::Dict(_)) => Kind::Dict,
            Self::One(SampleValue::Text(_)) => Kind::Text,
            Self::One(SampleValue::Bytes(_)) => Kind::Bytes,
            _ if self.len().is_some() => Kind::List,
            _ => Kind::Number,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Text,
    Bytes,
    List,
    Dict,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Number => "a number",
            Self::Text => "a string",
            Self::Bytes => "bytes",
            Self::List => "a list or an array",
            Self::Dict => "a dict",
        }
    }
}

pub(super) fn lay_out(samples: &[SampleValue]) -> Result<Tree<Column>> {
    Place::default().level(samples.iter().map(Run::of).collect())
}

/// The dicts and lists between the samples and one level.
#[derive(Default)]
struct Place<'a> {
    names: Vec<&'a str>,
    above: Vec<ListAxis>,
}

impl<'a> Place<'a> {
    fn in_column(&self, error: Error) -> Error {
        if self.names.is_empty() { error } else { error.in_column(self.names.join(".")) }
    }

    /// Names the sample that `runs[at]` belongs to.
    fn fault(&self, error: Error, runs: &[Run], at: usize) -> Error {
        let slot = runs[..at].iter().map(|run| run.slots()).sum();
        self.in_column(error).at_row(locate(slot, &self.above)[0] as u64)
    }

    fn level(&mut self, mut runs: Vec<Run<'a>>) -> Result<Tree<Column>> {
        check_depth(self.names.len() + self.above.len())?;
        // An empty array's dtype and inner axes are often an accident, so they count only if there is nothing else.
        if runs.iter().any(|run| run.slots() > 0) {
            runs.retain(|run| run.slots() > 0);
        } else {
            runs.sort_by_key(|run| run.len().is_none());
            runs.truncate(1);
        }
        let kind = runs.iter().find_map(|run| run.kind());
        if let Some(at) = runs.iter().position(|run| run.kind().is_some_and(|own| Some(own) != kind)) {
            let [expected, found] = [kind, runs[at].kind()].map(|kind| kind.map_or("", Kind::name));
            let message = format!("expected {expected}, like the values before it, found {found}");
            let differ_in_rank =
                [kind, runs[at].kind()].iter().all(|kind| matches!(kind, Some(Kind::Number | Kind::List)));
            return Err(self.fault(
                if differ_in_rank { error!(Value, "{message}") } else { error!(Type, "{message}") },
                &runs,
                at,
            ));
        }
        let (array, dtype) = match kind {
            Some(Kind::Dict) => return self.dict(&runs),
            Some(Kind::List) => return self.list(&runs).map_err(|error| self.in_column(error)),
            Some(Kind::Text) => (values::text(&runs), None),
            Some(Kind::Bytes) => (values::bytes(&runs), None),
            Some(Kind::Number) | None => values::numbers(&runs, &|error, at| self.fault(error, &runs, at))?,
        };
        Ok(Tree::Leaf(Column { has_nulls: array.logical_null_count() > 0, array, dtype, ndim: 0, uneven: None }))
    }

    fn dict(&mut self, runs: &[Run<'a>]) -> Result<Tree<Column>> {
        let entries_of =
            |run: &Run<'a>| if let Run::One(SampleValue::Dict(entries)) = run { Some(entries) } else { None };
        let first = runs.iter().find_map(entries_of).expect("the level is of dicts");
        let places: HashMap<&str, usize> = first.iter().map(|(name, _)| name.as_str()).zip(0..).collect();
        let mut fields = vec![Vec::with_capacity(runs.len()); first.len()];
        for (at, run) in runs.iter().enumerate() {
            let Some(entries) = entries_of(run) else {
                fields.iter_mut().for_each(|field| field.push(*run));
                continue;
            };
            for (position, (name, value)) in entries.iter().enumerate() {
                let in_order = first.get(position).is_some_and(|(usual, _)| usual == name);
                match if in_order { Some(&position) } else { places.get(name.as_str()) } {
                    Some(&place) => fields[place].push(Run::of(value)),
                    None => {
                        return Err(self.fault(
                            error!(Key, "found the key '{name}', which those before lack"),
                            runs,
                            at,
                        ));
                    }
                }
            }
            if let Some(place) = fields.iter().position(|field| field.len() != at + 1) {
                return Err(self.fault(
                    error!(Key, "expected the key '{}', which those before have", first[place].0),
                    runs,
                    at,
                ));
            }
        }
        if places.len() < first.len() {
            return Err(self.in_column(error!(Value, "two keys have the same name")));
        }
        let mut children = Vec::with_capacity(first.len());
        for ((name, _), field) in first.iter().zip(fields) {
            self.names.push(name);
            children.push((name.as_str(), self.level(field)?));
            self.names.pop();
        }
        Ok(Tree::dict(children))
    }

    fn list(&mut self, runs: &[Run<'a>]) -> Result<Tree<Column>> {
        let slots = runs.iter().fold(0usize, |slots, run| slots.saturating_add(run.slots()));
        check_batch_bytes(slots)?;
        let mut items = Vec::with_capacity(runs.len());
        for run in runs {
            match *run {
                Run::One(SampleValue::List(values)) => items.extend(values.iter().map(Run::of)),
                Run::One(_) => {}
                Run::Parts { tensor, axis } => items.push(Run::Parts { tensor, axis: axis + 1 }),
            }
        }
        check_batch_bytes(items.iter().fold(0, |slots, run| slots.saturating_add(run.slots())))?;

        let (mut axis, mut uneven, mut nulls) = (None, None, NullBufferBuilder::new(0));
        if runs.iter().all(|run| run.is_inner_axis()) {
            let size = runs[0].len().unwrap_or(0);
            match runs.iter().position(|run| run.len() != Some(size)) {
                None => axis = i32::try_from(size).is_ok().then_some(ListAxis::Fixed(size)),
                Some(at) => uneven = Some(self.fault(unequal_shapes(runs[0], runs[at]), runs, at)),
            }
        }
        let axis = match axis {
            Some(fixed) => fixed,
            None => {
                check_batch_bytes(slots * size_of::<i64>())?;
                runs.iter().for_each(|run| {
                    if run.len().is_some() { nulls.append_n_non_nulls(run.slots()) } else { nulls.append_null() }
                });
                let lengths = runs.iter().flat_map(|run| std::iter::repeat_n(run.len().unwrap_or(0), run.slots()));
                ListAxis::Ragged(OffsetBuffer::from_lengths(lengths))
            }
        };
        self.above.push(axis);
        let (below, axis, nulls) = (self.level(items)?, self.above.pop().expect("it was just pushed"), nulls.finish());

        below.try_map(|_, below| {
            let (item, items) =
                (Arc::new(Field::new_list_field(below.array.data_type().clone(), true)), below.array.clone());
            let array: ArrayRef = match &axis {
                ListAxis::Fixed(size) => {
                    Arc::new(FixedSizeListArray::try_new_with_length(item, *size as i32, items, None, slots)?)
                }
                ListAxis::Ragged(offsets) => {
                    Arc::new(LargeListArray::try_new(item, offsets.clone(), items, nulls.clone())?)
                }
            };
            let (has_nulls, uneven) =
                (below.has_nulls || nulls.is_some(), uneven.clone().or_else(|| below.uneven.clone()));
            Ok(Column { array, dtype: below.dtype, ndim: below.ndim + 1, has_nulls, uneven })
        })
    }
}

fn unequal_shapes(first: Run, other: Run) -> Error {
    let [first, other] =
        [first, other].map(|run| if let Run::Parts { tensor, .. } = run { tensor.shape() } else { &[] });
    error!(
        Value,
        "expected arrays that differ only along their first axis, found {first:?} and {other:?}: \
         a spec with None for another axis pads that too"
    )
}

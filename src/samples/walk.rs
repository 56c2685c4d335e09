//! Converts samples, or the rows of a table's column, to Arrow's layout one nesting level at a time.

use std::collections::HashMap;

use arrow::array::NullBufferBuilder;
use arrow::buffer::{NullBuffer, OffsetBuffer};

use super::destination::Destination;
use super::leaves;
use super::nested::{ListLevel, NestedValues};
use super::slots::{SlotKind, Slots, count_all};
use super::value::SampleValue;
use crate::error::{Error, Result, error};
use crate::spec::{ListAxis, check_depth, locate};

pub(super) fn lay_out_samples(samples: &[SampleValue]) -> Result<NestedValues> {
    let mut walk = LevelWalk { destination: Destination::Batch, names: Vec::new(), above: Vec::new() };
    walk.level(samples.iter().map(Slots::of).collect())
}

/// `rows` is a list or an array, and `names` is its column's path.
pub(super) fn lay_out_column<'a>(rows: &'a SampleValue, names: Vec<&'a str>) -> Result<NestedValues> {
    let mut level = Vec::new();
    Slots::of(rows).push_items(&mut level);
    LevelWalk { destination: Destination::Table, names, above: Vec::new() }.level(level)
}

/// The dicts and lists between the rows and one level.
struct LevelWalk<'a> {
    destination: Destination,
    names: Vec<&'a str>,
    above: Vec<ListAxis>,
}

impl<'a> LevelWalk<'a> {
    fn in_column(&self, error: Error) -> Error {
        if self.names.is_empty() { error } else { error.in_column(self.names.join(".")) }
    }

    /// Adds the column, and the row that `level[at]` belongs to, to an error.
    fn annotate(&self, error: Error, level: &[Slots], at: usize) -> Error {
        self.in_column(error).at_row(locate(count_all(&level[..at]), &self.above)[0] as u64)
    }

    fn level(&mut self, mut level: Vec<Slots<'a>>) -> Result<NestedValues> {
        check_depth(self.names.len() + self.above.len())?;
        // An empty array's dtype and inner axes are often accidental, so they are only used if all arrays are empty.
        if level.iter().any(|slots| slots.count() > 0) {
            level.retain(|slots| slots.count() > 0);
        } else {
            level.sort_by_key(|slots| slots.list_len().is_none());
            level.truncate(1);
        }
        let mut kind = self.common_kind(&level);
        if kind.is_err() && self.destination == Destination::Table {
            // pandas writes NaN for a missing string or list.
            let is_nan = |slots: &&mut Slots| matches!(slots.value, SampleValue::Float(float) if float.is_nan());
            level.iter_mut().filter(is_nan).for_each(|slots| *slots = Slots::NULL);
            kind = self.common_kind(&level);
        }
        match kind? {
            Some(SlotKind::Dict) => self.dicts(&level),
            Some(SlotKind::List) => self.lists(&level).map_err(|error| self.in_column(error)),
            Some(SlotKind::Text) => Ok(NestedValues::Leaves(leaves::text(&level)?, None)),
            Some(SlotKind::Bytes) => Ok(NestedValues::Leaves(leaves::bytes(&level)?, None)),
            Some(SlotKind::Number) | None => {
                let (array, dtype) =
                    leaves::numbers(&level, self.destination, &|error, at| self.annotate(error, &level, at))?;
                Ok(NestedValues::Leaves(array, dtype))
            }
        }
    }

    /// None if all are null.
    fn common_kind(&self, level: &[Slots]) -> Result<Option<SlotKind>> {
        let mut kinds = level.iter().enumerate().filter_map(|(at, slots)| Some((at, slots.kind()?)));
        let Some((_, expected)) = kinds.next() else { return Ok(None) };
        let Some((at, found)) = kinds.find(|&(_, kind)| kind != expected) else { return Ok(Some(expected)) };
        let message = format!("expected {}, like the values before it, found {}", expected.name(), found.name());
        let differ_in_rank = [expected, found].iter().all(|kind| matches!(kind, SlotKind::Number | SlotKind::List));
        let is_misshapen = differ_in_rank && self.destination == Destination::Batch;
        Err(self.annotate(if is_misshapen { error!(Value, "{message}") } else { error!(Type, "{message}") }, level, at))
    }

    fn dicts(&mut self, level: &[Slots<'a>]) -> Result<NestedValues> {
        let mut fields = Vec::new();
        for (name, values) in self.values_by_key(level)? {
            self.names.push(name);
            fields.push((name.to_owned(), self.level(values)?));
            self.names.pop();
        }
        if fields.is_empty() && self.destination == Destination::Table {
            return Err(self.in_column(error!(Value, "it is an empty dict")));
        }
        Ok(NestedValues::Dicts { count: level.len(), nulls: nulls_of(level), fields })
    }

    /// Each key of a level of dicts, with its value in each of them.
    fn values_by_key(&self, level: &[Slots<'a>]) -> Result<Vec<(&'a str, Vec<Slots<'a>>)>> {
        let keys_must_agree = self.destination == Destination::Batch;
        let first = level.iter().position(|slots| slots.entries().is_some());
        let mut fields = Vec::<(&str, Vec<Slots>)>::new();
        let mut indices = HashMap::new();
        for (at, slots) in level.iter().enumerate() {
            for (position, (name, value)) in slots.entries().unwrap_or_default().iter().enumerate() {
                let is_in_order = fields.get(position).is_some_and(|(usual, _)| usual == name);
                let index = if is_in_order { position } else { *indices.entry(name.as_str()).or_insert(fields.len()) };
                if index == fields.len() {
                    if keys_must_agree && Some(at) != first {
                        return Err(self.annotate(
                            error!(Key, "found the key '{name}', which earlier samples lack"),
                            level,
                            at,
                        ));
                    }
                    let mut values = Vec::with_capacity(level.len());
                    values.resize(at, Slots::NULL);
                    fields.push((name, values));
                }
                if fields[index].1.len() > at {
                    return Err(self.in_column(error!(Value, "two keys have the same name")));
                }
                fields[index].1.push(Slots::of(value));
            }
            for (name, values) in fields.iter_mut().filter(|(_, values)| values.len() == at) {
                if keys_must_agree && slots.entries().is_some() {
                    return Err(self.annotate(
                        error!(Key, "expected the key '{name}', which earlier samples have"),
                        level,
                        at,
                    ));
                }
                values.push(Slots::NULL);
            }
        }
        Ok(fields)
    }

    fn lists(&mut self, level: &[Slots<'a>]) -> Result<NestedValues> {
        let count = count_all(level);
        let mut items = Vec::with_capacity(level.len());
        for slots in level {
            slots.push_items(&mut items);
        }
        if self.destination == Destination::Batch {
            self.destination.check_bytes(count.max(count_all(&items)))?;
        }
        let (fixed_size, uneven) = self.fixed_size(level);
        let (axis, nulls) = match fixed_size {
            Some(size) => (ListAxis::Fixed(size), None),
            None => {
                self.destination.check_bytes(count.saturating_mul(size_of::<i64>()))?;
                let lengths =
                    level.iter().flat_map(|slots| std::iter::repeat_n(slots.list_len().unwrap_or(0), slots.count()));
                (ListAxis::Ragged(OffsetBuffer::from_lengths(lengths)), nulls_of(level))
            }
        };
        self.above.push(axis);
        let items = self.level(items)?;
        let axis = self.above.pop().expect("it was just pushed");
        Ok(NestedValues::Lists(ListLevel { axis, count, nulls, uneven }, Box::new(items)))
    }

    /// The list size, if this is an inner axis on which all arrays agree, or the error if they disagree.
    fn fixed_size(&self, level: &[Slots]) -> (Option<usize>, Option<Error>) {
        if !level.iter().all(|slots| slots.are_within_array()) {
            return (None, None);
        }
        let first = level[0];
        let is_unlike = |other: &Slots| match self.destination {
            Destination::Batch => other.list_len() != first.list_len(),
            Destination::Table => other.part_type() != first.part_type(),
        };
        let Some(at) = level.iter().position(is_unlike) else {
            return (first.list_len().filter(|&size| i32::try_from(size).is_ok()), None);
        };
        let error = error!(
            Value,
            "expected arrays that differ only along their first axis, found {:?} and {:?}: \
             a spec with None for another axis pads that too",
            first.shape(),
            level[at].shape()
        );
        (None, Some(self.annotate(error, level, at)))
    }
}

fn nulls_of(level: &[Slots]) -> Option<NullBuffer> {
    let mut nulls = NullBufferBuilder::new(0);
    for slots in level {
        match slots.value {
            SampleValue::Null => nulls.append_null(),
            _ => nulls.append_n_non_nulls(slots.count()),
        }
    }
    nulls.finish()
}

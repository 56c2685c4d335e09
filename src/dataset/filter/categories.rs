//! Gives a condition the order of its columns: an ordered categorical goes by its categories, as in pandas.

use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use arrow_array::{Array, ArrayRef, Int64Array};

use super::compare::Comparison;
use super::condition::{Condition, Operand};
use super::members::Members;
use crate::dataset::Dataset;
use crate::error::{Result, error};

/// The categories of one column.
pub(super) struct Categories {
    members: Members,
    /// The place in their order of each of the sorted `members`.
    ranks: Vec<i64>,
}

impl Categories {
    fn new(ordered: &ArrayRef) -> Result<Self> {
        let members = Members::new(ordered.data_type(), std::slice::from_ref(ordered))?;
        let mut ranks = vec![0; ordered.len()];
        members.search(ordered)?.into_iter().flatten().zip(0..).for_each(|(sorted, rank)| ranks[sorted] = rank);
        Ok(Self { members, ranks })
    }

    /// Null for a value that is no category.
    pub fn ranks_of(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let ranks = self.members.search(values)?.into_iter().map(|found| Some(self.ranks[found.ok()?]));
        Ok(Arc::new(ranks.collect::<Int64Array>()))
    }
}

impl Condition {
    /// The same condition, in the order that each column of `data` has: that of its categories, or of its dates.
    pub fn in_order_of(&self, data: &Dataset) -> Result<Self> {
        let each = |parts: &[Self]| parts.iter().map(|part| part.in_order_of(data)).collect::<Result<_>>();
        let of = |operand: &Operand, how: &Comparison| match how.orders() && !operand.length {
            true => data.categories(&operand.path),
            false => Ok(None),
        };
        Ok(match self {
            Self::Not(inner) => Self::Not(Box::new(inner.in_order_of(data)?)),
            Self::All(parts) => Self::All(each(parts)?),
            Self::Any(parts) => Self::Any(each(parts)?),
            Self::Compare(operand, how, value) | Self::Chronological(operand, how, value, _)
                if let Some(ordered) = of(operand, how)? =>
            {
                match Comparison::EQUAL.with_value(&ordered, value)?.iter().position(|is_it| is_it == Some(true)) {
                    Some(rank) => {
                        let accepted = (0..ordered.len()).filter(|other| how.accepts(Some(other.cmp(&rank))));
                        let accepted: Vec<ArrayRef> = accepted.map(|other| ordered.slice(other, 1)).collect();
                        Self::Among(operand.clone(), Arc::new(Members::new(&operand.data_type, &accepted)?))
                    }
                    // Numbers and times have an order of their own.
                    None if !operand.data_type.is_string() || matches!(self, Self::Chronological(..)) => self.clone(),
                    None => {
                        let value = array_value_to_string(value, 0)?;
                        let error =
                            error!(Value, "where orders this column by its categories, and '{value}' is not one");
                        return Err(operand.blame(error));
                    }
                }
            }
            Self::Chronological(operand, how, value, time) => {
                let mut time = time.clone();
                // Finding it reads the column, which statistics may otherwise spare.
                if data.row_count()? > 0 && !starts_with_year(data.statistics(0, &operand.path).min) {
                    time.day_first = data.has_days_first(&operand.path)?;
                }
                Self::Chronological(operand.clone(), *how, value.clone(), time)
            }
            Self::Pair(left, how, right)
                if left.data_type == right.data_type
                    && let Some(ordered) = of(left, how)?.or(of(right, how)?) =>
            {
                Self::RankedPair(left.clone(), *how, right.clone(), Arc::new(Categories::new(&ordered)?))
            }
            other => other.clone(),
        })
    }
}

fn starts_with_year(bound: Option<ArrayRef>) -> bool {
    let text = bound.and_then(|bound| array_value_to_string(&bound, 0).ok());
    text.is_some_and(|text| text.bytes().take_while(u8::is_ascii_digit).count() == 4)
}

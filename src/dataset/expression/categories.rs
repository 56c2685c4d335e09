//! Applies a column's own order to comparisons: an ordered categorical sorts by its categories, as in pandas.

use std::sync::Arc;

use arrow::compute::cast;
use arrow::util::display::array_value_to_string;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, Int64Array, StringArray};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use super::compare::Comparison;
use super::compile::Program;
use super::condition::Condition;
use super::members::Members;
use super::operand::Operand;
use crate::column::Names;
use crate::dataset::Dataset;
use crate::error::{Result, error};

/// A column in an ordering comparison, such as `<`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ordered {
    path: Names,
    /// Whether the column is text that is compared with a time.
    is_time_text: bool,
}

/// How a column is ordered, beyond its type. A preparation stores this, since one request is too little to infer it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ColumnOrder {
    path: Names,
    categories: Option<Vec<Option<String>>>,
    day_first: Option<bool>,
}

impl<T> Program<T> {
    /// The orders that the program must be recompiled with, if any. Inferring them may read the columns.
    pub fn orders_in(&self, data: &Dataset) -> Result<Vec<ColumnOrder>> {
        let mut ordered = self.ordered.clone();
        ordered.sort_unstable_by(|a, b| b.cmp(a));
        ordered.dedup_by(|a, b| a.path == b.path);
        let mut orders = Vec::new();
        for Ordered { path, is_time_text } in ordered {
            let categories = data.decoded_categories(&path)?.map(|own| cast(&own, &DataType::Utf8)).transpose()?;
            let categories =
                categories.map(|own| own.as_string::<i32>().iter().map(|text| text.map(str::to_owned)).collect());
            // Inferring the date order scans the column, so skip that where statistics show a leading year.
            let may_start_with_day = is_time_text
                && !data.has_vocabulary_at(&path)
                && crate::dataset::nested::outermost_list(data.schema().fields(), &path).is_none()
                && data.row_count()? > 0
                && !starts_with_year(data.statistics(0, &path).min);
            let day_first = if may_start_with_day { data.has_days_first(&path)? } else { None };
            if categories.is_some() || day_first.is_some() {
                orders.push(ColumnOrder { path, categories, day_first });
            }
        }
        Ok(orders)
    }
}

/// The categories of one column.
pub(super) struct Categories {
    members: Members,
    /// The category rank of each of the sorted `members`.
    ranks: Vec<i64>,
}

impl Categories {
    fn new(ordered: &ArrayRef) -> Result<Self> {
        let members = Members::new(ordered.data_type(), std::slice::from_ref(ordered))?;
        let mut ranks = vec![0; ordered.len()];
        members.search(ordered)?.into_iter().flatten().zip(0..).for_each(|(sorted, rank)| ranks[sorted] = rank);
        Ok(Self { members, ranks })
    }

    /// Null for a value that is not a category.
    pub fn ranks_of(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let ranks = self.members.search(values)?.into_iter().map(|found| Some(self.ranks[found.ok()?]));
        Ok(Arc::new(ranks.collect::<Int64Array>()))
    }
}

impl Condition {
    /// The columns whose order one comparison depends on.
    pub(super) fn ordered(&self) -> Vec<Ordered> {
        let operands = match self {
            Self::Compare(own, how, _) | Self::Chronological(own, how, ..) if how.orders() => vec![own],
            Self::Pair(left, how, right) if how.orders() && left.data_type == right.data_type => vec![left, right],
            _ => Vec::new(),
        };
        let is_time_text = matches!(self, Self::Chronological(..));
        operands
            .into_iter()
            .filter_map(|own| Some(Ordered { path: own.column_path()?.clone(), is_time_text }))
            .collect()
    }

    /// Rewrites one comparison to use its column's category order or date order.
    pub(super) fn in_order(mut self, orders: &[ColumnOrder], has_old_rules: bool) -> Result<Self> {
        let of_column = |own: &Ordered| orders.iter().find(|order| order.path == own.path);
        let Some(order) = self.ordered().iter().find_map(of_column) else { return Ok(self) };
        if let Self::Chronological(.., time) = &mut self {
            time.day_first = order.day_first;
        }
        let Some(categories) = order.categories.as_ref().filter(|_| !has_old_rules) else { return Ok(self) };
        let typed = |operand: &Operand| cast(&StringArray::from(categories.clone()), &operand.data_type);
        Ok(match &self {
            Self::Compare(operand, how, value) | Self::Chronological(operand, how, value, _) => {
                let ordered = typed(operand)?;
                match Comparison::EQUAL.with_value(&ordered, value)?.iter().position(|is_it| is_it == Some(true)) {
                    Some(rank) => {
                        let accepted = (0..ordered.len()).filter(|other| how.accepts(Some(other.cmp(&rank))));
                        let accepted: Vec<ArrayRef> = accepted.map(|other| ordered.slice(other, 1)).collect();
                        Self::In(operand.clone(), Arc::new(Members::new(&operand.data_type, &accepted)?))
                    }
                    // Numbers and times have an order of their own.
                    None if !operand.data_type.is_string() || matches!(self, Self::Chronological(..)) => self,
                    None => {
                        let value = array_value_to_string(value, 0)?;
                        let error = error!(Value, "orders this column by its categories, and '{value}' is not one");
                        return Err(operand.add_column_name(error));
                    }
                }
            }
            Self::Pair(left, how, right) => {
                Self::RankedPair(left.clone(), *how, right.clone(), Arc::new(Categories::new(&typed(left)?)?))
            }
            _ => self,
        })
    }
}

fn starts_with_year(bound: Option<ArrayRef>) -> bool {
    let text = bound.and_then(|bound| array_value_to_string(&bound, 0).ok());
    text.is_some_and(|text| text.bytes().take_while(u8::is_ascii_digit).count() == 4)
}

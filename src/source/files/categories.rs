//! Merges the category lists of an ordered categorical, which each file or row group stores separately.

use std::collections::{BTreeSet, HashMap};

use arrow::compute::{concat, take};
use arrow::row::{RowConverter, SortField};
use arrow_array::{Array, ArrayRef, UInt64Array};

use crate::error::{Result, bail};

/// The union of `lists`, which have one type, in an order that is consistent with every list.
pub(crate) fn merge(lists: &[ArrayRef]) -> Result<ArrayRef> {
    let all = concat(&lists.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    let rows = RowConverter::new(vec![SortField::new(all.data_type().clone())])?
        .convert_columns(std::slice::from_ref(&all))?;
    // A value is identified by the position where it first appears.
    let mut firsts = HashMap::new();
    let positions: Vec<usize> =
        rows.iter().enumerate().map(|(position, row)| *firsts.entry(row).or_insert(position)).collect();
    let mut successors = vec![Vec::new(); all.len()];
    let mut in_degree = vec![0; all.len()];
    let mut start = 0;
    for list in lists {
        for pair in positions[start..start + list.len()].windows(2).filter(|pair| pair[0] != pair[1]) {
            successors[pair[0]].push(pair[1]);
            in_degree[pair[1]] += 1;
        }
        start += list.len();
    }
    let mut ready: BTreeSet<usize> = firsts.values().copied().filter(|&position| in_degree[position] == 0).collect();
    let mut order = Vec::new();
    while let Some(position) = ready.pop_first() {
        order.push(position as u64);
        for &later in &successors[position] {
            in_degree[later] -= 1;
            if in_degree[later] == 0 {
                ready.insert(later);
            }
        }
    }
    if order.len() < firsts.len() {
        bail!(Value, "the files disagree on the order of its categories; save them with one order");
    }
    Ok(take(&all, &UInt64Array::from(order), None)?)
}

//! Merges the category lists of an ordered categorical, which each file or row group stores separately.

use std::collections::{BTreeSet, HashMap};

use arrow::compute::{concat, take};
use arrow::row::{RowConverter, SortField};
use arrow_array::{Array, ArrayRef, UInt64Array};

use crate::error::{Result, bail};

/// The union of `lists`, which have one type, in an order that is consistent with every list.
pub(in crate::source) fn merge(lists: &[ArrayRef]) -> Result<ArrayRef> {
    let all = concat(&lists.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    let rows = RowConverter::new(vec![SortField::new(all.data_type().clone())])?
        .convert_columns(std::slice::from_ref(&all))?;
    // A value is identified by the position where it first appears.
    let mut firsts = HashMap::new();
    let places: Vec<usize> = rows.iter().enumerate().map(|(place, row)| *firsts.entry(row).or_insert(place)).collect();
    let (mut after, mut waits_for, mut start) = (vec![Vec::new(); all.len()], vec![0; all.len()], 0);
    for list in lists {
        for pair in places[start..start + list.len()].windows(2).filter(|pair| pair[0] != pair[1]) {
            after[pair[0]].push(pair[1]);
            waits_for[pair[1]] += 1;
        }
        start += list.len();
    }
    let mut ready: BTreeSet<usize> = firsts.values().copied().filter(|&place| waits_for[place] == 0).collect();
    let mut order = Vec::new();
    while let Some(place) = ready.pop_first() {
        order.push(place as u64);
        for &later in &after[place] {
            waits_for[later] -= 1;
            if waits_for[later] == 0 {
                ready.insert(later);
            }
        }
    }
    if order.len() < firsts.len() {
        bail!(Value, "the files disagree on the order of its categories; save them with one order");
    }
    Ok(take(&all, &UInt64Array::from(order), None)?)
}

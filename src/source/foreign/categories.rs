//! The order of an ordered categorical, of which each file or row group has its own list.

use std::collections::{BTreeSet, HashMap};

use arrow::array::AsArray;
use arrow::compute::{concat, take};
use arrow::row::{RowConverter, SortField};
use arrow_array::{Array, ArrayRef, UInt64Array};
use arrow_schema::Schema;

use crate::column::{field_at, prune};
use crate::error::{Result, bail};
use crate::memory::Arena;
use crate::source::part::Part;

/// The lists of a part whose arrays keep their dictionaries.
pub(in crate::source) fn in_dictionaries(part: &(impl Part + ?Sized), path: &[String]) -> Result<Vec<ArrayRef>> {
    let mut lists: Vec<ArrayRef> = Vec::new();
    if field_at(part.schema().fields(), path).and_then(|field| field.dict_is_ordered()) != Some(true) {
        return Ok(lists);
    }
    let wanted = prune(part.schema(), &[path.to_vec()]);
    for (index, section) in part.sections(&Schema::empty()).into_iter().enumerate() {
        for chunk in part.read(index, std::slice::from_ref(&(0..section.rows as usize)), &wanted, &Arena::new(0))? {
            let top = chunk.column_by_name(&path[0]);
            let leaf = path[1..].iter().fold(top, |parent, name| parent?.as_struct_opt()?.column_by_name(name));
            let values = leaf.and_then(|leaf| leaf.as_any_dictionary_opt()).map(|leaf| leaf.values());
            lists.extend(values.filter(|&values| lists.last() != Some(values)).cloned());
        }
    }
    Ok(lists)
}

/// The values of all the `lists`, which have one type, in an order that keeps to each of them.
pub(in crate::source) fn merge(lists: &[ArrayRef]) -> Result<ArrayRef> {
    let all = concat(&lists.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    let rows = RowConverter::new(vec![SortField::new(all.data_type().clone())])?
        .convert_columns(std::slice::from_ref(&all))?;
    // A value goes by the place where it first appears.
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

//! Every row's length in one list column, which windows, buckets and packs are planned from.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::UInt32Type;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, UInt32Array};
use arrow_schema::Schema;

use super::groups::DEFAULT_MEMORY;
use super::memo::once;
use super::nested::{Level, column, leaf_paths, outermost_list};
use super::recipe::Recipe;
use super::scan::{scan, steps};
use super::{Dataset, Origin};
use crate::column::{Names, prune};
use crate::error::{Result, error};
use crate::source::Table;

/// Each outermost list, a leaf of it, and its lengths once they are found.
pub(super) struct Known(Vec<(Names, Names, OnceLock<Lengths>)>);

type Lengths = Arc<[u32]>;

impl Known {
    pub fn new(schema: &Schema) -> Self {
        let with_list = |leaf: Names| Some((outermost_list(schema.fields(), &leaf)?.to_vec(), leaf, OnceLock::new()));
        Self(leaf_paths(schema.fields()).into_iter().filter_map(with_list).collect())
    }
}

impl Dataset {
    /// The length of the outermost list on `path` in each row of the table. A null has 0.
    ///
    /// The first call reads that column a step at a time, so call it inside [`crate::memory::Threads::run`].
    pub(crate) fn lengths(&self, path: &[String]) -> Result<Lengths> {
        let Some((list, leaf, known)) = self.0.lengths.0.iter().find(|(list, ..)| path.starts_with(list)) else {
            return Err(error!(Type, "expected a list, which has lengths").in_column(path.join(".")));
        };
        let find = || match &self.0.origin {
            Origin::Source(recipe) => self.measure(recipe, list, leaf),
            Origin::Split(split) => {
                let (whole, mut kept) = (split.whole.lengths(path)?, Vec::new());
                split
                    .selection()?
                    .runs(&(0..whole.len() as u64), |run| kept.extend(&whole[run.start as usize..run.end as usize]));
                Ok(kept.into())
            }
            Origin::Mix(mix) => {
                Ok(mix.parts.iter().map(|part| part.lengths(path)).collect::<Result<Vec<_>>>()?.concat().into())
            }
        };
        once(known, || find().map_err(|error| error.in_column(list.join(".")))).cloned()
    }

    fn measure(&self, recipe: &Recipe, list: &Names, leaf: &Names) -> Result<Lengths> {
        if let Some(grouping) = recipe.options.grouping.as_ref().filter(|grouping| !grouping.is_scalar(list)) {
            return recipe.census(grouping)?.lengths().map(narrow).collect();
        }
        let rows = recipe.len()?;
        let load = |kept: &ArrayRef| {
            Some(kept.as_primitive_opt::<UInt32Type>()?.values()[..].into()).filter(|_| kept.len() as u64 == rows)
        };
        let store = |found: &Lengths| Arc::new(UInt32Array::from(found.to_vec())) as _;
        recipe
            .memo()?
            .with(("lengths", list))
            .recall(load, store, || read_lengths(&*self.table_in_steps(DEFAULT_MEMORY)?, list, leaf))
    }
}

fn read_lengths(table: &dyn Table, list: &Names, leaf: &Names) -> Result<Lengths> {
    let (wanted, mut all) = (prune(table.schema(), std::slice::from_ref(leaf)), Vec::new());
    let measure = |_, chunk: &RecordBatch| -> Result<Vec<u32>> {
        Level::of(&column(chunk, list)?).iter().flat_map(Level::lengths).map(|length| narrow(length as u64)).collect()
    };
    let keep = |found| {
        all.extend::<Vec<u32>>(found);
        Ok(())
    };
    scan(table, &wanted, &steps(table, &wanted), measure, keep)?;
    Ok(all.into())
}

fn narrow(length: u64) -> Result<u32> {
    u32::try_from(length).map_err(|_| error!(Limit, "a list has {length} items, and the limit is {}", u32::MAX))
}

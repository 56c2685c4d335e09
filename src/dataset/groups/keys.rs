//! Finds the group of each row by its keys.

use std::sync::Arc;

use arrow_array::RecordBatch;

use super::GroupIndex;
use super::index::columns_at;
use crate::column::{Names, prune};
use crate::dataset::exec::{Grouper, KnownGroups, groups_changed};
use crate::dataset::memo::once;
use crate::dataset::numbering::{NONE, Numbering};
use crate::dataset::scan::ranges_of;
use crate::error::Result;
use crate::source::Table;

pub(super) struct ByKeys {
    flat: Arc<dyn Table>,
    paths: Vec<Names>,
    group_index: Arc<GroupIndex>,
}

impl ByKeys {
    pub fn new(flat: Arc<dyn Table>, paths: &[Names], group_index: Arc<GroupIndex>) -> Self {
        Self { flat, paths: paths.to_vec(), group_index }
    }

    fn numbering(&self) -> Result<&Numbering> {
        once(&self.group_index.numbering, || {
            let first_rows = ranges_of(self.group_index.first_rows.iter().flatten().copied());
            let mut numbering = Numbering::default();
            for chunk in self.flat.read(&first_rows, &prune(self.flat.schema(), &self.paths))? {
                numbering.number_rows(&columns_at(&chunk, &self.paths)?, chunk.num_rows())?;
            }
            Ok(numbering)
        })
    }
}

impl Grouper for ByKeys {
    fn paths(&self) -> Vec<Names> {
        self.paths.clone()
    }

    fn groups(&self, chunk: &RecordBatch) -> Result<Vec<u32>> {
        let groups = self.numbering()?.find_rows(&columns_at(chunk, &self.paths)?, chunk.num_rows())?;
        if groups.contains(&NONE) { Err(groups_changed()) } else { Ok(groups) }
    }

    fn take_known(&self) -> Option<KnownGroups> {
        self.group_index.groups_of_rows.try_lock().ok()?.take()
    }
}

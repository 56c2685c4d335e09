//! Groups rows into classes by value, for stratified splits and class balancing.

use arrow_array::RecordBatch;

use crate::column::{ColumnPath, Names, field_at};
use crate::dataset::Dataset;
use crate::dataset::nested::{column, outermost_list};
use crate::dataset::numbering::Numbering;
use crate::dataset::scan::{pieces, scan_as};
use crate::error::{Result, bail, error};

/// The class of each row, numbered in order of first appearance. A null is a value like any other.
pub(super) struct Strata {
    pub of_rows: Vec<u32>,
    pub sizes: Vec<u64>,
}

impl Dataset {
    /// Resolves columns for a `step` that needs one scalar per row.
    pub(in crate::dataset) fn scalars(&self, paths: &[ColumnPath], step: &str) -> Result<Vec<Names>> {
        let fields = self.info().schema.fields();
        let resolved = self.to_read(paths, step)?;
        if resolved.is_empty() {
            bail!(Value, "{step} needs a column");
        }
        for path in &resolved {
            let data_type = field_at(fields, path).expect("the path is resolved").data_type();
            if outermost_list(fields, path).is_some() || data_type.is_nested() {
                let hint = if self.is_grouped() {
                    "static= keeps a column from becoming a list"
                } else {
                    "compute or map can create such a column"
                };
                return Err(error!(Type, "{step} expects one value a row, found a list or a struct; {hint}")
                    .in_column(path.join(".")));
            }
        }
        Ok(resolved)
    }

    pub(super) fn strata(&self, paths: &[Names]) -> Result<Strata> {
        let (table, wanted) = self.rows_to_scan(paths)?;
        let number = |_, chunk: &RecordBatch| {
            let columns = paths.iter().map(|path| column(chunk, path)).collect::<Result<Vec<_>>>()?;
            let mut keys = Numbering::default();
            Ok((keys.number_rows(&columns, chunk.num_rows())?, keys))
        };
        let mut all = Numbering::default();
        let mut of_rows = Vec::new();
        scan_as(&*table, &wanted, paths.len() == 1, &pieces(&*table, &wanted)?, number, |(numbers, keys)| {
            let classes = all.merge(&keys);
            of_rows.extend(numbers.into_iter().map(|number| classes[number as usize]));
            Ok(())
        })?;
        let mut sizes = vec![0; all.len()];
        of_rows.iter().for_each(|&class| sizes[class as usize] += 1);
        Ok(Strata { of_rows, sizes })
    }
}

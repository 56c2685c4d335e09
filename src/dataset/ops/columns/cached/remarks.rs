//! Warnings that count rows, such as those that were cut. Their flags are kept with each piece.

use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;

use crate::source::RowSource;
use crate::warning::{Warning, WarningKind, Warnings};

/// Something that may be true of a row. After its own arrays, the step gives one of bools for each remark.
#[derive(Clone)]
pub(in crate::dataset::ops) struct Remark {
    pub column: String,
    /// Goes on from "3 of 10 rows".
    pub finding: String,
    pub cure: &'static str,
}

pub(super) struct Remarks {
    /// Each, and whether it has been told.
    remarks: Vec<(Remark, AtomicBool)>,
    table_rows: u64,
    warnings: Warnings,
}

impl Remarks {
    pub fn new(remarks: &[Remark], table_rows: u64, warnings: Warnings) -> Self {
        let remarks = remarks.iter().map(|remark| (remark.clone(), AtomicBool::new(false))).collect();
        Self { remarks, table_rows, warnings }
    }

    /// Tells each remark that is true of a row of one read, unless it has been told. `source_of` takes a position in it.
    pub fn review<'a>(&self, chunks: &[RecordBatch], source_of: impl Fn(u64) -> RowSource<'a>) {
        for (at, (remark, is_told)) in self.remarks.iter().enumerate() {
            let mut rows = 0;
            let mut count = 0;
            let mut first = None;
            for chunk in chunks {
                let flags = chunk.column(chunk.num_columns() - self.remarks.len() + at).as_boolean().values();
                first = first.or_else(|| Some(rows + flags.set_indices().next()? as u64));
                count += flags.count_set_bits();
                rows += flags.len() as u64;
            }
            let Some(first) = first else { continue };
            if is_told.swap(true, Ordering::Relaxed) {
                continue;
            }
            let among =
                if rows == self.table_rows { format!("{rows} rows") } else { format!("the {rows} rows just read") };
            let cause = format!("{count} of {among} {}, and this is the first", remark.finding);
            let mut warning = Warning::new(WarningKind::Data, cause, remark.cure).in_column(&remark.column);
            let place = source_of(first);
            if let Some(file) = place.file {
                warning = warning.in_file(file);
            }
            self.warnings.give(warning.at_row(place.row.unwrap_or(first)));
        }
    }
}

//! Warnings that count rows, such as truncated rows. Their per-row flags are cached with each piece.

use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;

use crate::source::RowSource;
use crate::warning::{Warning, WarningKind, Warnings};

/// A condition that may be true of a row. After its own arrays, the step returns one bool array for each of these.
#[derive(Clone)]
pub(in crate::dataset::ops) struct RowWarning {
    pub column: String,
    /// Continues the sentence "3 of 10 rows".
    pub finding: String,
    pub hint: &'static str,
}

pub(super) struct RowWarnings {
    /// Each warning, and whether it has been reported.
    row_warnings: Vec<(RowWarning, AtomicBool)>,
    table_rows: u64,
    warnings: Warnings,
}

impl RowWarnings {
    pub fn new(row_warnings: &[RowWarning], table_rows: u64, warnings: Warnings) -> Self {
        let row_warnings =
            row_warnings.iter().map(|row_warning| (row_warning.clone(), AtomicBool::new(false))).collect();
        Self { row_warnings, table_rows, warnings }
    }

    /// Reports each warning that applies to a row of one read, at most once. `source_of` takes an index in that read.
    pub fn report<'a>(&self, chunks: &[RecordBatch], source_of: impl Fn(u64) -> RowSource<'a>) {
        for (at, (row_warning, is_reported)) in self.row_warnings.iter().enumerate() {
            let mut rows = 0;
            let mut count = 0;
            let mut first = None;
            for chunk in chunks {
                let flags = chunk.column(chunk.num_columns() - self.row_warnings.len() + at).as_boolean().values();
                first = first.or_else(|| Some(rows + flags.set_indices().next()? as u64));
                count += flags.count_set_bits();
                rows += flags.len() as u64;
            }
            let Some(first) = first else { continue };
            if is_reported.swap(true, Ordering::Relaxed) {
                continue;
            }
            let among =
                if rows == self.table_rows { format!("{rows} rows") } else { format!("the {rows} rows just read") };
            let cause = format!("{count} of {among} {}, and this is the first", row_warning.finding);
            let mut warning = Warning::new(WarningKind::Data, cause, row_warning.hint).in_column(&row_warning.column);
            let location = source_of(first);
            if let Some(file) = location.file {
                warning = warning.in_file(file);
            }
            self.warnings.emit(warning.at_row(location.row.unwrap_or(first)));
        }
    }
}

//! Describes a dataset in one line: its source, steps, rows and columns.

use std::fmt;

use super::Dataset;
use super::node::Node;
use super::operator::Operator;
use crate::column::Names;
use crate::error::Printable;
use crate::source::{Table, total_bytes};

const MAX_NAMES: usize = 30;
/// Rows are counted only if that scans at most this much data.
const QUICK_BYTES: u64 = 64 << 20;

/// Formats paths as a list in brackets, eliding the middle of a long list.
pub(super) fn listed(paths: &[Names]) -> String {
    let quoted =
        |paths: &[Names]| paths.iter().map(|path| format!("'{}'", path.join("."))).collect::<Vec<_>>().join(", ");
    match paths.len() {
        ..=MAX_NAMES => format!("[{}]", quoted(paths)),
        count => format!("[{}, ... {}] ({count})", quoted(&paths[..MAX_NAMES - 3]), quoted(&paths[count - 3..])),
    }
}

/// Formats paths in full and unambiguously, for a step's fingerprint.
pub(super) fn paths_as_json(paths: &[Names]) -> String {
    serde_json::json!(paths).to_string()
}

impl Dataset {
    /// Describes the source, and then each step.
    fn lineage(&self) -> String {
        let own = match (self.node(), self.operator()) {
            (_, Operator::Scan(scanned)) => scanned.describe(),
            (node @ Node::Join(_), _) => {
                node.describe().replacen('(', &format!("({}, ", self.inputs()[1].lineage()), 1)
            }
            (node, _) => node.describe(),
        };
        match self.parents() {
            [] => own,
            [only] if own.is_empty() => only.lineage(),
            [only] => format!("{}.{own}", only.lineage()),
            several => format!("{own} of [{}]", several.iter().map(Self::lineage).collect::<Vec<_>>().join(", ")),
        }
    }

    fn source_bytes(&self) -> u64 {
        self.sources().iter().map(|own| total_bytes(&own.files.sections(own.files.schema()))).sum()
    }

    /// Whether the dataset's length is known without a pass over the data.
    pub(super) fn has_counted_rows(&self) -> bool {
        let is_counted = self.0.rows.row_map.get().is_some()
            || self.node().keeps_rows()
            || matches!(self.node(), Node::Scan(_) | Node::Take(_))
            || matches!(self.node(), Node::Split(split) if split.by.is_empty());
        let is_drawn = self.is_drawn() && self.0.lazy.mixture.get().is_none();
        is_counted && !is_drawn && self.parents().iter().all(Self::has_counted_rows)
    }
}

/// The number of rows is omitted if counting would take a pass over large data.
impl fmt::Display for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_quick = self.has_counted_rows() || self.source_bytes() <= QUICK_BYTES;
        let rows = match is_quick.then(|| self.len()) {
            Some(Ok(1)) => "1 row".to_owned(),
            Some(Ok(rows)) => format!("{rows} rows"),
            Some(Err(_)) | None => "rows not counted yet".to_owned(),
        };
        let columns: Vec<Names> = self.info().schema.fields().iter().map(|field| vec![field.name().clone()]).collect();
        write!(f, "Dataset({}: {rows}, columns {})", Printable(&self.lineage()), Printable(&listed(&columns)))
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<_> = self.info().schema.fields().iter().map(|field| field.name()).collect();
        f.debug_struct("Dataset").field("steps", &self.lineage()).field("columns", &columns).finish_non_exhaustive()
    }
}

//! Which rows of its inputs a dataset's rows are.

use std::sync::Arc;

use super::selection::Selection;

pub(super) enum RowMap {
    Same,
    Kept(Arc<Selection>),
    Taken(Arc<[u64]>),
    /// Those of all its inputs, end to end.
    Chained,
    /// Files and groups have rows of their own.
    Own,
}

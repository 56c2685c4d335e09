//! Columns that are transformed together with a decoded column, such as an image's mask and boxes.

use std::any::Any;
use std::sync::Arc;

use super::{AnyDecoder, Decoder};

/// The coordinate format on the last axis of a numeric column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Coordinates {
    Xywh,
    Xyxy,
    Xy,
}

impl Coordinates {
    pub fn len(self) -> usize {
        if self == Self::Xy { 2 } else { 4 }
    }

    pub fn noun(self) -> &'static str {
        if self == Self::Xy { "point" } else { "box" }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Follower {
    /// The decoder reads the geometric transform from each [`Cell`](super::Cell).
    Cells(Arc<dyn AnyDecoder>),
    Numbers(Coordinates),
}

impl Follower {
    pub fn cells(decoder: impl Decoder) -> Self {
        Self::Cells(Arc::new(decoder))
    }
}

/// The geometric transform that was applied to one cell.
pub(crate) trait Motion: Any + Send + Sync {
    /// Transforms one box or point, and returns whether any of it is still visible.
    fn apply(&self, coordinates: Coordinates, numbers: &mut [f64]) -> bool;

    /// The height and width in which coordinates are given.
    fn original_size(&self) -> [usize; 2];

    /// The height and width after the transform.
    fn size(&self) -> [usize; 2];

    /// Whether another cell of the same row had the same transform.
    fn is_same(&self, other: &dyn Motion) -> bool;
}

//! Columns that are moved with a decoded one, as a mask and boxes are with their image.

use std::any::Any;
use std::sync::Arc;

use super::{AnyDecoder, Decoder};

/// What the last axis of a column of numbers holds.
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
    /// Its decoder finds the motion in each [`Cell`](super::Cell).
    Cells(Arc<dyn AnyDecoder>),
    Numbers(Coordinates),
}

impl Follower {
    pub fn cells(decoder: impl Decoder) -> Self {
        Self::Cells(Arc::new(decoder))
    }
}

/// What was done to the geometry of one cell.
pub(crate) trait Motion: Any + Send + Sync {
    /// Moves one box or point, and says whether any of it is left.
    fn apply(&self, coordinates: Coordinates, numbers: &mut [f64]) -> bool;

    /// The height and width in which coordinates are given.
    fn original_size(&self) -> [usize; 2];

    /// The height and width that the cell ends with.
    fn size(&self) -> [usize; 2];

    /// Whether another cell of the same row was moved in the same way.
    fn is_same(&self, other: &dyn Motion) -> bool;
}

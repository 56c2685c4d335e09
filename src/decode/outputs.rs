//! The outputs that a decoder declares.

use super::Follower;
use crate::column::ColumnPath;
use crate::tensor::DType;

/// The arrays that a [`Decoder`](super::Decoder) returns for each cell, indexed from 0 in the order they are added.
///
/// `None` in a shape is a ragged axis, which is padded with zeros to the batch's longest.
///
/// ```
/// use sheaf::{DType, Outputs};
///
/// let waveform = Outputs::new([None], DType::Float32).with("_mask", [None], DType::Bool).measured();
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Outputs {
    pub(crate) arrays: Vec<DecodedArray>,
    pub(crate) masks_damaged: bool,
    pub(crate) is_measured: bool,
    /// A hash of the options that affect the measured lengths, used as their cache key.
    pub(crate) measure_key: Option<u64>,
    /// Whether a measured value is a class index, so that a bucketed batch contains a single class.
    pub(crate) has_classes: bool,
    /// The columns that are transformed together with this column.
    pub(crate) followers: Vec<(ColumnPath, Follower)>,
    /// The shape of a ragged first array in a batch that has only masked cells.
    pub(crate) blank_shape: Option<Vec<usize>>,
    /// The fill value for unused slots of the first array.
    pub(crate) fill: i16,
}

#[derive(Clone, Debug)]
pub(crate) struct DecodedArray {
    /// Appended to the column's key.
    pub suffix: String,
    pub shape: Vec<Option<usize>>,
    pub dtype: DType,
    pub is_per_row: bool,
}

impl Outputs {
    /// The array that has the column's own key.
    pub fn new(shape: impl Into<Vec<Option<usize>>>, dtype: DType) -> Self {
        Self {
            arrays: Vec::new(),
            masks_damaged: false,
            is_measured: false,
            measure_key: None,
            has_classes: false,
            followers: Vec::new(),
            blank_shape: None,
            fill: 0,
        }
        .with("", shape, dtype)
    }

    /// Adds an array named by the column's key and `suffix`. The suffix `"_mask"` replaces the loader's mask of cells.
    pub fn with(mut self, suffix: impl Into<String>, shape: impl Into<Vec<Option<usize>>>, dtype: DType) -> Self {
        self.arrays.push(DecodedArray { suffix: suffix.into(), shape: shape.into(), dtype, is_per_row: false });
        self
    }

    /// As [`Self::with`], once for each row. A list or a window has the value of its first cell.
    pub fn with_per_row(mut self, suffix: impl Into<String>, shape: &[usize], dtype: DType) -> Self {
        let shape = shape.iter().copied().map(Some).collect();
        self.arrays.push(DecodedArray { suffix: suffix.into(), shape, dtype, is_per_row: true });
        self
    }

    /// Whether a cell that is null, missing, damaged or too large returns zeros and a false mask, instead of an error.
    pub fn mask_damaged(self, masks_damaged: bool) -> Self {
        Self { masks_damaged, ..self }
    }

    /// Lets `bucket` name the column, through [`Decoder::measure`](super::Decoder::measure).
    pub fn measured(self) -> Self {
        Self { is_measured: true, ..self }
    }

    pub(crate) fn measured_under(self, key: u64) -> Self {
        Self { measure_key: Some(key), ..self.measured() }
    }

    pub(crate) fn classed_under(self, key: u64) -> Self {
        Self { has_classes: true, ..self.measured_under(key) }
    }

    pub(crate) fn has_own_mask(&self) -> bool {
        self.arrays.iter().any(DecodedArray::is_mask)
    }

    /// The length that every cell is padded to, if the decoder's own mask has a single, fixed axis.
    pub(crate) fn fixed_length(&self) -> Option<usize> {
        let mask = self.arrays.iter().find(|array| array.is_mask())?;
        if let [length] = mask.shape[..] { length } else { None }
    }

    pub(crate) fn is_ragged(&self) -> bool {
        self.arrays.iter().any(DecodedArray::is_ragged)
    }

    /// Each array's shape with every ragged axis at 1.
    pub(crate) fn least_shapes(&self) -> Vec<Vec<usize>> {
        self.arrays.iter().map(|array| array.shape.iter().map(|size| size.unwrap_or(1)).collect()).collect()
    }

    /// The bytes of one cell in all arrays, at these shapes.
    pub(crate) fn cell_bytes(&self, shapes: &[Vec<usize>]) -> usize {
        self.arrays.iter().zip(shapes).map(|(array, shape)| array.slot_bytes(shape)).fold(0, usize::saturating_add)
    }
}

impl DecodedArray {
    pub fn is_mask(&self) -> bool {
        self.suffix == "_mask"
    }

    pub fn is_ragged(&self) -> bool {
        self.shape.contains(&None)
    }

    pub fn slot_bytes(&self, shape: &[usize]) -> usize {
        shape.iter().copied().fold(self.dtype.width(), usize::saturating_mul)
    }
}

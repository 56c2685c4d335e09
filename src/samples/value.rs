//! The values that samples are made of.

use arrow::buffer::NullBuffer;
use arrow_array::{LargeBinaryArray, LargeStringArray};

use crate::tensor::Tensor;

/// A sample for [`Collate::samples`](crate::Collate::samples), or a part of one.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum SampleValue {
    /// A missing value, of whatever type the other samples have here.
    Null,
    /// A `bool`.
    Bool(bool),
    /// An `int64`.
    Int(i64),
    /// A `float64`.
    Float(f64),
    /// A string.
    Text(String),
    /// A byte string.
    Bytes(Vec<u8>),
    /// An array, whose first axis is ragged.
    Tensor(Tensor),
    /// A ragged axis.
    List(Vec<SampleValue>),
    /// Named parts. Every sample has the same names, in any order.
    Dict(Vec<(String, SampleValue)>),
    #[doc(hidden)]
    Array(Box<GeneralArray>),
}

/// A NumPy array that a tensor cannot represent.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub struct GeneralArray {
    pub shape: Vec<usize>,
    pub elements: ArrayElements,
}

/// All the elements of a [`GeneralArray`], in row-major order.
#[doc(hidden)]
#[derive(Clone, Debug, PartialEq)]
pub enum ArrayElements {
    Masked(Tensor, NullBuffer),
    /// Times in UTC, with the name of their zone, or its offset as `+09:00`.
    Zoned(Tensor, String),
    Text(LargeStringArray),
    Bytes(LargeBinaryArray),
    /// Only for an array that has an axis.
    Objects(Vec<SampleValue>),
}

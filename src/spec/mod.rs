//! Descriptions of arrays: a shape, a dtype and optional bounds.

mod bounds;
mod column;
mod fill;
mod metadata;
mod record;
mod schema;
mod serialized;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use bounds::Bounds;
pub(crate) use column::{ListAxis, arrow_values, locate, stored_values};
pub(crate) use record::{LONE_LEAF, check_depth};
pub(crate) use schema::{element_of, specs_of, tensor_shape};

use crate::error::{Error, Result, bail};
use crate::tree::Tree;
use crate::{DType, Scalar, Tensor};

/// The element type of a [`Spec`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SpecType {
    /// Numbers, bools or times, which a tensor can hold.
    Tensor(DType),
    /// Strings, named `str`.
    Text,
    /// Byte strings, named `bytes`.
    Bytes,
}

impl From<DType> for SpecType {
    fn from(dtype: DType) -> Self {
        Self::Tensor(dtype)
    }
}

impl FromStr for SpecType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "str" => Ok(Self::Text),
            "bytes" => Ok(Self::Bytes),
            _ => name.parse().map(Self::Tensor),
        }
    }
}

impl fmt::Display for SpecType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tensor(dtype) => dtype.name(),
            Self::Text => "str",
            Self::Bytes => "bytes",
        })
    }
}

/// The shape and dtype of an array, and optional inclusive bounds on its values.
///
/// A nested spec is a [`Tree`] of specs.
///
/// ```
/// use sheaf::{DType, Spec, Tensor};
///
/// let action = Spec::new([2], DType::Float32).between(-1, 1)?;
/// assert!(action.contains(&action.sample(&[], 7)?));
/// let error = action.validate(&Tensor::new([2], &[0.0f32, 1.5])?).unwrap_err();
/// assert_eq!(error.to_string(), "expected a value from -1.0 to 1.0, found 1.5 at position [1]");
/// assert_eq!(Spec::ragged([None, Some(3)], DType::Int8).to_string(), "int8[None, 3]");
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(into = "serialized::SerializedSpec", try_from = "serialized::SerializedSpec")]
pub struct Spec {
    shape: Vec<Option<usize>>,
    element: SpecType,
    bounds: Option<Bounds>,
}

impl Spec {
    /// A spec whose every axis has a fixed size.
    pub fn new(shape: impl Into<Vec<usize>>, element: impl Into<SpecType>) -> Self {
        Self::ragged(shape.into().into_iter().map(Some).collect::<Vec<_>>(), element)
    }

    /// A spec in which `None` is an axis of any size.
    pub fn ragged(shape: impl Into<Vec<Option<usize>>>, element: impl Into<SpecType>) -> Self {
        Self { shape: shape.into(), element: element.into(), bounds: None }
    }

    /// The spec of a tensor without its first `from_dim` axes, counted and clamped as in a Python slice.
    pub fn of(tensor: &Tensor, from_dim: isize) -> Self {
        let ndim = tensor.shape().len();
        let from = if from_dim < 0 { ndim.saturating_add_signed(from_dim) } else { ndim.min(from_dim as usize) };
        Self::new(&tensor.shape()[from..], tensor.dtype())
    }

    /// The same spec with bounds, which must broadcast to its shape, fit its dtype and be in order.
    pub fn bounded(self, minimum: &Tensor, maximum: &Tensor) -> Result<Self> {
        self.with_bounds([minimum, maximum].map(|bound| (bound.shape().to_vec(), bounds::scalars(bound))))
    }

    /// As [`Self::bounded`], with the same two bounds for every element.
    pub fn between(self, minimum: impl Into<Scalar>, maximum: impl Into<Scalar>) -> Result<Self> {
        self.with_bounds([minimum.into(), maximum.into()].map(|bound| (Vec::new(), vec![bound])))
    }

    fn with_bounds(mut self, bounds: [bounds::Given; 2]) -> Result<Self> {
        self.bounds = Some(Bounds::new(&self.shape, self.tensor_dtype("bounds")?, bounds)?);
        Ok(self)
    }

    /// Another shape and type with the same bounds, which must be valid for them.
    pub fn replace(&self, shape: impl Into<Vec<Option<usize>>>, element: impl Into<SpecType>) -> Result<Self> {
        let plain = Self::ragged(shape, element);
        match self.bounds() {
            Some((minimum, maximum)) => plain.bounded(minimum, maximum),
            None => Ok(plain),
        }
    }

    /// The size of each axis, or `None` for a ragged one.
    pub fn shape(&self) -> &[Option<usize>] {
        &self.shape
    }

    /// The size of each axis, unless one is ragged.
    pub fn fixed_shape(&self) -> Option<Vec<usize>> {
        self.shape.iter().copied().collect()
    }

    /// The element type.
    pub fn element(&self) -> SpecType {
        self.element
    }

    /// The dtype of the elements. None for strings and bytes.
    pub fn dtype(&self) -> Option<DType> {
        if let SpecType::Tensor(dtype) = self.element { Some(dtype) } else { None }
    }

    fn tensor_dtype(&self, wanted: &str) -> Result<DType> {
        match self.dtype() {
            Some(dtype) => Ok(dtype),
            None => bail!(Type, "a spec of {} has no {wanted}", self.element),
        }
    }

    /// The number of axes.
    pub fn ndim(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements, unless an axis is ragged or there are too many to count.
    pub fn numel(&self) -> Option<usize> {
        self.shape.iter().try_fold(1usize, |count, size| count.checked_mul((*size)?))
    }

    /// Whether the elements are floating-point numbers.
    pub fn is_continuous(&self) -> bool {
        self.dtype().is_some_and(DType::is_float)
    }

    /// Whether the elements are anything but floating-point numbers.
    pub fn is_discrete(&self) -> bool {
        !self.is_continuous()
    }

    /// The minimum and the maximum, in the spec's dtype and in the shapes that they were given.
    pub fn bounds(&self) -> Option<(&Tensor, &Tensor)> {
        self.bounds.as_ref().map(|bounds| (&bounds.minimum, &bounds.maximum))
    }

    /// Whether a tensor has this dtype and shape, and is within the bounds.
    pub fn contains(&self, tensor: &Tensor) -> bool {
        self.validate(tensor).is_ok()
    }

    /// As [`Self::contains`], with an error that says what is wrong, and at which position.
    pub fn validate(&self, tensor: &Tensor) -> Result<()> {
        self.validate_from(tensor, 0)
    }

    /// As [`Self::validate`], for a tensor with `from_dim` more axes in front, such as a batch.
    pub fn validate_from(&self, tensor: &Tensor, from_dim: usize) -> Result<()> {
        let shape_fits = tensor.shape().get(from_dim..).is_some_and(|found| {
            found.len() == self.ndim()
                && self.shape.iter().zip(found).all(|(size, found)| size.is_none_or(|size| size == *found))
        });
        if !shape_fits || self.dtype() != Some(tensor.dtype()) {
            let outer = if from_dim > 0 { format!(" from axis {from_dim} on") } else { String::new() };
            let expected = Self::ragged(self.shape.clone(), self.element);
            bail!(Value, "expected {expected}{outer}, found {}", Self::of(tensor, 0));
        }
        let Some(bounds) = &self.bounds else { return Ok(()) };
        let locate = |at| bounds::unravel(at, tensor.shape());
        match bounds.first_outside(&self.shape, tensor.buffer(), None, &locate) {
            Some((at, error)) => Err(at_position(error, &locate(at))),
            None => Ok(()),
        }
    }
}

/// Adds a position in an array to an error.
fn at_position(error: Error, position: &[usize]) -> Error {
    match position {
        [] => error,
        _ => Error::new(error.kind(), format_args!("{} at position {position:?}", error.message())),
    }
}

impl Tree<Spec> {
    /// Validates a tree of tensors of the same structure. The error names the invalid path.
    pub fn validate(&self, tensors: &Tree<Tensor>) -> Result<()> {
        let pairs = self.pair(tensors)?;
        pairs.try_map(|path, (spec, tensor)| spec.validate(tensor).map_err(|error| path.annotate(error)))?;
        Ok(())
    }
}

/// Bounds are compared after broadcasting.
impl PartialEq for Spec {
    fn eq(&self, other: &Self) -> bool {
        self.shape == other.shape
            && self.element == other.element
            && match (&self.bounds, &other.bounds) {
                (Some(ours), Some(theirs)) => self.shape.contains(&Some(0)) || ours.same_as(theirs),
                (ours, theirs) => ours.is_none() && theirs.is_none(),
            }
    }
}

impl Eq for Spec {}

impl Hash for Spec {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.shape, self.element).hash(state);
        self.bounds.as_ref().map(|bounds| (!self.shape.contains(&Some(0))).then(|| bounds.digest())).hash(state);
    }
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.shape.iter().map(|size| size.map_or("None".into(), |size| size.to_string())).collect();
        write!(f, "{}[{}]", self.element, sizes.join(", "))?;
        self.bounds.as_ref().map_or(Ok(()), |bounds| write!(f, " {bounds}"))
    }
}

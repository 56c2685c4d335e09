//! Casts the tensors of a tree.

use crate::column::with_parents;
use crate::error::{Result, bail};
use crate::layout::nearest;
use crate::tree::Tree;
use crate::{Cast, DType, Tensor};

impl Cast {
    /// The target dtype of each array, given its path and its current dtype.
    #[doc(hidden)]
    pub fn targets(&self, arrays: &[(Vec<String>, DType)]) -> Result<Vec<DType>> {
        let casts = self.resolve(&with_parents(arrays.iter().map(|(names, _)| names)))?;
        Ok(arrays
            .iter()
            .map(|(names, dtype)| casts.target(*dtype, nearest(&casts.columns, names).map(|(_, to)| *to)))
            .collect())
    }

    /// Casts a tree of tensors. Floats may round; any other change of a value is an error.
    pub fn apply(&self, tensors: &Tree<Tensor>) -> Result<Tree<Tensor>> {
        let arrays: Vec<_> =
            tensors.leaves_with_paths().iter().map(|(path, tensor)| (path.names(), tensor.dtype())).collect();
        let targets = tensors.unflatten(self.targets(&arrays)?)?;
        let pairs = tensors.pair(&targets)?;
        pairs.try_map(|path, &(tensor, &to)| tensor.clone().cast(to).map_err(|error| path.annotate(error)))
    }
}

/// The dtype to train in: `int32` for wide integers, and `float32` for bools and half floats. `float64` is unchanged.
pub fn default_dtype(dtype: DType) -> Result<DType> {
    match dtype {
        DType::Int32 | DType::Int64 => Ok(DType::Int32),
        DType::Bool | DType::Float16 | DType::Float32 => Ok(DType::Float32),
        DType::Float64 => Ok(DType::Float64),
        _ => bail!(Type, "{dtype} has no default dtype for training: name the one to cast it to"),
    }
}

//! One index applied to every tensor of a tree.

use crate::error::Result;
use crate::tensor::{Index, Mask, Selector, Tensor};
use crate::tree::Tree;

/// Each method scans its index or mask only once, however many leaves there are.
///
/// ```
/// use sheaf::{Tensor, tree::Tree};
/// let tree = Tree::dict([("x", Tree::Leaf(Tensor::new([3], &[7, 8, 9])?))]);
/// assert_eq!(tree.getitem(&[(1..).into()])?.leaves(), [&Tensor::new([2], &[8, 9])?]);
/// # Ok::<(), sheaf::Error>(())
/// ```
impl Tree<Tensor> {
    /// [`Tensor::getitem`] of each leaf.
    pub fn getitem(&self, index: &[Index]) -> Result<Self> {
        let selector = Selector::new(index)?;
        self.try_map(|path, leaf| leaf.select(&selector).map_err(|error| path.annotate(error)))
    }

    /// [`Tensor::setitem`] of each leaf. `values` has the same structure, or is one leaf that is used for all.
    pub fn setitem(&self, index: &[Index], values: &Self) -> Result<Self> {
        let selector = Selector::new(index)?;
        let pairs = match values.as_leaf() {
            Some(value) => self.map(|leaf| (leaf, value)),
            None => self.pair(values)?,
        };
        pairs.try_map(|path, (leaf, value)| leaf.assign(&selector, value).map_err(|error| path.annotate(error)))
    }

    /// [`Tensor::cond_take`] of each leaf, and the positions that they all share.
    pub fn cond_take(&self, mask: &Tensor) -> Result<(Self, Tensor)> {
        let mask = Mask::new(mask)?;
        let values = self.try_map(|path, leaf| mask.apply(leaf).map_err(|error| path.annotate(error)))?;
        Ok((values, mask.positions()?))
    }
}

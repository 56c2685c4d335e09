//! Values that count as structure, and so are skipped by operations on leaves.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::Tree;

/// A value of any type in a [`Tree::Static`]. Two are equal when their types and their texts are.
///
/// ```
/// use sheaf::tree::Tree;
///
/// let tree = Tree::List(vec![Tree::Leaf(1), Tree::Leaf(-1)]);
/// let doubled = tree.mask(|x| *x < 0).map(|x| x * 2);
/// assert_eq!(doubled.to_string(), "[2, Static(-1)]");
/// assert_eq!(doubled.unmask().leaves(), [&2, &-1]);
/// ```
#[derive(Clone, Debug)]
pub struct Static {
    value: Arc<dyn Any + Send + Sync>,
    text: String,
}

impl Static {
    /// Wraps a value.
    pub fn new(value: impl fmt::Display + Any + Send + Sync) -> Self {
        Self { text: value.to_string(), value: Arc::new(value) }
    }

    /// The value, if it is a `T`.
    pub fn get<T: Any>(&self) -> Option<&T> {
        self.value.downcast_ref()
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Static {
    fn eq(&self, other: &Self) -> bool {
        (*self.value).type_id() == (*other.value).type_id() && self.text == other.text
    }
}

impl<T: Clone + fmt::Display + Any + Send + Sync> Tree<T> {
    /// Wraps the leaves that `is_static` accepts, so that they are no longer leaves.
    pub fn mask(&self, is_static: impl Fn(&T) -> bool) -> Self {
        self.replace(|_, node| {
            let leaf = node.as_leaf()?.clone();
            Some(if is_static(&leaf) { Self::Static(Static::new(leaf)) } else { Self::Leaf(leaf) })
        })
    }

    /// Turns every static value of type `T` back into a leaf.
    pub fn unmask(&self) -> Self {
        self.replace(|_, node| match node {
            Self::Static(value) => value.get().cloned().map(Self::Leaf),
            _ => node.as_leaf().cloned().map(Self::Leaf),
        })
    }
}

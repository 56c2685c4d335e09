//! Nested containers of anything, and the paths to their leaves.

mod dicts;
mod partition;
mod path;
mod print;
mod statics;

use std::convert::Infallible;
use std::hash::{Hash, Hasher};

pub use partition::Filter;
pub use path::{Key, Path, Step};
pub use statics::Static;

use crate::error::{Result, bail};

/// Dicts, lists and tuples, nested to any depth, with a `T` at each leaf.
///
/// Leaves come in sorted key order in dicts and namespaces, and by position elsewhere. Every
/// operation keeps the entries themselves in the order that they were given.
///
/// ```
/// use sheaf::tree::Tree;
///
/// let tree = Tree::dict([("b", Tree::Leaf(1)), ("a", Tree::List(vec![Tree::Leaf(2), Tree::None]))]);
/// assert_eq!(tree.leaves(), [&2, &1]);
/// assert_eq!(tree.leaves_with_paths()[0].0.to_string(), "['a'][0]");
/// assert_eq!(tree.map(|x| x * 10).to_string(), "{'b': 10, 'a': [20, None]}");
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Tree<T> {
    /// One value.
    Leaf(T),
    /// No value and no leaves.
    None,
    /// A value that is part of the structure, and so is not a leaf.
    Static(Static),
    /// Items by position.
    List(Vec<Tree<T>>),
    /// Items by position.
    Tuple(Vec<Tree<T>>),
    /// The name of a type, and its fields by position.
    NamedTuple(String, Vec<(String, Tree<T>)>),
    /// Entries by distinct keys.
    Dict(Vec<(Key, Tree<T>)>),
    /// Attributes by distinct names.
    Namespace(Vec<(String, Tree<T>)>),
}

/// Returns a node's replacement, or `None` to rebuild the node from its children. It must replace every leaf.
type Replace<'f, 'a, T, U, E> = dyn FnMut(&Path, &'a Tree<T>) -> Result<Option<Tree<U>>, E> + 'f;

impl<T> Tree<T> {
    /// A dict of `entries`, whose keys are distinct.
    pub fn dict<K: Into<Key>>(entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        Self::Dict(entries.into_iter().map(|(key, child)| (key.into(), child)).collect())
    }

    /// The entry of a dict.
    pub fn get(&self, key: impl Into<Key>) -> Option<&Self> {
        let Self::Dict(entries) = self else { return None };
        let key = key.into();
        entries.iter().find(|(other, _)| *other == key).map(|(_, child)| child)
    }

    /// The value, if this is a leaf.
    pub fn as_leaf(&self) -> Option<&T> {
        if let Self::Leaf(value) = self { Some(value) } else { None }
    }

    /// The nodes just below this one, in the order that they were given.
    pub fn children(&self) -> Vec<(Step, &Self)> {
        match self {
            Self::Leaf(_) | Self::None | Self::Static(_) => Vec::new(),
            Self::List(items) | Self::Tuple(items) => (0..).map(Step::Index).zip(items).collect(),
            Self::Dict(entries) => entries.iter().map(|(key, child)| (Step::Key(key.clone()), child)).collect(),
            Self::NamedTuple(_, fields) | Self::Namespace(fields) => {
                fields.iter().map(|(name, child)| (Step::Attribute(name.clone()), child)).collect()
            }
        }
    }

    /// The children in leaf order, each with its position in [`Self::children`].
    fn sorted_children(&self) -> Vec<(usize, (Step, &Self))> {
        let mut children: Vec<_> = self.children().into_iter().enumerate().collect();
        if matches!(self, Self::Dict(_) | Self::Namespace(_)) {
            children.sort_by(|(_, (a, _)), (_, (b, _))| a.cmp(b));
        }
        children
    }

    /// The same container around other children.
    pub(crate) fn with_children<U>(&self, children: Vec<Tree<U>>) -> Tree<U> {
        fn rename<K: Clone, A, B>(entries: &[(K, A)], children: Vec<B>) -> Vec<(K, B)> {
            entries.iter().map(|(key, _)| key.clone()).zip(children).collect()
        }
        match self {
            Self::Leaf(_) => unreachable!("a leaf has no children"),
            Self::None => Tree::None,
            Self::Static(value) => Tree::Static(value.clone()),
            Self::List(_) => Tree::List(children),
            Self::Tuple(_) => Tree::Tuple(children),
            Self::NamedTuple(name, fields) => Tree::NamedTuple(name.clone(), rename(fields, children)),
            Self::Dict(entries) => Tree::Dict(rename(entries, children)),
            Self::Namespace(fields) => Tree::Namespace(rename(fields, children)),
        }
    }

    fn rebuild<'a, U, E>(&'a self, path: &mut Path, replace: &mut Replace<'_, 'a, T, U, E>) -> Result<Tree<U>, E> {
        if let Some(replacement) = replace(path, self)? {
            return Ok(replacement);
        }
        let children = self.sorted_children();
        let mut rebuilt: Vec<_> = children.iter().map(|_| Tree::None).collect();
        for (position, (step, child)) in children {
            rebuilt[position] = path.below(step, |path| child.rebuild(path, replace))?;
        }
        Ok(self.with_children(rebuilt))
    }

    /// Replaces the outermost nodes for which `replace` returns a tree. It must return one for every leaf.
    fn replace<'a, U>(&'a self, mut replace: impl FnMut(&Path, &'a Self) -> Option<Tree<U>>) -> Tree<U> {
        let Ok(tree) = self.rebuild::<U, Infallible>(&mut Path::default(), &mut |path, node| Ok(replace(path, node)));
        tree
    }

    /// The same structure with `f` of each leaf.
    pub fn map<'a, U>(&'a self, mut f: impl FnMut(&'a T) -> U) -> Tree<U> {
        self.replace(|_, node| node.as_leaf().map(|leaf| Tree::Leaf(f(leaf))))
    }

    /// As [`Self::map`], with each leaf's path, stopping at the first error.
    pub fn try_map<'a, U, E>(&'a self, mut f: impl FnMut(&Path, &'a T) -> Result<U, E>) -> Result<Tree<U>, E> {
        self.rebuild(&mut Path::default(), &mut |path, node| {
            node.as_leaf().map(|leaf| f(path, leaf).map(Tree::Leaf)).transpose()
        })
    }

    /// The leaves.
    pub fn leaves(&self) -> Vec<&T> {
        let mut leaves = Vec::new();
        self.push_leaves(&mut leaves);
        leaves
    }

    fn push_leaves<'a>(&'a self, leaves: &mut Vec<&'a T>) {
        fn sorted<K: Ord, V>(entries: &[(K, V)]) -> Vec<&V> {
            let mut entries = Vec::from_iter(entries);
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            entries.into_iter().map(|(_, child)| child).collect()
        }
        let children = match self {
            Self::Leaf(leaf) => return leaves.push(leaf),
            Self::None | Self::Static(_) => return,
            Self::List(items) | Self::Tuple(items) => items.iter().collect(),
            Self::NamedTuple(_, fields) => fields.iter().map(|(_, child)| child).collect(),
            Self::Dict(entries) => sorted(entries),
            Self::Namespace(fields) => sorted(fields),
        };
        children.into_iter().for_each(|child| child.push_leaves(leaves));
    }

    /// The leaves, each with its path.
    pub fn leaves_with_paths(&self) -> Vec<(Path, &T)> {
        let mut leaves = Vec::new();
        self.replace(|path, node| node.as_leaf().map(|leaf| leaves.push((path.clone(), leaf))).map(Tree::Leaf));
        leaves
    }

    /// The leaves, and the structure that [`Tree::unflatten`] puts them back into.
    pub fn flatten(&self) -> (Vec<&T>, Tree<()>) {
        let mut leaves = Vec::new();
        let structure = self.map(|leaf| leaves.push(leaf));
        (leaves, structure)
    }

    /// This structure with other leaves. The number of leaves must match.
    pub fn unflatten<U>(&self, leaves: impl IntoIterator<Item = U>) -> Result<Tree<U>> {
        let mut leaves = Vec::from_iter(leaves).into_iter();
        let expected = self.leaves().len();
        if leaves.len() != expected {
            bail!(Value, "expected {expected} leaves, found {}", leaves.len());
        }
        Ok(self.map(|_| leaves.next().expect("they were counted")))
    }

    /// The tree whose leaves are the outermost nodes that `is_leaf` accepts, and the leaves outside them.
    pub fn stop_at(&self, is_leaf: impl Fn(&Self) -> bool) -> Tree<&Self> {
        self.replace(|_, node| (node.as_leaf().is_some() || is_leaf(node)).then_some(Tree::Leaf(node)))
    }

    /// Pairs each leaf with the one at its path in `other`, which must have the same structure.
    pub fn pair<'a, U>(&'a self, other: &'a Tree<U>) -> Result<Tree<(&'a T, &'a U)>> {
        let (leaves, found) = other.flatten();
        let expected = self.map(|_| ());
        if expected != found {
            let [expected, found] = [expected, found].map(|tree| tree.print(usize::MAX, |()| "*".into()));
            bail!(Value, "expected the structure {expected}, found {found}");
        }
        self.unflatten(self.leaves().into_iter().zip(leaves))
    }

    /// The container's kind and name, which identify it apart from its children.
    pub(crate) fn kind(&self) -> (u8, &str) {
        match self {
            Self::Leaf(_) => (0, ""),
            Self::None => (1, ""),
            Self::Static(value) => (2, value.text()),
            Self::List(_) => (3, ""),
            Self::Tuple(_) => (4, ""),
            Self::NamedTuple(name, _) => (5, name),
            Self::Dict(_) => (6, ""),
            Self::Namespace(_) => (7, ""),
        }
    }
}

impl<T: Hash> Tree<T> {
    /// A hash of the structure and the leaves that is the same in every process.
    ///
    /// The order of a dict's entries does not matter, but the order of a list's items does.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = twox_hash::XxHash64::with_seed(0);
        self.hash(&mut hasher);
        hasher.finish()
    }
}

impl<T: Hash> Hash for Tree<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let children: Vec<_> = self.sorted_children().into_iter().map(|(_, child)| child).collect();
        (self.kind(), self.as_leaf(), children).hash(state);
    }
}

/// The order of entries in dicts and namespaces does not matter.
impl<T: PartialEq> PartialEq for Tree<T> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Leaf(a), Self::Leaf(b)) => a == b,
            (Self::Static(a), Self::Static(b)) => a == b,
            _ => {
                let [ours, theirs] =
                    [self, other].map(|tree| tree.sorted_children().into_iter().map(|(_, child)| child));
                self.kind() == other.kind() && ours.eq(theirs)
            }
        }
    }
}

impl<T: Eq> Eq for Tree<T> {}

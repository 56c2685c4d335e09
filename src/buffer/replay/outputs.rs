//! Which arrays a sample has, and under which keys.

use super::n_step::NStepFields;
use super::record::Record;
use super::windows::{FieldWindow, WindowArray};
use crate::error::{Result, bail};
use crate::tree::{Key, Step, Tree};

/// Where one array of a sample comes from.
#[derive(Clone, Copy)]
pub(super) enum SampleArray {
    /// A field of the sampled step.
    Drawn(usize),
    /// A field of an n-step transition's final step.
    Final(usize),
    /// The discounted sum of a field.
    Sum(usize),
    Discount,
    Anchor,
    Window {
        window: usize,
        array: WindowArray,
    },
}

/// The specs' tree, with the arrays that `returns` and `windows` replace or add.
pub(super) fn outputs(
    record: &Record,
    returns: Option<&NStepFields>,
    windows: &[FieldWindow],
) -> Result<Tree<SampleArray>> {
    let mut of_fields: Vec<_> = (0..record.fields.len()).map(SampleArray::Drawn).collect();
    if let Some(returns) = returns {
        returns.last.iter().for_each(|&field| of_fields[field] = SampleArray::Final(field));
        returns.rewards.iter().for_each(|&field| of_fields[field] = SampleArray::Sum(field));
    }
    let in_place = |window: &FieldWindow| window.replaces_field(record);
    for (at, window) in windows.iter().enumerate().filter(|(_, window)| in_place(window)) {
        let name = window.names.join(".");
        let values = SampleArray::Window { window: at, array: WindowArray::Values };
        match std::mem::replace(&mut of_fields[window.field], values) {
            SampleArray::Sum(_) => {
                bail!(Value, "'{name}' cannot be both a window and n_step's reward: give the span another name")
            }
            SampleArray::Window { .. } => bail!(Value, "two spans cover '{name}': give one of them another name"),
            _ => {}
        }
    }
    let mut tree = record.specs.unflatten(of_fields)?;
    if let Tree::Dict(entries) = &mut tree {
        let is_taken =
            |key: &Key| windows.iter().any(|window| !in_place(window) && *key == window.names[0].as_str().into());
        entries.retain(|(key, column)| {
            !is_taken(key) || column.leaves().iter().any(|output| !matches!(output, SampleArray::Drawn(_)))
        });
    }
    for (at, window) in windows.iter().enumerate() {
        let (name, parent) = window.names.split_last().expect("a span has a path");
        let mut add = |name: &str, array| insert(&mut tree, parent, name, SampleArray::Window { window: at, array });
        if !in_place(window) {
            add(name, WindowArray::Values)?;
        }
        if window.pad.mask {
            add(&window.pad.mask_key(name), WindowArray::Mask)?;
        }
        if window.pad.lengths {
            add(&format!("{name}_length"), WindowArray::Lengths)?;
        }
    }
    if !windows.is_empty() {
        insert(&mut tree, &[], "anchor", SampleArray::Anchor)?;
    }
    if returns.is_some() {
        insert(&mut tree, &[], "discount", SampleArray::Discount)?;
    }
    Ok(tree)
}

/// Adds an entry to the dict at `parent`, creating any missing parent dicts.
fn insert(mut node: &mut Tree<SampleArray>, parent: &[String], name: &str, output: SampleArray) -> Result<()> {
    let path = [parent, &[name.to_owned()]].concat().join(".");
    for name in parent {
        let found = node.children().iter().position(|(step, _)| step.name() == *name);
        node = match (node, found) {
            (Tree::Dict(entries), None) => &mut entries.push_mut((name.as_str().into(), Tree::Dict(Vec::new()))).1,
            (Tree::Dict(entries), Some(at)) => &mut entries[at].1,
            (Tree::List(items) | Tree::Tuple(items), Some(at)) => &mut items[at],
            (Tree::NamedTuple(_, fields) | Tree::Namespace(fields), Some(at)) => &mut fields[at].1,
            _ => bail!(Value, "a sample cannot have '{path}', because '{name}' would be inside an array"),
        };
    }
    let Tree::Dict(entries) = node else {
        bail!(
            Value,
            "a sample can have '{path}' only where the specs are a dict: name the span, or use Pad(mask=False)"
        );
    };
    if entries.iter().any(|(key, _)| Step::Key(key.clone()).name() == name) {
        bail!(
            Value,
            "a sample would have two arrays under the key '{path}': rename the spec, the span or, with Pad(mask=), the mask"
        );
    }
    entries.push((name.into(), Tree::Leaf(output)));
    Ok(())
}

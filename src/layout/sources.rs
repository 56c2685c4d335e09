//! Which leaves go into a batch, under which keys, and which of them are windowed.

use super::windows::Span;
use super::{Form, Leaf, Windows};
use crate::column::Names;
use crate::error::{Result, bail};

/// A leaf and its key in the batch. One leaf may have several.
pub(super) struct Source<'a> {
    pub leaf: usize,
    pub path: Names,
    /// The span, and the axis that it runs along.
    pub window: Option<(&'a Span, usize)>,
}

pub(super) fn sources<'a>(leaves: &[Leaf], form: &'a Form, known: &[Names]) -> Result<Vec<Source<'a>>> {
    match form {
        Form::Windows(windows) => windowed(leaves, windows, known),
        _ => Ok(leaves.iter().enumerate().map(whole).collect()),
    }
}

fn whole<'a>((position, leaf): (usize, &Leaf)) -> Source<'a> {
    Source { leaf: position, path: leaf.names.clone(), window: None }
}

/// The spans in their own order, and then the columns that are repeated or kept.
fn windowed<'a>(leaves: &[Leaf], windows: &'a Windows, known: &[Names]) -> Result<Vec<Source<'a>>> {
    windows.check()?;
    let keep = windows.keep.iter().map(|path| path.resolve(known, "keep")).collect::<Result<Vec<_>>>()?;
    let time_axes = windows.time_axes.iter().map(|(path, axis)| Ok((path.resolve(known, "time_axis")?, *axis)));
    let time_axes = time_axes.collect::<Result<Vec<_>>>()?;
    let (mut sources, mut spanned) = (Vec::new(), vec![false; leaves.len()]);
    for span in &windows.spans {
        let names = span.path.resolve(known, "windows")?;
        let before = sources.len();
        for (position, leaf) in leaves.iter().enumerate().filter(|(_, leaf)| leaf.names.starts_with(&names)) {
            let axes = leaf.dims().len();
            if axes == 0 {
                continue;
            }
            let axis = nearest(&time_axes, &leaf.names).map_or(0, |(_, axis)| *axis);
            if axis >= axes {
                bail!(Value, "time_axis of '{}' is {axis}, but each of its rows has {axes} axes", leaf.path());
            }
            let path = match &span.name {
                Some(name) => std::iter::once(name).chain(&leaf.names[names.len()..]).cloned().collect(),
                None => leaf.names.clone(),
            };
            spanned[position] = true;
            sources.push(Source { leaf: position, path, window: Some((span, axis)) });
        }
        if sources.len() == before {
            bail!(Value, "windows need a list, and '{}' is not one: group_by turns a long table into lists", span.path);
        }
    }
    let stays = |(position, leaf): &(usize, &Leaf)| {
        keep.iter().any(|kept| leaf.names.starts_with(kept)) || (leaf.ragged_depth() == 0 && !spanned[*position])
    };
    sources.extend(leaves.iter().enumerate().filter(stays).map(whole));
    Ok(sources)
}

/// The entry with the longest path that covers `path`.
pub(crate) fn nearest<'e, T>(entries: &'e [(Names, T)], path: &[String]) -> Option<&'e (Names, T)> {
    entries.iter().filter(|(names, _)| path.starts_with(names)).max_by_key(|(names, _)| names.len())
}

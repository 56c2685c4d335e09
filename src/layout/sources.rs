//! Which leaves go into a batch, under which keys, and which of them are windowed.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::windows::Span;
use super::{Form, Holdout, Leaf, Offsets, Output, Windows};
use crate::column::{ColumnPath, Names, PathIndex};
use crate::error::{Result, bail};
use crate::meaning::Role;
use crate::spec::SpecType;

static ANCHOR: LazyLock<Span> =
    LazyLock::new(|| Span { name: None, path: "".into(), offsets: Offsets::ahead(1), known: false, is_target: false });

/// A leaf and its key in the batch. One leaf may have several.
pub(super) struct ColumnSource<'a> {
    pub leaf: usize,
    pub path: Names,
    /// The span, and the axis that it runs along.
    pub window: Option<(&'a Span, usize)>,
    /// For a list in `keep`, the axis that the windows' holdout truncates.
    pub holdout: Option<(Holdout, usize)>,
    /// Whether the window is only the anchor, with no time axis.
    pub at_anchor: bool,
    pub decoded: Option<super::Decoded>,
}

impl<'a> ColumnSource<'a> {
    fn new(leaf: usize, path: Names, window: Option<(&'a Span, usize)>) -> Self {
        Self { leaf, path, window, holdout: None, at_anchor: false, decoded: None }
    }

    /// Whether its key in the batch, or its path in the data, starts with `names`.
    pub fn is_under(&self, names: &[String], leaves: &[Leaf]) -> bool {
        self.path.starts_with(names) || leaves[self.leaf].names.starts_with(names)
    }

    /// The name of its values in the batch.
    pub fn name(&self) -> &str {
        self.path.last().expect("a path has a name")
    }

    /// An array called `name`, in the same dict as the source's values.
    pub fn output(&self, name: &str, content: SpecType, shape: Vec<Option<usize>>, role: super::Role) -> Output {
        let path = [&self.path[..self.path.len() - 1], &[name.to_owned()]].concat();
        Output { path, content, shape, role }
    }
}

pub(super) fn sources<'a>(leaves: &[Leaf], form: &'a Form, known: &[Names]) -> Result<Vec<ColumnSource<'a>>> {
    match form {
        Form::Windows(windows) => windowed(leaves, windows, known),
        _ => Ok(leaves.iter().enumerate().map(whole).collect()),
    }
}

fn whole<'a>((position, leaf): (usize, &Leaf)) -> ColumnSource<'a> {
    ColumnSource::new(position, leaf.names.clone(), None)
}

/// The sources of the spans in their given order, and then of the columns that are repeated or kept.
fn windowed<'a>(leaves: &[Leaf], windows: &'a Windows, known: &[Names]) -> Result<Vec<ColumnSource<'a>>> {
    windows.check()?;
    let keep = windows.keep.iter().map(|path| path.expand(known, "keep")).collect::<Result<Vec<_>>>()?.concat();
    let time_axes = windows.time_axes.iter().map(|(path, axis)| Ok((path.resolve(known, "time_axis")?, *axis)));
    let time_axes = time_axes.collect::<Result<Vec<_>>>()?;
    let mut sources = Vec::new();
    let mut spanned = vec![false; leaves.len()];
    for span in &windows.spans {
        let before = sources.len();
        for (names, name) in spanned_columns(span, known)? {
            for (position, leaf) in leaves.iter().enumerate().filter(|(_, leaf)| leaf.names.starts_with(&names)) {
                let axes = leaf.dims().len();
                if axes == 0 {
                    continue;
                }
                let axis = nearest(&time_axes, &leaf.names).map_or(0, |(_, axis)| *axis);
                if axis >= axes {
                    bail!(Value, "time_axis of '{}' is {axis}, but each of its rows has {axes} axes", leaf.path());
                }
                let path = path_in_batch(&leaf.names, &names, name.as_ref());
                spanned[position] = true;
                sources.push(ColumnSource::new(position, path, Some((span, axis))));
            }
        }
        if sources.len() == before {
            bail!(Value, "windows need a list, and '{}' is not one: group_by turns a long table into lists", span.path);
        }
    }
    for (position, leaf) in leaves.iter().enumerate() {
        if keep.iter().any(|kept| leaf.names.starts_with(kept)) {
            let holdout = match nearest(&time_axes, &leaf.names) {
                Some((_, axis)) => (Holdout::Always, *axis),
                None if spanned[position] => (Holdout::Always, 0),
                None => (Holdout::IfAsLong, 0),
            };
            let is_truncated = windows.anchors.holdout > 0 && may_run_along_time(leaf, holdout, leaves, &sources[0]);
            sources.push(ColumnSource { holdout: is_truncated.then_some(holdout), ..whole((position, leaf)) });
        } else if leaf.ragged_depth() == 0 && !spanned[position] {
            sources.push(whole((position, leaf)));
        } else if leaf.meaning.role == Some(Role::AtAnchor) && leaf.content == SpecType::Text && !spanned[position] {
            sources.push(ColumnSource { window: Some((&ANCHOR, 0)), at_anchor: true, ..whole((position, leaf)) });
        }
    }
    Ok(sources)
}

/// A fixed-size vector can run along time only if the series have that same fixed size.
fn may_run_along_time(leaf: &Leaf, (holdout, axis): (Holdout, usize), leaves: &[Leaf], first: &ColumnSource) -> bool {
    let steps = first.window.and_then(|(_, axis)| leaves[first.leaf].dims()[axis]);
    leaf.dims().get(axis).is_some_and(|size| holdout == Holdout::Always || size.is_none() || *size == steps)
}

/// The columns of a span, each with its key in the batch. A forecast's key ends in the path, so each match of a
/// wildcard gets its own key.
pub(crate) fn spanned_columns(span: &Span, known: &[Names]) -> Result<Vec<(Names, Option<String>)>> {
    let pattern = span.path.to_string();
    let all = span.path.expand(known, "windows")?;
    let is_outermost = |names: &&Names| !all.iter().any(|other| other != *names && names.starts_with(other));
    let key = |names: &Names, name: &String| match name.strip_suffix(&pattern) {
        Some(start) => format!("{start}{}", names.join(".")),
        None => name.clone(),
    };
    Ok(all
        .iter()
        .filter(is_outermost)
        .map(|names| (names.clone(), span.name.as_ref().map(|name| key(names, name))))
        .collect())
}

/// The path of a windowed `leaf` in the batch, if its `column` is renamed to `key`.
pub(crate) fn path_in_batch(leaf: &[String], column: &[String], key: Option<&String>) -> Names {
    match key {
        Some(key) => std::iter::once(key).chain(&leaf[column.len()..]).cloned().collect(),
        None => leaf.to_vec(),
    }
}

/// Expands the entries to exact paths. Those with no `*` come last, so that they take precedence.
pub(super) fn expand_all<'e, T>(
    entries: &'e [(ColumnPath, T)],
    known: &[Names],
    option: &str,
) -> Result<Vec<(Names, &'e T)>> {
    if entries.is_empty() {
        return Ok(Vec::new());
    }
    let index = PathIndex::new(known);
    let mut expanded = Vec::new();
    let mut named = Vec::new();
    for (path, entry) in entries {
        match index.find(path) {
            Some(names) => named.push((names, entry)),
            None => expanded.extend(path.expand(known, option)?.into_iter().map(|names| (names, entry))),
        }
    }
    expanded.append(&mut named);
    Ok(expanded)
}

/// The entry whose path is the longest prefix of `path`.
pub(crate) fn nearest<'e, T>(entries: &'e [(Names, T)], path: &[String]) -> Option<&'e (Names, T)> {
    entries.iter().filter(|(names, _)| path.starts_with(names)).max_by_key(|(names, _)| names.len())
}

/// A hash index of entries by path, for wide tables. Of two entries for one path, the later wins.
pub(super) struct EntryIndex<'e, T>(HashMap<&'e [String], &'e (Names, T)>);

impl<'e, T> EntryIndex<'e, T> {
    pub fn new(entries: &'e [(Names, T)]) -> Self {
        Self(entries.iter().map(|entry| (entry.0.as_slice(), entry)).collect())
    }

    /// The entry for exactly this path.
    pub fn own(&self, path: &[String]) -> Option<&'e (Names, T)> {
        self.0.get(path).copied()
    }

    /// Like [`nearest`].
    pub fn nearest(&self, path: &[String]) -> Option<&'e (Names, T)> {
        (1..=path.len()).rev().find_map(|len| self.own(&path[..len]))
    }
}

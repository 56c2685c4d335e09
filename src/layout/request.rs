//! Turns the options that reach one column into a rule for each of its axes.

use super::sources::ColumnSource;
use super::{Axis, Form, Leaf, Pad, Rule};
use crate::error::{Result, bail};
use crate::spec::SpecType;

/// One source and the options that reach it.
#[derive(Clone, Copy)]
pub(super) struct ColumnRequest<'a> {
    pub source: &'a ColumnSource<'a>,
    pub leaf: &'a Leaf,
    pub leaves: &'a [Leaf],
    pub form: &'a Form,
    pub pad: &'a Pad,
    /// Whether the `Pad` is under its path or a parent's, and whether under its very own.
    pub named: bool,
    pub own: bool,
    pub blank_first: bool,
}

impl ColumnRequest<'_> {
    pub fn rules(&self) -> Result<Vec<Rule>> {
        let Self { source, leaf, pad, own, .. } = *self;
        let dims = leaf.dims();
        let numbers = matches!(leaf.content, SpecType::Tensor(_));
        let walked = leaf.ragged_depth().max(source.window.map_or(0, |(_, axis)| axis + 1));
        let packed = matches!(self.form, Form::Packs(_)) && leaf.ragged_depth() > 0;
        let ragged = dims.iter().filter(|size| size.is_none()).count();
        if let Some(option) = pad.size_option(ragged..usize::MAX).filter(|_| own) {
            bail!(Value, "Pad's {option} has an entry for more levels than the {ragged} that are ragged here");
        }
        if packed && let Some(option) = pad.size_option(0..1).or(pad.jagged.then_some("jagged")) {
            bail!(Value, "Pad's {option} does not go with pack, which sets the length itself");
        }
        if packed && (pad.axis(0).pad_left || (pad.lengths && own)) {
            bail!(
                Value,
                "Pad's side and lengths do not go with pack, which pads on the right and gives segment_lengths"
            );
        }
        if !numbers && source.window.is_some_and(|(_, axis)| axis > 0) {
            bail!(Value, "time_axis is for numbers, and this column holds text");
        }
        if pad.jagged && numbers && ragged > 0 && source.window.is_none() {
            if walked > 1 {
                bail!(Value, "jagged is for one level of lists, and this column has {walked}");
            }
            return Ok(vec![Rule::Jagged(pad.axis(0))]);
        }
        let mut rules = Vec::new();
        // Text has no cells, so every axis of it is walked.
        for (axis, size) in dims.iter().enumerate().take(if numbers { walked } else { dims.len() }) {
            let level = dims[..axis].iter().filter(|size| size.is_none()).count();
            rules.push(match (source.window, size) {
                (Some((span, time)), _) if time == axis => {
                    if own {
                        pad.check_for_window(level..level + usize::from(size.is_none()))?;
                    }
                    Rule::Window { offsets: span.offsets.clone(), known: span.known }
                }
                _ if packed && axis == 0 => Rule::Segment,
                (_, Some(size)) => Rule::Pad(Axis::fixed(*size)),
                (_, None) => Rule::Pad(pad.axis(level)),
            });
        }
        Ok(rules)
    }
}

//! Turns the options that apply to one column into a rule for each of its axes.

use super::sources::ColumnSource;
use super::{Axis, Fill, Form, Holdout, Leaf, Pad, Rule};
use crate::error::{Result, bail};
use crate::meaning::{IGNORED_LABEL, Role};
use crate::spec::SpecType;

/// One source and the options that apply to it.
#[derive(Clone, Copy)]
pub(super) struct ColumnRequest<'a> {
    pub source: &'a ColumnSource<'a>,
    pub leaf: &'a Leaf,
    pub leaves: &'a [Leaf],
    pub form: &'a Form,
    pub pad: &'a Pad,
    /// Whether the batch is split into rows, in which each element of a vector may be null separately.
    pub is_unpadded: bool,
    /// `named`: the `Pad` is given for this path or a parent. `own`: it is given for exactly this path.
    pub named: bool,
    pub own: bool,
    pub blank_first: bool,
    /// Whether the mask is already one of the columns, so that none is generated.
    pub has_stored_mask: bool,
}

impl ColumnRequest<'_> {
    pub fn rules(&self) -> Result<Vec<Rule>> {
        let Self { source, leaf, pad, own, .. } = *self;
        let dims = leaf.dims();
        let numbers = matches!(leaf.content, SpecType::Tensor(_));
        let time_axis = source.window.map(|(_, axis)| axis).or(source.holdout.map(|(_, axis)| axis));
        let walked = leaf.ragged_depth().max(time_axis.map_or(0, |axis| axis + 1));
        let holdout = |axis| source.holdout.filter(|(_, time)| *time == axis).map_or(Holdout::Never, |(when, _)| when);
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
            return Ok(vec![Rule::Jagged(Axis { holdout: holdout(0), ..pad.axis(0) })]);
        }
        let mut rules = Vec::new();
        // Text has no cells, so all its axes are traversed.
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
                (_, Some(size)) => Rule::Pad(Axis { holdout: holdout(axis), ..Axis::fixed(*size) }),
                (_, None) => Rule::Pad(Axis { holdout: holdout(axis), ..pad.axis(level) }),
            });
        }
        Ok(rules)
    }

    /// The fill of a list of numbers.
    pub fn fill(&self) -> Result<Fill> {
        let Self { leaf, pad, named, blank_first, .. } = *self;
        let SpecType::Tensor(dtype) = leaf.content else { return Ok(pad.fill) };
        let ignored = Fill::Number(IGNORED_LABEL.into());
        let is_integer = !dtype.is_float() && dtype != crate::DType::Bool;
        let has_label_name = is_integer && leaf.names.last().is_some_and(|name| name == "labels");
        Ok(match leaf.meaning.role {
            _ if pad.has_fill && named => pad.fill,
            // A fill for all lists is meant for the ids. In labels, the loss would treat it as a target.
            Some(Role::TokenLabels | Role::TargetLabels) => ignored,
            Some(Role::Ids | Role::UnendedIds) if has_label_name => ignored,
            _ if pad.has_fill => pad.fill,
            _ if has_label_name && (blank_first || self.has_stored_mask) => ignored,
            _ if blank_first && is_integer && self.may_hold_tokens() => bail!(
                Value,
                "blank_first needs a fill, since 0 may be a real token: pad={{'{}': Pad(fill=-100)}} is what a loss ignores",
                leaf.path()
            ),
            _ => leaf.meaning.padding.map_or(pad.fill, |id| Fill::Number(id.into())),
        })
    }

    fn may_hold_tokens(&self) -> bool {
        !self.leaf.names.last().is_some_and(|name| name.ends_with("mask") || name.ends_with("masks"))
    }
}

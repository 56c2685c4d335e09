//! Finds options that are legal, but have no effect or surely not the one that is meant.

use super::{Anchors, Column, FillRule, Form, Layout, Overflow, Pack, Pad, Rule, Sample, Strategy};
use crate::tensor::DType;
use crate::warning::{Warning, WarningKind};

fn idle(cause: impl std::fmt::Display, cure: impl std::fmt::Display) -> Warning {
    Warning::new(WarningKind::Options, cause, cure)
}

impl Layout {
    /// `rest` is the `Pad` for all lists, and `has_own_pad` says of each column whether a `Pad` names it.
    pub(super) fn idle_options(&self, rest: &Pad, has_own_pad: &[bool]) -> Vec<Warning> {
        let mut warnings = match &self.form {
            Form::Rows => Vec::new(),
            Form::Buckets(_) => self.idle_bucket().into_iter().collect(),
            Form::Windows(windows) => idle_anchors(&windows.anchors),
            Form::Packs(pack) => idle_overflow(pack).into_iter().collect(),
        };
        warnings.extend(self.idle_pad(rest));
        warnings.extend(self.idle_multiple());
        warnings.extend(self.kept_despite_holdout());
        let unnamed = self.columns.iter().zip(has_own_pad).filter(|(_, has_own_pad)| !**has_own_pad);
        warnings.extend(unnamed.filter_map(|(column, _)| self.blanked_with_zero(column)));
        warnings
    }

    fn path_of(&self, column: &Column) -> String {
        self.outputs[column.output].path.join(".")
    }

    /// Zero is a real token, so it teaches a model to predict that token. For flags and weights it is right.
    fn blanked_with_zero(&self, column: &Column) -> Option<Warning> {
        let dtype = self.outputs[column.output].dtype()?;
        let is_zero = column.missing == FillRule::Fill([0; 8]) || column.missing == FillRule::Edge;
        if !column.blank_first || !is_zero || dtype.is_float() || dtype == DType::Bool {
            return None;
        }
        let path = self.path_of(column);
        let cure =
            format!("pad={{'{path}': Pad(fill=-100)}} is what a loss ignores, and Pad(fill=0) says that 0 is meant");
        Some(idle("blank_first writes the column's fill, which is 0 and may be a real token", cure).in_column(path))
    }

    fn kept_despite_holdout(&self) -> Option<Warning> {
        if self.anchors()?.holdout == 0 {
            return None;
        }
        let names = |column: &Column| &self.readings[column.reading].leaf.names;
        let (windowed, whole): (Vec<&Column>, Vec<&Column>) =
            self.columns.iter().partition(|column| column.time_axis().is_some());
        let kept = whole.into_iter().find(|kept| windowed.iter().any(|span| names(span) == names(kept)))?;
        let cause = "keep gives the whole list, with the values that holdout hides from its windows";
        Some(idle(cause, "a span that reaches far enough back has only the others").in_column(self.path_of(kept)))
    }

    fn idle_pad(&self, rest: &Pad) -> Option<Warning> {
        let is_meant = rest.size_option(0..usize::MAX).is_some() || rest.fill != Pad::new().fill;
        if is_meant && self.columns.iter().all(|column| column.rules.is_empty()) {
            return Some(idle(
                "pad has no effect: it is for lists of varying length, and the batch has none",
                "pad={'<column>': Pad(fill=...)} fills the nulls of another column",
            ));
        }
        let option = rest.size_option(0..usize::MAX)?;
        let is_padded = |column: &Column| {
            let dims = self.readings[column.reading].leaf.dims();
            let mut axes = column.rules.iter().zip(dims);
            axes.any(|(rule, size)| size.is_none() && matches!(rule, Rule::Pad(_) | Rule::Jagged(_)))
        };
        (!self.columns.iter().any(is_padded)).then(|| {
            idle(
                format!("Pad's {option} has no effect: windows and fixed-size lists have their own lengths"),
                "leave it out",
            )
        })
    }

    fn idle_multiple(&self) -> Option<Warning> {
        let mut rules = self.columns.iter().flat_map(|column| &column.rules);
        let (length, multiple_of) = rules.find_map(|rule| match rule {
            Rule::Pad(axis) => Some((axis.length.filter(|length| length % axis.multiple_of != 0)?, axis.multiple_of)),
            _ => None,
        })?;
        Some(idle(
            format!("Pad's multiple_of={multiple_of} has no effect beside length={length}, which is no such multiple"),
            "give a length that is one, or max_length in its place",
        ))
    }

    fn idle_bucket(&self) -> Option<Warning> {
        let (column, axis) = self.bucketed().next().filter(|_| self.also_measured.is_empty())?;
        let cause = format!("bucket saves no padding, since every row is padded to length={}", axis.length?);
        Some(idle(cause, "Pad's max_length only cuts").in_column(self.path_of(column)))
    }
}

fn idle_anchors(anchors: &Anchors) -> Vec<Warning> {
    let mut warnings = Vec::new();
    let unused = match anchors.sample {
        Sample::All => Some("sample='all', which takes every anchor"),
        Sample::Next => Some("sample='next', which takes one anchor"),
        Sample::Random | Sample::Last => None,
    };
    if let Some(sample) = unused.filter(|_| anchors.count != 1) {
        warnings.push(idle(
            format!("Windows' count={} has no effect under {sample}", anchors.count),
            "sample='random' or sample='last' takes that many of each series",
        ));
    }
    if anchors.sample == Sample::Next && anchors.stride != 1 {
        warnings.push(idle(
            format!("Windows' stride={} has no effect under sample='next', which takes one anchor", anchors.stride),
            "leave it out",
        ));
    }
    warnings
}

fn idle_overflow(pack: &Pack) -> Option<Warning> {
    (pack.strategy == Strategy::Concat && pack.overflow == Overflow::Truncate).then(|| {
        idle(
            "Pack's overflow='truncate' has no effect under strategy='concat', which splits long rows",
            "strategy='best_fit' cuts them",
        )
    })
}

//! The options for sliding windows, each of which becomes one row of a batch.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::WindowScale;
use super::offsets::Offsets;
use crate::column::ColumnPath;
use crate::error::{Result, bail};
use crate::limits::MAX_BATCH_BYTES;

/// Which anchors of a series are sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Sample {
    /// Every `stride`-th anchor, starting from the first.
    #[default]
    All,
    /// `count` anchors, sampled with replacement each epoch.
    Random,
    /// The last `count` anchors, `stride` apart.
    Last,
    /// The anchor just after the last real value.
    Next,
}

/// The most random anchors per series. This bound keeps an epoch's count of windows from overflowing.
const MAX_DRAWS: usize = u32::MAX as usize;
const MAX_TOTAL: u64 = 1 << 36;

/// One windowed output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Span {
    /// The key in the batch, if it differs from the column's path.
    #[serde(skip)]
    pub name: Option<String>,
    pub path: ColumnPath,
    pub offsets: Offsets,
    /// Whether the column must reach the horizon under [`Sample::Next`].
    #[serde(skip)]
    pub known: bool,
    /// Whether it is the past or the future of a forecast's target.
    #[serde(skip)]
    pub is_target: bool,
}

/// The options that determine a series' anchors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Anchors {
    pub sample: Sample,
    pub count: usize,
    pub stride: usize,
    pub min_past: usize,
    pub min_future: usize,
    pub holdout: usize,
    /// The number of random windows per epoch, over all series.
    pub total: Option<u64>,
}

impl Anchors {
    /// The time steps that may be anchors in a series of `length`. For [`Sample::Next`], `length` is the last of them.
    pub fn eligible(&self, length: usize) -> Range<usize> {
        let hidden = if self.sample == Sample::Next { 0 } else { self.holdout.saturating_add(self.min_future) };
        self.min_past..(length + 1).saturating_sub(hidden)
    }
}

/// Takes sliding windows around anchors in each series. Each anchor is one row of a batch.
///
/// ```
/// use sheaf::{Sample, Windows};
/// let chunks = Windows::new().span("state", -1..=0).span("action", 0..16);
/// let forecasts = Windows::forecast("sales", 96, 24).known(["price"]).sample(Sample::Random).count(8);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[must_use]
pub struct Windows {
    pub(crate) spans: Vec<Span>,
    pub(crate) anchors: Anchors,
    #[serde(skip)]
    pub(crate) keep: Vec<ColumnPath>,
    pub(crate) time_axes: Vec<(ColumnPath, usize)>,
    /// The lengths of a forecast's past and future.
    #[serde(skip)]
    pub(crate) horizon: Option<(usize, usize)>,
    #[serde(skip)]
    pub(crate) scale: Option<WindowScale>,
    #[serde(skip)]
    misused: Option<&'static str>,
}

impl Default for Windows {
    fn default() -> Self {
        let anchors =
            Anchors { sample: Sample::All, count: 1, stride: 1, min_past: 0, min_future: 1, holdout: 0, total: None };
        Self {
            spans: Vec::new(),
            anchors,
            keep: Vec::new(),
            time_axes: Vec::new(),
            horizon: None,
            scale: None,
            misused: None,
        }
    }
}

impl Windows {
    /// Windows with no span yet. The first span's column sets each series' length.
    pub fn new() -> Self {
        Self::default()
    }

    /// `past_<target>` and `future_<target>`, at anchors with one step before them and a whole future.
    pub fn forecast(target: impl Into<ColumnPath>, past: usize, future: usize) -> Self {
        Self { horizon: Some((past, future)), ..Self::default() }.min_past(1).min_future(future).targets([target])
    }

    /// Adds further targets to a forecast.
    pub fn targets(self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.forecast_spans("targets", paths, Some(false))
    }

    /// Adds covariates whose future is known to a forecast, as `past_<c>` and `future_<c>`.
    pub fn known(self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.forecast_spans("known", paths, Some(true))
    }

    /// Adds covariates that are known only for the past to a forecast, as `past_<c>`.
    pub fn observed(self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.forecast_spans("observed", paths, None)
    }

    /// Scales the past and the future of each target by the real values of that window's past.
    ///
    /// The batch gains `<target>_loc` and `<target>_scale`, and `scaled * scale + loc` is the original value.
    pub fn scale(self, scale: WindowScale) -> Self {
        Self { scale: Some(scale), misused: self.misused.or(self.horizon.is_none().then_some("scale")), ..self }
    }

    /// `future_known` is false for targets, true for known covariates, and none for covariates with no future span.
    fn forecast_spans(
        mut self,
        option: &'static str,
        paths: impl IntoIterator<Item = impl Into<ColumnPath>>,
        future_known: Option<bool>,
    ) -> Self {
        let Some((past, future)) = self.horizon else { return Self { misused: Some(option), ..self } };
        for path in paths.into_iter().map(Into::into) {
            let span = |time, offsets, known| Span {
                name: Some(format!("{time}_{path}")),
                path: path.clone(),
                offsets,
                known,
                is_target: future_known == Some(false),
            };
            self.spans.push(span("past", Offsets::before(past), false));
            self.spans.extend(future_known.map(|known| span("future", Offsets::ahead(future), known)));
        }
        self
    }

    /// The values of a list column at each anchor plus `offsets`, under the column's own path.
    pub fn span(self, path: impl Into<ColumnPath>, offsets: impl IntoIterator<Item = i64>) -> Self {
        self.with_span(None, path.into(), Offsets::new(offsets))
    }

    /// Like [`Self::span`], with another key in the batch.
    pub fn named_span(
        self,
        name: impl Into<String>,
        path: impl Into<ColumnPath>,
        offsets: impl IntoIterator<Item = i64>,
    ) -> Self {
        self.with_span(Some(name.into()), path.into(), Offsets::new(offsets))
    }

    fn with_span(mut self, name: Option<String>, path: ColumnPath, offsets: Offsets) -> Self {
        self.spans.push(Span { name, path, offsets, known: false, is_target: false });
        self
    }

    /// Which anchors are sampled.
    pub fn sample(mut self, sample: Sample) -> Self {
        self.anchors.sample = sample;
        self
    }

    /// The number of anchors per series for [`Sample::Random`] and [`Sample::Last`].
    pub fn count(mut self, count: usize) -> Self {
        self.anchors.count = count;
        self
    }

    /// With [`Sample::Random`], samples this many windows per epoch instead of a count per series.
    ///
    /// Each anchor of the dataset is equally likely. For a mix, the weights are the datasets' shares of the windows.
    pub fn total(mut self, windows: u64) -> Self {
        self.anchors.total = Some(windows);
        self
    }

    /// The steps between anchors.
    pub fn stride(mut self, stride: usize) -> Self {
        self.anchors.stride = stride;
        self
    }

    /// The minimum number of time steps before an anchor.
    pub fn min_past(mut self, steps: usize) -> Self {
        self.anchors.min_past = steps;
        self
    }

    /// The minimum number of time steps from an anchor to the end.
    pub fn min_future(mut self, steps: usize) -> Self {
        self.anchors.min_future = steps;
        self
    }

    /// Hides each series' last steps from anchors, windows and the kept lists that run along time.
    pub fn holdout(mut self, steps: usize) -> Self {
        self.anchors.holdout = steps;
        self
    }

    /// Lists that the batch also includes whole, with padding.
    pub fn keep(mut self, paths: impl IntoIterator<Item = impl Into<ColumnPath>>) -> Self {
        self.keep.extend(paths.into_iter().map(Into::into));
        self
    }

    /// The axis of a column along which time runs: 1 for `[feature][time]`.
    pub fn time_axis(mut self, path: impl Into<ColumnPath>, axis: usize) -> Self {
        self.time_axes.push((path.into(), axis));
        self
    }

    pub(crate) fn is_forecast(&self) -> bool {
        self.horizon.is_some()
    }

    /// Rejects options that are invalid for any data. Building a loader also does this.
    pub fn check(&self) -> Result<()> {
        if let Some(option) = self.misused {
            bail!(Value, "{option} is an option of Windows::forecast alone");
        }
        if self.spans.is_empty() {
            bail!(Value, "Windows needs at least one span");
        }
        let (past, future) = self.horizon.unwrap_or((1, 1));
        let sizes =
            [("count", self.anchors.count), ("stride", self.anchors.stride), ("past", past), ("future", future)];
        if let Some((name, _)) = sizes.iter().find(|(_, size)| *size == 0) {
            bail!(Value, "Windows' {name} must be at least 1, and is 0");
        }
        if self.anchors.sample == Sample::Random && self.anchors.count > MAX_DRAWS {
            bail!(Value, "Windows' count of random anchors must be at most {MAX_DRAWS}, and is {}", self.anchors.count);
        }
        match self.anchors {
            Anchors { total: Some(0), .. } => bail!(Value, "Windows' total must be at least 1, and is 0"),
            Anchors { total: Some(total @ MAX_TOTAL..), .. } => {
                bail!(Value, "Windows' total must be below {MAX_TOTAL}, and is {total}")
            }
            Anchors { total: Some(_), sample: Sample::Random, count: 1, .. } | Anchors { total: None, .. } => {}
            Anchors { sample: Sample::Random, .. } => {
                bail!(Value, "Windows' total and count exclude each other: give one of them")
            }
            Anchors { .. } => bail!(Value, "Windows' total is a number of random windows, so it needs sample='random'"),
        }
        if let Anchors { sample: Sample::All | Sample::Next, count: count @ 2.., .. } = self.anchors {
            bail!(
                Value,
                "Windows' count={count} needs sample='random' or sample='last', which take that many of each series"
            );
        }
        for Span { path, offsets, .. } in &self.spans {
            match offsets.len {
                0 => bail!(Value, "the span of '{path}' has no offsets"),
                len if len > MAX_BATCH_BYTES => {
                    bail!(Limit, "{len} offsets of '{path}' exceed the limit of 4 GiB per batch")
                }
                _ => {}
            }
        }
        Ok(())
    }
}

//! The flags for the options of `Windows`.

use std::ops::Range;

use super::{given, keyed, parsed, positive, variant};
use crate::{Sample, WindowScale, Windows};

/// The maximum length of one range of offsets, because ranges are expanded into lists.
const MAX_OFFSETS: i64 = 1 << 24;

#[derive(Clone)]
struct SpanFlag {
    name: Option<String>,
    path: String,
    offsets: Vec<Range<i64>>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Windows", group = clap::ArgGroup::new("windows").multiple(true).conflicts_with_all(["bucket", "pack"]))]
pub(super) struct WindowFlags {
    /// The columns to forecast; each becomes past_COLUMN and future_COLUMN
    #[arg(long, value_name = "PATHS", value_delimiter = ',', group = "windows", requires_all = ["past", "future"])]
    target: Vec<String>,
    /// The context length: the number of time steps before each anchor
    #[arg(long, value_name = "N", requires = "target", value_parser = positive)]
    past: Option<usize>,
    /// The forecast horizon: the number of time steps from each anchor on
    #[arg(long, value_name = "N", requires = "target", value_parser = positive)]
    future: Option<usize>,
    /// Covariates that are known in advance
    #[arg(long, value_name = "PATHS", value_delimiter = ',', requires = "target")]
    known: Vec<String>,
    /// Covariates that are known only for the past
    #[arg(long, value_name = "PATHS", value_delimiter = ',', requires = "target")]
    observed: Vec<String>,
    /// Scale each target's window by its own past: standard or mean
    #[arg(long, value_name = "METHOD", requires = "target", value_parser = variant::<WindowScale>)]
    window_scale: Option<WindowScale>,
    /// A column at offsets from each anchor, such as action:0..16 or recent=state:-4,-2,0
    #[arg(long, value_name = "[NAME=]PATH:OFFSETS", group = "windows", value_parser = span)]
    span: Vec<SpanFlag>,
    /// Which anchors to take: all, random, last or next [default: all]
    #[arg(long, requires = "windows", value_parser = variant::<Sample>)]
    sample: Option<Sample>,
    /// The number of anchors per series, for random and last [default: 1]
    #[arg(long, value_name = "N", requires = "windows", value_parser = positive)]
    count: Option<usize>,
    /// The number of random windows per epoch, across all series
    #[arg(long, value_name = "N", requires = "windows", value_parser = positive)]
    total: Option<usize>,
    /// The number of time steps between anchors [default: 1]
    #[arg(long, value_name = "N", requires = "windows", value_parser = positive)]
    stride: Option<usize>,
    /// The minimum number of time steps before an anchor
    #[arg(long, value_name = "N", requires = "windows")]
    min_past: Option<usize>,
    /// The minimum number of time steps from an anchor to the end of its series
    #[arg(long, value_name = "N", requires = "windows")]
    min_future: Option<usize>,
    /// Hold out the last N time steps of each series
    #[arg(long, value_name = "N", requires = "windows")]
    holdout: Option<usize>,
    /// List columns to keep whole instead of windowing
    #[arg(long, value_name = "PATHS", value_delimiter = ',', requires = "windows")]
    keep_whole: Vec<String>,
    /// The time axis of a column: 1 for [feature][time]
    #[arg(long, value_name = "PATH=AXIS", requires = "windows", value_parser = |text: &str| keyed(text, parsed::<usize>))]
    time_axis: Vec<(String, usize)>,
}

impl WindowFlags {
    pub fn windows(self) -> Option<Windows> {
        let mut targets = self.target.into_iter();
        let mut windows = match (targets.next(), self.past.zip(self.future)) {
            (Some(first), Some((past, future))) => {
                Windows::forecast(first, past, future).targets(targets).known(self.known).observed(self.observed)
            }
            _ if self.span.is_empty() => return None,
            _ => Windows::new(),
        };
        windows = given(windows, self.span, |windows, SpanFlag { name, path, offsets }| match name {
            Some(name) => windows.named_span(name, path, offsets.into_iter().flatten()),
            None => windows.span(path, offsets.into_iter().flatten()),
        });
        windows = given(windows, self.window_scale, Windows::scale);
        windows = given(windows, self.sample, Windows::sample);
        windows = given(windows, self.count, Windows::count);
        windows = given(windows, self.total, |windows, total| windows.total(total as u64));
        windows = given(windows, self.stride, Windows::stride);
        windows = given(windows, self.min_past, Windows::min_past);
        windows = given(windows, self.min_future, Windows::min_future);
        windows = given(windows, self.holdout, Windows::holdout);
        Some(
            given(windows, self.time_axis, |windows, (path, axis)| windows.time_axis(path, axis)).keep(self.keep_whole),
        )
    }
}

fn span(text: &str) -> Result<SpanFlag, String> {
    let (column, offsets) = text.rsplit_once(':').ok_or("expected PATH:OFFSETS, such as action:0..16")?;
    let (name, path) = column.split_once('=').map_or((None, column), |(name, path)| (Some(name.to_owned()), path));
    let run = |text: &str| -> Result<Range<i64>, String> {
        let run = match text.split_once("..") {
            Some((start, end)) => parsed(start)?..parsed(end)?,
            None => parsed(text).map(|one: i64| one..one.saturating_add(1))?,
        };
        let is_valid = !run.is_empty() && run.end.saturating_sub(run.start) <= MAX_OFFSETS;
        if is_valid { Ok(run) } else { Err(format!("{text} must contain from 1 to {MAX_OFFSETS} offsets")) }
    };
    Ok(SpanFlag { name, path: path.to_owned(), offsets: offsets.split(',').map(run).collect::<Result<_, _>>()? })
}

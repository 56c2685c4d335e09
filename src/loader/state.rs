//! A loader's place in its epochs, as it is saved and checked.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

use super::builder::MAX_RANKS;
use super::data::LoaderData;
use crate::dataset::Mixture;
use crate::error::{Error, Result, bail, error};
use crate::layout::{Form, Overflow, Sample, Strategy, Windows};
use crate::plan::{OrderVersion, Unit};

const FORMAT_VERSION: u64 = 1;

/// An epoch, and the world size and steps of each stretch of it that has been given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct ResumePoint {
    pub epoch: u64,
    pub history: Vec<(u64, u64)>,
}

impl ResumePoint {
    pub fn start_of(epoch: u64) -> Self {
        Self { epoch, history: Vec::new() }
    }
}

/// Where a loader stands. It prints as JSON and parses from it, and works with serde.
///
/// ```
/// # let data = sheaf::Dataset::open("data/reviews.parquet")?;
/// let build = || sheaf::Loader::builder(&data).batch_size(32).shuffle(7).build();
/// let (first, second) = (build()?, build()?);
/// first.iter()?.take(3).count();
/// second.load_state_dict(&first.state_dict()?.to_string().parse()?)?;
/// assert_eq!(second.len()?, first.len()? - 3);
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    format_version: u64,
    order_version: u64,
    epoch: u64,
    history: Vec<(u64, u64)>,
    fingerprint: BTreeMap<String, String>,
}

impl State {
    /// The epoch that a loader goes on with.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(super) fn new(place: ResumePoint, data: &LoaderData) -> Result<Self> {
        let ResumePoint { epoch, history } = place;
        Ok(Self {
            format_version: FORMAT_VERSION,
            order_version: data.order_version()? as u64,
            epoch,
            history,
            fingerprint: fingerprint(data)?,
        })
    }

    pub(super) fn order_version(&self) -> Result<OrderVersion> {
        check_version("format_version", self.format_version, FORMAT_VERSION)?;
        check_version("order_version", self.order_version, OrderVersion::Second as u64)?;
        Ok(if self.order_version == 1 { OrderVersion::First } else { OrderVersion::Second })
    }

    /// Its place, if it was saved from the same data and options.
    pub(super) fn place(&self, data: &LoaderData) -> Result<ResumePoint> {
        if self.history.iter().any(|&(world, _)| !(1..=MAX_RANKS).contains(&world)) {
            bail!(Value, "the state is damaged: its history has a world size that no loader has");
        }
        let (saved, own) = (&self.fingerprint, fingerprint(data)?);
        let mut names: Vec<&String> =
            saved.keys().chain(own.keys()).filter(|name| saved.get(*name) != own.get(*name)).collect();
        names.sort_unstable();
        names.dedup();
        let shown = |value: Option<&String>| value.map_or("none", String::as_str).to_owned();
        let describe =
            |name: &&String| format!("{name} (saved with {}, now {})", shown(saved.get(*name)), shown(own.get(*name)));
        if !names.is_empty() {
            bail!(
                Value,
                "the state is another loader's, which differs in {}",
                names.iter().map(describe).collect::<Vec<_>>().join(" and ")
            );
        }
        check_version("order_version", self.order_version, data.order_version()? as u64)?;
        Ok(ResumePoint { epoch: self.epoch, history: self.history.clone() })
    }
}

fn check_version(name: &str, found: u64, latest: u64) -> Result<()> {
    if !(1..=latest).contains(&found) {
        bail!(
            Value,
            "the state has {name} {found}, and the latest that this release has for such a loader is {latest}: it may come from a later release"
        );
    }
    Ok(())
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for State {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        let damaged = |cause| error!(Value, "this is not a loader's state: {cause}");
        let value: serde_json::Value = serde_json::from_str(json).map_err(damaged)?;
        // A later format may have other fields, and is better named than called damaged.
        if let Some(found) = value["format_version"].as_u64() {
            check_version("format_version", found, FORMAT_VERSION)?;
        }
        serde_json::from_value(value).map_err(damaged)
    }
}

/// What decides the order, by name. What is not set is left out, so that a later option can join.
///
/// Saved states hold this text: its spelling is part of the format.
fn fingerprint(data: &LoaderData) -> Result<BTreeMap<String, String>> {
    let (order, layout, survey) = (&data.order, &data.layout, data.survey()?);
    let hashes = data.dataset.fingerprint().named();
    let mut all: Vec<_> = hashes.map(|(name, hash)| (name, format!("{hash:016x}"))).collect();
    if order.batch_size != u64::MAX {
        all.push(("batch_size", order.batch_size.to_string()));
    }
    all.push(("shuffle", order.shuffle.to_string()));
    let has_weights = data.dataset.mixture()?.is_some_and(Mixture::has_weights);
    if order.shuffle || has_weights || layout.anchors().is_some_and(|anchors| anchors.sample == Sample::Random) {
        all.push(("seed", order.seed.to_string()));
    }
    if data.pools_show()? {
        all.extend([("memory", data.budget.memory.to_string()), ("columns", format!("{} bytes", survey.bytes))]);
    }
    let path = || layout.measured_path();
    match (&order.unit, &layout.form) {
        (_, Form::Windows(windows)) => {
            all.push(("windows", describe_windows(windows, &path())));
            // The last real value, and so whether a series has a window, depends on it.
            if windows.anchors.sample == Sample::Next {
                all.push(("pad", format!("mask_nan={}", layout.readings[layout.columns[0].reading].mask_nan)));
            }
        }
        (Unit::Bucketed { axis, max_tokens }, _) => {
            all.push(("bucket", path()));
            if let Some(sizes) = layout.paired_sizes() {
                all.push(("pad", sizes));
            }
            if axis.cut != usize::MAX {
                all.push(("pad", format!("cut={}", axis.cut)));
            }
            if let Some(tokens) = max_tokens {
                let length = axis.length.unwrap_or(0);
                all.push(("max_tokens", format!("{tokens} length={length} multiple_of={}", axis.multiple_of)));
            }
        }
        (Unit::Packed(pack), _) => {
            let strategy = match (pack.strategy, pack.overflow) {
                (Strategy::Concat, _) => "concat",
                (_, Overflow::Error) => "best_fit",
                (_, Overflow::Split) => "best_fit split",
                (_, Overflow::Truncate) => "best_fit truncate",
            };
            let most = pack.max_segments.unwrap_or(0);
            all.push(("pack", format!("{} {} {strategy} max_segments={most}", path(), pack.length)));
        }
        _ => {}
    }
    Ok(all.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

fn describe_windows(windows: &Windows, path: &str) -> String {
    let crate::layout::Anchors { sample, count, stride, min_past, min_future, holdout, total } = windows.anchors;
    let sample = match sample {
        Sample::All => "all",
        Sample::Random => "random",
        Sample::Last => "last",
        Sample::Next => "next",
    };
    let total = total.map(|total| format!(" total={total}")).unwrap_or_default();
    let ends = windows.spans.iter().flat_map(|span| &span.offsets.runs).flat_map(|run| [run.start, run.end]);
    let axes = windows.time_axes.iter().map(|(_, axis)| *axis as i64);
    let spans = XxHash64::oneshot(0, &ends.chain(axes).flat_map(i64::to_le_bytes).collect::<Vec<_>>());
    format!(
        "{path} {sample} count={count} stride={stride} min_past={min_past} min_future={min_future} holdout={holdout} spans={spans:016x}{total}"
    )
}

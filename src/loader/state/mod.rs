//! A loader's position in its epochs: how it is saved, and how it is validated on resume.

mod format_1;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use twox_hash::XxHash64;

use super::data::LoaderData;
use super::options::MAX_RANKS;
use crate::dataset::{Dataset, stable_hash};
use crate::error::{Error, Result, bail};
use crate::layout::{Axis, Sample};
use crate::plan::{OrderVersion, Stage, Unit};
use crate::versions::{check_version, from_json};

const FORMAT_VERSION: u64 = 2;
/// A longer option is hashed, so that a state stays small.
const MAX_OPTION_BYTES: usize = 512;

/// The named values that decide the order, so that an error can say which of them differ.
type Fingerprint = BTreeMap<String, String>;

/// An epoch, and the stages of it that have been yielded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct ResumePoint {
    pub epoch: u64,
    pub history: Vec<Stage>,
}

impl ResumePoint {
    pub fn start_of(epoch: u64) -> Self {
        Self { epoch, history: Vec::new() }
    }
}

/// A loader's position, for checkpoints. It prints as JSON and parses from JSON, and works with serde.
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
    /// The world size and the steps of each stage.
    history: Vec<(u64, u64)>,
    /// The indices of the stages that ran with `Tail::Even`.
    #[serde(default)]
    even: Vec<usize>,
    fingerprint: Fingerprint,
    /// How to open each Delta or Iceberg table at the version that was read. Only error messages use it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    table_versions: Vec<String>,
}

impl State {
    /// The epoch in which a loader resumes.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub(super) fn new(resume_point: ResumePoint, data: &LoaderData) -> Result<Self> {
        let ResumePoint { epoch, history } = resume_point;
        Ok(Self {
            format_version: FORMAT_VERSION,
            order_version: stated_version(data)? as u64,
            epoch,
            history: history.iter().map(|stage| (stage.world, stage.steps)).collect(),
            even: (0..history.len()).filter(|&index| history[index].even).collect(),
            fingerprint: fingerprint(data)?,
            table_versions: data.dataset.table_versions()?,
        })
    }

    /// The data in the saved order version, and the position in it. `dataset` is the one that the loader was built
    /// with.
    pub(super) fn resume(
        &self,
        dataset: &Dataset,
        current: &Arc<LoaderData>,
    ) -> Result<(Arc<LoaderData>, ResumePoint)> {
        let stated = self.order_version()?;
        let resume_point = self.resume_point()?;
        let has_version = |data: &LoaderData| stated_version(data).map(|own| own == stated);
        if has_version(current)? && self.differences(current)?.is_empty() {
            return Ok((current.clone(), resume_point));
        }
        let mut mismatch = None;
        let mut try_with = |dataset: &Dataset| -> Result<_> {
            for version in versions_stated_as(stated) {
                let data = current.with_dataset(dataset.clone(), version)?;
                match has_version(&data)?.then(|| self.differences(&data)).transpose()? {
                    Some(differences) if differences.is_empty() => return Ok(Some(Arc::new(data))),
                    differences => mismatch = mismatch.take().or(differences),
                }
            }
            Ok(None)
        };
        for earlier in format_1::earlier_datasets(dataset, stated, &self.fingerprint)? {
            if let Some(data) = try_with(&earlier)? {
                return Ok((data, resume_point));
            }
        }
        let versions = dataset.table_versions()?;
        if versions.len() == self.table_versions.len() && versions != self.table_versions {
            bail!(
                Value,
                "the state was saved at another version of the table; to resume, open it with {}, not {}",
                self.table_versions.join(" and "),
                versions.join(" and ")
            );
        }
        let differences = mismatch.map_or_else(|| self.differences(current), Ok)?;
        match differences.is_empty() {
            true => bail!(Value, "the state is damaged: no such loader has order_version {}", self.order_version),
            false => bail!(Value, "the state is another loader's, which differs in {}", differences.join(" and ")),
        }
    }

    fn order_version(&self) -> Result<OrderVersion> {
        let all = [OrderVersion::First, OrderVersion::Second, OrderVersion::Third, OrderVersion::Fourth];
        check_version("state", "format_version", self.format_version, FORMAT_VERSION)?;
        check_version("state", "order_version", self.order_version, all.len() as u64)?;
        Ok(all[self.order_version as usize - 1])
    }

    fn resume_point(&self) -> Result<ResumePoint> {
        if self.history.iter().any(|&(world, _)| !(1..=MAX_RANKS).contains(&world)) {
            bail!(Value, "the state is damaged: its history has a world size that no loader has");
        }
        let stage = |(index, &(world, steps))| Stage { world, steps, even: self.even.contains(&index) };
        Ok(ResumePoint { epoch: self.epoch, history: self.history.iter().enumerate().map(stage).collect() })
    }

    /// Describes each saved value that differs from its value in `data`.
    fn differences(&self, data: &LoaderData) -> Result<Vec<String>> {
        let saved = &self.fingerprint;
        let own = if self.format_version == 1 { format_1::fingerprint(data, saved)? } else { fingerprint(data)? };
        let names: BTreeSet<_> =
            saved.keys().chain(own.keys()).filter(|name| saved.get(*name) != own.get(*name)).collect();
        let shown = |value: Option<&String>| value.map_or("none", String::as_str).to_owned();
        let describe =
            |name: &String| format!("{name} (saved with {}, now {})", shown(saved.get(name)), shown(own.get(name)));
        Ok(names.into_iter().map(describe).collect())
    }
}

/// The order version that a state records for `data`. Where the batches are identical, version 2 is recorded as
/// 1, and version 4 as 3.
fn stated_version(data: &LoaderData) -> Result<OrderVersion> {
    Ok(match data.version {
        OrderVersion::Second if !data.pools_affect_order()? && !data.order.sorts_batches() => OrderVersion::First,
        OrderVersion::Fourth if !data.needs_fourth_order()? => OrderVersion::Third,
        version => version,
    })
}

/// The versions that a state may record as `stated`, the more likely first.
fn versions_stated_as(stated: OrderVersion) -> Vec<OrderVersion> {
    match stated {
        OrderVersion::First => vec![OrderVersion::Second, stated],
        OrderVersion::Third => vec![OrderVersion::Fourth, stated],
        _ => vec![stated],
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for State {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        from_json(json, "loader's state", FORMAT_VERSION)
    }
}

/// One hash of the dataset's nodes, and the options that decide the order.
///
/// Saved states contain this text, so its exact form is part of the format.
fn fingerprint(data: &LoaderData) -> Result<Fingerprint> {
    let Ok(Value::Object(mut all)) = serde_json::to_value(&*data.options) else {
        unreachable!("options are plain data")
    };
    all.insert("data".into(), format!("{:016x}", data.dataset.fingerprint()?).into());
    if !data.seed_affects_order()? {
        all.remove("seed");
    }
    if data.pools_affect_order()? {
        all.insert("columns".into(), format!("{} bytes", data.sized_table()?.bytes).into());
    } else {
        all.remove("memory");
    }
    all.insert("pad".into(), padding_in_order(data));
    if matches!(data.order.unit, Unit::Classed { drops_short: true }) {
        all.insert("tail".into(), "drop".into());
    }
    // Decoded lengths depend on files and options that nothing else here covers.
    if data.layout.measured_cells().is_some_and(|cells| cells.decoder.outputs.measure_key.is_some()) {
        let lengths = stable_hash(data.summary()?.lengths.iter().map(|length| length.to_le_bytes()));
        all.insert("decoded lengths".into(), format!("{lengths:016x}").into());
    }
    Ok(all
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name, format_option(value)))
        .collect())
}

/// How `pad` changes the lengths from which the epoch is planned.
fn padding_in_order(data: &LoaderData) -> Value {
    let layout = &data.layout;
    match &data.order.unit {
        // The last non-null value, and so whether a series has a window, depends on `mask_nan`.
        Unit::Window(anchors) if anchors.sample == Sample::Next => {
            json!({ "mask_nan": layout.readings[layout.columns[0].reading].mask_nan })
        }
        Unit::Bucketed { max_tokens, .. } => {
            let widths_count = max_tokens.is_some() || !layout.also_measured.is_empty();
            let sizes = |axis: &Axis| {
                json!({
                    "cut": Some(axis.cut).filter(|&cut| cut != usize::MAX),
                    "length": axis.length.filter(|_| widths_count),
                    "multiple_of": max_tokens.map(|_| axis.multiple_of),
                })
            };
            layout.bucketed().map(|(_, axis)| sizes(axis)).collect()
        }
        _ => Value::Null,
    }
}

/// Formats a value as short text, omitting nulls.
fn format_option(mut value: Value) -> String {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(entries) => {
                entries.retain(|_, value| !value.is_null());
                entries.sort_keys();
                entries.values_mut().for_each(drop_nulls);
            }
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    drop_nulls(&mut value);
    match value.as_str().map_or_else(|| value.to_string(), str::to_owned) {
        long if long.len() > MAX_OPTION_BYTES => format!("{:016x}", XxHash64::oneshot(0, long.as_bytes())),
        short => short,
    }
}

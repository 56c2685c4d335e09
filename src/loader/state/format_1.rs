//! Reads states of format 1, which resume in order versions 1 and 2. No other module knows that format.

use serde_json::json;
use twox_hash::XxHash64;

use super::Fingerprint;
use crate::column::Names;
use crate::dataset::ops::source::Scan;
use crate::dataset::{Dataset, Node, Operator, combined_hash, leaf_paths, stable_hash};
use crate::error::Result;
use crate::layout::{Form, Overflow, Sample, Strategy, Windows};
use crate::loader::data::LoaderData;
use crate::plan::{OrderVersion, Unit};
use crate::source::{SortFiles, Source};

/// Beyond this many ambiguous steps, later steps reuse the choices of earlier ones.
const MAX_CHOICES: usize = 12;

/// The candidates for the dataset that the same program opened under the defaults of that order version.
///
/// This is the only case in which loading a state replaces a loader's dataset.
pub(super) fn earlier_datasets(
    dataset: &Dataset,
    version: OrderVersion,
    saved: &Fingerprint,
) -> Result<impl Iterator<Item = Dataset> + use<>> {
    let own = if version >= OrderVersion::Third { dataset.clone() } else { with_earlier_defaults(dataset)? };
    // In order version 1, a dataset used as the source of another was copied. That may have happened after any step.
    let may_be_copied = version == OrderVersion::First && !saved.contains_key("steps");
    let depths = if may_be_copied { 0..depth(&own) + 1 } else { 0..0 };
    Ok([own.clone()].into_iter().chain(depths.filter_map(move |depth| copied_at(&own, depth).ok())))
}

/// The dataset as order versions 1 and 2 ran it: files sorted by name, each step fitted on its own input, and duplicate
/// rows split independently.
fn with_earlier_defaults(dataset: &Dataset) -> Result<Dataset> {
    dataset.fold(|node| matches!(node, Node::Robot(_)), &mut |data, mut inputs: Vec<Dataset>| {
        let mut node = data.node().clone();
        match (&mut node, data.operator()) {
            (Node::Scan(scan), Operator::Scan(scanned)) if !scan.locations.is_empty() => {
                *scan = Scan { copy_of: None, ..scan.pinned(scanned) };
                scan.options.sort_files.get_or_insert(SortFiles::Name);
            }
            (Node::Scan(_) | Node::Robot(_) | Node::Training(_), _) => return Ok(data.clone()),
            (Node::Encode(_), _) if data.is_grouped() && inputs.get(1).is_some_and(|counted| !counted.is_grouped()) => {
                inputs.truncate(2)
            }
            (Node::Encode(_) | Node::Scale(_), _) => inputs.truncate(1),
            (Node::Stack(stack), _) => stack.is_unrounded = false,
            (Node::Filter(filter), _) => filter.compares_codes = true,
            (Node::Split(split), _) => {
                split.keeps_repeats_together = false;
                split.weighs_test_part = true;
                if matches!(inputs[0].node(), Node::Mix(_)) && split.stratify.is_empty() {
                    return Ok(inputs[0].split_by_parts(split)?.remove(split.part));
                }
            }
            _ => {}
        }
        Dataset::new(node, inputs)
    })
}

fn depth(data: &Dataset) -> usize {
    data.parents().iter().map(|parent| depth(parent) + 1).max().unwrap_or(0)
}

/// Rebuilds the dataset over copies of the ancestors that are `steps` steps from their sources.
fn copied_at(dataset: &Dataset, steps: usize) -> Result<Dataset> {
    dataset.fold(|node| matches!(node, Node::Robot(_)), &mut |data, inputs: Vec<Dataset>| match depth(data) {
        own if own == steps => Dataset::open(Source::stream(Box::new(data.reader()?))),
        own if own < steps || inputs.is_empty() => Ok(data.clone()),
        _ => Dataset::new(data.node().clone(), inputs),
    })
}

/// The hashes of a dataset in format 1. An unset hash is 0.
#[derive(Clone, Copy, Default, PartialEq)]
struct Hashes {
    data: u64,
    filter: u64,
    group_by: u64,
    order_by: u64,
    split: u64,
    mix: u64,
    steps: u64,
    /// The options that change values but not the order. A state omitted them, but a later step's hash included them.
    values: u64,
}

impl Hashes {
    fn all(&self) -> [u64; 8] {
        [self.data, self.filter, self.group_by, self.order_by, self.split, self.mix, self.steps, self.values]
    }

    fn named(&self) -> Vec<(&'static str, String)> {
        let all = ["data", "where", "group_by", "order_by", "split", "mix", "steps"].into_iter().zip(self.all());
        all.filter(|(_, hash)| *hash != 0).map(|(name, hash)| (name, format!("{hash:016x}"))).collect()
    }

    fn with_step(self, text: impl ToString) -> Self {
        let before = combined_hash(Self { data: 0, ..self }.all());
        Self { steps: combined_hash([before, stable_hash([text.to_string()])]), ..self }
    }

    fn with_values(self, text: impl ToString) -> Self {
        Self { values: combined_hash([self.values, stable_hash([text.to_string()])]), ..self }
    }

    fn across(all: &[Self]) -> Self {
        let across = |pick: fn(&Self) -> u64| combined_hash(all.iter().map(pick));
        let unless_unset = |pick: fn(&Self) -> u64| if all.iter().all(|own| pick(own) == 0) { 0 } else { across(pick) };
        Self {
            data: across(|own| own.data),
            filter: across(|own| own.filter),
            group_by: across(|own| own.group_by),
            order_by: across(|own| own.order_by),
            split: across(|own| own.split),
            mix: 0,
            steps: unless_unset(|own| own.steps ^ own.mix),
            values: unless_unset(|own| own.values),
        }
    }
}

/// Format 1 hashed `columns=` differently from `select`, and groups of files differently from groups of a dataset. The
/// nodes do not record which was written, so each bit of `choices` decides one such step, and all combinations are
/// tried.
#[derive(Default)]
struct Interpretation {
    choices: usize,
    decided: usize,
}

impl Interpretation {
    fn is_option(&mut self) -> bool {
        self.decided += 1;
        self.choices >> ((self.decided - 1) % MAX_CHOICES) & 1 == 0
    }

    fn of(&mut self, dataset: &Dataset) -> Result<Hashes> {
        dataset.fold(|_| false, &mut |data, inputs: Vec<Hashes>| self.after(data, &inputs))
    }

    fn after(&mut self, data: &Dataset, inputs: &[Hashes]) -> Result<Hashes> {
        let before = inputs.first().copied().unwrap_or_default();
        Ok(match (data.node(), data.operator()) {
            (Node::Scan(scan), Operator::Scan(scanned)) => {
                Hashes { data: scan.format_1_fingerprint(scanned), ..before }
            }
            (Node::Robot(_) | Node::Cached(_) | Node::Label(_), _) => before,
            (Node::Select(select), _) => {
                let leaves = leaf_paths(data.schema().fields()).into_iter().map(|leaf| (data.source_of(&leaf), leaf));
                let text = format!("select {}", json!(Vec::from_iter(leaves)));
                if select.dropped.is_empty() && self.is_option() {
                    before.with_values(text)
                } else {
                    before.with_step(text)
                }
            }
            (Node::Declare(declare), _) => {
                before.with_values(json!(Vec::from_iter(declare.0.iter().map(|(path, spec)| (path, spec.to_string())))))
            }
            (Node::Encode(encode), _) => {
                let each = encode.0.iter().map(|(paths, own)| (&paths[0], own.clone().without_counts().to_json()));
                before.with_values(json!(Vec::from_iter(each)))
            }
            (Node::ParseTimes(times), _) => {
                before.with_values(json!([(&times.column, format!("times {}", times.as_integers))]))
            }
            (Node::Rank(rank), _) => before.with_values(format!("rank {} {}", rank.name(), rank.categories.to_json())),
            (Node::Group(group), _) => {
                let every = group.every.map(|every| every.to_string()).unwrap_or_default();
                let text =
                    format!("group {} {} {} {every}", json!(group.keys), json!(group.order), json!(group.constants));
                let hash = |paths: &[Names]| stable_hash(paths.iter().map(|path| name_in_files(data, path).join("\0")));
                match !group.keys.is_empty() && self.is_option() {
                    true => {
                        Hashes { group_by: hash(&group.keys), order_by: hash(&group.order), ..before }.with_values(text)
                    }
                    false => before.with_step(text),
                }
            }
            (Node::Filter(filter), _) if before == Hashes { data: before.data, ..Hashes::default() } => {
                Hashes { filter: stable_hash([&filter.condition]), ..before }
            }
            (Node::Take(take), _) => before.with_step(format!("take {:016x}", combined_hash(take.0.iter().copied()))),
            (Node::Draw(draw), _) => {
                before.with_step(format!("{} {} {}", draw.name(), json!(draw.paths), draw.rows.unwrap_or(0)))
            }
            (Node::Split(side), _) if side.by.is_empty() && side.fold.is_none() => {
                let split = combined_hash([before.split, side.fraction.to_bits(), side.seed, side.part as u64]);
                let after = Hashes { split, ..before };
                if side.stratify.is_empty() {
                    after
                } else {
                    after.with_step(format!("stratify {}", json!(side.stratify)))
                }
            }
            (Node::Scale(scale), _) => {
                let each = scale.columns.iter().cloned().map(|(path, mut statistics)| {
                    // A constant column had no centre.
                    for (centre, _) in statistics
                        .iter_mut()
                        .flat_map(|own| own.centres.iter_mut().zip(&own.factors))
                        .filter(|(_, factor)| **factor == 0.0)
                    {
                        *centre = 0.0;
                    }
                    (path, format!("{} {}", scale.method.name(), json!((scale.fill.map(f32::to_bits), statistics))))
                });
                before.with_step(json!(Vec::from_iter(each)))
            }
            (Node::Stack(stack), _) => {
                before.with_step(format!("stack {} {} {}", stack.name, json!(stack.columns), stack.dtype))
            }
            (Node::Join(join), _) if join.as_of.is_none() => before
                .with_step(format!("join {} {}", json!(join.on), join.missing == crate::Missing::Null))
                .with_step(format!("with {:016x}", combined_hash(inputs[1].all()))),
            (Node::Concat(_), _) => Hashes::across(inputs).with_step("concat"),
            (Node::Mix(_), _) => {
                let quotas = data
                    .mixture()?
                    .iter()
                    .flat_map(|mixture| &mixture.parts)
                    .map(|part| part.quota)
                    .collect::<Vec<_>>();
                Hashes { mix: combined_hash(quotas), ..Hashes::across(inputs) }
            }
            (node, Operator::Step(bound)) => {
                before.with_step(bound.step.fingerprint().unwrap_or_else(|| node.describe()))
            }
            (node, _) => before.with_step(node.describe()),
        })
    }
}

fn name_in_files(data: &Dataset, path: &Names) -> Names {
    match (data.parents(), &data.made_from(path)[..]) {
        ([parent], [source]) => name_in_files(parent, source),
        _ => path.clone(),
    }
}

/// The dataset's hashes under the interpretation that matches `saved`, or else under the most likely one.
fn dataset_hashes(dataset: &Dataset, saved: &Fingerprint) -> Result<Vec<(&'static str, String)>> {
    let mut first = Interpretation::default();
    let likeliest = first.of(dataset)?.named();
    let is_saved = |(name, hash): &(&str, String)| saved.get(*name) == Some(hash);
    for choices in (0..1 << first.decided.min(MAX_CHOICES)).take_while(|_| likeliest.first().is_some_and(is_saved)) {
        let named = Interpretation { choices, decided: 0 }.of(dataset)?.named();
        if named.iter().all(is_saved) && saved.contains_key("steps") == named.iter().any(|(name, _)| *name == "steps") {
            return Ok(named);
        }
    }
    Ok(likeliest)
}

/// The named values that decided the order, as format 1 wrote them.
pub(super) fn fingerprint(data: &LoaderData, saved: &Fingerprint) -> Result<Fingerprint> {
    let order = &data.order;
    let layout = &data.layout;
    let sized = data.sized_table()?;
    let mut all = dataset_hashes(&data.dataset, saved)?;
    if order.batch_size != u64::MAX {
        all.push(("batch_size", order.batch_size.to_string()));
    }
    all.push(("shuffle", order.shuffle.to_string()));
    if data.seed_affects_order()? {
        all.push(("seed", order.seed.to_string()));
    }
    if data.pools_affect_order()? {
        all.extend([("memory", data.budget.memory.to_string()), ("columns", format!("{} bytes", sized.bytes))]);
    }
    let path = || layout.measured_path();
    match (&order.unit, &layout.form) {
        (_, Form::Windows(windows)) => {
            all.push(("windows", describe_windows(windows, &path())));
            // The last non-null value, and so whether a series has a window, depends on `mask_nan`.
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
            // Stored padding used to be packed too, so a mask that marks any padding changes the packs.
            if let Some(mask) = layout.pack_mask.map(|column| &layout.readings[layout.columns[column].reading].leaf)
                && data.summary()?.lengths != data.dataset.own_lengths(&mask.names)?
            {
                all.push((
                    "stored padding",
                    format!("left out by '{}': drop that column to go on as before", mask.path()),
                ));
            }
        }
        _ => {}
    }
    Ok(all.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

fn describe_windows(windows: &Windows, path: &str) -> String {
    let crate::layout::Anchors { sample, count, stride, min_past, min_future, holdout, total, .. } = windows.anchors;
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

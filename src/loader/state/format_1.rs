//! States of format 1, and the orders 1 and 2 in which they go on. Nothing else knows how that format is spelled.

use twox_hash::XxHash64;

use super::Fingerprint;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::layout::{Form, Overflow, Sample, Strategy, Windows};
use crate::loader::data::LoaderData;
use crate::plan::{OrderVersion, Unit};

/// What the program that opens `dataset` may have opened when it ran in that version of the order, if that differs.
///
/// This is the one place where a state swaps a loader's dataset.
pub(super) fn earlier_datasets(dataset: &Dataset, version: OrderVersion) -> Result<Vec<Dataset>> {
    Ok(match version {
        // A dataset that was the source of another was copied into memory.
        OrderVersion::First => Vec::from_iter(dataset.over_copies()?),
        OrderVersion::Second | OrderVersion::Third => Vec::new(),
    })
}

/// The version that a state has for the order of `data`. Order 2 was called 1 wherever their batches are the same.
pub(super) fn stated_version(data: &LoaderData) -> Result<OrderVersion> {
    Ok(match data.budget.version {
        OrderVersion::Second if !data.pools_show()? && !data.order.sorts_batches() => OrderVersion::First,
        version => version,
    })
}

/// The versions for which a state may have `stated`, the likelier first.
pub(super) fn versions_called(stated: OrderVersion) -> Vec<OrderVersion> {
    if stated == OrderVersion::First { vec![OrderVersion::Second, stated] } else { vec![stated] }
}

/// What decided the order, by name, as format 1 spelled it.
pub(super) fn fingerprint(data: &LoaderData) -> Result<Fingerprint> {
    let (order, layout, survey) = (&data.order, &data.layout, data.survey()?);
    let hashes = data.dataset.fingerprint().named();
    let mut all: Vec<_> = hashes.map(|(name, hash)| (name, format!("{hash:016x}"))).collect();
    if order.batch_size != u64::MAX {
        all.push(("batch_size", order.batch_size.to_string()));
    }
    all.push(("shuffle", order.shuffle.to_string()));
    if data.seed_shows()? {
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
            // Stored padding was packed, so a mask that marks any makes other packs.
            if let Some(mask) = layout.pack_mask.map(|column| &layout.readings[layout.columns[column].reading].leaf)
                && data.extent()?.lengths != data.dataset.own_lengths(&mask.names)?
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

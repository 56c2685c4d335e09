//! What datasets that are laid end to end have in common, for `concat` and `mix`.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields, Schema};

use crate::column::{Names, field_at};
use crate::dataset::Dataset;
use crate::dataset::fingerprint::{Fingerprint, combined_hash};
use crate::dataset::mixture::MixturePart;
use crate::dataset::origin::{Origin, Outline};
use crate::dataset::series::Series;
use crate::dataset::vocabulary::Coding;
use crate::error::{Error, Result, bail, error};
use crate::source::{Conflict, check, unreadable, widen_fields};
use crate::warning::{Warning, WarningKind, Warnings};

/// The dataset of `origin` over `parts`. A column that they do not agree on is an error only when it is read.
pub(super) fn chain(parts: Vec<Dataset>, step: &str, is_drawn: bool, origin: impl Origin) -> Result<Dataset> {
    let warnings = Warnings::after(parts.iter().map(Dataset::warnings));
    let mut fields = parts[0].outline().schema.fields().clone();
    for (index, part) in parts.iter().enumerate().skip(1) {
        fields =
            common_fields(&fields, part.outline().schema.fields(), &format!("datasets 0 and {index} of the {step}"));
    }
    let vocabularies = common_vocabularies(&parts, step, &mut fields, &warnings)?;
    if fields.iter().all(|field| check(&vec![field.clone()].into(), "").is_err()) {
        check(&fields, "")?;
    }
    let cache = parts.iter().map(|part| &part.outline().cache).find(|cache| cache.folder().is_some());
    let outline = Outline {
        series: common_series(&parts, &fields, step)?,
        schema: Arc::new(Schema::new(fields)),
        vocabularies,
        is_drawn,
        cache: cache.cloned().unwrap_or_default(),
    };
    Ok(Dataset::new(outline, origin, parts, warnings))
}

fn refused(field: &FieldRef, reason: &Error) -> FieldRef {
    Arc::new(unreadable(field.name(), reason).with_data_type(field.data_type().clone()))
}

/// The fields of both, matched by name and widened as those of files are.
fn common_fields(ours: &Fields, theirs: &Fields, both: &str) -> Fields {
    let lone = |field| refused(field, &error!(Value, "only one of {both} has this column; leave it out with drop"));
    let common = |field: &FieldRef, other: &FieldRef| {
        if let (DataType::Struct(ours), DataType::Struct(theirs)) = (field.data_type(), other.data_type()) {
            let data_type = DataType::Struct(common_fields(ours, theirs, both));
            return Arc::new(field.as_ref().clone().with_data_type(data_type).with_nullable(true));
        }
        let [ours, theirs] = [field, other].map(|field| Fields::from(vec![field.clone()]));
        match widen_fields(&ours, &theirs) {
            _ if check(&ours, "").is_err() => field.clone(),
            _ if check(&theirs, "").is_err() => other.clone(),
            Ok(widened) => widened[0].clone(),
            Err(Conflict { found: [Some(expected), Some(found)], .. }) => refused(
                field,
                &error!(Value, "expected one type in {both}, found {expected} and {found}; spec= can make them agree"),
            ),
            Err(Conflict { path, .. }) => {
                refused(field, &error!(Value, "only one of {both} has '{}'; leave it out with drop", path.join(".")))
            }
        }
    };
    let matched = ours
        .iter()
        .map(|field| theirs.find(field.name()).map_or_else(|| lone(field), |(_, other)| common(field, other)));
    matched.chain(theirs.iter().filter(|field| ours.find(field.name()).is_none()).map(lone)).collect()
}

/// The vocabularies that all have. A column whose codes differ is made unreadable in `fields`.
fn common_vocabularies(
    parts: &[Dataset],
    step: &str,
    fields: &mut Fields,
    warnings: &Warnings,
) -> Result<Vec<(Names, Arc<Coding>)>> {
    let (mut common, mut seen) = (Vec::new(), Vec::new());
    for (path, coding) in parts.iter().flat_map(|part| &part.outline().vocabularies) {
        if seen.contains(&path) {
            continue;
        }
        seen.push(path);
        let mut differing = None;
        // Backwards, so that the first that differs is the one named.
        for (index, part) in parts.iter().enumerate().rev() {
            let agrees = match (parts[0].outline().coding(path), part.outline().coding(path)) {
                (Some(first), Some(own)) => first.agrees_with(own)?,
                (first, own) => first.or(own).is_none_or(|only| only.is_labels),
            };
            if !agrees {
                differing = Some(index);
            }
        }
        let Some(index) = differing else {
            common.push((path.clone(), coding.clone()));
            continue;
        };
        if parts.iter().filter_map(|part| part.outline().coding(path)).all(|coding| coding.is_labels) {
            let cause = format_args!(
                "datasets 0 and {index} of the {step} give its labels different names, and the codes are kept as they are"
            );
            warnings.give(
                Warning::new(WarningKind::Data, cause, "map can give them the same codes").in_column(path.join(".")),
            );
            continue;
        }
        let reason = error!(
            Value,
            "datasets 0 and {index} of the {step} have different vocabularies; give both the same values"
        );
        if field_at(fields, path).is_none() {
            return Err(reason.in_column(path.join(".")));
        }
        *fields = fields
            .iter()
            .map(|field| if *field.name() == path[0] { refused(field, &reason) } else { field.clone() })
            .collect();
    }
    Ok(common)
}

fn common_series(parts: &[Dataset], fields: &Fields, step: &str) -> Result<Option<Series>> {
    let Some(all) = parts.iter().map(|part| part.outline().series.as_ref()).collect::<Option<Vec<_>>>() else {
        if parts.iter().any(Dataset::has_history) {
            bail!(
                Value,
                "a part of split_time with history can only be in a {step} with other groups, and one dataset has none"
            );
        }
        return Ok(None);
    };
    let first = all[0];
    let lists: Vec<Names> =
        first.lists.iter().filter(|list| all.iter().all(|own| own.lists.contains(list))).cloned().collect();
    let mut unchecked: Vec<Names> =
        all.iter().flat_map(|own| own.lists.iter().chain(&own.unchecked)).cloned().collect();
    unchecked.retain(|list| !lists.contains(list));
    unchecked.sort_unstable();
    unchecked.dedup();
    let is_readable =
        |path: &&Names| fields.find(&path[0]).is_some_and(|(_, top)| check(&vec![top.clone()].into(), "").is_ok());
    Ok(Some(Series {
        keys: first.keys.iter().filter(is_readable).cloned().collect(),
        time: first.time.clone().filter(|_| all.iter().all(|own| own.time == first.time)),
        grid: first.grid.clone().filter(|_| all.iter().all(|own| own.grid == first.grid)),
        may_repeat_times: all.iter().any(|own| own.may_repeat_times),
        is_timed_by_position: false,
        has_history: all.iter().any(|own| own.has_history),
        can_be_cut: all.iter().all(|own| own.can_be_cut),
        extended: all.iter().flat_map(|own| own.extended.iter().cloned()).collect(),
        lists,
        unchecked,
    }))
}

/// The draws from `datasets` end to end, each of which has its share of an epoch.
pub(super) fn mixture_parts(datasets: &[Dataset], shares: &[f64]) -> Result<Vec<MixturePart>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for (dataset, &share) in datasets.iter().zip(shares) {
        let rows = dataset.row_count()?;
        match dataset.mixture()? {
            None => parts.push(MixturePart::new(start..start + rows, share, None)),
            Some(inner) => parts.extend(inner.parts.iter().map(|part| MixturePart {
                rows: start + part.rows.start..start + part.rows.end,
                share: part.share * share,
                ..part.clone()
            })),
        }
        start += rows;
    }
    Ok(parts)
}

/// Each hash of all the parts in one.
pub(super) fn fingerprint_across(parts: &[Dataset]) -> Fingerprint {
    let all: Vec<Fingerprint> = parts.iter().map(Dataset::fingerprint).collect();
    let across = |pick: fn(&Fingerprint) -> u64| combined_hash(all.iter().map(pick));
    let unless_unset =
        |pick: fn(&Fingerprint) -> u64| if all.iter().all(|own| pick(own) == 0) { 0 } else { across(pick) };
    Fingerprint {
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

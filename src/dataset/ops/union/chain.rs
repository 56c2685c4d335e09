//! Reconciles the columns, vocabularies and series of several datasets, for `concat` and `mix`.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef, Fields, Schema};

use crate::column::{Names, field_at};
use crate::dataset::Dataset;
use crate::dataset::info::{DatasetInfo, Draws};
use crate::dataset::mixture::MixturePart;
use crate::dataset::nested::leaf_paths;
use crate::dataset::ops::columns::Label;
use crate::dataset::series::Series;
use crate::dataset::vocabulary::{Coding, Vocabulary, Word};
use crate::error::{Error, Result, bail, error};
use crate::meaning::Meaning;
use crate::memory::Threads;
use crate::source::{Conflict, check, unreadable, widen_fields};

/// The parts with the same codes for their classes, and the same order in their stacked columns.
///
/// A part that cannot be aligned stays unchanged, and reading the column is then an error.
pub(super) fn aligned(parts: &[Dataset]) -> Vec<Dataset> {
    let mut classes: Vec<(Names, Vec<Word>)> = Vec::new();
    for (path, coding) in parts.iter().flat_map(|part| &part.info().vocabularies).filter(|(_, own)| own.is_labels) {
        let names = coding.declared.values().unwrap_or_default();
        match classes.iter_mut().find(|(known, _)| known == path) {
            Some((_, known)) if known == names => {}
            Some((_, known)) => {
                known.extend(Vec::from_iter(names.iter().filter(|name| !known.contains(name)).cloned()))
            }
            None => classes.push((path.clone(), names.to_vec())),
        }
    }
    let leaves = leaf_paths(parts[0].info().schema.fields());
    let mut stacks: Vec<(&Names, Meaning)> = leaves.iter().zip(parts[0].meanings(&leaves)).collect();
    stacks.retain(|(_, meaning)| !meaning.stacked.is_empty());
    let align = |part: &Dataset| {
        let mut part = part.clone();
        for (path, meaning) in &stacks {
            if part.check_has([*path], "").is_ok() {
                part = part.stacked_as(path, &meaning.stacked).unwrap_or(part);
            }
        }
        let differs = |(path, names): &&(Names, Vec<Word>)| {
            part.info().coding(path).is_some_and(|own| own.is_labels && own.declared.values() != Some(names))
        };
        let classes =
            classes.iter().filter(differs).map(|(path, names)| (path.clone(), Vocabulary::new(names.clone())));
        let label = Label { classes: classes.collect(), ..Label::default() };
        if label.is_empty() { part } else { part.then(label).unwrap_or(part) }
    };
    parts.iter().map(align).collect()
}

/// The info of `parts` concatenated. A column that they disagree on is an error only when it is read.
pub(super) fn chain(parts: &[Dataset], step: &str, draws: Draws) -> Result<DatasetInfo> {
    let mut fields = parts[0].info().schema.fields().clone();
    for (index, part) in parts.iter().enumerate().skip(1) {
        fields = common_fields(&fields, part.info().schema.fields(), &format!("datasets 0 and {index} of the {step}"));
    }
    let vocabularies = Threads::shared().run(|| common_vocabularies(parts, step, &mut fields))?;
    if fields.iter().all(|field| check(&vec![field.clone()].into(), "").is_err()) {
        check(&fields, "")?;
    }
    let cache = parts.iter().map(|part| &part.info().cache).find(|cache| cache.folder().is_some());
    Ok(DatasetInfo {
        series: common_series(parts, &fields, step)?,
        schema: Arc::new(Schema::new(fields)),
        vocabularies,
        draws: parts.iter().map(|part| part.info().draws).fold(draws, Ord::max),
        cache: cache.cloned().unwrap_or_default(),
    })
}

fn unreadable_field(field: &FieldRef, reason: &Error) -> FieldRef {
    Arc::new(unreadable(field.name(), reason).with_data_type(field.data_type().clone()))
}

/// The fields of both, matched by name and widened in the same way as across files.
fn common_fields(ours: &Fields, theirs: &Fields, both: &str) -> Fields {
    let lone =
        |field| unreadable_field(field, &error!(Value, "only one of {both} has this column; leave it out with drop"));
    let common = |field: &FieldRef, other: &FieldRef| {
        if let (DataType::Struct(ours), DataType::Struct(theirs)) = (field.data_type(), other.data_type()) {
            let data_type = DataType::Struct(common_fields(ours, theirs, both));
            return Arc::new(field.as_ref().clone().with_data_type(data_type).with_nullable(true));
        }
        let [first, second] = [field, other].map(|field| Meaning::of(field).stacked);
        if first != second && first.iter().any(|name| second.contains(name)) {
            let first = first.join(", ");
            let second = second.join(", ");
            return unreadable_field(
                field,
                &error!(Value, "{both} stack {first} and {second}; stack the same columns in one order"),
            );
        }
        let [ours, theirs] = [field, other].map(|field| Fields::from(vec![field.clone()]));
        match widen_fields(&ours, &theirs) {
            _ if check(&ours, "").is_err() => field.clone(),
            _ if check(&theirs, "").is_err() => other.clone(),
            Ok(widened) => widened[0].clone(),
            Err(Conflict { found: [Some(expected), Some(found)], .. }) => unreadable_field(
                field,
                &error!(Value, "expected one type in {both}, found {expected} and {found}; spec= can make them agree"),
            ),
            Err(Conflict { path, .. }) => unreadable_field(
                field,
                &error!(Value, "only one of {both} has '{}'; leave it out with drop", path.join(".")),
            ),
        }
    };
    let matched = ours
        .iter()
        .map(|field| theirs.find(field.name()).map_or_else(|| lone(field), |(_, other)| common(field, other)));
    matched.chain(theirs.iter().filter(|field| ours.find(field.name()).is_none()).map(lone)).collect()
}

/// The vocabularies that all the parts share. A column whose codes differ is marked unreadable in `fields`.
fn common_vocabularies(parts: &[Dataset], step: &str, fields: &mut Fields) -> Result<Vec<(Names, Arc<Coding>)>> {
    let mut common = Vec::new();
    let mut seen = Vec::new();
    for (path, coding) in parts.iter().flat_map(|part| &part.info().vocabularies) {
        if seen.contains(&path) {
            continue;
        }
        seen.push(path);
        let mut differing = None;
        // Iterate backwards, so that the error names the first part that differs.
        for (index, part) in parts.iter().enumerate().rev() {
            let agrees = match (parts[0].info().coding(path), part.info().coding(path)) {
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
        let reason = error!(
            Value,
            "datasets 0 and {index} of the {step} have different vocabularies; give both the same values"
        );
        if field_at(fields, path).is_none() {
            return Err(reason.in_column(path.join(".")));
        }
        *fields = fields
            .iter()
            .map(|field| if *field.name() == path[0] { unreadable_field(field, &reason) } else { field.clone() })
            .collect();
    }
    Ok(common)
}

fn common_series(parts: &[Dataset], fields: &Fields, step: &str) -> Result<Option<Series>> {
    let Some(all) = parts.iter().map(|part| part.info().series.as_ref()).collect::<Option<Vec<_>>>() else {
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
        can_be_sliced: all.iter().all(|own| own.can_be_sliced),
        extended: all.iter().flat_map(|own| own.extended.iter().cloned()).collect(),
        lists,
        unchecked,
    }))
}

/// The mixture parts of `datasets` concatenated, each with its share of an epoch.
pub(super) fn mixture_parts(datasets: &[Dataset], shares: &[f64]) -> Result<Vec<MixturePart>> {
    let mut parts = Vec::new();
    let mut start = 0;
    for (dataset, &share) in datasets.iter().zip(shares) {
        let rows = dataset.row_count()?;
        match dataset.mixture()? {
            None => parts.push(MixturePart::new(start..start + rows, share, None)),
            Some(inner) => parts.extend(inner.parts.iter().map(|part| MixturePart {
                rows: start + part.rows.start..start + part.rows.end,
                share: part.share * share,
                lengths: None,
                ..part.clone()
            })),
        }
        start += rows;
    }
    Ok(parts)
}

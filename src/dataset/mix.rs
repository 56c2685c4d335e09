//! A dataset that draws from several in fixed proportions.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Fields, Schema, SchemaRef};

use super::nested::{conform, leaf_paths};
use super::split::second_share;
use super::{Dataset, Origin};
use crate::column::{item_field, prune, with_item};
use crate::error::{Error, Result, bail, error};
use crate::memory::Threads;
use crate::source::{Section, Table};
use crate::warning::Warnings;

/// What an epoch draws from a mix, whose table is its parts end to end.
pub(crate) struct Mixture {
    /// The rows of each part in that table.
    pub parts: Vec<Range<u64>>,
    /// The rows that each part gives an epoch. A part with no rows gives none.
    pub quotas: Vec<u64>,
}

pub(super) struct Mix {
    pub parts: Vec<Dataset>,
    pub mixture: Mixture,
    weights: Vec<f64>,
}

/// A dataset of `rows` rows an epoch, drawn from `datasets` in proportion to `weights`.
///
/// `rows` defaults to the sum of their lengths. A part repeats a row only after it has given all of its rows.
/// The parts must have the same columns and vocabularies.
///
/// ```
/// let reviews = |stars| sheaf::Dataset::builder("data/reviews.parquet").filter(stars).open();
/// let balanced = sheaf::mix(&[reviews("stars < 3")?, reviews("stars >= 3")?], &[1.0, 1.0], Some(500))?;
/// assert_eq!(balanced.len()?, 500);
/// # Ok::<(), sheaf::Error>(())
/// ```
pub fn mix(datasets: &[Dataset], weights: &[f64], rows: Option<u64>) -> Result<Dataset> {
    if datasets.is_empty() || datasets.len() != weights.len() {
        bail!(Value, "mix expects some datasets and a weight for each, found {} and {}", datasets.len(), weights.len());
    }
    let total: f64 = weights.iter().sum();
    if !(total > 0.0 && total.is_finite()) || weights.iter().any(|&weight| weight < 0.0) {
        bail!(Value, "mix expects finite weights that are not negative and not all zero, found {weights:?}");
    }
    if rows == Some(0) {
        bail!(Value, "mix expects rows of at least 1, found 0");
    }
    let (schema, mut parts, mut shares, mut own_rows) = (common_schema(datasets)?, Vec::new(), Vec::new(), 0u64);
    for (index, (dataset, &weight)) in datasets.iter().zip(weights).enumerate() {
        let len = dataset.len()?;
        own_rows = own_rows.saturating_add(len);
        match &dataset.0.origin {
            _ if len == 0 && weight > 0.0 => {
                bail!(Value, "dataset {index} of the mix has no rows, but a weight of {weight}")
            }
            Origin::Mix(inner) => {
                parts.extend(inner.parts.iter().cloned());
                shares.extend(inner.weights.iter().map(|within| within * (weight / total)));
            }
            _ => {
                parts.push(dataset.clone());
                shares.push(weight / total);
            }
        }
    }
    Threads::shared().run(|| check_vocabularies(datasets))?;
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for part in &parts {
        let start = ranges.last().map_or(0, |last| last.end);
        ranges.push(start..start + part.len()?);
    }
    let mixture = Mixture { parts: ranges, quotas: quotas(&shares, rows.unwrap_or(own_rows)) };
    let warnings = Warnings::after(parts.iter().map(Dataset::warnings));
    Ok(Dataset::new(schema, Origin::Mix(Mix { parts, mixture, weights: shares }), warnings))
}

/// Whole numbers that add up to `rows`, by largest remainder. A tie goes to the earlier part.
fn quotas(shares: &[f64], rows: u64) -> Vec<u64> {
    let scaled: Vec<u128> = shares.iter().map(|share| (share * (1u64 << 62) as f64) as u128).collect();
    let total: u128 = scaled.iter().sum();
    let mut quotas: Vec<u64> = scaled.iter().map(|share| (share * u128::from(rows) / total) as u64).collect();
    let mut by_remainder: Vec<usize> = (0..shares.len()).collect();
    by_remainder.sort_by_key(|&part| std::cmp::Reverse(scaled[part] * u128::from(rows) % total));
    let left = rows - quotas.iter().sum::<u64>();
    by_remainder[..left as usize].iter().for_each(|&part| quotas[part] += 1);
    quotas
}

fn check_vocabularies(datasets: &[Dataset]) -> Result<()> {
    let first = datasets[0].vocabularies()?;
    for (index, dataset) in datasets.iter().enumerate().skip(1) {
        let own = dataset.vocabularies()?;
        let lone =
            first.iter().find(|entry| !own.contains(entry)).or_else(|| own.iter().find(|entry| !first.contains(entry)));
        if let Some((path, _)) = lone {
            let error = error!(
                Value,
                "datasets 0 and {index} of the mix have different vocabularies; give both the same values"
            );
            return Err(error.in_column(path.join(".")));
        }
    }
    Ok(())
}

fn common_schema(datasets: &[Dataset]) -> Result<SchemaRef> {
    let mut fields = datasets[0].0.schema.fields().clone();
    for (index, dataset) in datasets.iter().enumerate().skip(1) {
        fields = common_fields(&fields, dataset.0.schema.fields(), "", index)?;
    }
    Ok(Arc::new(Schema::new(fields)))
}

/// Fields are matched by name. They may differ in order, in whether they can be null, and in the width of offsets.
fn common_fields(ours: &Fields, theirs: &Fields, parent: &str, index: usize) -> Result<Fields> {
    let lone = |of: &Fields, among: &Fields| of.iter().find(|field| among.find(field.name()).is_none()).cloned();
    if let Some(field) = lone(ours, theirs).or_else(|| lone(theirs, ours)) {
        let error = error!(
            Value,
            "only one of datasets 0 and {index} of the mix has this column; choose the same ones with columns="
        );
        return Err(error.in_column(format_args!("{parent}{}", field.name())));
    }
    let each = |field: &Arc<Field>| {
        let (_, other) = theirs.find(field.name()).expect("both have the same names");
        common_field(field, other, &format!("{parent}{}", field.name()), index)
    };
    ours.iter().map(each).collect()
}

fn common_field(ours: &Field, theirs: &Field, path: &str, index: usize) -> Result<Field> {
    use DataType::{Binary, FixedSizeList, LargeBinary, LargeList, LargeUtf8, List, Map, Struct, Utf8};
    let around = |list| {
        let items = item_field(ours.data_type()).zip(item_field(theirs.data_type())).expect("both are lists");
        common_field(items.0, items.1, path, index).map(|item| with_item(list, item.into()))
    };
    let same_shape = ours.extension_type_metadata() == theirs.extension_type_metadata();
    let data_type = match (ours.data_type(), theirs.data_type()) {
        (Struct(ours), Struct(theirs)) => Struct(common_fields(ours, theirs, &format!("{path}."), index)?),
        (FixedSizeList(_, a), FixedSizeList(_, b)) if a == b && same_shape => around(ours.data_type())?,
        (list @ (List(_) | LargeList(_)), List(_))
        | (List(_) | LargeList(_), list @ LargeList(_))
        | (list @ Map(..), Map(..)) => around(list)?,
        (Utf8, LargeUtf8) | (LargeUtf8, Utf8) => LargeUtf8,
        (Binary, LargeBinary) | (LargeBinary, Binary) => LargeBinary,
        (expected, found) if expected == found && same_shape => found.clone(),
        (expected, found) => {
            let error = error!(
                Value,
                "expected {expected} as in dataset 0 of the mix, found {found} in dataset {index}; spec= can make them agree"
            );
            return Err(error.in_column(path));
        }
    };
    Ok(ours.clone().with_data_type(data_type).with_nullable(ours.is_nullable() || theirs.is_nullable()))
}

impl Mix {
    pub fn split(&self, fraction: f64, seed: u64) -> Result<(Dataset, Dataset)> {
        let (first, second): (Vec<_>, Vec<_>) =
            self.parts.iter().map(|part| part.split(fraction, seed)).collect::<Result<_>>()?;
        let rows = self.mixture.quotas.iter().sum();
        let held_out = second_share(rows, fraction);
        Ok((mix(&first, &self.weights, Some(rows - held_out))?, mix(&second, &self.weights, Some(held_out))?))
    }

    pub fn table(&self, schema: SchemaRef) -> Result<Arc<dyn Table>> {
        let parts = self.parts.iter().zip(&self.mixture.parts).map(|(part, rows)| Ok((rows.clone(), part.table()?)));
        Ok(Arc::new(Chained { schema, parts: parts.collect::<Result<_>>()? }))
    }
}

/// Tables end to end.
struct Chained {
    schema: SchemaRef,
    parts: Vec<(Range<u64>, Arc<dyn Table>)>,
}

impl Table for Chained {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn sections(&self, wanted: &SchemaRef) -> Vec<Section> {
        let paths = leaf_paths(wanted.fields());
        self.parts.iter().flat_map(|(_, part)| part.sections(&prune(part.schema(), &paths))).collect()
    }

    fn read(&self, ranges: &[Range<u64>], wanted: &SchemaRef) -> Result<Vec<RecordBatch>> {
        let (paths, mut chunks) = (leaf_paths(wanted.fields()), Vec::new());
        for (rows, part) in &self.parts {
            let within = |row: u64| row.clamp(rows.start, rows.end) - rows.start;
            let own: Vec<_> = ranges
                .iter()
                .map(|range| within(range.start)..within(range.end))
                .filter(|own| !own.is_empty())
                .collect();
            if !own.is_empty() {
                for chunk in part.read(&own, &prune(part.schema(), &paths))? {
                    chunks.push(conform(&chunk, wanted)?);
                }
            }
        }
        Ok(chunks)
    }

    fn locate(&self, row: u64, error: Error) -> Error {
        match self.parts.iter().find(|(rows, _)| rows.contains(&row)) {
            Some((rows, part)) => part.locate(row - rows.start, error),
            None => error,
        }
    }
}

//! Weighted sampling of rows, redrawn each epoch.

use arrow::compute::cast;
use arrow::datatypes::Float64Type;
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use serde::{Deserialize, Serialize};

use crate::column::{ColumnPath, Names, field_at};
use crate::dataset::Dataset;
use crate::dataset::description::listed;
use crate::dataset::info::{DatasetInfo, Draws, into_paths};
use crate::dataset::mixture::{Mixture, MixturePart};
use crate::dataset::nested::column;
use crate::dataset::scan::{pieces, scan};
use crate::error::{Result, bail, error};
use crate::plan::Weights;
use crate::type_name::type_name;

impl Dataset {
    /// Each epoch samples `rows` rows (by default the dataset's length), in proportion to the weights in `column`.
    ///
    /// A weight that is negative, null or not finite is an error. The weights take 8 bytes per row.
    ///
    /// ```
    /// let data = sheaf::Dataset::open("data/reviews.parquet")?;
    /// assert_eq!(data.weighted("stars", Some(5000))?.len()?, 5000);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn weighted(&self, column: impl Into<ColumnPath>, rows: Option<u64>) -> Result<Self> {
        let paths = self.scalars(&[column.into()], "weighted")?;
        let [path] = &paths[..] else { bail!(Value, "weighted takes one column, but found {}", listed(&paths)) };
        let found = field_at(self.info().schema.fields(), path).expect("the path is resolved").data_type();
        if !found.is_numeric() && *found != DataType::Boolean {
            return Err(error!(
                Type,
                "weighted expects numbers, found {}; balanced takes any values",
                type_name(found)
            )
            .in_column(path.join(".")));
        }
        self.draw(Draw { paths, is_balanced: false, rows })
    }

    /// As [`Self::weighted`], with each value of `columns` equally likely. A null is a value too.
    pub fn balanced(
        &self,
        columns: impl IntoIterator<Item = impl Into<ColumnPath>>,
        rows: Option<u64>,
    ) -> Result<Self> {
        let paths = self.scalars(&into_paths(columns), "balanced")?;
        self.draw(Draw { paths, is_balanced: true, rows })
    }

    fn draw(&self, draw: Draw) -> Result<Self> {
        if draw.rows == Some(0) {
            bail!(Value, "{} expects rows of at least 1, found 0", draw.name());
        }
        self.then(draw)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Draw {
    pub paths: Vec<Names>,
    is_balanced: bool,
    pub rows: Option<u64>,
}

impl Draw {
    pub fn name(&self) -> &'static str {
        if self.is_balanced { "balanced" } else { "weighted" }
    }

    /// Normalises the probabilities so that every class has the same total.
    fn balance(&self, data: &Dataset, probabilities: &mut [f64]) -> Result<()> {
        let strata = data.strata(&self.paths)?;
        let mut totals = vec![0.0; strata.sizes.len()];
        for (&class, probability) in strata.of_rows.iter().zip(&*probabilities) {
            totals[class as usize] += probability;
        }
        for (&class, probability) in
            strata.of_rows.iter().zip(probabilities).filter(|(_, probability)| **probability > 0.0)
        {
            *probability /= totals[class as usize];
        }
        Ok(())
    }

    /// Multiplies each probability by its row's weight.
    fn weigh(&self, data: &Dataset, probabilities: &mut [f64]) -> Result<()> {
        let (table, wanted) = data.rows_to_scan(&self.paths)?;
        let path = &self.paths[0];
        let is_valid = |weight: &f64| (0.0..=f64::MAX).contains(weight);
        let read = |first: u64, chunk: &RecordBatch| {
            let weights = cast(&column(chunk, path)?, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
            let are_valid = weights.values().iter().fold(true, |all, weight| all & is_valid(weight));
            if are_valid && weights.null_count() == 0 {
                return Ok((first as usize, weights));
            }
            let invalid = weights.iter().enumerate().find(|(_, weight)| !weight.as_ref().is_some_and(is_valid));
            let (row, found) = invalid.expect("some weight is null or out of range");
            let found = found.map_or("null".to_owned(), |weight| weight.to_string());
            let error = error!(
                Value,
                "expected a finite weight that is not negative, found {found}; filter can leave such rows out"
            );
            Err(error.in_column(path.join(".")).at_row(row as u64))
        };
        scan(&*table, &wanted, &pieces(&*table, &wanted)?, read, |(first, weights)| {
            probabilities[first..]
                .iter_mut()
                .zip(weights.values())
                .for_each(|(probability, weight)| *probability *= weight);
            Ok(())
        })
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        format!(
            "{}({}{})",
            self.name(),
            listed(&self.paths),
            self.rows.map(|rows| format!(", rows={rows}")).unwrap_or_default()
        )
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, ())> {
        inputs[0].check_has(&self.paths, self.name())?;
        Ok((DatasetInfo { draws: Draws::Weights, ..inputs[0].info().clone() }, ()))
    }

    /// Over a mix, the weights multiply the rows' probabilities in the mix.
    pub(in crate::dataset) fn mixture(&self, data: &Dataset) -> Result<Mixture> {
        let rows = data.row_count()?;
        let before = data.mixture()?;
        let mut probabilities = before.map_or_else(|| vec![1.0; rows as usize], |mixture| mixture.chances().collect());
        if self.is_balanced {
            self.balance(data, &mut probabilities)?
        } else {
            self.weigh(data, &mut probabilities)?
        }
        let weights = Weights::new(probabilities);
        let chosen = self.rows.or(before.and_then(Mixture::chosen_rows));
        if weights.are_all_zero() && (rows > 0 || chosen.is_some()) {
            return Err(error!(Value, "{} has no row with a weight above 0 to draw", self.name())
                .in_column(self.paths[0].join(".")));
        }
        Ok(Mixture::new(vec![MixturePart::new(0..rows, 1.0, Some(weights))], chosen, rows))
    }
}

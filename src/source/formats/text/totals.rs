//! Detects a row of totals, which spreadsheets put below or above a table.

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use arrow_array::{Array, ArrayRef, RecordBatch};

use crate::error::{Result, error};
use crate::source::request::text_options::CsvOptions;
use crate::source::storage::listing::FoundFile;

/// A total may be followed by an average, or by a note.
const LAST_ROWS: usize = 3;
/// With fewer rows than this, an unlabelled sum may be a coincidence.
const MIN_UNLABELLED_ROWS: u64 = 8;

const WORDS: [&str; 26] = [
    "total",
    "totals",
    "subtotal",
    "sum",
    "sums",
    "all",
    "overall",
    "average",
    "avg",
    "mean",
    "gesamt",
    "insgesamt",
    "summe",
    "gesamtsumme",
    "gesamtergebnis",
    "totale",
    "totaal",
    "totalt",
    "totaux",
    "suma",
    "summa",
    "somme",
    "razem",
    "toplam",
    "итого",
    "всего",
];
/// Labels in scripts that have no spaces between words, and so are matched as substrings.
const SUBSTRINGS: [&str; 9] = ["合計", "合计", "总计", "總計", "総計", "小計", "합계", "총계", "Σ"];

fn is_total_label(cell: &str) -> bool {
    let words: Vec<&str> = cell.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).take(4).collect();
    let is_total = |word: &&str| WORDS.contains(&word.to_lowercase().as_str());
    let has_substring = cell.chars().count() <= 8 && SUBSTRINGS.iter().any(|label| cell.contains(label));
    has_substring
        || (words.len() <= 3 && words.iter().any(is_total))
        || words.first().is_some_and(|first| first.eq_ignore_ascii_case("total"))
}

fn is_note(cell: &str) -> bool {
    const NOTES: [&str; 10] =
        ["source", "sources", "data source", "note", "notes", "quelle", "fuente", "fonte", "bron", "last updated"];
    let start = cell.split_once(':').map(|(start, _)| start.trim().to_lowercase());
    cell.starts_with(['©', '*']) || start.is_some_and(|start| NOTES.contains(&start.as_str()))
}

/// The unit of a number's last digit, such as 0.01 for 2.35. At most 1.
fn last_digit_unit(value: f64) -> f64 {
    0.1f64.powi(value.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len() as i32))
}

/// Checks the rows of each file in turn.
#[derive(Default)]
pub struct Totals {
    options: CsvOptions,
    file: usize,
    rows: u64,
    /// One per numeric column.
    sums: Vec<Sum>,
    /// One per column.
    nulls: Vec<usize>,
    first: Option<Row>,
    last: Vec<Row>,
    found: Option<Total>,
}

#[derive(Clone, Copy)]
struct Total {
    file: usize,
    row: u64,
    /// The number of rows from this one to the end. None if it is the first row.
    rows_to_end: Option<usize>,
    is_note: bool,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    total: f64,
    magnitude: f64,
    count: f64,
    nonzero: f64,
}

impl Sum {
    /// A `times` of -1 removes the value.
    fn add(&mut self, value: f64, times: f64) {
        self.total += times * value;
        self.magnitude += times * value.abs();
        self.count += times;
        self.nonzero += times * f64::from(value != 0.0);
    }

    /// Uses several independent accumulators, so that the additions overlap.
    fn add_all(&mut self, values: &[f64]) {
        let (blocks, rest) = values.as_chunks::<4>();
        let mut totals = [0.0; 4];
        let mut magnitudes = [0.0; 4];
        for block in blocks {
            for lane in 0..4 {
                totals[lane] += block[lane];
                magnitudes[lane] += block[lane].abs();
            }
        }
        self.total += totals.iter().sum::<f64>();
        self.magnitude += magnitudes.iter().sum::<f64>();
        self.count += blocks.as_flattened().len() as f64;
        self.nonzero += blocks.as_flattened().iter().filter(|&&value| value != 0.0).count() as f64;
        rest.iter().for_each(|&value| self.add(value, 1.0));
    }
}

struct Row {
    numbers: Vec<Option<f64>>,
    is_labelled: bool,
    /// Whether the row has a text cell or an empty one, where a label could go.
    has_label_cell: bool,
    /// The text or date columns that are null in this row.
    empty_labels: Vec<usize>,
    /// Whether the row's only value is a note, such as the source, in the first of several cells.
    is_note: bool,
}

impl Totals {
    pub fn new(options: CsvOptions) -> Self {
        Self { options, ..Self::default() }
    }

    pub fn add(&mut self, file: usize, batch: &RecordBatch) -> Result<()> {
        if file != self.file {
            self.end_file();
            self.file = file;
        }
        if self.found.is_some() || batch.num_rows() == 0 {
            return Ok(());
        }
        let numeric = batch.columns().iter().filter(|column| column.data_type().is_numeric());
        let numbers = numeric.map(|column| cast(column, &DataType::Float64)).collect::<Result<Vec<_>, _>>()?;
        let numbers: Vec<_> = numbers.iter().map(|column| column.as_primitive::<Float64Type>()).collect();
        self.sums.resize(numbers.len(), Sum::default());
        for (sum, column) in self.sums.iter_mut().zip(&numbers) {
            // The CSV decoder leaves a zero under each null.
            sum.add_all(column.values());
            sum.count -= column.null_count() as f64;
        }
        self.nulls.resize(batch.num_columns(), 0);
        self.nulls.iter_mut().zip(batch.columns()).for_each(|(nulls, column)| *nulls += column.null_count());
        let row = |at: usize| {
            let is_empty = |column: &ArrayRef| column.data_type().is_null() || column.is_null(at);
            let is_empty_label = |column: &ArrayRef| !column.data_type().is_numeric() && column.is_null(at);
            let lone_text = match batch.columns() {
                [first, rest @ ..] if !rest.is_empty() && rest.iter().all(is_empty) => first.as_string_opt::<i32>(),
                _ => None,
            };
            let mut texts = batch.columns().iter().filter_map(|column| column.as_string_opt::<i32>());
            Row {
                empty_labels: (0..batch.num_columns()).filter(|&index| is_empty_label(batch.column(index))).collect(),
                is_note: lone_text.is_some_and(|column| is_note(column.value(at))),
                numbers: numbers.iter().map(|column| column.is_valid(at).then(|| column.value(at))).collect(),
                is_labelled: texts.any(|column| is_total_label(column.value(at))),
                has_label_cell: batch
                    .columns()
                    .iter()
                    .any(|column| column.data_type().is_string() || column.is_null(at)),
            }
        };
        self.first.get_or_insert_with(|| row(0));
        self.last.extend((batch.num_rows().saturating_sub(LAST_ROWS)..batch.num_rows()).map(row));
        self.last.drain(..self.last.len().saturating_sub(LAST_ROWS));
        self.rows += batch.num_rows() as u64;
        Ok(())
    }

    pub fn check(mut self, files: &[&FoundFile]) -> Result<()> {
        self.end_file();
        let Some(Total { file, row, rows_to_end, is_note }) = self.found else { return Ok(()) };
        let (option, rows) = match rows_to_end {
            Some(rows) => ("skip_last", self.options.skip_last.unwrap_or(0) + rows),
            None => ("skip_under", self.options.skip_under.unwrap_or(0) + 1),
        };
        let [without, with] = [rows, 0].map(|rows| self.options.suggest(&format!("{option}={rows}")));
        let what = if is_note { "only a note" } else { "the total of the others" };
        let error = error!(Value, "this row contains {what}; pass {without} to leave it out, or {with} if it is data");
        Err(error.in_file(&files[file].name).at_row(row))
    }

    fn end_file(&mut self) {
        *self = Self { found: self.found.or_else(|| self.total_row()), ..Self::new(self.options) };
    }

    fn total_row(&self) -> Option<Total> {
        let without = |sums: &[Sum], row: &Row| {
            let mut sums = sums.to_vec();
            for (sum, value) in sums.iter_mut().zip(&row.numbers) {
                value.iter().for_each(|&value| sum.add(value, -1.0));
            }
            sums
        };
        let mut before = self.sums.clone();
        let mut found = None;
        let mut only_notes = !self.first.as_ref()?.is_note;
        for (row, number) in self.last.iter().rev().zip((0..self.rows).rev()) {
            before = without(&before, row);
            let is_last = number + 1 == self.rows;
            let lacks_label = is_last && row.empty_labels.iter().any(|&index| self.nulls[index] == 1);
            only_notes &= row.is_note;
            if only_notes
                || row.is_labelled_total(&before)
                || (lacks_label && row.has_only_sums(&before))
                || (is_last && number >= MIN_UNLABELLED_ROWS && row.is_unlabelled_total(&before))
            {
                found = Some(Total {
                    file: self.file,
                    row: number,
                    rows_to_end: Some((self.rows - number) as usize),
                    is_note: only_notes,
                });
            }
        }
        let first = self.first.as_ref()?;
        let is_above = self.options.skip_under != Some(0) && first.is_labelled_total(&without(&self.sums, first));
        let above = is_above.then_some(Total { file: self.file, row: 0, rows_to_end: None, is_note: false });
        found.filter(|_| self.options.skip_last != Some(0)).or(above)
    }
}

impl Row {
    /// Each non-null number, with the sum of its column.
    fn with_sums<'a>(&'a self, sums: &'a [Sum]) -> impl Iterator<Item = (f64, &'a Sum)> {
        self.numbers.iter().zip(sums).filter_map(|(value, sum)| Some(((*value)?, sum)))
    }

    /// A total may be rounded, may be an average, and may follow subtotals, which count each row again.
    fn is_labelled_total(&self, others: &[Sum]) -> bool {
        let is_near = |value: f64, expected: f64| (value - expected).abs() < 0.002 * expected.abs();
        let is_sum = |(value, sum): (f64, &Sum)| {
            // Each row may have been rounded separately.
            let slack = (last_digit_unit(value) * (sum.count + 1.0) / 2.0).min(0.05 * value.abs());
            let is_rounded = (value - sum.total).abs() < slack;
            sum.nonzero >= 2.0
                && (is_rounded || is_near(value, sum.total) || (sum.count >= 4.0 && is_near(value, sum.total / 2.0)))
        };
        // An ordinary row is often near the mean in some column, so require that in every column.
        let is_mean = |(value, sum): (f64, &Sum)| sum.count >= 4.0 && is_near(value, sum.total / sum.count);
        let filled = || self.with_sums(others);
        self.is_labelled && (filled().any(is_sum) || (filled().next().is_some() && filled().all(is_mean)))
    }

    fn has_only_sums(&self, others: &[Sum]) -> bool {
        let filled = || self.with_sums(others);
        filled().any(|(_, sum)| sum.nonzero >= 2.0)
            && filled().all(|(value, sum)| (value - sum.total).abs() <= 1e-6 * value.abs())
    }

    fn is_unlabelled_total(&self, others: &[Sum]) -> bool {
        let filled = || self.with_sums(others);
        let matches = |&(value, sum): &(f64, &Sum)| {
            let stands_out = sum.nonzero >= 3.0 && value.abs() * sum.count > 4.0 * sum.magnitude;
            stands_out && (value - sum.total).abs() < 1e-6 * value.abs()
        };
        let matching = filled().filter(matches).count();
        self.has_label_cell && matching > 0 && 2 * matching >= filled().count()
    }
}

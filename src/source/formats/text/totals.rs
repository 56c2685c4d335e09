//! A row that holds the sums of the others, as spreadsheets put below a table or above it.

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use arrow_array::{Array, RecordBatch};

use crate::error::Result;
use crate::source::storage::listing::Found;
use crate::warning::{Warning, WarningKind};

/// A total may be followed by an average, or by a note.
const LAST_ROWS: usize = 3;
/// With fewer rows than this, a sum with no label may well be chance.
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
const SIGNS: [&str; 9] = ["合計", "合计", "总计", "總計", "総計", "小計", "합계", "총계", "Σ"];

pub fn is_total_label(cell: &str) -> bool {
    let words: Vec<&str> = cell.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty()).take(4).collect();
    let is_total = |word: &&str| WORDS.contains(&word.to_lowercase().as_str());
    let has_sign = cell.chars().count() <= 8 && SIGNS.iter().any(|sign| cell.contains(sign));
    has_sign
        || (words.len() <= 3 && words.iter().any(is_total))
        || words.first().is_some_and(|first| first.eq_ignore_ascii_case("total"))
}

/// Looks at the rows of each file in turn.
#[derive(Default)]
pub struct Totals {
    file: usize,
    rows: u64,
    /// For each column of numbers.
    sums: Vec<Sum>,
    first: Option<Row>,
    last: Vec<Row>,
    /// The file and the row of the first total, and whether it is at the end.
    found: Option<(usize, u64, bool)>,
}

#[derive(Clone, Copy, Default)]
struct Sum {
    total: f64,
    magnitude: f64,
    count: f64,
    nonzero: f64,
}

impl Sum {
    /// A `times` of -1 takes the value out again.
    fn add(&mut self, value: f64, times: f64) {
        self.total += times * value;
        self.magnitude += times * value.abs();
        self.count += times;
        self.nonzero += times * f64::from(value != 0.0);
    }
}

struct Row {
    numbers: Vec<Option<f64>>,
    is_labelled: bool,
    /// Whether it has a cell of text or an empty one, where a label could stand.
    has_room: bool,
}

impl Totals {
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
            column.iter().flatten().for_each(|value| sum.add(value, 1.0));
        }
        let row = |at: usize| {
            let mut texts = batch.columns().iter().filter_map(|column| column.as_string_opt::<i32>());
            Row {
                numbers: numbers.iter().map(|column| column.is_valid(at).then(|| column.value(at))).collect(),
                is_labelled: texts.any(|column| is_total_label(column.value(at))),
                has_room: batch.columns().iter().any(|column| column.data_type().is_string() || column.is_null(at)),
            }
        };
        self.first.get_or_insert_with(|| row(0));
        self.last.extend((batch.num_rows().saturating_sub(LAST_ROWS)..batch.num_rows()).map(row));
        self.last.drain(..self.last.len().saturating_sub(LAST_ROWS));
        self.rows += batch.num_rows() as u64;
        Ok(())
    }

    pub fn warning(mut self, files: &[&Found]) -> Option<Warning> {
        self.end_file();
        let (file, row, is_at_end) = self.found?;
        let option = if is_at_end { "skip_last" } else { "skip_under" };
        let cure = format!("remove it, or pass format='csv:{option}=1' with the number of such rows");
        let warning =
            Warning::new(WarningKind::Data, "this row holds the total of the others, and is read as data", cure);
        Some(warning.in_file(&files[file].name).at_row(row))
    }

    fn end_file(&mut self) {
        let ended = std::mem::take(self);
        self.found = ended.found.or_else(|| ended.total_row().map(|(row, is_at_end)| (ended.file, row, is_at_end)));
    }

    fn total_row(&self) -> Option<(u64, bool)> {
        let without = |sums: &[Sum], row: &Row| {
            let mut sums = sums.to_vec();
            for (sum, value) in sums.iter_mut().zip(&row.numbers) {
                value.iter().for_each(|&value| sum.add(value, -1.0));
            }
            sums
        };
        let (mut before, mut found) = (self.sums.clone(), None);
        for (row, number) in self.last.iter().rev().zip((0..self.rows).rev()) {
            before = without(&before, row);
            let is_last = number + 1 == self.rows;
            if row.is_labelled_total(&before)
                || (is_last && number >= MIN_UNLABELLED_ROWS && row.is_bare_total(&before))
            {
                found = Some((number, true));
            }
        }
        let first = self.first.as_ref()?;
        found.or_else(|| first.is_labelled_total(&without(&self.sums, first)).then_some((0, false)))
    }
}

impl Row {
    /// A total may be rounded, may be an average, and may follow subtotals, which count each row again.
    fn is_labelled_total(&self, others: &[Sum]) -> bool {
        let matches = |(value, sum): (&Option<f64>, &Sum)| {
            let is_near = |expected: f64| value.is_some_and(|value| (value - expected).abs() < 0.002 * expected.abs());
            sum.nonzero >= 2.0
                && (is_near(sum.total)
                    || (sum.count >= 4.0 && [2.0, sum.count].iter().any(|by| is_near(sum.total / by))))
        };
        self.is_labelled && self.numbers.iter().zip(others).any(matches)
    }

    fn is_bare_total(&self, others: &[Sum]) -> bool {
        let filled = || self.numbers.iter().zip(others).filter_map(|(value, sum)| Some(((*value)?, sum)));
        let matches = |&(value, sum): &(f64, &Sum)| {
            let stands_out = sum.nonzero >= 3.0 && value.abs() * sum.count > 4.0 * sum.magnitude;
            stands_out && (value - sum.total).abs() < 1e-6 * value.abs()
        };
        let matching = filled().filter(matches).count();
        self.has_room && matching > 0 && 2 * matching >= filled().count()
    }
}

//! Finds runs of equal keys, and numbers the keys in order of first appearance.

use std::ops::Range;

use ahash::AHashMap;
use arrow::compute::{partition, take};
use arrow::row::{Row, RowConverter, Rows, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow_array::{ArrayRef, RecordBatch, UInt64Array, new_empty_array};
use arrow_schema::Fields;

use crate::column::{Names, field_at};
use crate::dataset::filter::canonical;
use crate::dataset::nested::column;
use crate::error::{Result, error};

/// Columns whose values in a row become bytes that are equal just when the values are.
pub(super) struct Keys {
    paths: Vec<Names>,
    converter: RowConverter,
}

impl Keys {
    pub fn new(fields: &Fields, paths: &[Names]) -> Result<Self> {
        let sort_field = |path: &Names| {
            let data_type = field_at(fields, path).expect("the path is resolved").data_type();
            Ok(SortField::new(canonical(&new_empty_array(data_type))?.data_type().clone()))
        };
        let converter = RowConverter::new(paths.iter().map(sort_field).collect::<Result<_>>()?)?;
        Ok(Self { paths: paths.to_vec(), converter })
    }

    pub fn columns(&self, chunk: &RecordBatch) -> Result<Vec<ArrayRef>> {
        self.paths.iter().map(|path| canonical(&column(chunk, path)?)).collect()
    }

    /// The bytes of each run's first row.
    pub fn firsts(&self, columns: &[ArrayRef], runs: &[Range<usize>]) -> Result<Rows> {
        let starts = UInt64Array::from_iter_values(runs.iter().map(|run| run.start as u64));
        let firsts = columns.iter().map(|values| Ok(take(values, &starts, None)?)).collect::<Result<Vec<_>>>()?;
        Ok(self.converter.convert_columns(&firsts)?)
    }

    /// The stretches of rows with one key, and the bytes of those keys.
    pub fn runs(&self, chunk: &RecordBatch) -> Result<(Vec<Range<usize>>, Rows)> {
        let columns = self.columns(chunk)?;
        let runs = partition(&columns)?.ranges();
        let firsts = self.firsts(&columns, &runs)?;
        Ok((runs, firsts))
    }

    pub fn no_rows(&self) -> Rows {
        self.converter.empty_rows(0, 0)
    }

    /// Such as `store=3, item=soap`.
    pub fn describe(&self, row: Row<'_>) -> Result<String> {
        let options = FormatOptions::new().with_null("null");
        let each = |(path, value): (&Names, ArrayRef)| {
            Ok(format!("{}={}", path.join("."), ArrayFormatter::try_new(&value, &options)?.value(0).try_to_string()?))
        };
        Ok(self.paths.iter().zip(self.converter.convert_rows([row])?).map(each).collect::<Result<Vec<_>>>()?.join(", "))
    }
}

/// Gives each key the number of other keys that came before it.
#[derive(Default)]
pub(super) struct Numbering(AHashMap<Box<[u8]>, u32>);

impl Numbering {
    pub fn number(&mut self, key: Row<'_>) -> Result<usize> {
        if let Some(&number) = self.0.get(key.data()) {
            return Ok(number as usize);
        }
        let number =
            u32::try_from(self.0.len()).map_err(|_| error!(Limit, "there are more than {} groups", u32::MAX))?;
        self.0.insert(key.data().into(), number);
        Ok(number as usize)
    }
}

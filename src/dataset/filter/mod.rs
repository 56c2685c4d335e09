//! `where`: finds the rows that meet a condition, reading only its columns, and only where statistics leave doubt.

mod categories;
mod chronology;
mod compare;
mod condition;
mod literal;
mod members;
mod parse;

use arrow::compute::prep_null_mask_filter;
use arrow_array::{Array, RecordBatch};
use arrow_schema::SchemaRef;

pub(super) use compare::{canonical, is_instant, nanoseconds_in};
use condition::Condition;
pub(super) use literal::place_time;
pub(super) use parse::ParsedCondition;

use super::Dataset;
use super::nested::leaf_paths;
use super::scan::{PORTION_BYTES, clipped, portions_where, scan_as, with_ranges};
use super::selection::Selection;
use crate::column::prune;
use crate::error::Result;
use crate::source::{Sizing, check};

pub(super) struct RowFilter {
    condition: Condition,
    wanted: SchemaRef,
}

impl RowFilter {
    pub fn new(parsed: &ParsedCondition<'_>, schema: &SchemaRef) -> Result<Self> {
        let condition = parsed.compile(schema.fields())?;
        let wanted = prune(schema, &parsed.paths);
        check(wanted.fields(), "")?;
        Ok(Self { condition, wanted })
    }

    /// The rows of `data` that meet it.
    pub fn select(&self, data: &Dataset) -> Result<Selection> {
        let (table, _) = data.rows_to_scan(&leaf_paths(self.wanted.fields()))?;
        let condition = self.condition.in_order_of(data)?;
        let sections = table.sections(&self.wanted);
        let (mut in_doubt, mut certain) = (Vec::new(), Vec::new());
        for (index, (rows, section)) in with_ranges(&sections).enumerate() {
            let may = condition.foresee(section.rows, &|path| data.statistics(index, path));
            if may.yes && (may.no || may.null) {
                in_doubt.push(rows);
            } else if may.yes {
                certain.push(rows);
            }
        }
        let (mut selection, mut certain) = (Selection::default(), certain.into_iter().peekable());
        let evaluate = |first, chunk: &RecordBatch| {
            let met = condition.evaluate(chunk)?;
            let met = if met.null_count() > 0 { prep_null_mask_filter(&met) } else { met };
            let (mask, _) = met.into_parts();
            Ok((first, mask))
        };
        let keep = |(first, mask)| {
            while let Some(rows) = certain.next_if(|rows| rows.start < first) {
                selection.push_all(rows);
            }
            selection.push(first, &mask);
            Ok(())
        };
        if !in_doubt.is_empty() {
            let sized = table.sections_by(&self.wanted, Sizing::FOR_PORTIONS)?;
            let is_in_doubt: Vec<bool> =
                with_ranges(&sized).map(|(rows, _)| !clipped(&in_doubt, &rows).is_empty()).collect();
            let portions = portions_where(&sized, PORTION_BYTES, |at| is_in_doubt[at]);
            scan_as(&*table, &self.wanted, true, &portions, evaluate, keep)?;
        }
        for rows in certain {
            selection.push_all(rows);
        }
        Ok(selection)
    }
}

//! `where`: finds the rows that match a condition.
//! Reads only the condition's columns, in the sections that statistics cannot decide.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::Dataset;
use super::expression::{Condition, Expression, Program, Rows, Scope, with_step_name};
use super::info::{DatasetInfo, Draws};
use super::scan::{PIECE_BYTES, clipped, pieces_where, scan_as, with_ranges};
use super::selection::Selection;
use super::vocabulary::Coding;
use crate::column::{Names, all_paths, prune};
use crate::error::Result;
use crate::memory::Threads;
use crate::source::{Cache, Lake, Sizing, check};

/// Drops the files of a table in which, by the statistics in its log, no row meets the condition `text`.
pub(super) fn skip_files(lake: &mut Lake, text: &str) -> Result<()> {
    let schema = lake.schema();
    let info =
        DatasetInfo { schema, series: None, vocabularies: Vec::new(), draws: Draws::EachOnce, cache: Cache::default() };
    // Run on the thread pool, because parsing a condition needs its deep stacks.
    Threads::shared().run(|| {
        let expression = Expression::parse_condition(text, &all_paths(info.schema.fields()));
        // The filter itself reports an invalid condition.
        if let Ok(program) = expression.and_then(|expression| Scope::new(&info).condition(&expression)) {
            lake.retain_files(|rows, statistics| program.root.possible_outcomes(rows, statistics).yes);
        }
        Ok(())
    })
}

pub(crate) struct RowFilter {
    expression: Expression,
    has_old_rules: bool,
    program: Program<Condition>,
    wanted: SchemaRef,
}

impl RowFilter {
    /// Call on the thread pool, whose stacks are large enough for the recursion.
    pub(super) fn new(text: &str, data: &Dataset, has_old_rules: bool) -> Result<Self> {
        let info = data.info();
        let expression = Expression::parse_condition(text, &all_paths(info.schema.fields()))?;
        let wanted = prune(&info.schema, &expression.paths);
        let mut scope = Scope::new(info);
        scope.has_old_rules = has_old_rules;
        let program = scope.condition(&expression)?;
        check(wanted.fields(), "")?;
        Ok(Self { expression, has_old_rules, program, wanted })
    }

    /// The columns that the condition reads.
    pub(super) fn paths(&self) -> &[Names] {
        &self.expression.paths
    }

    /// The rows of `data` that match the condition.
    pub(super) fn select(&self, data: &Dataset) -> Result<Selection> {
        let (table, _) = data.rows_to_scan(self.paths())?;
        let orders = self.program.orders_in(data)?;
        let mut scope = Scope::new(data.info());
        scope.has_old_rules = self.has_old_rules;
        scope.orders = &orders;
        let reordered = (!orders.is_empty()).then(|| scope.condition(&self.expression)).transpose()?;
        let program = reordered.as_ref().unwrap_or(&self.program);
        let condition = &program.root;
        Coding::find_all(&program.codings)?;
        let sections = table.sections(&self.wanted);
        let mut undecided = Vec::new();
        let mut all_match = Vec::new();
        for (index, (rows, section)) in with_ranges(&sections).enumerate() {
            let outcomes = condition.possible_outcomes(section.rows, &|path| data.statistics(index, path));
            if outcomes.yes && (outcomes.no || outcomes.null) {
                undecided.push(rows);
            } else if outcomes.yes {
                all_match.push(rows);
            }
        }
        let mut selection = Selection::default();
        let mut all_match = all_match.into_iter().peekable();
        let evaluate = |first, chunk: &RecordBatch| {
            let met = condition.met(&Rows::new(&program.read(chunk)?, chunk.num_rows()));
            Ok((first, met.map_err(|error| with_step_name("where", error))?))
        };
        let keep = |(first, mask)| {
            while let Some(rows) = all_match.next_if(|rows| rows.start < first) {
                selection.push_all(rows);
            }
            selection.push(first, &mask);
            Ok(())
        };
        if !undecided.is_empty() {
            let sized = table.sections_by(&self.wanted, Sizing::FOR_PIECES)?;
            let is_undecided: Vec<bool> =
                with_ranges(&sized).map(|(rows, _)| !clipped(&undecided, &rows).is_empty()).collect();
            let pieces = pieces_where(&sized, PIECE_BYTES, |at| is_undecided[at]);
            scan_as(&*table, &self.wanted, true, &pieces, evaluate, keep)?;
        }
        for rows in all_match {
            selection.push_all(rows);
        }
        Ok(selection)
    }
}

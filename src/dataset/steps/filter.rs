//! Keeps the rows that meet a condition.

use crate::column::{Names, all_paths};
use crate::dataset::Dataset;
use crate::dataset::filter::{ParsedCondition, RowFilter};
use crate::dataset::fingerprint::Fingerprint;
use crate::dataset::memo::stable_hash;
use crate::dataset::nested::outermost_list;
use crate::dataset::origin::Origin;
use crate::dataset::row_map::RowMap;
use crate::dataset::selection::Selection;
use crate::error::Result;
use crate::memory::Threads;
use crate::warning::{Warning, WarningKind};

const CURE: &str = "where= compares the values before they are coded";

impl Dataset {
    /// The rows that meet a SQL-style condition, as they now are. After grouping, `length(x)` counts time steps.
    ///
    /// The parts of a mix keep their weights.
    ///
    /// ```
    /// let good = sheaf::Dataset::open("data/reviews.parquet")?.filter("stars >= 4")?;
    /// assert!(good.filter("stars < 4")?.is_empty()?);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn filter(&self, condition: &str) -> Result<Self> {
        let schema = &self.outline().schema;
        // On the pool for its deep stacks, which parsing a condition needs.
        let filter = Threads::shared().run(|| {
            let known = all_paths(schema.fields());
            let parsed = ParsedCondition::new(condition, &known)?;
            let is_coded = |path: &&Names| {
                outermost_list(schema.fields(), path).is_none()
                    && self.outline().coding(path).is_some_and(|coding| !coding.is_labels)
            };
            let coded = parsed.paths.iter().find(is_coded);
            let filter = RowFilter::new(condition, &parsed, schema).map_err(|error| match coded {
                Some(path) if error.column() == Some(&path.join(".")) => {
                    error.reworded(|message| format!("{message}; it holds the codes of a vocabulary, and {CURE}"))
                }
                _ => error,
            })?;
            // Text that is compared with a number can only mean its code.
            if let Some(path) =
                coded.filter(|path| self.outline().coding(path).is_some_and(|coding| coding.has_integers()))
            {
                let cause = "filter compares the codes of its vocabulary, and not the integers that they stand for";
                self.warnings().give(Warning::new(WarningKind::Options, cause, CURE).in_column(path.join(".")));
            }
            Ok(filter)
        })?;
        Ok(self.derive(self.outline().clone(), filter))
    }
}

impl Origin for RowFilter {
    fn describe(&self) -> String {
        format!("filter(\"{}\")", self.text)
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        match own.input().fingerprint() {
            before if before.is_only_data() => Fingerprint { filter: stable_hash([&self.text]), ..before },
            before => before.with_step(&self.describe()),
        }
    }

    fn row_map(&self, own: &Dataset) -> Result<RowMap> {
        let rows = own.input().row_count()?;
        let load = |words: &[u64]| Selection::from_words(words, rows);
        let selection = own.memo().with("rows").recall_words(load, Selection::to_words, || self.select(own.input()))?;
        Ok(RowMap::Kept(selection.into()))
    }
}

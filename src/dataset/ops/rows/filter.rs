//! Keeps the rows that meet a condition.

use serde::{Deserialize, Serialize};

use crate::column::{Names, all_paths};
use crate::dataset::Dataset;
use crate::dataset::exec::RowMap;
use crate::dataset::filter::{ParsedCondition, RowFilter};
use crate::dataset::nested::outermost_list;
use crate::dataset::ops::columns::Decode;
use crate::dataset::outline::{Outline, is_default};
use crate::dataset::selection::Selection;
use crate::error::{Result, error};
use crate::memory::Threads;

impl Dataset {
    /// The rows that meet a SQL-style condition, as they now are. After grouping, `length(x)` counts time steps.
    ///
    /// A column with a vocabulary is compared by its values. The parts of a mix keep their weights.
    ///
    /// ```
    /// let good = sheaf::Dataset::open("data/reviews.parquet")?.filter("stars >= 4")?;
    /// assert!(good.filter("stars < 4")?.is_empty()?);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn filter(&self, condition: &str) -> Result<Self> {
        self.then(Filter { condition: condition.trim().to_owned(), compares_codes: false })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Filter {
    pub condition: String,
    /// As under versions 1 and 2 of the order, for a state that was saved in those.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compares_codes: bool,
}

pub(crate) struct Filtering {
    filter: RowFilter,
    pub paths: Vec<Names>,
    /// Those that are turned back into their values first.
    decoded: Decode,
}

impl Filter {
    pub(in crate::dataset) fn describe(&self) -> String {
        format!("filter(\"{}\")", self.condition)
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(Outline, Filtering)> {
        // On the pool for its deep stacks, which parsing a condition needs.
        Ok((inputs[0].outline().clone(), Threads::shared().run(|| self.compile(&inputs[0]))?))
    }

    fn compile(&self, data: &Dataset) -> Result<Filtering> {
        let outline = data.outline();
        let known = all_paths(outline.schema.fields());
        let (parsed, mut decoded) = (ParsedCondition::new(&self.condition, &known)?, Decode(Vec::new()));
        let coding = |path: &Names| {
            let coding = outline.coding(path).filter(|_| outermost_list(outline.schema.fields(), path).is_none());
            coding.filter(|_| !self.compares_codes)
        };
        let has_integers = |path: &&Names| coding(path).is_some_and(|own| own.word_type.is_integer());
        let mut to_decode: Vec<&Names> = parsed.paths.iter().filter(has_integers).collect();
        loop {
            if let Some(path) =
                to_decode.iter().find(|path| coding(path).is_some_and(|own| !own.declared.is_lossless()))
            {
                let error = error!(
                    Value,
                    "it holds the codes of a vocabulary, and those of unknown or hashed values do not tell the values; \
                     filter before encoding, as where= does"
                );
                return Err(error.in_column(path.join(".")));
            }
            decoded.0.extend(to_decode.drain(..).cloned());
            let compared = if decoded.0.is_empty() { data.clone() } else { data.then(decoded.clone())? };
            // Text that is compared with a number can only mean its code, and with text its value.
            let error = match RowFilter::new(&parsed, &compared.schema()) {
                Ok(filter) => return Ok(Filtering { filter, paths: parsed.paths.clone(), decoded }),
                Err(error) => error,
            };
            let is_at_fault = |path: &&Names| error.column() == Some(&path.join(".")) && !decoded.0.contains(path);
            to_decode.push(parsed.paths.iter().filter(is_at_fault).find(|path| coding(path).is_some()).ok_or(error)?);
        }
    }
}

impl Filtering {
    pub(in crate::dataset) fn rows(&self, own: &Dataset) -> Result<RowMap> {
        let (data, rows) = (own.input(), own.input().row_count()?);
        let select = || match self.decoded.0.is_empty() {
            true => self.filter.select(data),
            false => self.filter.select(&data.then(self.decoded.clone())?),
        };
        let load = |words: &[u64]| Selection::from_words(words, rows);
        Ok(RowMap::Kept(own.memo().with("rows").recall_words(load, Selection::to_words, select)?.into()))
    }
}

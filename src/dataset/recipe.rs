//! Stacks the tables of a dataset over its files: filter, columns, specs, vocabularies and groups.

use std::sync::{Arc, OnceLock};

use arrow_schema::SchemaRef;

use super::columns::Renamed;
use super::declared::Declared;
use super::filter::Filter;
use super::groups::{Census, Grouped, Grouping};
use super::memo::{Memo, once, stable_hash};
use super::reshaped::{reshape, reshape_schema};
use super::scan::count_rows;
use super::selection::{Selected, Selection};
use super::vocabulary::{Coder, Vocabulary, distinct, words_from_array, words_to_array};
use crate::column::Names;
use crate::error::Result;
use crate::source::{Files, Table};

/// A builder's options, with their paths resolved.
#[derive(Default)]
pub(super) struct Options {
    pub picks: Option<Vec<(Option<String>, Names)>>,
    pub filter: Option<Filter>,
    pub specs: Vec<(Names, Declared)>,
    pub vocabularies: Vec<(Names, Vocabulary)>,
    pub grouping: Option<Grouping>,
    pub cached: bool,
    pub identity: Option<u64>,
}

impl Options {
    /// Applies `columns` and `spec`.
    pub fn shape(&self, mut table: Arc<dyn Table>) -> Result<Arc<dyn Table>> {
        if let Some(picks) = &self.picks {
            table = Arc::new(Renamed::new(table, picks)?);
        }
        reshape(table, self.specs.clone())
    }

    /// The dataset's schema, from that of [`Self::shape`].
    pub fn schema(&self, shaped: &SchemaRef) -> Result<SchemaRef> {
        let coders = |late| self.coders(&self.vocabularies, late, |_| Coder::default());
        let flat = reshape_schema(shaped, &coders(false))?;
        self.grouping
            .as_ref()
            .map_or(Ok(flat.clone()), |grouping| reshape_schema(&grouping.schema(&flat), &coders(true)))
    }

    /// Groups are found and sorted by values, so those columns are coded `late`. The others are coded before
    /// grouping, where an error can name the very row.
    fn coders(
        &self,
        vocabularies: &[(Names, Vocabulary)],
        late: bool,
        make: fn(&Vocabulary) -> Coder,
    ) -> Vec<(Names, Coder)> {
        let deciding = self.grouping.as_ref().map(Grouping::paths).unwrap_or_default();
        let chosen =
            vocabularies.iter().filter(|(path, _)| deciding.iter().any(|above| path.starts_with(above)) == late);
        chosen.map(|(path, vocabulary)| (path.clone(), make(vocabulary))).collect()
    }
}

pub(super) struct Stack {
    pub table: Arc<dyn Table>,
    pub grouped: Option<Arc<Grouped>>,
}

/// Files and options, and what each pass has found once it has run.
pub(super) struct Recipe {
    pub files: Arc<Files>,
    pub options: Options,
    shaped: OnceLock<Arc<dyn Table>>,
    vocabularies: OnceLock<Vec<(Names, Vocabulary)>>,
    census: OnceLock<Arc<Census>>,
    stack: OnceLock<Stack>,
}

impl Recipe {
    pub fn new(files: Arc<Files>, options: Options) -> Self {
        Self {
            files,
            options,
            shaped: OnceLock::new(),
            vocabularies: OnceLock::new(),
            census: OnceLock::new(),
            stack: OnceLock::new(),
        }
    }

    fn filter_memo(&self) -> Memo {
        let files = Memo { cache: self.options.cached.then(|| self.files.cache()), key: 0 };
        files.with(self.options.filter.as_ref().map(|filter| &filter.text))
    }

    /// The place in the cache of what depends on the rows, their columns and their groups.
    pub fn memo(&self) -> Result<Memo> {
        Ok(self.filter_memo().with((&self.options.picks, self.shaped()?.schema(), &self.options.grouping)))
    }

    /// The rows kept, before vocabularies and groups.
    fn shaped(&self) -> Result<&Arc<dyn Table>> {
        once(&self.shaped, || {
            let Some(filter) = &self.options.filter else { return self.options.shape(self.files.clone()) };
            let load = |words: &[u64]| Selection::from_words(words, count_rows(&*self.files));
            let selection =
                self.filter_memo().recall_words(load, Selection::to_words, || filter.select(&self.files))?;
            self.options.shape(Arc::new(Selected { inner: self.files.clone(), selection }))
        })
    }

    /// The vocabularies, each with its values.
    pub fn vocabularies(&self) -> Result<&Vec<(Names, Vocabulary)>> {
        let complete = |(path, vocabulary): &(Names, Vocabulary)| {
            if vocabulary.values().is_some() {
                return Ok((path.clone(), vocabulary.clone()));
            }
            let memo = self.memo()?.with(("vocabulary", path));
            let values =
                memo.recall(words_from_array, |words| words_to_array(words), || distinct(&**self.shaped()?, path))?;
            Ok((path.clone(), vocabulary.with_values(values)))
        };
        once(&self.vocabularies, || self.options.vocabularies.iter().map(complete).collect())
    }

    pub fn census(&self, grouping: &Grouping) -> Result<&Arc<Census>> {
        once(&self.census, || {
            let rows = &**self.shaped()?;
            let load = |words: &[u64]| Census::from_words(words, count_rows(rows));
            self.memo()?
                .with("groups")
                .recall_words(load, Census::to_words, || Census::take(rows, grouping))
                .map(Arc::new)
        })
    }

    pub fn len(&self) -> Result<u64> {
        match &self.options.grouping {
            Some(grouping) => Ok(self.census(grouping)?.len() as u64),
            None => Ok(count_rows(&**self.shaped()?)),
        }
    }

    pub fn stack(&self) -> Result<&Stack> {
        once(&self.stack, || {
            let vocabularies = self.vocabularies()?;
            let code = |table, late| reshape(table, self.options.coders(vocabularies, late, Coder::new));
            let flat = code(self.shaped()?.clone(), false)?;
            let Some(grouping) = &self.options.grouping else { return Ok(Stack { table: flat, grouped: None }) };
            let memo = self.memo()?.with(("gathered", vocabularies));
            let grouped = Arc::new(Grouped::new(flat, grouping.clone(), self.census(grouping)?.clone(), memo)?);
            Ok(Stack { table: code(grouped.clone(), true)?, grouped: Some(grouped) })
        })
    }

    pub fn identity(&self) -> u64 {
        self.options.identity.unwrap_or_else(|| self.files.fingerprint())
    }

    /// The hashes of the data, `where`, `group_by` and `order_by`.
    pub fn fingerprint(&self) -> [u64; 4] {
        // In the files' names, since a renamed column may be any of them.
        let source = |path: &Names| {
            let renamed = self.options.picks.iter().flatten().find(|(name, _)| name.as_ref() == path.first());
            renamed.map_or(path.clone(), |(_, from)| [from, &path[1..]].concat()).join("\0")
        };
        let paths =
            |pick: fn(&Grouping) -> &Vec<Names>| stable_hash(self.options.grouping.iter().flat_map(pick).map(source));
        let filter = stable_hash(self.options.filter.iter().map(|filter| &filter.text));
        [self.identity(), filter, paths(|grouping| &grouping.keys), paths(|grouping| &grouping.order)]
    }
}

//! Turns a long table into one row a series.

use std::sync::{Arc, OnceLock};

use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::{Duplicates, Step};
use crate::column::{ColumnPath, Names, field_at};
use crate::dataset::Dataset;
use crate::dataset::description::{listed, spelled};
use crate::dataset::fingerprint::Fingerprint;
use crate::dataset::groups::{Census, Grouped, Grouping};
use crate::dataset::keys::for_each_block;
use crate::dataset::lengths::checked_length;
use crate::dataset::memo::{once, stable_hash};
use crate::dataset::nested::{ReplaceDepth, column, retyped};
use crate::dataset::origin::{Origin, Outline};
use crate::dataset::series::{Series, Timelines};
use crate::dataset::tables::{Change, Changes};
use crate::dataset::time::{Clock, Every, Grid, parse_times};
use crate::dataset::vocabulary::{Coder, Coding, Vocabulary, Word};
use crate::error::{Result, bail};
use crate::source::Table;

/// The keywords that make groups.
#[derive(Clone, Default)]
pub(in crate::dataset) struct GroupOptions {
    pub keys: Vec<ColumnPath>,
    pub order: Vec<ColumnPath>,
    pub constants: Vec<ColumnPath>,
    pub is_one_series: bool,
    pub every: Option<Every>,
    pub duplicates: Option<Duplicates>,
}

impl GroupOptions {
    /// Whether they ask for groups at all.
    pub fn are_given(&self) -> Result<bool> {
        if self.order.is_empty() && (self.every.is_some() || self.duplicates.is_some()) {
            bail!(
                Value,
                "{} is about the time of each row, so it needs order_by",
                if self.every.is_some() { "every" } else { "duplicates" }
            );
        }
        let are_given = self.is_one_series || !self.keys.is_empty() || !self.order.is_empty();
        if !are_given && !self.constants.is_empty() {
            bail!(Value, "static names columns with one value a group, so it needs group_by");
        }
        Ok(are_given)
    }
}

impl Dataset {
    /// Groups the rows, and gives `codings` their codes.
    ///
    /// Groups are found and sorted by values, so those columns are coded afterwards. The others are coded before.
    /// `in_files` gives a path the name that it has in the files, if the dataset is just those and its keywords.
    pub(in crate::dataset) fn group(
        &self,
        options: &GroupOptions,
        codings: Vec<(Names, Arc<Coding>)>,
        in_files: Option<&dyn Fn(&Names) -> Names>,
    ) -> Result<Self> {
        let mut grouping = Grouping {
            keys: self.to_read(&options.keys, "group_by")?,
            order: self.to_read(&options.order, "order_by")?,
            constants: self.to_read(&options.constants, "static")?,
            grid: None,
            warns_of_ties: options.every.is_none() && options.duplicates.is_none(),
        };
        grouping.check(self.outline().schema.fields())?;
        let hash = |paths: &[Names], name: &dyn Fn(&Names) -> Names| {
            stable_hash(paths.iter().map(|path| name(path).join("\0")))
        };
        let keyword_hashes = in_files
            .filter(|_| !grouping.keys.is_empty())
            .map(|name| [hash(&grouping.keys, name), hash(&grouping.order, name)]);
        let description = format!("group(by={}, order_by={})", listed(&grouping.keys), listed(&grouping.order));

        let deciding = grouping.paths();
        let (late, early) =
            codings.into_iter().partition(|(path, _)| deciding.iter().any(|above| path.starts_with(above)));
        let (mut flat, mut ranks) = (self.encode(early)?, Vec::new());
        match options.every {
            Some(every) => {
                let (timed, grid) = flat.with_grid(&grouping.order, every)?;
                flat = timed;
                grouping.grid = Some(grid);
            }
            None => flat = flat.with_ranks(&mut grouping.order, &mut ranks)?,
        }
        let mut grouped = flat.derive(
            flat.grouped_outline(&grouping),
            Group { grouping: grouping.clone(), census: OnceLock::new(), keyword_hashes, description },
        );
        grouped = grouped.make_regular(&grouping, options.duplicates)?;
        if !ranks.is_empty() {
            grouped = grouped.pick(&grouped.all_but(&ranks)?, String::new(), true)?;
        }
        grouped.encode(late)
    }

    fn grouped_outline(&self, grouping: &Grouping) -> Outline {
        let schema = grouping.schema(&self.outline().schema);
        let is_in_list = |time: &&Names| !grouping.is_scalar(time);
        let series = Series {
            keys: grouping.keys.clone(),
            time: grouping.order.first().filter(is_in_list).filter(|_| grouping.order.len() == 1).cloned(),
            lists: grouping.lists(&schema),
            unchecked: Vec::new(),
            extended: Vec::new(),
            grid: None,
            may_repeat_times: true,
            is_timed_by_position: grouping.keys.is_empty() && grouping.order.is_empty(),
            has_history: false,
            can_be_cut: true,
        };
        Outline { schema, series: Some(series), ..self.outline().clone() }
    }

    /// The grid of `every` over the one column of `order`, which becomes times if it is text.
    fn with_grid(&self, order: &[Names], every: Every) -> Result<(Self, Grid)> {
        let [time] = order else {
            bail!(Value, "every is the interval of one order_by column, but found {}", listed(order))
        };
        let type_in = |data: &Self| {
            field_at(data.outline().schema.fields(), time).expect("the path is resolved").data_type().clone()
        };
        let mut data = self.clone();
        if type_in(self).is_string() {
            let changes = Changes {
                changes: vec![(time.clone(), ParseTimes { as_integers: every.is_count() })],
                description: String::new(),
                is_keyword: true,
            };
            data = self.derive(changes.outline(self)?, Arc::new(changes));
        }
        let grid = Clock::of(&type_in(&data)).and_then(|clock| Grid::new(clock, every));
        Ok((data, grid.map_err(|error| error.in_column(time.join(".")))?))
    }

    /// Puts a column of ranks in the place of each ordered categorical in `order`, and lists it in `added`.
    fn with_ranks(&self, order: &mut [Names], added: &mut Vec<Names>) -> Result<Self> {
        let mut data = self.clone();
        for path in order {
            let Some(categories) = self.categories(path)? else { continue };
            let mut words = Vec::new();
            let is_text = categories.data_type().is_string();
            for_each_block(std::slice::from_ref(&categories), categories.len(), &mut |keys| {
                words.extend(keys.iter().flatten().map(|key| Word::of_key(key, is_text)))
            })?;
            let name = format!("{} (rank)", path.join("."));
            let (outline, mut applied) =
                data.bind(Rank { path: path.clone(), name: name.clone(), coder: Coder::new(&Vocabulary::new(words)) })?;
            applied.is_keyword = true;
            data = data.derive(outline, Arc::new(applied));
            *path = vec![name];
            added.push(path.clone());
        }
        Ok(data)
    }
}

struct Group {
    grouping: Grouping,
    census: OnceLock<Arc<Census>>,
    /// Those of `group_by` and `order_by`, where a state holds them by name.
    keyword_hashes: Option<[u64; 2]>,
    description: String,
}

impl Group {
    fn census(&self, own: &Dataset) -> Result<&Arc<Census>> {
        once(&self.census, || {
            let rows = own.input().row_count()?;
            let take = || Census::take(&*own.input().rows_to_scan(&self.grouping.paths())?.0, &self.grouping);
            own.memo()
                .with("groups")
                .recall_words(|words| Census::from_words(words, rows), Census::to_words, take)
                .map(Arc::new)
        })
    }
}

impl Origin for Group {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn identity(&self) -> Option<String> {
        let Grouping { keys, order, constants, grid, .. } = &self.grouping;
        let every = grid.as_ref().map(|grid| grid.every.to_string()).unwrap_or_default();
        Some(format!("group {} {} {} {every}", spelled(keys), spelled(order), spelled(constants)))
    }

    fn fingerprint(&self, own: &Dataset) -> Fingerprint {
        let (before, identity) = (own.input().fingerprint(), self.identity().unwrap_or_default());
        match self.keyword_hashes {
            Some([group_by, order_by]) => Fingerprint { group_by, order_by, ..before }.with_values(&identity),
            None => before.with_step(&identity),
        }
    }

    fn row_count(&self, own: &Dataset) -> Result<u64> {
        Ok(self.census(own)?.len() as u64)
    }

    fn table(&self, own: &Dataset) -> Result<Arc<dyn Table>> {
        let (flat, census) = (own.input().own_table()?, self.census(own)?.clone());
        Ok(Arc::new(Grouped::new(
            flat,
            self.grouping.clone(),
            census,
            own.memo().with("gathered"),
            own.warnings().clone(),
        )))
    }

    fn timelines(&self, own: &Dataset) -> Result<Timelines> {
        let census = self.census(own)?;
        let spans = self.grouping.grid.is_some().then(|| census.spans[..].into());
        Ok(Timelines { lengths: census.lengths().map(checked_length).collect::<Result<_>>()?, history: None, spans })
    }
}

struct ParseTimes {
    as_integers: bool,
}

impl Change for ParseTimes {
    const DEPTH: ReplaceDepth = ReplaceDepth::Field;

    fn field(&self, field: &FieldRef) -> Result<FieldRef> {
        Ok(retyped(field, self.values(&arrow_array::new_empty_array(field.data_type()))?.data_type().clone()))
    }

    fn values(&self, texts: &ArrayRef) -> Result<ArrayRef> {
        parse_times(texts, self.as_integers)
    }

    fn identity(&self) -> String {
        format!("times {}", self.as_integers)
    }
}

/// The place of each value of an ordered categorical among its categories.
struct Rank {
    path: Names,
    name: String,
    coder: Coder,
}

impl Step for Rank {
    fn describe(&self) -> String {
        String::new()
    }

    fn fingerprint(&self) -> Option<String> {
        Some(format!("rank {} {}", self.name, self.coder.vocabulary.to_json()))
    }

    fn reads(&self) -> Vec<ColumnPath> {
        vec![self.path.clone().into()]
    }

    fn makes(&self, _read: &Schema) -> Result<Vec<Field>> {
        Ok(vec![Field::new(&self.name, DataType::Int64, true)])
    }

    fn apply(&self, rows: &RecordBatch) -> Result<Vec<ArrayRef>> {
        Ok(vec![self.coder.codes(&column(rows, &self.path)?)?])
    }
}

//! Turns text into ids: one column, a pair, a prompt and its completion, or words with their tags.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields};
use serde::{Deserialize, Serialize};

use super::text_step::{
    GROWTH, TextStep, described, find_column, ids_field, labels_field, listed_field, truncated_rows,
    truncation_warnings,
};
use super::{BoundStep, tokenize_rows};
use crate::column::{ColumnPath, Names, item_field};
use crate::dataset::info::{DatasetInfo, is_default};
use crate::dataset::vocabulary::Coding;
use crate::dataset::{Dataset, Vocabulary};
use crate::error::{Result, bail, error};
use crate::meaning::{Meaning, Role};
use crate::source::is_json_text;
use crate::text::{Append, CompletionEncoder, TextEncoder, TextKind, TextOptions, Tokenizer};
use crate::type_name::type_name;

const TYPE_IDS: &str = "token_type_ids";

/// The options of [`Dataset::tokenize`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Tokenize {
    columns: Vec<ColumnPath>,
    tokenizer: Tokenizer,
    into: String,
    #[serde(default, skip_serializing_if = "is_default")]
    form: Form,
    #[serde(flatten)]
    options: TextOptions,
}

/// What the columns contain. In the last two forms, rows for inference lack the second column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Form {
    /// A text, or a pair.
    #[default]
    Texts,
    /// A prompt and its completion.
    Completion,
    /// Words and their tags.
    Words,
}

impl Tokenize {
    /// Tokenizes the text in `column`. A list of texts gives a list of lists.
    pub fn new(column: impl Into<ColumnPath>, tokenizer: &Tokenizer) -> Self {
        Self {
            columns: vec![column.into()],
            tokenizer: tokenizer.clone(),
            into: "input_ids".into(),
            form: Form::Texts,
            options: TextOptions::default(),
        }
    }

    /// Tokenizes two texts as one row, with `token_type_ids` if the tokenizer produces them.
    pub fn pair(first: impl Into<ColumnPath>, second: impl Into<ColumnPath>, tokenizer: &Tokenizer) -> Self {
        let mut pair = Self::new(first, tokenizer);
        pair.columns.push(second.into());
        pair
    }

    /// Tokenizes two columns as one text, with `labels` that are -100 in the prompt.
    ///
    /// With [`Self::max_length`], a row whose prompt alone fills that length is dropped.
    pub fn completion(prompt: impl Into<ColumnPath>, completion: impl Into<ColumnPath>, tokenizer: &Tokenizer) -> Self {
        Self { form: Form::Completion, ..Self::pair(prompt, completion, tokenizer) }
    }

    /// Tokenizes a list of words, with `labels` that have each word's tag on its first token, and -100 elsewhere.
    ///
    /// Text tags are encoded, and their vocabulary is attached to `labels`.
    pub fn aligned(words: impl Into<ColumnPath>, tags: impl Into<ColumnPath>, tokenizer: &Tokenizer) -> Self {
        Self { form: Form::Words, ..Self::pair(words, tags, tokenizer) }
    }

    /// The name of the column of ids, by default `input_ids`.
    pub fn into_column(mut self, name: impl Into<String>) -> Self {
        self.into = name.into();
        self
    }

    /// Truncates the text so that a row, including added tokens, has at most this many ids.
    pub fn max_length(mut self, length: usize) -> Self {
        self.options.max_length = Some(length);
        self
    }

    /// Whether the tokenizer adds its special tokens around the text, which it does by default.
    pub fn special_tokens(mut self, adds: bool) -> Self {
        self.options.special_tokens = adds;
        self
    }

    /// Appends this id to each text.
    pub fn append(mut self, id: u32) -> Self {
        self.options.append = Some(Append::Id(id));
        self
    }

    /// Appends this token to each text. `"eos"` means the tokenizer's end token.
    pub fn append_token(mut self, token: &str) -> Self {
        self.options.append = Some(if token == "eos" { Append::Eos } else { Append::Token(token.into()) });
        self
    }

    /// Declares that the texts need no end token, which a causal pack otherwise requires.
    pub fn append_nothing(mut self) -> Self {
        self.options.append = Some(Append::Nothing);
        self
    }

    pub(in crate::dataset) fn describe(&self) -> String {
        described("tokenize", &self.columns)
    }

    /// Omits a completion or tags column that the data lacks. Returns whether the data has any of the columns.
    pub(crate) fn narrow(&mut self, has: impl Fn(&ColumnPath) -> bool) -> bool {
        if self.form != Form::Texts && self.columns.get(1).is_some_and(|second| !has(second)) {
            self.columns.pop();
        }
        self.columns.iter().any(has)
    }

    pub(in crate::dataset) fn bind(&self, inputs: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        if !matches!(self.columns.len(), 1 | 2) {
            bail!(Value, "tokenize takes one column or a pair, and has {}", self.columns.len());
        }
        let second = if self.form == Form::Texts { TYPE_IDS } else { "labels" };
        if self.columns.len() == 2 && self.into == second {
            bail!(Value, "into='{second}' is the name of a pair's other column");
        }
        match self.form {
            Form::Texts => self.bind_texts(&inputs[0]),
            Form::Completion => self.bind_completion(&inputs[0]),
            Form::Words => self.bind_words(&inputs[0]),
        }
    }

    fn bind_texts(&self, data: &Dataset) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let fields = data.info().schema.fields();
        let columns = self.columns.iter().map(|path| column_of(fields, path, TEXTS)).collect::<Result<Vec<_>>>()?;
        let kind = TextKind { is_pair: columns.len() == 2, is_target: self.into == "labels", follows_class: false };
        let encoder = TextEncoder::new(&self.tokenizer, &self.options, kind)?;
        let ids = self.ids_field(&encoder);
        let mut made = vec![match kind.is_target {
            true => labels_field(Role::TargetLabels),
            false => Meaning { tokens: Some(self.tokenizer.token_ids()?), ..Meaning::of(&ids) }.given_to(ids),
        }];
        if encoder.gives_type_ids {
            made.push(ids_field(TYPE_IDS, None, None));
        }
        if self.columns.iter().any(|path| column_of(fields, path, WORDS).is_ok()) {
            made = made.into_iter().map(listed_field).collect();
        }
        let row_warnings = vec![truncated_rows(&columns[0], self.options.max_length)];
        TextStep {
            name: "tokenize",
            columns: columns.clone(),
            made,
            fingerprint: format!("{} {}", encoder.fingerprint, self.into),
            growth: GROWTH,
            encode: Box::new(move |rows| tokenize_rows::texts(&encoder, &columns, rows)),
        }
        .bind(data, row_warnings)
    }

    fn bind_completion(&self, data: &Dataset) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let fields = data.info().schema.fields();
        let columns = self.columns.iter().map(|path| column_of(fields, path, TEXT)).collect::<Result<Vec<_>>>()?;
        let encoder = CompletionEncoder::new(&self.tokenizer, &self.options)?;
        let row_warnings = truncation_warnings(&columns[0], self.options.max_length);
        TextStep {
            name: "tokenize",
            columns: columns.clone(),
            made: self.labelled_fields(&encoder.whole),
            fingerprint: format!(
                "{} {} completion {:?}",
                encoder.whole.fingerprint, self.into, self.options.max_length
            ),
            growth: GROWTH,
            encode: Box::new(move |rows| tokenize_rows::completions(&encoder, &columns, rows)),
        }
        .bind(data, row_warnings)
    }

    fn bind_words(&self, data: &Dataset) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let fields = data.info().schema.fields();
        let columns = self.columns.iter().zip([WORDS, TAGS]).map(|(path, expected)| column_of(fields, path, expected));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let encoder = TextEncoder::new(&self.tokenizer, &self.options, TextKind::default())?;
        let row_warnings = vec![truncated_rows(&columns[0], self.options.max_length)];
        // A concat recodes class labels by name, which it could not do for -100.
        let coding = columns.get(1).and_then(|tags| data.info().coding(tags)).map(|coding| match coding.is_labels {
            true => Arc::new(Coding::of_codes(coding.declared.clone(), false)),
            false => coding.clone(),
        });
        let step = TextStep {
            name: "tokenize",
            columns: columns.clone(),
            made: self.labelled_fields(&encoder),
            fingerprint: format!("{} {} words", encoder.fingerprint, self.into),
            // Each word comes with an offset and a tag, which are most of the input's size.
            growth: GROWTH / 3.0,
            encode: Box::new(move |rows| tokenize_rows::words(&encoder, &columns, rows)),
        };
        let (mut info, bound) = step.bind(data, row_warnings)?;
        info.vocabularies.extend(coding.map(|coding| (vec!["labels".to_owned()], coding)));
        Ok((info, bound))
    }

    fn ids_field(&self, encoder: &TextEncoder) -> Field {
        let role = if encoder.is_unended { Role::UnendedIds } else { Role::Ids };
        ids_field(&self.into, Some(role), encoder.padding_id.map(i64::from))
    }

    /// The ids, and the labels if there is a second column to compute them from.
    fn labelled_fields(&self, encoder: &TextEncoder) -> Vec<Field> {
        [self.ids_field(encoder), labels_field(Role::TokenLabels)].into_iter().take(self.columns.len()).collect()
    }
}

impl Dataset {
    /// Replaces text with the ids that Hugging Face's `tokenizers` returns, as lists of `int32`.
    ///
    /// ```
    /// use sheaf::{Dataset, Tokenize, Tokenizer};
    ///
    /// let tokenizer = Tokenizer::open("data/tokenizer")?;
    /// let notes = Dataset::open("data/notes.jsonl")?.tokenize(Tokenize::new("text", &tokenizer).append(0))?;
    /// assert_eq!(notes.filter("length(input_ids) > 1")?.len()?, 300);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn tokenize(&self, tokenize: Tokenize) -> Result<Self> {
        let fields = self.info().schema.fields();
        let mut unreadable =
            tokenize.columns.iter().map(|path| find_column(fields, path, "tokenize")).collect::<Result<Vec<_>>>()?;
        // A column that is unreadable as numbers because of a stray cell is still valid text.
        unreadable.retain(|(_, field)| crate::source::check(&vec![field.clone()].into(), "").is_err());
        let mut data = self.reading_as_text(&Vec::from_iter(unreadable.into_iter().map(|(path, _)| path)))?;
        match tokenize.form {
            Form::Texts => {}
            Form::Completion => data = data.with_texts(&tokenize.columns, "tokenize")?,
            Form::Words => {
                let tags = column_of(data.info().schema.fields(), &tokenize.columns[1], WORDS);
                if let Ok(tags) = tags {
                    data = data.encode([tags], &Vocabulary::auto())?;
                }
            }
        }
        let may_drop_rows = tokenize.form == Form::Completion && tokenize.options.max_length.is_some();
        let data = data.then(tokenize)?;
        if may_drop_rows { data.filter("length(labels) > 0") } else { Ok(data) }
    }
}

/// A description of what a column must contain, and the test for it.
type Expected = (&'static str, fn(&Field) -> bool);

const TEXT: Expected = ("text", is_text);
const TEXTS: Expected = ("text", |field| is_text(field) || is_list_of(field, is_text));
const WORDS: Expected = ("a list of words", |field| is_list_of(field, is_text));
const TAGS: Expected = ("a list of tags", |field| is_list_of(field, |tag| tag.data_type().is_integer()));

fn is_text(field: &Field) -> bool {
    !is_json_text(field) && matches!(field.data_type(), DataType::Utf8 | DataType::LargeUtf8 | DataType::Null)
}

fn is_list_of(field: &Field, fits: fn(&Field) -> bool) -> bool {
    item_field(field.data_type()).is_some_and(|item| fits(item))
}

fn column_of(fields: &Fields, path: &ColumnPath, (expected, fits): Expected) -> Result<Names> {
    let (names, field) = find_column(fields, path, "tokenize")?;
    if fits(&field) {
        return Ok(names);
    }
    let found = if is_json_text(&field) { "values of several types".to_owned() } else { type_name(field.data_type()) };
    Err(error!(Type, "expected {expected}, found {found}").in_column(names.join(".")))
}

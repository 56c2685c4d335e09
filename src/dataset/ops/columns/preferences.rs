//! Turns a prompt with a chosen and a rejected completion into three lists of ids.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::Fields;
use serde::{Deserialize, Serialize};

use super::BoundStep;
use super::chat_context::{ContextColumns, Input, JsonCells, MESSAGES_OR_TEXT, OptionalColumn, template_builders};
use super::text_step::{
    EncodeRows, GROWTH, TextStep, described, find_column, id_lists, ids_field, truncation_flags, truncation_warnings,
};
use super::tokenize_rows::{Cells, each_row};
use crate::column::{ColumnPath, Names};
use crate::dataset::Dataset;
use crate::dataset::info::DatasetInfo;
use crate::error::{Result, bail};
use crate::meaning::Role;
use crate::source::is_json_text;
use crate::text::{Append, ChatEncoder, ChatOptions, CompletionEncoder, PreferenceIds, TextOptions, Tokenizer};

/// The options of [`Dataset::preferences`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use]
pub struct Preferences {
    prompt: OptionalColumn,
    /// The chosen completion, and the rejected one.
    completions: [ColumnPath; 2],
    /// Whether the rows go through the chat template. That cannot be inferred from a prompt alone.
    has_chats: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    lacks_completions: bool,
    #[serde(flatten)]
    context: ContextColumns,
    tokenizer: Tokenizer,
    #[serde(flatten)]
    options: ChatOptions,
}

impl Preferences {
    /// Tokenizes the columns `chosen` and `rejected`, and `prompt` if there is one. They contain text or messages.
    ///
    /// With a [`Self::template`], texts are the messages of a user and an assistant.
    pub fn new(tokenizer: &Tokenizer) -> Self {
        Self {
            prompt: OptionalColumn::Usual,
            completions: ["chosen".into(), "rejected".into()],
            has_chats: false,
            lacks_completions: false,
            context: ContextColumns::default(),
            tokenizer: tokenizer.clone(),
            options: ChatOptions::default(),
        }
    }

    /// The column of prompts.
    pub fn prompt(mut self, column: impl Into<ColumnPath>) -> Self {
        self.prompt = OptionalColumn::Column(column.into());
        self
    }

    /// Uses the common prefix of the two completions as the prompt, even if there is a column `prompt`.
    pub fn no_prompt(mut self) -> Self {
        self.prompt = OptionalColumn::Nothing;
        self
    }

    /// The column of the better completions.
    pub fn chosen(mut self, column: impl Into<ColumnPath>) -> Self {
        self.completions[0] = column.into();
        self
    }

    /// The column of the worse completions.
    pub fn rejected(mut self, column: impl Into<ColumnPath>) -> Self {
        self.completions[1] = column.into();
        self
    }

    /// Truncates each completion so that it fits in `length` with its prompt, and drops the rows whose prompt alone
    /// fills it.
    pub fn max_length(mut self, length: usize) -> Self {
        self.options.max_length = Some(length);
        self
    }

    template_builders!();

    pub(in crate::dataset) fn describe(&self) -> String {
        described("preferences", &self.completions)
    }

    /// Produces only `prompt_ids` if the data lacks both completions. Returns whether the data has any of the columns.
    pub(crate) fn narrow(&mut self, has: impl Fn(&ColumnPath) -> bool) -> bool {
        self.lacks_completions = !self.completions.iter().any(&has);
        !self.lacks_completions || matches!(&self.prompt, OptionalColumn::Column(path) if has(path))
    }

    fn read_completions(&self) -> &[ColumnPath] {
        match self.prompt {
            OptionalColumn::Column(_) if self.lacks_completions => &[],
            _ => &self.completions,
        }
    }

    /// The completion columns, followed by the prompt column if there is one.
    fn inputs(&self, fields: &Fields) -> Result<Vec<Input>> {
        let mut inputs = Vec::new();
        for path in self.read_completions() {
            find_column(fields, path, "preferences")?;
            inputs.push(Input::find(fields, path, MESSAGES_OR_TEXT)?);
        }
        if let OptionalColumn::Column(path) = &self.prompt {
            find_column(fields, path, "preferences")?;
        }
        let prompt = self.prompt.find(fields, &inputs, "prompt", MESSAGES_OR_TEXT)?;
        Ok(inputs.into_iter().chain(prompt).collect())
    }

    pub(in crate::dataset) fn bind(&self, data: &[Dataset]) -> Result<(DatasetInfo, Arc<BoundStep>)> {
        let fields = data[0].info().schema.fields();
        let inputs = self.inputs(fields)?;
        let mut columns: Vec<Names> = inputs.iter().map(|input| input.names.clone()).collect();
        let completions = self.read_completions().len();
        let max_length = self.options.max_length.filter(|_| completions > 0).unwrap_or(usize::MAX);
        if max_length == 0 {
            bail!(Value, "max_length must be at least 1");
        }
        let (padding_id, fingerprint, encode): (_, _, EncodeRows) = if self.has_chats {
            let context = self.context.find(fields, &inputs)?;
            columns.extend(context.inputs().map(|input| input.names.clone()));
            let encoder = ChatEncoder::new(&self.tokenizer, &self.options)?;
            let padding_id = encoder.padding_id;
            let fingerprint = encoder.fingerprint.clone();
            let encode = move |rows: &RecordBatch| {
                let chat_at = context.read(rows)?;
                let replies = inputs[..completions].iter().map(|input| input.read(rows)).collect::<Result<Vec<_>>>()?;
                let prompts = JsonCells::of(inputs.get(completions), rows)?;
                to_arrays(rows, &inputs[0].names, completions, max_length, |row| {
                    let chat = chat_at(row)?;
                    let prompt = prompts.at(row)?.into();
                    let [chosen, rejected] = &replies[..] else {
                        return PreferenceIds::of_chat_prompt(&encoder, chat, prompt);
                    };
                    PreferenceIds::of_chats(&encoder, &chat, prompt, [chosen.at(row)?.into(), rejected.at(row)?.into()])
                })
            };
            (padding_id, fingerprint, Box::new(encode))
        } else {
            let options = TextOptions { append: Some(Append::Eos), ..TextOptions::default() };
            let encoder = CompletionEncoder::new(&self.tokenizer, &options).map_err(|error| {
                error.reworded(|text| text.replace("give append= the end token's text or id", "pass one that does"))
            })?;
            let padding_id = encoder.whole.padding_id;
            let fingerprint = format!("{} {max_length}", encoder.whole.fingerprint);
            let encode = move |rows: &RecordBatch| {
                let texts = inputs.iter().map(|input| Cells::of_texts(rows, &input.names));
                let texts = texts.collect::<Result<Vec<_>>>()?;
                to_arrays(rows, &inputs[0].names, completions, max_length, |row| {
                    if completions == 0 {
                        return encoder.ids(texts[0].text(row, 0)?, None).map(PreferenceIds::of_prompt);
                    }
                    let prompt = texts.get(2).map(|prompts| prompts.text(row, 0)).transpose()?;
                    PreferenceIds::of_texts(&encoder, prompt, [texts[0].text(row, 0)?, texts[1].text(row, 0)?])
                })
            };
            (padding_id, fingerprint, Box::new(encode))
        };
        let field = |name| ids_field(name, Some(Role::Ids), padding_id.map(i64::from));
        let made = ["prompt_ids", "chosen_ids", "rejected_ids"].into_iter().take(1 + completions).map(field).collect();
        let row_warnings = truncation_warnings(&columns[0], self.options.max_length);
        TextStep { name: "preferences", columns, made, fingerprint, growth: GROWTH / 3.0, encode }
            .bind(&data[0], row_warnings)
    }
}

fn to_arrays(
    rows: &RecordBatch,
    column: &Names,
    completions: usize,
    max_length: usize,
    encode: impl Fn(usize) -> Result<PreferenceIds>,
) -> Result<Vec<ArrayRef>> {
    let mut made: [(Vec<i32>, Vec<usize>); 3] = Default::default();
    let truncations = each_row(rows, column, |row| {
        let mut found = encode(row)?;
        let truncation = found.truncate(max_length);
        for ((ids, ends), own) in made.iter_mut().zip(std::iter::once(found.prompt).chain(found.completions)) {
            ids.extend(own);
            ends.push(ids.len());
        }
        Ok(truncation)
    })?;
    let lists = made.into_iter().take(1 + completions).map(|(ids, ends)| id_lists(ids, &ends));
    lists.chain(truncation_flags(&truncations).map(Ok)).collect()
}

impl Dataset {
    /// Replaces pairs of completions with `prompt_ids`, `chosen_ids` and `rejected_ids`, as TRL prepares them.
    ///
    /// ```
    /// use sheaf::{Dataset, Preferences, Tokenizer};
    ///
    /// let tokenizer = Tokenizer::open("data/tokenizer")?;
    /// let pairs = Dataset::open("data/preferences.jsonl")?.preferences(Preferences::new(&tokenizer))?;
    /// assert_eq!(pairs.filter("length(chosen_ids) > 0")?.len()?, 120);
    /// # Ok::<(), sheaf::Error>(())
    /// ```
    pub fn preferences(&self, mut step: Preferences) -> Result<Self> {
        let read = step.inputs(self.info().schema.fields())?;
        let read = Vec::from_iter(read.into_iter().map(|input| ColumnPath::from(input.names)));
        let data = self.with_texts(&read, "preferences")?;
        let fields = data.info().schema.fields();
        let inputs = step.inputs(fields)?;
        step.prompt =
            inputs.get(2).map_or(OptionalColumn::Nothing, |own| OptionalColumn::Column(own.names.clone().into()));
        let has_messages = |input: &Input| input.field.data_type().is_nested() || is_json_text(&input.field);
        step.has_chats = step.options.template.is_some() || inputs.iter().any(has_messages);
        if step.has_chats {
            step.context.pin(fields, &inputs)?;
            step.options.pin(&step.tokenizer)?;
        } else {
            step.options.date = None;
        }
        let may_drop_rows = step.options.max_length.is_some();
        let pairs = data.then(step)?;
        if may_drop_rows { pairs.filter("length(chosen_ids) > 0 or length(rejected_ids) > 0") } else { Ok(pairs) }
    }
}

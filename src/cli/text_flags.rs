//! The flags for `tokenize`, `chat` and `preferences`.

use std::path::PathBuf;

use arrow_schema::{DataType, Field};
use serde_json::Value;

use super::{given, keyed, positive, variant};
use crate::column::item_field;
use crate::error::{Result, bail};
use crate::{Chat, Dataset, EmptyChats, Labels, Preferences, Tokenize, Tokenizer};

#[derive(clap::Args)]
pub(super) struct TextFlags {
    /// Tokenize text or chats with a tokenizer.json, its folder, or a model name on the Hugging Face Hub
    #[arg(long, help_heading = "Text, after --join", value_name = "TOKENIZER")]
    pub tokenizer: Option<PathBuf>,
    /// The text column, or a pair of columns; by default `text`, or the only string column
    #[arg(
        long,
        help_heading = "Text, after --join",
        value_name = "PATHS",
        value_delimiter = ',',
        requires = "tokenizer"
    )]
    tokenize: Vec<String>,
    /// The messages column, or the prompt and completion columns; by default the only column that looks like messages
    #[arg(
        long,
        help_heading = "Text, after --join",
        value_name = "PATHS",
        value_delimiter = ',',
        requires = "tokenizer",
        conflicts_with = "tokenize"
    )]
    chat: Vec<String>,
    /// The chat tokens to train on: assistant, last, completion or all. With --tokenize, last trains on the second text
    #[arg(long, help_heading = "Text, after --join", requires = "tokenizer", value_parser = variant::<Labels>)]
    labels: Option<Labels>,
    /// Truncate longer texts and chats to this many tokens
    #[arg(long, help_heading = "Text, after --join", value_name = "N", requires = "tokenizer", value_parser = positive)]
    max_ids: Option<usize>,
    #[command(flatten)]
    for_texts: TokenizeFlags,
    #[command(flatten)]
    for_chats: ChatFlags,
    #[command(flatten)]
    for_preferences: PreferenceFlags,
    /// Set by `sheaf chat`, which always treats the rows as chats.
    #[arg(skip)]
    pub chat_command_tokenizer: Option<Tokenizer>,
}

#[derive(clap::Args, Default, PartialEq)]
#[group(requires = "tokenizer", conflicts_with = "chat")]
struct TokenizeFlags {
    /// The name of the output column of token ids
    #[arg(long, help_heading = "Text, after --join", value_name = "NAME")]
    into: Option<String>,
    /// Do not add the tokenizer's special tokens
    #[arg(long, help_heading = "Text, after --join")]
    no_special_tokens: bool,
    /// Append this to each text: eos for the tokenizer's end-of-sequence token, a token, or an id
    #[arg(long, help_heading = "Text, after --join", value_name = "TOKEN")]
    append: Option<String>,
    /// Confirm that the texts need no end-of-sequence token
    #[arg(long, help_heading = "Text, after --join", conflicts_with = "append")]
    no_append: bool,
    /// The column of tags for a column of words; each tag becomes the label of its word's first token
    #[arg(
        long,
        help_heading = "Text, after --join",
        value_name = "PATH",
        requires = "tokenize",
        conflicts_with = "labels"
    )]
    align: Option<String>,
}

#[derive(clap::Args, Default, PartialEq)]
#[group(requires = "tokenizer", conflicts_with_all = ["tokenize", "TokenizeFlags", "chat", "role", "labels", "empty"])]
struct PreferenceFlags {
    /// Tokenize the columns prompt, chosen and rejected into prompt_ids, chosen_ids and rejected_ids
    #[arg(long, help_heading = "Text, after --join")]
    preferences: bool,
    /// The prompt column of preference data
    #[arg(long, help_heading = "Text, after --join", value_name = "PATH")]
    prompt: Option<String>,
    /// Use the common prefix of the two completions as the prompt
    #[arg(long, help_heading = "Text, after --join", conflicts_with = "prompt")]
    no_prompt: bool,
    /// The column of preferred completions
    #[arg(long, help_heading = "Text, after --join", value_name = "PATH")]
    chosen: Option<String>,
    /// The column of rejected completions
    #[arg(long, help_heading = "Text, after --join", value_name = "PATH")]
    rejected: Option<String>,
}

#[derive(clap::Args, Default, PartialEq)]
#[group(requires = "tokenizer", conflicts_with_all = ["tokenize", "TokenizeFlags"])]
struct ChatFlags {
    /// A role and the columns that contain its text, such as user=instruction,input
    #[arg(long, help_heading = "Text, after --join", value_name = "ROLE=PATHS", conflicts_with = "chat", value_parser = role)]
    role: Vec<(String, Vec<String>)>,
    /// The chat template: Jinja text, a .jinja file, or the name of one of the tokenizer's templates
    #[arg(long, help_heading = "Text, after --join")]
    template: Option<String>,
    /// The column with each chat's tools; by default `tools`, if there is one
    #[arg(long, help_heading = "Text, after --join", value_name = "PATH")]
    tools: Option<String>,
    /// Ignore a column named `tools`
    #[arg(long, help_heading = "Text, after --join", conflicts_with = "tools")]
    no_tools: bool,
    /// The column with each chat's system prompt; by default `system`, if there is one
    #[arg(long, help_heading = "Text, after --join", value_name = "PATH")]
    system: Option<String>,
    /// Ignore a column named `system`
    #[arg(long, help_heading = "Text, after --join", conflicts_with = "system")]
    no_system: bool,
    /// The column with each chat's template variables; by default `chat_template_kwargs`, if there is one
    #[arg(long, help_heading = "Text, after --join", value_name = "PATH")]
    template_kwargs: Option<String>,
    /// Ignore a column named `chat_template_kwargs`
    #[arg(long, help_heading = "Text, after --join", conflicts_with = "template_kwargs")]
    no_template_kwargs: bool,
    /// How to handle a chat with no tokens to train on: error, drop or keep
    #[arg(long, help_heading = "Text, after --join", value_parser = variant::<EmptyChats>)]
    empty: Option<EmptyChats>,
    /// A template variable, as JSON or as text
    #[arg(long, help_heading = "Text, after --join", value_name = "NAME=VALUE", value_parser = |text: &str| keyed(text, json_or_text))]
    variable: Vec<(String, Value)>,
    /// The date for templates that include one, such as 2026-01-31
    #[arg(long, help_heading = "Text, after --join")]
    date: Option<String>,
}

/// Applies the template flags, which `Chat` and `Preferences` share.
macro_rules! with_template {
    ($builder:ident, $step:expr, $text_flags:expr) => {{
        let flags = &$text_flags.for_chats;
        let mut step = given($step, &flags.template, $builder::template);
        step = given(step, flags.tools.as_deref(), $builder::tools);
        step = given(step, flags.system.as_deref(), $builder::system);
        step = given(step, flags.template_kwargs.as_deref(), $builder::template_kwargs);
        if flags.no_tools {
            step = step.no_tools();
        }
        if flags.no_system {
            step = step.no_system();
        }
        if flags.no_template_kwargs {
            step = step.no_template_kwargs();
        }
        step = given(step, flags.variable.clone(), |step, (name, value)| step.variable(name, value));
        step = given(step, &flags.date, $builder::date);
        given(step, $text_flags.max_ids, $builder::max_length)
    }};
}

fn role(text: &str) -> Result<(String, Vec<String>), String> {
    keyed(text, |paths| Ok(paths.split(',').map(str::to_owned).collect()))
}

fn json_or_text(text: &str) -> Result<Value, String> {
    Ok(serde_json::from_str(text).unwrap_or_else(|_| text.into()))
}

impl TextFlags {
    /// Applies the text step that the flags select, if any.
    pub fn apply(&self, data: Dataset) -> Result<Dataset> {
        if let Some(tokenizer) = &self.chat_command_tokenizer {
            if self.for_preferences != PreferenceFlags::default() {
                bail!(Value, "sheaf chat shows one chat: pass --chat prompt,chosen or --chat prompt,rejected");
            }
            return self.chats(&data, tokenizer);
        }
        let Some(tokenizer) = self.tokenizer.as_ref().map(Tokenizer::open).transpose()? else { return Ok(data) };
        let asks_for_texts = !self.tokenize.is_empty() || self.for_texts != TokenizeFlags::default();
        let asks_for_chats = !self.chat.is_empty() || self.for_chats != ChatFlags::default();
        let seems_chats = self.labels.is_some() || !columns_where(&data, is_messages).is_empty();
        if self.for_preferences != PreferenceFlags::default() {
            self.preferences(&data, &tokenizer)
        } else if asks_for_chats || (!asks_for_texts && seems_chats) {
            self.chats(&data, &tokenizer)
        } else {
            self.texts(&data, &tokenizer)
        }
    }

    fn texts(&self, data: &Dataset, tokenizer: &Tokenizer) -> Result<Dataset> {
        let mut step = match (&self.tokenize[..], self.labels, self.for_texts.align.as_deref()) {
            ([], None, None) => Tokenize::new(guess_column(data, is_text, "text", "--tokenize")?, tokenizer),
            ([column], None, None) => Tokenize::new(column.as_str(), tokenizer),
            ([first, second], None, None) => Tokenize::pair(first.as_str(), second.as_str(), tokenizer),
            ([prompt, last], Some(Labels::Last), None) => {
                Tokenize::completion(prompt.as_str(), last.as_str(), tokenizer)
            }
            ([words], None, Some(tags)) => Tokenize::aligned(words.as_str(), tags, tokenizer),
            (_, _, Some(_)) => bail!(Value, "--align takes one column of words in --tokenize"),
            (_, Some(_), _) => bail!(Value, "for texts, --labels takes last, with --tokenize PROMPT,COMPLETION"),
            (more, ..) => bail!(Value, "--tokenize takes one column or a pair, and has {}", more.len()),
        };
        step = given(step, &self.for_texts.into, Tokenize::into_column);
        step = given(step, self.for_texts.append.as_deref(), |step, token| match token.parse() {
            Ok(id) => step.append(id),
            Err(_) => step.append_token(token),
        });
        if self.for_texts.no_append {
            step = step.append_nothing();
        }
        step = given(step, self.max_ids, Tokenize::max_length);
        data.tokenize(step.special_tokens(!self.for_texts.no_special_tokens))
    }

    fn chats(&self, data: &Dataset, tokenizer: &Tokenizer) -> Result<Dataset> {
        let flags = &self.for_chats;
        let mut step = match (&self.chat[..], &flags.role[..]) {
            ([], []) => {
                Chat::new(guess_column(data, is_messages, "messages", "--chat, or pass --preferences")?, tokenizer)
            }
            ([], roles) => Chat::roles(roles.iter().cloned(), tokenizer),
            (columns, _) => Chat::joined(columns.iter().cloned(), tokenizer),
        };
        // `sheaf chat` can show any row, even one with nothing to train on.
        step = given(step, flags.empty.or(self.chat_command_tokenizer.as_ref().map(|_| EmptyChats::Keep)), Chat::empty);
        step = given(step, self.labels, Chat::labels);
        data.chat(with_template!(Chat, step, self))
    }

    fn preferences(&self, data: &Dataset, tokenizer: &Tokenizer) -> Result<Dataset> {
        let flags = &self.for_preferences;
        let mut step = given(Preferences::new(tokenizer), flags.prompt.as_deref(), Preferences::prompt);
        if flags.no_prompt {
            step = step.no_prompt();
        }
        step = given(step, flags.chosen.as_deref(), Preferences::chosen);
        step = given(step, flags.rejected.as_deref(), Preferences::rejected);
        data.preferences(with_template!(Preferences, step, self))
    }
}

fn is_text(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Utf8 | DataType::LargeUtf8)
}

fn is_messages(field: &Field) -> bool {
    let item = item_field(field.data_type()).map(|item| item.data_type());
    matches!(item, Some(DataType::Struct(fields)) if fields.find("role").or(fields.find("from")).is_some())
}

fn columns_where(data: &Dataset, fits: fn(&Field) -> bool) -> Vec<String> {
    data.schema().fields().iter().filter(|field| fits(field)).map(|field| field.name().clone()).collect()
}

/// Returns the column with the `usual` name, or else the only column that satisfies `fits`.
fn guess_column(data: &Dataset, fits: fn(&Field) -> bool, usual: &str, flag: &str) -> Result<String> {
    match &columns_where(data, fits)[..] {
        _ if data.schema().fields().find(usual).is_some() => Ok(usual.to_owned()),
        [only] => Ok(only.clone()),
        [] => bail!(Value, "no column seems to contain {usual}: name it with {flag}"),
        several => bail!(Value, "{} could each contain {usual}: name one with {flag}", several.join(" and ")),
    }
}

//! Encodes a chat as token ids, and as labels that mark the tokens to train on.

mod bounds;
mod cells;
mod json;
mod messages;
mod python;
mod style;
mod template;
mod turns;

use std::ops::Range;
use std::sync::Arc;

use chrono::{Local, NaiveDate};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Tokenizer;
use super::encode::{Encoder, Token, shared_length};
use crate::error::{Error, Result, bail, error};
pub(crate) use cells::{ChatCell, joined, message_of};
pub(super) use cells::{is_instruction, is_reply, opens_chat, parse_messages};
pub(crate) use messages::ChatRow;
use messages::{Conversation, read_tools, read_variables};
use template::{ChatContext, ChatTemplate, Rendered};

/// The label that PyTorch's loss ignores.
pub(crate) const IGNORED: i32 = crate::meaning::IGNORED_LABEL as i32;

/// Which tokens of a chat the loss is computed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Labels {
    /// The tokens of the assistant's turns.
    #[default]
    Assistant,
    /// All tokens.
    All,
    /// The tokens of the assistant's last turn.
    Last,
    /// All tokens after the prompt, in a chat of several columns. The last column is the completion.
    Completion,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ChatOptions {
    /// Jinja text, or the name of one of the tokenizer's templates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub template: Option<String>,
    pub labels: Labels,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_length: Option<usize>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub variables: Map<String, Value>,
    /// Such as `2026-01-31`. The default is today.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
}

impl ChatOptions {
    /// Prepares the options for storing: inlines a template file, and sets the date only if the template uses it.
    pub fn pin(&mut self, tokenizer: &Tokenizer) -> Result<()> {
        let is_file = |template: &&mut String| template.ends_with(".jinja") && !template.contains('{');
        if let Some(template) = self.template.as_mut().filter(is_file) {
            let text = std::fs::read_to_string(&template).map_err(|cause| Error::from(cause).in_file(&*template))?;
            *template = text.trim_start_matches('\u{feff}').to_owned();
        }
        self.date = ChatEncoder::new(tokenizer, self)?.date.map(|date| date.to_string());
        Ok(())
    }
}

struct RenderedChat<'a> {
    template: &'a ChatTemplate,
    conversation: Conversation,
    whole: Rendered,
}

pub(crate) struct ChatEncoder {
    encoder: Arc<Encoder>,
    template: ChatTemplate,
    /// Some models have another template for chats with tools.
    tool_template: Option<ChatTemplate>,
    labels: Labels,
    max_length: usize,
    adds_prompt: bool,
    pub padding_id: Option<u32>,
    /// The date, if a template uses it.
    pub date: Option<NaiveDate>,
    /// Identifies everything that determines the ids and labels.
    pub fingerprint: String,
}

/// The ids and labels of several rows, concatenated.
#[derive(Default)]
pub(crate) struct EncodedChats {
    pub ids: Vec<i32>,
    pub labels: Vec<i32>,
    scratch: Vec<Token>,
}

pub(crate) struct ChatOutcome {
    pub was_cut: bool,
    pub has_labels: bool,
}

impl ChatEncoder {
    pub fn new(tokenizer: &Tokenizer, options: &ChatOptions) -> Result<Self> {
        if options.max_length == Some(0) {
            bail!(Value, "max_length must be at least 1");
        }
        let adds_prompt = options.variables.get("add_generation_prompt") == Some(&Value::Bool(true));
        if adds_prompt && options.labels != Labels::All {
            bail!(Value, "add_generation_prompt makes prompts, whose reply is yet to come: pass labels='all' with it");
        }
        let (source, tool_source) = choose_templates(tokenizer, options.template.as_deref())?;
        let encoder = tokenizer.for_chats()?;
        let date = parse_date(options.date.as_deref())?;
        let mut variables = tokenizer.special_tokens(&encoder);
        variables.extend(options.variables.clone());
        let template = ChatTemplate::compile(source, &variables, date)?;
        let tool_template = tool_source.map(|source| ChatTemplate::compile(source, &variables, date)).transpose()?;
        // Jinja prints nothing for an undefined variable, and a model would then never learn to stop.
        if template.uses("eos_token") && !variables.contains_key("eos_token") {
            bail!(
                Value,
                "the chat template uses eos_token, which the tokenizer does not name: pass the model's folder, or \
                 variables={{'eos_token': ...}}"
            );
        }

        let is_dated =
            template.uses("strftime_now") || tool_template.as_ref().is_some_and(|own| own.uses("strftime_now"));
        let mut named = tokenizer.config().special_tokens(|id| encoder.token_text_of(id));
        named.extend(options.variables.clone());
        let fingerprint = serde_json::json!([
            tokenizer.fingerprint(),
            encoder.overridden,
            [Some(source), tool_source],
            named,
            is_dated.then(|| date.to_string()),
            match options.labels {
                Labels::Assistant | Labels::All => Value::from(options.labels == Labels::All),
                other => serde_json::json!(other),
            },
            options.max_length,
        ]);
        Ok(Self {
            padding_id: tokenizer.padding_id(&encoder),
            date: is_dated.then_some(date),
            encoder,
            template,
            tool_template,
            labels: options.labels,
            max_length: options.max_length.unwrap_or(usize::MAX),
            adds_prompt,
            fingerprint: fingerprint.to_string(),
        })
    }

    fn render(&self, row: ChatRow, adds_prompt: bool) -> Result<RenderedChat<'_>> {
        let mut tools = read_tools(row.tools)?;
        // TRL treats an empty list as no tools. Llama's templates would otherwise announce the tools.
        if row.completion.is_some() && tools.len() == Some(0) {
            tools = ().into();
        }
        let template = self.tool_template.as_ref().filter(|_| !tools.is_none()).unwrap_or(&self.template);
        let context = ChatContext { tools, variables: read_variables(row.variables)? };
        let conversation = Conversation::new(row.messages, context, &row.system, template)?;
        let render = |messages| template.render(messages, &conversation.context, adds_prompt);
        let whole = render(&conversation.messages)?;
        let without_calls = if template.style.writes_calls { None } else { conversation.without_calls() };
        if without_calls.as_ref().is_some_and(|messages| render(messages).is_ok_and(|own| own.text == whole.text)) {
            bail!(
                Value,
                "the chat has a tool call, which the chat template leaves out: pass a template= that writes them"
            );
        }
        Ok(RenderedChat { template, conversation, whole })
    }

    /// The ids of a whole chat, or of a prompt that awaits a reply.
    pub fn ids(&self, row: ChatRow, is_prompt: bool) -> Result<Vec<i32>> {
        let mut tokens = Vec::new();
        self.encoder.encode(&self.render(row, is_prompt)?.whole.text, &mut tokens)?;
        Ok(tokens.iter().map(|token| token.id() as i32).collect())
    }

    /// How many of `tokens` belong to the prompt, in a chat whose last `completion` messages are the completion.
    fn prompt_length(&self, chat: &RenderedChat, completion: usize, tokens: &[Token]) -> Result<usize> {
        let Conversation { messages, context, .. } = &chat.conversation;
        let prompt = match &messages[..messages.len() - completion] {
            [] => bail!(Value, "the prompt is null or has no messages: leave out such rows with where="),
            _ if completion == 0 => return Ok(tokens.len()),
            prompt => chat.template.render(prompt, context, true)?,
        };
        let mut own = Vec::new();
        self.encoder.encode(&prompt.text, &mut own)?;
        Ok(shared_length(&own, tokens))
    }

    /// Adds one row to `rows`.
    pub fn encode(&self, row: ChatRow, rows: &mut EncodedChats) -> Result<ChatOutcome> {
        let completion = row.completion.filter(|_| self.labels != Labels::All);
        let chat = self.render(row, self.adds_prompt)?;
        let tokens = &mut rows.scratch;
        let first = rows.ids.len();
        let mut learned = match self.labels {
            Labels::All | Labels::Completion => {
                self.encoder.encode(&chat.whole.text, tokens)?;
                vec![true; tokens.len()]
            }
            Labels::Assistant | Labels::Last => {
                let only_last = self.labels == Labels::Last;
                let spans = turns::of_assistant(chat.template, &chat.conversation, &chat.whole, only_last)?;
                overlaps(&self.encoder.encode_with_offsets(&chat.whole.text, tokens)?, &spans)
            }
        };
        if let Some(completion) = completion {
            learned[..self.prompt_length(&chat, completion, tokens)?].fill(false);
        }
        let kept = self.encoder.kept(tokens.len(), self.max_length);
        rows.ids.extend(tokens[kept.clone()].iter().map(|token| token.id() as i32));
        let ids = &rows.ids[first..];
        let learned = &learned[kept];
        rows.labels.extend(ids.iter().zip(learned).map(|(&id, &is_learned)| if is_learned { id } else { IGNORED }));
        Ok(ChatOutcome { was_cut: ids.len() < tokens.len(), has_labels: learned.contains(&true) })
    }
}

/// The main template, and the template to use instead for chats with tools.
fn choose_templates<'a>(tokenizer: &'a Tokenizer, asked: Option<&'a str>) -> Result<(&'a str, Option<&'a str>)> {
    let config = tokenizer.config();
    match asked {
        Some(asked) => match config.template(asked) {
            Some(named) => Ok((named, None)),
            None if asked.contains("{{") || asked.contains("{%") => Ok((asked, None)),
            None => bail!(Value, "template='{asked}' is neither Jinja text nor the name of one of the tokenizer's"),
        },
        None => match config.template("default") {
            Some(default) => Ok((default, config.template("tool_use"))),
            None => Err(error!(Value, "this tokenizer has no chat template: pass template=").in_file(tokenizer.name())),
        },
    }
}

fn parse_date(date: Option<&str>) -> Result<NaiveDate> {
    let Some(date) = date else { return Ok(Local::now().date_naive()) };
    date.parse().map_err(|_| error!(Value, "expected a date such as 2026-01-31, found '{date}'"))
}

/// For each token, whether it overlaps one of `spans`. Both lists are sorted.
fn overlaps(tokens: &[Range<usize>], spans: &[Range<usize>]) -> Vec<bool> {
    let mut spans = spans.iter().peekable();
    let overlaps_next = |token: &Range<usize>| {
        while spans.next_if(|span| span.end <= token.start).is_some() {}
        spans.peek().is_some_and(|span| span.start < token.end)
    };
    tokens.iter().map(overlaps_next).collect()
}

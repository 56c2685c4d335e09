//! Turns a chat into ids, and into labels that mark what a model is to learn.

mod bounds;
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
use super::encode::{Encoder, Token};
use crate::error::{Result, bail, error};
pub(crate) use messages::ChatRow;
use messages::{Conversation, read_tools};
use template::ChatTemplate;

/// The label that PyTorch's loss leaves out.
pub(crate) const IGNORED: i32 = crate::meaning::IGNORED_LABEL as i32;

/// Which tokens of a chat a model learns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Labels {
    /// Those of the assistant's turns.
    #[default]
    Assistant,
    /// Every one.
    All,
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
    /// As `2026-01-31`. By default today.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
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
    /// The day, if a template writes it.
    pub date: Option<NaiveDate>,
    /// Stands for all that decides the ids and labels.
    pub fingerprint: String,
}

/// The ids and labels of rows, end to end.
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
        if adds_prompt && options.labels == Labels::Assistant {
            bail!(Value, "add_generation_prompt makes prompts, whose reply is yet to come: pass labels='all' with it");
        }
        let (source, tool_source) = choose_templates(tokenizer, options.template.as_deref())?;
        let (encoder, date) = (tokenizer.for_chats()?, parse_date(options.date.as_deref())?);
        let mut variables = tokenizer.special_tokens(&encoder);
        variables.extend(options.variables.clone());
        let template = ChatTemplate::compile(source, &variables, date)?;
        let tool_template = tool_source.map(|source| ChatTemplate::compile(source, &variables, date)).transpose()?;
        // Jinja prints nothing for a name that it lacks, and a model would then never learn to stop.
        if template.uses("eos_token") && !variables.contains_key("eos_token") {
            bail!(
                Value,
                "the chat template uses eos_token, which the tokenizer does not name: pass the model's folder, or \
                 variables={{'eos_token': ...}}"
            );
        }

        let is_dated =
            template.uses("strftime_now") || tool_template.as_ref().is_some_and(|own| own.uses("strftime_now"));
        let mut named = tokenizer.config().special_tokens(|id| encoder.spell(id));
        named.extend(options.variables.clone());
        let fingerprint = serde_json::json!([
            tokenizer.fingerprint(),
            encoder.settled,
            [Some(source), tool_source],
            named,
            is_dated.then(|| date.to_string()),
            options.labels == Labels::All,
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

    /// Adds one row to `rows`.
    pub fn encode(&self, row: ChatRow, rows: &mut EncodedChats) -> Result<ChatOutcome> {
        let tools = read_tools(row.tools)?;
        let template = self.tool_template.as_ref().filter(|_| !tools.is_none()).unwrap_or(&self.template);
        let conversation = Conversation::new(row.messages, tools, &row.system, template)?;
        let render = |messages| template.render(messages, &conversation.tools, self.adds_prompt);
        let rendered = render(&conversation.messages)?;
        let without_calls = if template.style.writes_calls { None } else { conversation.without_calls() };
        if without_calls.as_ref().is_some_and(|messages| render(messages).is_ok_and(|own| own.text == rendered.text)) {
            bail!(
                Value,
                "the chat has a tool call, which the chat template leaves out: pass a template= that writes them"
            );
        }
        let (tokens, first) = (&mut rows.scratch, rows.ids.len());
        let learned = match self.labels {
            Labels::All => {
                self.encoder.encode(&rendered.text, tokens)?;
                vec![true; tokens.len()]
            }
            Labels::Assistant => {
                let spans = turns::of_assistant(template, &conversation, &rendered)?;
                overlaps(&self.encoder.encode_with_offsets(&rendered.text, tokens)?, &spans)
            }
        };
        let kept = self.encoder.kept(tokens.len(), self.max_length);
        rows.ids.extend(tokens[kept.clone()].iter().map(|token| token.id() as i32));
        let (ids, learned) = (&rows.ids[first..], &learned[kept]);
        rows.labels.extend(ids.iter().zip(learned).map(|(&id, &is_learned)| if is_learned { id } else { IGNORED }));
        Ok(ChatOutcome { was_cut: ids.len() < tokens.len(), has_labels: learned.contains(&true) })
    }
}

/// The template for every chat, and the one that takes its place where there are tools.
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

/// For each token, whether it shares a byte with one of `spans`. Both lists are in order.
fn overlaps(tokens: &[Range<usize>], spans: &[Range<usize>]) -> Vec<bool> {
    let mut spans = spans.iter().peekable();
    let overlaps_next = |token: &Range<usize>| {
        while spans.next_if(|span| span.end <= token.start).is_some() {}
        spans.peek().is_some_and(|span| span.start < token.end)
    };
    tokens.iter().map(overlaps_next).collect()
}

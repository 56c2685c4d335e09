//! Tokenizers, and the steps that use them.

use std::path::PathBuf;

use pyo3::prelude::*;
use sheaf::{Chat, Preferences, Tokenize, Tokenizer};

use crate::Object;
use crate::arguments::{Argument, to_path, to_paths};
use crate::dataset::{CoreDataset, to_dataset};
use crate::error::{Result, bail};
use crate::waiting::run_interruptible;

#[pyclass(frozen, module = "sheaf._native")]
pub struct CoreTokenizer(pub Tokenizer);

#[pymethods]
impl CoreTokenizer {
    #[new]
    fn new(name: &str, json: &str, config: &str) -> Result<Self> {
        Ok(Self(Tokenizer::from_json(name, json, Some(config))?))
    }

    #[staticmethod]
    fn open(py: Python<'_>, source: PathBuf) -> Result<Self> {
        run_interruptible(py, || Tokenizer::open(source)).map(Self)
    }

    fn __getnewargs__(&self) -> (&str, &str, String) {
        self.0.to_json()
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct TokenizeOptions<'py> {
    into: String,
    labels: Option<String>,
    align: Option<Object<'py>>,
    max_length: Option<usize>,
    special_tokens: bool,
    append: Option<Append>,
}

#[derive(FromPyObject)]
enum Append {
    Declined(bool),
    Id(u32),
    Token(String),
}

#[pyfunction]
fn tokenize(
    data: &Object<'_>,
    columns: Vec<Object<'_>>,
    tokenizer: &CoreTokenizer,
    options: TokenizeOptions<'_>,
) -> Result<CoreDataset> {
    let tokenizer = &tokenizer.0;
    let mut step = match (&to_paths(&columns)?[..], options.labels.as_deref(), &options.align) {
        (_, Some(other), _) if other != "last" => bail!(Value, "expected labels 'last' or None, found '{other}'"),
        ([column], None, None) => Tokenize::new(column.clone(), tokenizer),
        ([first, second], None, None) => Tokenize::pair(first.clone(), second.clone(), tokenizer),
        ([prompt, completion], Some(_), None) => Tokenize::completion(prompt.clone(), completion.clone(), tokenizer),
        ([words], None, Some(tags)) => Tokenize::aligned(words.clone(), to_path(tags)?, tokenizer),
        (_, _, Some(_)) => bail!(Value, "align takes one column of words, and makes the labels itself"),
        (_, Some(_), _) => bail!(Value, "labels='last' takes two columns: a prompt and its completion"),
        (other, ..) => bail!(Value, "tokenize takes one column or a pair, found {}", other.len()),
    };
    step = step.into_column(options.into).special_tokens(options.special_tokens);
    if let Some(length) = options.max_length {
        step = step.max_length(length);
    }
    step = match options.append {
        None => step,
        Some(Append::Declined(false)) => step.append_nothing(),
        Some(Append::Declined(true)) => bail!(Value, "append takes 'eos', a token, an id or False, and not True"),
        Some(Append::Id(id)) => step.append(id),
        Some(Append::Token(token)) => step.append_token(&token),
    };
    let dataset = to_dataset(data)?;
    run_interruptible(data.py(), move || dataset.tokenize(step)).map(CoreDataset)
}

/// The options that `chat` and `preferences` share.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct TemplateOptions<'py> {
    template: Option<String>,
    tools: Option<Object<'py>>,
    system: Option<Object<'py>>,
    template_kwargs: Option<Object<'py>>,
    max_length: Option<usize>,
    /// A JSON object.
    variables: String,
    date: String,
}

/// Sets an option that is a column path, `False` for no column, or `None` for the default column.
fn with_column<S>(
    step: S,
    column: Option<Object<'_>>,
    named: fn(S, sheaf::ColumnPath) -> S,
    declined: fn(S) -> S,
) -> Result<S> {
    Ok(match column {
        None => step,
        Some(column) if column.extract::<bool>().is_ok_and(|flag| !flag) => declined(step),
        Some(column) => named(step, to_path(&column)?),
    })
}

/// Applies `TemplateOptions` to a `Chat` or a `Preferences`.
macro_rules! with_template {
    ($builder:ident, $step:expr, $options:ident) => {{
        let mut step = $step.date($options.date);
        step = $options.template.into_iter().fold(step, $builder::template);
        step = $options.max_length.into_iter().fold(step, $builder::max_length);
        step = with_column(step, $options.tools, $builder::tools, $builder::no_tools)?;
        step = with_column(step, $options.system, $builder::system, $builder::no_system)?;
        step = with_column(step, $options.template_kwargs, $builder::template_kwargs, $builder::no_template_kwargs)?;
        let Ok(serde_json::Value::Object(variables)) = $options.variables.parse() else {
            bail!(Value, "variables must be a dict of JSON-serializable values");
        };
        variables.into_iter().fold(step, |step, (name, value)| step.variable(name, value))
    }};
}

#[derive(FromPyObject)]
enum ChatColumns<'py> {
    Joined(Vec<Object<'py>>),
    Roles(Bound<'py, pyo3::types::PyDict>),
}

#[pyfunction]
fn chat(
    data: &Object<'_>,
    columns: ChatColumns<'_>,
    tokenizer: &CoreTokenizer,
    labels: Option<&Object<'_>>,
    empty: &Object<'_>,
    options: TemplateOptions<'_>,
) -> Result<CoreDataset> {
    let mut step = match columns {
        ChatColumns::Joined(columns) => Chat::joined(to_paths(&columns)?, &tokenizer.0),
        ChatColumns::Roles(roles) => {
            let role = |(role, columns): (Object<'_>, Object<'_>)| {
                Ok((role.to_string(), to_paths(&columns.extract::<Vec<Object<'_>>>()?)?))
            };
            Chat::roles(roles.iter().map(role).collect::<Result<Vec<_>>>()?, &tokenizer.0)
        }
    };
    if let Some(labels) = labels {
        step = step.labels(Argument::new("labels", labels).variant()?);
    }
    let step = with_template!(Chat, step.empty(Argument::new("empty", empty).variant()?), options);
    let dataset = to_dataset(data)?;
    run_interruptible(data.py(), move || dataset.chat(step)).map(CoreDataset)
}

#[pyfunction]
fn preferences(
    data: &Object<'_>,
    tokenizer: &CoreTokenizer,
    prompt: Option<Object<'_>>,
    chosen: &Object<'_>,
    rejected: &Object<'_>,
    options: TemplateOptions<'_>,
) -> Result<CoreDataset> {
    let step = Preferences::new(&tokenizer.0).chosen(to_path(chosen)?).rejected(to_path(rejected)?);
    let step = with_column(step, prompt, Preferences::prompt, Preferences::no_prompt)?;
    let step = with_template!(Preferences, step, options);
    let dataset = to_dataset(data)?;
    run_interruptible(data.py(), move || dataset.preferences(step)).map(CoreDataset)
}

#[pyfunction]
fn has_chats(data: &Object<'_>) -> Result<bool> {
    Ok(to_dataset(data)?.has_templates())
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CoreTokenizer>()?;
    module.add_function(wrap_pyfunction!(tokenize, module)?)?;
    module.add_function(wrap_pyfunction!(chat, module)?)?;
    module.add_function(wrap_pyfunction!(preferences, module)?)?;
    module.add_function(wrap_pyfunction!(has_chats, module)?)
}

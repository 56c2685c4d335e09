//! Tokenizers, and the steps that use them.

use std::path::PathBuf;

use pyo3::prelude::*;
use sheaf::{Chat, EmptyChats, Labels, Tokenize, Tokenizer};

use crate::dataset::{CoreDataset, to_dataset, to_path};
use crate::error::{Result, bail};
use crate::waiting::patiently;

type Object<'py> = Bound<'py, PyAny>;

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
        patiently(py, || Tokenizer::open(source)).map(Self)
    }

    fn __getnewargs__(&self) -> (&str, &str, String) {
        self.0.to_json()
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct TokenizeOptions {
    into: String,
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
    options: TokenizeOptions,
) -> Result<CoreDataset> {
    let mut step = match &columns[..] {
        [column] => Tokenize::new(to_path(column)?, &tokenizer.0),
        [first, second] => Tokenize::pair(to_path(first)?, to_path(second)?, &tokenizer.0),
        other => bail!(Value, "tokenize takes one column or a pair, and has {}", other.len()),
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
    patiently(data.py(), move || dataset.tokenize(step)).map(CoreDataset)
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct ChatOptions<'py> {
    template: Option<String>,
    tools: Option<Object<'py>>,
    system: Option<Object<'py>>,
    empty: String,
    labels: String,
    max_length: Option<usize>,
    /// A JSON object.
    variables: String,
    date: String,
}

#[pyfunction]
fn chat(
    data: &Object<'_>,
    column: &Object<'_>,
    tokenizer: &CoreTokenizer,
    options: ChatOptions<'_>,
) -> Result<CoreDataset> {
    let labels = match options.labels.as_str() {
        "assistant" => Labels::Assistant,
        "all" => Labels::All,
        other => bail!(Value, "expected labels 'assistant' or 'all', found '{other}'"),
    };
    let empty = match options.empty.as_str() {
        "error" => EmptyChats::Error,
        "drop" => EmptyChats::Drop,
        "keep" => EmptyChats::Keep,
        other => bail!(Value, "expected empty 'error', 'drop' or 'keep', found '{other}'"),
    };
    let mut step = Chat::new(to_path(column)?, &tokenizer.0).labels(labels).empty(empty).date(options.date);
    if let Some(template) = options.template {
        step = step.template(template);
    }
    let is_false = |column: &Object<'_>| column.extract::<bool>().is_ok_and(|flag| !flag);
    if let Some(tools) = &options.tools {
        step = if is_false(tools) { step.no_tools() } else { step.tools(to_path(tools)?) };
    }
    if let Some(system) = &options.system {
        step = if is_false(system) { step.no_system() } else { step.system(to_path(system)?) };
    }
    if let Some(length) = options.max_length {
        step = step.max_length(length);
    }
    let Ok(serde_json::Value::Object(variables)) = options.variables.parse() else {
        bail!(Value, "variables must be a dict of values that JSON can hold");
    };
    for (name, value) in variables {
        step = step.variable(name, value);
    }
    let dataset = to_dataset(data)?;
    patiently(data.py(), move || dataset.chat(step)).map(CoreDataset)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CoreTokenizer>()?;
    module.add_function(wrap_pyfunction!(tokenize, module)?)?;
    module.add_function(wrap_pyfunction!(chat, module)?)
}

//! What a chat template receives besides the messages, in `chat` and in `preferences`.

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, FieldRef, Fields};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text_step::find_column;
use crate::column::{ColumnPath, Names, item_field};
use crate::dataset::nested::lifted;
use crate::error::{Result, error};
use crate::source::json_at;
use crate::text::ChatRow;
use crate::type_name::type_name;

/// An optional input column of a step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum OptionalColumn {
    /// The column with the default name, if there is one.
    #[default]
    Usual,
    Column(ColumnPath),
    Nothing,
}

/// The types that a column may have.
#[derive(Clone, Copy)]
pub(super) struct Expected(&'static str, fn(&DataType) -> bool);

pub(super) const MESSAGES: Expected = Expected("a list of messages", is_list_or_text);
pub(super) const MESSAGES_OR_TEXT: Expected = Expected("messages or text", |own| !own.is_binary());
pub(super) const SCALAR: Expected = Expected("text", |own| !own.is_nested() && !own.is_binary());
const TEXT: Expected = Expected("text", is_text);
const TOOLS: Expected = Expected("a list of tools", is_list_or_text);
const VARIABLES: Expected = Expected("an object", |own| is_text(own) || matches!(own, DataType::Struct(_)));

fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Null)
}

fn is_list_or_text(data_type: &DataType) -> bool {
    is_text(data_type) || item_field(data_type).is_some()
}

impl OptionalColumn {
    /// The default column is a sibling of the first of `others`, and must not be one of them.
    pub fn find(&self, fields: &Fields, others: &[Input], usual: &str, expected: Expected) -> Result<Option<Input>> {
        match self {
            Self::Nothing => Ok(None),
            Self::Column(path) => Input::find(fields, path, expected).map(Some),
            Self::Usual => {
                let beside = &others[0].names;
                let names = [&beside[..beside.len() - 1], &[usual.to_owned()]].concat();
                let found = Input::find(fields, &names.into(), expected).ok();
                Ok(found.filter(|found| others.iter().all(|other| other.names != found.names)))
            }
        }
    }

    fn nothing() -> Self {
        Self::Nothing
    }

    fn is_nothing(&self) -> bool {
        *self == Self::Nothing
    }
}

/// A column that is read as JSON values.
#[derive(Clone)]
pub(super) struct Input {
    pub names: Names,
    pub field: FieldRef,
}

impl Input {
    pub fn find(fields: &Fields, path: &ColumnPath, Expected(expected, fits): Expected) -> Result<Self> {
        let (names, field) = find_column(fields, path, "chat")?;
        if fits(field.data_type()) {
            return Ok(Self { names, field });
        }
        Err(error!(Type, "expected {expected}, found {}", type_name(field.data_type())).in_column(names.join(".")))
    }

    pub fn read(&self, rows: &RecordBatch) -> Result<JsonCells> {
        Ok(JsonCells(Some((lifted(rows, &self.names)?, self.field.clone()))))
    }
}

/// The cells of a column, which are all null if there is no such column.
#[derive(Default)]
pub(super) struct JsonCells(Option<(ArrayRef, FieldRef)>);

impl JsonCells {
    pub fn of(input: Option<&Input>, rows: &RecordBatch) -> Result<Self> {
        input.map_or(Ok(Self::default()), |input| input.read(rows))
    }

    pub fn at(&self, row: usize) -> Result<Value> {
        self.0.as_ref().map_or(Ok(Value::Null), |(array, field)| json_at(array, field, row))
    }
}

/// The tools, the system prompt and the template's variables of each row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct ContextColumns {
    #[serde(default)]
    pub tools: OptionalColumn,
    #[serde(default)]
    pub system: OptionalColumn,
    #[serde(default = "OptionalColumn::nothing", skip_serializing_if = "OptionalColumn::is_nothing")]
    pub template_kwargs: OptionalColumn,
}

pub(super) struct Context([Option<Input>; 3]);

impl ContextColumns {
    pub fn find(&self, fields: &Fields, messages: &[Input]) -> Result<Context> {
        Ok(Context([
            self.tools.find(fields, messages, "tools", TOOLS)?,
            self.system.find(fields, messages, "system", TEXT)?,
            self.template_kwargs.find(fields, messages, "chat_template_kwargs", VARIABLES)?,
        ]))
    }

    /// Resolves the options for storage: the column of variables is omitted if the data has none.
    pub fn pin(&mut self, fields: &Fields, messages: &[Input]) -> Result<()> {
        let Context([.., variables]) = self.find(fields, messages)?;
        if variables.is_none() {
            self.template_kwargs = OptionalColumn::Nothing;
        }
        Ok(())
    }
}

impl Context {
    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.0.iter().flatten()
    }

    /// Returns a function that builds each row's chat, with no messages yet.
    pub fn read(&self, rows: &RecordBatch) -> Result<impl Fn(usize) -> Result<ChatRow> + use<>> {
        let [tools, system, variables] = self.0.each_ref().map(|input| JsonCells::of(input.as_ref(), rows));
        let [tools, system, variables] = [tools?, system?, variables?];
        Ok(move |row| {
            Ok(ChatRow {
                tools: tools.at(row)?,
                system: system.at(row)?,
                variables: variables.at(row)?,
                ..ChatRow::default()
            })
        })
    }
}

/// The builder methods of a struct that has `context: ContextColumns` and `options: ChatOptions`.
macro_rules! template_builders {
    () => {
        /// Jinja text, a `.jinja` file, or the name of one of the tokenizer's templates. The default is the tokenizer's
        /// own.
        pub fn template(mut self, template: impl Into<String>) -> Self {
            self.options.template = Some(template.into());
            self
        }

        /// The column with each chat's tools. By default it is `tools`, if there is one.
        pub fn tools(mut self, column: impl Into<ColumnPath>) -> Self {
            self.context.tools = OptionalColumn::Column(column.into());
            self
        }

        /// Ignores a column named `tools`.
        pub fn no_tools(mut self) -> Self {
            self.context.tools = OptionalColumn::Nothing;
            self
        }

        /// The column with each chat's system prompt. By default it is `system`, if there is one.
        pub fn system(mut self, column: impl Into<ColumnPath>) -> Self {
            self.context.system = OptionalColumn::Column(column.into());
            self
        }

        /// Ignores a column named `system`.
        pub fn no_system(mut self) -> Self {
            self.context.system = OptionalColumn::Nothing;
            self
        }

        /// The column with each chat's own variables. By default it is `chat_template_kwargs`, if there is one.
        pub fn template_kwargs(mut self, column: impl Into<ColumnPath>) -> Self {
            self.context.template_kwargs = OptionalColumn::Column(column.into());
            self
        }

        /// Ignores a column named `chat_template_kwargs`.
        pub fn no_template_kwargs(mut self) -> Self {
            self.context.template_kwargs = OptionalColumn::Nothing;
            self
        }

        /// Passes one more variable to the template, such as `enable_thinking`.
        pub fn variable(mut self, name: impl Into<String>, value: impl Into<serde_json::Value>) -> Self {
            self.options.variables.insert(name.into(), value.into());
            self
        }

        /// The date, as `2026-01-31`, for a template that prints it. The default is today.
        pub fn date(mut self, date: impl Into<String>) -> Self {
            self.options.date = Some(date.into());
            self
        }
    };
}

pub(super) use template_builders;

//! The SQL expressions of `where` and `compute`, with DuckDB's semantics.
//!
//! ```text
//! text ─ syntax ─▶ ParsedExpression ─ resolve ─▶ Expression ─ compile ─▶ Program ─ evaluate ─▶ an array
//!                  a tree                        its columns             typed
//! ```

mod cast;
mod categories;
mod choose;
mod chronology;
mod compare;
mod compile;
mod condition;
mod functions;
mod literal;
mod members;
mod numbers;
mod operand;
mod syntax;
mod text;
mod times;
mod tokens;
mod types;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

pub(crate) use categories::ColumnOrder;
pub(super) use compare::{canonical, is_instant, nanoseconds_in};
pub(super) use compile::{Program, Scope};
pub(super) use condition::Condition;
pub(super) use literal::parse_time_literal;
pub(super) use operand::{Operand, Rows};
pub(super) use syntax::ParsedExpression;

use crate::column::{ColumnPath, Names, PathIndex};
use crate::error::{Error, Result};
use syntax::Name;

/// An expression whose column names are resolved, but not yet typed.
pub(super) struct Expression {
    parsed: Arc<ParsedExpression>,
    /// One for each name in `parsed`.
    bindings: Vec<Binding>,
    /// The distinct columns that the expression reads.
    pub paths: Vec<Names>,
}

enum Binding {
    Column(Names),
    Earlier(Arc<Expression>),
}

/// Resolves the names in an expression to columns.
pub(super) struct NameResolver<'a> {
    pub columns: PathIndex<'a>,
    /// Columns defined earlier in the same step. An input column of the same name takes precedence.
    pub earlier: HashMap<String, Arc<Expression>>,
}

impl<'a> NameResolver<'a> {
    pub fn new(paths: &'a [Names]) -> Self {
        Self { columns: PathIndex::new(paths), earlier: HashMap::new() }
    }

    /// `matched` is the column that `_` stands for.
    pub fn resolve(&self, parsed: &Arc<ParsedExpression>, matched: Option<&Names>) -> Result<Expression> {
        let bind = |name: &Name| match matched {
            Some(path) if name.parts == ["_"] && !name.is_quoted => Ok(Binding::Column(path.clone())),
            _ => self.binding(name, parsed.step),
        };
        let bindings = parsed.names.iter().map(bind).collect::<Result<Vec<_>>>()?;
        let all = bindings.iter().flat_map(|binding| match binding {
            Binding::Column(path) => std::slice::from_ref(path),
            Binding::Earlier(expression) => &expression.paths[..],
        });
        let mut seen = HashSet::new();
        let paths = all.filter(|path| seen.insert(*path)).cloned().collect();
        Ok(Expression { parsed: parsed.clone(), bindings, paths })
    }

    fn binding(&self, name: &Name, step: &str) -> Result<Binding> {
        let text = name.parts.join(".");
        let dotted = ColumnPath::from(text.as_str());
        let exact = name.is_quoted.then(|| self.columns.find(&name.parts.clone().into())).flatten();
        if let Some(path) = exact.or_else(|| self.columns.find(&dotted)) {
            return Ok(Binding::Column(path));
        }
        if let Some(expression) = self.earlier.get(&text) {
            return Ok(Binding::Earlier(expression.clone()));
        }
        let hint = if name.is_quoted { " (Double quotes are for names, single quotes for text.)" } else { "" };
        let explain = |error: Error| error.reworded(|message| format!("{message}{hint}"));
        self.columns.resolve(&dotted, step).map(Binding::Column).map_err(explain)
    }
}

impl Expression {
    /// Parses a `where` condition over the `known` paths.
    /// Call on the thread pool, whose stacks are large enough for the recursion.
    pub fn parse_condition(text: &str, known: &[Names]) -> Result<Self> {
        NameResolver::new(known).resolve(&ParsedExpression::new(text, "where")?, None)
    }
}

/// Error messages in this module start with a verb. This adds the step's name as their subject.
pub(super) fn with_step_name(step: &str, error: Error) -> Error {
    error.reworded(|message| format!("{step} {message}"))
}

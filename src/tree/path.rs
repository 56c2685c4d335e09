//! Paths from a tree's root to its nodes.

use std::fmt::{self, Write};

use crate::error::Error;

/// The key of a dict's entry. Integers sort before names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Key {
    /// An integer.
    Int(i64),
    /// A string.
    Name(String),
}

impl From<i64> for Key {
    fn from(number: i64) -> Self {
        Self::Int(number)
    }
}

impl From<String> for Key {
    fn from(name: String) -> Self {
        Self::Name(name)
    }
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

/// As Python writes it, with a name in quotes.
impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self {
            Self::Int(number) => return write!(f, "{number}"),
            Self::Name(name) => name,
        };
        let quote = if name.contains('\'') && !name.contains('"') { '"' } else { '\'' };
        f.write_char(quote)?;
        for c in name.chars() {
            match c {
                '\'' | '"' if c != quote => f.write_char(c),
                '\'' | '\\' | '\n' | '\r' | '\t' => write!(f, "{}", c.escape_default()),
                '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => write!(f, "\\u{:04x}", u32::from(c)),
                c if c.is_control() => write!(f, "\\x{:02x}", u32::from(c)),
                c => f.write_char(c),
            }?;
        }
        f.write_char(quote)
    }
}

/// One step from a container to one of its children.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Step {
    /// Into a list or a tuple: `[0]`.
    Index(usize),
    /// Into a dict: `['key']`.
    Key(Key),
    /// Into a namespace or a named tuple: `.name`.
    Attribute(String),
}

impl Step {
    /// The bare name or number, which is used as a column name.
    pub fn name(&self) -> String {
        match self {
            Self::Index(index) => index.to_string(),
            Self::Key(Key::Int(number)) => number.to_string(),
            Self::Key(Key::Name(name)) | Self::Attribute(name) => name.clone(),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => write!(f, "[{index}]"),
            Self::Key(key) => write!(f, "[{key}]"),
            Self::Attribute(name) => write!(f, ".{name}"),
        }
    }
}

/// The steps from a tree's root to a node. It prints in Python syntax: `.c[0]['key']`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(Vec<Step>);

impl Path {
    /// The steps, from the root.
    pub fn steps(&self) -> &[Step] {
        &self.0
    }

    /// The names of the steps joined by dots, which is how a column is named: `c.0.key`.
    pub fn dotted(&self) -> String {
        self.names().join(".")
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.0.iter().map(Step::name).collect()
    }

    /// Sets the path as an error's column, unless it is the root.
    pub(crate) fn annotate(&self, error: Error) -> Error {
        if self.0.is_empty() { error } else { error.in_column(self.dotted()) }
    }

    /// Runs `visit` with the path one step longer.
    pub(crate) fn below<R>(&mut self, step: Step, visit: impl FnOnce(&mut Self) -> R) -> R {
        self.0.push(step);
        let result = visit(self);
        self.0.pop();
        result
    }
}

impl FromIterator<Step> for Path {
    fn from_iter<I: IntoIterator<Item = Step>>(steps: I) -> Self {
        Self(steps.into_iter().collect())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|step| step.fmt(f))
    }
}

//! A compiled chat template. It has no loader, so it cannot read files, and fuel and `bounds` limit its time and
//! memory.

use std::collections::HashSet;
use std::fmt::Write as _;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, thread};

use chrono::{NaiveDate, NaiveTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Object, Serde, Value, merge_maps};
use minijinja::{Environment, ErrorKind, context};

use super::style::Style;
use super::{bounds, python};
use crate::error::{Error, Result, error};

const NAME: &str = "chat";
/// An instruction costs one unit, and so do 64 bytes of text.
const FUEL: u64 = 10_000_000;
const MAX_DEPTH: usize = 150;
/// The variable through which `{% generation %}` blocks report their positions.
const TRACKER: &str = "generation_tracker";

pub(super) struct ChatTemplate {
    environment: Environment<'static>,
    source: String,
    variables_used: HashSet<String>,
    pub style: Style,
}

/// A template's inputs for one chat, other than the messages.
pub(super) struct ChatContext {
    pub tools: Value,
    /// A map of the chat's own variables.
    pub variables: Option<Value>,
}

pub(super) struct Rendered {
    pub text: String,
    /// The byte ranges that `{% generation %}` blocks wrote.
    pub generated: Vec<Range<usize>>,
}

impl ChatTemplate {
    pub fn compile(
        source: &str,
        variables: &serde_json::Map<String, serde_json::Value>,
        date: NaiveDate,
    ) -> Result<Self> {
        let compiler = thread::Builder::new().stack_size(bounds::COMPILER_STACK_BYTES);
        let compiled = thread::scope(|scope| {
            let compiling = compiler.spawn_scoped(scope, || Self::compile_here(source, variables, date))?;
            compiling.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        let mut template = compiled?;
        template.style = Style::of(&template)?;
        Ok(template)
    }

    fn compile_here(
        source: &str,
        variables: &serde_json::Map<String, serde_json::Value>,
        date: NaiveDate,
    ) -> Result<Self> {
        let syntax = SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?;
        let mut environment = environment(syntax.clone(), date);
        for (name, value) in variables {
            environment.add_global(name.clone(), Serde(value));
        }
        // Jinja normalizes all line endings to \n.
        let source = replace_generation_tags(&source.replace("\r\n", "\n").replace('\r', "\n"));
        environment.add_template_owned(NAME, bounds::guarded(&source, &syntax).map_err(failed)?).map_err(failed)?;
        let variables_used = environment.get_template(NAME).map_err(failed)?.undeclared_variables(false);
        Ok(Self { environment, source, variables_used, style: Style::default() })
    }

    pub fn uses(&self, variable: &str) -> bool {
        self.variables_used.contains(variable)
    }

    pub fn has_generation_tags(&self) -> bool {
        self.uses(TRACKER)
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.source.contains(text)
    }

    /// Whether `word` appears in quotes in the template, as a role that it supports would.
    pub fn names(&self, word: &str) -> bool {
        !word.is_empty() && ['\'', '"'].iter().any(|quote| self.source.contains(&format!("{quote}{word}{quote}")))
    }

    pub fn render(&self, messages: &[Value], chat: &ChatContext, add_generation_prompt: bool) -> Result<Rendered> {
        let tracker = Arc::new(Tracker::default());
        let variables = context! {
            messages => Value::from(messages),
            tools => chat.tools.clone(),
            add_generation_prompt,
            generation_tracker => Value::from_dyn_object(tracker.clone()),
        };
        let variables = match &chat.variables {
            Some(own) => merge_maps([own.clone(), variables]),
            None => variables,
        };
        let mut output = TrackedOutput { bytes: Vec::with_capacity(1024), tracker: &tracker };
        let template = self.environment.get_template(NAME).map_err(failed)?;
        template.render_captured_to(variables, &mut output).map_err(failed)?;
        let text = String::from_utf8(output.bytes).map_err(|cause| error!(Bug, "{cause}"))?;
        let generated = std::mem::take(&mut *tracker.spans.lock().unwrap_or_else(PoisonError::into_inner));
        Ok(Rendered { text, generated })
    }
}

/// A Jinja environment that is configured as in transformers.
fn environment(syntax: SyntaxConfig, date: NaiveDate) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_syntax(syntax);
    environment.set_debug(false);
    environment.set_fuel(Some(FUEL));
    environment.set_recursion_limit(MAX_DEPTH);
    bounds::add_filters(&mut environment);
    python::make_python_compatible(&mut environment);
    environment.add_global("documents", ());
    environment.add_filter("generated", mark_generated);
    environment.add_function("raise_exception", |message: String| -> Result<Value, minijinja::Error> {
        Err(minijinja::Error::new(ErrorKind::InvalidOperation, message))
    });
    environment.add_function("strftime_now", move |format: &str| {
        let mut text = String::new();
        match write!(text, "{}", date.and_time(NaiveTime::MIN).format(format)) {
            Ok(()) => Ok(text),
            Err(_) => Err(minijinja::Error::new(ErrorKind::InvalidOperation, format!("'{format}' is no date format"))),
        }
    });
    environment
}

fn failed(cause: minijinja::Error) -> Error {
    let line = cause.line().map(|line| format!(" at its line {line}")).unwrap_or_default();
    let detail = cause.detail().map_or_else(|| cause.kind().to_string(), str::to_owned);
    let error = match cause.kind() {
        ErrorKind::OutOfFuel if cause.detail().is_some() => {
            error!(Limit, "the chat template was stopped{line}: {detail}")
        }
        ErrorKind::OutOfFuel => {
            error!(Limit, "the chat template took more than {FUEL} instructions, and was stopped{line}")
        }
        ErrorKind::SyntaxError => error!(Value, "the chat template is not valid Jinja{line}: {detail}"),
        ErrorKind::TemplateNotFound => error!(Value, "the chat template reads another file{line}, which it may not"),
        _ => error!(Value, "the chat template failed{line}: {detail}"),
    };
    error.caused_by(cause)
}

/// Rewrites transformers' `generation` tag with standard Jinja tags, preserving whitespace control.
fn replace_generation_tags(source: &str) -> String {
    let replace = |after_opening: &str| {
        let inside = after_opening.split_once("%}").map_or("", |(inside, _)| inside);
        let word = inside.trim_matches(['-', '+']).trim();
        match word {
            "generation" => {
                after_opening.replacen(word, &format!("with _to = {TRACKER} %}}{{% filter generated(_to)"), 1)
            }
            "endgeneration" => after_opening.replacen(word, "endfilter %}{% endwith", 1),
            _ => after_opening.to_owned(),
        }
    };
    source.split("{%").map(replace).collect::<Vec<_>>().join("{%")
}

#[derive(Debug, Default)]
struct Tracker {
    written: AtomicUsize,
    spans: Mutex<Vec<Range<usize>>>,
}

impl Object for Tracker {}

/// The block's text is written next, so it starts where the output now ends.
fn mark_generated(block: Value, tracker: &Value) -> Value {
    if let Some((tracker, text)) = tracker.downcast_object_ref::<Tracker>().zip(block.as_str()) {
        let start = tracker.written.load(Ordering::Relaxed);
        tracker.spans.lock().unwrap_or_else(PoisonError::into_inner).push(start..start + text.len());
    }
    block
}

struct TrackedOutput<'a> {
    bytes: Vec<u8>,
    tracker: &'a Tracker,
}

impl io::Write for TrackedOutput<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes.extend_from_slice(bytes);
        self.tracker.written.store(self.bytes.len(), Ordering::Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

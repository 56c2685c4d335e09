//! Stops a template from exhausting the stack or the memory, which minijinja's fuel alone does not prevent.
//!
//! Fuel does not limit a value's depth, or the size of a value that contains another many times. So each expression
//! that builds a container is rewritten to pass through a filter that measures it.

use minijinja::machinery::{Token, parse, tokenize};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State};
use serde_json::Value as Node;

const MAX_SOURCE_BYTES: usize = 1 << 20;
/// The parser and the compiler recurse for each operator of a tag, and for each `elif`.
const MAX_TAG_TOKENS: usize = 2000;
const MAX_BRANCHES: usize = 1000;
/// Enough for a template at those limits. Only the pages that are used take memory.
pub(super) const COMPILER_STACK_BYTES: usize = 256 << 20;
const MAX_DEPTH: usize = 150;
/// An item counts as one, and so do 64 bytes of text.
const MAX_SIZE: usize = 1 << 20;

pub(super) fn add_filters(environment: &mut Environment<'static>) {
    environment.add_filter("bounded", bounded);
    environment.add_filter("stored", |state: &State, value: Value| {
        check_immutable(&value)?;
        bounded(state, value)
    });
    // Jinja has neither filter, and they can build deeply nested lazy iterators.
    environment.remove_filter("zip");
    environment.remove_filter("chain");
}

/// Inserts the filters `bounded` and `stored` into `source`, and `printable` for the operands of `~`.
pub(super) fn guarded(source: &str, syntax: &SyntaxConfig) -> Result<String, Error> {
    check_length(source, syntax)?;
    let tree = serde_json::to_value(parse(source, "chat", syntax.clone())?).unwrap_or_default();
    let mut guards = Guards { source, insertions: Vec::new() };
    guards.visit(&tree);
    guards.insertions.sort_by_key(|&(at, _)| at);
    let mut guarded = String::new();
    let mut copied = 0;
    for (at, text) in guards.insertions {
        guarded.extend([&source[copied..at], text]);
        copied = at;
    }
    Ok(guarded + &source[copied..])
}

fn check_length(source: &str, syntax: &SyntaxConfig) -> Result<(), Error> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(limit_error(format!("it is longer than {MAX_SOURCE_BYTES} bytes")));
    }
    let mut in_tag = 0;
    let mut branches = 0;
    for token in tokenize(source, false, syntax.clone()) {
        match token?.0 {
            Token::BlockStart | Token::VariableStart => in_tag = 0,
            Token::Ident("elif") => branches += 1,
            _ => in_tag += 1,
        }
        if in_tag > MAX_TAG_TOKENS || branches > MAX_BRANCHES {
            return Err(limit_error(format!(
                "it has a tag of over {MAX_TAG_TOKENS} tokens, or over {MAX_BRANCHES} elifs"
            )));
        }
    }
    Ok(())
}

/// Walks the syntax tree as JSON, where a node is `{"expr" or "stmt": kind, "inner": [fields, span]}`.
struct Guards<'a> {
    source: &'a str,
    /// Inner expressions come first.
    insertions: Vec<(usize, &'static str)>,
}

impl Guards<'_> {
    fn visit(&mut self, node: &Node) {
        match node {
            Node::Array(items) => items.iter().for_each(|item| self.visit(item)),
            Node::Object(_) if node["expr"] == "Const" => {}
            Node::Object(members) => {
                for (name, member) in members {
                    match name.as_str() {
                        "target" => {}
                        "assignments" => member.as_array().into_iter().flatten().for_each(|pair| self.visit(&pair[1])),
                        _ => self.visit(member),
                    }
                }
                self.guard(node);
            }
            _ => {}
        }
    }

    fn guard(&mut self, node: &Node) {
        let fields = &node["inner"][0];
        let (start, end) = span(node);
        match (kind(node), fields["op"].as_str().or(fields["name"].as_str()).unwrap_or_default()) {
            ("List", _) if fields["items"].as_array().is_some_and(|items| items.iter().all(is_scalar)) => {}
            ("List" | "Map", _) | ("Var", "varargs" | "kwargs") => self.wrap(start, end, ")|bounded)"),
            // The span of a tuple with no brackets starts too late. Only `set` accepts such a tuple.
            ("Tuple", _) if span(&fields["items"][0]).0 > start => self.wrap(start, end, ")|bounded)"),
            ("BinOp", "Add" | "Mul") if !is_scalar(node) => self.wrap(start, end, ")|bounded)"),
            ("BinOp", "Concat") => {
                for operand in [&fields["left"], &fields["right"]] {
                    if ["Var", "GetAttr", "GetItem"].contains(&kind(operand)) {
                        self.insertions.push((span(operand).1, "|printable"));
                    }
                }
            }
            ("Filter", "batch" | "slice" | "map" | "sum" | "groupby") => self.insertions.push((end, "|bounded")),
            ("Call", _) if ["dict", "namespace"].iter().any(|name| fields["expr"]["inner"][0]["id"] == *name) => {
                self.wrap(span(&fields["expr"]).0, end, ")|bounded)");
            }
            ("Set", _) if kind(&fields["expr"]) != "Const" => {
                let Some(value) = self.source[start..end].find('=').map(|at| start + at + 1) else { return };
                match (kind(&fields["target"]), kind(&fields["expr"])) {
                    ("Var", "Tuple" | "Filter" | "Slice") => self.wrap(value, end, ")|bounded)"),
                    ("Var", _) => {}
                    _ => self.wrap(value, end, ")|stored)"),
                }
            }
            _ => {}
        }
    }

    fn wrap(&mut self, start: usize, end: usize, closing: &'static str) {
        self.insertions.extend([(start, "(("), (end, closing)]);
    }
}

fn kind(node: &Node) -> &str {
    node["expr"].as_str().or(node["stmt"].as_str()).unwrap_or_default()
}

fn span(node: &Node) -> (usize, usize) {
    let offset = |name: &str| node["inner"][1][name].as_u64().unwrap_or_default() as usize;
    (offset("start_offset"), offset("end_offset"))
}

/// Whether the node is a constant, or a sum that includes a constant, and so cannot be a container.
fn is_scalar(node: &Node) -> bool {
    let fields = &node["inner"][0];
    kind(node) == "Const" || (fields["op"] == "Add" && (is_scalar(&fields["right"]) || is_scalar(&fields["left"])))
}

/// Returns `value` if it is within the limits. A lazy sequence becomes a list, so that they cannot be chained.
fn bounded(state: &State, value: Value) -> Result<Value, Error> {
    let mut size = 0;
    measure(&value, 0, &mut size)?;
    state.consume_fuel(size as u64 / 8)?;
    Ok(if value.kind() == ValueKind::Iterable { value.try_iter()?.collect() } else { value })
}

fn measure(value: &Value, depth: usize, size: &mut usize) -> Result<(), Error> {
    *size += 1 + value.as_str().map_or(0, |text| text.len() / 64);
    if *size > MAX_SIZE || depth > MAX_DEPTH {
        return Err(limit_error("it builds a value that is too large or nested too deeply"));
    }
    if depth > 0 {
        check_immutable(value)?;
    }
    let Some(object) = value.as_object() else { return Ok(()) };
    if value.kind() == ValueKind::Map {
        for (key, member) in object.try_iter_pairs().into_iter().flatten() {
            measure(&key, depth + 1, size)?;
            measure(&member, depth + 1, size)?;
        }
        return Ok(());
    }
    object.try_iter().into_iter().flatten().try_for_each(|item| measure(&item, depth + 1, size))
}

/// Namespaces and loops can change after they are measured, and could come to contain themselves.
fn check_immutable(value: &Value) -> Result<(), Error> {
    match value.as_object().map(|object| object.type_name()) {
        Some(name) if name.ends_with("::Namespace") || name.ends_with("::Loop") => {
            Err(limit_error("it stores a namespace or a loop inside another value"))
        }
        _ => Ok(()),
    }
}

/// Charges fuel in advance for string methods whose result can be far larger than their arguments.
pub(super) fn check_method(state: &State, text: &str, method: &str, arguments: &[Value]) -> Result<(), Error> {
    let bytes = match (method, arguments) {
        ("replace", [old, new, ..]) => {
            let count = text.matches(old.as_str().unwrap_or_default()).count();
            count.saturating_mul(new.as_str().map_or(0, str::len))
        }
        ("join", [items]) => text.len().saturating_mul(items.try_iter()?.take(MAX_SIZE).count()),
        ("format", _) => {
            let mut size = 0;
            arguments.iter().try_for_each(|argument| measure(argument, 0, &mut size))?;
            let fields = text.split('{').skip(1).map(|rest| rest.split('}').next().unwrap_or_default());
            let numbers = fields.flat_map(|field| field.split(|c: char| !c.is_ascii_digit()));
            let widths = numbers.filter(|digits| !digits.is_empty()).map(|digits| digits.parse().unwrap_or(usize::MAX));
            widths.fold(text.matches('{').count().saturating_mul(size * 64), usize::saturating_add)
        }
        _ => return Ok(()),
    };
    state.consume_fuel(bytes as u64 / 64)
}

fn limit_error(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::OutOfFuel, reason.into())
}

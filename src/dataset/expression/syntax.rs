//! Parses the text of an expression into a small syntax tree.

use std::sync::Arc;

use arrow_schema::DataType;
use sqlparser::ast::{self, BinaryOperator, CastKind, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident};
use sqlparser::ast::{InTarget, UnaryOperator, Value};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::cast::type_named;
use super::compare::Comparison;
use super::functions::Function;
use super::literal::Literal;
use super::tokens::restrict;
use super::with_step_name;
use crate::column::Names;
use crate::error::{Error, Result, bail, error};
use crate::limits::MAX_DEPTH;

/// The maximum depth of nested operators. `a + b + c` has depth two, and a chain of AND or OR counts as one.
pub(super) const MAX_NESTING: usize = 256;

pub(super) type Node = Arc<Syntax>;

pub(super) enum Syntax {
    /// An index into [`ParsedExpression::names`].
    Name(usize),
    Literal(Literal),
    /// `DATE '2024-01-31'`
    Time(DataType, String),
    Not(Node),
    All(Vec<Node>),
    Any(Vec<Node>),
    Compare(Node, Comparison, Node),
    In(Node, Vec<Node>),
    IsNull(Node),
    /// Each condition with its value, and the ELSE value.
    Case(Vec<(Node, Node)>, Node),
    Cast {
        value: Node,
        to: DataType,
        is_try_cast: bool,
    },
    Call(&'static Function, Vec<Node>),
}

/// One reference to a column.
pub(super) struct Name {
    pub parts: Names,
    pub is_quoted: bool,
    /// Whether the column is converted to text, in which case an encoded column must be decoded first.
    pub is_cast_to_text: bool,
}

pub(in crate::dataset) struct ParsedExpression {
    /// The name of the step, for error messages.
    pub(super) step: &'static str,
    pub(super) root: Node,
    pub(super) names: Vec<Name>,
}

impl ParsedExpression {
    /// Call on the thread pool, whose stacks are large enough for the recursion.
    pub fn new(text: &str, step: &'static str) -> Result<Arc<Self>> {
        let mut lowering = Lowering::default();
        let root = parse(text).and_then(|tree| lowering.node(&tree)).map_err(|error| with_step_name(step, error))?;
        Ok(Arc::new(Self { step, root, names: lowering.names }))
    }
}

fn parse(text: &str) -> Result<Expr> {
    let dialect = GenericDialect {};
    let tokens = Tokenizer::new(&dialect, text).tokenize_with_location().map_err(parse_error)?;
    let parser = Parser::new(&dialect).with_recursion_limit(MAX_DEPTH + 4);
    let mut parser = parser.with_tokens_with_locations(restrict(tokens)?);
    let tree = parser.parse_expr().map_err(parse_error)?;
    parser.expect_token(&Token::EOF).map_err(parse_error)?;
    Ok(tree)
}

fn parse_error(cause: impl std::fmt::Display) -> Error {
    let cause = cause.to_string().replace("sql parser error: ", "").replace('`', "");
    error!(Value, "cannot be read ({cause}); it takes a SQL expression, nested at most {MAX_DEPTH} deep")
}

pub(super) fn too_deep() -> Error {
    error!(Limit, "has more than {MAX_NESTING} nested operators; compute a subexpression as a column first")
}

fn negated_if(is_negated: bool, syntax: Syntax) -> Syntax {
    if is_negated { Syntax::Not(syntax.into()) } else { syntax }
}

fn call(name: &str, arguments: Vec<Node>) -> Result<Syntax> {
    Ok(Syntax::Call(Function::find(name, arguments.len())?, arguments))
}

fn null() -> Node {
    Syntax::Literal(Literal::Null).into()
}

fn equal(left: &Node, right: &Node) -> Node {
    Syntax::Compare(left.clone(), Comparison::EQUAL, right.clone()).into()
}

/// `IS NOT DISTINCT FROM`, which is never null.
fn is_same(left: Node, right: Node) -> Result<Syntax> {
    let both_null = Syntax::All([&left, &right].map(|side| Syntax::IsNull(side.clone()).into()).into());
    call("coalesce", vec![equal(&left, &right), both_null.into()])
}

#[derive(Default)]
struct Lowering {
    names: Vec<Name>,
    depth: usize,
}

impl Lowering {
    fn node(&mut self, tree: &Expr) -> Result<Node> {
        if let Expr::Nested(inner) = tree {
            return self.node(inner);
        }
        self.depth += 1;
        if self.depth > MAX_NESTING {
            return Err(too_deep());
        }
        let syntax = self.syntax(tree)?;
        self.depth -= 1;
        Ok(syntax.into())
    }

    fn nodes<'a>(&mut self, trees: impl IntoIterator<Item = &'a Expr>) -> Result<Vec<Node>> {
        trees.into_iter().map(|tree| self.node(tree)).collect()
    }

    fn text_node(&mut self, tree: &Expr) -> Result<Node> {
        let node = self.node(tree)?;
        if let Syntax::Name(at) = *node {
            self.names[at].is_cast_to_text = true;
        }
        Ok(node)
    }

    fn name(&mut self, parts: &[Ident]) -> Syntax {
        let is_quoted = parts.iter().any(|part| part.quote_style == Some('"'));
        let parts = parts.iter().map(|part| part.value.clone()).collect();
        self.names.push(Name { parts, is_quoted, is_cast_to_text: false });
        Syntax::Name(self.names.len() - 1)
    }

    fn syntax(&mut self, tree: &Expr) -> Result<Syntax> {
        match tree {
            Expr::Identifier(name) => Ok(self.name(std::slice::from_ref(name))),
            Expr::CompoundIdentifier(names) => Ok(self.name(names)),
            Expr::Value(value) => literal(&value.value).map(Syntax::Literal),
            Expr::TypedString(typed) => {
                let text = typed.value.value.clone().into_string().unwrap_or_default();
                Ok(Syntax::Time(type_named(&typed.data_type.to_string())?, text))
            }
            Expr::UnaryOp { op, expr } => self.unary(op, expr),
            Expr::BinaryOp { op: connective @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.joined(connective, tree)
            }
            Expr::BinaryOp { left, op, right } => self.binary(left, op, right),
            Expr::Function(function) => self.function(function),
            Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            Expr::Cast { kind, expr, data_type, format: None } => {
                let to = type_named(&data_type.to_string().replace('`', ""))?;
                let value = if to.is_string() { self.text_node(expr)? } else { self.node(expr)? };
                Ok(Syntax::Cast { value, to, is_try_cast: *kind == CastKind::TryCast })
            }
            _ => self.predicate(tree),
        }
    }

    fn predicate(&mut self, tree: &Expr) -> Result<Syntax> {
        let boolean = |value| Node::from(Syntax::Literal(Literal::Bool(value)));
        let (is_negated, syntax) = match tree {
            Expr::Between { expr, negated, low, high } => {
                let value = self.node(expr)?;
                let above = Syntax::Compare(value.clone(), Comparison::AT_LEAST, self.node(low)?);
                let below = Syntax::Compare(value, Comparison::AT_MOST, self.node(high)?);
                (*negated, Syntax::All(vec![above.into(), below.into()]))
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                (*negated, Syntax::In(self.node(expr)?, self.nodes(list)?))
            }
            Expr::Like { negated, expr, pattern, escape_char, .. }
            | Expr::ILike { negated, expr, pattern, escape_char, .. } => {
                let arguments = self.nodes([&**expr, &**pattern].into_iter().chain(escape_char.as_deref()))?;
                (*negated, call(if matches!(tree, Expr::Like { .. }) { "LIKE" } else { "ILIKE" }, arguments)?)
            }
            Expr::IsNull(value) => (false, Syntax::IsNull(self.node(value)?)),
            Expr::IsNotNull(value) => (true, Syntax::IsNull(self.node(value)?)),
            Expr::IsTrue(value) => (false, is_same(self.node(value)?, boolean(true))?),
            Expr::IsNotTrue(value) => (true, is_same(self.node(value)?, boolean(true))?),
            Expr::IsFalse(value) => (false, is_same(self.node(value)?, boolean(false))?),
            Expr::IsNotFalse(value) => (true, is_same(self.node(value)?, boolean(false))?),
            Expr::IsNotDistinctFrom(left, right) => (false, is_same(self.node(left)?, self.node(right)?)?),
            Expr::IsDistinctFrom(left, right) => (true, is_same(self.node(left)?, self.node(right)?)?),
            _ => bail!(Value, "found unsupported syntax where a column or a value was expected"),
        };
        Ok(negated_if(is_negated, syntax))
    }

    fn unary(&mut self, operator: &UnaryOperator, operand: &Expr) -> Result<Syntax> {
        let operand = self.node(operand)?;
        match (operator, &*operand) {
            (UnaryOperator::Not, _) => Ok(Syntax::Not(operand)),
            (_, Syntax::Literal(Literal::Number(digits))) if !digits.starts_with(['-', '+']) => {
                Ok(Syntax::Literal(Literal::Number(format!("{operator}{digits}"))))
            }
            _ => call(&operator.to_string(), vec![operand]),
        }
    }

    /// A chain of AND or of OR, without recursion.
    fn joined(&mut self, connective: &BinaryOperator, mut rest: &Expr) -> Result<Syntax> {
        let mut parts: Vec<&Expr> = Vec::new();
        while let Expr::BinaryOp { left, op, right } = rest
            && op == connective
        {
            parts.push(right);
            rest = left;
        }
        parts.push(rest);
        let parts = self.nodes(parts.into_iter().rev())?;
        Ok(if *connective == BinaryOperator::And { Syntax::All(parts) } else { Syntax::Any(parts) })
    }

    fn binary(&mut self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Result<Syntax> {
        let how = match operator {
            BinaryOperator::Eq => Comparison::EQUAL,
            BinaryOperator::NotEq => Comparison::UNEQUAL,
            BinaryOperator::Lt => Comparison::BELOW,
            BinaryOperator::LtEq => Comparison::AT_MOST,
            BinaryOperator::Gt => Comparison::BELOW.mirrored(),
            BinaryOperator::GtEq => Comparison::AT_LEAST,
            // `restrict` has replaced `||` with this operator.
            BinaryOperator::BitwiseOr => return call("||", vec![self.text_node(left)?, self.text_node(right)?]),
            other => return call(&other.to_string(), vec![self.node(left)?, self.node(right)?]),
        };
        Ok(Syntax::Compare(self.node(left)?, how, self.node(right)?))
    }

    fn case(&mut self, subject: Option<&Expr>, branches: &[ast::CaseWhen], other: Option<&Expr>) -> Result<Syntax> {
        let subject = subject.map(|subject| self.node(subject)).transpose()?;
        let mut lowered = Vec::new();
        for branch in branches {
            let when = self.node(&branch.condition)?;
            let when = subject.as_ref().map_or(when.clone(), |subject| equal(subject, &when));
            lowered.push((when, self.node(&branch.result)?));
        }
        Ok(Syntax::Case(lowered, other.map_or_else(|| Ok(null()), |other| self.node(other))?))
    }

    fn function(&mut self, function: &ast::Function) -> Result<Syntax> {
        let name = function.name.to_string().replace(['`', '"'], "").to_lowercase();
        let mut arguments = Vec::new();
        if let FunctionArguments::List(list) = &function.args {
            for argument in &list.args {
                let FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) = argument else {
                    bail!(Value, "expects columns or values as the arguments of {name}()")
                };
                arguments.push(self.node(argument)?);
            }
        }
        match (name.as_str(), &arguments[..]) {
            ("nullif", [value, other]) => Ok(Syntax::Case(vec![(equal(value, other), null())], value.clone())),
            ("if", [when, then, other]) => Ok(Syntax::Case(vec![(when.clone(), then.clone())], other.clone())),
            ("if", _) => bail!(Value, "expects 3 arguments for if(), found {}", arguments.len()),
            ("nullif", _) => bail!(Value, "expects 2 arguments for nullif(), found {}", arguments.len()),
            _ => call(&name, arguments),
        }
    }
}

fn literal(value: &Value) -> Result<Literal> {
    Ok(match value {
        Value::Number(digits, _) => Literal::Number(digits.clone()),
        Value::SingleQuotedString(text) => Literal::Text(text.clone()),
        Value::Boolean(value) => Literal::Bool(*value),
        Value::Null => Literal::Null,
        other => bail!(Value, "takes a SQL expression, but found {other}"),
    })
}

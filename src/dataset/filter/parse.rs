//! Turns the text of `where` into a [`Condition`] over a schema.

use arrow_schema::{DataType, Fields};
use sqlparser::ast::{self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, InTarget};
use sqlparser::ast::{UnaryOperator, Value};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer};

use super::chronology::SpelledTime;
use super::compare::{Comparison, check_comparable};
use super::condition::{Condition, Operand};
use super::literal::Literal;
use super::members::Members;
use crate::column::{ColumnPath, Names, field_at};
use crate::dataset::nested::outermost_list;
use crate::error::{Error, Result, bail, error};
use crate::limits::MAX_DEPTH;
use crate::type_name::type_name;

/// The most words and operators. A chain of them is a tree of that depth, which is dropped by recursion.
const MAX_TERMS: usize = 20_000;
const GRAMMAR: &str = "comparisons, IN, BETWEEN, IS NULL, AND, OR, NOT and length(x)";

/// A condition whose names are resolved, before their types are known.
pub(in crate::dataset) struct ParsedCondition<'a> {
    expression: Expr,
    known: &'a [Names],
    /// The columns that it reads.
    pub paths: Vec<Names>,
}

enum Term {
    Column(Operand),
    Literal(Literal),
}

impl<'a> ParsedCondition<'a> {
    pub fn new(text: &str, known: &'a [Names]) -> Result<Self> {
        let dialect = GenericDialect {};
        let tokens = Tokenizer::new(&dialect, text).tokenize_with_location().map_err(unreadable)?;
        let parser = Parser::new(&dialect).with_recursion_limit(MAX_DEPTH + 4);
        let mut parser = parser.with_tokens_with_locations(restrict(tokens)?);
        let expression = parser.parse_expr().map_err(unreadable)?;
        parser.expect_token(&Token::EOF).map_err(unreadable)?;

        let (mut paths, mut open) = (Vec::new(), vec![&expression]);
        while let Some(expression) = open.pop() {
            match expression {
                Expr::Identifier(name) => paths.push(resolve(std::slice::from_ref(name), known)?),
                Expr::CompoundIdentifier(names) => paths.push(resolve(names, known)?),
                Expr::BinaryOp { left, right, .. } => open.extend([&**right, left]),
                Expr::Between { expr, low, high, .. } => open.extend([&**high, low, expr]),
                Expr::In { expr, target: InTarget::List(list), .. } => open.extend(list.iter().chain([&**expr])),
                Expr::Nested(expr) | Expr::IsNull(expr) | Expr::IsNotNull(expr) | Expr::UnaryOp { expr, .. } => {
                    open.push(expr)
                }
                Expr::Function(call) => open.push(measured(call)?),
                _ => {}
            }
        }
        Ok(Self { expression, known, paths })
    }

    pub(super) fn compile(&self, fields: &Fields) -> Result<Condition> {
        self.condition(&self.expression, fields)
    }

    fn condition(&self, expression: &Expr, fields: &Fields) -> Result<Condition> {
        let negate = |condition, negated| if negated { Condition::Not(Box::new(condition)) } else { condition };
        let compare = |left, how, right| compare(self.term(left, fields)?, how, self.term(right, fields)?);
        Ok(match expression {
            Expr::Nested(inner) => self.condition(inner, fields)?,
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => negate(self.condition(expr, fields)?, true),
            Expr::BinaryOp { op: joint @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let (mut parts, mut rest) = (Vec::new(), expression);
                while let Expr::BinaryOp { left, op, right } = rest
                    && op == joint
                {
                    parts.push(self.condition(right, fields)?);
                    rest = left;
                }
                parts.push(self.condition(rest, fields)?);
                if *joint == BinaryOperator::And { Condition::All(parts) } else { Condition::Any(parts) }
            }
            Expr::BinaryOp { left, op, right } => compare(left, comparison(op)?, right)?,
            Expr::Between { expr, negated, low, high } => {
                let ends = vec![compare(expr, Comparison::AT_LEAST, low)?, compare(expr, Comparison::AT_MOST, high)?];
                negate(Condition::All(ends), *negated)
            }
            Expr::In { expr, target: InTarget::List(list), negated, .. } => {
                negate(self.among(expr, list, fields)?, *negated)
            }
            Expr::IsNull(expr) | Expr::IsNotNull(expr) => {
                let is_null = match self.term(expr, fields)? {
                    Term::Column(operand) => Condition::IsNull(operand),
                    Term::Literal(literal) => Condition::Constant(Some(literal == Literal::Null)),
                };
                negate(is_null, matches!(expression, Expr::IsNotNull(_)))
            }
            other => match self.term(other, fields)? {
                Term::Literal(Literal::Bool(value)) => Condition::Constant(Some(value)),
                Term::Literal(Literal::Null) => Condition::Constant(None),
                Term::Literal(literal) => bail!(Type, "where expects a condition, found {literal}"),
                Term::Column(operand) if matches!(operand.data_type, DataType::Boolean | DataType::Null) => {
                    self::compare(Term::Column(operand), Comparison::EQUAL, Term::Literal(Literal::Bool(true)))?
                }
                Term::Column(operand) => {
                    return Err(operand.blame(error!(
                        Type,
                        "where expects a condition, found {}",
                        type_name(&operand.data_type)
                    )));
                }
            },
        })
    }

    fn among(&self, expression: &Expr, list: &[Expr], fields: &Fields) -> Result<Condition> {
        let (mut parts, mut values) = (Vec::new(), Vec::new());
        let subject = self.term(expression, fields)?;
        for item in list {
            match (&subject, self.term(item, fields)?) {
                (Term::Column(operand), Term::Literal(literal))
                    if literal != Literal::Null && !operand.data_type.is_null() =>
                {
                    let (value, side) = literal.place(&operand.data_type).map_err(|error| operand.blame(error))?;
                    if side.is_eq() {
                        values.push(value);
                    }
                }
                (_, item) => parts.push(compare(self.term(expression, fields)?, Comparison::EQUAL, item)?),
            }
        }
        if let Term::Column(operand) = subject
            && parts.len() < list.len()
        {
            let members = Members::new(&operand.data_type, &values)?;
            parts.push(Condition::Among(operand, members.into()));
        }
        Ok(Condition::Any(parts))
    }

    fn term(&self, expression: &Expr, fields: &Fields) -> Result<Term> {
        let literal = match expression {
            Expr::Nested(inner) => return self.term(inner, fields),
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => return self.operand(expression, false, fields),
            Expr::Function(call) => return self.operand(measured(call)?, true, fields),
            Expr::UnaryOp { op: sign @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                match self.term(expr, fields)? {
                    Term::Literal(Literal::Number(digits)) if !digits.starts_with(['-', '+']) => {
                        Literal::Number(format!("{sign}{digits}"))
                    }
                    _ => return Err(unsupported("arithmetic")),
                }
            }
            Expr::Value(value) => match &value.value {
                Value::Number(digits, _) => Literal::Number(digits.clone()),
                Value::SingleQuotedString(text) => Literal::Text(text.clone()),
                Value::Boolean(value) => Literal::Bool(*value),
                Value::Null => Literal::Null,
                other => return Err(unsupported(other)),
            },
            Expr::BinaryOp { op: BinaryOperator::Plus | BinaryOperator::Minus, .. } => {
                return Err(unsupported("arithmetic"));
            }
            _ => return Err(unsupported("something else where a column or a value belongs")),
        };
        Ok(Term::Literal(literal))
    }

    fn operand(&self, name: &Expr, length: bool, fields: &Fields) -> Result<Term> {
        let path = match name {
            Expr::Identifier(name) => resolve(std::slice::from_ref(name), self.known)?,
            Expr::CompoundIdentifier(names) => resolve(names, self.known)?,
            _ => bail!(Value, "length() in where takes the name of a column"),
        };
        let left_out = || error!(Key, "where names '{}', which is read only if columns= names it", path.join("."));
        let own_type = field_at(fields, &path).ok_or_else(left_out)?.data_type();
        let refuse = |error: Error| Err(error.in_column(path.join(".")));
        let (path, data_type) = match outermost_list(fields, &path) {
            Some(list) if length => (list.to_vec(), DataType::Int64),
            Some(list) if list.len() < path.len() => {
                return refuse(error!(
                    Type,
                    "where needs one value a row, but this lies in a list; length() measures it"
                ));
            }
            _ if length && !own_type.is_string() && !own_type.is_binary() && !own_type.is_null() => {
                return refuse(error!(Type, "length() in where expects a list or text, found {}", type_name(own_type)));
            }
            _ => (path.clone(), if length { DataType::Int64 } else { own_type.clone() }),
        };
        Ok(Term::Column(Operand { path, length, data_type }))
    }
}

fn compare(left: Term, how: Comparison, right: Term) -> Result<Condition> {
    Ok(match (left, right) {
        (Term::Literal(Literal::Null), _) | (_, Term::Literal(Literal::Null)) => Condition::Constant(None),
        (Term::Column(operand), _) | (_, Term::Column(operand)) if operand.data_type.is_null() => {
            Condition::Constant(None)
        }
        (Term::Column(left), Term::Column(right)) => {
            check_comparable(&left.data_type, &right.data_type).map_err(|error| left.blame(error))?;
            Condition::Pair(left, how, right)
        }
        (Term::Column(operand), Term::Literal(literal)) => {
            let (value, side) = literal.place(&operand.data_type).map_err(|error| operand.blame(error))?;
            match literal {
                Literal::Text(text)
                    if how.orders()
                        && operand.data_type.is_string()
                        && let Some(time) = SpelledTime::of(&text).map_err(|error| operand.blame(error))? =>
                {
                    Condition::Chronological(operand, how, value, time)
                }
                _ => Condition::Compare(operand, how.with_stand_in(side), value),
            }
        }
        (Term::Literal(left), Term::Literal(right)) => {
            Condition::Constant(Some(how.accepts(Some(left.order(&right)?))))
        }
        (literal, column) => return compare(column, how.mirrored(), literal),
    })
}

fn comparison(operator: &BinaryOperator) -> Result<Comparison> {
    Ok(match operator {
        BinaryOperator::Eq => Comparison::EQUAL,
        BinaryOperator::NotEq => Comparison::UNEQUAL,
        BinaryOperator::Lt => Comparison::BELOW,
        BinaryOperator::LtEq => Comparison::AT_MOST,
        BinaryOperator::Gt => Comparison::BELOW.mirrored(),
        BinaryOperator::GtEq => Comparison::AT_LEAST,
        other => return Err(unsupported(format_args!("'{other}'"))),
    })
}

/// Keeps only the keywords of the grammar, so that `user`, `date` and `index` are names like any other.
fn restrict(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    use Keyword::{AND, BETWEEN, DATE, FALSE, IN, IS, NOT, NULL, OR, TIME, TIMESTAMP, TRUE};
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let (mut kept, mut terms) = (Vec::<TokenWithSpan>::new(), 0);
    let mut tokens = tokens.into_iter().peekable();
    while let Some(mut token) = tokens.next() {
        let before_text = matches!(tokens.peek(), Some(next) if matches!(next.token, Token::SingleQuotedString(_)));
        let starts_item = matches!(kept.last(), Some(last) if last.token == Token::Comma);
        match &mut token.token {
            Token::Word(word) if before_text && [DATE, TIME, TIMESTAMP].contains(&word.keyword) => continue,
            Token::Word(word) => {
                terms += 1;
                if ![AND, BETWEEN, FALSE, IN, IS, NOT, NULL, OR, TRUE].contains(&word.keyword) {
                    (word.keyword, word.quote_style) = (Keyword::NoKeyword, word.quote_style.or(Some('`')));
                }
            }
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma | Token::RParen => {}
            Token::Minus | Token::Plus if starts_item => {}
            Token::Eq | Token::DoubleEq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => terms += 1,
            Token::Minus | Token::Plus | Token::LParen | Token::Period => terms += 1,
            other => return Err(unsupported(format_args!("'{other}'"))),
        }
        kept.push(token);
    }
    if terms > MAX_TERMS {
        bail!(Limit, "where has more than {MAX_TERMS} names and operators; IN (...) takes any number of values");
    }
    Ok(kept)
}

/// The argument of `length(x)`.
fn measured(call: &ast::Function) -> Result<&Expr> {
    let name = call
        .name
        .0
        .iter()
        .filter_map(|part| part.as_ident())
        .map(|name| name.value.as_str())
        .collect::<Vec<_>>()
        .join(".");
    match &call.args {
        _ if !name.eq_ignore_ascii_case("length") => Err(unsupported(format_args!("the function {name}()"))),
        FunctionArguments::List(list)
            if let [FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))] = &list.args[..] =>
        {
            Ok(argument)
        }
        _ => bail!(Value, "length() in where takes the name of one column"),
    }
}

fn resolve(names: &[Ident], known: &[Names]) -> Result<Names> {
    let parts: Names = names.iter().map(|name| name.value.clone()).collect();
    let quoted = names.iter().any(|name| name.quote_style == Some('"'));
    if quoted && known.contains(&parts) {
        return Ok(parts);
    }
    ColumnPath::from(parts.join(".")).resolve(known, "where").map_err(|error| match quoted {
        true => Error::new(
            error.kind(),
            format_args!("{} (Double quotes are for names, single quotes for text.)", error.message()),
        ),
        false => error,
    })
}

fn unreadable(cause: impl std::fmt::Display) -> Error {
    error!(Value, "where cannot be read ({cause}); it takes {GRAMMAR}")
}

fn unsupported(found: impl std::fmt::Display) -> Error {
    error!(Value, "where takes {GRAMMAR}, but found {found}")
}

//! Type-checks an expression against the columns of a dataset.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::util::display::array_value_to_string;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch};
use arrow_schema::DataType;

use super::cast::converted;
use super::categories::{ColumnOrder, Ordered};
use super::chronology::TimeLiteral;
use super::compare::{Comparison, check_comparable};
use super::condition::Condition;
use super::literal::Literal;
use super::members::Members;
use super::operand::{Kind, Operand};
use super::syntax::{MAX_NESTING, Node, Syntax, too_deep};
use super::times::comparable_with;
use super::tokens::MAX_TERMS;
use super::types::{Coercion, Term, unified};
use super::{Binding, Expression, with_step_name};
use crate::column::{FieldIndex, Names, innermost, item_field};
use crate::dataset::info::DatasetInfo;
use crate::dataset::nested::{ListLevel, column, lifted};
use crate::dataset::vocabulary::Coding;
use crate::error::{Result, bail, error};
use crate::type_name::type_name;

/// BETWEEN, `nullif` and an earlier column each duplicate a subtree, so a short text could expand to a huge tree.
const MAX_NODES: usize = 4 * MAX_TERMS;

/// The columns that expressions are compiled over.
pub(in crate::dataset) struct Scope<'a> {
    info: &'a DatasetInfo,
    fields: FieldIndex<'a>,
    pub orders: &'a [ColumnOrder],
    /// Whether to compare as order versions 1 and 2 did, to resume their states: encoded columns by their codes,
    /// categoricals and most time strings as text, and times in UTC.
    pub has_old_rules: bool,
}

/// A column that a program reads, or the lengths of a list column.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(in crate::dataset) struct Input {
    pub path: Names,
    pub is_length: bool,
}

pub(in crate::dataset) struct Program<T> {
    pub root: T,
    pub inputs: Vec<Input>,
    /// The vocabularies used for decoding, which must be fitted before the program runs.
    pub codings: Vec<Arc<Coding>>,
    /// The columns in ordering comparisons, each of which needs a [`ColumnOrder`].
    pub(super) ordered: Vec<Ordered>,
}

impl<T> Program<T> {
    /// The array of each input, with any lists that enclose it.
    pub fn read(&self, chunk: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let read = |Input { path, is_length }: &Input| {
            if !is_length {
                return if path.len() == 1 { column(chunk, path) } else { lifted(chunk, path) };
            }
            let lists = column(chunk, path)?;
            let lengths = ListLevel::of(&lists).expect("it is a list").lengths().map(|own| own as i64).collect();
            Ok(Arc::new(Int64Array::new(lengths, lists.logical_nulls())) as ArrayRef)
        };
        self.inputs.iter().map(read).collect()
    }
}

/// Call these methods on the thread pool, whose stacks are large enough for the recursion.
impl<'a> Scope<'a> {
    pub fn new(info: &'a DatasetInfo) -> Self {
        Self { info, fields: FieldIndex::new(info.schema.fields()), orders: &[], has_old_rules: false }
    }

    /// A condition on whole rows.
    pub fn condition(&self, expression: &Expression) -> Result<Program<Condition>> {
        self.compile(expression, false, |compiler| compiler.condition(expression, &expression.parsed.root))
    }

    /// An expression that is evaluated per list item.
    /// Decimals are exact in intermediate results, and `float64` in the output.
    pub fn value(&self, expression: &Expression) -> Result<Program<Operand>> {
        self.compile(expression, true, |compiler| {
            let value = compiler.term(expression, &expression.parsed.root)?.operand()?;
            match &value.data_type {
                DataType::Null => converted(value, &DataType::Int32, false),
                own if own.is_decimal() => converted(value, &DataType::Float64, false),
                _ => Ok(value),
            }
        })
    }

    fn compile<T>(
        &self,
        expression: &Expression,
        by_item: bool,
        root: impl Fn(&mut Compiler) -> Result<T>,
    ) -> Result<Program<T>> {
        let mut decoded = Vec::new();
        loop {
            let mut compiler = Compiler {
                scope: self,
                by_item,
                decoded: &decoded,
                program: Program { root: (), inputs: Vec::new(), codings: Vec::new(), ordered: Vec::new() },
                input_indices: HashMap::new(),
                nodes: 0,
                depth: 0,
            };
            // Encoded text means its code when used with a number, and its value when used with text.
            // So a type error in such a column is retried with the column decoded.
            let error = match root(&mut compiler) {
                Ok(root) => {
                    let Program { inputs, codings, ordered, .. } = compiler.program;
                    return Ok(Program { root, inputs, codings, ordered });
                }
                Err(error) => error,
            };
            let is_at_fault = |path: &&Names| error.column() == Some(&path.join(".")) && !decoded.contains(*path);
            match expression.paths.iter().filter(is_at_fault).find(|path| self.coding(path).is_some()) {
                Some(path) => decoded.push(path.clone()),
                None => return Err(with_step_name(expression.parsed.step, error)),
            }
        }
    }

    fn coding(&self, path: &Names) -> Option<&Arc<Coding>> {
        self.info.coding(path).filter(|_| !self.has_old_rules)
    }

    /// The prefix of `path` that ends at its first list.
    fn list_prefix<'p>(&self, path: &'p [String]) -> Option<&'p [String]> {
        let is_list =
            |start: &&[String]| self.fields.field_at(start).and_then(|own| item_field(own.data_type())).is_some();
        (1..=path.len()).map(|end| &path[..end]).find(is_list)
    }
}

struct Compiler<'a> {
    scope: &'a Scope<'a>,
    by_item: bool,
    /// The encoded columns that are decoded to text, or to booleans from 0 and 1.
    decoded: &'a [Names],
    program: Program<()>,
    input_indices: HashMap<Input, usize>,
    nodes: usize,
    depth: usize,
}

impl Compiler<'_> {
    fn nested<T>(&mut self, compile: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.nodes += 1;
        self.depth += 1;
        if self.nodes > MAX_NODES || self.depth > 2 * MAX_NESTING {
            return Err(too_deep());
        }
        let compiled = compile(self);
        self.depth -= 1;
        compiled
    }

    fn condition(&mut self, of: &Expression, syntax: &Syntax) -> Result<Condition> {
        self.nested(|own| {
            let mut each = |parts: &[Node]| parts.iter().map(|part| own.condition(of, part)).collect::<Result<_>>();
            match syntax {
                Syntax::All(parts) => each(parts).map(Condition::All),
                Syntax::Any(parts) => each(parts).map(Condition::Any),
                Syntax::Not(inner) => Ok(Condition::Not(Box::new(own.condition(of, inner)?))),
                Syntax::Compare(left, how, right) => own.comparison(of, left, *how, right),
                Syntax::In(subject, list) => own.in_list(of, subject, list),
                Syntax::IsNull(value) => Ok(match own.term(of, value)? {
                    Term::Typed(operand) => Condition::IsNull(operand),
                    Term::Literal(literal) => Condition::Constant(Some(literal == Literal::Null)),
                }),
                value => own.term(of, value).and_then(|term| own.as_condition(term)),
            }
        })
    }

    fn as_condition(&mut self, term: Term) -> Result<Condition> {
        match term {
            Term::Literal(Literal::Bool(value)) => Ok(Condition::Constant(Some(value))),
            Term::Literal(Literal::Null) => Ok(Condition::Constant(None)),
            Term::Literal(literal) => bail!(Type, "expects a condition, found {literal}"),
            Term::Typed(operand) if matches!(operand.data_type, DataType::Boolean | DataType::Null) => {
                self.compare(Term::Typed(operand), Comparison::EQUAL, Term::Literal(Literal::Bool(true)))
            }
            Term::Typed(operand) => Err(operand.add_column_name(error!(
                Type,
                "expects a condition, found {}",
                type_name(&operand.data_type)
            ))),
        }
    }

    /// One side of a comparison. A constant becomes a literal, so that statistics can prune with it.
    fn side(&mut self, of: &Expression, syntax: &Syntax) -> Result<Term> {
        let term = self.term(of, syntax)?;
        let constant = if let Term::Typed(operand) = &term { operand.as_constant() } else { None };
        Ok(match constant.filter(|own| own.data_type().is_integer() || own.data_type().is_decimal()) {
            Some(number) if number.is_valid(0) => Term::Literal(Literal::Number(array_value_to_string(number, 0)?)),
            _ => term,
        })
    }

    fn sides(&mut self, of: &Expression, both: [&Syntax; 2]) -> Result<[Term; 2]> {
        let are_times = both.iter().all(|own| matches!(own, Syntax::Time(..) | Syntax::Literal(_)));
        let mut side = |syntax: &Syntax| match syntax {
            // A time compared with a column is parsed in that column's time zone and type.
            Syntax::Time(_, text) if !are_times => Ok(Term::Literal(Literal::Text(text.clone()))),
            other => self.side(of, other),
        };
        Ok([side(both[0])?, side(both[1])?])
    }

    fn comparison(&mut self, of: &Expression, left: &Syntax, how: Comparison, right: &Syntax) -> Result<Condition> {
        let [left, right] = self.sides(of, [left, right])?;
        self.compare(left, how, right)
    }

    /// The encoded text column whose codes `operand` returns, if there is one, with its vocabulary.
    fn codes_in<'o>(&self, operand: &'o Operand) -> Option<(&'o Operand, &Arc<Coding>)> {
        match &operand.kind {
            Kind::Column(_) if operand.data_type.is_integer() => {
                Some((operand, self.scope.coding(operand.column.as_ref()?)?))
            }
            Kind::Coalesce(all) => all.iter().find_map(|own| self.codes_in(own)),
            Kind::Case(branches, other) => {
                branches.iter().map(|(_, value)| value).chain([&**other]).find_map(|own| self.codes_in(own))
            }
            _ => None,
        }
    }

    /// Rejects codes among `terms` that stand for text, so that [`Scope::compile`] retries with their column decoded.
    ///
    /// Types alone cannot tell: `'10'` converts to an integer, and another vocabulary's codes are integers too.
    fn check_decoded<'t>(&self, terms: impl IntoIterator<Item = &'t Term>, orders: bool) -> Result<()> {
        let mut coded = Vec::new();
        let mut has_text = false;
        for term in terms {
            match term {
                Term::Typed(operand) if let Some(codes) = self.codes_in(operand) => coded.push(codes),
                Term::Typed(operand) if operand.data_type.is_string() => has_text = true,
                Term::Literal(Literal::Text(_)) => has_text = true,
                Term::Literal(Literal::Null) => {}
                _ => return Ok(()),
            }
        }
        let Some(((column, coding), others)) = coded.split_first() else { return Ok(()) };
        if has_text || others.iter().any(|(_, other)| orders || !coding.is_known_to_agree_with(other)) {
            return Err(column.add_column_name(error!(Type, "needs the values of this column, and not its codes")));
        }
        Ok(())
    }

    fn compare(&mut self, left: Term, how: Comparison, right: Term) -> Result<Condition> {
        self.check_decoded([&left, &right], how.orders())?;
        let has_codes = [&left, &right].into_iter().any(|term| match term {
            Term::Typed(operand) => operand.stored_path().is_some_and(|path| self.scope.info.coding(path).is_some()),
            Term::Literal(_) => false,
        });
        let condition = match (left, right) {
            (Term::Literal(Literal::Null), _) | (_, Term::Literal(Literal::Null)) => Condition::Constant(None),
            (Term::Typed(operand), _) | (_, Term::Typed(operand)) if operand.data_type.is_null() => {
                Condition::Constant(None)
            }
            (Term::Typed(left), Term::Typed(right)) => {
                check_comparable(&left.data_type, &right.data_type).map_err(|error| {
                    match left.data_type.is_string() || left.data_type == DataType::Boolean {
                        true => left.add_column_name(right.add_column_name(error)),
                        false => right.add_column_name(left.add_column_name(error)),
                    }
                })?;
                if self.scope.has_old_rules {
                    return Ok(Condition::Pair(left, how, right));
                }
                let left_type = left.data_type.clone();
                Condition::Pair(comparable_with(left, &right.data_type)?, how, comparable_with(right, &left_type)?)
            }
            (Term::Typed(operand), Term::Literal(literal)) => {
                let (value, side) =
                    literal.nearest_value(&operand.data_type).map_err(|error| operand.add_column_name(error))?;
                match literal {
                    Literal::Text(text)
                        if how.orders()
                            && operand.data_type.is_string()
                            && let Some(time) = TimeLiteral::of(&text, self.scope.has_old_rules)
                                .map_err(|error| operand.add_column_name(error))? =>
                    {
                        Condition::Chronological(operand, how, value, time)
                    }
                    _ => Condition::Compare(operand, how.adjusted_for(side), value),
                }
            }
            (Term::Literal(left), Term::Literal(right)) => {
                let old_order = left.order_when_scaled(&right).filter(|_| self.scope.has_old_rules);
                let order = old_order.unwrap_or(left.order(&right)?);
                Condition::Constant(Some(how.accepts(Some(order))))
            }
            (literal, typed) => return self.compare(typed, how.mirrored(), literal),
        };
        // Codes are ordered as numbers, whatever the order of their values.
        if has_codes {
            return Ok(condition);
        }
        self.program.ordered.extend(condition.ordered());
        condition.in_order(self.scope.orders, self.scope.has_old_rules)
    }

    fn in_list(&mut self, of: &Expression, subject: &Syntax, list: &[Node]) -> Result<Condition> {
        let mut parts = Vec::new();
        let mut values = Vec::new();
        let term = self.side(of, subject)?;
        for item in list {
            let literal = match &**item {
                Syntax::Literal(Literal::Null) => None,
                Syntax::Literal(literal) => Some(literal.clone()),
                Syntax::Time(_, text) => Some(Literal::Text(text.clone())),
                _ => None,
            };
            match (&term, literal) {
                (Term::Typed(operand), Some(literal)) if !operand.data_type.is_null() => {
                    if !operand.data_type.is_string() && matches!(literal, Literal::Text(_)) {
                        self.check_decoded([&term, &Term::Literal(literal.clone())], false)?;
                    }
                    let (value, side) =
                        literal.nearest_value(&operand.data_type).map_err(|error| operand.add_column_name(error))?;
                    if side.is_eq() {
                        values.push(value);
                    }
                }
                _ => parts.push(self.comparison(of, subject, Comparison::EQUAL, item)?),
            }
        }
        if let Term::Typed(operand) = term
            && parts.len() < list.len()
        {
            let members = Members::new(&operand.data_type, &values)?;
            parts.push(Condition::In(operand, members.into()));
        }
        Ok(Condition::Any(parts))
    }

    fn term(&mut self, of: &Expression, syntax: &Syntax) -> Result<Term> {
        match syntax {
            Syntax::Literal(literal) => Ok(Term::Literal(literal.clone())),
            _ => self.nested(|own| own.operand(of, syntax)).map(Term::Typed),
        }
    }

    fn operand(&mut self, of: &Expression, syntax: &Syntax) -> Result<Operand> {
        match syntax {
            Syntax::Literal(literal) => Term::Literal(literal.clone()).operand(),
            Syntax::Time(data_type, text) => Term::Literal(Literal::Text(text.clone())).into_type(data_type),
            Syntax::Name(at) => match &of.bindings[*at] {
                Binding::Column(path) => self.column(path, of.parsed.names[*at].is_cast_to_text),
                Binding::Earlier(earlier) => self.term(earlier, &earlier.parsed.root)?.operand(),
            },
            Syntax::Call(function, arguments) => {
                if let ("length", Some(Syntax::Name(at))) = (function.names[0], arguments.first().map(|own| &**own))
                    && let Binding::Column(path) = &of.bindings[*at]
                    && let Some(list) = self.scope.list_prefix(path)
                {
                    let kind = Kind::Length(self.input_index(Input { path: list.to_vec(), is_length: true }));
                    return Ok(Operand { kind, data_type: DataType::Int64, column: Some(list.to_vec()) });
                }
                let terms = arguments.iter().map(|own| self.term(of, own)).collect::<Result<Vec<_>>>()?;
                if let name @ ("coalesce" | "least" | "greatest") = function.names[0] {
                    self.check_decoded(&terms, name != "coalesce")?;
                }
                function.compile(terms)
            }
            Syntax::Cast { value, to, is_try_cast } => match self.term(of, value)?.operand()? {
                // The timestamp keeps its time zone, and so its local hour.
                value if matches!((&value.data_type, to), (DataType::Timestamp(..), DataType::Timestamp(..))) => {
                    Ok(value)
                }
                value => converted(value, to, *is_try_cast),
            },
            Syntax::Case(branches, other) => self.case(of, branches, other),
            condition => {
                let kind = Kind::Test(Box::new(self.condition(of, condition)?));
                Ok(Operand { kind, data_type: DataType::Boolean, column: None })
            }
        }
    }

    fn case(&mut self, of: &Expression, branches: &[(Node, Node)], other: &Node) -> Result<Operand> {
        let conditions = branches.iter().map(|(when, _)| self.condition(of, when)).collect::<Result<Vec<_>>>()?;
        let values = branches.iter().map(|(_, then)| then).chain([other]).map(|own| self.term(of, own));
        let values = values.collect::<Result<Vec<_>>>()?;
        self.check_decoded(&values, false)?;
        let mut values = unified(values, Coercion::Choice, "CASE")?;
        let column = values.iter().find_map(|own| own.column.clone());
        let other = Box::new(values.pop().expect("the last value is the ELSE branch"));
        let data_type = other.data_type.clone();
        Ok(Operand { kind: Kind::Case(conditions.into_iter().zip(values).collect(), other), data_type, column })
    }

    fn input_index(&mut self, input: Input) -> usize {
        *self.input_indices.entry(input).or_insert_with_key(|input| {
            self.program.inputs.push(input.clone());
            self.program.inputs.len() - 1
        })
    }

    fn column(&mut self, path: &Names, is_cast_to_text: bool) -> Result<Operand> {
        let name = path.join(".");
        let left_out = || error!(Key, "names '{name}', which is read only if columns= names it");
        let stored = self.scope.fields.field_at(path).ok_or_else(left_out)?.data_type();
        let list = self.scope.list_prefix(path).filter(|_| !self.by_item);
        if list.is_some_and(|list| list.len() < path.len()) {
            let error = error!(Type, "needs one value per row, but this field is inside a list; length() measures it");
            return Err(error.in_column(name));
        }
        let operand = Operand {
            kind: Kind::Column(self.input_index(Input { path: path.clone(), is_length: false })),
            data_type: if self.by_item { innermost(stored) } else { stored }.clone(),
            column: Some(path.clone()),
        };
        let is_decoded = |coding: &&Arc<Coding>| {
            list.is_none() && (is_cast_to_text || !coding.word_type.is_string() || self.decoded.contains(path))
        };
        let Some(coding) = self.scope.coding(path).filter(is_decoded).cloned() else { return Ok(operand) };
        if !coding.declared.is_lossless() {
            let error = error!(
                Value,
                "reads an encoded column whose unknown or hashed codes cannot be decoded; \
                 compute or filter before encoding, as where= does"
            );
            return Err(error.in_column(name));
        }
        self.program.codings.push(coding.clone());
        let is_boolean = coding.word_type.is_integer() && coding.may_be_boolean() && self.decoded.contains(path);
        let data_type = if is_boolean { DataType::Boolean } else { coding.word_type.clone() };
        let word_type = data_type.clone();
        let decoding = operand.map(data_type.clone(), move |codes| coding.vocabulary()?.words(codes, &word_type));
        Ok(Operand { kind: Kind::Decoded(decoding.into()), data_type, column: Some(path.clone()) })
    }
}

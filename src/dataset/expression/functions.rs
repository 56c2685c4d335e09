//! The table of operators and functions. Each has one entry here.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::compute::DatePart;
use arrow::compute::kernels::comparison;
use arrow_array::Float64Array;

use super::choose::extreme;
use super::operand::{Kind, Operand};
use super::types::{Coercion, Term, unified};
use super::{numbers, text, times};
use crate::error::{Result, bail};

pub(super) struct Function {
    /// The name used in messages, then its aliases.
    pub names: &'static [&'static str],
    arguments: RangeInclusive<usize>,
    /// Checks the argument types and builds the call. The name is for error messages.
    compile: Compile,
}

type Compile = fn(&'static str, Vec<Term>) -> Result<Operand>;

const fn function(names: &'static [&'static str], arguments: RangeInclusive<usize>, compile: Compile) -> Function {
    Function { names, arguments, compile }
}

const MANY: usize = usize::MAX;

static FUNCTIONS: &[Function] = &[
    function(&["+"], 1..=2, numbers::arithmetic),
    function(&["-"], 1..=2, numbers::arithmetic),
    function(&["*"], 2..=2, numbers::arithmetic),
    function(&["/"], 2..=2, numbers::arithmetic),
    function(&["//"], 2..=2, numbers::arithmetic),
    function(&["%", "mod"], 2..=2, numbers::arithmetic),
    function(&["||"], 2..=2, text::concatenate),
    function(&["LIKE"], 2..=3, text::like),
    function(&["ILIKE"], 2..=3, text::like),
    function(&["coalesce", "ifnull"], 1..=MANY, coalesce),
    function(&["least"], 1..=MANY, |name, terms| least_or_greatest(name, terms, false)),
    function(&["greatest"], 1..=MANY, |name, terms| least_or_greatest(name, terms, true)),
    function(&["abs"], 1..=1, numbers::abs),
    function(&["sign"], 1..=1, numbers::sign),
    function(&["floor"], 1..=1, numbers::floor_or_ceil),
    function(&["ceil", "ceiling"], 1..=1, numbers::floor_or_ceil),
    function(&["trunc"], 1..=1, numbers::trunc),
    function(&["round"], 1..=2, numbers::round),
    function(&["ln"], 1..=1, |name, terms| numbers::float_function(name, terms, f64::ln)),
    function(&["log10", "log"], 1..=1, |name, terms| numbers::float_function(name, terms, f64::log10)),
    function(&["log2"], 1..=1, |name, terms| numbers::float_function(name, terms, f64::log2)),
    function(&["exp"], 1..=1, |name, terms| numbers::float_function(name, terms, f64::exp)),
    function(&["sqrt"], 1..=1, |name, terms| numbers::float_function(name, terms, f64::sqrt)),
    function(&["sin"], 1..=1, |name, terms| numbers::float_function(name, terms, f64::sin)),
    function(&["cos"], 1..=1, |name, terms| numbers::float_function(name, terms, f64::cos)),
    function(&["tan"], 1..=1, |name, terms| numbers::float_function(name, terms, f64::tan)),
    function(&["tanh"], 1..=1, |name, terms| numbers::float_function(name, terms, f64::tanh)),
    function(&["pow", "power"], 2..=2, numbers::pow),
    function(&["pi"], 0..=0, |_, _| Ok(Operand::constant(Arc::new(Float64Array::from(vec![std::f64::consts::PI]))))),
    function(&["isnan"], 1..=1, |name, terms| numbers::test(name, terms, f64::is_nan)),
    function(&["isinf"], 1..=1, |name, terms| numbers::test(name, terms, f64::is_infinite)),
    function(&["isfinite"], 1..=1, |name, terms| numbers::test(name, terms, f64::is_finite)),
    function(&["length", "len"], 1..=1, text::length),
    function(&["lower"], 1..=1, text::lower_or_upper),
    function(&["upper"], 1..=1, text::lower_or_upper),
    function(&["trim"], 1..=1, text::trim),
    function(&["substr", "substring"], 2..=3, text::substr),
    function(&["replace"], 3..=3, text::replace),
    function(&["split_part"], 3..=3, text::split_part),
    function(&["contains"], 2..=2, |name, terms| text::search(name, terms, comparison::contains)),
    function(&["starts_with"], 2..=2, |name, terms| text::search(name, terms, comparison::starts_with)),
    function(&["ends_with"], 2..=2, |name, terms| text::search(name, terms, comparison::ends_with)),
    function(&["year"], 1..=1, |name, terms| times::part(name, terms, DatePart::Year)),
    function(&["quarter"], 1..=1, |name, terms| times::part(name, terms, DatePart::Quarter)),
    function(&["month"], 1..=1, |name, terms| times::part(name, terms, DatePart::Month)),
    function(&["week"], 1..=1, |name, terms| times::part(name, terms, DatePart::Week)),
    function(&["day"], 1..=1, |name, terms| times::part(name, terms, DatePart::Day)),
    function(&["dayofyear"], 1..=1, |name, terms| times::part(name, terms, DatePart::DayOfYear)),
    function(&["dayofweek", "weekday"], 1..=1, |name, terms| times::part(name, terms, DatePart::DayOfWeekSunday0)),
    function(&["hour"], 1..=1, |name, terms| times::part(name, terms, DatePart::Hour)),
    function(&["minute"], 1..=1, |name, terms| times::part(name, terms, DatePart::Minute)),
    function(&["second"], 1..=1, |name, terms| times::part(name, terms, DatePart::Second)),
    function(&["epoch"], 1..=1, times::epoch),
    function(&["to_timestamp"], 1..=1, times::to_timestamp),
];

impl Function {
    pub fn find(name: &str, arguments: usize) -> Result<&'static Self> {
        let Some(function) = FUNCTIONS.iter().find(|own| own.names.contains(&name)) else {
            let names = FUNCTIONS.iter().map(|own| own.names[0]).filter(|own| own.starts_with(char::is_lowercase));
            bail!(
                Value,
                "has no function {name}(); the functions are if, nullif, {}",
                names.collect::<Vec<_>>().join(", ")
            )
        };
        if !function.arguments.contains(&arguments) {
            let expected = match (*function.arguments.start(), *function.arguments.end()) {
                (least, MANY) => format!("at least {least}"),
                (least, most) if least == most => least.to_string(),
                (least, most) => format!("{least} or {most}"),
            };
            bail!(Value, "expects {expected} argument(s) for {name}(), found {arguments}");
        }
        Ok(function)
    }

    pub fn compile(&self, arguments: Vec<Term>) -> Result<Operand> {
        (self.compile)(self.names[0], arguments)
    }
}

fn coalesce(name: &'static str, terms: Vec<Term>) -> Result<Operand> {
    let all = unified(terms, Coercion::Choice, name)?;
    let column = all.iter().find_map(|own| own.column.clone());
    Ok(Operand { data_type: all[0].data_type.clone(), column, kind: Kind::Coalesce(all) })
}

fn least_or_greatest(name: &'static str, terms: Vec<Term>, is_greatest: bool) -> Result<Operand> {
    terms.iter().try_for_each(|term| term.check(name, "numbers, text or times", |own| !own.is_nested()))?;
    let all = unified(terms, Coercion::Choice, name)?;
    let data_type = all[0].data_type.clone();
    Ok(Operand::call(all, data_type, move |all| extreme(all, is_greatest)))
}

//! The table of operators and functions. To add one, give it a line here.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::compute::DatePart;
use arrow::compute::kernels::comparison;
use arrow_array::Float64Array;

use super::choose::extreme;
use super::operand::{Kind, Operand};
use super::types::{Purpose, Term, unified};
use super::{numbers, text, times};
use crate::error::{Result, bail};

pub(super) struct Function {
    /// The first is what messages call it.
    pub names: &'static [&'static str],
    arguments: RangeInclusive<usize>,
    /// Checks the types of the arguments. It is given the function's name for its messages.
    compile: Compile,
}

type Compile = fn(&'static str, Vec<Term>) -> Result<Operand>;

const fn of(names: &'static [&'static str], arguments: RangeInclusive<usize>, compile: Compile) -> Function {
    Function { names, arguments, compile }
}

const MANY: usize = usize::MAX;

static FUNCTIONS: &[Function] = &[
    of(&["+"], 1..=2, numbers::arithmetic),
    of(&["-"], 1..=2, numbers::arithmetic),
    of(&["*"], 2..=2, numbers::arithmetic),
    of(&["/"], 2..=2, numbers::arithmetic),
    of(&["//"], 2..=2, numbers::arithmetic),
    of(&["%", "mod"], 2..=2, numbers::arithmetic),
    of(&["||"], 2..=2, text::concatenate),
    of(&["LIKE"], 2..=3, text::like),
    of(&["ILIKE"], 2..=3, text::like),
    of(&["coalesce", "ifnull"], 1..=MANY, coalesce),
    of(&["least"], 1..=MANY, |name, terms| least_or_greatest(name, terms, false)),
    of(&["greatest"], 1..=MANY, |name, terms| least_or_greatest(name, terms, true)),
    of(&["abs"], 1..=1, numbers::abs),
    of(&["sign"], 1..=1, numbers::sign),
    of(&["floor"], 1..=1, numbers::floor_or_ceil),
    of(&["ceil", "ceiling"], 1..=1, numbers::floor_or_ceil),
    of(&["trunc"], 1..=1, numbers::trunc),
    of(&["round"], 1..=2, numbers::round),
    of(&["ln"], 1..=1, |name, terms| numbers::of_float(name, terms, f64::ln)),
    of(&["log10", "log"], 1..=1, |name, terms| numbers::of_float(name, terms, f64::log10)),
    of(&["log2"], 1..=1, |name, terms| numbers::of_float(name, terms, f64::log2)),
    of(&["exp"], 1..=1, |name, terms| numbers::of_float(name, terms, f64::exp)),
    of(&["sqrt"], 1..=1, |name, terms| numbers::of_float(name, terms, f64::sqrt)),
    of(&["sin"], 1..=1, |name, terms| numbers::of_float(name, terms, f64::sin)),
    of(&["cos"], 1..=1, |name, terms| numbers::of_float(name, terms, f64::cos)),
    of(&["tan"], 1..=1, |name, terms| numbers::of_float(name, terms, f64::tan)),
    of(&["tanh"], 1..=1, |name, terms| numbers::of_float(name, terms, f64::tanh)),
    of(&["pow", "power"], 2..=2, numbers::pow),
    of(&["pi"], 0..=0, |_, _| Ok(Operand::constant(Arc::new(Float64Array::from(vec![std::f64::consts::PI]))))),
    of(&["isnan"], 1..=1, |name, terms| numbers::test(name, terms, f64::is_nan)),
    of(&["isinf"], 1..=1, |name, terms| numbers::test(name, terms, f64::is_infinite)),
    of(&["isfinite"], 1..=1, |name, terms| numbers::test(name, terms, f64::is_finite)),
    of(&["length", "len"], 1..=1, text::length),
    of(&["lower"], 1..=1, text::lower_or_upper),
    of(&["upper"], 1..=1, text::lower_or_upper),
    of(&["trim"], 1..=1, text::trim),
    of(&["substr", "substring"], 2..=3, text::substr),
    of(&["replace"], 3..=3, text::replace),
    of(&["split_part"], 3..=3, text::split_part),
    of(&["contains"], 2..=2, |name, terms| text::search(name, terms, comparison::contains)),
    of(&["starts_with"], 2..=2, |name, terms| text::search(name, terms, comparison::starts_with)),
    of(&["ends_with"], 2..=2, |name, terms| text::search(name, terms, comparison::ends_with)),
    of(&["year"], 1..=1, |name, terms| times::part(name, terms, DatePart::Year)),
    of(&["quarter"], 1..=1, |name, terms| times::part(name, terms, DatePart::Quarter)),
    of(&["month"], 1..=1, |name, terms| times::part(name, terms, DatePart::Month)),
    of(&["week"], 1..=1, |name, terms| times::part(name, terms, DatePart::Week)),
    of(&["day"], 1..=1, |name, terms| times::part(name, terms, DatePart::Day)),
    of(&["dayofyear"], 1..=1, |name, terms| times::part(name, terms, DatePart::DayOfYear)),
    of(&["dayofweek", "weekday"], 1..=1, |name, terms| times::part(name, terms, DatePart::DayOfWeekSunday0)),
    of(&["hour"], 1..=1, |name, terms| times::part(name, terms, DatePart::Hour)),
    of(&["minute"], 1..=1, |name, terms| times::part(name, terms, DatePart::Minute)),
    of(&["second"], 1..=1, |name, terms| times::part(name, terms, DatePart::Second)),
    of(&["epoch"], 1..=1, times::epoch),
    of(&["to_timestamp"], 1..=1, times::to_timestamp),
];

impl Function {
    pub fn find(name: &str, arguments: usize) -> Result<&'static Self> {
        let Some(function) = FUNCTIONS.iter().find(|own| own.names.contains(&name)) else {
            let names = FUNCTIONS.iter().map(|own| own.names[0]).filter(|own| own.starts_with(char::is_lowercase));
            bail!(Value, "has no function {name}(); it has if, nullif, {}", names.collect::<Vec<_>>().join(", "))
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
    let all = unified(terms, Purpose::Choice, name)?;
    let column = all.iter().find_map(|own| own.column.clone());
    Ok(Operand { data_type: all[0].data_type.clone(), column, kind: Kind::Coalesce(all) })
}

fn least_or_greatest(name: &'static str, terms: Vec<Term>, is_greatest: bool) -> Result<Operand> {
    terms.iter().try_for_each(|term| term.check(name, "numbers, text or times", |own| !own.is_nested()))?;
    let all = unified(terms, Purpose::Choice, name)?;
    let data_type = all[0].data_type.clone();
    Ok(Operand::call(all, data_type, move |all| extreme(all, is_greatest)))
}

//! The flags that are a `Pad`'s options. Each is for every list, or with `PATH=` for one column.

use std::collections::BTreeSet;

use arrow_schema::Schema;

use super::{given, number, positive, variant};
use crate::column::{ColumnPath, all_paths, field_at};
use crate::{Keep, Levels, Pad, Padding, Scalar, Side};

/// A value, and the column that it is for unless it is for every list.
type Aimed<T> = (Option<String>, T);

#[derive(clap::Args)]
#[command(next_help_heading = "Padding (each flag is for every list, or with PATH= for one column)")]
pub(super) struct PadFlags {
    /// Where padding goes: right or left
    #[arg(long, value_parser = |text: &str| aimed(text, variant::<Side>))]
    side: Vec<Aimed<Side>>,
    /// What padding and nulls become: a number, or edge
    #[arg(long, allow_hyphen_values = true, value_parser = |text: &str| aimed(text, fill))]
    fill: Vec<Aimed<Option<Scalar>>>,
    /// Pad or cut to exactly this; 8,32 gives each level of a nested list
    #[arg(long, value_name = "N", value_parser = |text: &str| aimed(text, levels))]
    length: Vec<Aimed<Levels>>,
    /// Cut longer rows to this
    #[arg(long, value_name = "N", value_parser = |text: &str| aimed(text, levels))]
    max_length: Vec<Aimed<Levels>>,
    /// The end that a cut row keeps: start or end
    #[arg(long, value_name = "END", value_parser = |text: &str| aimed(text, variant::<Keep>))]
    keep: Vec<Aimed<Keep>>,
    /// Round the padded length up to a multiple of this
    #[arg(long, value_name = "N", value_parser = |text: &str| aimed(text, levels))]
    multiple_of: Vec<Aimed<Levels>>,
    /// The mask's name, or false for none
    #[arg(long, value_name = "NAME", value_parser = |text: &str| aimed(text, |name| Ok(name.to_owned())))]
    mask: Vec<Aimed<String>>,
    /// Add each row's length
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = switch)]
    lengths: Vec<Aimed<bool>>,
    /// Treat NaN as null
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = switch)]
    mask_nan: Vec<Aimed<bool>>,
    /// Give flat values and offsets in place of padding
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = switch)]
    jagged: Vec<Aimed<bool>>,
}

impl PadFlags {
    /// A list that has flags of its own also takes those for every list.
    pub fn padding(&self, schema: &Schema) -> Padding {
        let mut named = BTreeSet::new();
        let rest = self.apply(Pad::new(), None, &mut named);
        let known = all_paths(schema.fields());
        let is_scalar = |path: &str| {
            let is_list = |names: &[String]| {
                field_at(schema.fields(), names).is_some_and(|field| {
                    field.data_type().is_list()
                        && !matches!(field.data_type(), arrow_schema::DataType::FixedSizeList(..))
                })
            };
            ColumnPath::from(path).find(&known).is_some_and(|names| {
                !known.iter().any(|other| (other.starts_with(names) || names.starts_with(other)) && is_list(other))
            })
        };
        given(rest.clone().into(), named, |padding: Padding, path| {
            let start = if is_scalar(path) { Pad::new() } else { rest.clone() };
            padding.column(path, self.apply(start, Some(path), &mut BTreeSet::new()))
        })
    }

    /// Sets the flags that are for `path`, and notes every path that any flag names.
    fn apply<'a>(&'a self, mut pad: Pad, path: Option<&str>, named: &mut BTreeSet<&'a str>) -> Pad {
        fn own<'a, T: Clone>(flags: &'a [Aimed<T>], path: Option<&str>, named: &mut BTreeSet<&'a str>) -> Option<T> {
            named.extend(flags.iter().filter_map(|(aim, _)| aim.as_deref()));
            flags.iter().rfind(|(aim, _)| aim.as_deref() == path).map(|(_, value)| value.clone())
        }
        pad = given(pad, own(&self.side, path, named), Pad::side);
        pad = given(pad, own(&self.fill, path, named), |pad, fill| match fill {
            Some(number) => pad.fill(number),
            None => pad.fill_edge(),
        });
        pad = given(pad, own(&self.length, path, named), Pad::length);
        pad = given(pad, own(&self.max_length, path, named), Pad::max_length);
        pad = given(pad, own(&self.keep, path, named), Pad::keep);
        pad = given(pad, own(&self.multiple_of, path, named), Pad::multiple_of);
        pad = given(pad, own(&self.mask, path, named), |pad, name| match name.to_lowercase().parse() {
            Ok(mask) => pad.mask(mask),
            Err(_) => pad.mask_name(name),
        });
        pad = given(pad, own(&self.lengths, path, named), Pad::lengths);
        pad = given(pad, own(&self.mask_nan, path, named), Pad::mask_nan);
        given(pad, own(&self.jagged, path, named), Pad::jagged)
    }
}

fn aimed<T>(text: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<Aimed<T>, String> {
    let (path, value) = text.rsplit_once('=').map_or((None, text), |(path, value)| (Some(path.to_owned()), value));
    Ok((path, parse(value)?))
}

/// `true`, `false`, `PATH` or `PATH=false`.
fn switch(text: &str) -> Result<Aimed<bool>, String> {
    aimed(text, super::parsed).or_else(|_| Ok((Some(text.to_owned()), true)))
}

fn fill(text: &str) -> Result<Option<Scalar>, String> {
    if text == "edge" { Ok(None) } else { number(text).map(Some).map_err(|_| "expected a number or edge".into()) }
}

fn levels(text: &str) -> Result<Levels, String> {
    let level = |size: &str| if size.trim() == "None" { Ok(None) } else { positive(size).map(Some) };
    text.split(',').map(level).collect::<Result<Vec<_>, _>>().map(Levels::from)
}

//! The flags for the options of `Pad`. Each applies to every list column, or to one column with `PATH=`.

use std::collections::BTreeSet;

use arrow_schema::Schema;

use super::{given, number, positive, variant};
use crate::column::{ColumnPath, all_paths, field_at};
use crate::{Keep, Levels, Pad, Padding, Scalar, Side};

/// A flag's value and the column that it applies to, or `None` for every list column.
type Scoped<T> = (Option<String>, T);

#[derive(clap::Args)]
#[command(next_help_heading = "Padding (each flag applies to every list, or to one column with PATH=)")]
pub(super) struct PadFlags {
    /// The side to pad: right or left
    #[arg(long, value_parser = |text: &str| scoped(text, variant::<Side>))]
    side: Vec<Scoped<Side>>,
    /// The value for padding and nulls: a number, or edge
    #[arg(long, allow_hyphen_values = true, value_parser = |text: &str| scoped(text, fill))]
    fill: Vec<Scoped<Option<Scalar>>>,
    /// Pad or truncate to exactly this length; 8,32 sets each level of a nested list
    #[arg(long, value_name = "N", value_parser = |text: &str| scoped(text, levels))]
    length: Vec<Scoped<Levels>>,
    /// Truncate longer rows to this length
    #[arg(long, value_name = "N", value_parser = |text: &str| scoped(text, levels))]
    max_length: Vec<Scoped<Levels>>,
    /// Which end of a truncated row to keep: start or end
    #[arg(long, value_name = "END", value_parser = |text: &str| scoped(text, variant::<Keep>))]
    keep: Vec<Scoped<Keep>>,
    /// Round the padded length up to a multiple of this
    #[arg(long, value_name = "N", value_parser = |text: &str| scoped(text, levels))]
    multiple_of: Vec<Scoped<Levels>>,
    /// The name of the mask column, or false for no mask
    #[arg(long, value_name = "NAME", value_parser = |text: &str| scoped(text, |name| Ok(name.to_owned())))]
    mask: Vec<Scoped<String>>,
    /// Add a column with each row's length
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = switch)]
    lengths: Vec<Scoped<bool>>,
    /// Treat NaN as null
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = switch)]
    mask_nan: Vec<Scoped<bool>>,
    /// Return flat values and offsets instead of padding
    #[arg(long, value_name = "PATH", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = switch)]
    jagged: Vec<Scoped<bool>>,
}

impl PadFlags {
    /// A list column with its own flags also inherits the flags that apply to every list.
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

    /// Applies the flags for `path`, and adds every path that any flag mentions to `named`.
    fn apply<'a>(&'a self, mut pad: Pad, path: Option<&str>, named: &mut BTreeSet<&'a str>) -> Pad {
        fn last_for<'a, T: Clone>(
            flags: &'a [Scoped<T>],
            path: Option<&str>,
            named: &mut BTreeSet<&'a str>,
        ) -> Option<T> {
            named.extend(flags.iter().filter_map(|(scope, _)| scope.as_deref()));
            flags.iter().rfind(|(scope, _)| scope.as_deref() == path).map(|(_, value)| value.clone())
        }
        pad = given(pad, last_for(&self.side, path, named), Pad::side);
        pad = given(pad, last_for(&self.fill, path, named), |pad, fill| match fill {
            Some(number) => pad.fill(number),
            None => pad.fill_edge(),
        });
        pad = given(pad, last_for(&self.length, path, named), Pad::length);
        pad = given(pad, last_for(&self.max_length, path, named), Pad::max_length);
        pad = given(pad, last_for(&self.keep, path, named), Pad::keep);
        pad = given(pad, last_for(&self.multiple_of, path, named), Pad::multiple_of);
        pad = given(pad, last_for(&self.mask, path, named), |pad, name| match name.to_lowercase().parse() {
            Ok(mask) => pad.mask(mask),
            Err(_) => pad.mask_name(name),
        });
        pad = given(pad, last_for(&self.lengths, path, named), Pad::lengths);
        pad = given(pad, last_for(&self.mask_nan, path, named), Pad::mask_nan);
        given(pad, last_for(&self.jagged, path, named), Pad::jagged)
    }
}

fn scoped<T>(text: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<Scoped<T>, String> {
    let (path, value) = text.rsplit_once('=').map_or((None, text), |(path, value)| (Some(path.to_owned()), value));
    Ok((path, parse(value)?))
}

/// `true`, `false`, `PATH` or `PATH=false`.
fn switch(text: &str) -> Result<Scoped<bool>, String> {
    scoped(text, super::parsed).or_else(|_| Ok((Some(text.to_owned()), true)))
}

fn fill(text: &str) -> Result<Option<Scalar>, String> {
    if text == "edge" { Ok(None) } else { number(text).map(Some).map_err(|_| "expected a number or edge".into()) }
}

fn levels(text: &str) -> Result<Levels, String> {
    let level = |size: &str| if size.trim() == "None" { Ok(None) } else { positive(size).map(Some) };
    text.split(',').map(level).collect::<Result<Vec<_>, _>>().map(Levels::from)
}

//! Converts `MaskTokens` and `Negatives` to the core's transforms.

use pyo3::prelude::*;
use sheaf::{LoaderBuilder, MaskTokens, Negatives};

use crate::Object;
use crate::arguments::{Argument, field, is_a, to_path};
use crate::error::{Result, bail};
use crate::text::CoreTokenizer;

/// `all` is a list of built-in transforms.
pub fn transforming(builder: LoaderBuilder, all: &Argument<'_>) -> Result<LoaderBuilder> {
    all.items("a list")?.iter().try_fold(builder, |builder, item| {
        Ok(match is_a(&item.value, "MaskTokens")? {
            true => builder.transform(to_mask_tokens(&item.value)?),
            false => builder.transform(to_negatives(&item.value)?),
        })
    })
}

/// Validates a transform up front, with the same errors that a loader would raise.
#[pyfunction]
pub fn check_transform(transform: &Object<'_>) -> Result<()> {
    let checked = if is_a(transform, "MaskTokens")? {
        to_mask_tokens(transform)?.check()
    } else {
        to_negatives(transform)?.check()
    };
    Ok(checked?)
}

fn to_mask_tokens(options: &Object<'_>) -> Result<MaskTokens> {
    let get = |name| field(options, name);
    let mut core = MaskTokens::new().column(to_path(&get("column")?.value)?).rate(get("rate")?.number()?);
    if let Some(id) = get("mask_id")?.optional(Argument::unsigned)? {
        let Ok(id) = i32::try_from(id) else { bail!(Value, "mask_id must fit int32, found {id}") };
        core = core.mask_id(id as u32);
    }
    if let Some(tokenizer) = get("_tokenizer")?.given() {
        core = core.tokenizer(&tokenizer.value.cast::<CoreTokenizer>().map_err(PyErr::from)?.get().0);
    }
    Ok(core)
}

fn to_negatives(options: &Object<'_>) -> Result<Negatives> {
    let get = |name| field(options, name);
    let core = Negatives::new(to_path(&get("column")?.value)?, get("count")?.size()?).power(get("power")?.number()?);
    Ok(match get("exclude")?.given() {
        Some(path) => core.exclude(to_path(&path.value)?),
        None => core,
    })
}

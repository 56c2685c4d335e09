//! `MaskTokens` and `Negatives` as the core's transforms.

use pyo3::prelude::*;
use sheaf::{LoaderBuilder, MaskTokens, Negatives};

use super::arguments::{Argument, Object, field};
use crate::dataset::to_path;
use crate::error::{Result, bail};
use crate::text::CoreTokenizer;

/// `all` is a list of the package's transforms.
pub fn transforming(builder: LoaderBuilder, all: &Argument<'_>) -> Result<LoaderBuilder> {
    all.items("a list")?.iter().try_fold(builder, |builder, one| {
        Ok(match is_masking(&one.value)? {
            true => builder.transform(to_mask_tokens(&one.value)?),
            false => builder.transform(to_negatives(&one.value)?),
        })
    })
}

/// Raises what a loader would for a transform that fits no data.
#[pyfunction]
pub fn check_transform(transform: &Object<'_>) -> Result<()> {
    let checked =
        if is_masking(transform)? { to_mask_tokens(transform)?.check() } else { to_negatives(transform)?.check() };
    Ok(checked?)
}

fn is_masking(transform: &Object<'_>) -> PyResult<bool> {
    transform.is_instance(&transform.py().import("sheaf._engine_transforms")?.getattr("MaskTokens")?)
}

fn to_mask_tokens(options: &Object<'_>) -> Result<MaskTokens> {
    let get = |name| field(options, name);
    let mut core = MaskTokens::new().column(to_path(&get("column")?.value)?).rate(number(&get("rate")?)?);
    if let Some(id) = get("mask_id")?.optional(Argument::whole)? {
        let Ok(id) = i32::try_from(id) else { bail!(Value, "mask_id must fit int32, and is {id}") };
        core = core.mask_id(id as u32);
    }
    if let Some(tokenizer) = get("_tokenizer")?.given() {
        core = core.tokenizer(&tokenizer.value.cast::<CoreTokenizer>().map_err(PyErr::from)?.get().0);
    }
    Ok(core)
}

fn to_negatives(options: &Object<'_>) -> Result<Negatives> {
    let get = |name| field(options, name);
    let core = Negatives::new(to_path(&get("column")?.value)?, get("count")?.size()?).power(number(&get("power")?)?);
    Ok(match get("exclude")?.given() {
        Some(path) => core.exclude(to_path(&path.value)?),
        None => core,
    })
}

fn number(argument: &Argument<'_>) -> Result<f64> {
    argument.value.extract().or_else(|_| argument.refuse("a number"))
}

//! Converts `Pad`, `Windows`, `Pack` and `cast=` to the core's options.

use pyo3::prelude::*;
use pyo3::types::{PyList, PyRange, PyRangeMethods, PyString, PyTuple};
use sheaf::{Cast, DType, Levels, Pack, Pad, Padding, Windows};

use crate::Object;
use crate::arguments::{Argument, field, is_a, to_path};
use crate::arrays::{parse_dtype, to_scalar};
use crate::error::{Result, bail};

/// Parses `pad=`: `None`, one `Pad`, or a dict from column path to `Pad`.
pub fn to_padding(pad: &Object<'_>) -> Result<Padding> {
    const EXPECTED: &str = "a Pad or a dict of them by path";
    let Some(pad) = Argument::new("pad", pad).given() else { return Ok(Padding::default()) };
    if is_a(&pad.value, "Pad")? {
        return Ok(to_pad(&pad.value)?.into());
    }
    let mut rest = Pad::new();
    let mut columns = Vec::new();
    for (path, entry) in pad.entries(EXPECTED)? {
        if !is_a(&entry.value, "Pad")? {
            return entry.reject(EXPECTED);
        }
        match path.eq("*")? {
            true => rest = to_pad(&entry.value)?,
            false => columns.push((to_path(&path)?, to_pad(&entry.value)?)),
        }
    }
    Ok(columns.into_iter().fold(rest.into(), |padding: Padding, (path, pad)| padding.column(path, pad)))
}

fn to_pad(pad: &Object<'_>) -> Result<Pad> {
    let levels = |name| -> Result<Levels> {
        let sizes = field(pad, name)?;
        let nested = sizes.value.is_instance_of::<PyTuple>() || sizes.value.is_instance_of::<PyList>();
        let sizes = if nested { sizes.items("a tuple")? } else { vec![sizes] };
        Ok(sizes.into_iter().map(|size| size.optional(Argument::size)).collect::<Result<Vec<_>>>()?.into())
    };
    let mut core = Pad::new()
        .side(field(pad, "side")?.variant()?)
        .keep(field(pad, "keep")?.variant()?)
        .length(levels("length")?)
        .max_length(levels("max_length")?)
        .multiple_of(levels("multiple_of")?)
        .lengths(field(pad, "lengths")?.flag()?)
        .jagged(field(pad, "jagged")?.flag()?);
    let fill = field(pad, "fill")?;
    let mask = field(pad, "mask")?;
    core = match fill.value.extract::<String>() {
        _ if fill.value.is_none() => core,
        Ok(text) if text == "edge" => core.fill_edge(),
        Ok(text) => bail!(Value, "fill must be a number or 'edge', found '{text}'"),
        Err(_) => core.fill(to_scalar(&fill.value).or_else(|_| fill.reject("a number or 'edge'"))?),
    };
    core = if mask.value.is_instance_of::<PyString>() { core.mask_name(mask.text()?) } else { core.mask(mask.flag()?) };
    if let Some(mask_nan) = field(pad, "mask_nan")?.given() {
        core = core.mask_nan(mask_nan.flag()?);
    }
    core.check()?;
    Ok(core)
}

/// Parses `cast=`: `None`, or a dict from paths and dtypes to dtypes. `allowed` can reject a target dtype.
pub fn to_cast(cast: &Object<'_>, allowed: impl Fn(DType) -> Result<DType>) -> Result<Cast> {
    let Some(cast) = Argument::new("cast", cast).given() else { return Ok(Cast::new()) };
    cast.entries("a dict from paths or dtypes to dtypes")?.iter().try_fold(Cast::new(), |cast, (key, to)| {
        let to = allowed(parse_dtype(&to.value)?)?;
        let is_path = key.is_instance_of::<PyString>() || key.is_instance_of::<PyTuple>();
        Ok(if is_path { cast.column(to_path(key)?, to) } else { cast.dtype(parse_dtype(key)?, to) })
    })
}

pub fn to_windows(windows: &Object<'_>) -> Result<Windows> {
    if !is_a(windows, "Windows")? {
        return Argument::new("windows", windows).reject("a Windows");
    }
    let spans = match field(windows, "_forecast")?.given() {
        Some(forecast) => to_forecast(&forecast.value)?,
        None => {
            field(windows, "spans")?.entries("a dict of offsets by name")?.iter().try_fold(Windows::new(), add_span)?
        }
    };
    let mut core = spans
        .sample(field(windows, "sample")?.variant()?)
        .count(field(windows, "count")?.size()?)
        .stride(field(windows, "stride")?.size()?)
        .min_past(field(windows, "min_past")?.size()?)
        .min_future(field(windows, "min_future")?.size()?)
        .holdout(field(windows, "holdout")?.size()?)
        .keep(field(windows, "keep")?.paths()?);
    if let Some(total) = field(windows, "total")?.given() {
        core = core.total(total.unsigned()?);
    }
    if let Some(axes) = field(windows, "time_axis")?.given() {
        for (path, axis) in axes.entries("a dict of axes by path")? {
            core = core.time_axis(to_path(&path)?, axis.size()?);
        }
    }
    core.check()?;
    Ok(core)
}

fn to_forecast(forecast: &Object<'_>) -> Result<Windows> {
    let target = field(forecast, "target")?;
    let targets = if target.value.is_instance_of::<PyList>() { target.paths()? } else { vec![to_path(&target.value)?] };
    let Some((first, others)) = targets.split_first() else { bail!(Value, "a forecast needs a target") };
    let mut windows =
        Windows::forecast(first.clone(), field(forecast, "past")?.size()?, field(forecast, "future")?.size()?);
    if let Some(scale) = field(forecast, "scale")?.given() {
        windows = windows.scale(scale.variant()?);
    }
    Ok(windows
        .targets(others.to_vec())
        .known(field(forecast, "known")?.paths()?)
        .observed(field(forecast, "observed")?.paths()?))
}

fn add_span(windows: Windows, (name, span): &(Object<'_>, Argument<'_>)) -> Result<Windows> {
    let pair = span.value.extract::<(Object<'_>, Object<'_>)>().ok();
    Ok(match pair.filter(|(path, _)| path.is_instance_of::<PyString>() || path.is_instance_of::<PyTuple>()) {
        Some((path, offsets)) => {
            windows.named_span(Argument::new("a span's name", name).text()?, to_path(&path)?, to_offsets(&offsets)?)
        }
        None => windows.span(to_path(name)?, to_offsets(&span.value)?),
    })
}

/// A range stays lazy, so that one that exceeds the limit is rejected before it is materialized.
fn to_offsets(offsets: &Object<'_>) -> Result<Box<dyn Iterator<Item = i64>>> {
    if let Ok(range) = offsets.cast::<PyRange>()
        && let (Ok(start), Ok(step), Ok(len)) = (range.start(), range.step(), range.len())
    {
        return Ok(Box::new(
            (0..len).map(move |index| (start as i64).wrapping_add((step as i64).wrapping_mul(index as i64))),
        ));
    }
    if offsets.is_instance_of::<PyRange>() {
        bail!(Value, "a span's offsets must fit 64 bits, found {offsets}");
    }
    let items = Argument::new("a span's offsets", offsets).items("a range or a list of integers")?;
    Ok(Box::new(items.iter().map(Argument::integer).collect::<Result<Vec<_>>>()?.into_iter()))
}

pub fn to_pack(pack: &Object<'_>) -> Result<Pack> {
    if !is_a(pack, "Pack")? {
        return Argument::new("pack", pack).reject("a Pack");
    }
    let mut core = Pack::new(field(pack, "length")?.size()?)
        .strategy(field(pack, "strategy")?.variant()?)
        .overflow(field(pack, "overflow")?.variant()?)
        .blank_first(field(pack, "blank_first")?.paths()?);
    if let Some(count) = field(pack, "max_segments")?.given() {
        core = core.max_segments(count.size()?);
    }
    if let Some(mask) = field(pack, "mask")?.given() {
        core = core.mask(to_path(&mask.value)?);
    }
    core.check()?;
    Ok(core)
}

/// Validates a `Pad`, `Windows` or `Pack` up front, with the same errors that a loader would raise.
#[pyfunction]
pub fn check_option(option: &Object<'_>) -> Result<()> {
    match (is_a(option, "Pad")?, is_a(option, "Pack")?) {
        (true, _) => to_pad(option).map(drop),
        (_, true) => to_pack(option).map(drop),
        _ => to_windows(option).map(drop),
    }
}

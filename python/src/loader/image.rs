//! Converts `sheaf.Image` to the core's options.

use pyo3::prelude::*;
use pyo3::types::PyString;
use sheaf::{Along, DType, Image, Policy};

use crate::Object;
use crate::arguments::{Argument, field, to_path};
use crate::arrays::parse_dtype;
use crate::error::{Result, bail};

pub fn dtype_of(image: &Object<'_>) -> Result<Option<DType>> {
    field(image, "dtype")?.optional(|dtype| parse_dtype(&dtype.value))
}

/// Validates an `Image` up front, with the same errors that a loader would raise.
#[pyfunction]
pub fn check_image(image: &Object<'_>) -> Result<()> {
    to_image(image).map(drop)
}

pub fn to_image(image: &Object<'_>) -> Result<Image> {
    let get = |name| field(image, name);
    let [min_scale, max_scale] = bounds(&get("scale")?)?;
    let [min_ratio, max_ratio] = bounds(&get("ratio")?)?;
    let mut core = Image::new()
        .crop(get("crop")?.variant()?)
        .scale(min_scale, max_scale)
        .ratio(min_ratio, max_ratio)
        .flip(get("flip")?.number()?)
        .mode(get("mode")?.variant()?)
        .filter(get("filter")?.variant()?)
        .padding(get("padding")?.size()?)
        .gray(get("gray")?.number()?)
        .blur(get("blur")?.number()?)
        .erase(get("erase")?.number()?)
        .exif(get("exif")?.flag()?)
        .channels(get("channels")?.variant()?)
        .boxes(get("boxes")?.flag()?)
        .damaged(get("damaged")?.variant()?);
    if let Some(size) = get("size")?.given() {
        core = sized(core, &size)?;
    }
    if let Some(dtype) = dtype_of(image)? {
        core = core.dtype(dtype);
    }
    if let Some(name) = get("policy")?.given() {
        core = core.policy(policy(&name)?);
    }
    if let Some(amounts) = get("jitter")?.given() {
        core = core.jitter_between(jitter(&amounts)?);
    }
    if let Some(columns) = get("along")?.given() {
        for (path, kind) in columns.entries("a dict such as {'mask': 'mask', 'objects.bbox': 'xywh'}")? {
            core = core.along(to_path(&path)?, along(&kind)?);
        }
    }
    if let Some(resize) = get("resize")?.given() {
        core = match sides(&resize)? {
            (short_side, None) => core.resize(short_side),
            (height, Some(width)) => core.resize_to(height, width),
        };
    }
    if let Some(frames) = get("frames")?.given() {
        core = core.frames(frames.size()?);
    }
    if let Some(every) = get("every")?.given() {
        core = core.every(every.size()?);
    }
    if let Some(mean) = get("mean")?.given() {
        core = core.mean(numbers(&mean)?);
    }
    if let Some(std) = get("std")?.given() {
        core = core.std(numbers(&std)?);
    }
    if let Some(root) = get("root")?.given() {
        core = core.root(root.location()?);
    }
    core.check()?;
    Ok(core)
}

fn sized(image: Image, size: &Argument<'_>) -> Result<Image> {
    let both = |size: &Argument<'_>| sides(size).map(|(height, width)| (height, width.unwrap_or(height)));
    let items = one_or_more(size)?;
    if items.iter().any(is_collection) {
        return Ok(image.sizes(items.iter().map(both).collect::<Result<Vec<_>>>()?));
    }
    both(size).map(|(height, width)| image.size(height, width))
}

fn policy(policy: &Argument<'_>) -> Result<Policy> {
    match &one_or_more(policy)?[..] {
        [name] => name.choice(&[("trivial", Policy::Trivial), ("rand", Policy::RAND)]),
        [name, count, magnitude] if name.value.eq("rand")? => {
            Ok(Policy::Rand { count: count.size()?, magnitude: magnitude.size()? })
        }
        _ => policy.reject("'trivial', 'rand' or ('rand', count, magnitude)"),
    }
}

/// Each of ColorJitter's arguments is a number or `(min, max)`.
fn jitter(jitter: &Argument<'_>) -> Result<[(f64, f64); 4]> {
    let mut amounts = one_or_more(jitter)?;
    if !is_collection(jitter) {
        amounts = vec![jitter.clone(); 3];
    } else if !(3..=4).contains(&amounts.len()) {
        return jitter.reject("a number or (brightness, contrast, saturation, hue)");
    }
    let mut ranges = [(1.0, 1.0), (1.0, 1.0), (1.0, 1.0), (0.0, 0.0)];
    for (range, amount) in ranges.iter_mut().zip(&amounts) {
        *range = match numbers(amount)?[..] {
            [amount] if range.0 == 0.0 => (-amount, amount),
            [amount] => ((1.0 - amount).max(0.0), 1.0 + amount),
            _ => bounds(amount)?.into(),
        };
    }
    Ok(ranges)
}

fn along(kind: &Argument<'_>) -> Result<Along> {
    let kinds = [("mask", Along::Mask { fill: 0 }), ("xywh", Along::Xywh), ("xyxy", Along::Xyxy), ("xy", Along::Xy)];
    match &one_or_more(kind)?[..] {
        [name] => name.choice(&kinds),
        [name, fill] if name.value.eq("mask")? => match fill.integer()?.try_into() {
            Ok(fill) => Ok(Along::Mask { fill }),
            Err(_) => bail!(Value, "along's fill must fit int16, found {}", fill.value),
        },
        _ => kind.reject("'mask', ('mask', fill), 'xywh', 'xyxy' or 'xy' for each column"),
    }
}

fn is_collection(argument: &Argument<'_>) -> bool {
    argument.value.len().is_ok() && !argument.value.is_instance_of::<PyString>()
}

/// The items of a collection, or a single value as one item.
fn one_or_more<'py>(argument: &Argument<'py>) -> Result<Vec<Argument<'py>>> {
    match is_collection(argument) {
        true => argument.items("a number or a tuple"),
        false => Ok(vec![argument.clone()]),
    }
}

fn sides(size: &Argument<'_>) -> Result<(usize, Option<usize>)> {
    match &one_or_more(size)?[..] {
        [side] => Ok((side.size()?, None)),
        [height, width] => Ok((height.size()?, Some(width.size()?))),
        _ => size.reject("an integer or (height, width)"),
    }
}

fn numbers(argument: &Argument<'_>) -> Result<Vec<f64>> {
    one_or_more(argument)?.iter().map(Argument::number).collect()
}

fn bounds(argument: &Argument<'_>) -> Result<[f64; 2]> {
    numbers(argument)?.try_into().or_else(|_| argument.reject("(min, max)"))
}

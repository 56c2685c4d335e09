//! `Image` and `decode=` as the core's options.

use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple};
use sheaf::{Along, Channels, ColorMode, Crop, DType, Damaged, Decoder, Filter, Image, LoaderBuilder, Policy};

use super::arguments::{Argument, Object, field};
use crate::arrays::parse_dtype;
use crate::dataset::to_path;
use crate::error::{Result, bail};

/// `decode=`: a dict of `Image`s by path, for batches that go `to` a framework.
pub fn decoding(mut builder: LoaderBuilder, decode: &Argument<'_>, to: &str) -> Result<LoaderBuilder> {
    const EXPECTED: &str = "a dict of Images or Audios by path, such as {'image': sheaf.Image(224)}";
    let class = decode.value.py().import("sheaf._image")?.getattr("Image")?;
    for (key, entry) in decode.entries(EXPECTED)? {
        let (source, image) = source_of(entry)?;
        if let Some(audio) = super::audio::to_audio(&image.value)? {
            builder = add(builder, &key, source, audio)?;
            continue;
        }
        if !image.value.is_instance(&class)? {
            return image.refuse(EXPECTED);
        }
        if to == "numpy" && dtype_of(&image.value)? == Some(DType::BFloat16) {
            bail!(Type, "NumPy has no bfloat16: it needs to='torch' or to='jax'");
        }
        builder = add(builder, &key, source, to_image(&image.value)?)?;
    }
    Ok(builder)
}

/// The column and the decoder of a view, which is a pair of them. Anything else is just a decoder.
fn source_of(entry: Argument<'_>) -> Result<(Option<Object<'_>>, Argument<'_>)> {
    if !entry.value.is_instance_of::<PyTuple>() {
        return Ok((None, entry));
    }
    match &entry.items("a pair")?[..] {
        [source, decoder] => Ok((Some(source.value.clone()), decoder.clone())),
        _ => entry.refuse("a column and its decoder for each view, such as {'a': ('image', sheaf.Image(224))}"),
    }
}

fn add(
    builder: LoaderBuilder,
    key: &Object<'_>,
    source: Option<Object<'_>>,
    decoder: impl Decoder,
) -> Result<LoaderBuilder> {
    Ok(match source {
        Some(source) => builder.decode_as(Argument::new("a view's key", key).text()?, to_path(&source)?, decoder),
        None => builder.decode(to_path(key)?, decoder),
    })
}

fn dtype_of(image: &Object<'_>) -> Result<Option<DType>> {
    field(image, "dtype")?.optional(|dtype| parse_dtype(&dtype.value))
}

/// Raises what a loader would for an `Image` that fits no picture.
#[pyfunction]
pub fn check_image(image: &Object<'_>) -> Result<()> {
    to_image(image).map(drop)
}

fn to_image(image: &Object<'_>) -> Result<Image> {
    let get = |name| field(image, name);
    let crops = [("center", Crop::Center), ("random", Crop::Random), ("random_resized", Crop::RandomResized)];
    let modes =
        [("rgb", ColorMode::Rgb), ("gray", ColorMode::Gray), ("rgba", ColorMode::Rgba), ("index", ColorMode::Index)];
    let filters = [("bilinear", Filter::Bilinear), ("bicubic", Filter::Bicubic), ("nearest", Filter::Nearest)];
    let ([least_scale, most_scale], [least_ratio, most_ratio]) = (bounds(&get("scale")?)?, bounds(&get("ratio")?)?);
    let mut core = Image::new()
        .crop(get("crop")?.choice(&crops)?)
        .scale(least_scale, most_scale)
        .ratio(least_ratio, most_ratio)
        .flip(number(&get("flip")?)?)
        .mode(get("mode")?.choice(&modes)?)
        .filter(get("filter")?.choice(&filters)?)
        .padding(get("padding")?.size()?)
        .gray(number(&get("gray")?)?)
        .blur(number(&get("blur")?)?)
        .erase(number(&get("erase")?)?)
        .exif(get("exif")?.flag()?)
        .channels(get("channels")?.choice(&[("first", Channels::First), ("last", Channels::Last)])?)
        .boxes(get("boxes")?.flag()?)
        .damaged(get("damaged")?.choice(&[("error", Damaged::Error), ("mask", Damaged::Mask)])?);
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
        core = core.root(root.place()?);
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
        _ => policy.refuse("'trivial', 'rand' or ('rand', count, magnitude)"),
    }
}

/// Each of ColorJitter's arguments is a number or `(least, most)`.
fn jitter(jitter: &Argument<'_>) -> Result<[(f64, f64); 4]> {
    let mut amounts = one_or_more(jitter)?;
    if !is_collection(jitter) {
        amounts = vec![jitter.clone(); 3];
    } else if !(3..=4).contains(&amounts.len()) {
        return jitter.refuse("a number or (brightness, contrast, saturation, hue)");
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
            Err(_) => bail!(Value, "along's fill must fit int16, and is {}", fill.value),
        },
        _ => kind.refuse("'mask', ('mask', fill), 'xywh', 'xyxy' or 'xy' for each column"),
    }
}

fn is_collection(argument: &Argument<'_>) -> bool {
    argument.value.len().is_ok() && !argument.value.is_instance_of::<PyString>()
}

/// The items of a collection, or the one value that is none.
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
        _ => size.refuse("an integer or (height, width)"),
    }
}

fn number(argument: &Argument<'_>) -> Result<f64> {
    argument.value.extract().or_else(|_| argument.refuse("a number"))
}

fn numbers(argument: &Argument<'_>) -> Result<Vec<f64>> {
    one_or_more(argument)?.iter().map(number).collect()
}

fn bounds(argument: &Argument<'_>) -> Result<[f64; 2]> {
    numbers(argument)?.try_into().or_else(|_| argument.refuse("(least, most)"))
}

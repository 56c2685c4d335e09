//! `Image` and `decode=` as the core's options.

use pyo3::prelude::*;
use pyo3::types::PyString;
use sheaf::{Channels, ColorMode, Crop, DType, Damaged, Image, LoaderBuilder};

use super::arguments::{Argument, Object, field};
use crate::arrays::parse_dtype;
use crate::dataset::to_path;
use crate::error::{Result, bail};

/// `decode=`: a dict of `Image`s by path, for batches that go `to` a framework.
pub fn decoding(mut builder: LoaderBuilder, decode: &Argument<'_>, to: &str) -> Result<LoaderBuilder> {
    const EXPECTED: &str = "a dict of Images or Audios by path, such as {'image': sheaf.Image(224)}";
    let class = decode.value.py().import("sheaf._image")?.getattr("Image")?;
    for (path, image) in decode.entries(EXPECTED)? {
        if let Some(audio) = super::audio::to_audio(&image.value)? {
            builder = builder.decode(to_path(&path)?, audio);
            continue;
        }
        if !image.value.is_instance(&class)? {
            return image.refuse(EXPECTED);
        }
        if to == "numpy" && parse_dtype(&field(&image.value, "dtype")?.value)? == DType::BFloat16 {
            bail!(Type, "NumPy has no bfloat16: it needs to='torch' or to='jax'");
        }
        builder = builder.decode(to_path(&path)?, to_image(&image.value)?);
    }
    Ok(builder)
}

/// Raises what a loader would for an `Image` that fits no picture.
#[pyfunction]
pub fn check_image(image: &Object<'_>) -> Result<()> {
    to_image(image).map(drop)
}

fn to_image(image: &Object<'_>) -> Result<Image> {
    let get = |name| field(image, name);
    let crops = [("center", Crop::Center), ("random", Crop::Random), ("random_resized", Crop::RandomResized)];
    let modes = [("rgb", ColorMode::Rgb), ("gray", ColorMode::Gray), ("rgba", ColorMode::Rgba)];
    let ([least_scale, most_scale], [least_ratio, most_ratio]) = (bounds(&get("scale")?)?, bounds(&get("ratio")?)?);
    let mut core = Image::new()
        .crop(get("crop")?.choice(&crops)?)
        .scale(least_scale, most_scale)
        .ratio(least_ratio, most_ratio)
        .flip(number(&get("flip")?)?)
        .mode(get("mode")?.choice(&modes)?)
        .dtype(parse_dtype(&get("dtype")?.value)?)
        .channels(get("channels")?.choice(&[("first", Channels::First), ("last", Channels::Last)])?)
        .boxes(get("boxes")?.flag()?)
        .damaged(get("damaged")?.choice(&[("error", Damaged::Error), ("mask", Damaged::Mask)])?);
    if let Some(size) = get("size")?.given() {
        let (height, width) = sides(&size)?;
        core = core.size(height, width.unwrap_or(height));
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

/// The items of a collection, or the one value that is none.
fn one_or_more<'py>(argument: &Argument<'py>) -> Result<Vec<Argument<'py>>> {
    match argument.value.len().is_ok() && !argument.value.is_instance_of::<PyString>() {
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

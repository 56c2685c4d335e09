//! Parses a loader's `decode=`.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sheaf::{DType, Decoder, LoaderBuilder};

use super::audio::to_audio;
use super::image::{dtype_of, to_image};
use crate::Object;
use crate::arguments::{Argument, to_path};
use crate::error::{Result, bail};

/// Adds the decoders in `decode=`, a dict by column path. `to` is the output framework.
pub fn decoding(mut builder: LoaderBuilder, decode: &Argument<'_>, to: &str) -> Result<LoaderBuilder> {
    const EXPECTED: &str = "a dict of Images or Audios by path, such as {'image': sheaf.Image(224)}";
    let class = decode.value.py().import("sheaf._image")?.getattr("Image")?;
    for (key, entry) in decode.entries(EXPECTED)? {
        let (source, image) = source_of(entry)?;
        if let Some(audio) = to_audio(&image.value)? {
            builder = add(builder, &key, source, audio)?;
            continue;
        }
        if !image.value.is_instance(&class)? {
            return image.reject(EXPECTED);
        }
        if to == "numpy" && dtype_of(&image.value)? == Some(DType::BFloat16) {
            bail!(Type, "NumPy has no bfloat16: it needs to='torch' or to='jax'");
        }
        builder = add(builder, &key, source, to_image(&image.value)?)?;
    }
    Ok(builder)
}

/// Splits a view, which is a `(column, decoder)` pair. Any other value is just a decoder.
fn source_of(entry: Argument<'_>) -> Result<(Option<Object<'_>>, Argument<'_>)> {
    if !entry.value.is_instance_of::<PyTuple>() {
        return Ok((None, entry));
    }
    match &entry.items("a pair")?[..] {
        [source, decoder] => Ok((Some(source.value.clone()), decoder.clone())),
        _ => entry.reject("a column and its decoder for each view, such as {'a': ('image', sheaf.Image(224))}"),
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

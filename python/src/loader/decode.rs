//! Parses a loader's `decode=`.

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sheaf::{Decoder, LoaderBuilder};

use super::audio::to_audio;
use super::delivery::supported_by;
use super::image::{dtype_of, to_image};
use crate::Object;
use crate::arguments::{Argument, is_a, to_path};
use crate::error::Result;

/// Adds the decoders in `decode=`, a dict by column path. `to` is the output framework.
pub fn decoding(mut builder: LoaderBuilder, decode: &Argument<'_>, to: &str) -> Result<LoaderBuilder> {
    const EXPECTED: &str = "a dict of Images or Audios by path, such as {'image': sheaf.Image(224)}";
    for (key, entry) in decode.entries(EXPECTED)? {
        let (source, decoder) = source_of(entry)?;
        builder = if is_a(&decoder.value, "Audio")? {
            add(builder, &key, source, to_audio(&decoder.value)?)?
        } else if is_a(&decoder.value, "Image")? {
            dtype_of(&decoder.value)?.map(|dtype| supported_by(to, dtype)).transpose()?;
            add(builder, &key, source, to_image(&decoder.value)?)?
        } else {
            return decoder.reject(EXPECTED);
        };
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

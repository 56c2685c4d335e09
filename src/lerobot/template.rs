//! The Python format strings from which LeRobot builds its paths.

use std::fmt;

use crate::error::{Result, bail};

/// Wider than any path's number, and small enough to allocate.
const MAX_WIDTH: usize = 64;

/// Such as `data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet`.
#[derive(Clone)]
pub(super) struct PathTemplate(String);

impl PathTemplate {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    /// The folder that contains all the template's paths.
    pub fn folder(&self) -> &str {
        let fixed = self.0.split('{').next().unwrap_or_default();
        &fixed[..fixed.rfind('/').unwrap_or(0)]
    }

    /// The path for these numbers, with `camera` as `video_key`.
    pub fn fill(&self, camera: &str, numbers: &[(&str, i64)]) -> Result<String> {
        let mut path = String::new();
        let mut rest = self.0.as_str();
        while let Some((before, opened)) = rest.split_once('{')
            && let Some((field, after)) = opened.split_once('}')
        {
            let (name, format) = field.split_once(':').unwrap_or((field, ""));
            let number = numbers.iter().find(|(known, _)| *known == name);
            path += before;
            path += &match (number, zero_padded_width(format)) {
                (Some((_, number)), Some(width)) => format!("{number:0width$}"),
                _ if field == "video_key" => camera.to_owned(),
                _ => bail!(Value, "the path '{}' in meta/info.json has {{{field}}}, which cannot be filled", self.0),
            };
            rest = after;
        }
        Ok(path + rest)
    }
}

impl fmt::Display for PathTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The width that a format such as `03d` asks for.
fn zero_padded_width(format: &str) -> Option<usize> {
    match format.strip_suffix('d').unwrap_or(format) {
        "" => Some(0),
        digits => digits.strip_prefix('0')?.parse().ok().filter(|&width| width <= MAX_WIDTH),
    }
}

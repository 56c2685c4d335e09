//! Parses an option that is one of a few strings. The strings are the enum's serde names, so each is defined once.

use std::fmt;

use serde::de::value::StrDeserializer;
use serde::de::{DeserializeOwned, Error};

/// The variant with this name. The error lists all the names.
#[doc(hidden)]
pub fn parse_choice<T: DeserializeOwned>(name: &str) -> Result<T, &'static [&'static str]> {
    T::deserialize(StrDeserializer::new(name)).map_err(|Choices(names)| names)
}

#[derive(Debug)]
struct Choices(&'static [&'static str]);

impl Error for Choices {
    fn custom<T: fmt::Display>(_: T) -> Self {
        Self(&[])
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(expected)
    }
}

impl fmt::Display for Choices {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected one of {}", self.0.join(", "))
    }
}

impl std::error::Error for Choices {}

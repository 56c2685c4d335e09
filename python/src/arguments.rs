//! Parses plain Python arguments, with errors that name the argument.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyMapping, PyString, PyTuple};
use serde::de::DeserializeOwned;
use sheaf::ColumnPath;

use crate::Object;
use crate::error::{Result, bail};

/// A Python value, and the name to use for it in errors.
#[derive(Clone)]
pub struct Argument<'py> {
    pub name: &'static str,
    pub value: Object<'py>,
}

/// Reads an attribute of an options object.
pub fn field<'py>(options: &Object<'py>, name: &'static str) -> Result<Argument<'py>> {
    Ok(Argument { name, value: options.getattr(name)? })
}

/// Whether `value` is an instance of the package's class with this name.
pub fn is_a(value: &Object<'_>, class: &str) -> PyResult<bool> {
    value.is_instance(&value.py().import("sheaf")?.getattr(class)?)
}

impl<'py> Argument<'py> {
    pub fn new(name: &'static str, value: &Object<'py>) -> Self {
        Self { name, value: value.clone() }
    }

    /// Returns `None` for Python's `None`.
    pub fn given(self) -> Option<Self> {
        (!self.value.is_none()).then_some(self)
    }

    pub fn reject<T>(&self, expected: &str) -> Result<T> {
        bail!(Type, "{} must be {expected}, found {}", self.name, self.value.repr()?)
    }

    pub fn integer(&self) -> Result<i64> {
        match self.value.extract::<i64>() {
            Ok(integer) if !self.value.is_instance_of::<PyBool>() => Ok(integer),
            Err(_) if self.value.is_instance_of::<pyo3::types::PyInt>() => {
                bail!(Value, "{} must fit 64 bits, found {}", self.name, self.value)
            }
            _ => self.reject("an integer"),
        }
    }

    pub fn unsigned(&self) -> Result<u64> {
        match self.value.extract::<u64>() {
            Ok(integer) if !self.value.is_instance_of::<PyBool>() => Ok(integer),
            _ => bail!(Value, "{} must not be negative, found {}", self.name, self.integer()?),
        }
    }

    pub fn size(&self) -> Result<usize> {
        Ok(self.unsigned()? as usize)
    }

    pub fn number(&self) -> Result<f64> {
        self.value.extract().or_else(|_| self.reject("a number"))
    }

    pub fn flag(&self) -> Result<bool> {
        match self.value.extract::<bool>().map(i64::from).or_else(|_| self.value.extract::<i64>()) {
            Ok(flag @ (0 | 1)) => Ok(flag == 1),
            _ => self.reject("True or False"),
        }
    }

    pub fn text(&self) -> Result<String> {
        self.value.extract().or_else(|_| self.reject("a string"))
    }

    /// A folder or a URL.
    pub fn location(&self) -> Result<String> {
        let path = self.value.extract::<std::path::PathBuf>().or_else(|_| self.reject("a folder or a URL"))?;
        Ok(path.to_string_lossy().into_owned())
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.value.extract::<String>().ok();
        let Some((_, chosen)) = choices.iter().find(|(name, _)| Some(*name) == text.as_deref()) else {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
            bail!(Value, "{} must be one of {}, found {}", self.name, names.join(", "), self.value.repr()?);
        };
        Ok(*chosen)
    }

    /// Parses the name of a variant of `T`.
    pub fn variant<T: DeserializeOwned>(&self) -> Result<T> {
        sheaf::parse_choice(&self.value.extract::<String>().unwrap_or_default()).or_else(|names| {
            bail!(Value, "{} must be one of '{}', found {}", self.name, names.join("', '"), self.value.repr()?)
        })
    }

    /// Returns `None` for Python's `None`, and otherwise the result of `read`.
    pub fn optional<T>(self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.given().as_ref().map(read).transpose()
    }

    pub fn items(&self, expected: &str) -> Result<Vec<Self>> {
        let items = self.value.try_iter().or_else(|_| self.reject(expected))?;
        items.map(|item| Ok(Self { name: self.name, value: item? })).collect()
    }

    /// One string, or any collection of paths.
    pub fn paths(&self) -> Result<Vec<ColumnPath>> {
        match self.value.is_instance_of::<PyString>() {
            true => Ok(vec![to_path(&self.value)?]),
            false => self.items("a path or a list of paths")?.iter().map(|path| to_path(&path.value)).collect(),
        }
    }

    pub fn entries(&self, expected: &str) -> Result<Vec<(Object<'py>, Self)>> {
        let Ok(mapping) = self.value.cast::<PyMapping>() else { return self.reject(expected) };
        let pairs: Vec<(Object<'py>, Object<'py>)> = mapping.items()?.extract()?;
        Ok(pairs.into_iter().map(|(key, value)| (key, Self { name: self.name, value })).collect())
    }
}

/// Parses a column path: a string such as `"user.age"`, or a tuple of names.
pub fn to_path(path: &Object<'_>) -> Result<ColumnPath> {
    if let Ok(text) = path.cast::<PyString>() {
        return Ok(text.to_string_lossy().as_ref().into());
    }
    match path.extract::<Vec<String>>() {
        Ok(names) if path.is_instance_of::<PyTuple>() && !names.is_empty() => Ok(names.into()),
        _ => bail!(Type, "a path must be a string or a tuple of names, found {}", path.repr()?),
    }
}

pub fn to_paths(paths: &[Object<'_>]) -> Result<Vec<ColumnPath>> {
    paths.iter().map(to_path).collect()
}

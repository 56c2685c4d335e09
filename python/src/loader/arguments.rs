//! Reads plain arguments, with errors that name them.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyMapping, PyString};
use serde::de::DeserializeOwned;
use sheaf::ColumnPath;

use crate::dataset::to_path;
use crate::error::{Result, bail};

pub type Object<'py> = Bound<'py, PyAny>;

/// A value beside the name that errors call it by.
#[derive(Clone)]
pub struct Argument<'py> {
    pub name: &'static str,
    pub value: Object<'py>,
}

/// An attribute of an options object.
pub fn field<'py>(options: &Object<'py>, name: &'static str) -> Result<Argument<'py>> {
    Ok(Argument { name, value: options.getattr(name)? })
}

impl<'py> Argument<'py> {
    pub fn new(name: &'static str, value: &Object<'py>) -> Self {
        Self { name, value: value.clone() }
    }

    /// None for Python's None.
    pub fn given(self) -> Option<Self> {
        (!self.value.is_none()).then_some(self)
    }

    pub fn refuse<T>(&self, expected: &str) -> Result<T> {
        bail!(Type, "{} must be {expected}, and is {}", self.name, self.value.repr()?)
    }

    pub fn integer(&self) -> Result<i64> {
        match self.value.extract::<i64>() {
            Ok(integer) if !self.value.is_instance_of::<PyBool>() => Ok(integer),
            Err(_) if self.value.is_instance_of::<pyo3::types::PyInt>() => {
                bail!(Value, "{} must fit 64 bits, and is {}", self.name, self.value)
            }
            _ => self.refuse("an integer"),
        }
    }

    pub fn whole(&self) -> Result<u64> {
        match self.value.extract::<u64>() {
            Ok(whole) if !self.value.is_instance_of::<PyBool>() => Ok(whole),
            _ => bail!(Value, "{} must not be negative, and is {}", self.name, self.integer()?),
        }
    }

    pub fn size(&self) -> Result<usize> {
        Ok(self.whole()? as usize)
    }

    pub fn flag(&self) -> Result<bool> {
        match self.value.extract::<bool>().map(i64::from).or_else(|_| self.value.extract::<i64>()) {
            Ok(flag @ (0 | 1)) => Ok(flag == 1),
            _ => self.refuse("True or False"),
        }
    }

    pub fn text(&self) -> Result<String> {
        self.value.extract().or_else(|_| self.refuse("a string"))
    }

    /// A folder or a URL.
    pub fn place(&self) -> Result<String> {
        let path = self.value.extract::<std::path::PathBuf>().or_else(|_| self.refuse("a folder or a URL"))?;
        Ok(path.to_string_lossy().into_owned())
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let text = self.value.extract::<String>().ok();
        let Some((_, chosen)) = choices.iter().find(|(name, _)| Some(*name) == text.as_deref()) else {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
            bail!(Value, "{} must be one of {}, and is {}", self.name, names.join(", "), self.value.repr()?);
        };
        Ok(*chosen)
    }

    /// The variant of `T` that it names.
    pub fn variant<T: DeserializeOwned>(&self) -> Result<T> {
        sheaf::parse_choice(&self.value.extract::<String>().unwrap_or_default()).or_else(|names| {
            bail!(Value, "{} must be one of '{}', and is {}", self.name, names.join("', '"), self.value.repr()?)
        })
    }

    /// None for Python's None, and otherwise what `read` makes of it.
    pub fn optional<T>(self, read: impl FnOnce(&Self) -> Result<T>) -> Result<Option<T>> {
        self.given().as_ref().map(read).transpose()
    }

    pub fn items(&self, expected: &str) -> Result<Vec<Self>> {
        let items = self.value.try_iter().or_else(|_| self.refuse(expected))?;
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
        let Ok(mapping) = self.value.cast::<PyMapping>() else { return self.refuse(expected) };
        let pairs: Vec<(Object<'py>, Object<'py>)> = mapping.items()?.extract()?;
        Ok(pairs.into_iter().map(|(key, value)| (key, Self { name: self.name, value })).collect())
    }
}

//! Converts Arrow strings and binary values to Python objects.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use arrow::array::AsArray;
use arrow_array::{Array, LargeStringArray};
use arrow_schema::DataType;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::{PyBytes, PyList, PyString};

use crate::Object;

const CACHE_SLOTS: usize = 4096;
/// A list stops using the cache after this many strings if most of them were misses.
const TRIAL_STRINGS: usize = 32;

/// The bytes of a short string, then zeros, and its length in the last byte.
type Key = [u64; 4];
type Slot = Option<(Key, Py<PyString>)>;

/// Creates Python strings. Short strings that repeat, such as categories, share one object.
#[derive(Default)]
pub struct Strings(Mutex<Vec<Slot>>);

impl Strings {
    pub fn list<'py>(&self, py: Python<'py>, text: &dyn Array, items: Range<usize>) -> PyResult<Object<'py>> {
        let list = match text.as_string_opt::<i64>().filter(|strings| strings.null_count() == 0) {
            Some(strings) if items.len() >= TRIAL_STRINGS => PyList::new(py, self.cached(py, strings, items)),
            Some(strings) => PyList::new(py, items.map(|at| strings.value(at))),
            None => PyList::new(py, items.map(|at| self.item(py, text, at)).collect::<PyResult<Vec<_>>>()?),
        };
        Ok(list?.into_any())
    }

    pub fn item<'py>(&self, py: Python<'py>, text: &dyn Array, at: usize) -> PyResult<Object<'py>> {
        match text.data_type() {
            _ if text.is_null(at) => Ok(py.None().into_bound(py)),
            DataType::LargeUtf8 => Ok(PyString::new(py, text.as_string::<i64>().value(at)).into_any()),
            DataType::LargeBinary => Ok(PyBytes::new(py, text.as_binary::<i64>().value(at)).into_any()),
            _ => {
                let lists = text.as_list::<i64>();
                self.list(py, lists.values(), lists.offsets()[at] as usize..lists.offsets()[at + 1] as usize)
            }
        }
    }

    fn cached<'py>(
        &self,
        py: Python<'py>,
        strings: &LargeStringArray,
        items: Range<usize>,
    ) -> Vec<Bound<'py, PyString>> {
        let mut slots = self.0.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        slots.resize_with(CACHE_SLOTS, || None);
        let mut hits = 0;
        let string = |(done, at): (usize, usize)| {
            let is_worth_trying = done < TRIAL_STRINGS || 4 * hits >= done;
            let Some(key) = is_worth_trying.then(|| key_of(strings, at)).flatten() else {
                return PyString::new(py, strings.value(at));
            };
            let slot = &mut slots[slot_of(&key)];
            if let Some((_, known)) = slot.as_ref().filter(|(cached, _)| *cached == key) {
                hits += 1;
                return known.bind(py).clone();
            }
            let new = PyString::new(py, strings.value(at));
            if let Some((_, old)) = slot.replace((key, new.clone().unbind())) {
                old.drop_ref(py);
            }
            new
        };
        items.enumerate().map(string).collect()
    }
}

/// Returns `None` for a long string, and for the last few strings, where a 32-byte read would overrun the buffer.
#[inline(always)]
fn key_of(strings: &LargeStringArray, at: usize) -> Option<Key> {
    let len = Some(strings.value_length(at) as usize).filter(|&len| len < size_of::<Key>())?;
    let (words, _) = strings.values().get(strings.offsets()[at] as usize..)?.first_chunk::<32>()?.as_chunks();
    let mut key: Key = std::array::from_fn(|word| {
        let kept = 8 * len.saturating_sub(8 * word).min(8) as u32;
        u64::from_le_bytes(words[word]) & !u64::MAX.unbounded_shl(kept)
    });
    key[3] |= (len as u64) << 56;
    Some(key)
}

#[inline(always)]
fn slot_of(key: &Key) -> usize {
    let mix = |all: u64, word: &u64| (all.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (key.iter().fold(0, mix) >> (u64::BITS - CACHE_SLOTS.ilog2())) as usize
}

//! Keeps resized pictures for later epochs: in memory while there is room, and then in the cache folder.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, Hash};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use arrow_array::{ArrayRef, BinaryArray, RecordBatch, UInt64Array};
use twox_hash::XxHash64;

use super::geometry::{Rect, Size};
use super::pixels::{Pixels, Sample};
use crate::error::Result;
use crate::memory::PerProcess;
use crate::source::Cache;

/// About what an entry takes beside its pixels.
const ENTRY_BYTES: u64 = 128;

/// A picture after `resize`, or as much of it as a crop can reach.
pub(crate) struct Picture {
    pub(super) pixels: Pixels,
    pub(super) part: Rect,
    pub(super) whole: Size,
}

impl From<Pixels> for Picture {
    fn from(pixels: Pixels) -> Self {
        Self { part: pixels.size.into(), whole: pixels.size, pixels }
    }
}

/// One loader's pictures. It evicts none itself: under a shuffle, any choice of pictures is met equally often.
pub(crate) struct ImageCache {
    room: Arc<AtomicU64>,
    held: PerProcess<Mutex<Held>>,
    cache: Cache,
    /// Set once the folder has refused a write. Pictures that are not kept by then are decoded again.
    is_folder_full: AtomicBool,
}

#[derive(Default)]
struct Held {
    pictures: HashMap<u64, Arc<Picture>>,
    bytes: u64,
    is_full: bool,
    /// The key of each file's picture by the key of its path, so that a kept one is not read again.
    paths: HashMap<u64, u64>,
}

impl ImageCache {
    pub fn new(cache: Cache, room: Arc<AtomicU64>) -> Self {
        Self { room, held: PerProcess::new(), cache, is_folder_full: false.into() }
    }

    /// A key for everything that decides a picture's pixels.
    pub fn key(deciders: &impl Hash) -> u64 {
        BuildHasherDefault::<XxHash64>::default().hash_one(deciders)
    }

    /// Whether another picture would be kept.
    pub fn has_room(&self) -> bool {
        self.folder_has_room() || self.has_memory()
    }

    pub(super) fn has_memory(&self) -> bool {
        self.room.load(Relaxed) > 0 && !self.held().is_full
    }

    pub(super) fn get_from_memory(&self, key: u64) -> Option<Arc<Picture>> {
        self.held().pictures.get(&key).cloned()
    }

    pub fn get(&self, key: u64) -> Option<Arc<Picture>> {
        if let Some(picture) = self.get_from_memory(key) {
            return Some(picture);
        }
        let picture = Arc::new(from_record(&self.cache.get(key)?)?);
        self.hold(key, &picture);
        Some(picture)
    }

    pub fn insert(&self, key: u64, picture: &Arc<Picture>) {
        if !self.hold(key, picture)
            && self.folder_has_room()
            && to_record(picture).and_then(|record| self.cache.put(key, &record)).is_err()
        {
            self.is_folder_full.store(true, Relaxed);
        }
    }

    pub(super) fn is_in_memory(&self, key: u64) -> bool {
        self.held().pictures.contains_key(&key)
    }

    /// Lets go of a picture to make room for another. Says whether it was in memory.
    pub(super) fn release(&self, key: u64) -> bool {
        let mut held = self.held();
        let Some(picture) = held.pictures.remove(&key) else { return false };
        held.bytes -= picture.pixels.bytes.capacity() as u64 + ENTRY_BYTES;
        true
    }

    /// Whether a picture could be found at all, which says whether its key is worth working out.
    pub(super) fn is_in_use(&self) -> bool {
        self.has_folder() || self.room.load(Relaxed) > 0
    }

    pub(super) fn key_of_path(&self, path: u64) -> Option<u64> {
        self.held().paths.get(&path).copied()
    }

    pub(super) fn note_path(&self, path: u64, key: u64) {
        let mut held = self.held();
        if self.folder_has_room() || held.pictures.contains_key(&key) {
            held.paths.insert(path, key);
        }
    }

    fn folder_has_room(&self) -> bool {
        self.has_folder() && !self.is_folder_full.load(Relaxed)
    }

    fn has_folder(&self) -> bool {
        self.cache.folder().is_some()
    }

    /// Says whether the picture is now in memory.
    pub(super) fn hold(&self, key: u64, picture: &Arc<Picture>) -> bool {
        let mut held = self.held();
        if held.pictures.contains_key(&key) {
            return true;
        }
        let bytes = held.bytes + picture.pixels.bytes.capacity() as u64 + ENTRY_BYTES;
        if bytes > self.room.load(Relaxed) {
            held.is_full = true;
            return false;
        }
        held.bytes = bytes;
        held.pictures.insert(key, picture.clone());
        true
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        let held = self.held.get_or_make(|| Ok(Mutex::default())).expect("making it cannot fail");
        held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn to_record(Picture { pixels, part, whole }: &Picture) -> Result<RecordBatch> {
    let numbers = [
        part.top,
        part.left,
        part.size.height,
        part.size.width,
        whole.height,
        whole.width,
        pixels.channels,
        pixels.sample as usize,
    ];
    let numbers = numbers.map(|number| Arc::new(UInt64Array::from(vec![number as u64])) as ArrayRef);
    let bytes: ArrayRef = Arc::new(BinaryArray::from_vec(vec![&pixels.bytes]));
    let names = ["top", "left", "height", "width", "whole height", "whole width", "channels", "sample", "pixels"];
    Ok(RecordBatch::try_from_iter(names.into_iter().zip(numbers.into_iter().chain([bytes])))?)
}

fn from_record(record: &RecordBatch) -> Option<Picture> {
    let (bytes, numbers) = record.columns().split_last()?;
    let number = |column: &ArrayRef| Some(*column.as_primitive_opt::<UInt64Type>()?.values().first()? as usize);
    let numbers: Vec<usize> = numbers.iter().map(number).collect::<Option<_>>()?;
    let [top, left, height, width, whole_height, whole_width, channels, sample] = numbers.try_into().ok()?;
    let (size, bytes) = (Size { height, width }, bytes.as_binary_opt::<i32>()?.iter().next()??);
    let sample = *[Sample::Byte, Sample::Float, Sample::Quantity].get(sample)?;
    Some(Picture {
        pixels: Pixels { bytes: bytes.to_vec(), size, channels, sample },
        part: Rect { top, left, size },
        whole: Size { height: whole_height, width: whole_width },
    })
}

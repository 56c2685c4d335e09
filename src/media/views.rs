//! Decodes one image file to one or more views.
//! The file is read and decoded once, or not at all if the views are cached.

use std::hash::Hash;
use std::sync::Arc;

use super::along::Placement;
use super::cache::{DecodedImage, ImageCache};
use super::codec::{Encoded, Request};
use super::decoder::{ImageDecoder, null_image, with_path};
use super::finished::Finished;
use super::geometry::Viewport;
use super::image::{ColorMode, Crop, Image};
use super::pixels::Pixels;
use crate::decode::{Cell, View};
use crate::error::Result;

/// A view's decoder, and the seed of its random draws.
type SeededView<'a> = (&'a ImageDecoder, u64);

/// Calls `done` with the view, the cell's index and the result, for each of the `chosen` views.
pub(super) fn decode_batch(
    all: &[View<Image>],
    mut chosen: Vec<usize>,
    done: &(dyn Fn(usize, usize, Result<Finished>) + Sync),
) -> Result<()> {
    let open_options = |view: usize| {
        let image = all[view].decoder;
        (&image.root, image.exif, image.mode == ColorMode::Index)
    };
    while let Some(&first) = chosen.first() {
        let group: Vec<usize> = chosen.extract_if(.., |view| open_options(*view) == open_options(first)).collect();
        let will_read = |cell: &Cell| group.iter().any(|&view| all[view].state.key_of_path(cell).is_none());
        all[first].cells.for_each(will_read, |index, cell| {
            let seeded = |&view: &usize| (all[view].state, all[view].cells.as_slice()[index].key());
            for (&view, finished) in group.iter().zip(decode(&Vec::from_iter(group.iter().map(seeded)), cell)) {
                done(view, index, finished);
            }
        })?;
    }
    Ok(())
}

pub(super) fn decode(views: &[SeededView], cell: &Cell) -> Vec<Result<Finished>> {
    let by_path = |&(decoder, key): &SeededView| {
        let decoded = decoder.cache.get(decoder.key_of_path(cell)?)?;
        Some(decoder.crop_and_augment(decoded, key).map_err(|error| with_path(cell, error)))
    };
    let mut all: Vec<_> = views.iter().map(by_path).collect();
    let outcome = match all.iter().all(Option::is_some) {
        true => Ok(()),
        false if cell.is_null() => Err(null_image()),
        false => cell.read().map(|bytes| decode_missing(views, cell, &bytes, &mut all)),
    };
    all.into_iter().map(|finished| outcome.clone().and_then(|()| finished.expect("every view is made"))).collect()
}

/// Decodes each view that is missing from `all`.
fn decode_missing(views: &[SeededView], cell: &Cell, bytes: &[u8], all: &mut [Option<Result<Finished>>]) {
    let is_cached = |decoder: &ImageDecoder| decoder.image.is_resized() && decoder.cache.is_in_use();
    // Keyed by content, so that a changed file or row can never return a stale image.
    let content = views.iter().any(|(decoder, _)| is_cached(decoder)).then(|| ImageCache::key(&bytes));
    let cache_key =
        |decoder: &ImageDecoder| content.filter(|_| is_cached(decoder)).map(|content| decoder.key(&content));
    let mut uncached = Vec::new();
    for (finished, &(decoder, key)) in all.iter_mut().zip(views).filter(|(finished, _)| finished.is_none()) {
        match cache_key(decoder).and_then(|entry| Some((entry, decoder.cache.get(entry)?))) {
            Some((entry, decoded)) => {
                decoder.note_path(cell, entry);
                *finished = Some(decoder.crop_and_augment(decoded, key).map_err(|error| with_path(cell, error)));
            }
            None => uncached.push((finished, decoder, key)),
        }
    }
    let Some((_, first, _)) = uncached.first() else { return };
    let mut encoded = Encoded::open(bytes, &first.image);
    if uncached.iter().all(|(_, decoder, _)| !decoder.image.is_resized() && decoder.image.size.is_some()) {
        encoded = encoded.map(|encoded| encoded.indexed_in(&first.row_starts));
    }
    let plan = |decoder: &ImageDecoder, key| Plan::new(encoded.as_ref().map_err(Clone::clone)?, &decoder.image, key);
    let plans: Vec<_> = uncached.iter().map(|&(_, decoder, key)| plan(decoder, key)).collect();
    let requests = plans.iter().zip(&uncached);
    let requests = requests
        .filter_map(|(plan, (_, decoder, _))| Some(Request { view: plan.as_ref().ok()?.view, image: &decoder.image }));
    let requests: Vec<_> = requests.collect();
    let mut decoded = encoded.iter().flat_map(|encoded| encoded.decode_all(&requests));
    for ((finished, decoder, key), plan) in uncached.into_iter().zip(plans) {
        let made = plan.and_then(|plan| {
            let pixels = decoded.next().expect("each plan has a request")?;
            plan.finish(pixels, (decoder, key), cache_key(decoder), cell)
        });
        *finished = Some(made.map_err(|error| with_path(cell, error)));
    }
}

/// The region that one view decodes: everything a crop can reach if the image is resized, or else just the crop.
struct Plan {
    view: Viewport,
    placement: Placement,
}

impl Plan {
    fn new(encoded: &Encoded, image: &Image, key: u64) -> Result<Self> {
        let original = encoded.size();
        let whole = image.resized(original)?;
        let crop = image.choose_crop(original, whole, key)?;
        let view = match image.is_resized() {
            true => Viewport { part: image.reachable(original, whole), ..Viewport::of(original.into(), whole) },
            false => Viewport::of(crop.part, crop.resized),
        };
        let placement = Placement { original, whole, orientation: encoded.orientation(), crop, warps: Vec::new() };
        Ok(Self { view: view.with(image.resampling()), placement })
    }

    fn finish(
        self,
        pixels: Pixels,
        (decoder, key): SeededView,
        cache_key: Option<u64>,
        cell: &Cell,
    ) -> Result<Finished> {
        if !decoder.image.is_resized() {
            return decoder.augment_crop(Arc::new(pixels.into()), self.view.part, self.placement, key);
        }
        let Placement { original, whole, orientation, .. } = self.placement;
        let decoded = Arc::new(DecodedImage { pixels, part: self.view.part, whole, original, orientation });
        if let Some(entry) = cache_key {
            decoder.cache.insert(entry, &decoded);
            decoder.note_path(cell, entry);
        }
        decoder.crop_and_augment(decoded, key)
    }
}

impl ImageDecoder {
    /// The cache key of the cell's file, if it is cached.
    fn key_of_path(&self, cell: &Cell) -> Option<u64> {
        self.cache.key_of_path(self.path_key(cell).filter(|_| self.image.is_resized())?)
    }

    fn note_path(&self, cell: &Cell, entry: u64) {
        if let Some(path) = self.path_key(cell) {
            self.cache.note_path(path, entry);
        }
    }

    fn path_key(&self, cell: &Cell) -> Option<u64> {
        Some(self.key(&(cell.root.location(), cell.path()?)))
    }

    /// A cache key for `file`, including the options that affect the cached image.
    fn key(&self, file: &impl Hash) -> u64 {
        let Image { mode, size, crop, .. } = &self.image;
        ImageCache::key(&(self.image.cache_options(), mode, (*crop == Crop::Center).then_some(size), file))
    }
}

//! Takes one image file to one or several views of it. The file is read and decoded once, and not at all if they are kept.

use std::hash::Hash;
use std::sync::Arc;

use super::along::Placement;
use super::cache::{ImageCache, Picture};
use super::codec::{Encoded, Request};
use super::decoder::{PictureDecoder, null_image, with_path};
use super::finished::Finished;
use super::geometry::Viewport;
use super::image::{ColorMode, Crop, Image};
use super::pixels::Pixels;
use crate::decode::{Cell, View};
use crate::error::Result;

/// A view's decoder, and the key of its draws.
type Drawn<'a> = (&'a PictureDecoder, u64);

/// Calls `done` with the view, the cell's index and the result, for each of the `chosen` views.
pub(super) fn decode_batch(
    all: &[View<Image>],
    mut chosen: Vec<usize>,
    done: &(dyn Fn(usize, usize, Result<Finished>) + Sync),
) -> Result<()> {
    let opening = |view: usize| {
        let image = all[view].decoder;
        (&image.root, image.exif, image.mode == ColorMode::Index)
    };
    while let Some(&first) = chosen.first() {
        let alike: Vec<usize> = chosen.extract_if(.., |view| opening(*view) == opening(first)).collect();
        let will_read = |cell: &Cell| alike.iter().any(|&view| all[view].state.key_of_path(cell).is_none());
        all[first].cells.for_each(will_read, |index, cell| {
            let drawn = |&view: &usize| (all[view].state, all[view].cells.as_slice()[index].key());
            for (&view, finished) in alike.iter().zip(decode(&Vec::from_iter(alike.iter().map(drawn)), cell)) {
                done(view, index, finished);
            }
        })?;
    }
    Ok(())
}

pub(super) fn decode(views: &[Drawn], cell: &Cell) -> Vec<Result<Finished>> {
    let by_path =
        |&(decoder, key): &Drawn| Some(decoder.of_picture(decoder.kept.get(decoder.key_of_path(cell)?)?, key));
    let mut all: Vec<_> = views.iter().map(by_path).collect();
    let outcome = match all.iter().all(Option::is_some) {
        true => Ok(()),
        false if cell.is_null() => Err(null_image()),
        false => cell.read().map(|bytes| of_bytes(views, cell, &bytes, &mut all)),
    };
    all.into_iter().map(|finished| outcome.clone().and_then(|()| finished.expect("every view is made"))).collect()
}

/// Makes each view that `all` lacks.
fn of_bytes(views: &[Drawn], cell: &Cell, bytes: &[u8], all: &mut [Option<Result<Finished>>]) {
    let keeps = |decoder: &PictureDecoder| decoder.image.is_resized() && decoder.kept.is_in_use();
    // By content, so that no change of a file or a row can bring back a wrong picture.
    let content = views.iter().any(|(decoder, _)| keeps(decoder)).then(|| ImageCache::key(&bytes));
    let kept_as = |decoder: &PictureDecoder| content.filter(|_| keeps(decoder)).map(|content| decoder.key(&content));
    let mut lacking = Vec::new();
    for (finished, &(decoder, key)) in all.iter_mut().zip(views).filter(|(finished, _)| finished.is_none()) {
        match kept_as(decoder).and_then(|kept| Some((kept, decoder.kept.get(kept)?))) {
            Some((kept, picture)) => {
                decoder.note_path(cell, kept);
                *finished = Some(decoder.of_picture(picture, key).map_err(|error| with_path(cell, error)));
            }
            None => lacking.push((finished, decoder, key)),
        }
    }
    let Some((_, first, _)) = lacking.first() else { return };
    let mut encoded = Encoded::open(bytes, &first.image);
    if lacking.iter().all(|(_, decoder, _)| !decoder.image.is_resized() && decoder.image.size.is_some()) {
        encoded = encoded.map(|encoded| encoded.indexed_in(&first.row_starts));
    }
    let plan = |decoder: &PictureDecoder, key| Plan::new(encoded.as_ref().map_err(Clone::clone)?, &decoder.image, key);
    let plans: Vec<_> = lacking.iter().map(|&(_, decoder, key)| plan(decoder, key)).collect();
    let requests = plans.iter().zip(&lacking);
    let requests = requests
        .filter_map(|(plan, (_, decoder, _))| Some(Request { view: plan.as_ref().ok()?.view, image: &decoder.image }));
    let requests: Vec<_> = requests.collect();
    let mut decoded = encoded.iter().flat_map(|encoded| encoded.decode_all(&requests));
    for ((finished, decoder, key), plan) in lacking.into_iter().zip(plans) {
        let made = plan.and_then(|plan| {
            let pixels = decoded.next().expect("each plan has a request")?;
            plan.finish(pixels, (decoder, key), kept_as(decoder), cell)
        });
        *finished = Some(made.map_err(|error| with_path(cell, error)));
    }
}

/// What one view decodes: all that any crop may take of a resized image, and otherwise just its own crop.
struct Plan {
    view: Viewport,
    placement: Placement,
}

impl Plan {
    fn new(encoded: &Encoded, image: &Image, key: u64) -> Result<Self> {
        let original = encoded.size();
        let whole = image.resized(original)?;
        let cut = image.cut(original, whole, key)?;
        let view = match image.is_resized() {
            true => Viewport { part: image.reachable(original, whole), ..Viewport::of(original.into(), whole) },
            false => Viewport::of(cut.part, cut.resized),
        };
        let placement = Placement { original, whole, orientation: encoded.orientation(), cut, warps: Vec::new() };
        Ok(Self { view: view.with(image.resampling()), placement })
    }

    fn finish(self, pixels: Pixels, (decoder, key): Drawn, kept_as: Option<u64>, cell: &Cell) -> Result<Finished> {
        if !decoder.image.is_resized() {
            return decoder.of_cut(Arc::new(pixels.into()), self.view.part, self.placement, key);
        }
        let Placement { original, whole, orientation, .. } = self.placement;
        let picture = Arc::new(Picture { pixels, part: self.view.part, whole, original, orientation });
        if let Some(kept) = kept_as {
            decoder.kept.insert(kept, &picture);
            decoder.note_path(cell, kept);
        }
        decoder.of_picture(picture, key)
    }
}

impl PictureDecoder {
    /// What the picture of the cell's file is kept under, if it is.
    fn key_of_path(&self, cell: &Cell) -> Option<u64> {
        self.kept.key_of_path(self.path_key(cell).filter(|_| self.image.is_resized())?)
    }

    fn note_path(&self, cell: &Cell, kept: u64) {
        if let Some(path) = self.path_key(cell) {
            self.kept.note_path(path, kept);
        }
    }

    fn path_key(&self, cell: &Cell) -> Option<u64> {
        Some(self.key(&(cell.root.place(), cell.path()?)))
    }

    /// With the options that decide what is kept of a picture.
    fn key(&self, picture: &impl Hash) -> u64 {
        let Image { mode, size, crop, .. } = &self.image;
        ImageCache::key(&(self.image.kept_key(), mode, (*crop == Crop::Center).then_some(size), picture))
    }
}

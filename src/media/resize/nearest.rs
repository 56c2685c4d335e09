//! Nearest-neighbour resizing, which introduces no new values.

use super::ResizeSource;
use crate::error::Result;
use crate::media::geometry::Viewport;
use crate::media::pixels::Pixels;

pub(super) fn resize(source: ResizeSource, Viewport { region, size, part, .. }: Viewport) -> Result<Pixels> {
    let ResizeSource { pixels, part: covered, shrink } = source;
    let rows = nearest(region.size.height, size.height).skip(part.top).take(part.size.height);
    let rows = rows.map(|row| (region.top + row) / shrink - covered.top);
    let columns = nearest(region.size.width, size.width).skip(part.left).take(part.size.width);
    let columns: Vec<usize> = columns.map(|column| (region.left + column) / shrink - covered.left).collect();
    let mut to = Pixels::zeros(part.size, pixels.channels, pixels.sample)?;
    match pixels.pixel_bytes() {
        1 => copy::<1>(pixels, rows, &columns, &mut to),
        3 => copy::<3>(pixels, rows, &columns, &mut to),
        4 => copy::<4>(pixels, rows, &columns, &mut to),
        12 => copy::<12>(pixels, rows, &columns, &mut to),
        _ => copy::<16>(pixels, rows, &columns, &mut to),
    }
    Ok(to)
}

/// The source line under the centre of each output line. A running sum breaks ties as Pillow does.
fn nearest(from: usize, to: usize) -> impl Iterator<Item = usize> {
    let step = from as f64 / to as f64;
    std::iter::successors(Some(step / 2.0), move |at| Some(at + step)).map(move |at| (at as usize).min(from - 1))
}

fn copy<const BYTES: usize>(from: &Pixels, rows: impl Iterator<Item = usize>, columns: &[usize], to: &mut Pixels) {
    let pixels = from.bytes.as_chunks::<BYTES>().0;
    for (row, out) in rows.zip(to.bytes.as_chunks_mut::<BYTES>().0.chunks_exact_mut(columns.len())) {
        let row = &pixels[row * from.size.width..][..from.size.width];
        for (pixel, &column) in out.iter_mut().zip(columns) {
            *pixel = row[column];
        }
    }
}

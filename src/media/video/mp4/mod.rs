//! Reads the index of an MP4 or MOV file's video track, and none of its frames.
//!
//! FFmpeg's demuxer only reports a frame's display time with its packet, so it would read the whole file.

mod description;
mod samples;

use std::ops::Range;

use bytes::Bytes;

use self::description::{Description, read_description};
use self::samples::{Defaults, Samples};
use super::track::{Edit, Track};
use crate::decode::boxes::BoxContents;
use crate::error::{Result, bail, error};
use crate::media::geometry::Orientation;
use crate::source::Access;

const MAX_INDEX_BYTES: u64 = 1 << 30;
/// The minimum size of a read, which covers the whole index of a short video.
pub(super) const MIN_READ: u64 = 16 << 10;

/// `head` is the start of the file, which has `size` bytes.
pub(super) fn read_track(access: &Access<'_>, size: u64, head: Bytes) -> Result<Track> {
    let mut file = Mp4File { access, size, next_box: 0, start: 0, buffer: head };
    let Some((_, movie)) = file.next(b"moov")? else {
        bail!(Damaged, "it has no index: it is truncated, or is not an MP4, MOV, MKV, WebM or AVI file")
    };
    let movie = BoxContents(&movie);
    let track = video_track(movie)?;
    let tables = track.get(&[b"mdia", b"minf", b"stbl"])?;
    let Description { setup, size: frame_size, colours } = read_description(tables.get(&[b"stsd"])?)?;
    let mut samples = Samples::new(size);
    samples.add_tables(tables)?;
    let timescale = track.get(&[b"mdia", b"mdhd"])?.after_dates()?;
    let orientation = read_orientation(track.get(&[b"tkhd"])?, movie.get(&[b"mvhd"])?)?;
    let (mut edits, delay) = read_edits(track, movie.get(&[b"mvhd"])?.after_dates()?, timescale)?;
    if let Some(extensions) = movie.find(&[b"mvex"])? {
        let id = track.get(&[b"tkhd"])?.after_dates()?;
        let defaults = extensions.all(b"trex")?.into_iter().map(Defaults::read).collect::<Result<Vec<_>>>()?;
        while let Some((start, fragment)) = file.next(b"moof")? {
            samples.add_fragment(BoxContents(&fragment), start, id, &defaults)?;
        }
        // The edit list was written before the length was known.
        if let Some(last) = edits.last_mut() {
            last.end = i64::MAX;
        }
    }
    let Samples { all: samples, ticks, .. } = samples;
    Ok(Track {
        setup,
        size: frame_size,
        orientation,
        colours,
        timescale: timescale.into(),
        edits,
        delay,
        samples,
        prefix: Vec::new(),
        ticks,
    })
}

fn video_track(movie: BoxContents<'_>) -> Result<BoxContents<'_>> {
    for track in movie.all(b"trak")? {
        if track.get(&[b"mdia", b"hdlr"])?.after(8)?.take(4)? == b"vide" {
            return Ok(track);
        }
    }
    bail!(Damaged, "it has no video track")
}

/// The track's matrix, followed by the movie's.
fn read_orientation(track: BoxContents<'_>, movie: BoxContents<'_>) -> Result<Orientation> {
    // Each header has three times, and then fields of a fixed size.
    let matrix = |mut header: BoxContents<'_>, fixed_bytes: usize| {
        let (bytes, _) = header.version()?;
        let matrix = header.after(3 * bytes + fixed_bytes)?;
        let [a, b, c, d] = [0, 1, 3, 4].map(|at| Result::<_>::Ok(matrix.after(4 * at)?.signed(4)? as f64));
        Result::<_>::Ok([a?, b?, c?, d?])
    };
    let [a, b, c, d] = matrix(track, 24)?;
    let [e, f, g, h] = matrix(movie, 20)?;
    Ok(Orientation::of_matrix([a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h]))
}

/// The ranges of the track that its edit list shows, and the initial delay in seconds.
fn read_edits(track: BoxContents<'_>, movie_timescale: u32, timescale: u32) -> Result<(Vec<Edit>, f64)> {
    let entries = track.edits()?;
    // An edit that starts at -1 only delays the frames after it.
    let delay: f64 = entries.iter().take_while(|(_, start)| *start == -1).map(|(length, _)| *length as f64).sum();
    let seconds = |length: f64| length / f64::from(movie_timescale.max(1));
    let edit = |&(length, start): &(u64, i64)| {
        let ticks = |length: f64| seconds(length) * f64::from(timescale);
        let end = if length == 0 { i64::MAX } else { start.saturating_add(ticks(length as f64).round() as i64) };
        Edit { start, end, slack: ticks(1.0).ceil() as i64 }
    };
    Ok((entries.iter().filter(|(_, start)| *start != -1).map(edit).collect(), seconds(delay)))
}

/// A file's top-level boxes, read by ranges.
struct Mp4File<'a> {
    access: &'a Access<'a>,
    size: u64,
    next_box: u64,
    /// The offset of `buffer` in the file.
    start: u64,
    buffer: Bytes,
}

impl Mp4File<'_> {
    /// Where the next box of this name starts, and its contents.
    fn next(&mut self, wanted: &[u8; 4]) -> Result<Option<(u64, Bytes)>> {
        while let room @ 8.. = self.size.saturating_sub(self.next_box) {
            let start = self.next_box;
            let Ok((name, contents)) = BoxContents(&self.read(start..start + room.min(16))?).header(room) else {
                break;
            };
            self.next_box = start.saturating_add(contents.end);
            if name == *wanted && contents.end > room.min(MAX_INDEX_BYTES) {
                return Err(error!(Damaged, "it is truncated, within its index"));
            } else if name == *wanted {
                return Ok(Some((start, self.read(start + contents.start..start + contents.end)?)));
            }
        }
        Ok(None)
    }

    /// `range` must be within the file.
    fn read(&mut self, range: Range<u64>) -> Result<Bytes> {
        if range.start < self.start || range.end > self.start + self.buffer.len() as u64 {
            self.buffer = self.access.read_range(range.start..range.end.max(range.start + MIN_READ).min(self.size))?;
            self.start = range.start;
        }
        Ok(self.buffer.slice((range.start - self.start) as usize..(range.end - self.start) as usize))
    }
}

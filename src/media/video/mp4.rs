//! Reads the index of an MP4 file's video track, and none of its frames.

use std::ops::Range;

use bytes::Bytes;

use super::boxes::{BoxContents, malformed};
use super::codec::{Setup, VideoCodec};
use super::frame::Colours;
use super::index::{Track, VideoIndex};
use super::samples::{Defaults, Samples};
use crate::error::{Result, bail, error};
use crate::media::geometry::Orientation;
use crate::source::{Access, Blob};

/// The least that is read at once. It holds the whole index of a short video.
const MIN_READ: u64 = 16 << 10;
const MAX_INDEX_BYTES: u64 = 1 << 30;
/// The fields of a video's sample entry, before its boxes.
const VISUAL_ENTRY_BYTES: usize = 78;

pub(super) fn read_index(blob: &dyn Blob) -> Result<VideoIndex> {
    let mut file = Mp4File { access: blob.open()?, size: blob.size(), next_box: 0, start: 0, held: Bytes::new() };
    let Some((_, movie)) = file.next(b"moov")? else {
        bail!(Damaged, "it has no index: it is cut short, or is no MP4 file")
    };
    let movie = BoxContents(&movie);
    let track = video_track(movie)?;
    let tables = track.get(&[b"mdia", b"minf", b"stbl"])?;
    let (setup, colours) = read_setup(tables.get(&[b"stsd"])?)?;
    let mut samples = Samples::default();
    samples.add_tables(tables)?;
    let timescale = after_dates(track.get(&[b"mdia", b"mdhd"])?)?;
    let orientation = read_orientation(track.get(&[b"tkhd"])?, movie.get(&[b"mvhd"])?)?;
    let (mut shown, delay) = shown_times(track, after_dates(movie.get(&[b"mvhd"])?)?, timescale)?;
    if let Some(extensions) = movie.find(&[b"mvex"])? {
        let id = after_dates(track.get(&[b"tkhd"])?)?;
        let defaults = extensions.all(b"trex")?.into_iter().map(Defaults::read).collect::<Result<Vec<_>>>()?;
        while let Some((start, fragment)) = file.next(b"moof")? {
            samples.add_fragment(BoxContents(&fragment), start, id, &defaults)?;
        }
        // The edit list was written before the length was known.
        shown.end = i64::MAX;
    }
    if samples.all.is_empty() || timescale == 0 {
        bail!(Damaged, "it has no frames");
    }
    VideoIndex::new(Track { setup, orientation, colours, timescale, shown, delay }, &samples.all, samples.ticks)
}

fn video_track(movie: BoxContents<'_>) -> Result<BoxContents<'_>> {
    for track in movie.all(b"trak")? {
        if track.get(&[b"mdia", b"hdlr"])?.after(8)?.take(4)? == b"vide" {
            return Ok(track);
        }
    }
    bail!(Value, "it has no video track")
}

/// The number that follows a header's two dates: the ticks in a second, or a track's own number.
fn after_dates(mut header: BoxContents<'_>) -> Result<u32> {
    let (bytes, _) = header.version()?;
    header.after(2 * bytes)?.u32()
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

/// From a `colr` box that has codes, and not a profile. QuickTime's has no range.
fn read_colours(colr: BoxContents<'_>) -> Option<Colours> {
    let (b"nclx" | b"nclc", [_, _, _, _, high, low, rest @ ..]) = colr.0.split_first_chunk()? else { return None };
    let is_full = rest.first().is_some_and(|flags| flags & 0x80 != 0);
    Some(Colours {
        matrix: u16::from_be_bytes([*high, *low]).into(),
        range: if is_full { Colours::FULL_RANGE } else { 0 },
    })
}

fn read_setup(descriptions: BoxContents<'_>) -> Result<(Setup, Option<Colours>)> {
    let (name, entry) = match descriptions.after(8)?.children()?[..] {
        [only] => only,
        [] => return Err(malformed()),
        _ => bail!(Value, "its codec's settings change on the way, which is not read: encode it again"),
    };
    let (codec, record) = match &name {
        b"av01" => (VideoCodec::Av1, b"av1C"),
        b"avc1" | b"avc3" => (VideoCodec::H264, b"avcC"),
        b"hvc1" | b"hev1" => (VideoCodec::Hevc, b"hvcC"),
        _ => bail!(
            Value,
            "its codec is '{}', and only AV1, H.264 and HEVC are read: encode it again",
            name.escape_ascii()
        ),
    };
    let boxes = entry.after(VISUAL_ENTRY_BYTES)?;
    let colours = boxes.all(b"colr")?.into_iter().find_map(read_colours);
    Ok((Setup { codec, extradata: boxes.get(&[record])?.0.to_vec() }, colours))
}

/// The times, in the track's ticks, that its edit list shows, and the seconds that it waits first.
fn shown_times(track: BoxContents<'_>, movie_timescale: u32, timescale: u32) -> Result<(Range<i64>, f64)> {
    let Some(mut list) = track.find(&[b"edts", b"elst"])? else { return Ok((i64::MIN..i64::MAX, 0.0)) };
    let (bytes, _) = list.version()?;
    let edits = list.entries(2 * bytes + 4)?.map(|mut edit| Ok((edit.number(bytes)?, edit.signed(bytes)?)));
    let mut edits = edits.collect::<Result<Vec<_>>>()?;
    // An edit that starts at -1 only delays the first frame.
    let delay: f64 = edits.iter().take_while(|(_, start)| *start == -1).map(|(length, _)| *length as f64).sum();
    edits.retain(|&(_, start)| start != -1);
    let shown = match edits[..] {
        [] => i64::MIN..i64::MAX,
        [(0, start)] => start..i64::MAX,
        [(length, start)] => {
            // The length is rounded to the movie's coarser ticks, and some writers leave out the last frame's own.
            let seconds = (length as f64 + 1.0) / f64::from(movie_timescale);
            start..start.saturating_add((seconds * f64::from(timescale)).ceil() as i64)
        }
        _ => bail!(Value, "its edit list joins several stretches, which is not read: encode it again"),
    };
    Ok((shown, delay / f64::from(movie_timescale.max(1))))
}

/// A file's outermost boxes, read by ranges.
struct Mp4File<'a> {
    access: Access<'a>,
    size: u64,
    next_box: u64,
    /// Where `held` lies in the file.
    start: u64,
    held: Bytes,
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
                return Err(error!(Damaged, "it is cut short, within its index"));
            } else if name == *wanted {
                return Ok(Some((start, self.read(start + contents.start..start + contents.end)?)));
            }
        }
        Ok(None)
    }

    /// `range` lies within the file.
    fn read(&mut self, range: Range<u64>) -> Result<Bytes> {
        if range.start < self.start || range.end > self.start + self.held.len() as u64 {
            self.held = self.access.read_range(range.start..range.end.max(range.start + MIN_READ).min(self.size))?;
            self.start = range.start;
        }
        Ok(self.held.slice((range.start - self.start) as usize..(range.end - self.start) as usize))
    }
}

//! Reads which of an MP4 track's samples should be played, which symphonia does not report.

use super::input::Input;
use super::truncated;
use crate::decode::boxes::BoxContents;
use crate::error::Result;

const MAX_INDEX_BYTES: u64 = 256 << 20;

/// The range to play, in seconds.
#[derive(Default)]
pub(super) struct Edit {
    /// The encoder's delay.
    pub start: f64,
    pub duration: Option<f64>,
    /// By how much the duration may have been rounded.
    pub precision: f64,
    /// Whether the track continues in fragments, so that the index does not have its full length.
    pub is_fragmented: bool,
}

/// The edit of the track `id`, in a file that begins at offset `start`.
pub(super) fn edit(input: &Input, mut start: u64, id: u32, rate: u32) -> Result<Edit> {
    while start < input.size {
        let room = input.size - start;
        let (name, contents) = BoxContents(&input.array::<16>(start)?).header(room)?;
        if contents.end > room || (name == *b"moov" && contents.end > MAX_INDEX_BYTES) {
            break;
        }
        if name == *b"moov" {
            let len = (contents.end - contents.start) as usize;
            return input.peek(start + contents.start, len, |bytes| of_movie(BoxContents(&bytes[..len]), id, rate))?;
        }
        start += contents.end;
    }
    Err(truncated())
}

fn of_movie(movie: BoxContents, id: u32, rate: u32) -> Result<Edit> {
    let is_fragmented = movie.find(&[b"mvex"])?.is_some();
    for track in movie.all(b"trak")? {
        if track.get(&[b"tkhd"])?.after_dates()? != id {
            continue;
        }
        let tick = |header: BoxContents| header.after_dates().map(|ticks| 1.0 / f64::from(ticks.max(1)));
        let precision = tick(movie.get(&[b"mvhd"])?)?;
        let edits: Vec<_> = track.edits()?.into_iter().filter(|(_, start)| *start >= 0).collect();
        let Some(&(length, start)) = edits.first() else { break };
        let duration = (length > 0 && edits.len() == 1 && !is_fragmented).then_some(length as f64 * precision);
        let start = start as f64 * tick(track.get(&[b"mdia", b"mdhd"])?)?;
        return Ok(Edit { start, duration, precision, is_fragmented });
    }
    let tagged = movie.find(&[b"udta"])?.and_then(|tags| of_itunes_tag(tags.0, rate));
    Ok(Edit { is_fragmented, ..tagged.unwrap_or_default() })
}

/// Apple's encoder writes the delay, the padding and the length into a tag, as hexadecimal numbers of samples.
fn of_itunes_tag(tags: &[u8], rate: u32) -> Option<Edit> {
    const NAME: &[u8] = b"iTunSMPB";
    let after_name = BoxContents(&tags[memchr::memmem::find(tags, NAME)? + NAME.len()..]);
    let (_, contents) = after_name.header(after_name.0.len() as u64).ok()?;
    let text = std::str::from_utf8(after_name.0.get(contents.start as usize + 8..contents.end as usize)?).ok()?;
    let seconds = |field: usize| {
        Some(u64::from_str_radix(text.split_whitespace().nth(field)?, 16).ok()? as f64 / f64::from(rate))
    };
    Some(Edit { start: seconds(1)?, duration: seconds(3).filter(|&seconds| seconds > 0.0), ..Edit::default() })
}

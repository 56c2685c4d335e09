//! Reads a track's codec, with its parameters and colours, from the `stsd` box.

use crate::decode::boxes::{BoxContents, malformed};
use crate::error::{Result, bail};
use crate::media::Size;
use crate::media::video::codec::{Setup, VideoCodec, check_frame_size, unsupported_codec};
use crate::media::video::frame::Colours;

/// Offsets in a video's sample entry: of its width and height, and of its child boxes.
const BEFORE_SIZE: usize = 24;
const VISUAL_ENTRY_BYTES: usize = 78;

pub(super) struct Description {
    pub setup: Setup,
    pub size: Size,
    pub colours: Option<Colours>,
}

pub(super) fn read_description(descriptions: BoxContents<'_>) -> Result<Description> {
    let (name, entry) = match descriptions.after(8)?.children()?[..] {
        [only] => only,
        [] => return Err(malformed()),
        _ => bail!(Damaged, "its codec's settings change mid-file, which is not supported: encode it again"),
    };
    let mut sides = entry.after(BEFORE_SIZE)?;
    let size = Size { width: sides.number(2)? as usize, height: sides.number(2)? as usize };
    check_frame_size(size)?;
    let boxes = entry.after(VISUAL_ENTRY_BYTES)?;
    let (codec, record) = match &name {
        b"av01" => (VideoCodec::Av1, boxes.get(&[b"av1C"])?.0),
        b"avc1" | b"avc3" => (VideoCodec::H264, boxes.get(&[b"avcC"])?.0),
        b"hvc1" | b"hev1" => (VideoCodec::Hevc, boxes.get(&[b"hvcC"])?.0),
        b"mp4v" => read_stream_descriptor(boxes.get(&[b"esds"])?.after(4)?)?,
        b"jpeg" => (VideoCodec::Mjpeg, &[][..]),
        b"vp08" => (VideoCodec::Vp8, &[][..]),
        b"vp09" => (VideoCodec::Vp9, &[][..]),
        _ => return Err(unsupported_codec(name.escape_ascii())),
    };
    let colours = boxes.all(b"colr")?.into_iter().find_map(read_colours);
    Ok(Description { setup: Setup { codec, tag: 0, extradata: record.to_vec() }, size, colours })
}

/// The codec that an `esds` box names, and its parameters.
fn read_stream_descriptor(esds: BoxContents<'_>) -> Result<(VideoCodec, &[u8])> {
    const STREAM: u64 = 3;
    const DECODER: u64 = 4;
    const PARAMETERS: u64 = 5;
    let mut stream = descriptor(esds, STREAM)?.after(2)?;
    let flags = stream.number(1)?;
    // The optional fields: another stream's id, a URL, and a clock's id.
    stream.take(if flags & 0x80 != 0 { 2 } else { 0 })?;
    let url_bytes = if flags & 0x40 != 0 { stream.number(1)? as usize } else { 0 };
    stream.take(url_bytes + if flags & 0x20 != 0 { 2 } else { 0 })?;
    let mut decoder = descriptor(stream, DECODER)?;
    match decoder.number(1)? {
        0x20 => Ok((VideoCodec::Mpeg4, descriptor(decoder.after(12)?, PARAMETERS).map_or(&[][..], |record| record.0))),
        0x6c => Ok((VideoCodec::Mjpeg, &[])),
        other => Err(unsupported_codec(format_args!("mp4v.{other:02x}"))),
    }
}

/// The contents of the descriptor at the start of `bytes`. Its length is a varint of 7 bits per byte.
fn descriptor(mut bytes: BoxContents<'_>, tag: u64) -> Result<BoxContents<'_>> {
    if bytes.number(1)? != tag {
        return Err(malformed());
    }
    let mut length = 0;
    for _ in 0..4 {
        let byte = bytes.number(1)? as usize;
        length = length << 7 | byte & 0x7f;
        if byte < 0x80 {
            break;
        }
    }
    bytes.take(length).map(BoxContents)
}

/// From a `colr` box that has codes instead of an ICC profile. QuickTime's variant has no range.
fn read_colours(colr: BoxContents<'_>) -> Option<Colours> {
    let (b"nclx" | b"nclc", [_, _, _, _, high, low, rest @ ..]) = colr.0.split_first_chunk()? else { return None };
    let is_full = rest.first().is_some_and(|flags| flags & 0x80 != 0);
    Some(Colours {
        matrix: u16::from_be_bytes([*high, *low]).into(),
        range: if is_full { Colours::FULL_RANGE } else { 0 },
    })
}

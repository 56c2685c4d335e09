//! Reads the orientation from an image's metadata.

use std::ops::Range;

use crate::media::geometry::Orientation;

const ORIENTATION_TAG: usize = 274;
const BIG_TIFF_VERSION: usize = 43;

/// The orientation in an EXIF block, or else in an XMP block.
pub(super) fn orientation(exif: Option<&[u8]>, xmp: Option<&[u8]>) -> Orientation {
    // Some writers of other formats keep the prefix that the block has in a JPEG.
    let tiff = exif.map(|exif| exif.strip_prefix(b"Exif\0\0").unwrap_or(exif));
    Orientation::of_exif(
        tiff.and_then(|tiff| tiff_entry(tiff, ORIENTATION_TAG)?.1.try_into().ok())
            .or_else(|| in_xmp(xmp?))
            .unwrap_or(1),
    )
}

/// The byte range and the value of a tag with a single number. Writers use every integer type.
pub(super) fn tiff_entry(tiff: &[u8], tag: usize) -> Option<(Range<usize>, usize)> {
    let number = |at: usize, width: usize| {
        let bytes = tiff.get(at..)?.get(..width)?.iter();
        let append = |all: usize, byte: &u8| all << 8 | usize::from(*byte);
        match tiff.first_chunk()? {
            b"II" => Some(bytes.rfold(0, append)),
            b"MM" => Some(bytes.fold(0, append)),
            _ => None,
        }
    };
    let (offset_bytes, count_bytes) = if number(2, 2)? == BIG_TIFF_VERSION { (8, 8) } else { (4, 2) };
    let directory = number(offset_bytes, offset_bytes)?;
    let count = number(directory, count_bytes)?;
    // An entry has a tag and a type of two bytes each, then a length and a value that are as wide as an offset.
    let mut entries = (directory + count_bytes..tiff.len()).step_by(4 + 2 * offset_bytes).take(count);
    let entry = entries.find(|&entry| number(entry, 2) == Some(tag))?;
    let width = match number(entry + 2, 2)? {
        1 | 6 => 1,
        3 | 8 => 2,
        4 | 9 => 4,
        16 | 17 if offset_bytes == 8 => 8,
        _ => return None,
    };
    let value = entry + 4 + offset_bytes;
    Some((value..value + width, number(value, width)?))
}

/// The orientation is either an XML attribute or an element.
fn in_xmp(xmp: &[u8]) -> Option<u8> {
    const NAME: &[u8] = b"tiff:Orientation";
    match xmp[memchr::memmem::find(xmp, NAME)? + NAME.len()..] {
        [b'=', b'"' | b'\'', digit, ..] | [b'>', digit, ..] => digit.checked_sub(b'0'),
        _ => None,
    }
}

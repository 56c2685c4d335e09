//! Reads the orientation from an image's metadata.

use std::ops::Range;

use crate::media::geometry::Orientation;

const ORIENTATION_TAG: u32 = 274;
const ENTRY_BYTES: usize = 12;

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
pub(super) fn tiff_entry(tiff: &[u8], tag: u32) -> Option<(Range<usize>, u32)> {
    let number = |at: usize, width: usize| {
        let bytes = tiff.get(at..)?.get(..width)?.iter();
        let append = |all: u32, byte: &u8| all << 8 | u32::from(*byte);
        match tiff.first_chunk()? {
            b"II" => Some(bytes.rfold(0, append)),
            b"MM" => Some(bytes.fold(0, append)),
            _ => None,
        }
    };
    let directory = number(4, 4)? as usize;
    let mut entries = (directory + 2..).step_by(ENTRY_BYTES).take(number(directory, 2)? as usize);
    let entry = entries.find(|&entry| number(entry, 2) == Some(tag))?;
    let width = match number(entry + 2, 2)? {
        1 | 6 => 1,
        3 | 8 => 2,
        4 | 9 => 4,
        _ => return None,
    };
    Some((entry + 8..entry + 8 + width, number(entry + 8, width)?))
}

/// The orientation is either an XML attribute or an element.
fn in_xmp(xmp: &[u8]) -> Option<u8> {
    const NAME: &[u8] = b"tiff:Orientation";
    match xmp[memchr::memmem::find(xmp, NAME)? + NAME.len()..] {
        [b'=', b'"' | b'\'', digit, ..] | [b'>', digit, ..] => digit.checked_sub(b'0'),
        _ => None,
    }
}

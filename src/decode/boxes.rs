//! Parses the boxes that an MP4 file is made of.

use std::ops::Range;

use crate::error::{Error, Result, error};

pub(crate) type Name = [u8; 4];

pub(crate) fn malformed() -> Error {
    error!(Damaged, "its index is truncated or damaged")
}

/// A cursor over bytes, which reads big-endian numbers or boxes.
#[derive(Clone, Copy)]
pub(crate) struct BoxContents<'a>(pub &'a [u8]);

impl<'a> BoxContents<'a> {
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.0.split_off(..len).ok_or_else(malformed)
    }

    pub fn after(mut self, len: usize) -> Result<Self> {
        self.take(len)?;
        Ok(self)
    }

    pub fn number(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.take(bytes)?.iter().fold(0, |all, &byte| all << 8 | u64::from(byte)))
    }

    pub fn u32(&mut self) -> Result<u32> {
        Ok(self.number(4)? as u32)
    }

    pub fn signed(&mut self, bytes: usize) -> Result<i64> {
        let unused = 64 - 8 * bytes;
        Ok((self.number(bytes)? << unused).cast_signed() >> unused)
    }

    /// Reads the version that many boxes start with. Returns the size of a time field in that version, and the flags.
    pub fn version(&mut self) -> Result<(usize, u32)> {
        let both = self.u32()?;
        Ok((if both >> 24 == 1 { 8 } else { 4 }, both & 0xff_ffff))
    }

    /// The number that follows a header's two dates: the timescale, or a track's id.
    pub fn after_dates(mut self) -> Result<u32> {
        let (bytes, _) = self.version()?;
        self.after(2 * bytes)?.u32()
    }

    /// A track's edits: each one's length in movie ticks, and its start in track ticks. A pause starts at -1.
    pub fn edits(self) -> Result<Vec<(u64, i64)>> {
        let Some(mut list) = self.find(&[b"edts", b"elst"])? else { return Ok(Vec::new()) };
        let (bytes, _) = list.version()?;
        list.entries(2 * bytes + 4)?.map(|mut edit| Ok((edit.number(bytes)?, edit.signed(bytes)?))).collect()
    }

    /// Reads a count, and returns that many entries of `width` bytes.
    pub fn entries(&mut self, width: usize) -> Result<impl ExactSizeIterator<Item = Self> + use<'a>> {
        let count = self.u32()? as usize;
        Ok(self.take(count.saturating_mul(width))?.chunks_exact(width).map(Self))
    }

    /// Reads a box's header. Returns its name and the range of its contents.
    /// `room` is the number of bytes from its start on.
    pub fn header(mut self, room: u64) -> Result<(Name, Range<u64>)> {
        let size = self.u32()?;
        let name = self.u32()?.to_be_bytes();
        let contents = match size {
            0 => 8..room,
            1 => 16..self.number(8)?,
            size => 8..size.into(),
        };
        if contents.start <= contents.end { Ok((name, contents)) } else { Err(malformed()) }
    }

    /// The child boxes. Some writers end the list with a few zero bytes.
    pub fn children(mut self) -> Result<Vec<(Name, Self)>> {
        let mut children = Vec::new();
        while self.0.len() >= 8 {
            let (name, contents) = self.header(self.0.len() as u64)?;
            children.push((name, Self(self.take(contents.end as usize)?).after(contents.start as usize)?));
        }
        Ok(children)
    }

    pub fn all(self, name: &Name) -> Result<Vec<Self>> {
        Ok(self.children()?.into_iter().filter(|(found, _)| found == name).map(|(_, child)| child).collect())
    }

    /// The first box at a path of names, if there is one.
    pub fn find(self, path: &[&Name]) -> Result<Option<Self>> {
        let Some((name, rest)) = path.split_first() else { return Ok(Some(self)) };
        self.all(name)?.first().map_or(Ok(None), |child| child.find(rest))
    }

    pub fn get(self, path: &[&Name]) -> Result<Self> {
        self.find(path)?.ok_or_else(malformed)
    }
}

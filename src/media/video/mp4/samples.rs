//! Lists a track's frames from its tables, and from the fragments that may follow them.

use crate::decode::boxes::{BoxContents, Name, malformed};
use crate::error::Result;
use crate::media::video::track::{TrackSample, check_frame_count};

/// The frames that have been listed so far, in decoding order.
pub(super) struct Samples {
    pub all: Vec<TrackSample>,
    /// The decoding time of the next frame, in ticks.
    clock: i64,
    /// The sum of their durations.
    pub ticks: u64,
    /// How many more samples, of any track, could fit in the file at one byte each.
    room: u64,
}

/// The default values for a fragment's frames.
#[derive(Clone, Copy)]
pub(super) struct Defaults {
    track: u32,
    duration: u32,
    size: u32,
    flags: u32,
}

impl Defaults {
    /// From a `trex` box.
    pub fn read(extension: BoxContents<'_>) -> Result<Self> {
        let mut fields = extension.after(12)?;
        let track = extension.after(4)?.u32()?;
        Ok(Self { track, duration: fields.u32()?, size: fields.u32()?, flags: fields.u32()? })
    }
}

impl Samples {
    pub fn new(file_bytes: u64) -> Self {
        Self { all: Vec::new(), clock: 0, ticks: 0, room: file_bytes }
    }

    /// Adds the frames of an `stbl` box.
    pub fn add_tables(&mut self, tables: BoxContents<'_>) -> Result<()> {
        let table = |name: &Name| tables.find(&[name])?.map(|table| table.after(4)).transpose();
        let required = |name: &Name| table(name)?.ok_or_else(malformed);
        let sizes = self.read_sizes(required(b"stsz")?)?;
        let chunks = match table(b"co64")? {
            Some(mut wide) => wide.entries(8)?.map(|mut entry| entry.number(8)).collect::<Result<Vec<_>>>()?,
            None => required(b"stco")?.entries(4)?.map(|mut entry| entry.number(4)).collect::<Result<_>>()?,
        };
        let offsets = sample_offsets(&sizes, &chunks, required(b"stsc")?)?;
        let mut durations = read_runs(required(b"stts")?)?;
        let mut delays = table(b"ctts")?.map(read_runs).transpose()?;
        let keys = table(b"stss")?;
        for (offset, size) in offsets.into_iter().zip(sizes) {
            let duration = durations.next().ok_or_else(malformed)?;
            let delay = delays.as_mut().map_or(Some(0), Iterator::next).ok_or_else(malformed)?;
            self.push(offset, size, duration, delay, keys.is_none())?;
        }
        for mut entry in keys.map(|mut keys| keys.entries(4)).transpose()?.into_iter().flatten() {
            self.all.get_mut((entry.u32()? as usize).wrapping_sub(1)).ok_or_else(malformed)?.is_key = true;
        }
        Ok(())
    }

    /// Adds the frames of the track `track` in a `moof` box, which starts at offset `start` in the file.
    pub fn add_fragment(
        &mut self,
        fragment: BoxContents<'_>,
        start: u64,
        track: u32,
        defaults: &[Defaults],
    ) -> Result<()> {
        const BASE_IS_FRAGMENT: u32 = 0x2_0000;
        // A track fragment with no offset starts where the previous one ends, even if that is of another track.
        let mut offset = start;
        for part in fragment.all(b"traf")? {
            let mut header = part.get(&[b"tfhd"])?;
            let (_, present) = header.version()?;
            let id = header.u32()?;
            let defaults = *defaults.iter().find(|defaults| defaults.track == id).ok_or_else(malformed)?;
            let implied = if present & BASE_IS_FRAGMENT != 0 { start } else { offset };
            let base = if present & 0x1 != 0 { header.number(8)? } else { implied };
            let mut field = |flag, default| if present & flag != 0 { header.u32() } else { Ok(default) };
            let _description = field(0x2, 0)?;
            let duration = field(0x8, defaults.duration)?;
            let size = field(0x10, defaults.size)?;
            let defaults = Defaults { track: id, duration, size, flags: field(0x20, defaults.flags)? };
            if let Some(mut time) = part.find(&[b"tfdt"])?.filter(|_| id == track) {
                let (bytes, _) = time.version()?;
                self.clock = time.number(bytes)?.cast_signed();
            }
            offset = base;
            for run in part.all(b"trun")? {
                offset = self.add_run(run, base, offset, defaults, id == track)?;
            }
        }
        Ok(())
    }

    /// Adds the frames of a `trun` box, which start at `offset` unless the box has its own. Returns their end offset.
    fn add_run(
        &mut self,
        mut run: BoxContents<'_>,
        base: u64,
        mut offset: u64,
        defaults: Defaults,
        is_video: bool,
    ) -> Result<u64> {
        const NOT_A_KEY: u32 = 1 << 16;
        let (_, present) = run.version()?;
        let count = run.u32()?;
        self.make_room(count)?;
        if present & 0x1 != 0 {
            offset = base.wrapping_add_signed(run.signed(4)?);
        }
        let mut field = |flag, default| if present & flag != 0 { run.u32() } else { Ok(default) };
        let first_flags = field(0x4, defaults.flags)?;
        for at in 0..count {
            let duration = field(0x100, defaults.duration)?;
            let size = field(0x200, defaults.size)?;
            let flags = field(0x400, if at == 0 { first_flags } else { defaults.flags })?;
            let delay = field(0x800, 0)?;
            if is_video {
                self.push(offset, size, duration, delay, flags & NOT_A_KEY == 0)?;
            }
            offset = offset.saturating_add(size.into());
        }
        Ok(offset)
    }

    /// `delay` is the signed time from decoding to display.
    fn push(&mut self, offset: u64, size: u32, duration: u32, delay: u32, is_key: bool) -> Result<()> {
        check_frame_count(self.all.len() + 1)?;
        self.all.push(TrackSample {
            offset,
            size,
            time: self.clock.saturating_add(delay.cast_signed().into()),
            is_key,
            is_shown: true,
        });
        self.clock = self.clock.saturating_add(duration.into());
        self.ticks += u64::from(duration);
        Ok(())
    }

    /// Rejects an impossible sample count before anything is allocated for it.
    fn make_room(&mut self, count: u32) -> Result<()> {
        self.room = self.room.checked_sub(count.into()).ok_or_else(malformed)?;
        check_frame_count(count as usize)
    }

    fn read_sizes(&mut self, mut table: BoxContents<'_>) -> Result<Vec<u32>> {
        match table.u32()? {
            0 => table.entries(4)?.map(|mut entry| entry.u32()).collect(),
            size => {
                let count = table.u32()?;
                self.make_room(count).map(|()| vec![size; count as usize])
            }
        }
    }
}

/// The values of a table whose entries are a count and a value.
fn read_runs(mut table: BoxContents<'_>) -> Result<impl Iterator<Item = u32> + use<>> {
    let runs = table.entries(8)?.map(|mut entry| Ok((entry.u32()?, entry.u32()?))).collect::<Result<Vec<_>>>()?;
    Ok(runs.into_iter().flat_map(|(count, value)| std::iter::repeat_n(value, count as usize)))
}

/// Each frame's offset. An entry of `counts` has a first chunk, counted from 1, and the frames per chunk from there on.
fn sample_offsets(sizes: &[u32], chunks: &[u64], mut counts: BoxContents<'_>) -> Result<Vec<u64>> {
    let counts = counts.entries(12)?.map(|mut entry| Ok((entry.u32()?, entry.u32()?))).collect::<Result<Vec<_>>>()?;
    let mut counts = counts.into_iter().peekable();
    let mut count = 0;
    let mut offsets = Vec::with_capacity(sizes.len());
    for (chunk, &start) in (1..).zip(chunks) {
        while let Some((_, next)) = counts.next_if(|&(first, _)| first <= chunk) {
            count = next as usize;
        }
        let mut offset = start;
        for &size in sizes[offsets.len()..].iter().take(count) {
            offsets.push(offset);
            offset = offset.saturating_add(size.into());
        }
    }
    if offsets.len() == sizes.len() { Ok(offsets) } else { Err(malformed()) }
}

//! Parses the frame headers of an MPEG-4 Part 2 packet.
//!
//! AVI has no display times, so DivX and Xvid pack a B-frame into the previous packet, and leave an empty frame
//! in its place. Splitting the packets gives each frame its own packet again.

use std::ops::Range;

use memchr::memmem;

use super::nal::START_CODE;

const GROUP: u8 = 0xb3;
const FRAME: u8 = 0xb6;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FrameKind {
    Key,
    Predicted,
    /// A B-frame, which is shown before the preceding reference frame.
    Bidirectional,
    /// A placeholder with no image.
    Empty,
}

/// The offset of each start code, and the byte after it.
fn start_codes(bytes: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    memmem::find_iter(bytes, &START_CODE).filter_map(|at| Some((at, *bytes.get(at + START_CODE.len())?)))
}

/// The parameters with which a packet starts. Most have none.
pub(super) fn headers(packet: &[u8]) -> &[u8] {
    let end = start_codes(packet).find(|(_, code)| matches!(*code, GROUP | FRAME));
    &packet[..end.map_or(0, |(at, _)| at)]
}

/// The frames of a packet, of which the first has its headers. `time_bits` is the stream's [`time_bits`].
pub(super) fn frames(packet: &[u8], time_bits: Option<usize>) -> Vec<(Range<usize>, FrameKind)> {
    let starts: Vec<usize> = start_codes(packet).filter(|(_, code)| *code == FRAME).map(|(at, _)| at).collect();
    let frame = |(number, &start): (usize, &usize)| {
        let end = starts.get(number + 1).copied().unwrap_or(packet.len());
        (if number == 0 { 0 } else { start }..end, kind_of(&packet[start + 4..], time_bits))
    };
    starts.iter().enumerate().map(frame).collect()
}

fn kind_of(header: &[u8], time_bits: Option<usize>) -> FrameKind {
    let mut bits = Bits { bytes: header, at: 0 };
    let coding = bits.take(2);
    // The whole seconds, as a run of ones.
    while bits.take(1) == 1 {}
    let is_coded = time_bits.is_none_or(|time_bits| bits.after(1 + time_bits + 1).take(1) == 1);
    match coding {
        _ if !is_coded => FrameKind::Empty,
        0 => FrameKind::Key,
        2 => FrameKind::Bidirectional,
        _ => FrameKind::Predicted,
    }
}

/// The width of the time in a frame's header, if `headers` has the header of a video object layer.
pub(super) fn time_bits(headers: &[u8]) -> Option<usize> {
    const OWN_ASPECT: u32 = 15;
    const GRAY_SHAPE: u32 = 3;
    let (start, _) = start_codes(headers).find(|(_, code)| code >> 4 == 2)?;
    let mut bits = Bits { bytes: &headers[start + 4..], at: 9 };
    let version = if bits.take(1) == 1 { bits.take(7) >> 3 } else { 1 };
    if bits.take(4) == OWN_ASPECT {
        bits.after(16);
    }
    // The control parameters, which may include buffer parameters.
    if bits.take(1) == 1 && bits.after(3).take(1) == 1 {
        bits.after(79);
    }
    if bits.take(2) == GRAY_SHAPE && version != 1 {
        bits.after(4);
    }
    let ticks = bits.after(1).take(16).checked_sub(1)?;
    Some(ticks.max(1).ilog2() as usize + 1)
}

/// A bit reader that returns zeros past the end.
struct Bits<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Bits<'_> {
    fn after(&mut self, count: usize) -> &mut Self {
        self.at += count;
        self
    }

    fn take(&mut self, count: usize) -> u32 {
        let bit = |at: usize| self.bytes.get(at / 8).map_or(0, |byte| u32::from(byte >> (7 - at % 8) & 1));
        let value = (self.at..self.at + count).fold(0, |all, at| all << 1 | bit(at));
        self.at += count;
        value
    }
}

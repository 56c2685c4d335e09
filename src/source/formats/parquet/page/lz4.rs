//! LZ4, which can only be decoded a whole page at a time.

use std::io::Read;

use crate::error::Result;
use crate::memory::Block;
use crate::source::formats::parquet::errors::damaged;

/// The highest possible compression ratio of an LZ4 block.
const MAX_RATIO: usize = 255;

/// Decodes exactly `size` bytes. Under the `legacy` codec, writers have used three framings.
pub fn decompress(input: &[u8], size: usize, legacy: bool) -> Result<Block> {
    if size / MAX_RATIO <= input.len() {
        let mut out = Block::recycled(size)?;
        let framed = |out: &mut [u8]| lz4_flex::frame::FrameDecoder::new(input).read_exact(out).is_ok();
        if legacy && (hadoop(input, &mut out).is_some() || framed(&mut out)) || raw(input, &mut out) == Some(size) {
            return Ok(out);
        }
    }
    Err(damaged("a page is not valid LZ4"))
}

fn raw(input: &[u8], out: &mut [u8]) -> Option<usize> {
    lz4_flex::block::decompress_into(input, out).ok()
}

/// Each frame is its decoded length, and then one or more blocks, each after its own length.
fn hadoop(mut input: &[u8], mut out: &mut [u8]) -> Option<()> {
    let length = |input: &mut &[u8]| Some(u32::from_be_bytes(input.split_off(..4)?.try_into().ok()?) as usize);
    while !out.is_empty() {
        let mut frame = out.split_off_mut(..length(&mut input)?)?;
        while !frame.is_empty() {
            let block = length(&mut input).and_then(|len| input.split_off(..len))?;
            let written = raw(block, frame)?;
            frame = &mut frame[written..];
        }
    }
    input.is_empty().then_some(())
}

//! Decodes any bytes as audio. The first byte chooses the crop and the channels.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sheaf::{Audio, AudioCrop};
use sheaf_fuzz::{check_epochs, decoding, set_up};

const PAGE_HEADER_BYTES: usize = 27;

fn ogg_checksum(page: &[u8]) -> u32 {
    let shift = |sum: u32, _| if sum >> 31 == 1 { sum << 1 ^ 0x04c1_1db7 } else { sum << 1 };
    page.iter().fold(0, |sum, &byte| (0..8).fold(sum ^ u32::from(byte) << 24, shift))
}

/// Gives each Ogg page its right checksum, without which no change to one would be read.
fn correct_checksums(mut file: &mut [u8]) -> Option<()> {
    while file.starts_with(b"OggS") {
        let count = usize::from(*file.get(PAGE_HEADER_BYTES - 1)?);
        let body: usize = file[PAGE_HEADER_BYTES..].get(..count)?.iter().copied().map(usize::from).sum();
        let page = file.split_off_mut(..PAGE_HEADER_BYTES + count + body)?;
        page[22..26].fill(0);
        let sum = ogg_checksum(page);
        page[22..26].copy_from_slice(&sum.to_le_bytes());
    }
    Some(())
}

fuzz_target!(init: set_up(), |bytes: &[u8]| {
    let Some((&choice, file)) = bytes.split_first() else { return };
    let mut file = file.to_vec();
    correct_checksums(&mut file);
    let short = Audio::new(8000).seconds(0.05);
    let builder = match choice % 4 {
        0 => decoding(&file, Audio::new(8000).seconds(0.5)),
        1 => decoding(&file, short.crop(AudioCrop::Random)).seed(choice.into()),
        2 => decoding(&file, short.crop(AudioCrop::Center).mono(false)),
        // Buckets take the length from the header alone.
        _ => decoding(&file, Audio::new(8000)).bucket("x").max_tokens(8000),
    };
    check_epochs(builder, 1);
});

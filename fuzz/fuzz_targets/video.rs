//! Takes clips from any bytes as a video.

#![no_main]

use libfuzzer_sys::fuzz_target;
use sheaf::{Dataset, Image, Loader, Result};
use sheaf_fuzz::{abort_on_own_panics, assert_no_bug};

fn take_clip(folder: &std::path::Path, image: Image) -> Result<()> {
    let data = Dataset::open(folder.join("videos.csv"))?;
    let loader = Loader::builder(&data).batch_size(1).decode("video", image).build()?;
    loader.iter()?.try_for_each(|batch| batch.map(drop))
}

fuzz_target!(init: abort_on_own_panics(), |bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("videos.csv"), "id,video\n0,a.mp4\n").unwrap();
    std::fs::write(folder.path().join("a.mp4"), bytes).unwrap();
    let clip = Image::new().resize_to(8, 8).frames(4);
    assert_no_bug(take_clip(folder.path(), clip.clone().every(2)));
    assert_no_bug(take_clip(folder.path(), clip));
});

//! Decodes images and videos to pixels. It does not depend on datasets or batches.
//!
//! ```text
//! cell ─▶ codec ─▶ resize ─▶ cache ─▶ crop ─▶ augment ─▶ slot
//!         only what the      for later        only if any   flips, normalises and
//!         crop will need     epochs           is drawn      transposes in one pass
//! ```

mod along;
mod augment;
mod cache;
mod checks;
mod clips;
mod codec;
mod crop;
mod decoder;
mod finished;
mod geometry;
mod image;
mod pixels;
mod resize;
mod slot;
mod video;
mod views;

pub use along::Along;
pub use augment::Policy;
pub(crate) use cache::{DecodedImage, ImageCache};
pub(crate) use codec::Encoded;
#[cfg(feature = "cli")]
pub(crate) use codec::other_format;
pub(crate) use geometry::Size;
pub use image::{Channels, ColorMode, Crop, Filter, Image};
pub(crate) use pixels::Pixels;
#[cfg(feature = "audio")]
pub(crate) use video::FfmpegAudioDecoder;
pub(crate) use video::{DepthScale, FrameTimes};
pub use video::{find_ffmpeg_in, try_find_ffmpeg_in};

//! What a loader needs beside its usual parts when it decodes pictures.

#[cfg(feature = "media")]
use std::sync::Arc;

use crate::memory::Threads;
#[cfg(feature = "media")]
use crate::{
    column::ColumnPath,
    dataset::Dataset,
    error::Result,
    layout::Options,
    media::{Decoder, Image, Kept},
};

pub(super) struct Decoding {
    /// Batches of remote pictures are made on these, so that no thread that decodes waits for the network.
    pub waiters: Option<Threads>,
    #[cfg(feature = "media")]
    pub kept: Arc<Kept>,
}

#[cfg(feature = "media")]
impl Decoding {
    /// The batches whose pictures may be on their way at once.
    const WAITERS: usize = 8;

    /// Gives the options a decoder for each of `images`. With none, a loader has no decoding.
    pub fn new(
        mut options: Options,
        images: Vec<(ColumnPath, Image)>,
        data: &Dataset,
        threads: &Arc<Threads>,
    ) -> Result<(Options, Option<Self>)> {
        if images.is_empty() {
            return Ok((options, None));
        }
        let kept = Arc::new(Kept::new(data.cache()));
        for (path, image) in images {
            let root = data.home().root(image.root.as_deref());
            let decoder = root.and_then(|root| Decoder::new(image, root, kept.clone(), threads.clone()));
            options.decode.push((path.clone(), Arc::new(decoder.map_err(|error| error.in_column(path))?)));
        }
        let is_remote = options.decode.iter().any(|(_, decoder)| decoder.is_remote());
        Ok((options, Some(Self { waiters: is_remote.then(|| Threads::new(Some(Self::WAITERS))), kept })))
    }
}

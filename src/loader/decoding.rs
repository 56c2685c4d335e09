//! What a loader needs beside its usual parts when it decodes pictures.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::column::ColumnPath;
use crate::dataset::Dataset;
use crate::error::{Result, error};
use crate::layout::Layout;
use crate::media::{Image, KeptPictures, PictureDecoder};
use crate::memory::Threads;
use crate::source::{Home, Table};

/// The batches whose pictures may be on their way at once.
const WAITERS: usize = 8;

pub(super) struct Decoding {
    /// Batches of remote pictures are made on these, so that no thread that decodes waits for the network.
    pub waiters: Option<Threads>,
    kept: Arc<KeptPictures>,
    /// The folder of each of [`homes`].
    folders: Vec<Option<String>>,
}

/// A decoder for each of `images`. They share one store of kept pictures.
pub(super) fn decoders(
    images: Vec<(ColumnPath, Image)>,
    data: &Dataset,
    threads: &Arc<Threads>,
) -> Result<Vec<(ColumnPath, Arc<PictureDecoder>)>> {
    if images.is_empty() {
        return Ok(Vec::new());
    }
    let (kept, homes) = (Arc::new(KeptPictures::new(data.cache())), homes(data));
    let decoder = |image: Image| {
        let roots = match image.root.as_deref() {
            Some(root) => vec![data.home().root(Some(root))?; homes.len()],
            None => homes.iter().map(|home| home.root(None)).collect::<Result<_>>()?,
        };
        PictureDecoder::new(image, roots, kept.clone(), threads.clone()).map(Arc::new)
    };
    let mut decoders = Vec::new();
    for (path, image) in images {
        let made = decoder(image).map_err(|error| error.in_column(&path))?;
        decoders.push((path, made));
    }
    Ok(decoders)
}

/// The homes of the dataset's sources, each once. Where there are several, the last is for rows from no file.
fn homes(data: &Dataset) -> Vec<Home> {
    let mut homes: Vec<Home> = Vec::new();
    for home in data.homes().into_iter().filter(|home| home.folder.is_some()) {
        if homes.iter().all(|other| other.folder != home.folder) {
            homes.push(home.clone());
        }
    }
    if homes.len() != 1 {
        homes.push(Home::default());
    }
    homes
}

impl Decoding {
    /// None if the layout decodes nothing.
    pub fn of(layout: &Layout, data: &Dataset) -> Option<Self> {
        let all: Vec<_> = layout.columns.iter().filter_map(|column| column.pictures.as_ref()).collect();
        let kept = all.first()?.decoder.kept.clone();
        let is_remote = all.iter().any(|pictures| pictures.path.is_some() && pictures.decoder.is_remote());
        Some(Self {
            waiters: is_remote.then(|| Threads::new(Some(WAITERS))),
            kept,
            folders: homes(data).into_iter().map(|home| home.folder).collect(),
        })
    }

    /// The memory for kept pictures.
    pub fn set_room(&self, bytes: u64) {
        self.kept.set_room(bytes);
    }

    /// For each of the table's `rows`, which home holds its file. Empty if there is only one.
    pub fn homes_of(&self, table: &dyn Table, rows: impl Iterator<Item = u64>) -> Vec<usize> {
        let home_of = |row| {
            let located = table.locate(row, error!(Value, ""));
            let file = located.file()?;
            let file = if file.contains("://") { PathBuf::from(file) } else { std::path::absolute(file).ok()? };
            let folders = self.folders.iter().enumerate().filter_map(|(home, folder)| Some((home, folder.as_ref()?)));
            let holding = folders.filter(|(_, folder)| file.starts_with(Path::new(folder)));
            holding.max_by_key(|(_, folder)| folder.len()).map(|(home, _)| home)
        };
        match self.folders.len() {
            1 => Vec::new(),
            count => rows.map(|row| home_of(row).unwrap_or(count - 1)).collect(),
        }
    }
}

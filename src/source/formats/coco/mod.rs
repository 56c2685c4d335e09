//! COCO's annotation files, as a row for each image with its objects or captions.
//!
//! ```text
//! stream ─────────▶ annotations ────────▶ table ───────────▶ masks
//! one JSON value    the file's lists,     Arrow arrays,      draws the objects
//! at a time         in compact form       grouped by image   when rows are read
//! ```

mod annotations;
mod folder;
mod masks;
mod segmentation;
mod stream;
mod table;

use std::sync::Arc;

use self::annotations::Annotations;
use super::context::{Contents, OpenContext};
use super::fragment::Fragment;
use super::wrong_type;
use crate::error::{Result, bail, error};
use crate::memory::try_map;
use crate::panics::catch_bug;
use crate::source::request::format::Format;
use crate::source::storage::listing::FoundFile;

pub(super) fn open(context: &OpenContext) -> Result<Contents> {
    let Format::Coco(options) = context.format else { bail!(Bug, "{} is not COCO", context.format) };
    let read = |file: &&FoundFile| {
        let read = catch_bug(|| Annotations::read(&file.blob, options));
        let read = read.map_err(|error| wrong_type::explain_archive(error, &*file.blob));
        file.blob.check_unchanged().and(read).map_err(|error| error.in_file(&file.name))
    };
    let all = try_map(context.files, read)?;
    check_same_task(&all, context.files)?;
    let (folder, prefixes) = folder::of_images(&all, context);
    let files = Vec::from_iter(all.into_iter().zip(prefixes).zip(context.files));
    let fragments = try_map(files, |((annotations, prefix), file)| {
        let reader = catch_bug(|| table::rows(annotations, &prefix, &file.name, options));
        Ok(Fragment::new(Some(file.name.clone()), Arc::from(reader.map_err(|error| error.in_file(&file.name))?)))
    })?;
    Ok(Contents { fragments, folder, ..Contents::default() })
}

/// COCO's own folder has a file for each task, and all of them list the same images.
fn check_same_task(all: &[Annotations], files: &[&FoundFile]) -> Result<()> {
    let mut tasks = all.iter().zip(files).filter_map(|(annotations, file)| Some((annotations.task()?, &file.name)));
    let Some((task, name)) = tasks.next() else { return Ok(()) };
    tasks.find(|(other, _)| *other != task).map_or(Ok(()), |(other, other_name)| {
        Err(error!(Value, "it has {other}, and {name} has {task}; pass only the file that you want")
            .in_file(other_name))
    })
}

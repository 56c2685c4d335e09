//! A folder of pictures as rows.

use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};

use super::resident::Resident;
use crate::error::Result;
use crate::source::rows::part::Part;
use crate::source::storage::listing::Found;

/// `image` is each file's path from `root`. Where they lie in several folders, `label` is its folder's name.
pub(in crate::source) fn rows(files: &[&Found], root: &str) -> Result<Arc<dyn Part>> {
    let paths = || files.iter().map(|file| file.below(root));
    let mut columns = vec![("image", Arc::new(StringArray::from_iter_values(paths())) as ArrayRef)];
    if files.iter().any(|file| file.folder() != files[0].folder()) {
        columns.push(("label", Arc::new(paths().map(label_of).collect::<StringArray>())));
    }
    let batch = RecordBatch::try_from_iter(columns)?;
    Ok(Arc::new(Resident::new(batch.schema(), vec![batch])))
}

/// Some sets, such as Tiny ImageNet, keep each class's pictures in `<class>/images`.
fn label_of(path: &str) -> Option<&str> {
    let mut folders = path.rsplit('/').skip(1);
    let nearest = folders.next()?;
    if nearest.eq_ignore_ascii_case("images") { folders.next().or(Some(nearest)) } else { Some(nearest) }
}

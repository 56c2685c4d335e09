//! Finds the folder that an annotation file's `file_name`s are relative to, which the file does not record.

use super::annotations::Annotations;
use crate::source::formats::context::OpenContext;
use crate::source::storage::listing::FoundFile;
use crate::source::storage::location::Root;
use crate::source::storage::names::common_ancestor;

/// Returns the common folder of all images, if one is found, and each file's image folder relative to it.
pub(super) fn of_images(all: &[Annotations], context: &OpenContext) -> (Option<String>, Vec<String>) {
    let find = |(annotations, file): (&Annotations, &&FoundFile)| {
        let first = annotations.images.first()?.file_name.as_deref()?;
        let has_first = |folder: &String| {
            Root::new(folder, &context.options.storage_options).and_then(|root| root.stamp(first)).is_ok()
        };
        usual_folders(file).into_iter().find(has_first)
    };
    let found: Vec<Option<String>> = all.iter().zip(context.files).map(find).collect();
    let common = common_ancestor(found.iter().flatten().map(String::as_str));
    let prefix = |folder: &Option<String>| {
        let below = folder.as_deref()?.strip_prefix(common?)?.trim_start_matches('/');
        (!below.is_empty()).then(|| format!("{below}/"))
    };
    (common.map(str::to_owned), found.iter().map(|folder| prefix(folder).unwrap_or_default()).collect())
}

/// Candidate folders. For `coco/annotations/instances_val2017.json`, they include `coco/val2017` and
/// `coco/images/val2017`.
fn usual_folders(file: &FoundFile) -> Vec<String> {
    let own = file.folder().trim_end_matches('/');
    let stem = file.file_name().split('.').next().unwrap_or_default();
    let split = stem.rsplit('_').next().unwrap_or_default();
    let parent = own.rsplit_once('/').filter(|(_, name)| name.eq_ignore_ascii_case("annotations"));
    // A split's own folder comes first, since different splits may use the same file names.
    let below = [format!("/{split}"), format!("/images/{split}"), String::new(), "/images".into(), "/data".into()];
    let below = &below[if split.is_empty() { 2 } else { 0 }..];
    let bases = parent.map(|(parent, _)| parent).into_iter().chain([own]);
    bases.flat_map(|base| below.iter().map(move |below| format!("{base}{below}"))).collect()
}

//! A folder of image, audio or video files as rows, like torchvision's `ImageFolder` and the Hub's `imagefolder`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};

use super::context::{Contents, OpenContext};
use super::fragment::Fragment;
use super::in_memory::InMemoryTable;
use super::metadata;
use super::table::suffix;
use crate::error::{Result, bail, error};
use crate::source::request::format::Format;
use crate::source::rows::reader::FileReader;
use crate::source::storage::listing::FoundFile;

/// `column` gets each file's path relative to the root. The other columns come from metadata files, or else are
/// `label`.
pub(super) fn open(context: &OpenContext, column: &str) -> Result<Contents> {
    let mut contents = Contents::default();
    let mut described = HashMap::new();
    let tables: Vec<&FoundFile> = context.annotations.metadata.iter().collect();
    for files in tables.chunk_by(|a, b| a.file_name() == b.file_name()) {
        let format = match (Format::of_name(&files[0].path), context.format) {
            (Some(Format::Csv(_)), Format::Images(csv) | Format::Audio(csv) | Format::Videos(csv)) => {
                Format::Csv(csv.given_after(context.format.name()))
            }
            (Some(format), _) => format,
            (None, _) => continue,
        };
        let opened = OpenContext { files, format, ..*context }.open()?;
        contents.warnings.extend(opened.warnings);
        for (file, fragment) in
            files.iter().zip(opened.fragments).filter(|(_, fragment)| metadata::names_files(fragment))
        {
            if let Some(other) = described.insert(file.folder(), &file.name) {
                bail!(
                    Value,
                    "{other} and {} both describe the files of one folder; remove one, or open the one that you want \
                     by its path, with no format",
                    file.name
                );
            }
            contents.fragments.push(metadata::with_paths_from_root(fragment, file, context, Some(column))?);
        }
    }
    if described.is_empty() {
        return Ok(Contents { fragments: vec![labelled(context, column)?], ..contents });
    }
    if let Some(file) = context.files.iter().find(|file| !file.folders().any(|folder| described.contains_key(folder))) {
        let cause = "other folders have a metadata file, and this file's has none";
        let glob = format!("**/*.{}", suffix(&file.path).unwrap_or_default());
        return Err(
            error!(Value, "{cause}; add one, or pass a glob such as '{glob}' to ignore them").in_file(&file.name)
        );
    }
    Ok(contents)
}

fn labelled(context: &OpenContext, column: &str) -> Result<Fragment> {
    let OpenContext { files, root, annotations, .. } = *context;
    let paths: ArrayRef = Arc::new(StringArray::from_iter_values(files.iter().map(|file| file.below(root))));
    let rows_with = |labels: &Option<StringArray>| -> Result<InMemoryTable> {
        let labels = labels.clone().map(|labels| ("label", Arc::new(labels) as ArrayRef));
        let batch = RecordBatch::try_from_iter([(column, paths.clone())].into_iter().chain(labels))?;
        Ok(InMemoryTable::new(batch.schema(), vec![batch]))
    };
    let label = |file: &&FoundFile| annotations.labels.get(file.folder());
    let labels = (!annotations.labels.is_empty()).then(|| files.iter().map(label).collect());
    let earlier = format_1_labels(files, root);
    Ok(Fragment {
        plain_fingerprint: (earlier != labels).then(|| rows_with(&earlier)).transpose()?.map(|rows| rows.fingerprint()),
        ..Fragment::new(Some(root.to_owned()), Arc::new(rows_with(&labels)?))
    })
}

/// The labels that are hashed in a loader's state of format 1.
fn format_1_labels(files: &[&FoundFile], root: &str) -> Option<StringArray> {
    let label = |file: &&FoundFile| {
        let mut folders = file.below(root).rsplit('/').skip(1);
        let nearest = folders.next()?;
        Some(folders.next().filter(|_| nearest.eq_ignore_ascii_case("images")).unwrap_or(nearest).to_owned())
    };
    files.iter().any(|file| file.folder() != files[0].folder()).then(|| files.iter().map(label).collect())
}

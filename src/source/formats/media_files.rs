//! A folder of images, sounds or videos as rows, as torchvision's `ImageFolder` and the Hub's `imagefolder` read it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, StringArray};

use super::member::Member;
use super::metadata;
use super::opening::{Contents, Opening};
use super::resident::Resident;
use super::table::suffix;
use crate::error::{Result, bail, error};
use crate::source::request::format::Format;
use crate::source::rows::part::Part;
use crate::source::storage::listing::Found;

/// `column` is each file's path from the root. The other columns are those of the metadata files, or else `label`.
pub(super) fn open(opening: &Opening, column: &str) -> Result<Contents> {
    let mut contents = Contents::default();
    let mut described = HashMap::new();
    let tables: Vec<&Found> = opening.annotations.metadata.iter().collect();
    for files in tables.chunk_by(|a, b| a.file_name() == b.file_name()) {
        let format = match (Format::of_name(&files[0].path), opening.format) {
            (Some(Format::Csv(_)), Format::Images(csv) | Format::Audio(csv) | Format::Videos(csv)) => {
                Format::Csv(csv.given_after(opening.format.name()))
            }
            (Some(format), _) => format,
            (None, _) => continue,
        };
        let opened = Opening { files, format, ..*opening }.open()?;
        contents.warnings.extend(opened.warnings);
        for (file, member) in files.iter().zip(opened.members).filter(|(_, member)| metadata::names_files(member)) {
            if let Some(other) = described.insert(file.folder(), &file.name) {
                bail!(
                    Value,
                    "{other} and {} both describe the files of one folder; remove one, or open the one that you want \
                     by its path, with no format",
                    file.name
                );
            }
            contents.members.push(metadata::with_paths_from_root(member, file, opening, Some(column))?);
        }
    }
    if described.is_empty() {
        return Ok(Contents { members: vec![labelled(opening, column)?], ..contents });
    }
    if let Some(file) = opening.files.iter().find(|file| !file.folders().any(|folder| described.contains_key(folder))) {
        let cause = "other folders have a metadata file, and this file's has none";
        let glob = format!("**/*.{}", suffix(&file.path).unwrap_or_default());
        return Err(
            error!(Value, "{cause}; add one, or pass a glob such as '{glob}' to do without").in_file(&file.name)
        );
    }
    Ok(contents)
}

fn labelled(opening: &Opening, column: &str) -> Result<Member> {
    let Opening { files, root, annotations, .. } = *opening;
    let paths: ArrayRef = Arc::new(StringArray::from_iter_values(files.iter().map(|file| file.below(root))));
    let rows_with = |labels: &Option<StringArray>| -> Result<Resident> {
        let labels = labels.clone().map(|labels| ("label", Arc::new(labels) as ArrayRef));
        let batch = RecordBatch::try_from_iter([(column, paths.clone())].into_iter().chain(labels))?;
        Ok(Resident::new(batch.schema(), vec![batch]))
    };
    let label = |file: &&Found| annotations.labels.get(file.folder());
    let labels = (!annotations.labels.is_empty()).then(|| files.iter().map(label).collect());
    let earlier = format_1_labels(files, root);
    Ok(Member {
        plain_fingerprint: (earlier != labels).then(|| rows_with(&earlier)).transpose()?.map(|rows| rows.fingerprint()),
        ..Member::new(Some(root.to_owned()), Arc::new(rows_with(&labels)?))
    })
}

/// The labels that a loader's state of format 1 has a hash of.
fn format_1_labels(files: &[&Found], root: &str) -> Option<StringArray> {
    let label = |file: &&Found| {
        let mut folders = file.below(root).rsplit('/').skip(1);
        let nearest = folders.next()?;
        Some(folders.next().filter(|_| nearest.eq_ignore_ascii_case("images")).unwrap_or(nearest).to_owned())
    };
    files.iter().any(|file| file.folder() != files[0].folder()).then(|| files.iter().map(label).collect())
}

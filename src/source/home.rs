//! Where a dataset's files lie, from which the paths in its cells are found.

/// It has no `Debug`, since `storage_options` holds secrets.
#[derive(Clone, Default)]
pub(crate) struct Home {
    /// The folder or URL that holds all the files. Data in memory has none.
    pub folder: Option<String>,
    pub storage_options: Vec<(String, String)>,
}

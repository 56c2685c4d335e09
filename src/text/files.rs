//! Finds a model's tokenizer files: on disk, on the Hub, or cached by an earlier download.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::error::{Error, ErrorKind, Result, bail, error};
use crate::source::{Root, hugging_face};

const TOKENIZER: &str = "tokenizer.json";
pub(super) const TOKENIZER_CONFIG: &str = "tokenizer_config.json";
pub(super) const SPECIAL_TOKENS: &str = "special_tokens_map.json";
pub(super) const MODEL_CONFIG: &str = "config.json";
const TEMPLATE: &str = "chat_template.jinja";
const NAMED_TEMPLATES: &str = "additional_chat_templates";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
const SETTINGS: [&str; 5] = [TOKENIZER_CONFIG, SPECIAL_TOKENS, MODEL_CONFIG, TEMPLATE, TOOL_TEMPLATE];

pub(super) struct ModelFiles {
    pub tokenizer: String,
    /// The files of [`SETTINGS`] that the model has and, for a folder, all its named templates.
    pub settings: BTreeMap<String, String>,
    /// Whether the user passed the `tokenizer.json` itself, and not a model.
    pub is_one_file: bool,
}

impl ModelFiles {
    pub fn find(source: &Path) -> Result<Self> {
        if source.to_string_lossy().contains("://") {
            bail!(NotFound, "a tokenizer is not read from a URL: download it, or give its model's name on the Hub");
        }
        if source.is_dir() {
            return Self::in_folder(source);
        }
        if source.exists() {
            let folder = source.parent().unwrap_or(Path::new(""));
            let settings = read_settings(|name| Ok(fs::read(folder.join(name))?))?;
            let files = Self { tokenizer: text_of(fs::read(source)?, "it")?, settings, is_one_file: true };
            return files.with_templates_in(folder);
        }
        match source.to_str().filter(|name| is_model_name(name)) {
            Some(name) => Self::of_model(name),
            None => {
                bail!(NotFound, "expected a tokenizer.json, its folder or a model's name, and there is no such file")
            }
        }
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        Self::read(|name| Ok(fs::read(folder.join(name))?))?.with_templates_in(folder)
    }

    fn with_templates_in(mut self, folder: &Path) -> Result<Self> {
        for entry in fs::read_dir(folder.join(NAMED_TEMPLATES)).into_iter().flatten() {
            let name = format!("{NAMED_TEMPLATES}/{}", entry?.file_name().display());
            if name.ends_with(".jinja") {
                let text = text_of(fs::read(folder.join(&name))?, &name)?;
                self.settings.insert(name, text);
            }
        }
        Ok(self)
    }

    /// The name and the text of each template that has a file of its own.
    pub fn templates(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings.iter().filter_map(|(file, text)| {
            let named = || file.strip_prefix(NAMED_TEMPLATES)?.strip_prefix('/')?.strip_suffix(".jinja");
            Some((if file == TEMPLATE { "default" } else { named()? }, text.as_str()))
        })
    }

    fn read(read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Self> {
        let tokenizer = read(TOKENIZER).map_err(|error| match error.kind() {
            ErrorKind::NotFound => error!(
                NotFound,
                "it has no {TOKENIZER}; if transformers can load it, pass the object that AutoTokenizer gives"
            ),
            _ => error,
        })?;
        Ok(Self { tokenizer: text_of(tokenizer, TOKENIZER)?, settings: read_settings(read)?, is_one_file: false })
    }

    fn of_model(name: &str) -> Result<Self> {
        let copies = LocalCopies::of(name);
        let failure = match Self::download(name) {
            Ok(files) => {
                // The copy is only for later offline runs, so failing to save it is not an error.
                let _ = copies.save(&files);
                return Ok(files);
            }
            Err(failure) => failure,
        };
        match copies.find() {
            Some(folder) => Self::in_folder(&folder),
            None => {
                let reason = failure.message();
                let message = format!("this is no file or folder, and could not be read from the Hub: {reason}");
                Err(Error::new(failure.kind(), message).caused_by(failure))
            }
        }
    }

    fn download(name: &str) -> Result<Self> {
        if hugging_face::is_offline() {
            bail!(NotFound, "HF_HUB_OFFLINE is set, and it was not fetched before");
        }
        let root = Root::of_model(name)?;
        Self::read(|file| Ok(root.read(file)?.into()))
    }
}

fn read_settings(read: impl Fn(&str) -> Result<Vec<u8>>) -> Result<BTreeMap<String, String>> {
    let mut found = BTreeMap::new();
    for name in SETTINGS {
        match read(name) {
            Ok(bytes) => drop(found.insert(name.to_owned(), text_of(bytes, name)?)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    Ok(found)
}

fn text_of(bytes: Vec<u8>, name: &str) -> Result<String> {
    let Ok(text) = String::from_utf8(bytes) else {
        bail!(Value, "{name} is not UTF-8 text; for a SentencePiece model, pass the object that AutoTokenizer gives");
    };
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// Whether `name` has the form `[owner/]name[@revision]`, and is not obviously a path.
fn is_model_name(name: &str) -> bool {
    let model = name.split_once('@').map_or(name, |(model, _)| model);
    let is_word = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    model.split('/').count() <= 2 && model.split('/').all(is_word) && !model.ends_with(".json")
}

/// The local caches that may contain a model's files.
struct LocalCopies {
    folder_name: String,
    revision: String,
}

impl LocalCopies {
    fn of(name: &str) -> Self {
        let (model, revision) = name.split_once('@').unwrap_or((name, "main"));
        Self { folder_name: format!("models--{}", model.replace('/', "--")), revision: revision.to_owned() }
    }

    /// The most recently downloaded copy. In Hugging Face's cache, each file is a link that is created on download.
    fn find(&self) -> Option<PathBuf> {
        let whole =
            [self.hugging_face(), self.own()].into_iter().flatten().filter(|folder| folder.join(TOKENIZER).exists());
        whole.max_by_key(|folder| fs::symlink_metadata(folder.join(TOKENIZER)).and_then(|file| file.modified()).ok())
    }

    /// sheaf writes only here, since a new commit in Hugging Face's cache would hide the weights of an older one.
    fn own(&self) -> Option<PathBuf> {
        let name = format!("{}@{}", self.folder_name, self.revision.replace('/', "--"));
        Some(hugging_face::home()?.join("sheaf").join(name))
    }

    fn hugging_face(&self) -> Option<PathBuf> {
        let cache =
            env::var_os("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(hugging_face::home()?.join("hub")))?;
        let model = cache.join(&self.folder_name);
        let commit = fs::read_to_string(model.join("refs").join(&self.revision)).unwrap_or(self.revision.clone());
        Some(model.join("snapshots").join(commit.trim()))
    }

    /// The tokenizer is written last, since it marks the copy as complete.
    fn save(&self, files: &ModelFiles) -> std::io::Result<()> {
        let Some(folder) = self.own() else { return Ok(()) };
        let settings = SETTINGS.map(|name| (name, files.settings.get(name)));
        for (name, text) in settings.into_iter().chain([(TOKENIZER, Some(&files.tokenizer))]) {
            let path = folder.join(name);
            match text {
                Some(text) => {
                    fs::create_dir_all(path.parent().unwrap_or(&folder))?;
                    let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
                    draft.write_all(text.as_bytes())?;
                    draft.persist(path)?;
                }
                None if path.exists() => fs::remove_file(path)?,
                None => {}
            }
        }
        Ok(())
    }
}

//! A loaded tokenizer: its `tokenizer.json` and its settings.

use std::borrow::Cow;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};
use twox_hash::XxHash64;

use super::config::Config;
use super::encode::Encoder;
use super::files::ModelFiles;
use crate::error::Result;
use crate::memory::get_or_make;
use crate::source::without_secrets;

/// A tokenizer in Hugging Face's format, with its chat template. Clones share it.
///
/// Serialising it stores its whole contents, but not its name or path.
///
/// ```
/// use sheaf::Tokenizer;
///
/// let tokenizer = Tokenizer::open("data/tokenizer")?;
/// let ids = tokenizer.encode("a good book")?;
/// assert_eq!(tokenizer.decode(&ids)?, "a good book");
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer(Arc<TokenizerInner>);

struct TokenizerInner {
    name: String,
    json: Arc<str>,
    config: Config,
    json_hash: OnceLock<u64>,
    for_text: OnceLock<Arc<Encoder>>,
    for_chats: OnceLock<Arc<Encoder>>,
}

impl Tokenizer {
    /// Reads a `tokenizer.json`, a folder that contains one, or a model on the Hub, named as `owner/name[@revision]`.
    ///
    /// When the Hub is unreachable, or `HF_HUB_OFFLINE` is set, a model that was downloaded before is read from disk.
    pub fn open(source: impl AsRef<Path>) -> Result<Self> {
        let name = without_secrets(&source.as_ref().to_string_lossy());
        let files = ModelFiles::find(source.as_ref()).map_err(|error| error.in_file(&name))?;
        let config = Config::gather(&files).map_err(|error| error.in_file(&name))?;
        Ok(Self::new(name, files.tokenizer.into(), config))
    }

    /// Takes the text of a `tokenizer.json`, and of a `tokenizer_config.json` with the chat template and the special
    /// tokens. `name` identifies the tokenizer in messages.
    pub fn from_json(name: &str, json: &str, config: Option<&str>) -> Result<Self> {
        let config = Config::parse(config.unwrap_or("{}")).map_err(|error| error.in_file(name))?;
        Ok(Self::new(name.to_owned(), json.into(), config))
    }

    /// The three arguments from which [`Self::from_json`] rebuilds this tokenizer.
    pub fn to_json(&self) -> (&str, &str, String) {
        (&self.0.name, &self.0.json, self.0.config.to_json())
    }

    fn new(name: String, json: Arc<str>, config: Config) -> Self {
        Self(Arc::new(TokenizerInner {
            name,
            json,
            config,
            json_hash: OnceLock::new(),
            for_text: OnceLock::new(),
            for_chats: OnceLock::new(),
        }))
    }

    /// The ids of `text`, with no special tokens added.
    pub fn encode(&self, text: &str) -> Result<Vec<i32>> {
        let mut tokens = Vec::new();
        self.for_text()?.encode(text, &mut tokens)?;
        Ok(tokens.into_iter().map(|token| token.id() as i32).collect())
    }

    /// The text of `ids`, special tokens included.
    pub fn decode(&self, ids: &[i32]) -> Result<String> {
        self.for_chats()?.decode(ids)
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn config(&self) -> &Config {
        &self.0.config
    }

    /// A hash of the `tokenizer.json`, independent of its name and path.
    pub(super) fn fingerprint(&self) -> u64 {
        *get_or_make(&self.0.json_hash, || XxHash64::oneshot(0, self.0.json.as_bytes()))
    }

    /// A hash of everything that is serialised. The `tokenizer.json` is hashed only once.
    pub fn content_hash(&self) -> u64 {
        XxHash64::oneshot(self.fingerprint(), self.0.config.to_json().as_bytes())
    }

    /// The id of the special token of this name, such as `eos_token`.
    pub(super) fn special_id(&self, name: &str, encoder: &Encoder) -> Option<u32> {
        encoder.id_of(self.special_tokens(encoder).get(name)?.as_str()?)
    }

    /// The text of each special token that has a name.
    pub(super) fn special_tokens(&self, encoder: &Encoder) -> Map<String, Value> {
        let mut tokens = self.0.config.special_tokens(|id| encoder.token_text_of(id));
        for (name, text) in self.0.config.implied_tokens(|text| encoder.id_of(text).is_some()) {
            tokens.entry(name).or_insert(text.into());
        }
        tokens
    }

    /// The padding id from the settings, or else from the `tokenizer.json`.
    pub(super) fn padding_id(&self, encoder: &Encoder) -> Option<u32> {
        self.special_id("pad_token", encoder).or(encoder.padding_id)
    }

    /// The tokenizer that splits text as `tokenizer.json` specifies, plus the tokens that the settings add.
    pub(super) fn for_text(&self) -> Result<Arc<Encoder>> {
        self.encoder(&self.0.for_text, || self.0.config.without_class())
    }

    /// The tokenizer as transformers builds it, where the settings can override `tokenizer.json`.
    pub(super) fn for_chats(&self) -> Result<Arc<Encoder>> {
        self.encoder(&self.0.for_chats, || self.0.config.clone())
    }

    fn encoder(&self, made: &OnceLock<Arc<Encoder>>, config: impl Fn() -> Config) -> Result<Arc<Encoder>> {
        if let Some(encoder) = made.get() {
            return Ok(encoder.clone());
        }
        let encoder = Encoder::new(self.0.json.clone(), config()).map_err(|error| error.in_file(self.name()))?;
        Ok(made.get_or_init(|| Arc::new(encoder)).clone())
    }
}

/// The stored form. The `tokenizer.json` stays text, which is parsed only when it is first used.
#[derive(Serialize, Deserialize)]
struct StoredTokenizer<'a> {
    json: Cow<'a, str>,
    #[serde(default)]
    settings: Cow<'a, Config>,
}

impl Serialize for Tokenizer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        StoredTokenizer { json: Cow::Borrowed(&self.0.json), settings: Cow::Borrowed(&self.0.config) }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Tokenizer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = StoredTokenizer::deserialize(deserializer)?;
        Ok(Self::new("the saved tokenizer".into(), stored.json.into(), stored.settings.into_owned()))
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Tokenizer").field(&self.0.name).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_has_the_contents_and_no_path_or_secret() {
        let json = std::fs::read_to_string("data/tokenizer/tokenizer.json").unwrap();
        let settings = r#"{"eos_token": "<|im_end|>", "name_or_path": "/private", "use_auth_token": "private"}"#;
        let tokenizer = Tokenizer::from_json("/private", &json, Some(settings)).unwrap();
        let stored = serde_json::to_string(&tokenizer).unwrap();
        assert!(!stored.contains("private"));
        let loaded: Tokenizer = serde_json::from_str(&stored).unwrap();
        assert_eq!(loaded.content_hash(), tokenizer.content_hash());
        assert_eq!(loaded.encode("a good book").unwrap(), tokenizer.encode("a good book").unwrap());
        assert_ne!(Tokenizer::from_json("", &json, None).unwrap().content_hash(), tokenizer.content_hash());
    }
}

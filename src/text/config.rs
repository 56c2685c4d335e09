//! The settings that transformers reads beside a `tokenizer.json`: templates, special tokens and the tokenizer class.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::family::{DEFAULT_TOKENS, LanguageTokens, default_token, family_of, gives_type_ids, language_tokens};
use super::files::{MODEL_CONFIG, ModelFiles, SPECIAL_TOKENS, TOKENIZER_CONFIG};
use crate::error::{Result, error};

/// The model types for which transformers prefers the tokenizer's class to its `tokenizer.json`.
const BUILT_BY_CLASS: [&str; 4] = ["llama", "gpt2", "gpt_neo", "phi"];

/// The settings that can affect ids, other than special tokens. All others are dropped: they may contain paths and
/// secrets.
const SETTINGS: [&str; 15] = [
    "add_prefix_space",
    "added_tokens_decoder",
    "additional_special_tokens",
    "chat_template",
    "extra_special_tokens",
    "family",
    "legacy",
    "legacy_behaviour",
    "model_input_names",
    "model_specific_special_tokens",
    "split_special_tokens",
    "src_lang",
    "tgt_lang",
    "tokenizer_class",
    "truncation_side",
];
const SECRETS: [&str; 4] = ["use_auth_token", "auth_token", "access_token", "hf_token"];

/// A `tokenizer_config.json`, merged with the model's other configuration files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Config(Map<String, Value>);

impl Config {
    fn new(mut settings: Map<String, Value>) -> Self {
        settings.retain(|key, _| {
            let names_token = key.ends_with("_token") || key.ends_with("_token_id");
            SETTINGS.contains(&key.as_str()) || (names_token && !SECRETS.contains(&key.as_str()))
        });
        Self(settings)
    }

    pub fn parse(json: &str) -> Result<Self> {
        Ok(Self::new(object_of(json, TOKENIZER_CONFIG)?))
    }

    pub fn to_json(&self) -> String {
        Value::Object(self.0.clone()).to_string()
    }

    pub fn gather(files: &ModelFiles) -> Result<Self> {
        let object = |name| files.settings.get(name).map_or(Ok(Map::new()), |json| object_of(json, name));
        let mut config = object(TOKENIZER_CONFIG)?;
        let model = object(MODEL_CONFIG)?;
        if !config.contains_key("added_tokens_decoder") {
            config.extend(object(SPECIAL_TOKENS)?);
        }
        for key in ["bos_token_id", "eos_token_id"] {
            config.extend(model.get(key).map(|id| (key.to_owned(), id.clone())));
        }
        let templates: Map<_, _> = files.templates().map(|(name, text)| (name.to_owned(), text.into())).collect();
        if !templates.is_empty() {
            config.insert("chat_template".into(), templates.into());
        }
        let kind = model.get("model_type").and_then(Value::as_str);
        if let Some(family) = config.get("tokenizer_class").and_then(Value::as_str).or(kind).map(family_of) {
            config.insert("family".into(), family.into());
        }
        if files.is_one_file || kind.is_some_and(|kind| !BUILT_BY_CLASS.contains(&kind)) {
            config.remove("tokenizer_class");
        }
        Ok(Self::new(config))
    }

    /// The template with this name. A single template is called `default`.
    pub fn template(&self, name: &str) -> Option<&str> {
        match self.0.get("chat_template")? {
            Value::String(template) => (name == "default").then_some(template),
            Value::Array(named) => named.iter().find(|entry| entry["name"] == name)?["template"].as_str(),
            by_name => by_name[name].as_str(),
        }
    }

    /// `bos_token` and the like, which templates use. `token_text_of` looks up a token that is given only by id.
    pub fn special_tokens(&self, token_text_of: impl Fn(u32) -> Option<String>) -> Map<String, Value> {
        let mut tokens = Map::new();
        for (key, value) in self.0.iter().chain(self.members_of("extra_special_tokens")) {
            if key.ends_with("_token") {
                tokens.extend(token_text(value).map(|text| (key.clone(), text.into())));
            } else if let Some(name) = key.strip_suffix("_id").filter(|name| !self.0.contains_key(*name)) {
                let text = value.as_u64().and_then(|id| token_text_of(id.try_into().ok()?));
                tokens.extend(text.map(|text| (name.to_owned(), text.into())));
            }
        }
        tokens
    }

    /// The special tokens that [`Self::special_tokens`] lacks: model-specific tokens, and the defaults of the class.
    pub fn implied_tokens(&self, is_known: impl Fn(&str) -> bool) -> impl Iterator<Item = (&str, &str)> {
        let own = self.members_of("model_specific_special_tokens");
        let unnamed = DEFAULT_TOKENS.into_iter().filter(|name| !self.0.contains_key(*name));
        let of_class = unnamed.filter_map(|name| Some((name, default_token(&self.family()?, name)?)));
        own.filter_map(|(name, token)| Some((name.as_str(), token_text(token)?)))
            .chain(of_class.filter(move |(_, token)| is_known(token)))
    }

    fn members_of(&self, key: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.0.get(key).and_then(Value::as_object).into_iter().flatten()
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    pub fn is_set(&self, flag: &str) -> bool {
        self.0.get(flag) == Some(&Value::Bool(true))
    }

    fn family(&self) -> Option<String> {
        self.text("family").or(self.text("tokenizer_class")).map(family_of)
    }

    /// Whether a pair has `token_type_ids`. True if the class is unknown, as in `tokenizers`.
    pub fn gives_type_ids(&self) -> bool {
        match self.0.get("model_input_names").and_then(Value::as_array) {
            Some(names) => names.iter().any(|name| name == "token_type_ids"),
            None => self.family().is_none_or(|family| gives_type_ids(&family)),
        }
    }

    pub fn language_tokens(&self) -> Option<LanguageTokens> {
        language_tokens(&self.family()?, self.is_set("legacy_behaviour"))
    }

    /// These settings without the class, so that text is split as `tokenizer.json` specifies.
    pub fn without_class(&self) -> Self {
        let mut settings = self.clone();
        settings.0.shift_remove("tokenizer_class");
        settings
    }

    /// Modifies a `tokenizer.json` as transformers does on loading. Call [`Self::add_named_tokens`] next.
    pub fn rebuild(&self, tokenizer: &mut Value) {
        self.add_tokens(tokenizer);
        if let Some(splitter) = self.splitter_of_class(tokenizer) {
            tokenizer["normalizer"] = Value::Null;
            tokenizer["pre_tokenizer"] = splitter;
        }
    }

    /// Adds the special tokens that the settings name without an id. New tokens get ids from `next_id` on.
    pub fn add_named_tokens(&self, tokenizer: &mut Value, mut next_id: u64) {
        let usual = ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
        let own =
            ["extra_special_tokens", "model_specific_special_tokens"].into_iter().flat_map(|key| self.members_of(key));
        let named = self.0.iter().chain(own).filter(|(key, _)| key.ends_with("_token")).map(|(_, token)| token);
        let listed = ["extra_special_tokens", "additional_special_tokens"].into_iter();
        let listed = listed.filter_map(|key| self.0.get(key)?.as_array()).flatten();
        let Some(mut added) = tokenizer["added_tokens"].as_array().cloned() else { return };
        let mut known: HashSet<String> = added.iter().filter_map(token_text).map(str::to_owned).collect();
        for token in usual.iter().filter_map(|name| self.0.get(*name)).chain(named).chain(listed) {
            let Some(text) = token_text(token).filter(|text| !text.is_empty() && known.insert((*text).into())) else {
                continue;
            };
            let in_model = match &tokenizer["model"]["vocab"] {
                Value::Array(scored) => scored.iter().position(|entry| entry[0] == text).map(|id| id as u64),
                by_entry => by_entry[text].as_u64(),
            };
            let mut entry = added_token(in_model.unwrap_or(next_id), text, token);
            entry["special"] = true.into();
            added.push(entry);
            next_id += u64::from(in_model.is_none());
        }
        added.sort_by_key(|token| token["id"].as_u64());
        tokenizer["added_tokens"] = added.into();
    }

    /// These two classes take the vocabulary from the file, but override its pre-tokenizer.
    fn splitter_of_class(&self, tokenizer: &Value) -> Option<Value> {
        let flag = |name: &str| self.0.get(name).and_then(Value::as_bool);
        match self.0.get("tokenizer_class")?.as_str()?.trim_end_matches("Fast") {
            "GPT2Tokenizer" => {
                let prefix = flag("add_prefix_space").unwrap_or(false);
                Some(json!({"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": true, "use_regex": true}))
            }
            "LlamaTokenizer" if tokenizer["model"]["byte_fallback"] == true => {
                let scheme = match (flag("add_prefix_space"), flag("legacy")) {
                    (Some(false), _) => "never",
                    (_, Some(true)) => "always",
                    _ => "first",
                };
                Some(json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false}))
            }
            _ => None,
        }
    }

    /// Adds the tokens that only the settings list, and applies the settings' flags to existing tokens.
    fn add_tokens(&self, tokenizer: &mut Value) {
        let listed = self.0.get("added_tokens_decoder").and_then(Value::as_object);
        let Some((listed, added)) = listed.zip(tokenizer["added_tokens"].as_array_mut()) else { return };
        for (id, token) in listed {
            let Ok(id) = id.parse::<u32>() else { continue };
            let entry = added_token(id.into(), token_text(token).unwrap_or_default(), token);
            match added.binary_search_by_key(&Some(u64::from(id)), |known| known["id"].as_u64()) {
                Ok(at) => added[at] = entry,
                Err(at) => added.insert(at, entry),
            }
        }
    }
}

/// A token is either a string, or an object with its text and flags.
fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}

fn added_token(id: u64, text: &str, flags: &Value) -> Value {
    let mut entry = json!({"id": id, "content": text});
    for flag in ["single_word", "lstrip", "rstrip", "normalized", "special"] {
        entry[flag] = (flags[flag] == true).into();
    }
    entry
}

fn object_of(json: &str, name: &str) -> Result<Map<String, Value>> {
    serde_json::from_str(json).map_err(|cause| error!(Value, "{name} is not a JSON object: {cause}"))
}

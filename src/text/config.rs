//! What transformers reads beside a `tokenizer.json`: templates, special tokens, and how to build the tokenizer.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::files::{MODEL_CONFIG, ModelFiles, SPECIAL_TOKENS, TEMPLATE, TOKENIZER_CONFIG, TOOL_TEMPLATE};
use crate::error::{Result, error};

/// The kinds of model for which transformers trusts the tokenizer's class over its `tokenizer.json`.
const BUILT_BY_CLASS: [&str; 4] = ["llama", "gpt2", "gpt_neo", "phi"];

/// The settings that can decide ids, beside those that name a special token. The rest may hold paths and secrets.
const SETTINGS: [&str; 15] = [
    "add_prefix_space",
    "added_tokens_decoder",
    "additional_special_tokens",
    "chat_template",
    "extra_special_tokens",
    "legacy",
    "legacy_behaviour",
    "model_input_names",
    "model_specific_special_tokens",
    "split_special_tokens",
    "src_lang",
    "target_post_processor",
    "tgt_lang",
    "tokenizer_class",
    "truncation_side",
];
const SECRETS: [&str; 4] = ["use_auth_token", "auth_token", "access_token", "hf_token"];

/// A `tokenizer_config.json`, with what the other files add to it.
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
        let (mut config, model) = (object(TOKENIZER_CONFIG)?, object(MODEL_CONFIG)?);
        if !config.contains_key("added_tokens_decoder") {
            config.extend(object(SPECIAL_TOKENS)?);
        }
        for key in ["bos_token_id", "eos_token_id"] {
            config.extend(model.get(key).map(|id| (key.to_owned(), id.clone())));
        }
        if let Some(template) = files.settings.get(TEMPLATE) {
            let templates = json!({"default": template, "tool_use": files.settings.get(TOOL_TEMPLATE)});
            config.insert("chat_template".into(), templates);
        }
        let kind = model.get("model_type").and_then(Value::as_str);
        if files.is_one_file || kind.is_some_and(|kind| !BUILT_BY_CLASS.contains(&kind)) {
            config.remove("tokenizer_class");
        }
        Ok(Self::new(config))
    }

    /// The template of that name. A lone template is called `default`.
    pub fn template(&self, name: &str) -> Option<&str> {
        match self.0.get("chat_template")? {
            Value::String(template) => (name == "default").then_some(template),
            Value::Array(named) => named.iter().find(|entry| entry["name"] == name)?["template"].as_str(),
            by_name => by_name[name].as_str(),
        }
    }

    /// `bos_token` and its like, which templates use. Where only the model's id names one, `spell` gives its text.
    pub fn special_tokens(&self, spell: impl Fn(u32) -> Option<String>) -> Map<String, Value> {
        let extra = self.0.get("extra_special_tokens").and_then(Value::as_object);
        let mut tokens = Map::new();
        for (key, value) in self.0.iter().chain(extra.into_iter().flatten()) {
            if key.ends_with("_token") {
                let text = value.as_str().or_else(|| value["content"].as_str());
                tokens.extend(text.map(|text| (key.clone(), text.into())));
            } else if let Some(name) = key.strip_suffix("_id").filter(|name| !self.0.contains_key(*name)) {
                let text = value.as_u64().and_then(|id| spell(id.try_into().ok()?));
                tokens.extend(text.map(|text| (name.to_owned(), text.into())));
            }
        }
        tokens
    }

    /// The text of the special token of this name, such as `eos_token`.
    pub fn special_token(&self, name: &str, spell: impl Fn(u32) -> Option<String>) -> Option<String> {
        self.special_tokens(spell).get(name)?.as_str().map(str::to_owned)
    }

    /// Changes a `tokenizer.json` as transformers does when it loads one.
    pub fn rebuild(&self, tokenizer: &mut Value) {
        self.add_tokens(tokenizer);
        if let Some(splitter) = self.splitter_of_class(tokenizer) {
            tokenizer["normalizer"] = Value::Null;
            tokenizer["pre_tokenizer"] = splitter;
        }
    }

    /// These two classes take the vocabulary from the file, and split text in their own way whatever the file says.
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

    /// Adds the tokens that only the settings list, and takes their flags for the others.
    fn add_tokens(&self, tokenizer: &mut Value) {
        let listed = self.0.get("added_tokens_decoder").and_then(Value::as_object);
        let Some((listed, added)) = listed.zip(tokenizer["added_tokens"].as_array_mut()) else { return };
        for (id, token) in listed {
            let Ok(id) = id.parse::<u32>() else { continue };
            let mut entry = json!({"id": id, "content": token["content"]});
            for flag in ["single_word", "lstrip", "rstrip", "normalized", "special"] {
                entry[flag] = (token[flag] == true).into();
            }
            match added.binary_search_by_key(&Some(u64::from(id)), |known| known["id"].as_u64()) {
                Ok(at) => added[at] = entry,
                Err(at) => added.insert(at, entry),
            }
        }
    }
}

fn object_of(json: &str, name: &str) -> Result<Map<String, Value>> {
    serde_json::from_str(json).map_err(|cause| error!(Value, "{name} is not a JSON object: {cause}"))
}

//! The defaults of transformers' tokenizer classes, which their files do not record.

/// Normalizes a class or model type: `XLMRobertaTokenizerFast` and `xlm-roberta` both become `xlmroberta`.
pub(super) fn family_of(name: &str) -> String {
    name.trim_end_matches("Fast").trim_end_matches("Tokenizer").replace(['-', '_'], "").to_lowercase()
}

const BERTS: [&str; 8] = ["bert", "convbert", "electra", "ernie", "layoutlm", "lxmert", "mobilebert", "squeezebert"];

/// The text of `bos_token`, `eos_token`, `unk_token` or `pad_token` where the settings do not name it.
pub(super) fn default_token(family: &str, name: &str) -> Option<&'static str> {
    const END: &str = "<|endoftext|>";
    let tokens = match family {
        "llama" | "codellama" | "mistral" => ["<s>", "</s>", "<unk>", ""],
        "gpt2" | "gptneo" | "gptj" | "codegen" | "phi" | "whisper" => [END, END, END, ""],
        "gptneox" => [END, END, END, "<|padding|>"],
        "qwen2" | "qwen3" | "qwen35" => ["", END, END, END],
        "gemma" | "gemma2" | "gemma3" | "siglip2" => ["<bos>", "<eos>", "<unk>", "<pad>"],
        "cohere" => ["<BOS_TOKEN>", "<|END_OF_TURN_TOKEN|>", "<UNK>", "<PAD>"],
        "clip" => ["<|startoftext|>", END, END, END],
        "t5" | "mt5" | "pegasus" | "mbart50" => ["", "</s>", "<unk>", "<pad>"],
        "roberta" | "xlmroberta" | "bart" | "led" | "longformer" | "camembert" | "barthez" | "blenderbot" | "bloom"
        | "mbart" | "mpnet" | "nllb" | "seamlessm4t" | "xglm" | "xlnet" | "bigbird" | "luke" | "nougat" => {
            ["<s>", "</s>", "<unk>", "<pad>"]
        }
        "albert" | "fnet" | "rembert" => ["[CLS]", "[SEP]", "<unk>", "<pad>"],
        "deberta" | "debertav2" => ["[CLS]", "[SEP]", "[UNK]", "[PAD]"],
        bert if bert == "distilbert" || BERTS.contains(&bert) => ["", "", "[UNK]", "[PAD]"],
        _ => return None,
    };
    let at = DEFAULT_TOKENS.iter().position(|known| *known == name)?;
    Some(tokens[at]).filter(|token| !token.is_empty())
}

pub(super) const DEFAULT_TOKENS: [&str; 4] = ["bos_token", "eos_token", "unk_token", "pad_token"];

pub(super) fn gives_type_ids(family: &str) -> bool {
    BERTS.contains(&family)
        || family.starts_with("dpr")
        || ["deberta", "debertav2", "fnet", "layoutlmv2", "markuplm"].contains(&family)
}

/// How a translation tokenizer marks the language of a text.
pub(super) struct LanguageTokens {
    pub default_source: &'static str,
    /// Whether the language token follows the end token. Otherwise it precedes the text.
    pub comes_last: bool,
    /// Whether language tokens look like `__eng__`, and a target starts with the end token.
    pub is_seamless: bool,
}

pub(super) fn language_tokens(family: &str, has_legacy_behaviour: bool) -> Option<LanguageTokens> {
    let (default_source, comes_last) = match family {
        "nllb" => ("eng_Latn", has_legacy_behaviour),
        "mbart" => ("en_XX", true),
        "mbart50" => ("en_XX", false),
        "seamlessm4t" => ("eng", false),
        _ => return None,
    };
    Some(LanguageTokens { default_source, comes_last, is_seamless: family == "seamlessm4t" })
}

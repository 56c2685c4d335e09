//! Hub settings from the environment and from Hugging Face's own tools.

use std::env;
use std::path::PathBuf;

/// The token that `hf auth login` saved.
#[cfg(feature = "cloud")]
pub(super) fn saved_token() -> Option<String> {
    if is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let path = path_in("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?;
    std::fs::read_to_string(path).ok()
}

pub(crate) fn is_offline() -> bool {
    is_set("HF_HUB_OFFLINE")
}

pub(crate) fn home() -> Option<PathBuf> {
    let cache = || path_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path_in("HF_HOME").or_else(|| Some(cache()?.join("huggingface")))
}

fn path_in(variable: &str) -> Option<PathBuf> {
    let path = env::var_os(variable).filter(|path| !path.is_empty())?;
    Some(super::local::expanded(path.as_ref()))
}

fn is_set(variable: &str) -> bool {
    env::var(variable).is_ok_and(|value| ["1", "on", "yes", "true"].contains(&value.to_ascii_lowercase().as_str()))
}

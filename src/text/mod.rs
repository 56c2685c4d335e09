//! Tokenizers, chat templates and loss masks for turns. This module is independent of tables.

mod chat;
mod config;
mod encode;
mod family;
mod files;
mod preferences;
mod tokenizer;

pub use chat::Labels;
pub(crate) use chat::{ChatEncoder, ChatOptions, ChatOutcome, ChatRow, EncodedChats, IGNORED, joined, message_of};
pub(crate) use encode::{Append, CompletionEncoder, EncodedTexts, TextEncoder, TextKind, TextOptions, Truncation};
pub(crate) use preferences::PreferenceIds;
pub use tokenizer::Tokenizer;

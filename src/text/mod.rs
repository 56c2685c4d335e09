//! Tokenizers, chat templates and the marking of turns. Nothing here knows of tables.

mod chat;
mod config;
mod encode;
mod files;
mod tokenizer;

#[cfg(feature = "cli")]
pub(crate) use chat::IGNORED;
pub use chat::Labels;
pub(crate) use chat::{ChatEncoder, ChatOptions, ChatOutcome, EncodedChats};
pub(crate) use encode::{Append, EncodedTexts, TextEncoder, TextOptions};
pub use tokenizer::Tokenizer;

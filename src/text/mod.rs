//! Tokenizers, chat templates and the marking of turns. Nothing here knows of tables.

mod chat;
mod config;
mod encode;
mod family;
mod files;
mod tokenizer;

#[cfg(feature = "cli")]
pub(crate) use chat::IGNORED;
pub use chat::Labels;
pub(crate) use chat::{ChatEncoder, ChatOptions, ChatOutcome, ChatRow, EncodedChats};
pub(crate) use encode::{Append, EncodedTexts, TextEncoder, TextKind, TextOptions};
pub use tokenizer::Tokenizer;

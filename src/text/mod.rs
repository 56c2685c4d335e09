//! Tokenizers, chat templates and the marking of turns. It knows nothing of tables.

//! Nested containers, with paths to their leaves.

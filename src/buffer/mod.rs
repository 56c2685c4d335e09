//! Nested columns that are written in place.

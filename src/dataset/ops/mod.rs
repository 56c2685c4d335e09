//! The steps that build one dataset from others, one file per verb.
//!
//! Each has a method of [`crate::Dataset`], which resolves the user's options into a node; the node's struct; and its
//! `bind`. The options of a [`crate::DatasetBuilder`] are such steps too, in a fixed order.

pub(crate) mod columns;
pub(crate) mod rows;
pub(crate) mod series;
pub(crate) mod source;
pub(crate) mod union;

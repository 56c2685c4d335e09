//! Shapes, dtypes and bounds.

//! Turns bytes into pixels. It knows nothing of datasets or batches.

//! Size limits. Larger input is rejected before any memory is allocated for it.

/// Levels of lists and structs in a column, or of nodes in a tree.
pub(crate) const MAX_DEPTH: usize = 64;
/// The bytes of all the tensors of one batch.
pub(crate) const MAX_BATCH_BYTES: usize = 4 << 30;
/// The bytes of a Parquet page, once decompressed.
pub(crate) const MAX_PAGE_BYTES: usize = 1 << 30;
/// The same limit for strings and binary values: pyarrow puts 1,024 of them in a page, however large they are.
pub(crate) const MAX_STRING_PAGE_BYTES: usize = 2 << 30;
/// The bytes of one member of a tar shard.
pub(crate) const MAX_MEMBER_BYTES: usize = (2 << 30) - 1;
/// The bytes of one line of text.
pub(crate) const MAX_LINE_BYTES: usize = 256 << 20;

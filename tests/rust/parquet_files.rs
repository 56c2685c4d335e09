//! Tests of parquet_files.

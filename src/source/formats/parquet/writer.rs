//! Identifies the program that wrote a file, so that its known bugs can be worked around.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Program {
    /// Arrow's C++ library, used by pyarrow and pandas.
    Cpp,
    /// parquet-java, used by Spark, Hive and Flink.
    Java,
    Rust,
    DuckDb,
    Polars,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Writer {
    pub program: Program,
    /// The major and minor version, or zeros if unknown.
    pub version: (u32, u32),
}

impl Writer {
    /// Parses text such as `parquet-mr version 1.13.1 (build db41831)`.
    pub fn new(created_by: Option<&str>) -> Self {
        let text = created_by.unwrap_or_default();
        let program = match text.split(' ').next() {
            Some("parquet-cpp" | "parquet-cpp-arrow") => Program::Cpp,
            Some("parquet-mr") => Program::Java,
            Some("parquet-rs") => Program::Rust,
            Some("DuckDB") => Program::DuckDb,
            Some("Polars") => Program::Polars,
            _ => Program::Other,
        };
        let version = text.split_once(" version ").map_or("", |(_, rest)| rest.trim_start_matches('v'));
        let mut numbers = version.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
        Self { program, version: (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) }
    }

    /// Whether the writer compressed version 2 pages and marked them uncompressed, as pyarrow did before 3.0.
    pub fn always_compresses(self) -> bool {
        self.program == Program::Cpp && self.version < (2, 0)
    }
}

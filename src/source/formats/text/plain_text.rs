//! Plain text, as one column with a row for each line, paragraph or file.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::{RecordBatch, StringArray};
use arrow_schema::{DataType, Field, Fields, SchemaRef};
use memchr::memchr_iter;

use super::blocks::{Scanner, Splitter, Text, TextBlock};
use super::format::{Blocks, TextFormat};
use crate::error::Result;
use crate::source::request::text_options::{TextOptions, TextRows};
use crate::source::storage::listing::FoundFile;

pub(super) struct PlainText(pub TextOptions);

impl TextFormat for PlainText {
    type Header = ();
    type TypeStats = ();
    type Rows = ();

    fn open(&self, file: &FoundFile) -> Result<((), Blocks)> {
        let scanner = PlainTextScanner { rows: self.0.rows, breaks: 0, is_mid_line: false, is_line_blank: true };
        let text = Text::open(&file.blob, self.0.encoding, self.0.suggest("encoding=latin1"))?;
        Ok(((), Box::new(Splitter::new(text, scanner))))
    }

    fn rows(&self, _: &(), _: &TextBlock, _: usize) -> Result<()> {
        Ok(())
    }

    fn infer(&self, _: &(), _: &TextBlock, _: &(), _: usize) -> Result<()> {
        Ok(())
    }

    fn merge(&self, _: &mut (), _: ()) {}

    fn fields(&self, _: &mut (), _: &[&FoundFile]) -> Result<Fields> {
        Ok(vec![Field::new("text", DataType::Utf8, true)].into())
    }

    fn decode(&self, _: &(), block: &TextBlock, _: &(), _: &(), schema: &SchemaRef) -> Result<RecordBatch> {
        let text = with_line_feeds(&block.text);
        let rows = match self.0.rows {
            TextRows::Lines => StringArray::from_iter_values(text.lines().collect::<Vec<_>>()),
            TextRows::Paragraphs => StringArray::from_iter_values(paragraphs(&text)),
            TextRows::Files => StringArray::from_iter_values([text]),
        };
        Ok(RecordBatch::try_new(schema.clone(), vec![Arc::new(rows)])?)
    }
}

/// Normalizes line endings, so that the rows are the same whichever system saved the file.
fn with_line_feeds(text: &str) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n").into() } else { text.into() }
}

fn paragraphs(text: &str) -> Vec<String> {
    let lines: Vec<&str> = text.lines().collect();
    let runs = lines.split(|line| is_blank(line.as_bytes()));
    runs.filter(|run| !run.is_empty()).map(|run| run.join("\n")).collect()
}

fn is_blank(text: &[u8]) -> bool {
    text.trim_ascii().is_empty()
}

/// Ends a record only at a line feed that ends a row, so that a block contains whole rows.
#[derive(Clone)]
struct PlainTextScanner {
    rows: TextRows,
    breaks: u64,
    is_mid_line: bool,
    is_line_blank: bool,
}

impl Scanner for PlainTextScanner {
    fn find_end(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        let mut start = 0;
        for feed in memchr_iter(b'\n', bytes) {
            let ends_row = match self.rows {
                TextRows::Lines => true,
                TextRows::Paragraphs => self.is_line_blank && is_blank(&bytes[start..feed]),
                TextRows::Files => false,
            };
            self.breaks += 1;
            self.is_mid_line = false;
            self.is_line_blank = true;
            start = feed + 1;
            if ends_row {
                return Ok(Some(start));
            }
        }
        self.is_mid_line |= start < bytes.len();
        self.is_line_blank &= is_blank(&bytes[start..]);
        Ok(None)
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }

    fn line(&self) -> u64 {
        self.breaks + u64::from(self.is_mid_line)
    }
}

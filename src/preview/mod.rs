//! A dataset's first rows as a table, for a terminal or a notebook.

mod cells;
#[cfg(feature = "media")]
mod thumbnails;

use std::fmt::{self, Write};
use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use arrow_schema::FieldRef;

use crate::Dataset;
use crate::error::{Printable, Result};
use crate::type_name::type_name;

/// A dataset with more rows than this is truncated to [`TRUNCATED_ROWS`].
const MAX_ROWS: u64 = 60;
const TRUNCATED_ROWS: u64 = 10;
const MAX_COLUMNS: usize = 200;

/// The first rows of a dataset as a table. `Display` prints it as text, with long values truncated.
///
/// ```
/// let table = sheaf::Dataset::open("data/sales.parquet")?.preview(3)?;
/// assert_eq!(table.to_string().lines().count(), 2 + 3);
/// # Ok::<(), sheaf::Error>(())
/// ```
pub struct Preview {
    /// Only the rows that are shown.
    data: Dataset,
    rows: usize,
    columns: Vec<(FieldRef, ArrayRef)>,
    columns_left_out: usize,
}

impl Dataset {
    /// Reads the first `count` rows for display, with their nulls.
    pub fn preview(&self, count: u64) -> Result<Preview> {
        let data = self.head(count)?;
        let rows = data.unchecked_rows(MAX_COLUMNS, cells::MAX_ITEMS)?;
        // A column that cannot be read at all contains null placeholders, which must not be shown as data.
        let column = |(field, values): (&FieldRef, &ArrayRef)| -> (FieldRef, ArrayRef) {
            match field.data_type().is_null() && crate::source::check_column(field, "").is_err() {
                true => (field.clone(), Arc::new(StringArray::from(vec!["<unreadable>"; values.len()]))),
                false => (field.clone(), values.clone()),
            }
        };
        Ok(Preview {
            rows: rows.num_rows(),
            columns: rows.schema_ref().fields().iter().zip(rows.columns()).map(column).collect(),
            columns_left_out: data.schema().fields().len() - rows.num_columns(),
            data,
        })
    }

    /// The notebook view: all rows of a short dataset, otherwise the first few, above the dataset's description.
    pub fn to_html(&self) -> Result<String> {
        let is_short = self.head(MAX_ROWS + 1)?.len()? <= MAX_ROWS;
        let table = self.preview(if is_short { MAX_ROWS } else { TRUNCATED_ROWS })?.to_html();
        // The classes stop MathJax from typesetting text between dollar signs.
        let start = "<div class=\"tex2jax_ignore mathjax_ignore\" style=\"overflow-x: auto\">";
        Ok(format!("{start}{table}<small>{}</small></div>", Escaped(&self.to_string())))
    }
}

impl Preview {
    /// An HTML table, with all text escaped and images as thumbnails.
    pub fn to_html(&self) -> String {
        let mut html = String::from("<table><thead><tr>");
        for (field, _) in &self.columns {
            let name = Printable(field.name()).to_string();
            let data_type = cells::truncated(&type_name(field.data_type()));
            let _ = write!(html, "<th>{}<br><small>{}</small></th>", Escaped(&name), Escaped(&data_type));
        }
        if self.columns_left_out > 0 {
            let _ = write!(html, "<th>… {} more</th>", self.columns_left_out);
        }
        html += "</tr></thead><tbody>";
        for row in 0..self.rows {
            html += "<tr>";
            for (field, values) in &self.columns {
                let _ = match (self.thumbnail(field, values, row), cells::text(values, row)) {
                    (Some(png), Some(text)) => {
                        write!(html, "<td><img src=\"data:image/png;base64,{png}\" title=\"{}\"></td>", Escaped(&text))
                    }
                    (_, Some(text)) => write!(html, "<td>{}</td>", Escaped(&text)),
                    (_, None) => write!(html, "<td><i style=\"opacity: 0.5\">null</i></td>"),
                };
            }
            html += "</tr>";
        }
        html + "</tbody></table>"
    }

    #[cfg(not(feature = "media"))]
    fn thumbnail(&self, _field: &FieldRef, _values: &ArrayRef, _row: usize) -> Option<String> {
        None
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = |(field, values): &(FieldRef, ArrayRef)| {
            let header = [Printable(field.name()).to_string(), cells::truncated(&type_name(field.data_type()))];
            let rows = (0..self.rows).map(|row| cells::text(values, row).unwrap_or_else(|| "null".to_owned()));
            let lines: Vec<String> = header.into_iter().chain(rows).collect();
            (lines.iter().map(|line| line.chars().count()).max().unwrap_or(0), lines)
        };
        let columns: Vec<(usize, Vec<String>)> = self.columns.iter().map(column).collect();
        for line in 0..self.rows + 2 {
            let padded = columns
                .iter()
                .map(|(width, lines)| format!("{}{}", lines[line], " ".repeat(width - lines[line].chars().count())));
            writeln!(f, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        if self.columns_left_out > 0 {
            writeln!(f, "… and {} more columns", self.columns_left_out)?;
        }
        Ok(())
    }
}

/// Text escaped for HTML content and attributes.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match character {
            '&' => f.write_str("&amp;"),
            '<' => f.write_str("&lt;"),
            '>' => f.write_str("&gt;"),
            '"' => f.write_str("&quot;"),
            '\'' => f.write_str("&#x27;"),
            other => f.write_char(other),
        })
    }
}

//! The options of CSV, JSON and plain text, and their syntax in `format=`.

use arrayvec::ArrayString;
use encoding_rs::Encoding;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use crate::error::{Result, bail, error};
use crate::time_text::{ShortYears, YearPosition};

/// The value of an option. It is stored inline, so that a format is `Copy`.
type OptionValue = ArrayString<100>;

/// Characters that are percent-encoded in a value, since commas separate options and spaces are trimmed.
const ESCAPED: &AsciiSet = &CONTROLS.add(b',').add(b'%').add(b' ').add(b'\'').add(b'"').add(b'\\');

/// Separates the null markers within one [`OptionValue`]. A marker cannot contain it.
const NULL_SEPARATOR: char = '\n';

/// Options for parsing CSV. An option that is not set is inferred from the file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CsvOptions {
    pub(in crate::source) separator: Option<Separator>,
    pub(in crate::source) skip: Option<usize>,
    pub(in crate::source) skip_under: Option<usize>,
    pub(in crate::source) skip_last: Option<usize>,
    pub(in crate::source) header: Option<bool>,
    pub(in crate::source) quotes: Option<bool>,
    pub(crate) day_first: Option<bool>,
    pub(in crate::source) year_first: bool,
    pub(in crate::source) backslash_escapes: bool,
    pub(crate) decimal_comma: Option<bool>,
    pub(crate) percent_as_fraction: Option<bool>,
    pub(in crate::source) empty_lines_as_null: Option<bool>,
    pub(in crate::source) encoding: Option<&'static Encoding>,
    nulls: OptionValue,
    /// The format that the options were given with, if not `csv`: for a folder's `metadata.csv` it is `images`.
    given_after: Option<&'static str>,
}

/// The delimiter between cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::source) enum Separator {
    Once(u8),
    Twice(u8),
    /// Any run of spaces and tabs.
    Spaces,
}

impl CsvOptions {
    /// The character between cells: `separator=;`.
    pub fn separator(self, separator: u8) -> Self {
        Self { separator: Some(Separator::Once(separator)), ..self }
    }

    /// A character that separates cells when doubled, and is ordinary text otherwise: `separator=::`.
    pub fn doubled_separator(self, separator: u8) -> Self {
        Self { separator: Some(Separator::Twice(separator)), ..self }
    }

    /// Columns are aligned with any number of spaces or tabs: `separator=spaces`.
    pub fn separated_by_spaces(self) -> Self {
        Self { separator: Some(Separator::Spaces), ..self }
    }

    /// The number of rows above the header, not counting empty ones: `skip=2`.
    pub fn skip(self, rows: usize) -> Self {
        Self { skip: Some(rows), ..self }
    }

    /// The number of rows below the header to skip, such as a row of units: `skip_under=1`.
    pub fn skip_under(self, rows: usize) -> Self {
        Self { skip_under: Some(rows), ..self }
    }

    /// The number of rows at the end of each file to skip, such as a total: `skip_last=1`.
    pub fn skip_last(self, rows: usize) -> Self {
        Self { skip_last: Some(rows), ..self }
    }

    /// The first row is data, and columns are named `column_0` and so on: `no_header`.
    pub fn no_header(self) -> Self {
        Self { header: Some(false), ..self }
    }

    /// The first row that is not skipped is the header, whatever it contains: `header`.
    pub fn header(self) -> Self {
        Self { header: Some(true), ..self }
    }

    /// Quotes are ordinary characters: `no_quotes`.
    pub fn no_quotes(self) -> Self {
        Self { quotes: Some(false), ..self }
    }

    /// Quotes enclose cells, even if the quoted lines look like rows: `quotes`.
    pub fn quotes(self) -> Self {
        Self { quotes: Some(true), ..self }
    }

    /// Whether `01/02/2024` is in February: `day_first` or `month_first`.
    pub fn day_first(self, day_first: bool) -> Self {
        Self { day_first: Some(day_first), ..self }
    }

    /// `24/01/15` is in 2024: `year_first`.
    pub fn year_first(self) -> Self {
        Self { year_first: true, ..self }
    }

    /// Within quotes, `\"` is a quote and `\\` a backslash: `escape=backslash`.
    pub fn backslash_escapes(self) -> Self {
        Self { backslash_escapes: true, ..self }
    }

    pub(in crate::source) fn given_after(self, format: &'static str) -> Self {
        Self { given_after: Some(format), ..self }
    }

    /// Whether the comma in `1,234` is a decimal separator: `decimal_comma` or `decimal_point`.
    pub fn decimal_comma(self, decimal_comma: bool) -> Self {
        Self { decimal_comma: Some(decimal_comma), ..self }
    }

    /// Whether `5%` is 0.05 or 5: `percent=fraction` or `percent=number`.
    pub fn percent_as_fraction(self, as_fraction: bool) -> Self {
        Self { percent_as_fraction: Some(as_fraction), ..self }
    }

    /// Whether an empty line in a file of one column is a null or is skipped: `empty_lines=null` or `empty_lines=skip`.
    pub fn empty_lines_as_null(self, as_null: bool) -> Self {
        Self { empty_lines_as_null: Some(as_null), ..self }
    }

    /// Adds a null marker, which means a missing value in any column: `null=unknown`.
    pub fn null(mut self, word: &str) -> Result<Self> {
        let added = self.nulls.try_push_str(word.trim()).ok().and_then(|()| self.nulls.try_push(NULL_SEPARATOR).ok());
        if added.is_none() || word.trim().is_empty() || word.contains(NULL_SEPARATOR) {
            bail!(Value, "words for null must have one line each, and under 100 bytes in all; found '{word}'");
        }
        Ok(self)
    }

    /// The files' encoding, by a label of the Encoding Standard: `encoding=latin1`.
    pub fn encoding(self, label: &str) -> Result<Self> {
        Ok(Self { encoding: Some(encoding(label)?), ..self })
    }

    /// These options, with those of `other` that decide a cell's value wherever these have none.
    pub(crate) fn or_values_of(self, other: Self) -> Self {
        Self {
            day_first: self.day_first.or(other.day_first),
            year_first: self.year_first || (other.year_first && self.day_first.is_none()),
            decimal_comma: self.decimal_comma.or(other.decimal_comma),
            percent_as_fraction: self.percent_as_fraction.or(other.percent_as_fraction),
            nulls: if self.nulls.is_empty() { other.nulls } else { self.nulls },
            ..self
        }
    }

    /// Where the year is in a column of dates such as `24/01/15`.
    pub(crate) fn year_position(&self, dates: &ShortYears) -> YearPosition {
        match self {
            Self { year_first: true, .. } if dates.fits() => YearPosition::First,
            Self { day_first: Some(_), .. } => YearPosition::Last,
            _ => dates.year_position(),
        }
    }

    pub(crate) fn null_words(&self) -> impl Iterator<Item = &str> {
        self.nulls.split_terminator(NULL_SEPARATOR)
    }

    /// Applies the options in `text` on top of these.
    pub(crate) fn parse(self, text: &str) -> Result<Self> {
        options_in(text).try_fold(self, Self::with)
    }

    fn with(self, option: &str) -> Result<Self> {
        let invalid = || {
            error!(
                Value,
                "format has the CSV option '{option}'; expected day_first, month_first, year_first, decimal_comma, \
                 decimal_point, header, no_header, quotes, no_quotes, escape=backslash, skip=ROWS, \
                 skip_under=ROWS, skip_last=ROWS, null=WORD, \
                 encoding=LABEL, percent=fraction or number, empty_lines=null or skip, or \
                 separator=CHARACTER (once or twice, or comma, tab, space or spaces)"
            )
        };
        Ok(match option.split_once('=').unwrap_or((option, "")) {
            ("day_first", "") => self.day_first(true),
            ("month_first", "") => self.day_first(false),
            ("year_first", "") => self.year_first(),
            ("escape", "backslash") => self.backslash_escapes(),
            ("decimal_comma", "") => self.decimal_comma(true),
            ("decimal_point", "") => self.decimal_comma(false),
            ("no_header", "") => self.no_header(),
            ("header", "") => self.header(),
            ("no_quotes", "") => self.no_quotes(),
            ("quotes", "") => self.quotes(),
            ("skip", rows) => self.skip(rows.parse().map_err(|_| invalid())?),
            ("skip_under", rows) => self.skip_under(rows.parse().map_err(|_| invalid())?),
            ("skip_last", rows) => self.skip_last(rows.parse().map_err(|_| invalid())?),
            ("percent", "fraction") => self.percent_as_fraction(true),
            ("percent", "number") => self.percent_as_fraction(false),
            ("empty_lines", "null") => self.empty_lines_as_null(true),
            ("empty_lines", "skip") => self.empty_lines_as_null(false),
            ("null", word) => self.null(&percent_decode_str(word).decode_utf8_lossy())?,
            ("encoding", label) => self.encoding(label)?,
            ("separator", "comma") => self.separator(b','),
            ("separator", "tab") => self.separator(b'\t'),
            ("separator", "space") => self.separator(b' '),
            ("separator", "spaces") => self.separated_by_spaces(),
            ("separator", characters) => match *percent_decode_str(characters).collect::<Vec<u8>>() {
                [one] => self.separator(one),
                [first, second] if first == second => self.doubled_separator(first),
                _ => return Err(invalid()),
            },
            _ => return Err(invalid()),
        })
    }

    /// The `format=` argument with these options and `option`, as a hint for an error.
    pub(in crate::source) fn suggest(&self, option: &str) -> String {
        suggestion(self.given_after.unwrap_or("csv"), self.to_strings(), option)
    }

    /// Each option that is set, as [`Self::parse`] reads it.
    pub(crate) fn to_strings(self) -> Vec<String> {
        let either = |choice: Option<bool>, yes: &str, no: &str| choice.map(|is| if is { yes } else { no }.to_owned());
        let rows = |name: &str, count: Option<usize>| count.map(|count| format!("{name}={count}"));
        let separator = self.separator.map(|separator| match separator {
            Separator::Once(b',') => "comma".to_owned(),
            Separator::Once(b'\t') => "tab".to_owned(),
            Separator::Once(b' ') => "space".to_owned(),
            Separator::Once(byte) => escaped([byte]),
            Separator::Twice(byte) => escaped([byte; 2]),
            Separator::Spaces => "spaces".to_owned(),
        });
        let options = [
            encoding_option(self.encoding),
            separator.map(|separator| format!("separator={separator}")),
            either(self.header, "header", "no_header"),
            rows("skip", self.skip),
            rows("skip_under", self.skip_under),
            rows("skip_last", self.skip_last),
            either(self.quotes, "quotes", "no_quotes"),
            self.backslash_escapes.then(|| "escape=backslash".to_owned()),
            either(self.day_first, "day_first", "month_first"),
            self.year_first.then(|| "year_first".to_owned()),
            either(self.decimal_comma, "decimal_comma", "decimal_point"),
            either(self.percent_as_fraction, "percent=fraction", "percent=number"),
            either(self.empty_lines_as_null, "empty_lines=null", "empty_lines=skip"),
        ];
        options.into_iter().flatten().chain(self.null_words().map(|word| format!("null={}", escaped(word)))).collect()
    }
}

/// Options for parsing JSON.
///
/// ```
/// use sheaf::{Format, JsonOptions};
/// assert_eq!("json:records=data".parse::<Format>()?, Format::Json(JsonOptions::default().records("data")?));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct JsonOptions {
    pub(in crate::source) rows: Option<JsonRows>,
    pub(in crate::source) encoding: Option<&'static Encoding>,
}

/// Where the rows are in a JSON document.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::source) enum JsonRows {
    Lines,
    Under(OptionValue),
    Columns,
    Index,
}

impl JsonOptions {
    /// The key that contains the rows, with dots between the keys of nested objects: `records=data`.
    pub fn records(self, key: &str) -> Result<Self> {
        let key = OptionValue::from(key)
            .map_err(|_| error!(Value, "records takes a key of at most 100 bytes, not '{key}'"))?;
        Ok(Self { rows: Some(JsonRows::Under(key)), ..self })
    }

    /// Each outermost object is a row, even in a file that has only one: `lines`.
    pub fn lines(self) -> Self {
        Self { rows: Some(JsonRows::Lines), ..self }
    }

    /// Whether each member of the top-level object is a column or a row: `orient=columns` or `orient=index`.
    pub fn members_as_columns(self, as_columns: bool) -> Self {
        Self { rows: Some(if as_columns { JsonRows::Columns } else { JsonRows::Index }), ..self }
    }

    pub(in crate::source) fn without_rows(self) -> Self {
        Self { rows: None, ..self }
    }

    /// The files' encoding, by a label of the Encoding Standard: `encoding=latin1`.
    pub fn encoding(self, label: &str) -> Result<Self> {
        Ok(Self { encoding: Some(encoding(label)?), ..self })
    }

    /// Applies the options in `text` on top of these.
    pub(in crate::source) fn parse(self, text: &str) -> Result<Self> {
        options_in(text).try_fold(self, |options, option| match option.split_once('=') {
            Some(("records", key)) => options.records(&percent_decode_str(key).decode_utf8_lossy()),
            Some(("encoding", label)) => options.encoding(label),
            Some(("orient", orient @ ("columns" | "index"))) => Ok(options.members_as_columns(orient == "columns")),
            None if option == "lines" => Ok(options.lines()),
            _ => bail!(Value, "format has the JSON option '{option}'; expected records=KEY, orient=columns or index, lines or encoding=LABEL"),
        })
    }

    /// The `format=` argument with these options and `option`, as a hint for an error.
    pub(in crate::source) fn suggest(&self, option: &str) -> String {
        suggestion("json", self.to_strings(), option)
    }

    /// Each option that is set, as [`Self::parse`] reads it.
    pub(in crate::source) fn to_strings(self) -> Vec<String> {
        let rows = self.rows.map(|rows| match rows {
            JsonRows::Lines => "lines".to_owned(),
            JsonRows::Under(key) => format!("records={}", escaped(key.as_str())),
            JsonRows::Columns => "orient=columns".to_owned(),
            JsonRows::Index => "orient=index".to_owned(),
        });
        [encoding_option(self.encoding), rows].into_iter().flatten().collect()
    }
}

/// Options for reading plain text.
///
/// ```
/// use sheaf::{Format, TextRows};
/// assert_eq!("text:paragraphs".parse::<Format>()?, Format::Text(TextRows::Paragraphs.into()));
/// # Ok::<(), sheaf::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TextOptions {
    pub(in crate::source) rows: TextRows,
    pub(in crate::source) encoding: Option<&'static Encoding>,
}

/// The unit of plain text that becomes a row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TextRows {
    /// Each line, even an empty one, without its line break.
    #[default]
    Lines,
    /// Each block of lines between blank lines.
    Paragraphs,
    /// Each whole file.
    Files,
}

impl From<TextRows> for TextOptions {
    fn from(rows: TextRows) -> Self {
        Self { rows, encoding: None }
    }
}

impl TextOptions {
    /// The files' encoding, by a label of the Encoding Standard: `encoding=latin1`.
    pub fn encoding(self, label: &str) -> Result<Self> {
        Ok(Self { encoding: Some(encoding(label)?), ..self })
    }

    /// Applies the options in `text` on top of these.
    pub(in crate::source) fn parse(self, text: &str) -> Result<Self> {
        options_in(text).try_fold(self, |options, option| match option.split_once('=').unwrap_or((option, "")) {
            ("lines", "") => Ok(Self { rows: TextRows::Lines, ..options }),
            ("paragraphs", "") => Ok(Self { rows: TextRows::Paragraphs, ..options }),
            ("files", "") => Ok(Self { rows: TextRows::Files, ..options }),
            ("encoding", label) => options.encoding(label),
            _ => bail!(
                Value,
                "format has the text option '{option}'; expected lines, paragraphs or files, or encoding=LABEL"
            ),
        })
    }

    /// The `format=` argument with these options and `option`, as a hint for an error.
    pub(in crate::source) fn suggest(&self, option: &str) -> String {
        suggestion("text", self.to_strings(), option)
    }

    /// Each option that is set, as [`Self::parse`] reads it.
    pub(in crate::source) fn to_strings(self) -> Vec<String> {
        let rows = match self.rows {
            TextRows::Lines => None,
            TextRows::Paragraphs => Some("paragraphs".to_owned()),
            TextRows::Files => Some("files".to_owned()),
        };
        [rows, encoding_option(self.encoding)].into_iter().flatten().collect()
    }
}

pub(super) fn options_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(|option| option.trim_matches(' ')).filter(|option| !option.is_empty())
}

fn suggestion(format: &str, mut options: Vec<String>, option: &str) -> String {
    let name = option.split_inclusive('=').next().filter(|name| name.ends_with('=') && *name != "null=");
    options.retain(|given| name.is_none_or(|name| !given.starts_with(name)));
    options.push(option.to_owned());
    format!("format='{format}:{}'", options.join(","))
}

/// Percent-encodes `value` for use in an option.
pub(in crate::source) fn escaped(value: impl AsRef<[u8]>) -> String {
    percent_encode(value.as_ref(), ESCAPED).to_string()
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    // Python writes some labels with other punctuation, such as `latin-1` and `euc_kr`.
    let variants = [label.to_owned(), label.replace('_', "-"), label.replace(['_', '-'], "")];
    variants.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())).ok_or_else(|| {
        error!(
            Value,
            "format has the encoding '{label}'; expected a label of the Encoding Standard, such as latin1, \
             windows-1251, shift_jis, gbk or utf-16le"
        )
    })
}

fn encoding_option(encoding: Option<&'static Encoding>) -> Option<String> {
    encoding.map(|encoding| format!("encoding={}", encoding.name().to_ascii_lowercase()))
}

//! `sheaf chat`: shows the tokens of a row that are trained on.

use std::io::{IsTerminal, Write};

use arrow::compute::{cast, concat_batches};
use arrow::datatypes::Int32Type;
use arrow_array::RecordBatchReader;
use arrow_array::cast::AsArray;
use arrow_schema::DataType;

use super::data_flags::DataFlags;
use super::{EarlyExit, counted};
use crate::error::{Printable, Result, bail};
use crate::text::IGNORED;
use crate::{Dataset, Index, Tokenizer};

#[derive(clap::Args)]
#[command(mut_arg("tokenizer", |tokenizer| tokenizer.required(true)))]
pub(super) struct ShowChat {
    /// The row to show
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    row: i64,
    #[command(flatten)]
    data: DataFlags,
}

impl ShowChat {
    pub fn run(mut self, out: &mut dyn Write) -> Result<(), EarlyExit> {
        let flags = &mut self.data.steps.text;
        let tokenizer = Tokenizer::open(flags.tokenizer.as_ref().expect("it is required"))?;
        flags.chat_command_tokenizer = Some(tokenizer.clone());
        let (ids, labels) = read_row(&self.data.open(0)?, self.row)?;
        let is_learned: Vec<bool> = labels.iter().map(|&label| label != IGNORED).collect();
        let [open, close] =
            if std::io::stdout().is_terminal() { ["\x1b[32m⟦", "⟧\x1b[0m"] } else { ["⟦", "⟧"] };

        let mut start = 0;
        for run in is_learned.chunk_by(|a, b| a == b) {
            let text = tokenizer.decode(&ids[start..start + run.len()])?;
            let text = text.split('\n').map(|line| Printable(line).to_string()).collect::<Vec<_>>().join("\n");
            if run[0] { write!(out, "{open}{text}{close}") } else { write!(out, "{text}") }?;
            start += run.len();
        }
        let learned = is_learned.iter().filter(|&&is_learned| is_learned).count();
        Ok(writeln!(
            out,
            "\n\n{}, of which the {learned} in ⟦ ⟧ are learned",
            counted(ids.len() as u64, "token", "tokens")
        )?)
    }
}

/// The ids and labels of one row. A later step, such as `--compute`, may have changed their types or lengths.
fn read_row(chats: &Dataset, row: i64) -> Result<(Vec<i32>, Vec<i32>)> {
    let reader = chats.select(["input_ids", "labels"])?.take(&Index::Int(row))?.reader()?;
    let rows = concat_batches(&reader.schema(), &reader.collect::<Result<Vec<_>, _>>()?)?;
    let list = |column: usize| -> Result<Vec<i32>> {
        let lists = cast(rows.column(column), &DataType::new_list(DataType::Int32, true))?;
        Ok(lists.as_list::<i32>().value(0).as_primitive::<Int32Type>().values().to_vec())
    };
    let ids = list(0)?;
    let labels = list(1)?;
    if labels.len() != ids.len() {
        bail!(Value, "expected a label for each of the {} tokens, found {}", ids.len(), labels.len());
    }
    Ok((ids, labels))
}

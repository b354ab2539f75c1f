//! Prints rows as a table, as CSV or as JSON Lines.

mod csv;
mod printer;
mod table;

use std::fmt;
use std::io::{self, Write};
use std::str::FromStr;

use arrow::array::RecordBatch;
use lough_common::Error;

pub(crate) use self::printer::Object;
use self::printer::Printer;
use self::table::Page;

/// How much text gathers before it is handed to the writer.
const CHUNK_BYTES: usize = 64 << 10;

/// How rows are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    /// Aligned columns, for people.
    Table,
    /// Comma-separated values under a header.
    Csv,
    /// One JSON object per row.
    Jsonl,
}

impl fmt::Display for OutputFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "table",
            Self::Csv => "csv",
            Self::Jsonl => "jsonl",
        })
    }
}

impl FromStr for OutputFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let named = |format: &Self| format.to_string().eq_ignore_ascii_case(text);
        let format = [Self::Table, Self::Csv, Self::Jsonl].into_iter().find(named);
        format.ok_or_else(|| Error::invalid(format!("{text:?} is not a format; use table, csv or jsonl")))
    }
}

/// Prints results, each made of batches with one schema. It does its own buffering, so end with
/// [`RowWriter::end_result`]. Errors of the underlying writer are returned as they are.
pub struct RowWriter<W: Write> {
    out: W,
    format: OutputFormat,
    /// Text that `out` has not been given yet.
    text: String,
    /// Whether the current result has had a batch.
    begun: bool,
    page: Page,
}

impl<W: Write> RowWriter<W> {
    /// A writer that has printed nothing.
    pub fn new(out: W, format: OutputFormat) -> Self {
        Self { out, format, text: String::new(), begun: false, page: Page::default() }
    }

    /// Adds rows to the current result. A batch without rows still gives the result its header.
    pub fn write(&mut self, rows: &RecordBatch) -> io::Result<()> {
        let fields = rows.schema_ref().fields();
        let object = Object::new(fields, rows.columns())?;
        if !std::mem::replace(&mut self.begun, true) {
            match self.format {
                OutputFormat::Table => self.page.begin(fields),
                OutputFormat::Csv => csv::header(fields, &mut self.text),
                OutputFormat::Jsonl => {}
            }
        }
        let mut cell = String::new();
        for row in 0..rows.num_rows() {
            let columns: &[Printer] = object.columns();
            match self.format {
                OutputFormat::Table => self.page.push(columns, row, &mut self.text)?,
                OutputFormat::Csv => csv::row(columns, row, &mut cell, &mut self.text)?,
                OutputFormat::Jsonl => {
                    object.json(row, &mut self.text)?;
                    self.text.push('\n');
                }
            }
            if self.text.len() >= CHUNK_BYTES {
                self.hand_over()?;
            }
        }
        Ok(())
    }

    /// Shows all rows so far. The result goes on afterwards.
    pub fn flush(&mut self) -> io::Result<()> {
        self.page.print(&mut self.text);
        self.hand_over()?;
        self.out.flush()
    }

    /// Shows all rows so far. The next batch begins a new result, with its own header.
    pub fn end_result(&mut self) -> io::Result<()> {
        self.begun = false;
        self.flush()
    }

    fn hand_over(&mut self) -> io::Result<()> {
        let result = self.out.write_all(self.text.as_bytes());
        self.text.clear();
        result
    }
}

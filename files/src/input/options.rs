//! What a user may say about a file, where it would otherwise be worked out.

use std::num::NonZeroU64;
use std::path::Path;
use std::str::FromStr;

use lough_common::{Error, Result};

use crate::value::Spelling;
use crate::{DateOrder, DecimalMark};

/// How to read an input. Whatever is `None` is worked out from its content.
#[derive(Clone, Copy, Debug, Default)]
pub struct InputOptions {
    /// The format.
    pub format: Option<InputFormat>,
    /// What separates the cells of a CSV file.
    pub delimiter: Option<Delimiter>,
    /// The line of a CSV file's header. Lines above it are skipped.
    pub header_line: Option<NonZeroU64>,
    /// How to read `01/02/2024`.
    pub date_order: Option<DateOrder>,
    /// How to read `1,234` and `1.234`.
    pub decimal_mark: Option<DecimalMark>,
}

impl InputOptions {
    pub(super) fn spelling(&self) -> Spelling {
        Spelling { date_order: self.date_order, decimal_mark: self.decimal_mark, points_may_group: false }
    }

    /// Recognises binary formats by an input's first bytes.
    pub(super) fn settle_format(&mut self, head: &[u8]) -> Result<()> {
        let remedy = match head {
            [b'P', b'A', b'R', b'1', ..] => {
                self.format.get_or_insert(InputFormat::Parquet);
                return Ok(());
            }
            [b'P', b'K', 3, 4, ..] => {
                "a ZIP archive or a workbook; pipe it through `unzip -p`, or save it as CSV"
            }
            [0x1F, 0x8B, ..] => "compressed; pipe it through `gzip -dc`",
            [0x28, 0xB5, 0x2F, 0xFD, ..] => "compressed; pipe it through `zstd -dc`",
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("the input is {remedy}")))
    }

    pub(super) fn refuse_csv_options(&self) -> Result<()> {
        if self.delimiter.is_some() || self.header_line.is_some() {
            return Err(Error::invalid(
                "--delimiter and --header-line are for CSV, and the input is not CSV",
            ));
        }
        Ok(())
    }
}

/// A format that can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputFormat {
    /// Delimited text under a header.
    Csv,
    /// JSON objects, one after another or in one array.
    Json,
    /// Apache Parquet.
    Parquet,
}

impl InputFormat {
    pub(super) fn of_extension(path: &Path) -> Option<Self> {
        path.extension()?.to_str()?.parse().ok()
    }
}

impl FromStr for InputFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "csv" | "tsv" => Ok(Self::Csv),
            "json" | "jsonl" | "ndjson" => Ok(Self::Json),
            "parquet" => Ok(Self::Parquet),
            _ => Err(Error::invalid("use csv, json or parquet")),
        }
    }
}

/// The character between the cells of a CSV file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delimiter(pub(super) u8);

impl FromStr for Delimiter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.as_bytes() {
            b"tab" | b"\\t" => Ok(Self(b'\t')),
            &[byte] if !b"\"\r\n ".contains(&byte) => Ok(Self(byte)),
            _ => Err(Error::invalid("use tab, or one ASCII character other than a quote or a space")),
        }
    }
}

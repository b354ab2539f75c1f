//! Where commands print their rows.

use std::io::{self, BufWriter, Stdout};

use lough_files::{OutputFormat, RowWriter};

pub type Output = RowWriter<BufWriter<Stdout>>;

#[derive(clap::Args)]
pub struct FormatArgs {
    /// How to print rows
    #[arg(long, value_name = "table|csv|jsonl", default_value = "table", global = true)]
    pub format: OutputFormat,
}

impl FormatArgs {
    pub fn stdout(&self) -> Output {
        stdout(self.format)
    }
}

pub fn stdout(format: OutputFormat) -> Output {
    RowWriter::new(BufWriter::with_capacity(64 << 10, io::stdout()), format)
}

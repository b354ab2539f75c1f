//! Reads CSV, JSON and Parquet files as rows of Lough tables, and prints rows as text.
//!
//! An [`Input`] infers a table from a file, checks the file against a table, and yields its rows.
//! A [`RowWriter`] prints rows so that an `Input` reads them back unchanged. Memory stays bounded in
//! both. [`MessageReader`] and [`JsonRows`] do the same for the keys and values of messages. Every call blocks, and nothing here talks to a node.

mod column;
mod formula;
mod infer;
mod input;
mod json;
mod json_path;
mod messages;
mod names;
mod output;
#[cfg(test)]
mod tests;
mod value;

pub use column::parse_value;
pub use infer::Inferred;
pub use input::{Delimiter, Input, InputFormat, InputOptions, Load, Titles};
pub use json_path::JsonPath;
pub use messages::{JsonRows, MessageReader};
pub use names::resolve_columns;
pub use output::{OutputFormat, RowWriter};
pub use value::{DateOrder, DecimalMark};

//! Reads CSV, JSON and Parquet files as rows of Lough tables, and prints rows as text.
//!
//! Nothing here talks to a node.

mod column;
mod formula;
mod json;
mod names;
mod output;
mod value;

pub use column::parse_value;
pub use output::{OutputFormat, RowWriter};
pub use value::{DateOrder, DecimalMark};

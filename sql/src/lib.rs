//! SQL over the log and the lake of Lough, on DataFusion.
//!
//! A call's text is parsed whole (`syntax`), and its statements then run in order (`statements`).
//! DataFusion plans and runs queries (`planning`) over one moment of each table (`tables`). It is
//! never handed any other kind of statement, so SQL cannot reach its files, settings or catalog.
//!
//! The node is reached only through the caller's own session, and the lake through `lough-tiering`.

mod engine;
mod failure;
mod filter;
mod limits;
mod memory;
mod output;
mod planning;
mod statements;
mod syntax;
mod tables;
mod type_names;

pub use engine::Engine;
pub use filter::RowFilter;
pub use syntax::{is_complete, last_use};

//! What every part of Lough agrees on: tables and their types, the batch formats, key encoding and
//! the bucket hash, merging, and the messages between a client and a node.
//!
//! Nothing here opens a socket or a file.

pub mod batch;
pub mod binary_row;
pub mod clock;
pub mod kafka;
pub mod limits;
pub mod merge;
pub mod options;
pub mod partition;
pub mod routing;
pub mod row;
pub mod service;
pub mod wire;

mod changes;
mod conform;
mod error;
mod ids;
mod name;
mod schema;
mod table;
mod types;

pub use changes::{Changes, RowKind};
pub use conform::{cast_exactly, conform};
pub use error::{Error, ErrorKind, Result};
pub use ids::{BucketId, FieldId, Offset, ProducerId, SchemaId, Sequence, SnapshotId, TableId};
pub use name::{TableName, check_name};
pub use schema::{Projection, RESERVED_COLUMNS, Schema};
pub use table::{Alteration, Place, Rescale, Table, TableDefinition};
pub use types::{DataType, Field};

/// What SQL tools call the one catalog of a node.
pub const CATALOG: &str = "lough";

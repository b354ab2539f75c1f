//! Fixed bounds on what a client may send. Input past one is refused before it is allocated.

/// Bytes in one frame on the wire.
pub const FRAME_BYTES: usize = 64 << 20;
/// Bytes in one batch as it is sent and stored. It leaves room in a frame for smaller ones beside it.
pub const BATCH_BYTES: usize = 48 << 20;
/// Bytes in one batch once it is decompressed.
pub const DECODED_BATCH_BYTES: usize = 128 << 20;
/// Rows in one batch.
pub const BATCH_ROWS: usize = 1 << 20;
/// Bytes that a batch's rows would take as nulls in all their table's columns, also those that it leaves out.
pub const PADDING_BYTES: usize = 512 << 20;
/// Bytes in one row.
pub const ROW_BYTES: usize = 16 << 20;
/// Bytes of changelog that one of a producer's writes may cause in one shard, by replacing large rows.
pub const REPLACED_BYTES: usize = 512 << 20;
/// Bytes in one primary key, or in one partition's values.
pub const KEY_BYTES: usize = 32 << 10;
/// Fields in a table, nested ones included.
pub const FIELDS: usize = 4096;
/// Fields that a table has in its whole life, dropped ones included.
pub const FIELD_IDS: u32 = 1 << 18;
/// Changes in one `ALTER TABLE`.
pub const ALTERATIONS: usize = 512;
/// Times that a table is altered or rescaled.
pub const VERSIONS: u32 = u16::MAX as u32;
/// Bytes in a table's definition, with its earlier versions.
pub const DEFINITION_BYTES: usize = 8 << 20;
/// Levels of arrays, maps and rows inside each other.
pub const NESTING: usize = 16;
/// Buckets in a table.
pub const BUCKETS: u32 = 16_384;
/// Bytes in the name of a database, table or column.
pub const NAME_BYTES: usize = 250;
/// Bytes in all the options and comments of a table.
pub const METADATA_BYTES: usize = 1 << 20;
/// Conversations that one connection may have open. Each producer, consumer and running call has one.
pub const CONVERSATIONS: u32 = 1024;
/// Writes that one producer may have sent and not yet seen acknowledged. A node remembers this many
/// per producer and bucket, so that it can answer any of them again.
pub const WRITES_IN_FLIGHT: usize = 16;

//! What a client and a node say to each other.
//!
//! A *conversation* is a stream of requests and a stream of replies. Its first request decides what
//! may follow; most conversations are one request and one reply. What a conversation holds on the
//! node, such as a view or a transaction, is released when it ends. An error ends it.

pub mod groups;

mod frame;
mod ipc;
mod lake;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use frame::{FRAME_PREFIX_BYTES, Frame, frame_len};
pub use ipc::{decode_ipc, encode_ipc};
pub use lake::{
    DroppedLake, DroppedTable, LakeSnapshot, LakeState, LakeTask, LogPosition, Reservation, Retained,
    TableView,
};

use self::groups::{GroupReply, GroupRequest};
use crate::{
    Alteration, BucketId, FieldId, Offset, Result, SchemaId, Sequence, SnapshotId, Table, TableDefinition,
    TableId, TableName,
};

/// The protocol's name and version, as TLS negotiates it.
pub const ALPN: &[u8] = b"lough/1";

/// A place in every bucket of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Seek {
    /// The first row that the log still has.
    Earliest,
    /// The next row to be written.
    Latest,
    /// The first row appended at or after this time, in milliseconds since the Unix epoch.
    Time(i64),
}

/// A stretch of one bucket's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BucketRange {
    /// The bucket.
    pub bucket: BucketId,
    /// The first offset.
    pub start: Offset,
    /// The offset after the last. Without one, the read follows the log for ever.
    pub end: Option<Offset>,
}

/// What a read takes from the log. Any other batch arrives as just its header.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// The rows, with all their columns.
    Rows,
    /// The rows, with only these columns.
    Columns(Vec<FieldId>),
    /// The same, without the `-U` rows. The ranges must begin and end between batches.
    NewRows(Vec<FieldId>),
    /// The state of keys that have no row.
    Hidden,
}

/// Statements to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SqlCall {
    /// Where a table is that is named without a database.
    pub database: Option<String>,
    /// Their text.
    pub statements: String,
    /// Values for `?` or `$1` and so on, as an Arrow IPC stream with a column for each. There can then be
    /// only one statement. It runs for each row, but an `INSERT … VALUES` writes all its rows at once.
    pub parameters: Option<Bytes>,
    /// The one statement is not run. Two batches without rows give its result's columns, which are none
    /// unless it is a query, and its parameters.
    pub only_describes: bool,
}

/// From a client to a node. Each variant names the reply that it gets.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Request {
    /// The first conversation of a connection. [`Reply::Done`].
    Authenticate { token: String },

    /// [`Reply::Done`].
    CreateDatabase { name: String },
    /// Without `cascade`, only an empty database is dropped. [`Reply::Done`].
    DropDatabase { name: String, cascade: bool },
    /// [`Reply::Databases`].
    ListDatabases,
    /// [`Reply::Table`].
    CreateTable { name: TableName, definition: TableDefinition },
    /// With `purge`, the table cannot be restored. [`Reply::Done`].
    DropTable { name: TableName, purge: bool },
    /// [`Reply::DroppedTables`].
    ListDroppedTables,
    /// Whether a table exists or can be restored. [`Reply::Found`], with one answer.
    IsKept { table: TableId },
    /// Gives a dropped table its name back. [`Reply::Done`].
    RestoreTable { table: TableId },
    /// Gives up a dropped table for good. [`Reply::Done`].
    PurgeTable { table: TableId },
    /// Makes all the changes or none. [`Reply::Table`].
    AlterTable { name: TableName, alterations: Vec<Alteration> },
    /// Raises the log's bucket count. [`Reply::Table`].
    Rescale { name: TableName, bucket_count: u32 },
    /// Drops the partitions whose values the frame's one batch has, but none that the log has a row of
    /// from these offsets on. [`Reply::Done`].
    DropPartitions { table: TableId, unless_written_from: Option<Vec<Offset>> },
    /// [`Reply::Tables`].
    ListTables { database: String },
    /// [`Reply::Table`].
    GetTable { name: TableName },

    /// Appends the frame's batches, at most one per bucket, whose rows were routed over `bucket_count`.
    /// For each, `follows` has the sequence of the producer's previous write to that bucket, if that is
    /// still unacknowledged. More `Append`s may come before this one is answered, and are answered in
    /// order. [`Reply::Appended`].
    Append { table: TableId, bucket_count: u32, follows: Vec<Option<Sequence>> },

    /// Starts an all-or-nothing write. If `exclusive`, the table's other writers wait until it ends,
    /// and `schema` has to be the newest, or rows that are written back would lose their new columns.
    /// [`Reply::Begun`].
    Begin { table: TableId, schema: SchemaId, exclusive: bool },
    /// Adds the frame's batches to the write that this conversation began. [`Reply::Done`].
    Stage,
    /// Makes all that was staged visible at once. [`Reply::Done`].
    Commit,

    /// Reads the log. [`Reply::Done`] once the ranges are held against retention, then any number of
    /// [`Reply::Batches`]. A range's first batch may begin before it. [`Reply::Table`] comes ahead of
    /// anything that was written under a version after `schema`.
    Read { table: TableId, schema: SchemaId, ranges: Vec<BucketRange>, content: Content },
    /// [`Reply::Offsets`].
    Offsets { table: TableId, seek: Seek },
    /// [`Reply::View`]. The log and the snapshot that the view needs are kept until the conversation ends.
    View { table: TableId },
    /// The table's rows at one moment. [`Reply::Offsets`] with that moment, any number of
    /// [`Reply::Batches`], and [`Reply::Done`]. The log from that moment on is kept until the
    /// conversation ends.
    Snapshot { table: TableId, columns: Option<Vec<FieldId>> },
    /// Looks up the keys in the frame's one batch. [`Reply::Found`]. More `Lookup`s may follow.
    Lookup { table: TableId },
    /// Finds the rows whose keys begin with a row of the frame's one batch, which has the key's first
    /// `width` columns. Any number of [`Reply::Batches`], and [`Reply::Done`]. With `at_once`, they have all
    /// or none of each transaction, and too many of them fail with `OutOfRange`.
    LookupPrefix { table: TableId, width: usize, at_once: bool },
    /// About consumer groups. [`Reply::Group`].
    Group(GroupRequest),
    /// For each statement: [`Reply::Rows`] at least once if it is a query, or [`Reply::Changed`] if it
    /// writes rows, and then [`Reply::Statement`].
    Sql(SqlCall),

    /// [`Reply::LakeTasks`].
    LakeTasks,
    /// [`Reply::Lake`].
    LakeState { table: TableId },
    /// Claims the table's next snapshot. [`Reply::Done`], or a conflict if it is not the next.
    ReserveSnapshot { table: TableId, reservation: Reservation },
    /// Records that the reserved snapshot is in the lake. [`Reply::Done`], also when repeated.
    ConfirmSnapshot { table: TableId, snapshot: SnapshotId },
    /// Records that a dropped table's lake is out of the way. [`Reply::Done`].
    ForgetLake { lake: DroppedLake },
    /// [`Reply::Lake`]. The files of this snapshot, or else of the newest, are kept until the conversation
    /// ends, and so are files that are written meanwhile.
    HoldSnapshot { table: TableId, snapshot: Option<SnapshotId> },
    /// Expires the snapshots before `earliest`, and refuses commits of files from before a time, as far
    /// as either is safe. [`Reply::Retained`].
    Release { table: TableId, earliest: SnapshotId, orphans_before_ms: i64 },
    /// Whether the node finds anything in this folder of its archive. [`Reply::Found`], with one answer.
    ProbeArchive { folder: String },
    /// Says why a task on a table's lake fails, or that it no longer does. [`Reply::Done`].
    ReportTrouble { table: TableId, task: String, trouble: Option<String> },
}

/// From a node to a client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// It worked.
    Done,
    /// Database names, sorted.
    Databases(Vec<String>),
    /// One table.
    Table(Arc<Table>),
    /// Tables, sorted by name.
    Tables(Vec<Arc<Table>>),
    /// For each batch of an append, the offsets that it got or why it was refused.
    Appended(Vec<Result<Range<Offset>>>),
    /// A transaction has begun. Its rows are to be routed over this many buckets.
    Begun(u32),
    /// About consumer groups.
    Group(GroupReply),
    /// The frame's batches are the next part of a read, a snapshot or a lookup by prefix.
    Batches,
    /// One offset per bucket.
    Offsets(Vec<Offset>),
    /// A table at one moment.
    View(TableView),
    /// For each key, whether it has a row. The frame's batches hold those rows, in order.
    Found(Vec<bool>),
    /// Part of a query's result, as an Arrow IPC stream.
    Rows(Bytes),
    /// The rows that a statement has written.
    Changed(u64),
    /// A statement has ended. For one that is not a query, this says what it did.
    Statement(Option<String>),
    /// What there is to tier, and what there is to remove.
    LakeTasks(Vec<LakeTask>, Vec<DroppedLake>),
    /// What the catalog knows of one table's lake.
    Lake(LakeState),
    /// What a clean-up has to leave.
    Retained(Retained),
    /// The tables that can be restored, oldest drop first.
    DroppedTables(Vec<DroppedTable>),
}

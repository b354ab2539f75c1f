//! Where a table's lake stands against its log.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::partition::PartitionDrop;
use crate::{Offset, SchemaId, SnapshotId, Table, TableId, TableName};

/// One moment in a table's log. It never falls inside a batch or an all-or-nothing write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPosition {
    /// Each bucket's next offset.
    pub offsets: Vec<Offset>,
    /// Bytes that had ever been written to the table's log. Backlog is a difference of two of these.
    pub written_bytes: u64,
    /// The time of the last [`PartitionDrop`] before this moment, or zero.
    pub dropped_ms: i64,
}

/// A snapshot of the lake, and the log that it holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LakeSnapshot {
    /// Its id.
    pub id: SnapshotId,
    /// It holds everything before this.
    pub position: LogPosition,
}

/// A snapshot that the catalog has accepted, and that may not be in the lake yet.
///
/// It carries the snapshot file's bytes, so that any worker can finish a commit that another began,
/// and so that a worker that wakes from a pause can only write what is already there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reservation {
    /// The snapshot.
    pub snapshot: LakeSnapshot,
    /// The content of its file.
    pub content: Bytes,
    /// The earliest time in the name of any file that it adds.
    pub begun_ms: i64,
}

/// What the catalog knows of one table's lake.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LakeState {
    /// The newest snapshot known to be in the lake.
    pub committed: Option<LakeSnapshot>,
    /// A commit under way. No other can be reserved until it is confirmed.
    pub pending: Option<Reservation>,
    /// The id that the next reservation must have. A table that takes the name of one that was
    /// dropped in mid-commit or after an expiry starts past that one's ids, and so not at 1.
    pub next_snapshot: SnapshotId,
    /// The oldest snapshot that has not expired. All from there to the newest are in the lake.
    pub earliest: SnapshotId,
    /// Files from before this time that no snapshot names may be removed, so no commit may bring any.
    pub orphans_before_ms: i64,
}

/// What a clean-up of a lake has to leave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retained {
    /// The lake, with the bounds that the clean-up was granted.
    pub state: LakeState,
    /// Expired snapshots that readers or workers still hold.
    pub held: Vec<SnapshotId>,
}

/// A dropped table that can still be restored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DroppedTable {
    /// The table as it was.
    pub table: Arc<Table>,
    /// When it was dropped.
    pub dropped_ms: i64,
}

/// A table at one moment: a lake snapshot, and the log from there to `end`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableView {
    /// The table, with every column that a row in the view has.
    pub table: Arc<Table>,
    /// The lake half, if there is one yet.
    pub lake: Option<LakeSnapshot>,
    /// Where the log half starts in each bucket: the lake's offsets, or else the start of the log.
    pub start: Vec<Offset>,
    /// Where the log half ends. It holds every write acknowledged before the view was asked for.
    pub end: LogPosition,
    /// The drops up to `end` that the lake half has not applied, oldest first.
    pub drops: Vec<PartitionDrop>,
}

/// A table that is tiered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LakeTask {
    /// Its id.
    pub table: TableId,
    /// Its name.
    pub name: TableName,
    /// Log that is not in a confirmed snapshot.
    pub backlog_bytes: u64,
    /// Its newest version.
    pub schema: SchemaId,
    /// Whether partitions have been dropped that its lake still has.
    pub has_drops: bool,
    /// Its newest confirmed snapshot.
    pub snapshot: Option<SnapshotId>,
    /// Why its lake is not kept up, as a worker has reported it.
    pub trouble: Option<String>,
}

/// A dropped table whose lake has still to be removed. While it holds the folder, a table of the same name
/// cannot reserve a snapshot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DroppedLake {
    /// Its id.
    pub table: TableId,
    /// The name that it had.
    pub name: TableName,
    /// Whether its schema and snapshots may still be where Paimon looks for a table of that name.
    pub holds_folder: bool,
    /// While the table can be restored, only its folder is given up, and its files stay.
    pub is_restorable: bool,
}

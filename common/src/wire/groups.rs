//! What the members of a consumer group, and those who look after it, say to a node.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Seek;
use crate::{BucketId, Offset, TableId};

/// Where a group is put when it is made or reset.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupStart {
    /// The table's rows, and then its changes.
    Snapshot,
    /// A place in the log.
    Seek(Seek),
    /// One offset per bucket.
    Offsets(Vec<Offset>),
}

/// What a new member says of itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    /// The table that it reads.
    pub table: TableId,
    /// The group's name.
    pub group: String,
    /// What the group's status calls the member.
    pub member: String,
    /// Where the group starts if it is new. Without one, the group has to exist.
    pub start: Option<GroupStart>,
    /// How long the member may take to let go of a bucket, before it is put out of the group.
    pub hand_over_timeout: Duration,
}

/// From a client to a node. A member's requests after `Join` are each answered with `Done`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum GroupRequest {
    /// Makes the conversation a member until it ends. [`GroupReply::Assigned`], now and at each
    /// change. A conflict ends a member that was too slow, or whose group has been reset.
    Join(Join),
    /// Records that the group has finished with all before these offsets. Then lets go of the
    /// buckets that the assignments up to the epoch `released` took away.
    Commit { offsets: Vec<(BucketId, Offset)>, released: u64 },
    /// Records the moment of a snapshot, before any of its rows is delivered.
    BeginSnapshot { offsets: Vec<Offset> },
    /// Records that the group has finished with all rows of the snapshot.
    EndSnapshot,
    /// Leaves the group, and ends the conversation.
    Leave,

    /// [`GroupReply::Status`] for each of the table's groups, by name, and then `Done`.
    Describe { table: TableId },
    /// Moves a group, or deletes it. `Done`.
    Reset { table: TableId, group: String, to: Option<GroupStart> },
}

/// From a node to a client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GroupReply {
    /// What the member is to read from now on.
    Assigned(Assignment),
    /// One group.
    Status(GroupStatus),
}

/// A member's part of a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// Rises whenever the member gains or loses a bucket.
    pub epoch: u64,
    /// What the member reads.
    pub share: Share,
    /// How many buckets the table had where the group is. Nothing may be delivered past a rescale
    /// from this count or a higher one.
    pub bucket_count: u32,
    /// Whether the member has all that it is meant to have, and waits for no other to let go.
    pub settled: bool,
}

/// What a member reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Share {
    /// A snapshot of the whole table. Meanwhile the other members have no buckets.
    Snapshot,
    /// These buckets, each from the group's offset unless the member has it already.
    Buckets(Vec<(BucketId, Offset)>),
}

/// Where a group stands in one table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupStatus {
    /// Its name.
    pub group: String,
    /// What it is doing.
    pub state: GroupState,
    /// How many members are connected.
    pub members: u32,
    /// How long the node has run since the last member left. `None` while one is connected.
    pub idle: Option<Duration>,
    /// Each bucket of the table, in order.
    pub buckets: Vec<BucketStatus>,
}

/// What a group is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupState {
    /// It has yet to finish with the table's rows, which come before the changes.
    Snapshot,
    /// It has a member.
    Active,
    /// It has no member, and still holds the log that it has not read.
    Idle,
    /// It was idle for too long. It holds nothing, and takes no member until it is reset.
    Expired,
}

impl fmt::Display for GroupState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Snapshot => "snapshot",
            Self::Active => "active",
            Self::Idle => "idle",
            Self::Expired => "expired",
        })
    }
}

/// Where a group stands in one bucket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BucketStatus {
    /// The bucket.
    pub bucket: BucketId,
    /// The group has finished with all before this.
    pub offset: Offset,
    /// Offsets from there to the bucket's end.
    pub lag: u64,
    /// The member that has the bucket.
    pub member: Option<String>,
}

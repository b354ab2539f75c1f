//! Replicated logs, on openraft. The catalog is one consensus group, and each shard is another.
//!
//! Every durable change is an entry of one of them. A single node is the only voter of each.

mod log_store;
mod network;
mod replica;
mod state_machine;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use log_store::{Record, RecoveredLog};
use lough_common::Result;
use openraft::type_config::alias::{EntryOf, LogIdOf};
pub(crate) use replica::{Leadership, Replica, Storage};
use serde::{Deserialize, Serialize};
pub(crate) use state_machine::{Checkpoint, PendingCheckpoint};

use crate::catalog::CatalogCommand;
use crate::shard::Step;

openraft::declare_raft_types!(pub(crate) Types: D = Command, R = Result<()>);

type Entry = EntryOf<Types>;
type LogId = LogIdOf<Types>;

/// A consensus group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Group {
    Catalog,
    Shard(u16),
}

impl Group {
    fn file(self, folder: &Path, extension: &str) -> PathBuf {
        folder.join(format!("{self}.{extension}"))
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Catalog => f.write_str("catalog"),
            Self::Shard(shard) => write!(f, "shard-{shard}"),
        }
    }
}

/// What an entry tells its group's machine to do. This is a stored format: add variants at the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Catalog(Arc<CatalogCommand>),
    Shard(Arc<[Step]>),
}

impl Command {
    /// About how much work it is to apply.
    fn weight_bytes(&self) -> usize {
        match self {
            Self::Catalog(_) => 0,
            Self::Shard(steps) => steps.iter().map(Step::weight_bytes).sum(),
        }
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Catalog(_) => f.write_str("a catalog change"),
            Self::Shard(steps) => write!(f, "{} shard steps", steps.len()),
        }
    }
}

/// The state that a group's entries build.
pub(crate) trait Machine: Send + Sync + 'static {
    /// Applies a committed command. The inner error refuses it, on every replica alike, and goes to
    /// its proposer. The outer one is this node's failure, and stops it.
    fn apply(&self, command: &Command) -> Result<Result<()>>;

    /// The state as it is between two commands.
    fn capture(&self) -> Result<Capture>;
}

/// A machine's state at one moment, and what it takes to make that durable.
#[derive(Default)]
pub(crate) struct Capture {
    pub state: Vec<u8>,
    /// Files that the state relies on, which have writes that are not synced.
    pub unsynced: Vec<PathBuf>,
    /// Folders with new entries that the state relies on.
    pub unsynced_folders: Vec<PathBuf>,
    /// Files that only earlier states rely on. They go once this one is durable.
    pub obsolete: Vec<PathBuf>,
}

//! The rules of consumer groups, with no I/O, no clock and no protocol.
//!
//! The [`Coordinator`] knows who is connected and who reads which bucket, and is lost with the
//! process. The [`Ledger`] knows how far each group has got, and is part of the catalog, as are the
//! [`Bookmarks`] of Kafka's groups.

mod assignor;
mod bookmarks;
mod coordinator;
mod ledger;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use assignor::Strategy;
pub(crate) use bookmarks::Bookmarks;
pub use bookmarks::{Bookmark, GroupChange, StoredGroup};
pub(crate) use coordinator::Coordinator;
pub use coordinator::{Group, Subscription};
pub(crate) use ledger::{Generation, GroupKey, Ledger, LedgerCommand, Stage, missing};
use lough_common::{BucketId, Error, Result, TableId, limits};
use serde::{Deserialize, Serialize};

/// A moment, as the time for which the node has run over all its starts.
pub(crate) type Uptime = Duration;

/// What a group shares out.
pub type TableBucket = (TableId, BucketId);

/// One member, from when it joins until it leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub u64);

fn check_name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > limits::NAME_BYTES || name.chars().any(char::is_control) {
        return Err(Error::invalid(format!(
            "the name of a {what} must have 1 to {} bytes and no control characters; choose another",
            limits::NAME_BYTES
        )));
    }
    Ok(())
}

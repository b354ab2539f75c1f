//! The operations that Kafka's clients need and Lough's own do not: raw records, Kafka's kind of idempotence,
//! transactions that outlive a connection, and offsets that hold nothing back.

mod send;
mod topic;
mod transactions;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use lough_common::clock::now_ms;
use lough_common::{Result, Table, TableId};
pub use send::Sending;
pub use topic::{Bounds, Topic};
pub use transactions::Enlistment;
pub(super) use transactions::Transactions;

use super::Core;
use crate::catalog::CatalogCommand;
pub use crate::catalog::{Phase, Scope, Transactor};
pub use crate::groups::{
    Bookmark, Group, GroupChange, MemberId, StoredGroup, Strategy, Subscription, TableBucket,
};
pub use crate::offload::{blocking, by_size};
pub use crate::tables::Identity;

/// A node as the Kafka front end sees it. Topics are created and changed as tables are, through a session.
#[derive(Clone)]
pub struct Broker(pub(super) Arc<Core>);

impl Broker {
    /// The table that Kafka's clients know by this name.
    pub fn topic(&self, name: &str) -> Option<Topic> {
        let id = self.0.catalog.read().topic(name)?;
        self.topic_by_id(id)
    }

    /// The same by its id.
    pub fn topic_by_id(&self, id: TableId) -> Option<Topic> {
        Some(Topic { open: self.0.table(id).ok()?, core: self.0.clone() })
    }

    /// Every table, since each is a topic.
    pub fn tables(&self) -> Vec<Arc<Table>> {
        self.0.catalog.read().tables().map(|entry| entry.table.clone()).collect()
    }

    /// Changes whenever a table is created, changed or dropped.
    pub fn tables_version(&self) -> u64 {
        self.0.catalog.read().tables_version
    }

    /// The folder that has the logs.
    pub fn log_folder(&self) -> &Path {
        &self.0.tables.files.root
    }

    /// Looks at the stored groups, by name. The catalog waits meanwhile.
    pub fn with_groups<T>(&self, look: impl FnOnce(&BTreeMap<String, StoredGroup>) -> T) -> T {
        look(&self.0.catalog.read().bookmarks.groups)
    }

    /// Changes whenever one of them does.
    pub fn groups_version(&self) -> u64 {
        self.0.catalog.read().bookmarks.version
    }

    /// What has been set for a group.
    pub fn group_configs(&self, group: &str) -> BTreeMap<String, String> {
        self.0.catalog.read().bookmarks.configs.get(group).cloned().unwrap_or_default()
    }

    /// Changes a group durably, making it if need be.
    pub async fn change_group(&self, group: &str, change: GroupChange) -> Result<()> {
        self.0.change_catalog(CatalogCommand::ChangeGroup(group.into(), change, now_ms())).await
    }
}

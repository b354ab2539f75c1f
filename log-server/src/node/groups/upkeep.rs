//! What time does to groups: it puts out members that are too slow, and expires idle groups.

use std::sync::Arc;
use std::time::Duration;

use lough_common::Result;

use crate::groups::{GroupKey, LedgerCommand, Stage};
use crate::node::Core;

const TICK: Duration = Duration::from_millis(250);
/// While any group is idle, the time is recorded this often. A restart forgets the rest.
const RECORD_INTERVAL: Duration = Duration::from_secs(60);

impl Core {
    pub(in crate::node) async fn keep_groups(self: &Arc<Self>) -> Result<()> {
        loop {
            tokio::time::sleep(TICK).await;
            self.fence_overdue();
            let _alone = self.groups.changing.lock().await;
            if let Some(command) = self.ageing() {
                self.change_ledger(command).await?;
            }
        }
    }

    fn fence_overdue(&self) {
        let (now, mut live) = (self.uptime(), self.groups.live.lock());
        for (group, member) in live.coordinator.overdue(now) {
            tracing::warn!("put member #{} out of the group {group}: it did not hand over in time", member.0);
            live.remove(&group, &[member], now);
        }
    }

    /// What the ledger has to be told, if anything.
    fn ageing(&self) -> Option<LedgerCommand> {
        let (now, catalog, live) = (self.uptime(), self.catalog.read(), self.groups.live.lock());
        let (mut idle, mut expired, mut record) = (Vec::new(), Vec::new(), false);
        for table in catalog.tables().map(|entry| &entry.table) {
            for (group, account) in catalog.groups.accounts(table.id) {
                if account.stage == Stage::Expired
                    || live.coordinator.readers(group, table.id).next().is_some()
                {
                    continue;
                }
                let key = || GroupKey { table: table.id, group: group.clone() };
                match account.idle_since {
                    None => idle.push(key()),
                    Some(since) if now.saturating_sub(since) >= table.options.consumer_expiration => {
                        tracing::warn!("the group {group} has expired, and holds no more of {}", table.name);
                        expired.push(key());
                    }
                    Some(_) => record = now.saturating_sub(catalog.groups.uptime()) >= RECORD_INTERVAL,
                }
            }
        }
        (record || !idle.is_empty() || !expired.is_empty()).then_some(LedgerCommand::Age {
            now,
            idle,
            expired,
        })
    }
}

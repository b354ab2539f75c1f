//! How far each group has got in each table, and whether it still holds the rest.

use std::collections::BTreeMap;

use lough_common::{BucketId, Error, Offset, Result, TableId};
use serde::{Deserialize, Serialize};

use super::{MemberId, Uptime, check_name};

/// Groups of one table, expired ones included.
pub(super) const GROUPS: usize = 1000;

/// A group in one table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct GroupKey {
    pub table: TableId,
    pub group: String,
}

impl GroupKey {
    pub fn new(table: TableId, group: String) -> Result<Self> {
        check_name("group", &group).map(|()| Self { table, group })
    }
}

/// An account's life from one reset to the next. No two share one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Generation(u64);

/// This is a stored format: add variants at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Stage {
    /// The table's rows come first, and none has been delivered.
    SnapshotDue,
    /// Some of the rows may have been delivered. This member was the last to begin.
    SnapshotBegun(MemberId),
    Log,
    Expired,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub generation: Generation,
    pub stage: Stage,
    /// `None` from when a member joins until the node notices that there is none.
    pub idle_since: Option<Uptime>,
    offsets: Vec<Offset>,
}

impl Account {
    /// The group has finished with all before this. In a bucket that is newer than its last commit
    /// it has finished with nothing.
    pub fn offset(&self, bucket: BucketId) -> Offset {
        self.offsets.get(bucket.index()).copied().unwrap_or_default()
    }

    pub fn wants_snapshot(&self) -> bool {
        matches!(self.stage, Stage::SnapshotDue | Stage::SnapshotBegun(_))
    }

    /// A commit that was under way while its bucket changed hands must not undo a later one.
    fn advance(&mut self, offsets: impl Iterator<Item = (BucketId, Offset)>) {
        for (bucket, offset) in offsets {
            self.offsets.resize(self.offsets.len().max(bucket.index() + 1), Offset(0));
            self.offsets[bucket.index()] = offset.max(self.offset(bucket));
        }
    }
}

/// This is a stored format: add variants at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum LedgerCommand {
    /// Opens an account, or starts it afresh.
    Reset {
        key: GroupKey,
        offsets: Vec<Offset>,
        snapshot: bool,
        now: Uptime,
    },
    Delete(GroupKey),
    /// A member is joining.
    Attend(GroupKey),
    Commit {
        key: GroupKey,
        generation: Generation,
        offsets: Vec<(BucketId, Offset)>,
    },
    /// A member is about to deliver the table's rows as they were at `offsets`.
    BeginSnapshot {
        key: GroupKey,
        generation: Generation,
        member: MemberId,
        offsets: Vec<Offset>,
        keyed: bool,
    },
    EndSnapshot {
        key: GroupKey,
        generation: Generation,
        member: MemberId,
    },
    /// Records the time, the groups that have lost their last member, and those idle for too long.
    Age {
        now: Uptime,
        idle: Vec<GroupKey>,
        expired: Vec<GroupKey>,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    accounts: BTreeMap<TableId, BTreeMap<String, Account>>,
    last_generation: Generation,
    uptime: Uptime,
}

impl Ledger {
    /// The latest moment on record. The next start counts on from it.
    pub fn uptime(&self) -> Uptime {
        self.uptime
    }

    pub fn account(&self, key: &GroupKey) -> Option<&Account> {
        self.accounts.get(&key.table)?.get(&key.group)
    }

    /// A table's accounts, by the name of their group.
    pub fn accounts(&self, table: TableId) -> impl Iterator<Item = (&String, &Account)> {
        self.accounts.get(&table).into_iter().flatten()
    }

    /// Lowers each bucket's limit to the first offset that a group still needs there.
    pub fn restrict(&self, table: TableId, limits: &mut [Offset]) {
        for (_, account) in self.accounts(table).filter(|(_, account)| account.stage != Stage::Expired) {
            for (bucket, limit) in (0..).map(BucketId).zip(limits.iter_mut()) {
                *limit = account.offset(bucket).min(*limit);
            }
        }
    }

    pub fn forget(&mut self, table: TableId) {
        self.accounts.remove(&table);
    }

    /// A refused command changes nothing.
    pub fn apply(&mut self, command: &LedgerCommand, exists: impl Fn(TableId) -> bool) -> Result<()> {
        match command {
            LedgerCommand::Reset { key, .. } if !exists(key.table) => {
                return Err(Error::not_found("the table has been dropped"));
            }
            LedgerCommand::Reset { key, offsets, snapshot, now } => {
                self.reset(key, offsets, *snapshot, *now)?
            }
            LedgerCommand::Delete(key) => {
                let accounts = self.accounts.get_mut(&key.table);
                accounts.and_then(|accounts| accounts.remove(&key.group)).ok_or_else(|| missing(key))?;
            }
            LedgerCommand::Attend(key) => self.account_mut(key)?.idle_since = None,
            LedgerCommand::Commit { key, generation, offsets } => match self.current(key, *generation)? {
                account if account.stage == Stage::Log => account.advance(offsets.iter().copied()),
                _ => return Err(out_of_turn(key)),
            },
            LedgerCommand::BeginSnapshot { key, generation, member, offsets, keyed } => {
                let account = self.current(key, *generation)?;
                if !account.wants_snapshot() {
                    return Err(out_of_turn(key));
                }
                // An attempt that was cut short may have delivered a row that has since been
                // deleted. Only the changes since the first attempt can tell the group so.
                if account.stage == Stage::SnapshotDue || !keyed {
                    account.advance((0..).map(BucketId).zip(offsets.iter().copied()));
                }
                account.stage = Stage::SnapshotBegun(*member);
            }
            LedgerCommand::EndSnapshot { key, generation, member } => match self.current(key, *generation)? {
                account if account.stage == Stage::SnapshotBegun(*member) => account.stage = Stage::Log,
                _ => return Err(out_of_turn(key)),
            },
            LedgerCommand::Age { now, idle, expired } => {
                self.uptime = self.uptime.max(*now);
                // A table may have been dropped since the node looked.
                for key in idle {
                    _ = self.account_mut(key).map(|account| account.idle_since = Some(*now));
                }
                for key in expired {
                    _ = self.account_mut(key).map(|account| account.stage = Stage::Expired);
                }
            }
        }
        Ok(())
    }

    fn reset(&mut self, key: &GroupKey, offsets: &[Offset], snapshot: bool, now: Uptime) -> Result<()> {
        let accounts = self.accounts.entry(key.table).or_default();
        if accounts.len() >= GROUPS && !accounts.contains_key(&key.group) {
            return Err(Error::invalid(format!(
                "the table has {GROUPS} groups, which is the most; delete one with sys.reset_consumer"
            )));
        }
        self.last_generation.0 += 1;
        self.uptime = self.uptime.max(now);
        let account = Account {
            generation: self.last_generation,
            stage: if snapshot { Stage::SnapshotDue } else { Stage::Log },
            idle_since: Some(now),
            offsets: offsets.to_vec(),
        };
        accounts.insert(key.group.clone(), account);
        Ok(())
    }

    fn account_mut(&mut self, key: &GroupKey) -> Result<&mut Account> {
        let accounts = self.accounts.get_mut(&key.table);
        accounts.and_then(|accounts| accounts.get_mut(&key.group)).ok_or_else(|| missing(key))
    }

    /// The account that a member joined, unless it has been reset or deleted since.
    pub fn check_generation(&self, key: &GroupKey, generation: Generation) -> Result<&Account> {
        match self.account(key).ok_or_else(|| missing(key))? {
            account if account.generation == generation => Ok(account),
            _ => Err(Error::conflict(format!(
                "the group {} has been reset; join again to read from its new offsets",
                key.group
            ))),
        }
    }

    fn current(&mut self, key: &GroupKey, generation: Generation) -> Result<&mut Account> {
        self.check_generation(key, generation)?;
        self.account_mut(key)
    }
}

pub(crate) fn missing(key: &GroupKey) -> Error {
    Error::not_found(format!(
        "the table has no group {}, or it has been deleted; $consumers lists those that it has",
        key.group
    ))
}

fn out_of_turn(key: &GroupKey) -> Error {
    Error::conflict(format!("the group {} is not at that stage of its reading; join again", key.group))
}

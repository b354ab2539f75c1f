//! One member's conversation.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use lough_common::service::{Replies, Requests};
use lough_common::wire::groups::{Assignment, GroupReply, GroupRequest, Join, Share};
use lough_common::wire::{Reply, Request};
use lough_common::{BucketId, Error, Offset, Result, TableName};
use tokio::sync::Notify;

use crate::groups::{Generation, GroupKey, LedgerCommand, MemberId, Stage, Subscription, missing};
use crate::node::Core;
use crate::tables::OpenTable;

/// How soon a member that hears nothing else notices that its table has been rescaled or dropped.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// A member's place in its group. Dropping it leaves.
pub(super) struct Seat {
    core: Arc<Core>,
    open: Arc<OpenTable>,
    key: GroupKey,
    generation: Generation,
    id: MemberId,
    waker: Arc<Notify>,
}

impl Core {
    pub(super) async fn join_group(self: &Arc<Self>, join: Join) -> Result<Seat> {
        let Join { table, group, member, start, hand_over_timeout } = join;
        let subscription = Subscription { name: member, tables: [table].into(), hand_over_timeout };
        subscription.check()?;
        let (core, open, key) = (self.clone(), self.table(table)?, GroupKey::new(table, group)?);
        let is_new = self.catalog.read().groups.account(&key).is_none();
        let origin = match start {
            Some(start) if is_new => Some(self.locate(table, start).await?),
            _ => None,
        };
        self.change_groups(async move {
            let account = || core.catalog.read().groups.account(&key).cloned();
            if let Some(origin) = origin.filter(|_| account().is_none()) {
                core.open_account(key.clone(), origin).await?;
            }
            let account = account().ok_or_else(|| missing(&key))?;
            if account.stage == Stage::Expired {
                return Err(expired(&open.name, &key.group));
            }
            let (now, waker) = (core.uptime(), Arc::new(Notify::new()));
            let id = {
                let mut live = core.groups.live.lock();
                let id = live.coordinator.join(&key.group, subscription, now)?;
                live.wakers.insert(id, waker.clone());
                live.wake(&key.group);
                id
            };
            let seat = Seat { core, open, key, generation: account.generation, id, waker };
            if account.idle_since.is_some() {
                seat.core.change_ledger(LedgerCommand::Attend(seat.key.clone())).await?;
            }
            Ok(seat)
        })
        .await
    }
}

impl Seat {
    pub fn converse(self, mut requests: Requests) -> Replies {
        Box::pin(async_stream::try_stream! {
            let mut told = None;
            loop {
                let assignment = self.assignment()?;
                let Assignment { epoch, bucket_count, settled, .. } = assignment;
                let gist = Some((epoch, bucket_count, settled, assignment.share == Share::Snapshot));
                if std::mem::replace(&mut told, gist) != gist {
                    yield Reply::Group(GroupReply::Assigned(assignment)).into();
                }
                let request = tokio::select! {
                    request = requests.try_next() => request,
                    _ = tokio::time::timeout(LOOK_INTERVAL, self.waker.notified()) => continue,
                };
                match request?.map(|frame| frame.message) {
                    None | Some(Request::Group(GroupRequest::Leave)) => break,
                    Some(request) => self.answer(request).await?,
                }
                yield Reply::Done.into();
            }
            drop(self);
            yield Reply::Done.into();
        })
    }

    /// First brings the buckets that the group shares up to date with how far it has got.
    fn assignment(&self) -> Result<Assignment> {
        self.core.check_exists(&self.open)?;
        let (GroupKey { table, group }, now) = (&self.key, self.core.uptime());
        let catalog = self.core.catalog.read();
        let definition = &catalog.get(*table)?.table;
        let account = catalog.groups.check_generation(&self.key, self.generation)?;
        let bucket_count = match definition.rescale_ahead(|bucket| account.offset(bucket)) {
            // With one bucket to share, one member has anything to do.
            _ if account.wants_snapshot() => 1,
            Some(rescale) => rescale.position.offsets.len() as u32,
            None => definition.bucket_count,
        };
        let mut live = self.core.groups.live.lock();
        if live.coordinator.resize(group, *table, bucket_count, now) {
            live.wake(group);
        }
        let member = live.coordinator.member(group, self.id).ok_or_else(|| fenced(group))?;
        let share = if account.wants_snapshot() && !member.assigned.is_empty() {
            Share::Snapshot
        } else {
            Share::Buckets(
                member.assigned.iter().map(|&(_, bucket)| (bucket, account.offset(bucket))).collect(),
            )
        };
        let settled = member.is_settled() && !account.wants_snapshot();
        Ok(Assignment { epoch: member.epoch, share, bucket_count, settled })
    }

    async fn answer(&self, request: Request) -> Result<()> {
        let (core, key, generation, member) = (&self.core, self.key.clone(), self.generation, self.id);
        match request {
            Request::Group(GroupRequest::Commit { offsets, released }) => {
                self.check_owns(offsets.iter().map(|(bucket, _)| *bucket))?;
                self.check_in_log(offsets.iter().copied())?;
                if !offsets.is_empty() {
                    core.change_ledger(LedgerCommand::Commit { key, generation, offsets }).await?;
                }
                let (now, mut live) = (core.uptime(), core.groups.live.lock());
                if live.coordinator.release(&self.key.group, member, released, now) {
                    live.wake(&self.key.group);
                }
            }
            Request::Group(GroupRequest::BeginSnapshot { offsets }) => {
                self.check_owns([BucketId(0)].into_iter())?;
                self.check_in_log((0..).map(BucketId).zip(offsets.iter().copied()))?;
                let keyed = self.open.layout().table.is_keyed();
                core.change_ledger(LedgerCommand::BeginSnapshot { key, generation, member, offsets, keyed })
                    .await?;
            }
            Request::Group(GroupRequest::EndSnapshot) => {
                self.check_owns([BucketId(0)].into_iter())?;
                core.change_ledger(LedgerCommand::EndSnapshot { key, generation, member }).await?;
                core.groups.live.lock().wake(&self.key.group);
            }
            _ => return Err(Error::invalid("a member's conversation takes only commits; open another")),
        }
        Ok(())
    }

    fn check_owns(&self, mut buckets: impl ExactSizeIterator<Item = BucketId>) -> Result<()> {
        self.core.catalog.read().groups.check_generation(&self.key, self.generation)?;
        let (GroupKey { table, group }, live) = (&self.key, self.core.groups.live.lock());
        let member = live.coordinator.member(group, self.id).ok_or_else(|| fenced(group))?;
        if buckets.len() > member.owned().count() || !buckets.all(|bucket| member.owns((*table, bucket))) {
            return Err(Error::invalid(format!(
                "a member of {group} may commit only the buckets that it has been given, each once"
            )));
        }
        Ok(())
    }

    fn check_in_log(&self, offsets: impl Iterator<Item = (BucketId, Offset)>) -> Result<()> {
        let layout = self.core.table(self.key.table)?.layout();
        for (bucket, offset) in offsets {
            let (name, end) = (&self.open.name, layout.bucket(bucket)?.log.end());
            if offset > end {
                return Err(Error::invalid(format!(
                    "bucket {bucket} of {name} ends at offset {end}, so a group cannot have read to {offset}"
                )));
            }
        }
        Ok(())
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let now = self.core.uptime();
        self.core.groups.live.lock().remove(&self.key.group, &[self.id], now);
    }
}

fn fenced(group: &str) -> Error {
    Error::conflict(format!(
        "the member was put out of the group {group} for keeping a bucket past its hand-over timeout; finish with rows sooner, or raise the timeout"
    ))
}

fn expired(table: &TableName, group: &str) -> Error {
    let quoted = group.replace('\'', "''");
    Error::out_of_range(format!(
        "the group {group} has expired: it was idle for longer than the 'consumer.expiration-time' of {table}, so changes that it had not read may be gone; start it again with CALL sys.reset_consumer('{table}', '{quoted}', 'snapshot')"
    ))
}

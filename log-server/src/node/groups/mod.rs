//! Consumer groups: the clock, locks and conversations around their coordinator and their ledger.

mod accounts;
mod member;
mod upkeep;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use lough_common::service::{Replies, Requests};
use lough_common::wire::Reply;
use lough_common::wire::groups::{GroupReply, GroupRequest};
use lough_common::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Core;
use crate::catalog::CatalogCommand;
use crate::groups::{Coordinator, GroupKey, LedgerCommand, MemberId, Uptime};

#[derive(Default)]
pub(super) struct Groups {
    /// Locked after the catalog, never before it.
    live: Mutex<Live>,
    /// Held through each join, reset and expiry, so that the ledger and the members agree.
    changing: tokio::sync::Mutex<()>,
    started: OnceLock<(Instant, Uptime)>,
}

#[derive(Default)]
struct Live {
    coordinator: Coordinator,
    wakers: HashMap<MemberId, Arc<Notify>>,
}

impl Live {
    /// Has a group's members look at their assignments.
    fn wake(&self, group: &str) {
        let members = self.coordinator.members(group);
        members.filter_map(|(member, _)| self.wakers.get(&member)).for_each(|waker| waker.notify_one());
    }

    fn remove(&mut self, group: &str, members: &[MemberId], now: Uptime) {
        self.coordinator.remove(group, members, now);
        members.iter().filter_map(|member| self.wakers.remove(member)).for_each(|waker| waker.notify_one());
        self.wake(group);
    }
}

impl Core {
    pub(super) fn group_conversation(self: Arc<Self>, first: GroupRequest, rest: Requests) -> Replies {
        stream::once(self.answer_group(first, rest)).try_flatten().boxed()
    }

    async fn answer_group(self: Arc<Self>, first: GroupRequest, rest: Requests) -> Result<Replies> {
        match first {
            GroupRequest::Join(join) => Ok(self.join_group(join).await?.converse(rest)),
            GroupRequest::Describe { table } => {
                let statuses =
                    self.describe_groups(table)?.map(|status| Reply::Group(GroupReply::Status(status)));
                Ok(stream::iter(statuses.chain([Reply::Done]).map(|reply| Ok(reply.into()))).boxed())
            }
            GroupRequest::Reset { table, group, to } => {
                self.reset_group(GroupKey::new(table, group)?, to).await?;
                Ok(stream::iter([Ok(Reply::Done.into())]).boxed())
            }
            _ => Err(Error::invalid("only a member of a group can send this request; join first")),
        }
    }

    /// Stands still while the node is down, and does not follow the wall clock's jumps. The first
    /// call reads the catalog.
    fn uptime(&self) -> Uptime {
        let (started, before) =
            self.groups.started.get_or_init(|| (Instant::now(), self.catalog.read().groups.uptime()));
        before.saturating_add(started.elapsed())
    }

    async fn change_ledger(&self, command: LedgerCommand) -> Result<()> {
        self.change_catalog(CatalogCommand::Groups(command)).await
    }

    /// Runs a change to its end with no other beside it, even if its caller goes away.
    async fn change_groups<T: Send + 'static>(
        self: &Arc<Self>,
        change: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let core = self.clone();
        let alone = self.tasks.spawn(async move {
            tokio::select! {
                cause = core.health.stopped() => Err(Error::unavailable(cause)),
                result = async {
                    let _alone = core.groups.changing.lock().await;
                    change.await
                } => result,
            }
        });
        alone.await.map_err(Error::internal)?
    }
}

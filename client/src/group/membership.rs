//! A member's conversation with the node. It runs in a task, so that commits and hand-overs go on
//! while the program is busy.

use std::sync::Arc;
use std::time::Duration;

use lough_common::wire::groups::{GroupReply, GroupRequest, GroupStart, Join};
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{Error, Result, Table};
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;

use super::progress::Progress;
use crate::Client;
use crate::conversation::{Conversation, expect_reply};
use crate::retry::Retry;

/// How often what is finished is committed, when nothing waits for it.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// Clones are handles on the same member.
#[derive(Clone)]
pub(super) struct Membership {
    client: Client,
    join: Arc<Join>,
    progress: watch::Sender<Progress>,
}

impl Membership {
    pub fn new(client: Client, join: Join, table: Arc<Table>) -> Self {
        Self { client, join: Arc::new(join), progress: watch::Sender::new(Progress::new(table)) }
    }

    pub fn look<T>(&self, look: impl FnOnce(&Progress) -> T) -> T {
        look(&self.progress.borrow())
    }

    /// Runs a change that says whether those who wait should look again.
    pub fn change(&self, change: impl FnOnce(&mut Progress) -> bool) {
        self.progress.send_if_modified(change);
    }

    pub async fn until(&self, condition: impl FnMut(&Progress) -> bool) {
        // The channel cannot close, since this is one of its senders.
        _ = self.progress.subscribe().wait_for(condition).await;
    }

    /// Joins for the first time, which makes the group if there is none.
    pub async fn open(&self) -> Result<()> {
        let joined = self.ask_to_join(self.join.start.clone()).await?;
        tokio::spawn(self.clone().run(async { Ok(joined) }));
        Ok(())
    }

    /// Joins again, after a membership has ended. A group that has been deleted is not made anew.
    pub fn rejoin(&self, patience: Duration) {
        self.progress.send_modify(Progress::restart);
        let membership = self.clone();
        tokio::spawn(self.clone().run(async move {
            let mut retry = Retry::new(patience);
            loop {
                match membership.ask_to_join(None).await {
                    Err(error) => retry.after(error).await?,
                    joined => return joined,
                }
            }
        }));
    }

    /// Waits until all that is finished has been committed.
    pub async fn commit(&self) -> Result<()> {
        self.change(Progress::hurry);
        self.until(|progress| progress.is_committed() || progress.ended.is_some()).await;
        self.look(|progress| match &progress.ended {
            Some(cause) if !progress.is_committed() => {
                Err(cause.clone().context("the commit failed, so its rows may be delivered again"))
            }
            _ => Ok(()),
        })
    }

    /// Has the task commit what is finished, and leave.
    pub fn leave(&self) {
        self.progress.send_modify(|progress| progress.leaving = true);
    }

    async fn ask_to_join(&self, start: Option<GroupStart>) -> Result<(Frame<Reply>, Conversation)> {
        self.client.query(Request::Group(GroupRequest::Join(Join { start, ..Join::clone(&self.join) }))).await
    }

    async fn run(self, joining: impl Future<Output = Result<(Frame<Reply>, Conversation)>>) {
        let joined = tokio::select! {
            biased;
            joined = joining => joined,
            () = self.until(|progress| progress.leaving) => Err(left()),
        };
        let cause = match joined {
            Ok((first, conversation)) => self.converse(first, conversation).await.err().unwrap_or_else(left),
            Err(error) => error,
        };
        self.progress.send_modify(|progress| progress.end(cause));
    }

    /// Returns once the node has heard the member leave.
    async fn converse(&self, first: Frame<Reply>, mut conversation: Conversation) -> Result<()> {
        let (mut changes, mut ticks) = (self.progress.subscribe(), tokio::time::interval(COMMIT_INTERVAL));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.hear(first.message)?;
        loop {
            let mut request = None;
            self.change(|progress| {
                request = progress.request();
                false
            });
            if let Some(GroupRequest::Leave) = request {
                conversation.send(Request::Group(GroupRequest::Leave));
                while conversation.next().await?.is_some() {}
                return Ok(());
            }
            request.into_iter().for_each(|request| conversation.send(Request::Group(request)));
            tokio::select! {
                reply = conversation.reply() => self.hear(reply?.message)?,
                _ = ticks.tick() => self.change(Progress::hurry),
                _ = changes.changed() => {}
            }
        }
    }

    fn hear(&self, reply: Reply) -> Result<()> {
        match reply {
            Reply::Group(GroupReply::Assigned(assignment)) => {
                self.progress.send_modify(|progress| progress.assign(assignment));
                Ok(())
            }
            other => expect_reply!(other, Reply::Done => self.progress.send_modify(Progress::confirm)),
        }
    }
}

fn left() -> Error {
    Error::invalid("the member has left its group")
}

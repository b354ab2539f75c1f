//! Reads what a member has been given, and starts again whenever that changes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use futures::stream::BoxStream;
use lough_common::batch::Batch;
use lough_common::wire::Reply;
use lough_common::{Changes, Error, ErrorKind, Offset, Result};

use super::membership::Membership;
use super::progress::{Progress, Work};
use crate::columns::Columns;
use crate::conversation::{Conversation, expect_reply};
use crate::retry::{Retry, STEADY_AFTER};
use crate::{Client, LogBatch, LogEvent, Position, Records};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub follows_schema: bool,
    pub hand_over_timeout: Duration,
    pub patience: Duration,
}

enum Source {
    Snapshot(Conversation, VecDeque<Batch>),
    Log(BoxStream<'static, Result<LogEvent>>),
    /// There is nothing to read until the assignment changes.
    Drained,
}

enum Step {
    Deliver(Records),
    End,
    Again,
}

pub(super) struct Reader {
    client: Client,
    membership: Membership,
    columns: Columns,
    ends: Option<Vec<Offset>>,
    settings: Settings,
    retry: Retry,
    /// The [`Progress::version`] that `source` is for.
    version: u64,
    source: Option<Source>,
    opened: Instant,
    /// Whether the program has been woken for the commit that is due.
    reminded: bool,
}

impl Reader {
    pub fn new(
        client: Client,
        membership: Membership,
        columns: Columns,
        ends: Option<Vec<Offset>>,
        settings: Settings,
    ) -> Self {
        let (retry, opened) = (Retry::new(settings.patience), Instant::now());
        Self {
            client,
            membership,
            columns,
            ends,
            settings,
            retry,
            version: 0,
            source: None,
            opened,
            reminded: false,
        }
    }

    /// Must not be cancelled.
    pub async fn next(&mut self) -> Result<Option<Records>> {
        let membership = self.membership.clone();
        loop {
            let (version, ended, has_joined, due) =
                membership.look(|it| (it.version, it.ended.clone(), it.has_joined(), it.commit_is_due()));
            match ended {
                // Only a program that asks for rows joins again. One that is stuck stays out.
                Some(cause)
                    if has_joined && (cause.is_retryable() || cause.kind() == ErrorKind::Conflict) =>
                {
                    membership.rejoin(self.settings.patience);
                    continue;
                }
                Some(cause) => return Err(cause),
                None if version != self.version => (self.version, self.source) = (version, None),
                None => {}
            }
            if !std::mem::replace(&mut self.reminded, due) && due {
                let rows = arrow::array::RecordBatch::new_empty(self.columns.projection.arrow().clone());
                return Ok(Some(Records { changes: Changes::inserts(rows), position: None }));
            }
            let step = tokio::select! {
                biased;
                () = membership.until(|progress| progress.version != version) => continue,
                step = self.step() => step,
            };
            match step {
                Ok(Step::Deliver(records)) => return Ok(Some(records)),
                Ok(Step::End) => return Ok(None),
                Ok(Step::Again) => {}
                Err(error) => {
                    // A quiet table gives no other sign that the last attempt worked.
                    if self.source.take().is_some() && self.opened.elapsed() > STEADY_AFTER {
                        self.retry.succeeded();
                    }
                    self.retry.after(error).await?;
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Step> {
        match &mut self.source {
            None => (self.source, self.opened) = (Some(self.open().await?), Instant::now()),
            Some(Source::Snapshot(conversation, received)) => {
                if let Some(batch) = received.pop_front() {
                    let records =
                        Records { changes: batch.decode(&self.columns.projection)?, position: None };
                    return Ok(self.deliver(records, Progress::deliver_snapshot_rows));
                }
                let frame = conversation.reply().await?;
                received.extend(frame.batches);
                if let Reply::Done = frame.message {
                    self.record(Progress::end_snapshot);
                    self.source = Some(Source::Drained);
                }
            }
            Some(Source::Log(log)) => match log.try_next().await? {
                Some(LogEvent::Rows(LogBatch { bucket, offset, timestamp_ms, changes })) => {
                    let next = offset.plus(changes.len());
                    let records =
                        Records { changes, position: Some(Position { bucket, offset, timestamp_ms }) };
                    return Ok(self.deliver(records, |progress| progress.deliver(bucket, next)));
                }
                Some(LogEvent::Skipped { bucket, next }) => {
                    _ = self.record(|progress| progress.skip(bucket, next))
                }
                Some(LogEvent::Altered(table)) => {
                    self.membership.change(|progress| progress.learn(&table));
                    if self.settings.follows_schema {
                        (self.columns, self.source) = (self.columns.under(table)?, None);
                    }
                }
                None => self.source = Some(Source::Drained),
            },
            Some(Source::Drained) => return self.wait().await,
        }
        Ok(Step::Again)
    }

    async fn open(&mut self) -> Result<Source> {
        let work = self.membership.look(|progress| progress.work(self.ends.as_deref()));
        // The log tells of newer columns, and a snapshot does not.
        if self.settings.follows_schema && matches!(work, Some(Work::Snapshot)) {
            let table = self.client.refresh(&self.columns.table).await?;
            self.membership.change(|progress| progress.learn(&table));
            self.columns = self.columns.under(table)?;
        }
        let Columns { table, positions, .. } = &self.columns;
        match work {
            Some(Work::Snapshot) => {
                let (reply, conversation) = self.client.query(self.columns.snapshot_request()).await?;
                let offsets = expect_reply!(reply.message, Reply::Offsets(offsets) => offsets)?;
                self.record(|progress| progress.take_snapshot(offsets));
                self.membership.until(Progress::may_deliver_snapshot).await;
                Ok(Source::Snapshot(conversation, VecDeque::new()))
            }
            Some(Work::Log(ranges)) => {
                Ok(Source::Log(self.client.follow_log(table, ranges, positions).await?))
            }
            None => Ok(Source::Drained),
        }
    }

    /// Waits for the end, if there is one. A group that waits for this program's commit would wait for ever.
    async fn wait(&mut self) -> Result<Step> {
        let (membership, version, timeout) =
            (&self.membership, self.version, self.settings.hand_over_timeout);
        let ends = self.ends.as_deref();
        let at_end = |it: &Progress| it.version == version && ends.is_some_and(|ends| it.has_reached(ends));
        membership.change(Progress::hurry);
        let overdue = async {
            membership.until(Progress::commit_is_due).await;
            tokio::time::timeout(timeout, membership.until(|progress| !progress.commit_is_due()))
                .await
                .is_err()
        };
        tokio::select! {
            biased;
            () = membership.until(at_end) => Ok(Step::End),
            overdue = overdue => match overdue {
                true => Err(Error::conflict("the group cannot go on without this member's commit; commit whenever commit_is_due says so")),
                false => Ok(Step::Again),
            },
        }
    }

    /// Makes a change, unless what was read is no longer this member's to read. Returns whether it did.
    fn record(&self, change: impl FnOnce(&mut Progress) -> bool) -> bool {
        let mut is_current = false;
        self.membership.change(|progress| {
            is_current = progress.version == self.version;
            is_current && change(progress)
        });
        is_current
    }

    fn deliver(&mut self, records: Records, change: impl FnOnce(&mut Progress) -> bool) -> Step {
        self.retry.succeeded();
        if self.record(change) { Step::Deliver(records) } else { Step::Again }
    }
}

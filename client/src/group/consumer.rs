//! A member of a group, as a program uses it.

use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::SchemaRef;
use futures::stream::{self, BoxStream, StreamExt};
use lough_common::wire::Seek;
use lough_common::wire::groups::Join;
use lough_common::{Result, Table};

use super::membership::Membership;
use super::progress::Progress;
use super::reader::{Reader, Settings};
use crate::columns::Columns;
use crate::retry::DEFAULT_PATIENCE;
use crate::{Client, Records, Start};

const DEFAULT_HAND_OVER_TIMEOUT: Duration = Duration::from_secs(60);

/// The settings of a [`GroupConsumer`] that has not joined yet.
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupConsumerBuilder {
    client: Client,
    table: Arc<Table>,
    group: String,
    member: String,
    start: Start,
    columns: Option<Vec<String>>,
    until_end: bool,
    auto_commit: bool,
    settings: Settings,
}

impl Client {
    /// A member of a group that shares a table's buckets. By default a new group starts from a
    /// snapshot, and the member commits by itself and never ends.
    pub fn group_consumer(&self, table: &Arc<Table>, group: impl Into<String>) -> GroupConsumerBuilder {
        GroupConsumerBuilder {
            client: self.clone(),
            table: table.clone(),
            group: group.into(),
            member: format!("pid-{}", std::process::id()),
            start: Start::Snapshot,
            columns: None,
            until_end: false,
            auto_commit: true,
            settings: Settings {
                follows_schema: false,
                hand_over_timeout: DEFAULT_HAND_OVER_TIMEOUT,
                patience: DEFAULT_PATIENCE,
            },
        }
    }
}

impl GroupConsumerBuilder {
    /// Where the group starts if it is new. One that exists goes on from what it has committed.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Only these columns, in this order. The others never leave the node.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Whether to stop once the member's buckets are read to where the log ended when it was opened.
    pub fn until_end(self, until_end: bool) -> Self {
        Self { until_end, ..self }
    }

    /// Whether asking for more rows, or closing, says that the program has finished with the last.
    /// Without this, only [`GroupConsumer::commit`] does.
    pub fn auto_commit(self, auto_commit: bool) -> Self {
        Self { auto_commit, ..self }
    }

    /// Whether rows arrive with the table's newest columns. See [`crate::ConsumerBuilder::follow_schema`].
    pub fn follow_schema(self, follows_schema: bool) -> Self {
        Self { settings: Settings { follows_schema, ..self.settings }, ..self }
    }

    /// What the group's status calls this member. By default it is named for its process id.
    pub fn member_name(self, name: impl Into<String>) -> Self {
        Self { member: name.into(), ..self }
    }

    /// How long the program may take to finish with rows whose bucket is due to another member.
    /// After that it is put out of the group, and they are delivered again. A minute by default,
    /// and at most an hour.
    pub fn hand_over_timeout(self, hand_over_timeout: Duration) -> Self {
        Self { settings: Settings { hand_over_timeout, ..self.settings }, ..self }
    }

    /// How long to keep trying while the node cannot be reached. Two minutes by default.
    pub fn patience(self, patience: Duration) -> Self {
        Self { settings: Settings { patience, ..self.settings }, ..self }
    }

    /// Joins the group, which from then on holds the log that it has not read. Fails with
    /// `OutOfRange` if the group has expired. It must be called inside a Tokio runtime.
    pub async fn open(self) -> Result<GroupConsumer> {
        let Self { client, table, group, member, start, settings, .. } = self;
        let columns = Columns::new(table.clone(), self.columns.as_deref())?;
        let ends = if self.until_end { Some(client.offsets(&table, Seek::Latest).await?) } else { None };
        // After the ends, so that it has every rescale that is before them.
        let newest = client.refresh(&table).await?;
        let columns = if settings.follows_schema { columns.under(newest.clone())? } else { columns };
        let schema = columns.projection.arrow().clone();

        let hand_over_timeout = settings.hand_over_timeout;
        let join = Join { table: newest.id, group, member, start: Some(start.into()), hand_over_timeout };
        let membership = Membership::new(client.clone(), join, newest);
        membership.open().await?;
        let reader = Reader::new(client, membership.clone(), columns, ends, settings);
        // The stream keeps a call that is under way, so its caller can be cancelled.
        let records = stream::unfold(reader, async |mut reader| Some((reader.next().await, reader))).boxed();
        Ok(GroupConsumer { membership, records, schema, auto_commit: self.auto_commit })
    }
}

/// Delivers the changes of its share of a table's buckets. The group gets each change at least once,
/// and each key's changes in order, also across a rescale.
///
/// Nothing is repeated when members join or close. After a member has died, been put out or lost its
/// connection, the group repeats what that member had not committed. Dropping a member commits what
/// it has finished with and leaves, for as long as the runtime lives.
pub struct GroupConsumer {
    membership: Membership,
    records: BoxStream<'static, Result<Option<Records>>>,
    schema: SchemaRef,
    auto_commit: bool,
}

impl GroupConsumer {
    /// The next rows, or `None` at the end of a consumer that has one. Safe to cancel. It joins the
    /// group again if the node has restarted, the group has been reset, or the member was put out.
    ///
    /// Without automatic commits, it returns once with no rows when [`GroupConsumer::commit_is_due`].
    pub async fn next(&mut self) -> Result<Option<Records>> {
        if self.auto_commit {
            self.membership.change(Progress::finish);
        }
        let records = self.records.next().await.transpose()?.flatten();
        if let Some(records) = &records {
            self.schema = records.changes.rows().schema();
        }
        Ok(records)
    }

    /// Says that the program has finished with all rows so far, and waits until the node has synced that.
    /// A snapshot is committed only as a whole, after its last rows.
    ///
    /// Fails with `Conflict` if the member has been put out or the group reset. The consumer can
    /// still be used, and goes on from what the group has committed.
    pub async fn commit(&mut self) -> Result<()> {
        self.membership.change(Progress::finish);
        self.membership.commit().await
    }

    /// Whether the group is waiting for this member's commit: to hand a bucket over, to pass a
    /// rescale, or to go on from a snapshot.
    pub fn commit_is_due(&self) -> bool {
        self.membership.look(Progress::commit_is_due)
    }

    /// The schema of the rows that it delivers. If it follows the table's, that of the last rows.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// Leaves the group. With automatic commits, it first commits all rows so far.
    pub async fn close(self) -> Result<()> {
        if self.auto_commit {
            self.membership.change(Progress::finish);
        }
        self.abandon().await
    }

    /// Leaves the group, which gets again the rows that the program has not finished with.
    pub async fn abandon(self) -> Result<()> {
        let membership = self.membership.clone();
        drop(self);
        membership.until(|progress| progress.ended.is_some()).await;
        membership.commit().await
    }
}

impl Drop for GroupConsumer {
    fn drop(&mut self) {
        self.membership.leave();
    }
}

//! Routes one principal's conversations to the node's operations.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lough_common::clock::now_ms;
use lough_common::service::{Replies, Requests, Service, SqlEngine, SqlOutput};
use lough_common::wire::{Frame, Reply, Request, SqlCall, encode_ipc};
use lough_common::{Error, Result, TableId};

use super::Core;
use crate::catalog::CatalogCommand;
use crate::tables::OpenTable;

/// On whose behalf an operation runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Principal {
    /// The holder of the admin token.
    Admin,
    /// The node's own services, such as tiering.
    Node,
    /// A Kafka client that its listener has let in.
    Kafka,
    /// The node as it rebuilds its keys, which reads dropped tables that can be restored too.
    Recovery,
}

#[derive(Clone)]
pub(super) struct Session {
    pub core: Arc<Core>,
    pub principal: Principal,
    pub sql: Option<Arc<dyn SqlEngine>>,
}

impl Service for Session {
    fn converse(&self, mut requests: Requests) -> Replies {
        let session = self.clone();
        Box::pin(async_stream::try_stream! {
            let Some(first) = requests.try_next().await? else { return };
            let health = session.core.health.clone();
            let mut stopped = std::pin::pin!(health.stopped());
            let mut replies = stream::once(session.answer(first, requests)).try_flatten().boxed();
            loop {
                let reply = tokio::select! {
                    biased;
                    // Whatever the cause, a caller should try again after the restart.
                    cause = &mut stopped => Err(Error::unavailable(cause)),
                    reply = replies.try_next() => reply,
                };
                let Some(reply) = reply? else { return };
                yield reply;
            }
        })
    }
}

impl Session {
    async fn answer(self, first: Frame<Request>, rest: Requests) -> Result<Replies> {
        let core = self.core.clone();
        let done = |()| Reply::Done;
        let reply = match first.message {
            Request::CreateDatabase { name } => {
                let created = core.change_catalog(CatalogCommand::CreateDatabase(name.clone())).await;
                self.logged("created the database", name, created).map(done)?
            }
            Request::DropDatabase { name, cascade } => {
                let dropped = core
                    .drop_tables(CatalogCommand::DropDatabase {
                        name: name.clone(),
                        cascade,
                        at_ms: now_ms(),
                    })
                    .await;
                self.logged("dropped the database", name, dropped).map(done)?
            }
            Request::CreateTable { name, definition } => Reply::Table(self.logged(
                "created the table",
                name.clone(),
                core.create_table(name, definition).await,
            )?),
            Request::DropTable { name, purge } => self
                .logged(
                    "dropped the table",
                    name.clone(),
                    core.drop_tables(CatalogCommand::DropTable(name, (!purge).then(now_ms))).await,
                )
                .map(done)?,
            Request::ListDroppedTables => Reply::DroppedTables(core.catalog.read().restorable()),
            Request::IsKept { table } => Reply::Found(vec![core.catalog.read().kept(table).is_ok()]),
            Request::RestoreTable { table } => {
                let name = core.kept_table(table)?.name.clone();
                self.logged(
                    "restored the table",
                    name,
                    core.change_catalog(CatalogCommand::RestoreTable(table)).await,
                )
                .map(done)?
            }
            Request::PurgeTable { table } => {
                let name = core.kept_table(table)?.name.clone();
                self.logged(
                    "purged the dropped table",
                    name,
                    core.drop_tables(CatalogCommand::PurgeTable(table)).await,
                )
                .map(done)?
            }
            Request::AlterTable { name, alterations } => Reply::Table(self.logged(
                "altered the table",
                &name,
                core.alter_table(&name, alterations).await,
            )?),
            Request::Rescale { name, bucket_count } => Reply::Table(self.logged(
                "rescaled the table",
                &name,
                core.rescale(&name, bucket_count).await,
            )?),
            Request::DropPartitions { table, unless_written_from } => {
                let (name, dropped) = (
                    core.table(table)?.name.clone(),
                    core.drop_partitions(table, unless_written_from, first.batches).await,
                );
                self.logged("dropped partitions of", name, dropped).map(done)?
            }
            Request::ListDatabases => Reply::Databases(core.catalog.read().databases()),
            Request::ListTables { database } => Reply::Tables(core.catalog.read().tables_in(&database)?),
            Request::GetTable { name } => Reply::Table(core.catalog.read().named(&name)?.table.clone()),

            Request::Append { .. } => return Ok(core.appends(stream::iter([Ok(first)]).chain(rest).boxed())),
            Request::Begin { table, schema, exclusive } => {
                return Ok(core.transact(table, schema, exclusive, rest));
            }

            Request::Read { table, schema, ranges, content } => {
                return core.read(
                    self.table(table)?,
                    schema,
                    ranges,
                    content,
                    self.principal != Principal::Recovery,
                );
            }
            Request::Offsets { table, seek } => Reply::Offsets(core.offsets(table, seek).await?),
            Request::View { table } => {
                let (view, hold) = core.view(&*self.table(table)?).await?;
                return Ok(holding(Reply::View(view), hold, rest));
            }
            Request::Snapshot { table, columns } => {
                return Ok(core.snapshot(Arc::new(self), table, columns, rest));
            }
            Request::Lookup { .. } => return Ok(core.lookups(stream::iter([Ok(first)]).chain(rest).boxed())),
            Request::LookupPrefix { table, width, at_once } => {
                return core.lookup_prefix(table, width, at_once, first.batches);
            }
            Request::Group(request) => return Ok(core.group_conversation(request, rest)),
            Request::Sql(call) => return self.run_sql(call),

            Request::LakeTasks => core.lake_tasks(),
            Request::LakeState { table } => Reply::Lake(core.catalog.read().get(table)?.lake.clone()),
            Request::ReserveSnapshot { table, reservation } => {
                core.reserve_snapshot(table, reservation).await.map(done)?
            }
            Request::ConfirmSnapshot { table, snapshot } => {
                core.confirm_snapshot(table, snapshot).await.map(done)?
            }
            Request::ForgetLake { lake } => {
                core.change_catalog(CatalogCommand::ForgetLake(lake)).await.map(done)?
            }
            Request::HoldSnapshot { table, snapshot } => {
                let (state, hold) = core.hold_snapshot(table, snapshot)?;
                return Ok(holding(Reply::Lake(state), hold, rest));
            }
            Request::Release { table, earliest, orphans_before_ms } => {
                Reply::Retained(core.release(table, earliest, orphans_before_ms).await?)
            }
            Request::ProbeArchive { folder } => {
                Reply::Found(vec![!core.tables.files.archive.store.list(&folder).await?.is_empty()])
            }
            Request::ReportTrouble { table, task, trouble } => {
                core.report_trouble(table, task, trouble).map(done)?
            }

            Request::Authenticate { .. } | Request::Stage | Request::Commit => {
                return Err(Error::invalid("this request cannot begin a conversation"));
            }
        };
        Ok(stream::iter([Ok(reply.into())]).boxed())
    }

    fn table(&self, id: TableId) -> Result<Arc<OpenTable>> {
        if self.principal == Principal::Recovery { self.core.kept_table(id) } else { self.core.table(id) }
    }

    fn run_sql(self, call: SqlCall) -> Result<Replies> {
        let engine = self.sql.clone().ok_or_else(|| Error::invalid("this session does not run SQL"))?;
        let reply = async |output| match output {
            SqlOutput::Rows(rows) => Ok(Reply::Rows(encode_ipc(&rows)?).into()),
            SqlOutput::Changed(count) => Ok(Reply::Changed(count).into()),
            SqlOutput::End(summary) => Ok(Reply::Statement(summary).into()),
        };
        Ok(engine.execute(Arc::new(self), call).and_then(reply).boxed())
    }

    fn logged<T>(&self, action: &str, name: impl std::fmt::Display, result: Result<T>) -> Result<T> {
        result.inspect(|_| tracing::info!("{:?} {action} {name}", self.principal))
    }
}

/// Gives one reply, and keeps something until the conversation ends.
fn holding(reply: Reply, hold: impl Send + 'static, mut rest: Requests) -> Replies {
    Box::pin(async_stream::stream! {
        yield Ok(reply.into());
        rest.next().await;
        drop(hold);
    })
}

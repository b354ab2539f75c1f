//! The background service: a task for each table, so that no table waits for another.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use lough_common::clock::now_ms;
use lough_common::wire::{DroppedLake, LakeTask};
use lough_common::{Error, ErrorKind, Result, Table, TableId, TableName};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::compaction::Extent;
use crate::{Tiering, expiry, telemetry};

/// How often the node is asked for its tables and their backlogs.
const POLL: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A table is tiered early when its backlog passes one part in this many of its budget.
const EARLY_SHARE: u64 = 4;

pub(crate) async fn run(tiering: Tiering, shutdown: CancellationToken) {
    let mut service =
        Service { tiering, tasks: JoinSet::new(), tables: HashMap::new(), removals: HashSet::new() };
    shutdown.run_until_cancelled(service.watch()).await;
    service.tasks.shutdown().await;
}

struct Service {
    tiering: Tiering,
    tasks: JoinSet<()>,
    /// Tells each table's task how the table stands, and by closing, that it is dropped.
    tables: HashMap<TableId, watch::Sender<LakeTask>>,
    /// The dropped tables that have a task.
    removals: HashSet<TableId>,
}

impl Service {
    async fn watch(&mut self) {
        let mut pause = POLL;
        loop {
            match self.tiering.client.lake_tasks().await {
                Ok((tables, dropped)) => {
                    self.follow_tables(tables);
                    self.follow_removals(dropped);
                    pause = POLL;
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot list the tables to tier");
                    pause = longer(pause);
                }
            }
            while self.tasks.try_join_next().is_some() {}
            sleep(pause).await;
        }
    }

    fn follow_tables(&mut self, tables: Vec<LakeTask>) {
        let mut previous = take(&mut self.tables);
        for task in tables {
            let id = task.table;
            let news = previous.remove(&id).filter(|news| !news.is_closed()).unwrap_or_else(|| {
                let (sender, receiver) = watch::channel(task.clone());
                self.tasks.spawn(keep_up(self.tiering.clone(), receiver));
                sender
            });
            // The same backlog again is news too: a round may have come between the two.
            news.send_if_modified(|known| replace(known, task) != *known || known.backlog_bytes > 0);
            self.tables.insert(id, news);
        }
    }

    fn follow_removals(&mut self, dropped: Vec<DroppedLake>) {
        let previous = replace(&mut self.removals, dropped.iter().map(|lake| lake.table).collect());
        for lake in dropped.into_iter().filter(|lake| !previous.contains(&lake.table)) {
            let tiering = self.tiering.clone();
            self.tasks
                .spawn(async move { _ = persist(&lake.name, "remove", || tiering.remove(&lake)).await });
        }
    }
}

/// Tiers and compacts one table, and expires its partitions, until it is dropped. These run side by
/// side, so that a long compaction does not hold up fresh rows. None is cut short by the drop: it may
/// have a snapshot to take back.
async fn keep_up(tiering: Tiering, mut news: watch::Receiver<LakeTask>) {
    let LakeTask { table: id, name, .. } = news.borrow().clone();
    let (tiering, name) = (&tiering, &name);
    let Some(table) = persist(name, "append", || publish(tiering, id, name)).await else { return };
    // Has the table's newest version, and is sent again after each round.
    let (current, mut compaction_due) = watch::channel(table);
    let expirations = expire_when_due(tiering, compaction_due.clone());
    compaction_due.mark_changed();
    let rounds = async move {
        let mut period_start = Instant::now();
        loop {
            let mut table = current.borrow().clone();
            match until_due(&table, &mut period_start, &mut news).await? {
                Due::Schema => table = persist(name, "append", || publish(tiering, id, name)).await?,
                Due::Round => {
                    let worker = &tiering.worker(table.clone());
                    persist(name, "append", || async { worker.explain(worker.append().await).await }).await?;
                }
            }
            current.send_replace(table);
        }
    };
    let compactions = async move {
        loop {
            compaction_due.changed().await.ok()?;
            let worker = &tiering.worker(compaction_due.borrow_and_update().clone());
            persist(name, "compact", || async { worker.explain(worker.compact(Extent::Due).await).await })
                .await?;
        }
    };
    let _: (Option<Infallible>, Option<Infallible>, _) = tokio::join!(rounds, compactions, expirations);
}

/// Fetches the table, and gives its lake a folder and the newest schema.
async fn publish(tiering: &Tiering, id: TableId, name: &TableName) -> Result<Arc<Table>> {
    let table = tiering.client.table(name).await?;
    if table.id != id {
        return Err(Error::not_found(format!("{name} has been dropped")));
    }
    let worker = tiering.worker(table.clone());
    let published = async {
        worker.prepare().await?;
        worker.publish_schemas(&table).await
    };
    worker.explain(published.await).await?;
    Ok(table)
}

enum Due {
    Round,
    /// The table has been altered or rescaled.
    Schema,
}

/// Waits until there is work. A round is due once in each period of freshness if it has anything to
/// do, and at once if the backlog is large. Gives `None` if the table is dropped first.
async fn until_due(
    table: &Table,
    period_start: &mut Instant,
    news: &mut watch::Receiver<LakeTask>,
) -> Option<Due> {
    loop {
        if news.borrow().schema > table.schema.id() {
            return Some(Due::Schema);
        }
        let period_left = table.options.freshness.max(POLL).saturating_sub(period_start.elapsed());
        let is_due = match timeout(period_left, news.changed()).await {
            Ok(Ok(())) => news.borrow().backlog_bytes >= table.options.max_backlog_bytes / EARLY_SHARE,
            Ok(Err(_closed)) => return None,
            Err(_elapsed) => {
                *period_start = Instant::now();
                let task = news.borrow();
                task.backlog_bytes > 0 || task.has_drops
            }
        };
        if is_due {
            return Some(Due::Round);
        }
    }
}

/// Counts the first interval from the table's creation, so that restarts do not put a check off.
async fn expire_when_due(tiering: &Tiering, mut current: watch::Receiver<Arc<Table>>) -> Option<Infallible> {
    let mut checked_ms = current.borrow().created_ms;
    loop {
        let table = current.borrow_and_update().clone();
        let waited = Duration::from_millis(now_ms().saturating_sub(checked_ms).try_into().unwrap_or(0));
        let left = match table.options.partition_expiration {
            Some(_) => table.options.partition_check_interval.max(POLL).saturating_sub(waited),
            None => Duration::MAX,
        };
        if let Ok(changed) = timeout(left, current.changed()).await {
            changed.ok()?;
            continue;
        }
        let expire = || async {
            // An attempt that is repeated must not go by options that were changed since the first.
            let newest = tiering.client.refresh(&table).await?;
            match newest.options.partition_expiration {
                Some(_) => expiry::expire(&tiering.client, &tiering.warehouse, &newest).await,
                None => Ok(0),
            }
        };
        persist(&table.name, "expire", expire).await?;
        checked_ms = now_ms();
    }
}

/// Tries until the work succeeds. Gives `None` if its table is gone.
async fn persist<T, F>(table: &TableName, task: &'static str, work: impl Fn() -> F) -> Option<T>
where
    F: Future<Output = Result<T>>,
{
    let mut pause = POLL;
    loop {
        match work().await {
            Ok(value) => return Some(value),
            Err(error) if error.kind() == ErrorKind::NotFound => return None,
            Err(error) => {
                telemetry::failed(table, task);
                tracing::warn!(%table, task, %error, "tiering failed, and will try again in {pause:?}");
            }
        }
        sleep(pause).await;
        pause = longer(pause);
    }
}

fn longer(pause: Duration) -> Duration {
    LONGEST_PAUSE.min(2 * pause)
}

//! The background service: a task for each table, so that no table waits for another.

use std::collections::HashMap;
use std::convert::Infallible;
use std::mem::{replace, take};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use lough_common::clock::{before, now_ms};
use lough_common::wire::{DroppedLake, LakeTask};
use lough_common::{Error, ErrorKind, Result, Table, TableId, TableName};
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::compaction::Extent;
use crate::tiering::ORPHAN_AGE;
use crate::{Threads, Tiering, cleanup, partition_expiry, telemetry};

/// How often the node is asked for its tables and their backlogs.
const POLL: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A table is tiered early when its backlog passes one part in this many of its budget.
const EARLY_SHARE: u64 = 4;
const COMPACTION_NICER_BY: i32 = 12;
const STACK_BYTES: usize = 2 << 20;
/// Snapshots expire in batches: a tenth of their lifetime apart, but within these bounds.
const EXPIRY_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
/// How long after its start a table's task first looks for orphans, and how often from then on.
const ORPHAN_PAUSES: (Duration, Duration) = (Duration::from_secs(10 * 60), Duration::from_secs(6 * 60 * 60));

pub(crate) async fn run(tiering: Tiering, shutdown: CancellationToken) {
    let threads = Threads::start("lough-compact", COMPACTION_NICER_BY, STACK_BYTES);
    let threads =
        threads.inspect_err(|error| tracing::warn!(%error, "compaction runs at the usual priority"));
    let background = threads.as_ref().map_or_else(|_| Handle::current(), |threads| threads.handle.clone());
    let mut service = Service {
        tiering,
        background,
        tasks: JoinSet::new(),
        tables: HashMap::new(),
        removals: HashMap::new(),
    };
    shutdown.run_until_cancelled(service.watch()).await;
    service.tasks.shutdown().await;
}

struct Service {
    tiering: Tiering,
    /// Where compactions run, so that they take no time from writers or rounds.
    background: Handle,
    tasks: JoinSet<()>,
    /// Tells each table's task how the table stands, and by closing, that it is dropped.
    tables: HashMap<TableId, watch::Sender<LakeTask>>,
    /// The dropped tables that have a task.
    removals: HashMap<TableId, AbortHandle>,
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
                self.tasks.spawn(keep_up(self.tiering.clone(), self.background.clone(), receiver));
                sender
            });
            // The same backlog again is news too: a round may have come between the two.
            news.send_if_modified(|known| replace(known, task) != *known || known.backlog_bytes > 0);
            self.tables.insert(id, news);
        }
    }

    fn follow_removals(&mut self, dropped: Vec<DroppedLake>) {
        self.removals.retain(|_, task| !task.is_finished());
        for lake in dropped {
            let tiering = self.tiering.clone();
            self.removals.entry(lake.table).or_insert_with(|| {
                self.tasks.spawn(async move {
                    let job = Job { tiering: &tiering, id: lake.table, name: &lake.name, task: "remove" };
                    job.persist(|| tiering.remove(&lake)).await;
                })
            });
        }
    }
}

/// Tiers and compacts one table, and cleans up after it, until it is dropped. These run side by
/// side, so that a long compaction does not hold up fresh rows. None is cut short by the drop: it may
/// have a snapshot to take back.
async fn keep_up(tiering: Tiering, background: Handle, mut news: watch::Receiver<LakeTask>) {
    let LakeTask { table: id, name, .. } = news.borrow().clone();
    let (tiering, name) = (&tiering, &name);
    let job = |task| Job { tiering, id, name, task };
    let Some(table) = job("append").persist(|| publish(tiering, id, name)).await else { return };
    // Has the table's newest version, and is sent again after each round.
    let (current, mut compaction_due) = watch::channel(table);
    let expirations = expire_when_due(tiering, compaction_due.clone());
    let cleanups = clean_up_when_due(tiering, compaction_due.clone());
    compaction_due.mark_changed();
    // The table may be restored before the next poll, and then this task has to make way for a new one.
    let ended = &CancellationToken::new();
    let rounds = async move {
        let mut period_start = Instant::now();
        loop {
            let mut table = current.borrow().clone();
            match ended.run_until_cancelled(until_due(&table, &mut period_start, &mut news)).await?? {
                Due::Schema => table = job("append").persist(|| publish(tiering, id, name)).await?,
                Due::Round => {
                    let worker = &tiering.worker(table.clone());
                    job("append").persist(|| async { worker.explain(worker.append().await).await }).await?;
                }
            }
            current.send_replace(table);
        }
    };
    let compactions = async move {
        loop {
            compaction_due.changed().await.ok()?;
            let table = compaction_due.borrow_and_update().clone();
            let compact = || {
                let worker = tiering.worker(table.clone());
                let work = async move { worker.explain(worker.compact(Extent::Due, &None).await).await };
                AbortOnDropHandle::new(background.spawn(work)).map(|ended| ended.map_err(Error::internal)?)
            };
            job("compact").persist(compact).await?;
        }
    };
    let end = |_: Option<Infallible>| ended.cancel();
    tokio::join!(rounds.map(end), compactions.map(end), expirations.map(end), cleanups.map(end));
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
                Some(_) => partition_expiry::expire(&tiering.client, &tiering.warehouse, &newest).await,
                None => Ok(0),
            }
        };
        Job { tiering, id: table.id, name: &table.name, task: "expire" }.persist(expire).await?;
        checked_ms = now_ms();
    }
}

/// Expires snapshots and removes orphans. A lake in which neither can be due is not touched.
async fn clean_up_when_due(
    tiering: &Tiering,
    mut current: watch::Receiver<Arc<Table>>,
) -> Option<Infallible> {
    let (mut expired, mut has_leftovers, mut orphans_due) =
        (Instant::now(), true, Instant::now() + ORPHAN_PAUSES.0);
    loop {
        let table = current.borrow_and_update().clone();
        let pause = (table.options.snapshot_retention / 10).clamp(EXPIRY_PAUSES.0, EXPIRY_PAUSES.1);
        timeout(pause, current.changed()).await.unwrap_or(Ok(())).ok()?;
        let (job, worker) =
            (Job { tiering, id: table.id, name: &table.name, task: "clean" }, tiering.worker(table.clone()));
        let state = job.persist(|| tiering.client.lake_state(table.id)).await?;
        let (needed, allowed) = cleanup::bounds(&table.options, &state);
        let is_time = expired.elapsed() >= pause && (has_leftovers || needed > state.earliest);
        if is_time || (allowed > state.earliest && expired.elapsed() >= EXPIRY_PAUSES.0) {
            let expire = || async {
                let newest = tiering.client.refresh(&table).await?;
                worker.explain(worker.expire_snapshots(&newest.options, None).await).await
            };
            (has_leftovers, expired) = (job.persist(expire).await?.has_leftovers, Instant::now());
        }
        if Instant::now() >= orphans_due {
            let remove = || async {
                worker.explain(worker.remove_orphans(before(now_ms(), ORPHAN_AGE), false).await).await
            };
            job.persist(remove).await?;
            orphans_due = Instant::now() + ORPHAN_PAUSES.1;
        }
    }
}

/// One kind of work on one table's lake.
struct Job<'a> {
    tiering: &'a Tiering,
    id: TableId,
    name: &'a TableName,
    task: &'static str,
}

impl Job<'_> {
    /// Tries until the work succeeds, and meanwhile tells the node why it does not. Gives `None` if the table is gone.
    async fn persist<T, F: Future<Output = Result<T>>>(&self, work: impl Fn() -> F) -> Option<T> {
        let (&Self { tiering, id, name: table, task }, mut pause) = (self, POLL);
        loop {
            let outcome = work().await;
            // A worker before this one may have left a report, so success is always told.
            _ = tiering.client.report_trouble(id, task, outcome.as_ref().err().map(Error::to_string)).await;
            match outcome {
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
}

fn longer(pause: Duration) -> Duration {
    LONGEST_PAUSE.min(2 * pause)
}

//! The background service: a task for each table, so that no table waits for another.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::mem::{replace, take};
use std::time::Duration;

use lough_common::options::TableOptions;
use lough_common::wire::{DroppedLake, LakeTask};
use lough_common::{ErrorKind, Result, TableId, TableName};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::compaction::Extent;
use crate::{Tiering, telemetry};

/// How often the node is asked for its tables and their backlogs.
const POLL: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A table is tiered early when its backlog passes one part in this many of its budget.
const EARLY_SHARE: u64 = 4;

pub(crate) async fn run(tiering: Tiering, shutdown: CancellationToken) {
    let mut service =
        Service { tiering, tasks: JoinSet::new(), backlogs: HashMap::new(), removals: HashSet::new() };
    shutdown.run_until_cancelled(service.watch()).await;
    service.tasks.shutdown().await;
}

struct Service {
    tiering: Tiering,
    tasks: JoinSet<()>,
    /// Tells each table's task its backlog in bytes, and by closing, that the table is dropped.
    backlogs: HashMap<TableId, watch::Sender<u64>>,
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
        let mut previous = take(&mut self.backlogs);
        for LakeTask { table, name, backlog_bytes, .. } in tables {
            let backlog =
                previous.remove(&table).filter(|backlog| !backlog.is_closed()).unwrap_or_else(|| {
                    let (sender, receiver) = watch::channel(0);
                    self.tasks.spawn(keep_up(self.tiering.clone(), table, name.clone(), receiver));
                    sender
                });
            // The same size again is news too: a round may have come between the two.
            backlog.send_if_modified(|known| replace(known, backlog_bytes) > 0 || backlog_bytes > 0);
            self.backlogs.insert(table, backlog);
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

/// Tiers and compacts one table until it is dropped. The two run side by side, so that a long
/// compaction does not hold up fresh rows. Neither is cut short by the drop: each may have a snapshot
/// to take back.
async fn keep_up(tiering: Tiering, id: TableId, name: TableName, mut backlog: watch::Receiver<u64>) {
    let table = persist(&name, "append", || tiering.client.table(&name)).await;
    let Some(table) = table.filter(|table| table.id == id) else { return };
    let (worker, name) = (&tiering.worker(table), &name);
    let (appended, mut compaction_due) = mpsc::channel(1);
    let rounds = async move {
        let mut period_start = Instant::now();
        persist(name, "append", || async { worker.explain(worker.prepare().await).await }).await?;
        loop {
            // A full channel already says the same.
            _ = appended.try_send(());
            until_due(&worker.committer.table.options, &mut period_start, &mut backlog).await?;
            persist(name, "append", || async { worker.explain(worker.append().await).await }).await?;
        }
    };
    let compactions = async move {
        loop {
            compaction_due.recv().await?;
            persist(name, "compact", || async { worker.explain(worker.compact(Extent::Due).await).await })
                .await?;
        }
    };
    let _: (Option<Infallible>, Option<Infallible>) = tokio::join!(rounds, compactions);
}

/// Waits until a round is due: once in each period of freshness if there is a backlog, and at once
/// if that is large. Gives `None` if the table is dropped first.
async fn until_due(
    options: &TableOptions,
    period_start: &mut Instant,
    backlog: &mut watch::Receiver<u64>,
) -> Option<()> {
    loop {
        let period_left = options.freshness.max(POLL).saturating_sub(period_start.elapsed());
        let least_bytes = match timeout(period_left, backlog.changed()).await {
            Ok(Ok(())) => options.max_backlog_bytes / EARLY_SHARE,
            Ok(Err(_closed)) => return None,
            Err(_elapsed) => {
                *period_start = Instant::now();
                1
            }
        };
        if *backlog.borrow() >= least_bytes {
            return Some(());
        }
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

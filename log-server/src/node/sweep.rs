//! Frees the key state of dropped tables, dropped partitions and expired tombstones.
//!
//! Readers already pass over all of those, so this only gives space back.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lough_common::clock::{before, now_ms};
use lough_common::{ErrorKind, Result, TableId};

use super::Core;
use crate::catalog::CatalogCommand;
use crate::tables::{Layout, OpenTable};

const TICK: Duration = Duration::from_secs(10);
/// How long a tombstone outlasts its retention at least, so that a transaction's rehearsal and its merge
/// both find it. Also the least time between two sweeps for tombstones.
const GRACE: Duration = Duration::from_secs(60 * 60);

/// How far a table has been swept since the node started.
#[derive(Clone, Copy)]
pub(super) struct Swept {
    /// When tombstones are next looked for.
    due: Instant,
    /// The last drop of partitions that has been taken in.
    dropped_ms: i64,
}

impl Core {
    pub(super) async fn keep_sweeping(self: Arc<Self>) -> Result<()> {
        let mut swept = HashMap::new();
        loop {
            self.sweep_dropped_tables().await?;
            while tokio::time::timeout(TICK, self.upkeep.sweep_wanted.notified()).await.is_err() {
                self.sweep_tables(&mut swept, false).await?;
            }
        }
    }

    /// Sweeps the tables for which that is due, or `all` that could have anything to free.
    pub(super) async fn sweep_tables(
        self: &Arc<Self>,
        swept: &mut HashMap<TableId, Swept>,
        all: bool,
    ) -> Result<()> {
        swept.retain(|&table, _| self.catalog.read().get(table).is_ok());
        for open in self.tables.all().into_iter().filter(|open| self.check_exists(open).is_ok()) {
            let layout = open.layout();
            let last = *swept.entry(open.id).or_insert(Swept { due: Instant::now() + GRACE, dropped_ms: 0 });
            let period = (layout.table.options.tombstone_retention / 7).clamp(GRACE, 24 * GRACE);
            let has_drops = !layout.dropped.is_empty();
            let for_tombstones = layout.table.keeps_hidden_state() && (all || last.due <= Instant::now());
            if layout.table.is_keyed()
                && (for_tombstones || (has_drops && last.dropped_ms < layout.dropped_ms))
            {
                // Or a restart could replay rows that the sweep has removed.
                self.checkpoint().await?;
                let (judge, at_ms) = (layout.clone(), before(now_ms(), GRACE));
                self.sweep(open.id, move |state| judge.merger.is_void(state, judge.moment(at_ms))).await?;
                swept.insert(open.id, Swept { due: Instant::now() + period, dropped_ms: layout.dropped_ms });
            }
            if has_drops {
                self.forget_drops(&open, &layout).await?;
            }
        }
        Ok(())
    }

    /// Forgets those of a layout's drops that the lake has applied, or whose rows have left the log. Key state
    /// has been swept for them.
    async fn forget_drops(self: &Arc<Self>, open: &Arc<OpenTable>, layout: &Layout) -> Result<()> {
        let settled_ms = if layout.table.options.datalake_enabled {
            self.committed(open.id).map_or(0, |snapshot| snapshot.position.dropped_ms)
        } else {
            layout
                .buckets
                .iter()
                .filter_map(|bucket| bucket.log.first_ms())
                .min()
                .map_or(i64::MAX, |first| first - 1)
        };
        let mut settled_ms = settled_ms.min(layout.dropped_ms);
        // The lake keeps tombstones of any partition until they expire, and a rebuild would bring them back.
        if layout.table.keeps_hidden_state() {
            settled_ms = settled_ms.min(before(now_ms(), layout.table.options.tombstone_retention));
        }
        if !self
            .catalog
            .read()
            .get(open.id)
            .is_ok_and(|it| it.drops.first().is_some_and(|drop| drop.at_ms <= settled_ms))
        {
            return Ok(());
        }
        match self.change_table(open, CatalogCommand::ForgetDrops(open.id, settled_ms), ()).await {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    async fn sweep_dropped_tables(self: &Arc<Self>) -> Result<()> {
        let mut from = Some(TableId(0));
        while let Some(start) = from
            && let Some(table) = self.on_disk(move |core| core.tables.keys.next_table(start)).await?
        {
            if self.catalog.read().kept(table).is_err() {
                self.sweep(table, |_| true).await?;
            }
            from = table.0.checked_add(1).map(TableId);
        }
        Ok(())
    }

    async fn sweep(
        self: &Arc<Self>,
        table: TableId,
        is_void: impl Fn(&[u8]) -> bool + Clone + Send + 'static,
    ) -> Result<()> {
        let mut next = Some(Vec::new());
        while let Some(last) = next {
            let is_void = is_void.clone();
            next = self.on_disk(move |core| core.tables.keys.sweep(table, &last, is_void)).await?;
        }
        Ok(())
    }
}

//! Removes old log, and never what is untiered, held by a reader, or a row's only copy.

use futures::future::try_join_all;
use lough_common::clock::{before, now_ms};
use lough_common::{BucketId, Offset, Result};

use super::Core;
use crate::shard::{Step, Work};
use crate::tables::{Holds, Layout, OpenTable};

impl Core {
    pub(super) async fn enforce_retention(&self) -> Result<()> {
        for open in self.tables.all() {
            let table = open.id;
            let steps = self
                .expired(&open)
                .into_iter()
                .map(|(bucket, offset)| (bucket, Step::Trim(table, bucket, offset)));
            try_join_all(
                self.by_shard(table, steps)
                    .into_iter()
                    .map(|(shard, steps)| shard.perform(Work::Steps(steps))),
            )
            .await?;
        }
        Ok(())
    }

    /// Decides where buckets will start from now on, and keeps new readers from starting earlier.
    fn expired(&self, open: &OpenTable) -> Vec<(BucketId, Offset)> {
        let (mut holds, layout) = (open.holds.lock(), open.layout());
        let table = &layout.table;
        let limits = self.removable_before(&layout, &holds);
        let before_ms = table.log_retention().map_or(i64::MIN, |retention| before(now_ms(), retention));
        let keep_bytes = table.options.retention_bytes.filter(|_| table.options.cleanup.deletes);
        let expired =
            table.buckets().zip(&*layout.buckets).zip(limits).filter_map(|((id, bucket), limit)| {
                let start = bucket.log.expired(limit, before_ms, keep_bytes)?;
                holds.raise_floor(id, start);
                Some((id, start))
            });
        expired.collect()
    }

    /// For each of the first buckets, the offset before which nothing needs its log.
    pub(super) fn removable_before(&self, layout: &Layout, holds: &Holds) -> Vec<Offset> {
        let table = &layout.table;
        let mut limits = if table.options.datalake_enabled {
            self.committed(table.id).map(|snapshot| snapshot.position.offsets).unwrap_or_default()
        } else if table.is_keyed() {
            Vec::new()
        } else {
            layout.buckets.iter().map(|bucket| bucket.stable_end()).collect()
        };
        holds.restrict(&mut limits);
        self.hold_for_groups(table.id, &mut limits);
        limits
    }
}

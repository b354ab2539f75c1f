//! Removes old log, and never what is untiered, held by a reader, or a row's only copy.

use futures::future::try_join_all;
use lough_common::clock::{before, now_ms};
use lough_common::{BucketId, Offset, Result};

use super::Core;
use crate::shard::{Step, Work};
use crate::tables::OpenTable;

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
        let mut limits = if table.options.datalake_enabled {
            self.committed(table.id).map(|snapshot| snapshot.position.offsets).unwrap_or_default()
        } else if table.is_keyed() {
            Vec::new()
        } else {
            vec![Offset(u64::MAX); layout.buckets.len()]
        };
        if limits.is_empty() {
            return Vec::new();
        }
        holds.restrict(&mut limits);
        self.hold_for_groups(table.id, &mut limits);
        let before_ms = before(now_ms(), table.options.log_ttl);
        let expired =
            table.buckets().zip(&*layout.buckets).zip(limits).filter_map(|((id, bucket), limit)| {
                let start = bucket.log.expired(limit, before_ms, table.options.retention_bytes)?;
                holds.raise_floor(id, start);
                Some((id, start))
            });
        expired.collect()
    }
}

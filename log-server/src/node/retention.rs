//! Removes old log, and never what is untiered, held by a reader, or a row's only copy.

use futures::future::try_join_all;
use lough_common::clock::now_ms;
use lough_common::{BucketId, Offset, Result};

use super::Core;
use crate::shard::{Step, Work};
use crate::tables::OpenTable;

impl Core {
    pub(super) async fn enforce_retention(&self) -> Result<()> {
        for open in self.tables.all() {
            let table = open.table.id;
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
        let (table, mut holds) = (&open.table, open.holds.lock());
        let mut limits = if table.options.datalake_enabled {
            self.committed(table.id).map(|snapshot| snapshot.position.offsets).unwrap_or_default()
        } else if table.is_keyed() {
            Vec::new()
        } else {
            vec![Offset(u64::MAX); open.buckets.len()]
        };
        if limits.is_empty() {
            return Vec::new();
        }
        holds.restrict(&mut limits);
        let before_ms = now_ms()
            .saturating_sub_unsigned(table.options.log_ttl.as_millis().try_into().unwrap_or(u64::MAX));
        let expired = table.buckets().zip(&open.buckets).zip(limits).filter_map(|((id, bucket), limit)| {
            let start = bucket.log.expired(limit, before_ms, table.options.retention_bytes)?;
            holds.floors[id.index()] = start.max(holds.floors[id.index()]);
            Some((id, start))
        });
        expired.collect()
    }
}

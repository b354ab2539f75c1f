//! Reads of the log, and the positions that they start from.

use std::sync::Arc;

use lough_common::service::Replies;
use lough_common::wire::{BucketRange, Content, Frame, Reply, Seek, TableView};
use lough_common::{Offset, Result, SchemaId, TableId};
use tokio::sync::RwLockReadGuard;

use super::Core;
use super::scan::Scan;
use crate::offload;
use crate::tables::{Hold, LakeHold, OpenTable};

impl Core {
    pub(super) async fn offsets(&self, table: TableId, seek: Seek) -> Result<Vec<Offset>> {
        let open = self.table(table)?;
        let earliest = |open: &OpenTable| open.earliest_offsets(&open.holds.lock());
        match seek {
            Seek::Latest => self.still(&open).await.map(|_still| open.position().offsets),
            Seek::Earliest => Ok(earliest(&open)),
            Seek::Time(ms) => {
                offload::blocking(move || {
                    let layout = open.layout();
                    let found: Vec<_> = layout
                        .buckets
                        .iter()
                        .map(|bucket| bucket.log.offset_at(ms))
                        .collect::<Result<_>>()?;
                    Ok(found
                        .into_iter()
                        .zip(earliest(&open))
                        .map(|(found, earliest)| found.max(earliest))
                        .collect())
                })
                .await
            }
        }
    }

    /// A table as it is now, and the holds that keep the log and the lake of it.
    pub(super) async fn view(&self, open: &OpenTable) -> Result<(TableView, (Arc<Hold>, Arc<LakeHold>))> {
        let _still = self.still(open).await?;
        let mut holds = open.holds.lock();
        let (table, lake, drops) = {
            let catalog = self.catalog.read();
            let entry = catalog.kept(open.id)?;
            (entry.table.clone(), entry.lake.committed.clone(), entry.unapplied_drops().to_vec())
        };
        let mut start = match &lake {
            Some(snapshot) => snapshot.position.offsets.clone(),
            None => open.earliest_offsets(&holds),
        };
        start.resize(table.bucket_count as usize, Offset(0));
        let hold = (holds.hold_all(&start), holds.hold_lake(lake.as_ref().map(|lake| lake.id), None));
        Ok((TableView { table, lake, start, end: open.position(), drops }, hold))
    }

    /// Waits until no transaction is half merged and no change to the table half made, and keeps it so.
    async fn still<'a>(&self, open: &'a OpenTable) -> Result<RwLockReadGuard<'a, ()>> {
        let still = open.merging.read().await;
        // A merge that was cut short leaves the table half changed until the restart.
        self.health.check()?;
        self.catalog.read().kept(open.id)?;
        Ok(still)
    }

    /// Streams ranges of a table's log, and waits for more where a range has no end.
    pub(super) fn read(
        &self,
        open: Arc<OpenTable>,
        mut known: SchemaId,
        ranges: Vec<BucketRange>,
        content: Content,
        ends_at_drop: bool,
    ) -> Result<Replies> {
        let (catalog, mut scan) = (self.catalog.clone(), Scan::new(open.clone(), ranges, content)?);
        Ok(Box::pin(async_stream::try_stream! {
            yield Reply::Done.into();
            loop {
                let changed = open.changed.notified();
                if ends_at_drop && catalog.read().get(open.id).is_err() {
                    Err(open.dropped())?;
                }
                let (table, ready_bytes) = scan.plan();
                if table.schema.id() > known {
                    known = table.schema.id();
                    yield Reply::Table(table).into();
                }
                if scan.is_finished() {
                    break;
                }
                let Some(size_bytes) = ready_bytes else {
                    changed.await;
                    continue;
                };
                let (batches, rest) = offload::by_size(size_bytes, move || Ok((scan.next_frame(), scan))).await?;
                scan = rest;
                open.check_not_dropped()?;
                let batches = batches.inspect_err(|error| tracing::error!("cannot read {}: {error}", open.name))?;
                open.counters.read_bytes.increment(batches.iter().map(|batch| batch.size_bytes() as u64).sum());
                yield Frame { message: Reply::Batches, batches };
            }
        }))
    }
}

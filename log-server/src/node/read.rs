//! Reads of the log, and the positions that they start from.

use std::collections::HashSet;
use std::sync::Arc;

use lough_common::batch::Batch;
use lough_common::clock::now_ms;
use lough_common::service::Replies;
use lough_common::wire::{BucketRange, Frame, Reply, Seek, TableView};
use lough_common::{BucketId, Error, FieldId, Offset, Result, TableId};

use super::Core;
use crate::offload;
use crate::segments::Cursor;
use crate::tables::{Hold, OpenTable};

/// A frame takes no more batches once it is this large.
const FRAME_BYTES: usize = 1 << 20;

impl Core {
    pub(super) async fn offsets(&self, table: TableId, seek: Seek) -> Result<Vec<Offset>> {
        let open = self.table(table)?;
        let earliest = |open: &OpenTable| open.earliest_offsets(&open.holds.lock());
        match seek {
            Seek::Latest => Ok(self.position(&open).await?.offsets),
            Seek::Earliest => Ok(earliest(&open)),
            Seek::Time(ms) => {
                offload::blocking(move || {
                    let found = open
                        .buckets
                        .iter()
                        .map(|bucket| bucket.log.offset_at(ms))
                        .collect::<Result<Vec<_>>>()?;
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

    /// A table as it is now, and the hold that keeps the log of it.
    pub(super) async fn view(&self, table: TableId) -> Result<(TableView, Arc<Hold>)> {
        let open = self.table(table)?;
        let (lake, start, hold) = {
            let mut holds = open.holds.lock();
            let lake = self.committed(table);
            let start: Vec<Offset> = match &lake {
                Some(snapshot) => snapshot.position.offsets.clone(),
                None => open.earliest_offsets(&holds),
            };
            let hold = holds.hold(open.table.buckets().zip(start.iter().copied()));
            (lake, start, hold)
        };
        let end = self.position(&open).await?;
        // Last, so that no row before `end` has a column that it lacks.
        let table = self.catalog.read().get(table)?.table.clone();
        Ok((TableView { table, lake, start, end }, hold))
    }

    async fn position(&self, open: &OpenTable) -> Result<lough_common::wire::LogPosition> {
        let position = open.position().await;
        // A merge that was cut short leaves the table half changed until the restart.
        self.health.check()?;
        self.catalog.read().get(open.table.id)?;
        Ok(position)
    }

    /// Streams ranges of a table's log, and waits for more where a range has no end.
    pub(super) fn read(
        &self,
        table: TableId,
        ranges: Vec<BucketRange>,
        columns: Option<Vec<FieldId>>,
    ) -> Result<Replies> {
        let open = self.table(table)?;
        let mut scan = Scan::new(open.clone(), ranges, columns)?;
        Ok(Box::pin(async_stream::try_stream! {
            yield Reply::Done.into();
            while scan.unfinished > 0 {
                let changed = open.changed.notified();
                open.check_not_dropped()?;
                let Some(size_bytes) = scan.ready_bytes() else {
                    changed.await;
                    continue;
                };
                let (batches, rest) = offload::by_size(size_bytes, move || Ok((scan.next_frame(), scan))).await?;
                scan = rest;
                open.check_not_dropped()?;
                let batches = batches.inspect_err(|error| tracing::error!("cannot read {}: {error}", open.table.name))?;
                open.counters.read_bytes.increment(batches.iter().map(|batch| batch.size_bytes() as u64).sum());
                yield Frame { message: Reply::Batches, batches };
            }
        }))
    }
}

struct Stretch {
    bucket: BucketId,
    cursor: Cursor,
    end: Offset,
}

struct Scan {
    open: Arc<OpenTable>,
    stretches: Vec<Stretch>,
    columns: Option<Vec<FieldId>>,
    hold: Arc<Hold>,
    /// The stretch that the next frame starts with, so that a busy bucket starves no other.
    turn: usize,
    unfinished: usize,
}

impl Scan {
    fn new(open: Arc<OpenTable>, ranges: Vec<BucketRange>, columns: Option<Vec<FieldId>>) -> Result<Self> {
        let (table, mut holds, mut seen) = (&open.table, open.holds.lock(), HashSet::new());
        if columns.as_ref().is_some_and(|columns| columns.len() > lough_common::limits::FIELDS) {
            return Err(Error::invalid("a read names too many columns"));
        }
        open.layout().table.schema.positions_of(columns.as_deref().unwrap_or_default())?;
        let mut stretches = Vec::new();
        for BucketRange { bucket, start, end } in ranges {
            let log_end = open.bucket(bucket)?.log.end();
            let earliest = open.earliest(&holds, bucket);
            if !seen.insert(bucket) {
                return Err(Error::invalid(format!("a read names bucket {bucket} twice")));
            }
            if start < earliest || start > log_end {
                let name = &table.name;
                return Err(Error::out_of_range(format!(
                    "offset {start} is not in bucket {bucket} of {name}, whose log runs from {earliest} to {log_end}; start from a snapshot"
                )));
            }
            stretches.push(Stretch {
                bucket,
                cursor: Cursor::at(start),
                end: end.unwrap_or(Offset(u64::MAX)),
            });
        }
        stretches.retain(|stretch| stretch.cursor.next() < stretch.end);
        let hold = holds.hold(stretches.iter().map(|stretch| (stretch.bucket, stretch.cursor.next())));
        drop(holds);
        Ok(Self { unfinished: stretches.len(), open, stretches, columns, hold, turn: 0 })
    }

    /// About how much work the next frame is, or `None` if there is nothing to read yet.
    fn ready_bytes(&self) -> Option<usize> {
        let now_ms = now_ms();
        let ready = self.stretches.iter().filter_map(|stretch| {
            let log = &self.open.buckets[stretch.bucket.index()].log;
            (stretch.cursor.next() < stretch.end.min(log.end()))
                .then(|| stretch.cursor.warm_bytes(log, now_ms).unwrap_or(usize::MAX))
        });
        ready.reduce(usize::saturating_add)
    }

    fn next_frame(&mut self) -> Result<Vec<Batch>> {
        let (mut batches, mut budget_bytes) = (Vec::new(), FRAME_BYTES);
        for _ in 0..self.stretches.len() {
            let index = self.turn;
            let Stretch { bucket, cursor, end } = &mut self.stretches[index];
            let log = &self.open.buckets[bucket.index()].log;
            if cursor.next() < log.end().min(*end) {
                match cursor.read(log, *end, self.columns.as_deref(), &mut budget_bytes, &mut batches) {
                    Err(_) if !batches.is_empty() => break,
                    result => result?,
                }
                self.hold.advance(index, cursor.next());
                self.unfinished -= usize::from(cursor.next() >= *end);
            }
            self.turn = (index + 1) % self.stretches.len();
            if budget_bytes == 0 {
                break;
            }
        }
        Ok(batches)
    }
}

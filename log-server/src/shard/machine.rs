//! Applies a shard's committed entries to its buckets.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use lough_common::clock::now_ms;
use lough_common::{BucketId, Error, Result, SchemaId, Table, TableId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::staging::{Staging, StagingImage};
use super::{Append, Placement, Step};
use crate::consensus::{Capture, Command, Machine};
use crate::segments::LogImage;
use crate::tables::{Bucket, Layout, OpenTable, Producers, Senders, Tables};

/// A shard as its checkpoint has it.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ShardImage {
    tables: Vec<(Arc<Table>, Vec<BucketImage>)>,
    staging: StagingImage,
}

#[derive(Serialize, Deserialize)]
struct BucketImage {
    bucket: BucketId,
    log: LogImage,
    producers: Producers,
    senders: Senders,
}

pub(crate) struct ShardMachine {
    placement: Placement,
    producer_expiry: Duration,
    tables: Arc<Tables>,
    /// Each table, with the newest schema that this shard can recover by itself.
    defined: Mutex<BTreeMap<TableId, (Arc<OpenTable>, SchemaId)>>,
    /// Segments that have been let go, each with the time before which its file stays.
    obsolete: Mutex<Vec<(i64, PathBuf)>>,
    pub staging: Staging,
}

impl ShardMachine {
    /// Takes on a checkpoint's state, and adds the segments that it names to `known`. Blocks.
    pub fn restore(
        placement: Placement,
        producer_expiry: Duration,
        tables: Arc<Tables>,
        image: ShardImage,
        known: &mut Vec<PathBuf>,
    ) -> Result<Arc<Self>> {
        let mut defined = BTreeMap::new();
        for (table, buckets) in image.tables {
            let open = tables.get(|| Ok(table.clone()))?;
            let layout = open.layout();
            for BucketImage { bucket, log, producers, senders } in buckets {
                let bucket = layout.bucket(bucket)?;
                known.extend(bucket.log.restore(log)?);
                *bucket.producers.lock() = producers;
                *bucket.senders.lock() = senders;
                open.written_bytes.fetch_add(bucket.log.position().1, Ordering::Relaxed);
            }
            defined.insert(table.id, (open, table.schema.id()));
        }
        let staging = Staging::restore(tables.files.clone(), placement.shard, image.staging, known)?;
        Ok(Arc::new(Self {
            placement,
            producer_expiry,
            tables,
            defined: Mutex::new(defined),
            obsolete: Mutex::default(),
            staging,
        }))
    }

    pub fn has_defined(&self, table: &Table) -> bool {
        self.defined.lock().get(&table.id).is_some_and(|(_, schema)| *schema >= table.schema.id())
    }

    fn table(&self, id: TableId) -> Option<Arc<OpenTable>> {
        self.defined.lock().get(&id).map(|(open, _)| open.clone())
    }

    /// Has these files removed by the first checkpoint after a delay.
    pub fn retire(&self, files: Vec<PathBuf>, delay: Duration) {
        let due_ms = now_ms().saturating_add(delay.as_millis() as i64);
        self.obsolete.lock().extend(files.into_iter().map(|file| (due_ms, file)));
    }

    /// Whether the next checkpoint will remove any.
    pub fn has_obsolete(&self) -> bool {
        let now_ms = now_ms();
        self.obsolete.lock().iter().any(|(due_ms, _)| *due_ms <= now_ms)
    }

    /// Forgets every append that was proposed and has not been applied.
    pub fn forget_proposed(&self) {
        for table in self.tables.all() {
            self.own_buckets(&table.layout()).for_each(|(_, bucket)| bucket.proposed.lock().clear());
        }
    }

    fn own_buckets<'a>(&self, layout: &'a Layout) -> impl Iterator<Item = (BucketId, &'a Bucket)> + use<'a> {
        let placement = self.placement;
        let buckets = layout.table.buckets().zip(layout.buckets.iter().map(Arc::as_ref));
        buckets.filter(move |(bucket, _)| placement.owns(layout.table.id, *bucket))
    }

    /// Whether each append starts where the one before it in its bucket ended.
    fn follows_on(&self, steps: &[Step]) -> bool {
        let mut ends = BTreeMap::new();
        steps.iter().all(|step| {
            let Step::Append(append) = step else { return true };
            let applied = || {
                self.table(append.table)
                    .and_then(|open| Some(open.layout().bucket(append.bucket).ok()?.log.end()))
            };
            let end = ends.insert((append.table, append.bucket), append.receipt.offsets.end);
            end.or_else(applied).unwrap_or_default() == append.receipt.offsets.start
        })
    }

    fn apply_step(&self, step: &Step) -> Result<()> {
        match step {
            Step::Define(table) => {
                _ = self
                    .defined
                    .lock()
                    .insert(table.id, (self.tables.get(|| Ok(table.clone()))?, table.schema.id()))
            }
            Step::Append(append) => self.append(append)?,
            Step::Trim(table, bucket, offset) => {
                if let Some(open) = self.table(*table) {
                    let layout = open.layout();
                    let files = layout.bucket(*bucket)?.log.remove(|offsets| offsets.end <= *offset);
                    self.retire(files, layout.table.options.file_delay);
                }
            }
            Step::DeleteBefore(table, bucket, offset) => {
                if let Some(open) = self.table(*table) {
                    open.layout().bucket(*bucket)?.log.delete_before(*offset);
                }
            }
            Step::Drop(table) => self.drop_table(*table),
            Step::Stage(transaction, table, batch) => {
                self.staging.stage(*transaction, *table, batch.clone())?
            }
            Step::Discard(transaction) => self.staging.discard(|id, _| id == *transaction),
        }
        Ok(())
    }

    fn append(&self, append: &Arc<Append>) -> Result<()> {
        let open = self
            .table(append.table)
            .ok_or_else(|| Error::internal("an append comes before its table's definition"))?;
        let layout = open.layout();
        let (bucket, options) = (layout.bucket(append.bucket)?, &layout.table.options);
        // Keys first, so that whoever reads a change from the log can also look it up.
        match (&bucket.keys, &append.updates) {
            (Some(keys), Some(updates)) => keys.apply(updates),
            (Some(keys), None) => {
                for batch in &append.batches {
                    let (header, changes) = (&batch.header, batch.decode(&layout.write_columns)?);
                    keys.apply(&layout.merger.restore(header.kind, &changes, header.timestamp_ms)?);
                }
            }
            (None, _) => {}
        }
        if let Some(stamp) = append.stamp {
            bucket.senders.lock().record(stamp, &append.receipt);
        }
        let segment_ms = i64::try_from(layout.table.segment_span().as_millis()).unwrap_or(i64::MAX);
        bucket.log.append(&append.batches, options.segment_bytes as usize, segment_ms)?;
        open.written_bytes
            .fetch_add(append.batches.iter().map(|batch| batch.size_bytes() as u64).sum(), Ordering::Relaxed);
        bucket.producers.lock().record(&append.receipt);
        bucket.proposed.lock().pop_front_if(|proposed| Arc::ptr_eq(proposed, append));
        if let Some(part) = append.staged {
            self.staging.merged(part);
        }
        open.changed.notify_waiters();
        Ok(())
    }

    fn drop_table(&self, id: TableId) {
        self.staging.discard(|_, table| table == id);
        let Some((open, _)) = self.defined.lock().remove(&id) else { return };
        for (_, bucket) in self.own_buckets(&open.layout()) {
            self.retire(bucket.log.remove(|_| true), Duration::ZERO);
            bucket.keys.iter().for_each(|keys| keys.discard());
        }
    }
}

impl Machine for ShardMachine {
    fn apply(&self, command: &Command) -> Result<Result<()>> {
        let Command::Shard(steps) = command else {
            return Err(Error::internal("a catalog entry is in a shard's log"));
        };
        if !self.follows_on(steps) {
            return Ok(Err(Error::unavailable("a write was merged over another that was then lost")));
        }
        steps.iter().try_for_each(|step| self.apply_step(step)).map(Ok)
    }

    fn capture(&self) -> Result<Capture> {
        let now_ms = now_ms();
        let obsolete = self
            .obsolete
            .lock()
            .extract_if(.., |(due_ms, _)| *due_ms <= now_ms)
            .map(|(_, file)| file)
            .collect();
        let mut capture = Capture { obsolete, ..Capture::default() };
        let idle_before_ms = now_ms.saturating_sub_unsigned(self.producer_expiry.as_millis() as u64);
        let mut image = ShardImage { tables: Vec::new(), staging: self.staging.capture(&mut capture) };
        for (open, _) in self.defined.lock().values() {
            let layout = open.layout();
            let buckets = self.own_buckets(&layout).map(|(id, bucket)| {
                let (mut producers, mut senders) = (bucket.producers.lock(), bucket.senders.lock());
                producers.forget_idle(idle_before_ms);
                senders.forget_idle(idle_before_ms);
                senders.forget_aborted(bucket.log.start());
                BucketImage {
                    bucket: id,
                    log: bucket.log.capture(&mut capture),
                    producers: producers.clone(),
                    senders: senders.clone(),
                }
            });
            image.tables.push((layout.table.clone(), buckets.collect()));
        }
        capture.state = postcard::to_stdvec(&image).map_err(Error::internal)?;
        Ok(capture)
    }
}

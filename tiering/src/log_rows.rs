//! Reads the untiered log as batches of a useful size.

use std::collections::BTreeMap;
use std::future::ready;
use std::mem::take;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::and;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lough_client::{Client, LogBatch, LogStream};
use lough_common::partition::Dropped;
use lough_common::wire::{BucketRange, TableView};
use lough_common::{BucketId, Changes, Error, Offset, Result, Table};

use crate::Batches;
use crate::data_file::{BATCH_BYTES, BATCH_ROWS, Shape};
use crate::offload::compute;
use crate::paimon::{HashClass, Partition, Partitioner};
use crate::superseded::Superseded;

/// Each of a producer's batches costs memory of its own, however few rows it has.
const MAX_JOINED_BATCHES: usize = 1024;

/// Says which partitions are wanted, given their columns. Null counts as no.
pub type PartitionFilter = Arc<dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync>;

/// A stretch of one bucket's log, all written at one bucket count.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stretch {
    pub bucket: BucketId,
    pub bucket_count: u32,
    pub start: Offset,
    pub end: Offset,
}

impl Stretch {
    /// No fewer than its rows.
    pub fn offset_count(&self) -> u64 {
        self.end.0 - self.start.0
    }

    pub fn class(&self) -> HashClass {
        HashClass::of_fixed(self.bucket, self.bucket_count)
    }
}

/// The log that a view's lake snapshot does not hold. What came before a rescale is listed before
/// all that came after it, so each key's changes are in order.
pub(crate) fn untiered(view: &TableView) -> Vec<Stretch> {
    let (mut stretches, mut starts) = (Vec::new(), view.start.clone());
    let rescales = view.table.rescales.iter().map(|rescale| &rescale.position.offsets);
    for ends in rescales.chain([&view.end.offsets]) {
        let bounds =
            starts.iter_mut().zip(ends.iter().zip(&view.end.offsets).map(|(end, last)| *end.min(last)));
        for (bucket, (start, end)) in
            (0..).map(BucketId).zip(bounds).filter(|(_, (start, end))| **start < *end)
        {
            stretches.push(Stretch { bucket, bucket_count: ends.len() as u32, start: *start, end });
            *start = end;
        }
    }
    stretches
}

/// The reads that cover stretches in the order of [`untiered`]. Each has to end before the next begins.
pub(crate) fn reads(stretches: &[Stretch]) -> Vec<Vec<BucketRange>> {
    let range = |it: &Stretch| BucketRange { bucket: it.bucket, start: it.start, end: Some(it.end) };
    let together = stretches.chunk_by(|left, right| left.bucket_count == right.bucket_count);
    together.map(|stretches| stretches.iter().map(range).collect()).collect()
}

/// Which of a keyed table's changes a reader needs.
#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    Every,
    /// Each key's last. Some earlier ones may come too, but no `-U`.
    Newest,
}

/// A table's log, less the rows of partitions that were dropped or are not wanted.
#[derive(Clone)]
pub(crate) struct Log {
    client: Client,
    table: Arc<Table>,
    dropped: Arc<Dropped>,
    filters: Vec<PartitionFilter>,
}

impl Log {
    /// Rows come with the columns of `table`, which may be older than the view.
    pub fn new(client: &Client, table: &Arc<Table>, view: &TableView) -> Self {
        let dropped = Arc::new(Dropped::new(&view.drops));
        Self { client: client.clone(), table: table.clone(), dropped, filters: Vec::new() }
    }

    pub fn retain(&mut self, filter: PartitionFilter) {
        self.filters.push(filter);
    }

    /// The columns that a shape must have, so that rows can be left out.
    pub fn filter_columns(&self) -> &[usize] {
        if self.dropped.is_empty() && self.filters.is_empty() { &[] } else { &self.table.partition_key }
    }

    /// The rows, each key's in log order, numbered from `sequence` as they come.
    pub fn rows(
        &self,
        stretches: &[Stretch],
        shape: &Arc<Shape>,
        wanted: Wanted,
        mut sequence: i64,
    ) -> Batches {
        let (log, shape, mut chunks) = (self.clone(), shape.clone(), self.chunks(stretches, shape, wanted));
        Box::pin(async_stream::try_stream! {
            while let Some(batches) = chunks.try_next().await? {
                let (log, shape) = (log.clone(), shape.clone());
                let rows = compute(move || {
                    let parts = batches.into_iter().map(|batch| log.visible(batch, &shape));
                    shape.of_changes(&Changes::concat(&parts.collect::<Result<Vec<_>>>()?)?, sequence)
                })
                .await?;
                sequence += rows.num_rows() as i64;
                if rows.num_rows() > 0 {
                    yield rows;
                }
            }
        })
    }

    /// When each partition that has rows here was last written to.
    pub async fn last_writes(&self, stretches: &[Stretch]) -> Result<BTreeMap<Partition, i64>> {
        let shape = Shape::plain(&self.table, &self.table.partition_key);
        let (mut chunks, mut found) =
            (self.chunks(stretches, &shape, Wanted::Newest), (Partitioner::default(), Vec::new()));
        while let Some(batches) = chunks.try_next().await? {
            let (log, shape, (mut partitioner, mut times)) = (self.clone(), shape.clone(), found);
            found = compute(move || {
                for batch in batches {
                    let (written_ms, changes) = (batch.timestamp_ms, log.visible(batch, &shape)?);
                    let numbers = partitioner.number(&shape.partition(changes.rows()), changes.len())?;
                    times.resize(partitioner.partitions.len(), i64::MIN);
                    numbers.into_iter().for_each(|number| times[number] = written_ms.max(times[number]));
                }
                Ok((partitioner, times))
            })
            .await?;
        }
        Ok(found.0.partitions.into_iter().zip(found.1).collect())
    }

    fn chunks(
        &self,
        stretches: &[Stretch],
        shape: &Arc<Shape>,
        wanted: Wanted,
    ) -> BoxStream<'static, Result<Vec<LogBatch>>> {
        let (log, reads, shape) = (self.clone(), reads(stretches), shape.clone());
        Box::pin(async_stream::try_stream! {
            let (mut batches, mut rows, mut bytes) = (Vec::new(), 0, 0);
            for ranges in reads {
                let mut read = match wanted {
                    Wanted::Every => log.client.read_log(&log.table, ranges, shape.table_columns()).await?,
                    Wanted::Newest => log.newest(ranges, shape.table_columns()).await?,
                };
                while let Some(batch) = read.try_next().await? {
                    rows += batch.changes.len();
                    bytes += batch.changes.size_bytes();
                    batches.push(batch);
                    if rows >= BATCH_ROWS / 2 || bytes >= BATCH_BYTES / 2 || batches.len() == MAX_JOINED_BATCHES {
                        (rows, bytes) = (0, 0);
                        yield take(&mut batches);
                    }
                }
            }
            if !batches.is_empty() {
                yield batches;
            }
        })
    }

    async fn newest(&self, ranges: Vec<BucketRange>, columns: &[usize]) -> Result<LogStream> {
        let (client, table) = (&self.client, &*self.table);
        let identity = [table.lake_key(), table.partition_key.clone()].concat();
        // A pass over the keys pays only if it spares enough other columns.
        if !table.is_keyed() || columns.len() < 2 * identity.len() + 1 {
            return client.read_new_rows(table, ranges, columns).await;
        }
        let mut superseded = Superseded::new(&ranges);
        let mut keys = client.read_new_rows(table, ranges.clone(), &identity).await?.try_ready_chunks(16);
        while let Some(batches) = keys.try_next().await.map_err(|error| error.1)? {
            superseded = compute(move || {
                batches.iter().try_for_each(|batch| superseded.note(batch)).map(|()| superseded)
            })
            .await?;
        }
        superseded.forget_keys();
        let current = move |batch: LogBatch| {
            Ok(LogBatch { changes: batch.changes.filter(&superseded.current(&batch)?)?, ..batch })
        };
        Ok(Box::pin(
            client.read_new_rows(table, ranges, columns).await?.and_then(move |batch| ready(current(batch))),
        ))
    }

    fn visible(&self, batch: LogBatch, shape: &Shape) -> Result<Changes> {
        let columns = self.filter_columns();
        if columns.is_empty() {
            return Ok(batch.changes);
        }
        let position = |column| shape.table_columns().partition_point(|other| other < column);
        let partitions = batch.changes.rows().project(&columns.iter().map(position).collect::<Vec<_>>())?;
        let mut wanted = self.dropped.survivors(partitions.columns(), batch.timestamp_ms)?;
        for filter in &self.filters {
            wanted = and(&wanted, &filter(&partitions)?).map_err(Error::internal)?;
        }
        batch.changes.filter(&wanted)
    }
}

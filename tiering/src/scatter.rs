//! Sorts rows into the lake buckets that they belong to.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use lough_common::Result;

use crate::Batches;
use crate::data_file::{Shape, batch_rows, size_bytes};
use crate::offload::compute;
use crate::paimon::{LakeBucket, Partition, Partitioner, Spread, Spreads};

/// Where rows go in one version of a lake.
#[derive(Clone)]
pub(crate) struct Router {
    pub spreads: Arc<Spreads>,
    /// For a partition that the lake does not have.
    pub initial: Spread,
}

/// One bucket's rows among some batches, in their order. They are copied only when they are asked for.
pub(crate) struct Share {
    batches: Arc<[RecordBatch]>,
    /// Each row's batch, and its place there. `None` is all rows.
    rows: Option<Vec<(u32, u32)>>,
    batch_rows: usize,
}

impl Router {
    pub fn spread(&self, partition: &Partition) -> Spread {
        self.spreads.get(partition).copied().unwrap_or(self.initial)
    }

    /// Divides rows whose shape has the partition columns and the bucket key.
    pub async fn scatter(
        &self,
        batches: Vec<RecordBatch>,
        shape: &Arc<Shape>,
    ) -> Result<Vec<(LakeBucket, Share)>> {
        let (router, shape) = (self.clone(), shape.clone());
        compute(move || router.divide(batches.into(), &shape)).await
    }

    fn divide(&self, batches: Arc<[RecordBatch]>, shape: &Shape) -> Result<Vec<(LakeBucket, Share)>> {
        let (mut partitioner, mut spreads) = (Partitioner::default(), Vec::new());
        let (mut places, mut groups) = (HashMap::new(), Vec::<(_, Vec<_>)>::new());
        for (batch, rows) in (0..).zip(&*batches) {
            let partitions = partitioner.number(&shape.partition(rows), rows.num_rows())?;
            spreads.extend(partitioner.partitions[spreads.len()..].iter().map(|new| self.spread(new)));
            let is_hashed = partitions.iter().any(|&partition| spreads[partition].count() > 1);
            let hashes = if is_hashed { shape.hashes(rows)? } else { vec![0; rows.num_rows()] };
            let mut place = 0;
            for ((row, partition), hash) in (0..).zip(partitions).zip(hashes) {
                let group = (partition, spreads[partition].number_of(hash.unsigned_abs()));
                if groups.get(place).is_none_or(|(last, _)| *last != group) {
                    place = *places.entry(group).or_insert_with(|| {
                        groups.push((group, Vec::new()));
                        groups.len() - 1
                    });
                }
                groups[place].1.push((batch, row));
            }
        }
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        let (batch_rows, is_divided) =
            (batch_rows(rows, batches.iter().map(size_bytes).sum()), groups.len() > 1);
        let share = |((partition, number), rows): ((usize, _), _)| {
            let bucket = spreads[partition].bucket(&partitioner.partitions[partition], number);
            (bucket, Share { batches: batches.clone(), rows: is_divided.then_some(rows), batch_rows })
        };
        Ok(groups.into_iter().map(share).collect())
    }
}

impl Share {
    /// Rows that are known to be all of one bucket.
    pub fn whole(batches: Vec<RecordBatch>) -> Self {
        Self { batches: batches.into(), rows: None, batch_rows: 1 }
    }

    pub fn row_count(&self) -> usize {
        self.rows.as_ref().map_or_else(|| self.batches.iter().map(RecordBatch::num_rows).sum(), Vec::len)
    }

    pub fn read(self: Arc<Self>) -> Batches {
        Box::pin(async_stream::try_stream! {
            match &self.rows {
                None => {
                    for rows in self.batches.iter() {
                        yield rows.clone();
                    }
                }
                Some(rows) => {
                    for start in (0..rows.len()).step_by(self.batch_rows) {
                        let share = self.clone();
                        yield compute(move || share.gather(start)).await?;
                    }
                }
            }
        })
    }

    /// Only the batches that have some of the rows take part, since each costs time of its own.
    fn gather(&self, start: usize) -> Result<RecordBatch> {
        let rows = self.rows.iter().flat_map(|rows| &rows[start..]).take(self.batch_rows);
        let (mut sources, mut indices, mut last) = (Vec::new(), Vec::new(), None);
        for &(batch, row) in rows {
            if last.replace(batch) != Some(batch) {
                sources.push(&self.batches[batch as usize]);
            }
            indices.push((sources.len() - 1, row as usize));
        }
        Ok(interleave_record_batch(&sources, &indices)?)
    }
}

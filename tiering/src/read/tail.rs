//! The untiered log of a keyed table, folded once for all the lake buckets that it changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::Result;
use tokio::sync::Mutex;

use super::{Origin, TableRead};
use crate::data_file::{Shape, count};
use crate::log_rows::{Log, Stretch, Wanted};
use crate::lsm::Fold;
use crate::offload::read_ahead;
use crate::paimon::{LakeBucket, Partition};
use crate::scatter::Share;
use crate::{Batches, Predicate, ScanCounts};

/// Each key's last change, by the lake bucket that has files for it. Under `None` are the other keys.
type Shares = BTreeMap<Option<LakeBucket>, Vec<Arc<Share>>>;

/// All the log of some keys, which is shared by the splits that have those keys.
pub(super) struct Tail {
    origin: Arc<Origin>,
    /// What all versions of a wanted row meet.
    of_keys: Predicate,
    counts: Arc<ScanCounts>,
    log: Log,
    stretches: Vec<Stretch>,
    /// The lake buckets of those splits.
    buckets: BTreeSet<LakeBucket>,
    /// For each set of columns that is being read, the fold and how many splits have yet to take theirs.
    folded: Mutex<HashMap<Vec<usize>, (Shares, usize)>>,
}

impl Tail {
    pub fn new(read: &TableRead, log: Log, stretches: Vec<Stretch>, buckets: BTreeSet<LakeBucket>) -> Self {
        let (origin, counts) = (read.origin.clone(), read.counts.clone());
        let of_keys = read.predicate.on(&origin.table.lake_key());
        Self { origin, of_keys, counts, log, stretches, buckets, folded: Mutex::default() }
    }

    /// About how many changes fall to one split.
    pub fn estimated_share(&self) -> u64 {
        self.stretches.iter().map(Stretch::offset_count).sum::<u64>() / self.buckets.len().max(1) as u64
    }

    /// What one split needs, in `shape`: the run of its lake bucket, and the rows that are in no
    /// split's bucket. The first split to ask reads the log, and the last lets go of it.
    pub async fn take(
        &self,
        bucket: Option<&LakeBucket>,
        shape: &Arc<Shape>,
    ) -> Result<[Option<Batches>; 2]> {
        let (table, columns) = (&self.origin.table, shape.table_columns());
        let wide = Shape::mergeable(table, &[columns, &table.partition_key].concat());
        let mut folded = self.folded.lock().await;
        let (shares, takers) = match folded.remove(columns) {
            Some(known) => known,
            None => (self.fold(&wide).await?, self.buckets.len().max(1)),
        };
        let read = |shares: &Vec<Arc<Share>>| {
            let (wide, shape) = (wide.clone(), shape.clone());
            let rows = stream::iter(shares.clone()).flat_map(Share::read);
            rows.map(move |rows| wide.narrow(&rows?, &shape)).boxed()
        };
        let own = bucket.and_then(|bucket| shares.get(&Some(bucket.clone()))).map(read);
        let others = shares.get(&None).filter(|_| bucket == self.buckets.last()).map(read);
        if takers > 1 {
            folded.insert(columns.to_vec(), (shares, takers - 1));
        }
        Ok([own, others])
    }

    async fn fold(&self, shape: &Arc<Shape>) -> Result<Shares> {
        let changes = sift_log(
            self.log.rows(&self.stretches, shape, Wanted::Newest, 0),
            shape,
            &self.of_keys,
            &self.counts,
        );
        let (mut changes, mut fold) = (read_ahead(changes), Fold::new(shape.clone()));
        while let Some(rows) = changes.try_next().await? {
            fold.push(rows).await?;
        }
        let rows = fold.take().await?;
        if let Some(only) = self.only_bucket() {
            return Ok(Shares::from([(only, vec![Arc::new(Share::whole(rows))])]));
        }
        let mut shares = Shares::new();
        for (bucket, share) in self.origin.router.scatter(rows, shape).await? {
            shares
                .entry(Some(bucket).filter(|it| self.buckets.contains(it)))
                .or_default()
                .push(Arc::new(share));
        }
        Ok(shares)
    }

    /// Where all the rows belong, if that is known without looking at them.
    fn only_bucket(&self) -> Option<Option<LakeBucket>> {
        let Some(bucket) = self.buckets.first() else { return Some(None) };
        let class = self.origin.class(bucket);
        let is_inside = |stretch: &Stretch| {
            stretch.bucket_count.is_multiple_of(class.modulus) && stretch.class().overlaps(class)
        };
        (bucket.partition == Partition::WHOLE && self.stretches.iter().all(is_inside))
            .then(|| Some(bucket.clone()))
    }
}

/// Rows from the log, less some that cannot meet the predicate.
pub(super) fn sift_log(
    rows: Batches,
    shape: &Arc<Shape>,
    predicate: &Predicate,
    counts: &Arc<ScanCounts>,
) -> Batches {
    let (shape, predicate, counts) = (shape.clone(), predicate.on(shape.table_columns()), counts.clone());
    let sift = move |rows: Result<_>| {
        let rows: arrow::array::RecordBatch = rows?;
        count(&counts.log_rows, rows.num_rows());
        if predicate.is_any() {
            return Ok(rows);
        }
        let wanted = BooleanArray::from(predicate.select_rows(&rows, |column| shape.place(column))?);
        count(&counts.log_rows_skipped, wanted.false_count());
        Ok(filter_record_batch(&rows, &wanted)?)
    };
    rows.map(sift).try_filter(|rows| std::future::ready(rows.num_rows() > 0)).boxed()
}

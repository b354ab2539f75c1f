//! The untiered log of a keyed table, folded once for all the lake buckets that it changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use lough_common::Result;
use tokio::sync::Mutex;

use super::Origin;
use crate::Batches;
use crate::data_file::Shape;
use crate::log_rows::{Log, Stretch, Wanted};
use crate::lsm::Fold;
use crate::offload::read_ahead;
use crate::paimon::{LakeBucket, Partition};
use crate::scatter::Share;

/// Each key's last change, by the lake bucket that has files for it. Under `None` are the other keys.
type Shares = BTreeMap<Option<LakeBucket>, Vec<Arc<Share>>>;

/// All the log of some keys, which is shared by the splits that have those keys.
pub(super) struct Tail {
    origin: Arc<Origin>,
    log: Log,
    stretches: Vec<Stretch>,
    /// The lake buckets of those splits.
    buckets: BTreeSet<LakeBucket>,
    /// For each set of columns that is being read, the fold and how many splits have yet to take theirs.
    folded: Mutex<HashMap<Vec<usize>, (Shares, usize)>>,
}

impl Tail {
    pub fn new(
        origin: Arc<Origin>,
        log: Log,
        stretches: Vec<Stretch>,
        buckets: BTreeSet<LakeBucket>,
    ) -> Self {
        Self { origin, log, stretches, buckets, folded: Mutex::default() }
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
        let (mut changes, mut fold) =
            (read_ahead(self.log.rows(&self.stretches, shape, Wanted::Newest, 0)), Fold::new(shape.clone()));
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

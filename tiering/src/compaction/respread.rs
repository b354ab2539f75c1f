//! Moves a partition's rows to other buckets: after a rescale, and when dynamic buckets grow.
//!
//! A partition changes its spread in one commit, so each snapshot has every key in just one bucket.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::TryStreamExt;
use lough_common::{BucketId, Result, Table};

use crate::data_file::{Destination, Shape};
use crate::offload::read_ahead;
use crate::paimon::{DataFile, Draft, Edit, Files, Indexes, LakeBucket, Source, Spread, Spreads, Version};
use crate::scatter::Router;
use crate::settle::settle;
use crate::slots::Slots;
use crate::{hash_index, lsm};

/// A commit takes no more partitions once it has this much to rewrite, so that rounds get their turn.
const COMMIT_BYTES: i64 = 1 << 30;
/// The files that one bucket's rows are written to at once. For more, it is read again.
const OPEN_FILES: usize = if cfg!(test) { 2 } else { 16 };

/// The partitions that one commit moves.
#[derive(Default)]
pub(crate) struct Respread {
    pub from: Spreads,
    to: Spreads,
    /// The files of the buckets whose keys change.
    pub files: Files,
}

impl Respread {
    /// `None` if each partition has the spread that the table asks for.
    pub fn plan(table: &Table, version: &Version) -> Option<Self> {
        let mut keys = BTreeMap::<_, u64>::new();
        for (bucket, index) in &*version.indexes {
            *keys.entry(&bucket.partition).or_default() += index.hash_count;
        }
        let (mut plan, mut bytes) = (Self::default(), 0_i64);
        for (partition, &from) in &*version.spreads {
            let to = from.due(table, keys.get(partition).copied().unwrap_or(0));
            if to == from || bytes >= COMMIT_BYTES {
                continue;
            }
            plan.from.insert(partition.clone(), from);
            plan.to.insert(partition.clone(), to);
            let buckets = from.bucket(partition, BucketId(0))..from.bucket(partition, BucketId(from.count()));
            for (bucket, files) in version.files.range(buckets) {
                if plan.moves(bucket) {
                    bytes = files.iter().fold(bytes, |bytes, file| bytes.saturating_add(file.size_bytes));
                    plan.files.insert(bucket.clone(), files.clone());
                }
            }
        }
        (!plan.to.is_empty()).then_some(plan)
    }

    /// Writes the rows anew, given the indexes of the version that was planned on.
    pub async fn run(&self, slots: &Slots, draft: &Draft, indexes: &Indexes) -> Result<Edit> {
        let router = Router { spreads: Arc::new(self.to.clone()), initial: Spread::initial(&draft.table) };
        // A log table's new files take the lowest sequence numbers, since every later row is newer.
        let (mut sources, mut sequence) = (Vec::new(), 0_i64);
        for (bucket, files) in &self.files {
            sources.push((bucket.clone(), files.clone(), sequence));
            sequence = files.iter().fold(sequence, |sequence, file| sequence.saturating_add(file.row_count));
        }
        let parts = slots
            .run(sources, |(bucket, files, sequence)| self.divide(draft, &router, bucket, files, sequence));
        let (void, kept): (Indexes, Indexes) =
            indexes.clone().into_iter().partition(|(bucket, _)| self.moves(bucket));
        let mut edit = settle(slots, draft, &router, &kept, &Files::new(), parts.await?).await?;
        let last_buckets =
            self.to.iter().filter_map(|(partition, spread)| spread.counted_by(partition)).collect();
        hash_index::add_missing(draft, last_buckets, &kept, &mut edit).await?;
        void.into_keys().for_each(|bucket| _ = edit.indexes.entry(bucket).or_insert(None));
        Ok(Edit { removed: self.files.clone(), ..edit })
    }

    /// Whether the new spread has no bucket that is just this one.
    fn moves(&self, bucket: &LakeBucket) -> bool {
        let (partition, number) = (&bucket.partition, bucket.number);
        self.from.get(partition).zip(self.to.get(partition)).is_some_and(|(from, to)| {
            number.0 >= to.count()
                || to.bucket(partition, number) != *bucket
                || to.class(number) != from.class(number)
        })
    }

    /// Deals one bucket's rows out to those that take its place. They keep their order, and in a
    /// keyed table their sequence numbers.
    async fn divide(
        &self,
        draft: &Draft,
        router: &Router,
        bucket: LakeBucket,
        files: Vec<Arc<DataFile>>,
        mut sequence: i64,
    ) -> Result<Edit> {
        let (table, shape, partition) = (&draft.table, Shape::whole(&draft.table), &bucket.partition);
        let (class, spread) = (self.from[partition].class(bucket.number), router.spread(partition));
        let destination = |bucket, level| Destination { draft, bucket, level, source: Source::Compaction };
        let origin = destination(bucket.clone(), 0);
        let runs = match table.is_keyed() {
            true => lsm::narrow(&origin, lsm::runs(lsm::spans(table, &files)?)).await?,
            false => vec![files],
        };
        let (heirs, mut added) = (Vec::from_iter(spread.overlapping(class)), Files::new());
        for heirs in heirs.chunks(OPEN_FILES) {
            let mut writers = BTreeMap::new();
            for &number in heirs {
                // Runs from several buckets overlap, and only level 0 may hold such.
                let is_one_run =
                    table.is_keyed() && spread.class(number).modulus.is_multiple_of(class.modulus);
                let level = if is_one_run { table.options.compaction_trigger as i32 } else { 0 };
                let heir = spread.bucket(partition, number);
                writers.insert(heir.clone(), destination(heir, level).writer().one_of(heirs.len()));
            }
            let inputs = runs.iter().map(|run| origin.read(run.clone())).collect();
            let mut rows = read_ahead(lsm::merge(inputs, shape.clone(), true));
            while let Some(rows) = rows.try_next().await? {
                for (heir, share) in router.scatter(vec![rows], &shape).await? {
                    let Some(writer) = writers.get_mut(&heir) else { continue };
                    let mut share = Arc::new(share).read();
                    while let Some(rows) = share.try_next().await? {
                        writer.push(&rows, sequence).await?;
                        sequence += rows.num_rows() as i64;
                    }
                }
            }
            for (heir, writer) in writers {
                added.insert(heir, writer.finish().await?);
            }
        }
        origin.discard(&runs.concat()).await?;
        Ok(Edit { added, ..Edit::default() })
    }
}

//! The changes between two snapshots.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, make_comparator};
use arrow::compute::{SortOptions, interleave_record_batch};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lough_client::HeldLake;
use lough_common::{BucketId, Changes, Result, RowKind, SnapshotId};

use super::History;
use crate::Batches;
use crate::data_file::{Shape, read_files};
use crate::lsm::{self, comparable};
use crate::offload::compute;
use crate::paimon::{CommitKind, Files, HashClass, Spread, Version};

/// Some of the changes between two snapshots. It shares no key with any other, and keeps its files from expiring.
#[derive(Clone)]
pub struct ChangeSplit {
    history: History,
    before: Files,
    after: Files,
    _holds: Arc<(Option<HeldLake>, HeldLake)>,
}

pub(super) async fn between(
    history: &History,
    from: Option<SnapshotId>,
    to: SnapshotId,
) -> Result<Vec<ChangeSplit>> {
    if history.table.is_keyed() {
        return differing(history, from, to, by_keys).await;
    }
    // A log table's rows have no identity, so compactions have to be stepped over.
    let (mut splits, _first) = (Vec::new(), history.hold(from.unwrap_or(to)).await?);
    for id in from.map_or(1, |from| from.0 + 1)..=to.0 {
        let (_hold, previous) = (history.hold(SnapshotId(id)).await?, (id > 1).then(|| SnapshotId(id - 1)));
        if history.folder.read_snapshot(history.table.id, SnapshotId(id)).await?.commit_kind
            != CommitKind::Compact
        {
            splits.extend(differing(history, previous, SnapshotId(id), by_files).await?);
        }
    }
    Ok(splits)
}

async fn differing(
    history: &History,
    from: Option<SnapshotId>,
    to: SnapshotId,
    divide: fn(Version, Version) -> Vec<[Files; 2]>,
) -> Result<Vec<ChangeSplit>> {
    let (early_hold, before) = match from {
        Some(from) => history.load(from).await.map(|(hold, version)| (Some(hold), version))?,
        None => Default::default(),
    };
    let (late_hold, after) = history.load(to).await?;
    let holds = Arc::new((early_hold, late_hold));
    let pairs = divide(before, after).into_iter().filter(|[before, after]| before != after);
    Ok(pairs
        .map(|[before, after]| ChangeSplit { history: history.clone(), before, after, _holds: holds.clone() })
        .collect())
}

/// The files that only one of the two has.
fn by_files(before: Version, after: Version) -> Vec<[Files; 2]> {
    let only = |own: &Version, other: &Version| {
        let shared: HashSet<_> = other.files.values().flatten().map(|file| &file.name).collect();
        let mut files = own.files.clone();
        files.retain(|_, files| {
            files.retain(|file| !shared.contains(&file.name));
            !files.is_empty()
        });
        files
    };
    vec![[only(&before, &after), only(&after, &before)]]
}

/// The buckets of both, in the most groups that share no key.
fn by_keys(before: Version, after: Version) -> Vec<[Files; 2]> {
    let (mut groups, versions) = (BTreeMap::<_, [Files; 2]>::new(), [before, after]);
    for (side, version) in versions.iter().enumerate() {
        for (bucket, files) in &version.files {
            let group = match versions.each_ref().map(|version| version.spreads.get(&bucket.partition)) {
                [Some(early), Some(late)] if early != late => {
                    let classes = |spread: Spread| {
                        (0..spread.count()).map(move |number| spread.class(BucketId(number)))
                    };
                    bucket.number.0 % HashClass::shared_modulus(classes(*early).chain(classes(*late)))
                }
                _ => bucket.number.0,
            };
            groups.entry((bucket.partition.clone(), group)).or_default()[side]
                .insert(bucket.clone(), files.clone());
        }
    }
    groups.into_values().collect()
}

impl ChangeSplit {
    /// The changes, with all the table's columns.
    pub fn read(&self) -> BoxStream<'static, Result<Changes>> {
        let split = self.clone();
        Box::pin(async_stream::try_stream! {
            let table = &split.history.table;
            let columns = Vec::from_iter(0..table.schema.fields().len());
            let shape = if table.is_keyed() { Shape::mergeable(table, &columns) } else { Shape::plain(table, &columns) };
            let (mut old, mut new) = (split.rows(&split.before, &shape)?, split.rows(&split.after, &shape)?);
            let (mut before, mut after) = (None, None);
            loop {
                for (head, rows) in [(&mut before, &mut old), (&mut after, &mut new)] {
                    if head.is_none() {
                        *head = rows.try_next().await?;
                    }
                }
                let all = |rows: RecordBatch, kind| Changes::new(rows.clone(), vec![kind; rows.num_rows()]);
                let changes = match (before.take(), after.take()) {
                    (None, None) => break,
                    (Some(early), Some(late)) if table.is_keyed() => {
                        let shape = shape.clone();
                        let changes;
                        (changes, [before, after]) = compute(move || compare(&shape, [early, late])).await?;
                        changes
                    }
                    (Some(early), late) => {
                        after = late;
                        all(early, RowKind::Delete)?
                    }
                    (None, Some(late)) => all(late, RowKind::Insert)?,
                };
                let rows = changes.rows().project(&shape.positions(&columns))?;
                yield changes.with_rows(rows);
            }
        })
    }

    /// A keyed table's come in key order.
    fn rows(&self, files: &Files, shape: &Arc<Shape>) -> Result<Batches> {
        let (History { folder, table, .. }, mut runs) = (&self.history, Vec::new());
        for (bucket, files) in files {
            let of_bucket =
                if table.is_keyed() { lsm::runs(lsm::spans(table, files)?) } else { vec![files.clone()] };
            runs.extend(of_bucket.into_iter().map(|run| read_files(folder, table, bucket, run, shape)));
        }
        Ok(if table.is_keyed() {
            lsm::merge(runs, shape.clone(), true)
        } else {
            stream::iter(runs).flatten().boxed()
        }
        .fuse()
        .boxed())
    }
}

/// Compares two batches until one ends. Gives the changes, and what is left of each.
fn compare(shape: &Shape, batches: [RecordBatch; 2]) -> Result<(Changes, [Option<RecordBatch>; 2])> {
    let [early, late] = &batches;
    let keys = [comparable(&shape.key(early))?, comparable(&shape.key(late))?];
    let [early_values, late_values] =
        batches.each_ref().map(|rows| shape.columns(rows, shape.table_columns()));
    let comparators = early_values
        .iter()
        .zip(&late_values)
        .map(|(early, late)| make_comparator(early, late, SortOptions::default()));
    let comparators = comparators.collect::<Result<Vec<_>, _>>()?;
    let (mut next, mut changes) = ([0, 0], Vec::new());
    while next[0] < early.num_rows() && next[1] < late.num_rows() {
        let (old, new) = ((0, next[0]), (1, next[1]));
        let order = keys[0].row(old.1).cmp(&keys[1].row(new.1));
        match order {
            Ordering::Less => changes.push((old, RowKind::Delete)),
            Ordering::Greater => changes.push((new, RowKind::Insert)),
            Ordering::Equal if comparators.iter().all(|compare| compare(old.1, new.1).is_eq()) => {}
            Ordering::Equal => changes.extend([(old, RowKind::UpdateBefore), (new, RowKind::UpdateAfter)]),
        }
        next = [next[0] + usize::from(order.is_le()), next[1] + usize::from(order.is_ge())];
    }
    let (places, kinds): (Vec<_>, _) = changes.into_iter().unzip();
    let rest = [0, 1].map(|side| {
        Some(batches[side].slice(next[side], batches[side].num_rows() - next[side]))
            .filter(|rows| rows.num_rows() > 0)
    });
    Ok((Changes::new(interleave_record_batch(&[early, late], &places)?, kinds)?, rest))
}

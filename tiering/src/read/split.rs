//! The independent parts of a read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::Result;

use super::pruning::sift;
use super::tail::{Tail, sift_log};
use super::{Origin, TableRead};
use crate::data_file::{BucketReader, Shape, Sieve};
use crate::log_rows::{Log, Stretch, Wanted};
use crate::lsm::{self, Run};
use crate::offload::read_ahead;
use crate::paimon::{DataFile, LakeBucket};
use crate::{Batches, Predicate, ScanCounts};

/// A file of more bytes is shared out by its row groups.
const SHARE_BYTES: i64 = 16 << 20;

/// A part of a [`TableRead`] that shares no row with any other. Of a keyed table it is one lake bucket
/// with its keys' log, or log that has no lake bucket. Otherwise it is a bucket's log, or all or part of a
/// file that needs no merge.
#[derive(Clone)]
pub struct Split {
    origin: Arc<Origin>,
    predicate: Predicate,
    counts: Arc<ScanCounts>,
    part: Part,
}

#[derive(Clone)]
enum Part {
    File { bucket: LakeBucket, file: Arc<DataFile>, share: (usize, usize) },
    Log(Log, Stretch),
    Keys { bucket: Option<LakeBucket>, files: Vec<Arc<DataFile>>, tail: Option<Arc<Tail>> },
}

pub(super) fn splits(read: &TableRead) -> Vec<Split> {
    let parts = if read.origin.table.is_keyed() { keyed_parts(read) } else { appended_parts(read) };
    let split = |part| Split {
        origin: read.origin.clone(),
        predicate: read.predicate.clone(),
        counts: read.counts.clone(),
        part,
    };
    parts.into_iter().map(split).collect()
}

fn file_parts(bucket: &LakeBucket, files: &[Arc<DataFile>]) -> Vec<Part> {
    let shares = |file: &Arc<DataFile>| {
        let (file, count) = (file.clone(), (file.size_bytes / SHARE_BYTES).max(1) as usize);
        (0..count).map(move |own| Part::File {
            bucket: bucket.clone(),
            file: file.clone(),
            share: (own, count),
        })
    };
    files.iter().flat_map(shares).collect()
}

fn appended_parts(read: &TableRead) -> Vec<Part> {
    let mut parts: Vec<_> = read.files.iter().flat_map(|(bucket, files)| file_parts(bucket, files)).collect();
    if let Some(log) = &read.log {
        parts.extend(read.stretches.iter().map(|&stretch| Part::Log(log.clone(), stretch)));
    }
    parts
}

/// Lake and log may have any bucket counts. They are cut into the most groups that share no key, and
/// the splits of a group share its log. They come together, so that few logs are in memory at once.
fn keyed_parts(read: &TableRead) -> Vec<Part> {
    let (origin, modulus) = (&read.origin, read.shared_modulus());
    let mut groups = BTreeMap::<u32, (BTreeSet<_>, Vec<_>)>::new();
    for bucket in read.files.keys() {
        groups.entry(bucket.number.0 % modulus).or_default().0.insert(bucket.clone());
    }
    for &stretch in &read.stretches {
        groups.entry(stretch.bucket.0 % modulus).or_default().1.push(stretch);
    }
    let mut parts = Vec::new();
    for (buckets, stretches) in groups.into_values() {
        let log = read.log.clone().filter(|_| !stretches.is_empty());
        let tail = log.map(|log| Arc::new(Tail::new(read, log, stretches, buckets.clone())));
        if buckets.is_empty() {
            parts.push(Part::Keys { bucket: None, files: Vec::new(), tail: tail.clone() });
        }
        for bucket in buckets {
            let files = &read.files[&bucket];
            // A damaged key fails the merge, which then says so.
            let runs = tail.is_none().then(|| lsm::spans(&origin.table, files).ok().map(lsm::runs)).flatten();
            let is_merged = |runs: &Vec<Run>| {
                (runs.len() == 1 || origin.table.options.deletion_vectors)
                    && !files.iter().any(|file| file.may_have_deletes())
            };
            match runs.filter(is_merged) {
                Some(runs) => parts.extend(file_parts(&bucket, &runs.concat())),
                None => {
                    parts.push(Part::Keys { files: files.clone(), bucket: Some(bucket), tail: tail.clone() })
                }
            }
        }
    }
    parts
}

impl Split {
    /// The columns at these positions, in batches whose schema is `schema.project(columns)?.arrow()`.
    /// With no columns, the batches still have their row counts.
    ///
    /// Nothing is read until the stream is polled, which has to be on a Tokio runtime.
    pub fn read(&self, columns: &[usize]) -> BoxStream<'static, Result<RecordBatch>> {
        let rows = self.origin.table.schema.project(columns).map(|_| self.rows(columns));
        self.origin.hold_for(rows.unwrap_or_else(|error| stream::iter([Err(error)]).boxed()))
    }

    /// About how many rows it has, before any are merged or skipped.
    pub fn estimated_rows(&self) -> u64 {
        match &self.part {
            Part::File { file, share: (_, count), .. } => file.live_rows() as u64 / *count as u64,
            Part::Log(_, stretch) => stretch.offset_count(),
            Part::Keys { files, tail, .. } => {
                files.iter().map(|file| file.live_rows() as u64).sum::<u64>()
                    + tail.as_ref().map_or(0, |tail| tail.estimated_share())
            }
        }
    }

    fn rows(&self, columns: &[usize]) -> Batches {
        let table = &self.origin.table;
        match &self.part {
            Part::File { bucket, file, share } => {
                let sieve = Sieve { share: Some(*share), ..self.sieve(self.predicate.clone()) };
                self.as_stored(bucket, vec![(file.clone(), sieve)], columns)
            }
            Part::Log(log, stretch) => {
                let shape = Shape::plain(table, &[columns, log.filter_columns()].concat());
                let rows = sift_log(
                    log.rows(&[*stretch], &shape, Wanted::Every, 0),
                    &shape,
                    &self.predicate,
                    &self.counts,
                );
                project(read_ahead(rows), &shape, columns)
            }
            Part::Keys { bucket, files, tail } => {
                let rows =
                    self.clone().newest_rows(bucket.clone(), files.clone(), tail.clone(), columns.into());
                stream::once(rows).try_flatten().boxed()
            }
        }
    }

    async fn newest_rows(
        self,
        bucket: Option<LakeBucket>,
        files: Vec<Arc<DataFile>>,
        tail: Option<Arc<Tail>>,
        columns: Vec<usize>,
    ) -> Result<Batches> {
        let (table, shape) = (&self.origin.table, Shape::mergeable(&self.origin.table, &columns));
        let [own, others] = match tail {
            Some(tail) => tail.take(bucket.as_ref(), &shape).await?,
            None => [None, None],
        };
        let live = |runs| project(lsm::overlay(runs, shape.clone()), &shape, &columns);
        let others = live(Vec::from_iter(others));
        let Some(bucket) = bucket else { return Ok(others) };
        let reader = BucketReader::new(&self.origin.folder, table, &bucket);
        let tests: HashMap<_, _> = sift(table, &files, &self.predicate)?
            .into_iter()
            .map(|(file, test)| (file.name.clone(), test))
            .collect();
        let sieved = |run: Run| -> Vec<_> {
            run.into_iter()
                .filter_map(|file| Some((file.clone(), self.sieve(tests.get(&file.name)?.clone()))))
                .collect()
        };
        // Without a log to merge, files that overlap no other need not even give their keys.
        let spans = lsm::spans(table, &files)?;
        let (sections, mut own) = (if own.is_some() { vec![spans] } else { lsm::sections(spans) }, own);
        let mut parts = Vec::new();
        for runs in sections.into_iter().map(lsm::runs) {
            parts.push(match &runs[..] {
                [run] if own.is_none() && !run.iter().any(|file| file.may_have_deletes()) => {
                    self.as_stored(&bucket, sieved(run.clone()), &columns)
                }
                _ => live(
                    own.take()
                        .into_iter()
                        .chain(runs.into_iter().map(|run| reader.read(sieved(run), &shape)))
                        .collect(),
                ),
            });
        }
        Ok(stream::iter(parts).flatten().chain(others).boxed())
    }

    fn as_stored(
        &self,
        bucket: &LakeBucket,
        files: Vec<(Arc<DataFile>, Sieve)>,
        columns: &[usize],
    ) -> Batches {
        let (Origin { folder, table, .. }, shape) =
            (&*self.origin, Shape::plain(&self.origin.table, columns));
        project(read_ahead(BucketReader::new(folder, table, bucket).read(files, &shape)), &shape, columns)
    }

    fn sieve(&self, predicate: Predicate) -> Sieve {
        Sieve { predicate, share: None, counts: self.counts.clone() }
    }
}

fn project(rows: Batches, shape: &Shape, columns: &[usize]) -> Batches {
    let positions = shape.positions(columns);
    rows.map(move |rows| Ok(rows?.project(&positions)?)).boxed()
}

impl fmt::Debug for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut split = f.debug_struct("Split");
        split.field("table", &self.origin.table.name);
        match &self.part {
            Part::File { file, share, .. } => split.field("file", &file.name).field("share", share),
            Part::Log(_, stretch) => split.field("log", stretch),
            Part::Keys { bucket, files, tail } => split
                .field("bucket", &bucket.as_ref().map(|bucket| bucket.number))
                .field("files", &files.len())
                .field("has_log", &tail.is_some()),
        };
        split.finish()
    }
}

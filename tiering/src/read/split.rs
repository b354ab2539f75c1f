//! The independent parts of a read.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::Result;

use super::tail::Tail;
use super::{Origin, TableRead};
use crate::data_file::{Shape, read_files};
use crate::log_rows::{Log, Stretch, Wanted};
use crate::offload::read_ahead;
use crate::paimon::{DataFile, LakeBucket};
use crate::{Batches, lsm};

/// A part of a [`TableRead`] that shares no row with any other. Of a keyed table it is one lake bucket
/// with its keys' log, or log that has no lake bucket. Of a log table it is a file, or a bucket's log.
#[derive(Clone)]
pub struct Split {
    origin: Arc<Origin>,
    part: Part,
}

#[derive(Clone)]
enum Part {
    File(LakeBucket, Arc<DataFile>),
    Log(Log, Stretch),
    Keys { bucket: Option<LakeBucket>, files: Vec<Arc<DataFile>>, tail: Option<Arc<Tail>> },
}

pub(super) fn splits(read: &TableRead) -> Vec<Split> {
    let parts = if read.origin.table.is_keyed() { keyed_parts(read) } else { appended_parts(read) };
    parts.into_iter().map(|part| Split { origin: read.origin.clone(), part }).collect()
}

fn appended_parts(read: &TableRead) -> Vec<Part> {
    let mut parts = Vec::new();
    for (bucket, files) in &*read.files {
        parts.extend(files.iter().map(|file| Part::File(bucket.clone(), file.clone())));
    }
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
        let tail = log.map(|log| Arc::new(Tail::new(origin.clone(), log, stretches, buckets.clone())));
        if buckets.is_empty() {
            parts.push(Part::Keys { bucket: None, files: Vec::new(), tail: tail.clone() });
        }
        for bucket in buckets {
            parts.push(Part::Keys {
                files: read.files[&bucket].clone(),
                bucket: Some(bucket),
                tail: tail.clone(),
            });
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

    fn rows(&self, columns: &[usize]) -> Batches {
        let origin = &self.origin;
        match &self.part {
            Part::File(bucket, file) => as_stored(origin, bucket, vec![file.clone()], columns),
            Part::Log(log, stretch) => {
                let shape = Shape::plain(&origin.table, &[columns, log.filter_columns()].concat());
                project(read_ahead(log.rows(&[*stretch], &shape, Wanted::Every, 0)), &shape, columns)
            }
            Part::Keys { bucket, files, tail } => {
                let rows =
                    newest_rows(origin.clone(), bucket.clone(), files.clone(), tail.clone(), columns.into());
                stream::once(rows).try_flatten().boxed()
            }
        }
    }
}

async fn newest_rows(
    origin: Arc<Origin>,
    bucket: Option<LakeBucket>,
    files: Vec<Arc<DataFile>>,
    tail: Option<Arc<Tail>>,
    columns: Vec<usize>,
) -> Result<Batches> {
    let (table, shape) = (&origin.table, Shape::mergeable(&origin.table, &columns));
    let [own, others] = match tail {
        Some(tail) => tail.take(bucket.as_ref(), &shape).await?,
        None => [None, None],
    };
    let live = |runs| project(lsm::merge(runs, shape.clone(), true), &shape, &columns);
    let others = live(Vec::from_iter(others));
    let Some(bucket) = bucket else { return Ok(others) };
    let runs = lsm::runs(lsm::spans(table, &files)?);
    if let ([run], None) = (&runs[..], &own)
        && !run.iter().any(|file| file.may_have_deletes())
    {
        return Ok(as_stored(&origin, &bucket, run.clone(), &columns).chain(others).boxed());
    }
    let lake = runs.into_iter().map(|run| read_files(&origin.folder, table, &bucket, run, &shape));
    Ok(live(own.into_iter().chain(lake).collect()).chain(others).boxed())
}

fn as_stored(origin: &Origin, bucket: &LakeBucket, files: Vec<Arc<DataFile>>, columns: &[usize]) -> Batches {
    let shape = Shape::plain(&origin.table, columns);
    project(read_ahead(read_files(&origin.folder, &origin.table, bucket, files, &shape)), &shape, columns)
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
            Part::File(_, file) => split.field("file", &file.name),
            Part::Log(_, stretch) => split.field("log", stretch),
            Part::Keys { bucket, files, tail } => split
                .field("bucket", &bucket.as_ref().map(|bucket| bucket.number))
                .field("files", &files.len())
                .field("has_log", &tail.is_some()),
        };
        split.finish()
    }
}

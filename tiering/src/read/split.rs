//! The independent parts of a read.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::wire::BucketRange;
use lough_common::{BucketId, Error, Result};

use super::Origin;
use crate::data_file::{Shape, read_files};
use crate::log_rows::log_rows;
use crate::offload::read_ahead;
use crate::paimon::{DataFile, Files};
use crate::{Batches, lsm};

/// A part of a [`TableRead`](super::TableRead) that shares no row with any other: one bucket of a
/// keyed table, or one file or one bucket's log of a log table.
#[derive(Clone)]
pub struct Split {
    origin: Arc<Origin>,
    bucket: BucketId,
    files: Vec<Arc<DataFile>>,
    log: Option<BucketRange>,
}

pub(super) fn splits(origin: &Arc<Origin>, mut files: Files, log: Vec<BucketRange>) -> Vec<Split> {
    let split = |bucket, files, log| Split { origin: origin.clone(), bucket, files, log };
    if origin.table.is_keyed() {
        let log: BTreeMap<_, _> = log.into_iter().map(|range| (range.bucket, range)).collect();
        log.keys().for_each(|&bucket| _ = files.entry(bucket).or_default());
        return files
            .into_iter()
            .map(|(bucket, files)| split(bucket, files, log.get(&bucket).copied()))
            .collect();
    }
    let files =
        files.into_iter().flat_map(|(bucket, files)| files.into_iter().map(move |file| (bucket, file)));
    let lake = files.map(|(bucket, file)| split(bucket, vec![file], None));
    lake.chain(log.into_iter().map(|range| split(range.bucket, Vec::new(), Some(range)))).collect()
}

impl Split {
    /// The bucket that all of the split's rows hash to, if the table has a bucket key. A filter on
    /// that key can skip the splits of other buckets.
    pub fn bucket(&self) -> Option<BucketId> {
        (!self.origin.table.bucket_key.is_empty()).then_some(self.bucket)
    }

    /// The columns at these positions, in batches whose schema is `schema.project(columns)?.arrow()`.
    /// With no columns, the batches still have their row counts. A keyed table's rows come in key
    /// order.
    ///
    /// Nothing is read until the stream is polled, which has to be on a Tokio runtime.
    pub fn read(&self, columns: &[usize]) -> BoxStream<'static, Result<RecordBatch>> {
        self.origin
            .hold_for(self.projected(columns).unwrap_or_else(|error| stream::iter([Err(error)]).boxed()))
    }

    fn projected(&self, columns: &[usize]) -> Result<Batches> {
        let table = &self.origin.table;
        table.schema.project(columns)?;
        let (shape, rows) =
            if table.is_keyed() { self.newest_rows(columns)? } else { self.as_stored(columns, &self.files) };
        let positions = shape.positions(columns);
        Ok(rows.map(move |rows| Ok(rows?.project(&positions)?)).boxed())
    }

    fn as_stored(&self, columns: &[usize], files: &[Arc<DataFile>]) -> (Arc<Shape>, Batches) {
        let shape = Shape::plain(&self.origin.table.schema, columns);
        let rows = self.log(&shape).unwrap_or_else(|| self.lake(files.to_vec(), &shape));
        (shape, read_ahead(rows))
    }

    fn newest_rows(&self, columns: &[usize]) -> Result<(Arc<Shape>, Batches)> {
        let schema = &self.origin.table.schema;
        let runs = lsm::runs(lsm::spans(schema, &self.files)?);
        if let ([run], None) = (&runs[..], self.log)
            && !run.iter().any(|file| file.may_have_deletes())
        {
            return Ok(self.as_stored(columns, run));
        }
        let shape = Shape::mergeable(schema, columns);
        let tail = self.log(&shape).map(|changes| {
            let run = lsm::fold(read_ahead(changes), shape.clone(), usize::MAX);
            run.map_ok(|batches| stream::iter(batches).map(Ok::<_, Error>)).try_flatten().boxed()
        });
        let runs = tail.into_iter().chain(runs.into_iter().map(|run| self.lake(run, &shape))).collect();
        Ok((shape.clone(), lsm::merge(runs, shape, true)))
    }

    fn lake(&self, files: Vec<Arc<DataFile>>, shape: &Arc<Shape>) -> Batches {
        read_files(&self.origin.folder, self.bucket, files, shape)
    }

    fn log(&self, shape: &Arc<Shape>) -> Option<Batches> {
        let (client, _) = self.origin.node.as_ref()?;
        Some(log_rows(client, &self.origin.table, vec![self.log?], shape))
    }
}

impl fmt::Debug for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Split")
            .field("table", &self.origin.table.name)
            .field("bucket", &self.bucket)
            .field("files", &self.files.len())
            .field("log", &self.log)
            .finish()
    }
}

//! Writes a stream of rows as data files of the table's target size.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::clock::now_ms;
use lough_common::{BucketId, Changes, Error, Result, Table};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use tokio::io::AsyncWriteExt;

use super::encoder::Encoder;
use super::statistics::Summary;
use super::{BATCH_BYTES, Shape, size_bytes};
use crate::offload::compute;
use crate::paimon::{DataFile, Draft, Source};
use crate::{Batches, telemetry};

/// The rows of one row group, as they are in memory. Writers and readers hold one group per file.
const ROW_GROUP_BYTES: usize = 32 << 20;
/// The share of the target size below which a file is worth merging with its neighbours.
const SMALL_PERCENT: u64 = 70;
/// The share at which a file is full. It lies above the other, so that a full file is never small.
const FULL_PERCENT: u64 = 90;

pub(crate) fn is_small(file: &DataFile, target_bytes: u64) -> bool {
    (file.size_bytes as u64) < target_bytes * SMALL_PERCENT / 100
}

/// Where new data files go.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub draft: &'a Draft,
    pub bucket: BucketId,
    pub level: i32,
    pub source: Source,
}

impl Destination<'_> {
    /// Writes a keyed table's rows, which have [`Shape::whole`] and rise strictly by key.
    pub async fn write_run(&self, rows: Batches) -> Result<Vec<Arc<DataFile>>> {
        self.write_in_order(rows, 0).await
    }

    /// Writes a log table's rows. They store no sequence numbers, but their files claim a range of
    /// them, counted from `sequence`, and readers take files in that order.
    pub async fn write_in_order(&self, rows: Batches, mut sequence: i64) -> Result<Vec<Arc<DataFile>>> {
        let piece_bytes = BATCH_BYTES.min(self.draft.table.options.target_file_bytes as usize);
        let pieces =
            rows.map_ok(|rows| stream::iter(Changes::inserts(rows).split(piece_bytes)).map(Ok::<_, Error>));
        let mut pieces = pieces.try_flatten();
        let (mut files, mut open) = (Vec::new(), None);
        while let Some(piece) = pieces.try_next().await? {
            if piece.is_empty() {
                continue;
            }
            let (mut content, mut upload) = open.take().map_or_else(|| self.begin(), Ok)?;
            let rows = piece.rows().clone();
            content = compute(move || content.add(&rows, sequence).map(|()| content)).await?;
            sequence += piece.len() as i64;
            if content.is_full() {
                files.push(self.finish(content, upload).await?);
            } else {
                self.send(&mut content, &mut upload).await?;
                open = Some((content, upload));
            }
        }
        if let Some((content, upload)) = open {
            files.push(self.finish(content, upload).await?);
        }
        Ok(files)
    }

    fn begin(&self) -> Result<(Box<Content>, Upload)> {
        let Draft { folder, table, .. } = self.draft;
        let file = DataFile {
            name: self.draft.name_data_file(self.bucket),
            schema_id: table.schema.id().0.into(),
            level: self.level,
            created_ms: Some(now_ms()),
            source: Some(self.source as i32),
            ..DataFile::default()
        };
        let path = folder.data_file(self.bucket, &file.name);
        let content = Content {
            table: table.clone(),
            shape: Shape::whole(&table.schema),
            encoder: Encoder::new(&table.schema).map_err(Error::internal)?,
            summary: Summary::new(&table.schema, file),
            group_bytes: 0,
        };
        Ok((Box::new(content), Upload { writer: folder.warehouse.upload(&path), path }))
    }

    async fn send(&self, content: &mut Content, upload: &mut Upload) -> Result<()> {
        let sent = upload.writer.put(content.encoder.take_bytes()).await;
        sent.map_err(|error| self.draft.folder.warehouse.failed("write", &upload.path, error))
    }

    async fn finish(&self, mut content: Box<Content>, mut upload: Upload) -> Result<Arc<DataFile>> {
        let file;
        (file, content) = compute(move || Ok((content.finish()?, content))).await?;
        self.send(&mut content, &mut upload).await?;
        let closed = upload.writer.shutdown().await;
        closed.map_err(|error| self.draft.folder.warehouse.failed("write", &upload.path, error))?;
        telemetry::file_written(&self.draft.table, self.source, &file);
        Ok(Arc::new(file))
    }
}

struct Upload {
    path: Path,
    writer: BufWriter,
}

/// The part of an open file that is computed on.
struct Content {
    table: Arc<Table>,
    shape: Arc<Shape>,
    encoder: Encoder,
    summary: Summary,
    group_bytes: usize,
}

impl Content {
    fn add(&mut self, rows: &RecordBatch, sequence: i64) -> Result<()> {
        self.summary.add(&self.shape, rows, sequence)?;
        self.encoder.write(&[&self.shape.key(rows), rows.columns()].concat()).map_err(Error::internal)?;
        self.group_bytes += size_bytes(rows);
        // Only closing the row group shows how well it compresses, and so whether the file is full.
        if self.group_bytes >= ROW_GROUP_BYTES || self.encoder.estimated_bytes() as u64 >= self.target_bytes()
        {
            self.encoder.close_row_group().map_err(Error::internal)?;
            self.group_bytes = 0;
        }
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.encoder.written_bytes() as u64 >= self.target_bytes() * FULL_PERCENT / 100
    }

    fn finish(&mut self) -> Result<DataFile> {
        let footer = self.encoder.finish().map_err(Error::internal)?;
        let file = self.summary.finish(&self.table.schema, &self.shape, &footer)?;
        Ok(DataFile { size_bytes: self.encoder.written_bytes() as i64, ..file })
    }

    fn target_bytes(&self) -> u64 {
        self.table.options.target_file_bytes
    }
}

//! Writes a stream of rows as data files of the table's target size.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use lough_common::clock::now_ms;
use lough_common::{Changes, Error, Result, Table};

use super::encoder::Encoder;
use super::statistics::Summary;
use super::{BATCH_BYTES, Shape, read_files, size_bytes};
use crate::file_index::{self, Indexer};
use crate::offload::compute;
use crate::paimon::{DataFile, Draft, LakeBucket, Source};
use crate::warehouse::Upload;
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
#[derive(Clone)]
pub(crate) struct Destination<'a> {
    pub draft: &'a Draft,
    pub bucket: LakeBucket,
    pub level: i32,
    pub source: Source,
}

impl<'a> Destination<'a> {
    /// Writes a keyed table's rows, which have [`Shape::whole`] and rise strictly by key.
    pub async fn write_run(&self, rows: Batches) -> Result<Vec<Arc<DataFile>>> {
        self.write_in_order(rows, 0).await
    }

    /// Writes a log table's rows, or a changelog: see [`FileWriter::push`].
    pub async fn write_in_order(&self, mut rows: Batches, mut sequence: i64) -> Result<Vec<Arc<DataFile>>> {
        let mut writer = self.writer();
        while let Some(rows) = rows.try_next().await? {
            writer.push(&rows, sequence).await?;
            sequence += rows.num_rows() as i64;
        }
        writer.finish().await
    }

    pub fn writer(&self) -> FileWriter<'a> {
        FileWriter { destination: self.clone(), group_limit: ROW_GROUP_BYTES, open: None, files: Vec::new() }
    }

    /// Reads files of this bucket whole, one after the other.
    pub fn read(&self, files: Vec<Arc<DataFile>>) -> Batches {
        let Draft { folder, table, .. } = self.draft;
        read_files(folder, table, &self.bucket, files, &Shape::whole(table))
    }

    /// Removes those of these files that the draft itself wrote, as a step on the way.
    pub async fn discard(&self, files: &[Arc<DataFile>]) -> Result<()> {
        let Draft { folder, table, .. } = self.draft;
        let paths = files.iter().map(|file| folder.data_paths(table, &self.bucket, file));
        self.draft.discard_among(paths.collect::<Result<Vec<_>>>()?.concat()).await;
        Ok(())
    }
}

/// Writes rows as they come, and begins another file when one is full.
pub(crate) struct FileWriter<'a> {
    destination: Destination<'a>,
    group_limit: usize,
    open: Option<(Box<Content>, Upload)>,
    files: Vec<Arc<DataFile>>,
}

impl FileWriter<'_> {
    /// The same writer as one of `count` that are open at once, and share the memory of a few.
    pub fn one_of(self, count: usize) -> Self {
        Self { group_limit: ROW_GROUP_BYTES / count.div_ceil(4).max(1), ..self }
    }

    /// Takes rows of [`Shape::whole`]. A log table's store no sequence numbers, but their files claim
    /// a range of them, counted from `sequence`, and readers take files in that order.
    pub async fn push(&mut self, rows: &RecordBatch, mut sequence: i64) -> Result<()> {
        let piece_bytes = BATCH_BYTES.min(self.destination.draft.table.options.target_file_bytes as usize);
        for piece in Changes::inserts(rows.clone()).split(piece_bytes) {
            if piece.is_empty() {
                continue;
            }
            let (mut content, mut upload) = self.open.take().map_or_else(|| self.begin(), Ok)?;
            let rows = piece.rows().clone();
            content = compute(move || content.add(&rows, sequence).map(|()| content)).await?;
            sequence += piece.len() as i64;
            upload.send(content.encoder.take_bytes()).await?;
            let is_full = content.is_full();
            self.open = Some((content, upload));
            if is_full {
                self.close().await?;
            }
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<Arc<DataFile>>> {
        self.close().await?;
        Ok(self.files)
    }

    fn begin(&self) -> Result<(Box<Content>, Upload)> {
        let Destination { draft, ref bucket, level, source } = self.destination;
        let (table, prefix) = (&draft.table, if source == Source::Changelog { "changelog" } else { "data" });
        let (named, path) = draft.new_data_file(prefix, bucket)?;
        let file = DataFile {
            schema_id: table.schema.id().0.into(),
            level,
            created_ms: Some(now_ms()),
            source: Some((source == Source::Compaction).into()),
            ..named
        };
        let content = Content {
            table: table.clone(),
            shape: Shape::whole(table),
            encoder: Encoder::new(table).map_err(Error::internal)?,
            summary: Summary::new(table, file),
            indexer: Indexer::new(table)?,
            group_bytes: 0,
            group_limit: self.group_limit,
        };
        Ok((Box::new(content), draft.folder.warehouse.upload(path)))
    }

    async fn close(&mut self) -> Result<()> {
        let Some((mut content, mut upload)) = self.open.take() else { return Ok(()) };
        let (file, indexes, rest) =
            compute(move || Ok((content.finish()?, content.indexer.finish()?, content.encoder.take_bytes())))
                .await?;
        upload.send(rest).await?;
        upload.finish().await?;
        let file =
            file_index::attach(self.destination.draft, &self.destination.bucket, file, indexes).await?;
        telemetry::file_written(&self.destination.draft.table, self.destination.source, &file);
        self.files.push(Arc::new(file));
        Ok(())
    }
}

/// The part of an open file that is computed on.
struct Content {
    table: Arc<Table>,
    shape: Arc<Shape>,
    encoder: Encoder,
    summary: Summary,
    indexer: Indexer,
    group_bytes: usize,
    group_limit: usize,
}

impl Content {
    fn add(&mut self, rows: &RecordBatch, sequence: i64) -> Result<()> {
        self.summary.add(&self.shape, rows, sequence)?;
        self.indexer.add(|column| self.shape.values(rows)[column].clone())?;
        self.encoder.write(&[&self.shape.key(rows), rows.columns()].concat()).map_err(Error::internal)?;
        self.group_bytes += size_bytes(rows);
        // Only closing the row group shows how well it compresses, and so whether the file is full.
        if self.group_bytes >= self.group_limit
            || self.encoder.estimated_bytes() as u64 >= self.target_bytes()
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
        let file = self.summary.finish(&self.table, &self.shape, &footer)?;
        Ok(DataFile { size_bytes: self.encoder.written_bytes() as i64, ..file })
    }

    fn target_bytes(&self) -> u64 {
        self.table.options.target_file_bytes
    }
}

//! One writer's part of a round. It holds a bounded amount of its log.

use std::mem::take;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use lough_common::Result;

use super::spill::Spill;
use crate::Batches;
use crate::data_file::{Destination, FileWriter, Shape, size_bytes};
use crate::log_rows::Stretch;
use crate::lsm::Fold;
use crate::paimon::{Draft, Edit, Files, LakeBucket, Source};
use crate::scatter::Router;

/// The rows at which a buffer is written out.
const BUFFER_BYTES: usize = if cfg!(test) { 2 << 10 } else { 48 << 20 };
/// What it takes to note where a buffered row goes.
const BYTES_PER_PLACE: usize = 16;

/// Some of the log, all written at one bucket count.
pub(crate) struct Lane {
    pub stretches: Vec<Stretch>,
    /// The sequence number of the first row.
    pub sequence: i64,
    /// The lake bucket of all the rows, if that is known without looking at them.
    pub only: Option<LakeBucket>,
}

impl Lane {
    /// Writes the lane's rows, which have [`Shape::whole`].
    pub async fn write(self, draft: &Draft, router: &Router, mut changes: Batches) -> Result<Edit> {
        let (table, shape) = (&draft.table, Shape::whole(&draft.table));
        let spill = |source| Spill::new(draft, router, self.only.clone(), source, self.sequence);
        let in_order = |source| match &self.only {
            Some(bucket) => {
                let writer =
                    Box::new(Destination { draft, bucket: bucket.clone(), level: 0, source }.writer());
                InOrder::Direct { bucket: bucket.clone(), writer, sequence: self.sequence }
            }
            None => InOrder::Buffered { spill: spill(source), buffer: Vec::new(), bytes: 0 },
        };
        if !table.is_keyed() {
            let mut data = in_order(Source::Append);
            while let Some(rows) = changes.try_next().await? {
                data.push(rows).await?;
            }
            return Ok(Edit { added: data.finish().await?, ..Edit::default() });
        }

        let (mut fold, mut data) = (Fold::new(shape.clone()), spill(Source::Append));
        let mut changelog = table.options.changelog_files.then(|| in_order(Source::Changelog));
        while let Some(rows) = changes.try_next().await? {
            if let Some(changelog) = &mut changelog {
                changelog.push(rows.clone()).await?;
            }
            fold.push(rows).await?;
            if fold.folded_bytes() >= BUFFER_BYTES {
                data.write(fold.take().await?).await?;
            }
        }
        data.write(fold.take().await?).await?;
        let changelog = match changelog {
            Some(changelog) => changelog.finish().await?,
            None => Files::new(),
        };
        Ok(Edit { added: data.finish(), changelog, ..Edit::default() })
    }
}

/// Writes rows so that each bucket has them in the order in which they came.
enum InOrder<'a> {
    Direct {
        bucket: LakeBucket,
        writer: Box<FileWriter<'a>>,
        sequence: i64,
    },
    /// An open file for each of thousands of buckets would take too much memory.
    Buffered {
        spill: Spill<'a>,
        buffer: Vec<RecordBatch>,
        bytes: usize,
    },
}

impl InOrder<'_> {
    async fn push(&mut self, rows: RecordBatch) -> Result<()> {
        match self {
            Self::Direct { writer, sequence, .. } => {
                writer.push(&rows, *sequence).await?;
                *sequence += rows.num_rows() as i64;
            }
            Self::Buffered { spill, buffer, bytes } => {
                *bytes += size_bytes(&rows) + BYTES_PER_PLACE * rows.num_rows();
                buffer.push(rows);
                if *bytes >= BUFFER_BYTES {
                    *bytes = 0;
                    spill.write(take(buffer)).await?;
                }
            }
        }
        Ok(())
    }

    async fn finish(self) -> Result<Files> {
        match self {
            Self::Direct { bucket, writer, .. } => {
                let files = writer.finish().await?;
                Ok((!files.is_empty()).then_some((bucket, files)).into_iter().collect())
            }
            Self::Buffered { mut spill, buffer, .. } => spill.write(buffer).await.map(|()| spill.finish()),
        }
    }
}

//! Builds a file's indexes again, and leaves its rows where they are.

use std::sync::Arc;

use futures::TryStreamExt;
use lough_common::Result;

use crate::data_file::{BucketReader, Shape, read_files};
use crate::file_index::{self, Indexer};
use crate::offload::compute;
use crate::paimon::{DataFile, Draft, LakeBucket};

/// Gives the same file if its indexes are what they should be.
pub(super) async fn reindex(
    draft: &Draft,
    bucket: &LakeBucket,
    file: Arc<DataFile>,
) -> Result<Arc<DataFile>> {
    let Draft { folder, table, .. } = draft;
    let written = Arc::new(file_index::as_written(table, &file)?);
    let mut indexer = Indexer::new(&written)?;
    let shape = Shape::plain(&written, &indexer.columns());
    // An index counts the rows that a deletion vector marks too.
    let whole = Arc::new(DataFile { deletions: None, ..DataFile::clone(&file) });
    let mut batches = read_files(folder, &written, bucket, vec![whole], &shape);
    while let Some(rows) = batches.try_next().await? {
        let shape = shape.clone();
        indexer = compute(move || {
            indexer.add(|column| shape.columns(&rows, &[column]).remove(0)).map(|()| indexer)
        })
        .await?;
    }
    let indexes = compute(move || indexer.finish()).await?;
    let path = folder.data_file(table, bucket, &file)?;
    if BucketReader::new(folder, table, bucket).indexes(&path, &file).await? == indexes {
        return Ok(file);
    }
    file_index::attach(draft, bucket, DataFile::clone(&file), indexes).await.map(Arc::new)
}

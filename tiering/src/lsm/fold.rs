//! Folds a bucket's changelog into runs.

use std::mem::take;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lough_common::Result;

use super::order::{Part, comparable, keep_newest};
use crate::Batches;
use crate::data_file::{Shape, size_bytes};
use crate::offload::compute;

/// The changes that gather before the first fold.
const FIRST_FOLD_BYTES: usize = if cfg!(test) { 4 << 10 } else { 64 << 20 };

/// Keeps each key's last change, deletes included, and gives the runs oldest first.
///
/// The buffer is folded whenever it has doubled, so memory follows the distinct keys and not the
/// changes. A run ends when a fold leaves `run_bytes` or more.
pub(crate) fn fold(
    mut changes: Batches,
    shape: Arc<Shape>,
    run_bytes: usize,
) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
    Box::pin(async_stream::try_stream! {
        let (mut buffer, mut bytes, mut limit) = (Vec::new(), 0, FIRST_FOLD_BYTES);
        while let Some(rows) = changes.try_next().await? {
            bytes += size_bytes(&rows);
            buffer.push(rows);
            if bytes >= limit {
                buffer = sort(buffer, shape.clone()).await?;
                bytes = buffer.iter().map(size_bytes).sum();
                if bytes >= run_bytes {
                    yield take(&mut buffer);
                    bytes = 0;
                }
                limit = FIRST_FOLD_BYTES.max(2 * bytes);
            }
        }
        if !buffer.is_empty() {
            yield sort(buffer, shape).await?;
        }
    })
}

async fn sort(batches: Vec<RecordBatch>, shape: Arc<Shape>) -> Result<Vec<RecordBatch>> {
    compute(move || {
        let keys = batches.iter().map(|rows| comparable(&shape.key(rows))).collect::<Result<Vec<_>>>()?;
        let parts =
            batches.iter().zip(&keys).map(|(rows, keys)| Part { rows, keys, range: 0..rows.num_rows() });
        keep_newest(&parts.collect::<Vec<_>>())
    })
    .await
}

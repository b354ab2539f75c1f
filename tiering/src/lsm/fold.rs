//! Folds a bucket's changelog into runs.

use std::mem::take;
use std::sync::Arc;

use arrow::array::RecordBatch;
use lough_common::Result;

use super::order::{Part, comparable, keep_newest};
use crate::data_file::{Shape, size_bytes};
use crate::offload::compute;

/// The changes that gather before the first fold.
const FIRST_FOLD_BYTES: usize = if cfg!(test) { 4 << 10 } else { 64 << 20 };

/// Keeps each key's last change, deletes included, in the order of partition and then of key.
///
/// The buffer is folded whenever it has doubled, so memory follows the distinct keys and not the
/// changes.
pub(crate) struct Fold {
    shape: Arc<Shape>,
    buffer: Vec<RecordBatch>,
    bytes: usize,
    /// What the last fold left.
    folded_bytes: usize,
}

impl Fold {
    /// Takes rows of a shape that has the partition columns and the key.
    pub fn new(shape: Arc<Shape>) -> Self {
        Self { shape, buffer: Vec::new(), bytes: 0, folded_bytes: 0 }
    }

    pub async fn push(&mut self, rows: RecordBatch) -> Result<()> {
        let shape = self.shape.clone();
        let rows = compute(move || shape.without_before_images(rows)).await?;
        self.bytes += size_bytes(&rows);
        self.buffer.push(rows);
        if self.bytes >= FIRST_FOLD_BYTES.max(2 * self.folded_bytes) {
            self.fold().await?;
        }
        Ok(())
    }

    /// The size of the distinct keys' rows, as of the last fold.
    pub fn folded_bytes(&self) -> usize {
        self.folded_bytes
    }

    /// All that was pushed since the last call, folded.
    pub async fn take(&mut self) -> Result<Vec<RecordBatch>> {
        if self.bytes > self.folded_bytes {
            self.fold().await?;
        }
        (self.bytes, self.folded_bytes) = (0, 0);
        Ok(take(&mut self.buffer))
    }

    async fn fold(&mut self) -> Result<()> {
        let (batches, shape) = (take(&mut self.buffer), self.shape.clone());
        self.buffer = compute(move || {
            let key = |rows| comparable(&[shape.partition(rows), shape.key(rows)].concat());
            let keys = batches.iter().map(key).collect::<Result<Vec<_>>>()?;
            let parts =
                batches.iter().zip(&keys).map(|(rows, keys)| Part { rows, keys, range: 0..rows.num_rows() });
            keep_newest(&parts.collect::<Vec<_>>())
        })
        .await?;
        self.bytes = self.buffer.iter().map(size_bytes).sum();
        self.folded_bytes = self.bytes;
        Ok(())
    }
}

//! Which bucket a row belongs to.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};

use crate::binary_row::BinaryRows;
use crate::{BucketId, Changes, Result, Table};

/// The bucket of each row, given the columns of the bucket key in its order. This is Paimon's
/// function, so with a fixed count a stream bucket's rows belong to the lake buckets of the same number.
pub fn buckets_of<'a>(
    bucket_key: impl IntoIterator<Item = &'a ArrayRef>,
    len: usize,
    bucket_count: u32,
) -> Result<Vec<BucketId>> {
    if bucket_count == 1 {
        return Ok(vec![BucketId(0); len]);
    }
    let mut rows = BinaryRows::new(bucket_key)?;
    Ok((0..len).map(|row| BucketId(rows.hash(row).unsigned_abs() % bucket_count)).collect())
}

/// The bucket of each row of a table that has a bucket key. `rows` has all the table's columns.
pub fn route(table: &Table, rows: &RecordBatch) -> Result<Vec<BucketId>> {
    buckets_of(
        table.bucket_key.iter().map(|&column| rows.column(column)),
        rows.num_rows(),
        table.bucket_count,
    )
}

/// Splits rows by bucket, keeping their order within each. The table must have a bucket key.
pub fn partition(table: &Table, changes: &Changes) -> Result<Vec<(BucketId, Changes)>> {
    let buckets = route(table, changes.rows())?;
    if let Some(&first) = buckets.first()
        && buckets.iter().all(|&bucket| bucket == first)
    {
        return Ok(vec![(first, changes.clone())]);
    }
    // A counting sort, so that one pass over each column puts every bucket's rows side by side.
    let mut starts = vec![0; table.bucket_count as usize + 1];
    buckets.iter().for_each(|bucket| starts[bucket.index() + 1] += 1);
    (1..starts.len()).for_each(|bucket| starts[bucket] += starts[bucket - 1]);
    let (mut next, mut order) = (starts.clone(), vec![0; buckets.len()]);
    for (row, bucket) in buckets.iter().enumerate() {
        order[next[bucket.index()]] = row as u32;
        next[bucket.index()] += 1;
    }
    let sorted = changes.take(&UInt32Array::from(order))?;
    let runs = table.buckets().zip(starts.windows(2)).filter(|(_, run)| run[0] < run[1]);
    Ok(runs.map(|(bucket, run)| (bucket, sorted.slice(run[0], run[1] - run[0]))).collect())
}

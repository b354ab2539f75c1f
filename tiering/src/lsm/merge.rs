//! Merges runs a window of keys at a time.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{Row, Rows};
use futures::future::{ready, try_join_all};
use futures::{StreamExt, TryStreamExt};
use lough_common::Result;

use super::order::{Part, comparable, keep_newest, keep_unshadowed};
use crate::Batches;
use crate::data_file::Shape;
use crate::offload::{compute, read_ahead};

/// Merges runs, given newest first, into one. It holds two batches of each at a time.
///
/// Deletes may be dropped only if no older run is left out, or that run's rows would come back.
pub(crate) fn merge(runs: Vec<Batches>, shape: Arc<Shape>, drop_deletes: bool) -> Batches {
    merge_by(keep_newest, runs, shape, drop_deletes)
}

/// The live rows of the same merge, for a reader that needs them in no order.
pub(crate) fn overlay(runs: Vec<Batches>, shape: Arc<Shape>) -> Batches {
    merge_by(keep_unshadowed, runs, shape, true)
}

/// Gives each key's newest row in one window of the runs.
type Combine = fn(&[Part]) -> Result<Vec<RecordBatch>>;

fn merge_by(combine: Combine, runs: Vec<Batches>, shape: Arc<Shape>, drop_deletes: bool) -> Batches {
    let merged = keep_newest_of(runs, shape.clone(), combine);
    let live = move |rows| ready(if drop_deletes { shape.without_deletes(rows) } else { Ok(rows) });
    merged.and_then(live).try_filter(|rows| ready(rows.num_rows() > 0)).boxed()
}

fn keep_newest_of(runs: Vec<Batches>, shape: Arc<Shape>, combine: Combine) -> Batches {
    Box::pin(async_stream::try_stream! {
        // Oldest first, as `keep_newest` takes them.
        let mut runs: Vec<Batches> = runs.into_iter().rev().map(read_ahead).collect();
        let mut heads: Vec<Option<Head>> = runs.iter().map(|_| None).collect();
        loop {
            try_join_all(runs.iter_mut().zip(&mut heads).map(|(run, head)| refill(run, head))).await?;
            (runs, heads) = runs.into_iter().zip(heads).filter(|(_, head)| head.is_some()).unzip();
            if runs.len() < 2 {
                break;
            }
            let shape = shape.clone();
            let window;
            (window, heads) = compute(move || Ok((merge_window(&mut heads, &shape, combine)?, heads))).await?;
            for rows in window {
                yield rows;
            }
        }
        if let (Some(mut run), Some(Some(head))) = (runs.pop(), heads.pop()) {
            yield head.rows.slice(head.next, head.rows.num_rows() - head.next);
            while let Some(rows) = run.try_next().await? {
                yield rows;
            }
        }
    })
}

/// A run's current batch, of which at least one row is still to be merged.
struct Head {
    rows: RecordBatch,
    /// Worked out when the batch is first merged, off the async workers.
    keys: Option<Rows>,
    next: usize,
}

async fn refill(run: &mut Batches, head: &mut Option<Head>) -> Result<()> {
    while head.is_none()
        && let Some(rows) = run.try_next().await?
    {
        *head = (rows.num_rows() > 0).then_some(Head { rows, keys: None, next: 0 });
    }
    Ok(())
}

/// Merges up to the lowest key at which a batch ends, since no run can have an earlier key to come.
/// That uses up at least one batch. Where only one run has rows so low, they pass without a copy.
fn merge_window(heads: &mut [Option<Head>], shape: &Shape, combine: Combine) -> Result<Vec<RecordBatch>> {
    let mut parts = Vec::new();
    for Head { rows, keys, next } in heads.iter_mut().flatten() {
        let keys = match keys {
            Some(keys) => keys,
            None => keys.insert(comparable(&shape.key(rows))?),
        };
        parts.push(Part { rows, keys, range: *next..rows.num_rows() });
    }
    if let Some(bound) = parts.iter().map(|part| part.keys.row(part.range.end - 1)).min() {
        parts.iter_mut().for_each(|part| part.range.end = end_of_window(part, bound));
    }
    let ends: Vec<usize> = parts.iter().map(|part| part.range.end).collect();
    parts.retain(|part| !part.range.is_empty());
    let window = match &parts[..] {
        [only] => vec![only.rows.slice(only.range.start, only.range.len())],
        several => combine(several)?,
    };
    for (head, end) in heads.iter_mut().zip(ends) {
        *head = head.take().filter(|head| end < head.rows.num_rows()).map(|head| Head { next: end, ..head });
    }
    Ok(window)
}

/// The part's first row whose key is above `bound`.
fn end_of_window(part: &Part, bound: Row) -> usize {
    let (mut low, mut high) = (part.range.start, part.range.end);
    // Checked apart, so that the merge advances even on a damaged file whose keys are out of order.
    if part.keys.row(high - 1) <= bound {
        return high;
    }
    while low < high {
        let middle = low.midpoint(high);
        if part.keys.row(middle) <= bound {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    low
}

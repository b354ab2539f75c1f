//! Merges runs of files into new files.

use std::collections::HashSet;

use lough_common::Result;

use super::{Run, merge};
use crate::data_file::{Destination, Shape, read_files};
use crate::offload::read_ahead;

/// The most runs that are merged at once. Each costs a row group of memory.
pub(crate) const MAX_MERGED_RUNS: usize = if cfg!(test) { 3 } else { 16 };

/// Merges any number of runs, given newest first, into one.
pub(crate) async fn rewrite(destination: Destination<'_>, runs: Vec<Run>, drop_deletes: bool) -> Result<Run> {
    let runs = narrow(destination, runs).await?;
    merge_once(destination, &runs, drop_deletes).await
}

/// Merges neighbours until at most [`MAX_MERGED_RUNS`] runs are left.
pub(crate) async fn narrow(destination: Destination<'_>, mut runs: Vec<Run>) -> Result<Vec<Run>> {
    // Each pass goes from the newest run to the oldest, so a row is rewritten once in a pass.
    let mut start = 0;
    while runs.len() > MAX_MERGED_RUNS {
        if start + 2 > runs.len() {
            start = 0;
        }
        let excess = runs.len() - MAX_MERGED_RUNS;
        let group = start..runs.len().min(start + MAX_MERGED_RUNS.min(excess + 1));
        let merged = merge_once(destination, &runs[group.clone()], false).await?;
        runs.splice(group, [merged]);
        start += 1;
    }
    Ok(runs)
}

/// Inputs that the draft itself wrote were only a step on the way, and are removed.
async fn merge_once(destination: Destination<'_>, runs: &[Run], drop_deletes: bool) -> Result<Run> {
    let Destination { draft, bucket, .. } = destination;
    let shape = Shape::whole(&draft.table.schema);
    let inputs = runs.iter().map(|run| read_files(&draft.folder, bucket, run.clone(), &shape)).collect();
    let merged = destination.write_run(read_ahead(merge(inputs, shape, drop_deletes))).await?;
    let inputs: HashSet<_> =
        runs.iter().flatten().map(|file| draft.folder.data_file(bucket, &file.name)).collect();
    draft.discard_among(&inputs).await;
    Ok(merged)
}

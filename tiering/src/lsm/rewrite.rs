//! Merges runs of files into new files.

use lough_common::Result;

use super::{Run, merge};
use crate::data_file::{Destination, Shape};
use crate::offload::read_ahead;

/// The most runs that are merged at once. Each costs a row group of memory.
pub(crate) const MAX_MERGED_RUNS: usize = if cfg!(test) { 3 } else { 16 };

/// Merges any number of runs, given newest first, into one.
pub(crate) async fn rewrite(
    destination: &Destination<'_>,
    runs: Vec<Run>,
    drop_deletes: bool,
) -> Result<Run> {
    let runs = narrow(destination, runs).await?;
    merge_once(destination, &runs, drop_deletes).await
}

/// Merges neighbours until at most [`MAX_MERGED_RUNS`] runs are left.
pub(crate) async fn narrow(destination: &Destination<'_>, mut runs: Vec<Run>) -> Result<Vec<Run>> {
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
async fn merge_once(destination: &Destination<'_>, runs: &[Run], drop_deletes: bool) -> Result<Run> {
    let inputs = runs.iter().map(|run| destination.read(run.clone())).collect();
    let rows = merge(inputs, Shape::whole(&destination.draft.table), drop_deletes);
    let merged = destination.write_run(read_ahead(rows)).await?;
    destination.discard(&runs.concat()).await?;
    Ok(merged)
}

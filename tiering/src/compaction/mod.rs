//! Compaction: plans what to do with a bucket's files, and does it.

pub(crate) mod respread;
pub(crate) mod small_files;
mod universal;

use std::cmp::Reverse;
use std::mem::take;
use std::sync::Arc;

use lough_common::{Result, Table};

use self::universal::{LevelRun, Pick};
use crate::data_file::{Destination, is_small};
use crate::lsm::{self, Run, Span};
use crate::offload::read_ahead;
use crate::paimon::{DataFile, Draft, LakeBucket, Source};

/// How much to compact.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Extent {
    /// What the table's options call for.
    Due,
    /// Each bucket of a keyed table to one run, and all neighbouring small files of a log table.
    Full,
}

/// One part of a bucket's compaction, which is independent of the others.
pub(crate) enum Step {
    /// Joins a log table's files, in order.
    Join(Vec<Arc<DataFile>>),
    /// Merges runs, given newest first.
    Merge { runs: Vec<Run>, level: i32, drop_deletes: bool },
    /// Changes a file's level without reading it.
    Promote { file: Arc<DataFile>, level: i32 },
}

impl Step {
    /// The files that the step replaces.
    pub fn inputs(&self) -> Vec<Arc<DataFile>> {
        match self {
            Self::Join(files) => files.clone(),
            Self::Merge { runs, .. } => runs.concat(),
            Self::Promote { file, .. } => vec![file.clone()],
        }
    }

    /// Makes the files that replace them.
    pub async fn run(self, draft: &Draft, bucket: &LakeBucket) -> Result<Vec<Arc<DataFile>>> {
        let destination =
            |level| Destination { draft, bucket: bucket.clone(), level, source: Source::Compaction };
        match self {
            Self::Join(files) => join(&destination(0), files).await,
            Self::Merge { runs, level, drop_deletes } => {
                lsm::rewrite(&destination(level), runs, drop_deletes).await
            }
            Self::Promote { file, level } => Ok(vec![Arc::new(DataFile { level, ..DataFile::clone(&file) })]),
        }
    }
}

/// Writes files again as fewer, with their rows in the same order.
pub(crate) async fn join(destination: &Destination<'_>, files: Vec<Arc<DataFile>>) -> Result<Run> {
    let sequence = files.first().map_or(0, |file| file.min_sequence);
    let joined = destination.write_in_order(read_ahead(destination.read(files.clone())), sequence).await?;
    destination.discard(&files).await?;
    Ok(joined)
}

/// The steps for one bucket's files, which come in the order of their first sequence numbers.
pub(crate) fn plan(table: &Table, files: &[Arc<DataFile>], extent: Extent) -> Result<Vec<Step>> {
    if table.is_keyed() { plan_merges(table, files, extent) } else { Ok(plan_joins(table, files, extent)) }
}

/// Whether compaction has fallen so far behind that more runs would slow every reader.
pub(crate) fn is_overdue(table: &Table, files: &[Arc<DataFile>]) -> bool {
    let unmerged = files.iter().filter(|file| file.level == 0).count();
    table.is_keyed() && unmerged >= table.options.compaction_trigger as usize + lsm::MAX_MERGED_RUNS
}

fn plan_joins(table: &Table, files: &[Arc<DataFile>], extent: Extent) -> Vec<Step> {
    let join = |stretch: &[Arc<DataFile>]| {
        let sizes: Vec<u64> = stretch.iter().map(|file| file.size_bytes as u64).collect();
        let count = match extent {
            Extent::Due => small_files::pick(&sizes, table.options.compaction_min_files as usize)?,
            Extent::Full => stretch.len(),
        };
        (count > 1).then(|| Step::Join(stretch[stretch.len() - count..].to_vec()))
    };
    files.split(|file| !is_small(file, table.options.target_file_bytes)).filter_map(join).collect()
}

fn plan_merges(table: &Table, files: &[Arc<DataFile>], extent: Extent) -> Result<Vec<Step>> {
    let mut files = files.to_vec();
    files.sort_by_key(|file| (file.level, Reverse(file.max_sequence)));
    let runs: Vec<_> = files.chunk_by(|newer, older| newer.level == older.level && newer.level > 0).collect();
    let measure = |run: &&[Arc<DataFile>]| LevelRun {
        level: run[0].level,
        size_bytes: run.iter().fold(0, |bytes, file| bytes.saturating_add(file.size_bytes as u64)),
    };
    let pick = if extent == Extent::Due { universal::pick } else { universal::pick_all };
    let sizes: Vec<_> = runs.iter().map(measure).collect();
    let Some(Pick { run_count, level }) = pick(&sizes, table.options.compaction_trigger) else {
        return Ok(Vec::new());
    };
    let drop_deletes = run_count == runs.len();

    // A large file that overlaps no other is left as it is. What lies between two such files is
    // merged by itself, so that the results do not overlap them.
    let (mut groups, mut between) = (Vec::new(), Vec::new());
    for section in lsm::sections(lsm::spans(table, &runs[..run_count].concat())?) {
        match &section[..] {
            [only] if !is_small(&only.file, table.options.target_file_bytes) => {
                groups.extend([take(&mut between), section])
            }
            _ => between.extend(section),
        }
    }
    groups.push(between);
    let step = |group: Vec<Span>| match &group[..] {
        [] => None,
        [Span { file, .. }] if !(drop_deletes && file.may_have_deletes()) => {
            (file.level != level).then(|| Step::Promote { file: file.clone(), level })
        }
        _ => Some(Step::Merge { runs: lsm::runs(group), level, drop_deletes }),
    };
    Ok(groups.into_iter().filter_map(step).collect())
}

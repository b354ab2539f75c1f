//! Compaction: plans what to do with a bucket's files, and does it.

mod cluster;
mod curve;
mod reindex;
pub(crate) mod respread;
pub(crate) mod small_files;
mod universal;

use std::cmp::Reverse;
use std::mem::take;
use std::sync::Arc;

use lough_common::{Error, Result, Table};

pub use self::cluster::Clustering;
pub use self::curve::Curve;
use self::universal::{LevelRun, Pick};
use crate::data_file::{Destination, is_small};
use crate::lsm::{self, Run, Span};
use crate::offload::read_ahead;
use crate::paimon::{DataFile, Draft, LakeBucket, Source};

/// How much to compact.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    /// What the table's options call for.
    Due,
    /// Each bucket of a keyed table to one run, and all neighbouring small files of a log table.
    Full,
    /// Each partition of a log table into files of rows that are close in some columns.
    Clustered(Clustering),
    /// No rows, but each file gets the indexes that the table's options now ask for.
    Indexes,
}

impl Extent {
    /// Whether it can find more to do in its own result.
    pub(crate) fn repeats(&self) -> bool {
        matches!(self, Self::Due | Self::Full)
    }

    pub(crate) fn check(&self, table: &Table) -> Result<()> {
        match self {
            Self::Clustered(_) if !table.bucket_key.is_empty() => Err(Error::invalid(format!(
                "{} cannot be clustered, since its files keep the order of its primary key or its bucket key; copy it to a table with neither",
                table.name
            ))),
            Self::Clustered(clustering) => clustering.positions(table).map(drop),
            _ => Ok(()),
        }
    }
}

/// One part of a bucket's compaction, which is independent of the others.
pub(crate) enum Step {
    /// Joins a log table's files, in order.
    Join(Vec<Arc<DataFile>>),
    /// Merges runs, given newest first.
    Merge {
        runs: Vec<Run>,
        level: i32,
        drop_deletes: bool,
    },
    /// Changes a file's level without reading it.
    Promote {
        file: Arc<DataFile>,
        level: i32,
    },
    /// Sorts a log table's files together.
    Cluster(Vec<Arc<DataFile>>, Clustering),
    Reindex(Arc<DataFile>),
}

impl Step {
    /// The files that the step replaces.
    pub fn inputs(&self) -> Vec<Arc<DataFile>> {
        match self {
            Self::Join(files) | Self::Cluster(files, _) => files.clone(),
            Self::Merge { runs, .. } => runs.concat(),
            Self::Promote { file, .. } | Self::Reindex(file) => vec![file.clone()],
        }
    }

    /// Makes the files that replace them.
    pub async fn run(self, draft: &Draft, bucket: &LakeBucket) -> Result<Vec<Arc<DataFile>>> {
        let destination =
            |level| Destination { draft, bucket: bucket.clone(), level, source: Source::Compaction };
        match self {
            Self::Join(files) => join(&destination(0), files).await,
            Self::Cluster(files, clustering) => cluster::sort(&destination(0), files, &clustering).await,
            Self::Reindex(file) => Ok(vec![reindex::reindex(draft, bucket, file).await?]),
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
pub(crate) fn plan(table: &Table, files: &[Arc<DataFile>], extent: &Extent) -> Result<Vec<Step>> {
    let has_marks = files.iter().any(|file| file.deletions.is_some());
    match extent {
        Extent::Clustered(clustering) => Ok(vec![Step::Cluster(files.to_vec(), clustering.clone())]),
        Extent::Indexes => Ok(files.iter().cloned().map(Step::Reindex).collect()),
        _ if !table.is_keyed() => Ok(plan_joins(table, files, *extent == Extent::Full)),
        Extent::Due if !is_mostly_marked(files) => plan_merges(table, files, universal::pick),
        _ if has_marks => {
            plan_merges(table, files, |runs, trigger| Some(universal::everything(runs, trigger)))
        }
        _ => plan_merges(table, files, universal::pick_all),
    }
}

/// The steps that leave a keyed bucket no file at level 0.
pub(crate) fn plan_lift(table: &Table, files: &[Arc<DataFile>]) -> Result<Vec<Step>> {
    plan_merges(table, files, universal::pick_level_zero)
}

/// Deletes add no runs where there are deletion vectors, so nothing else would free their rows.
fn is_mostly_marked(files: &[Arc<DataFile>]) -> bool {
    files.iter().map(|file| file.row_count - 2 * file.live_rows()).sum::<i64>() > 0
}

/// Whether compaction has fallen so far behind that more runs would slow every reader.
pub(crate) fn is_overdue(table: &Table, files: &[Arc<DataFile>]) -> bool {
    let unmerged = files.iter().filter(|file| file.level == 0).count();
    table.is_keyed() && unmerged >= table.options.compaction_trigger as usize + lsm::MAX_MERGED_RUNS
}

fn plan_joins(table: &Table, files: &[Arc<DataFile>], is_full: bool) -> Vec<Step> {
    let join = |stretch: &[Arc<DataFile>]| {
        let sizes: Vec<u64> = stretch.iter().map(|file| file.size_bytes as u64).collect();
        let count = match is_full {
            false => small_files::pick(&sizes, table.options.compaction_min_files as usize)?,
            true => stretch.len(),
        };
        (count > 1).then(|| Step::Join(stretch[stretch.len() - count..].to_vec()))
    };
    files.split(|file| !is_small(file, table.options.target_file_bytes)).filter_map(join).collect()
}

fn plan_merges(
    table: &Table,
    files: &[Arc<DataFile>],
    pick: fn(&[LevelRun], u32) -> Option<Pick>,
) -> Result<Vec<Step>> {
    let mut files = files.to_vec();
    files.sort_by_key(|file| (file.level, Reverse(file.max_sequence)));
    let runs: Vec<_> = files.chunk_by(|newer, older| newer.level == older.level && newer.level > 0).collect();
    let measure = |run: &&[Arc<DataFile>]| LevelRun {
        level: run[0].level,
        size_bytes: run.iter().fold(0, |bytes, file| bytes.saturating_add(file.size_bytes as u64)),
    };
    let sizes: Vec<_> = runs.iter().map(measure).collect();
    let Some(Pick { run_count, level }) = pick(&sizes, table.options.compaction_trigger) else {
        return Ok(Vec::new());
    };
    // Deletion vectors hide the older rows that a delete otherwise would.
    let is_whole = run_count == runs.len();
    let drop_deletes = is_whole || table.options.deletion_vectors;
    let is_clean = |file: &DataFile| {
        !((drop_deletes && file.may_have_deletes()) || (is_whole && file.deletions.is_some()))
    };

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
        [Span { file, .. }] if is_clean(file) => {
            (file.level != level).then(|| Step::Promote { file: file.clone(), level })
        }
        _ => Some(Step::Merge { runs: lsm::runs(group), level, drop_deletes }),
    };
    Ok(groups.into_iter().filter_map(step).collect())
}

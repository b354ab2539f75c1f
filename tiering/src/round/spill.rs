//! Writes a lane's buffers out, as a file for each bucket that has rows in one.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::Result;

use crate::compaction::{self, small_files};
use crate::data_file::{Destination, Shape};
use crate::lsm::{self, Run};
use crate::paimon::{Draft, Files, LakeBucket, Source};
use crate::scatter::{Router, Share};

/// The files that one lane has open. Small files wait for the store more than they compute.
const CONCURRENT_FILES: usize = 4;
/// What one buffer leaves in one bucket is a crumb if it is smaller than this.
const CRUMB_BYTES: u64 = 1 << 20;

pub(super) struct Spill<'a> {
    draft: &'a Draft,
    router: &'a Router,
    only: Option<LakeBucket>,
    source: Source,
    /// For a log table, the next file's first sequence number.
    sequence: i64,
    /// What each buffer left in each bucket, oldest first.
    written: BTreeMap<LakeBucket, Vec<Run>>,
}

impl<'a> Spill<'a> {
    pub fn new(
        draft: &'a Draft,
        router: &'a Router,
        only: Option<LakeBucket>,
        source: Source,
        sequence: i64,
    ) -> Self {
        Self { draft, router, only, source, sequence, written: BTreeMap::new() }
    }

    /// Writes rows of [`Shape::whole`], each bucket's in the order that they have here.
    pub async fn write(&mut self, buffer: Vec<RecordBatch>) -> Result<()> {
        let shares = match &self.only {
            Some(bucket) => vec![(bucket.clone(), Share::whole(buffer))],
            None => self.router.scatter(buffer, &Shape::whole(&self.draft.table)).await?,
        };
        let mut jobs = Vec::new();
        for (bucket, share) in shares.into_iter().filter(|(_, share)| share.row_count() > 0) {
            let (earlier, sequence) = (self.written.remove(&bucket).unwrap_or_default(), self.sequence);
            self.sequence += share.row_count() as i64;
            let destination = Destination { draft: self.draft, bucket, level: 0, source: self.source };
            jobs.push(async move { Box::pin(add(destination, earlier, share, sequence)).await });
        }
        let written: Vec<_> = stream::iter(jobs).buffer_unordered(CONCURRENT_FILES).try_collect().await?;
        self.written.extend(written);
        Ok(())
    }

    pub fn finish(self) -> Files {
        self.written.into_iter().map(|(bucket, written)| (bucket, written.concat())).collect()
    }
}

/// Crumbs are swept together as they pile up. A long round over many partitions would otherwise leave
/// as many files as buffers times partitions.
async fn add(
    destination: Destination<'_>,
    mut written: Vec<Run>,
    share: Share,
    sequence: i64,
) -> Result<(LakeBucket, Vec<Run>)> {
    written.push(destination.write_in_order(Arc::new(share).read(), sequence).await?);
    let sizes: Vec<u64> =
        written.iter().map(|run| run.iter().map(|file| file.size_bytes as u64).sum()).collect();
    let crumbs = sizes.rsplit(|&size| size >= CRUMB_BYTES).next().unwrap_or_default();
    if let Some(count) = small_files::pick(crumbs, lsm::MAX_MERGED_RUNS) {
        let mut crumbs = written.split_off(written.len() - count);
        written.push(if destination.draft.table.is_keyed() && destination.source != Source::Changelog {
            crumbs.reverse();
            lsm::rewrite(&destination, crumbs, false).await?
        } else {
            compaction::join(&destination, crumbs.concat()).await?
        });
    }
    Ok((destination.bucket, written))
}

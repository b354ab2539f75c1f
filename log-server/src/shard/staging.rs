//! The batches that transactions have staged in one shard. They wait in a log of their own, so a
//! transaction may be larger than memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use lough_common::batch::{Batch, Header};
use lough_common::wire::Content;
use lough_common::{Error, Offset, Result, TableId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::TransactionId;
use super::step::MergedPart;
use crate::consensus::Capture;
use crate::segments::{Cursor, Log, LogImage, SegmentFiles};
use crate::tables::Aborted;

const SEGMENT_BYTES: usize = 64 << 20;

/// What is left to merge of one transaction.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Staged {
    table: TableId,
    /// Where its batches are in the staging log, oldest first.
    places: VecDeque<Offset>,
    /// The rows of the oldest that are merged already.
    merged_rows: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct StagingImage {
    log: LogImage,
    transactions: BTreeMap<TransactionId, Staged>,
}

pub(crate) struct Staging {
    log: Log,
    transactions: Mutex<BTreeMap<TransactionId, Staged>>,
}

impl Staging {
    pub(super) fn restore(
        files: Arc<SegmentFiles>,
        shard: u16,
        image: StagingImage,
        known: &mut Vec<PathBuf>,
    ) -> Result<Self> {
        let log = Log::new(files, "staging".into(), shard.into());
        known.extend(log.restore(image.log)?);
        Ok(Self { log, transactions: Mutex::new(image.transactions) })
    }

    pub(super) fn capture(&self, capture: &mut Capture) -> StagingImage {
        let transactions = self.transactions.lock().clone();
        let needed: BTreeSet<Offset> =
            transactions.values().flat_map(|staged| &staged.places).copied().collect();
        // Segment by segment, so that one idle transaction does not keep all that came after it.
        capture.obsolete.extend(self.log.remove(|offsets| needed.range(offsets).next().is_none()));
        StagingImage { log: self.log.capture(capture), transactions }
    }

    pub(super) fn stage(&self, transaction: TransactionId, table: TableId, mut batch: Batch) -> Result<()> {
        let offset = self.log.end();
        batch.header = Header { base_offset: offset, offset_count: 1, timestamp_ms: 0, ..batch.header };
        self.log.append(&[batch], SEGMENT_BYTES, i64::MAX)?;
        let mut transactions = self.transactions.lock();
        transactions
            .entry(transaction)
            .or_insert_with(|| Staged { table, ..Staged::default() })
            .places
            .push_back(offset);
        Ok(())
    }

    pub(super) fn merged(&self, part: MergedPart) {
        let mut transactions = self.transactions.lock();
        let Some(staged) = transactions.get_mut(&part.transaction) else { return };
        staged.merged_rows = part.resume_at.unwrap_or(0);
        staged.places.pop_front_if(|_| part.resume_at.is_none());
        if staged.places.is_empty() {
            transactions.remove(&part.transaction);
        }
    }

    pub(super) fn discard(&self, unwanted: impl Fn(TransactionId, TableId) -> bool) {
        self.transactions.lock().retain(|id, staged| !unwanted(*id, staged.table));
    }

    pub fn transactions(&self) -> Vec<(TransactionId, TableId)> {
        self.transactions.lock().iter().map(|(id, staged)| (*id, staged.table)).collect()
    }

    /// About `max_bytes` of a transaction's batches, after the first `skipped` of those that are left, each
    /// with how many of its rows are merged already. Blocks.
    pub fn batches(
        &self,
        transaction: TransactionId,
        skipped: usize,
        max_bytes: usize,
    ) -> Result<Vec<(Batch, usize)>> {
        let (mut found, mut budget_bytes) = (Vec::new(), max_bytes);
        let next = |index: usize| {
            let transactions = self.transactions.lock();
            let staged = transactions.get(&transaction)?;
            Some((*staged.places.get(index)?, if index == 0 { staged.merged_rows } else { 0 }))
        };
        while budget_bytes > 0
            && let Some((place, merged_rows)) = next(skipped + found.len())
        {
            let mut batches = Vec::new();
            Cursor::at(place).read(
                &self.log,
                place.plus(1),
                &Content::Rows,
                &Aborted::default(),
                &mut budget_bytes,
                &mut batches,
            )?;
            found.push((
                batches.pop().ok_or_else(|| Error::internal("a staged batch is missing"))?,
                merged_rows,
            ));
        }
        Ok(found)
    }

    pub fn has(&self, transaction: TransactionId) -> bool {
        self.transactions.lock().contains_key(&transaction)
    }
}

//! The batches that transactions have staged in one shard. They wait in a log of their own, so a
//! transaction may be larger than memory.

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use lough_common::batch::Batch;
use lough_common::{Error, Offset, Result, TableId};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::TransactionId;
use crate::consensus::Capture;
use crate::segments::{Cursor, Log, LogImage, SegmentFiles};

const SEGMENT_BYTES: usize = 64 << 20;

/// A transaction's table, and where its unmerged batches are in the staging log.
type Staged = (TableId, VecDeque<Offset>);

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
        let oldest = transactions.values().filter_map(|(_, offsets)| offsets.front().copied()).min();
        self.log.trim(oldest.unwrap_or(self.log.end()), &mut capture.obsolete);
        StagingImage { log: self.log.capture(capture), transactions }
    }

    pub(super) fn stage(&self, transaction: TransactionId, table: TableId, mut batch: Batch) -> Result<()> {
        let offset = self.log.end();
        (batch.header.base_offset, batch.header.offset_count) = (offset, 1);
        self.log.append(&[batch], SEGMENT_BYTES, i64::MAX)?;
        self.transactions
            .lock()
            .entry(transaction)
            .or_insert_with(|| (table, VecDeque::new()))
            .1
            .push_back(offset);
        Ok(())
    }

    /// Forgets a transaction's oldest batch, which has been merged.
    pub(super) fn merged(&self, transaction: TransactionId) {
        self.transactions.lock().retain(|id, (_, offsets)| {
            *id != transaction || (offsets.pop_front().is_some() && !offsets.is_empty())
        });
    }

    pub(super) fn discard(&self, unwanted: impl Fn(TransactionId, TableId) -> bool) {
        self.transactions.lock().retain(|id, (table, _)| !unwanted(*id, *table));
    }

    pub fn transactions(&self) -> Vec<(TransactionId, TableId)> {
        self.transactions.lock().iter().map(|(id, (table, _))| (*id, *table)).collect()
    }

    /// The places of a transaction's batches that are still to be merged, oldest first.
    pub fn unmerged(&self, transaction: TransactionId) -> Vec<Offset> {
        self.transactions
            .lock()
            .get(&transaction)
            .map(|(_, offsets)| offsets.clone().into())
            .unwrap_or_default()
    }

    /// Blocks.
    pub fn read(&self, place: Offset) -> Result<Batch> {
        let mut batches = Vec::new();
        Cursor::at(place).read(&self.log, place.plus(1), None, &mut 1, &mut batches)?;
        batches.pop().ok_or_else(|| Error::internal("a staged batch is missing"))
    }
}

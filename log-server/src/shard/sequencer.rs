//! The leader's work on a batch before it enters the log: catch a duplicate, check every row,
//! merge, and give out offsets.

use std::ops::Range;
use std::sync::Arc;

use lough_common::batch::{Batch, Header};
use lough_common::clock::now_ms;
use lough_common::merge::{self, KeyHash, KeyUpdates, Merged, PriorRows};
use lough_common::{Changes, Error, Offset, Result, Sequence, limits, routing};

use super::step::MergedPart;
use super::{Append, TransactionId};
use crate::keys::KeyReader;
use crate::tables::{Layout, OpenTable, Receipt};

/// The uncompressed size of a changelog's batches.
const CHANGELOG_BATCH_BYTES: usize = 1 << 20;

/// A batch on its way into a bucket.
pub(crate) struct Write {
    pub batch: Batch,
    pub origin: Origin,
}

#[derive(Clone, Copy)]
pub(crate) enum Origin {
    /// A producer, and its previous batch in the bucket if that is unacknowledged.
    Producer(Option<Sequence>),
    /// A decided transaction. The batch was checked when it was staged, and cannot be refused now,
    /// so it may be merged in parts. This many of its rows have been.
    Staged { transaction: TransactionId, merged_rows: usize },
}

pub(super) enum Sequenced {
    New(Arc<Append>),
    Duplicate(Range<Offset>),
}

/// Decodes a client's batch, and refuses it unless every later reader will be able to take it.
pub(super) fn check(layout: &Layout, batch: &Batch) -> Result<Changes> {
    let (table, header) = (&*layout.table, &batch.header);
    table.check_bucket(header.bucket)?;
    if header.schema > table.schema.id() || !batch.has_exactly(&layout.write_columns) {
        return Err(Error::invalid(format!("a batch does not have the columns of {}", table.name)));
    }
    if header.row_count == 0 || batch.size_bytes() > limits::BATCH_BYTES {
        return Err(Error::invalid(format!(
            "a batch needs a row, and may take at most {} MiB",
            limits::BATCH_BYTES >> 20
        )));
    }
    let changes = batch.decode(&layout.write_columns).map_err(Error::invalid)?;
    changes.check(table)?;
    KeyUpdates::check_sizes(&table.schema, &changes)?;
    if !table.bucket_key.is_empty()
        && routing::route(table, changes.rows())?.iter().any(|&bucket| bucket != header.bucket)
    {
        return Err(Error::invalid(format!(
            "a row does not belong in bucket {} of {}",
            header.bucket, table.name
        )));
    }
    Ok(changes)
}

/// A new append joins its bucket's `proposed`, so the caller must propose it or clear those.
/// Its changelog is taken out of `budget_bytes`, which must not be zero.
pub(super) fn sequence(
    open: &OpenTable,
    layout: &Layout,
    write: Write,
    leader_epoch: u32,
    budget_bytes: &mut usize,
) -> Result<Sequenced> {
    let Write { batch, origin } = write;
    let Header { bucket: id, producer, sequence, .. } = batch.header;
    let bucket = open.bucket(id)?;
    // Taken before the applied state is read. An append leaves this list only once it is applied.
    let proposed = bucket.proposed.lock().clone();
    let changes = match origin {
        Origin::Producer(follows) => {
            let receipts = proposed.iter().map(|append| &append.receipt);
            if let Some(offsets) = bucket.producers.lock().check(receipts, producer, sequence, follows)? {
                return Ok(Sequenced::Duplicate(offsets));
            }
            Some(check(layout, &batch)?)
        }
        Origin::Staged { merged_rows, .. } => {
            let whole = bucket.keys.as_ref().map(|_| batch.decode(&layout.write_columns)).transpose()?;
            whole.map(|whole| whole.slice(merged_rows, whole.len() - merged_rows))
        }
    };

    let mut merged_part = None;
    let (mut batches, updates) = match bucket.keys.as_ref().zip(changes) {
        None => (vec![batch], None),
        Some((keys, changes)) => {
            let overlay = proposed.iter().rev().filter_map(|append| append.updates.as_ref()).collect();
            let Merged { writes, changelog, updates } = merge::merge(
                &layout.table.schema,
                &changes,
                &mut Prior { overlay, applied: keys.read() },
                *budget_bytes,
            )?;
            *budget_bytes = budget_bytes.saturating_sub(changelog.size_bytes());
            merged_part = Some(writes).filter(|&writes| writes < changes.len());
            if merged_part.is_some() && matches!(origin, Origin::Producer(_)) {
                return Err(replaces_too_much());
            }
            let encode = |changes: &Changes| {
                Batch::encode(
                    Header { schema: layout.table.schema.id(), ..batch.header },
                    changes,
                    &layout.columns,
                    open.table.options.compression,
                )
            };
            let runs = changelog.into_changes(&layout.table.schema, CHANGELOG_BATCH_BYTES)?;
            (runs.iter().map(encode).collect::<Result<_>>()?, Some(updates))
        }
    };

    let (start, last_ms) = match proposed.back() {
        Some(append) => (append.receipt.offsets.end, append.receipt.timestamp_ms),
        None => (bucket.log.end(), bucket.log.last_ms()),
    };
    let (mut end, timestamp_ms) = (start, now_ms().max(last_ms));
    for Batch { header, .. } in &mut batches {
        *header = Header {
            base_offset: end,
            offset_count: header.row_count,
            timestamp_ms,
            leader_epoch,
            ..*header
        };
        end = header.end_offset();
    }
    let receipt = Receipt { producer, sequence, offsets: start..end, timestamp_ms };
    let staged = match origin {
        Origin::Producer(_) => None,
        Origin::Staged { transaction, merged_rows } => {
            Some(MergedPart { transaction, resume_at: merged_part.map(|rows| merged_rows + rows) })
        }
    };
    let append = Arc::new(Append { table: open.table.id, bucket: id, receipt, batches, staged, updates });
    bucket.proposed.lock().push_back(append.clone());
    Ok(Sequenced::New(append))
}

pub(super) fn replaces_too_much() -> Error {
    let most = limits::REPLACED_BYTES >> 20;
    Error::invalid(format!(
        "one write replaces more than {most} MiB of rows; flush more often, or use a transaction"
    ))
}

/// A bucket's rows as they will be once everything proposed so far is applied.
struct Prior<'a> {
    /// Newest first.
    overlay: Vec<&'a KeyUpdates>,
    applied: KeyReader<'a>,
}

impl PriorRows for Prior<'_> {
    fn get(&mut self, key: &[u8], hash: KeyHash, found: impl FnOnce(&[u8])) -> Result<()> {
        match self.overlay.iter().find_map(|updates| updates.get(key, hash)) {
            Some(row) => _ = row.map(found),
            None => self.applied.get(key, hash, found)?,
        }
        Ok(())
    }
}

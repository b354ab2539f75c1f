//! Merges a transaction for nothing, to learn before it is decided whether the engine refuses any of it.

use lough_common::merge::Moment;
use lough_common::{Error, Result};

use super::Decision;
use super::sequencer::{self, MERGE_STEP_BYTES, Prior};
use super::staging::Staging;
use crate::keys::Cache;
use crate::tables::Layout;

/// How much is read at a time.
const READ_BYTES: usize = 4 << 20;

/// Takes one shard's part. The table must stay as it is until the real merge, which then cannot fail.
/// Blocks.
pub(crate) fn rehearse(
    layout: &Layout,
    staging: &Staging,
    decision: Decision,
    memory_bytes: usize,
) -> Result<()> {
    let (mut overlay, mut done) = (Cache::default(), 0);
    loop {
        let batches = staging.batches(decision.transaction, done, READ_BYTES)?;
        if batches.is_empty() {
            return Ok(());
        }
        done += batches.len();
        for (batch, _) in batches {
            let (mut writes, form) = sequencer::decode(layout, &batch)?;
            while !writes.is_empty() {
                let mut prior = Prior {
                    overlay: |key: &[u8], hash| overlay.get(key, hash),
                    applied: layout.keys(batch.header.bucket)?.read(),
                };
                let moment = Moment {
                    written_ms: decision.at_ms.max(layout.earliest_ms()),
                    ..layout.moment(decision.at_ms)
                };
                let merged = layout.merger.merge(&writes, &form, moment, &mut prior, MERGE_STEP_BYTES)?;
                drop(prior);
                overlay.apply(&merged.updates);
                writes = writes.slice(merged.writes, writes.len() - merged.writes);
                if overlay.size_bytes > memory_bytes {
                    return Err(Error::invalid(format!(
                        "one write to {} changes more rows than the key cache holds; raise key-cache, or send the rows through a producer or a pipe, which are not all-or-nothing",
                        layout.table.name
                    )));
                }
            }
        }
    }
}

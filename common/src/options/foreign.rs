//! Tells the user's own metadata from options of Paimon, Fluss and Kafka that Lough does not honour.

use super::DECLARATIONS;
use crate::{Error, Result};

/// Keys that are an option themselves, or begin one when a `.` or `-` follows.
const FAMILIES: &str = "aggregation alter-column async-file-write auto-create batch-scan-mode blob branch \
    bucket cache-page-size chain-table changelog client clustering commit compaction \
    connector consumer continuous cross-partition-upsert data-evolution data-file deduplicate delete \
    deletion-vector deletion-vectors disable-explicit-type-casting dynamic-bucket dynamic-partition-overwrite \
    end-input fields file file-index first-row force-lookup format-table full-compaction full-text-index \
    global-index ignore-delete ignore-update-before incremental index-file key-value local-kv-db \
    local-merge-buffer-size local-sort lookup lough manifest materialized-table \
    metadata.iceberg metadata.stats-mode metadata.stats-dense-store metastore num-levels num-sorted-run orc \
    overwrite-upgrade page-size paimon parquet partial-update partition path pk postpone primary-key \
    query-auth read record-level row-tracking rowkind scalar-index scan segment sequence sink \
    snapshot sort source.split spill-compression stream-scan-mode streaming table tag target-file tombstone variant \
    vector visibility-callback write zorder";

/// Paimon options that change what a table means, and so are worth catching when misspelt.
const OFTEN_TYPED: &[&str] = &["consumer-id"];

/// Refuses a key that the user probably expects to have an effect.
pub(super) fn check_custom_key(key: &str) -> Result<()> {
    let folded = key.trim().to_lowercase().replace('_', "-");
    let honoured = DECLARATIONS.iter().flat_map(|declared| [&[declared.key], declared.aliases].concat());
    let near =
        |real: &&str| *real != key && strsim::damerau_levenshtein(&folded, real) <= 1 + real.len() / 12;
    if key.len() > 256 {
        return Err(Error::invalid("an option's key may take at most 256 bytes"));
    }
    if let Some(meant) = honoured.chain(OFTEN_TYPED.iter().copied()).find(near) {
        return Err(Error::invalid(format!("there is no option '{key}'; did you mean '{meant}'?")));
    }
    let in_family = |family: &str| {
        folded.strip_prefix(family).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '-']))
    };
    if folded == "type" || FAMILIES.split(' ').any(in_family) {
        return Err(Error::invalid(format!(
            "Lough does not support the option '{key}'; remove it, or give it a prefix if it is your own metadata"
        )));
    }
    Ok(())
}

//! Which options a table may have, and which it may change.

use super::{DECLARATIONS, MergeEngine, TableOptions, columns, file_indexes, foreign};
use crate::{Error, Result, Table};

const TIERED: &str = "table.datalake.enabled";

/// Options that give stored rows their meaning or their place.
const FIXED: &[&str] = &[
    "bucket-key",
    "merge-engine",
    "sequence.field",
    "sequence.field.sort-order",
    "aggregation.remove-record-on-delete",
    "partial-update.remove-record-on-delete",
    "partial-update.remove-record-on-sequence-group",
    TIERED,
    "deletion-vectors.enabled",
    "num-sorted-run.compaction-trigger",
];

/// The beginnings of the options that need a primary key.
const OF_KEYS: &[&str] = &[
    "merge-engine",
    "sequence.",
    "ignore-",
    "fields.",
    "partial-update.",
    "aggregation.",
    "changelog-producer.",
    "deletion-vectors.",
    "num-sorted-run.",
];

/// The beginnings of the options that need a lake.
const OF_LAKES: &[&str] = &[
    "table.datalake.format",
    "table.datalake.freshness",
    "table.datalake.max-backlog",
    "file.format",
    "file.compression",
    "target-file-size",
    "num-sorted-run.",
    "compaction.",
    "dynamic-bucket.",
    "partition.",
    "snapshot.",
    "deletion-vectors.",
    "file-index.",
];

/// The beginnings of the options that only a topic takes.
const OF_TOPICS: &[&str] = &[
    "cleanup.policy",
    "compression.type",
    "delete.retention.ms",
    "file.delete.",
    "max.compaction.",
    "message.timestamp.",
    "min.cleanable.",
    "min.compaction.",
    "retention.ms",
    "segment.ms",
];

impl TableOptions {
    /// Sets an option of a table that exists, or with `None` returns it to its default.
    pub(crate) fn set(&mut self, key: &str, value: Option<&String>, is_topic: bool) -> Result<()> {
        let declared = DECLARATIONS.iter().find(|declared| declared.aliases.contains(&key));
        let key = declared.map_or(key, |declared| declared.key);
        match key {
            _ if self.given.get(key) == value => foreign_unless_known(key),
            "bucket" => {
                Err(Error::invalid("'bucket' cannot be set on a table that exists; use CALL sys.rescale"))
            }
            TIERED if is_topic && !self.datalake_enabled => self.put(key, value.cloned()),
            TIERED if is_topic => Err(Error::invalid(format!(
                "'{key}' cannot be turned off, since the lake may have a record's only copy"
            ))),
            _ if FIXED.contains(&key) => {
                Err(Error::invalid(format!("'{key}' cannot change; create a new table, and copy the rows")))
            }
            _ => self.put(key, value.cloned()),
        }
    }

    pub(crate) fn default_to_untiered(&mut self) -> Result<()> {
        if self.given.contains_key(TIERED) { Ok(()) } else { self.put(TIERED, Some("false".into())) }
    }

    pub(crate) fn set_bucket_count(&mut self, count: u32) -> Result<()> {
        self.put("bucket", Some(count.to_string()))
    }

    fn put(&mut self, key: &str, value: Option<String>) -> Result<()> {
        let mut given = self.given.clone();
        given.remove(key);
        given.extend(value.map(|value| (key.to_owned(), value)));
        *self = Self::parse(given)?;
        Ok(())
    }
}

pub(super) fn is_known(key: &str) -> bool {
    DECLARATIONS.iter().any(|declared| declared.key == key)
        || columns::parts(key).is_some()
        || file_indexes::column(key).is_some()
}

fn foreign_unless_known(key: &str) -> Result<()> {
    if is_known(key) { Ok(()) } else { foreign::check_custom_key(key) }
}

/// Refuses options that would be ignored on this table.
pub(crate) fn check(table: &Table) -> Result<()> {
    let options = &table.options;
    options.given.keys().try_for_each(|key| foreign_unless_known(key))?;
    let refuse = |applies: bool, beginnings: &[&str], what: &str| {
        let mut known = options.given.keys().filter(|key| applies && is_known(key));
        match known.find(|key| beginnings.iter().any(|beginning| key.starts_with(beginning))) {
            Some(key) => Err(Error::invalid(format!("'{key}' has no effect on {what}; remove it"))),
            None => Ok(()),
        }
    };
    let (keyed, tiered, engine) = (table.is_keyed(), options.datalake_enabled, options.merge_engine);
    refuse(!table.is_topic(), OF_TOPICS, "a table that is not a topic of raw records")?;
    refuse(table.is_topic(), &["table.log."], "a topic, which has 'retention.ms' and 'compression.type'")?;
    if let Some((key, _)) = options.custom().find(|_| table.is_topic()) {
        return Err(Error::invalid(format!("Lough does not support the topic config '{key}'; remove it")));
    }
    refuse(keyed, &["compaction.min.file-num"], "a table with a primary key")?;
    refuse(!keyed, OF_KEYS, "a table without a primary key")?;
    refuse(!keyed && options.changelog_files, &["changelog-producer"], "a table without a primary key")?;
    refuse(!tiered, OF_LAKES, "a table that is not tiered")?;
    refuse(!tiered && options.changelog_files, &["changelog-producer"], "a table that is not tiered")?;
    refuse(
        keyed && !tiered,
        &["table.log.ttl", "retention.bytes"],
        "a primary-key table that is not tiered, whose log is the only copy of its rows",
    )?;
    refuse(
        !table.has_dynamic_buckets(),
        &["dynamic-bucket."],
        "a table that sets 'bucket' or 'bucket-key', or has no primary key",
    )?;
    refuse(table.partition_key.is_empty(), &["partition."], "a table that is not partitioned")?;
    refuse(options.sequence_field.is_empty(), &["sequence.field."], "a table without 'sequence.field'")?;
    refuse(!table.keeps_hidden_state(), &["tombstone."], "a table whose deletes leave nothing to remember")?;
    refuse(
        options.owning_sequences.is_empty(),
        &["partial-update.revive-removed-record"],
        "a table without 'partial-update.remove-record-on-sequence-group'",
    )?;
    let other = format!("the merge engine {engine}");
    refuse(engine != MergeEngine::PartialUpdate, &["partial-update."], &other)?;
    refuse(engine != MergeEngine::Aggregation, &["aggregation."], &other)?;
    refuse(!engine.folds(), &["fields."], &other)?;
    if options.max_buckets.is_some_and(|most| most < options.initial_buckets) {
        return Err(Error::invalid("'dynamic-bucket.initial-buckets' is above 'dynamic-bucket.max-buckets'"));
    }
    if options.given.contains_key("snapshot.num-retained.min")
        && options.max_snapshots < options.min_snapshots
    {
        return Err(Error::invalid("'snapshot.num-retained.min' is above 'snapshot.num-retained.max'"));
    }
    file_indexes::check(table)
}

//! Table options. Each is declared once, below; validation and the reference page come from there.

pub(crate) mod columns;
mod file_indexes;
mod foreign;
mod rules;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

pub use columns::COLUMN_DECLARATIONS;
pub use file_indexes::{BloomOptions, INDEX_DECLARATIONS};
pub(crate) use rules::check;
use serde::{Deserialize, Serialize};
pub(crate) use values::parse_bool;
pub use values::{Cleanup, MergeEngine, parse_duration, parse_names, parse_size};

use crate::batch::Compression;
use crate::kafka::Codec;
use crate::{Error, Result, limits};

/// The buckets of a table that has a primary key or a bucket key and does not set `bucket`.
pub const DEFAULT_HASHED_BUCKETS: u32 = 4;

/// One option, as the reference page shows it.
#[derive(Debug)]
pub struct Declaration {
    /// Its name.
    pub key: &'static str,
    /// Fluss's name for it, and those that Paimon once had.
    pub aliases: &'static [&'static str],
    /// Its value when not set.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
}

impl Declaration {
    const fn of_column(key: &'static str, default: &'static str, help: &'static str) -> Self {
        Self { key, aliases: &[], default, help }
    }
}

macro_rules! declare {
    ($($field:ident: $type:ty = $key:literal $(or $alias:literal)*, $default:literal, $parse:expr, $help:literal;)*) => {
        /// A table's options, parsed. Stored and sent as the text that the user gave.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
        pub struct TableOptions {
            $(#[doc = $help] pub $field: $type,)*
            given: BTreeMap<String, String>,
        }

        /// Every option of a whole table that Lough honours.
        pub const DECLARATIONS: &[Declaration] = &[$(Declaration {
            key: $key,
            aliases: &[$($alias),*],
            default: $default,
            help: $help,
        }),*];

        impl TableOptions {
            fn parse(given: BTreeMap<String, String>) -> Result<Self> {
                Ok(Self { $($field: value(&given, $key, $default, $parse)?,)* given })
            }
        }
    };
}

declare! {
    bucket: Option<u32> = "bucket" or "bucket.num", "-1", values::parse_buckets,
        "Buckets in the table, 1 to 16384. With `-1`, the log has 4 if rows are hashed and otherwise 1, and a primary-key table without `bucket-key` has dynamic buckets in the lake.";
    bucket_key: Vec<String> = "bucket-key" or "bucket.key", "", values::names,
        "Columns whose hash picks a row's bucket. A table with a primary key defaults to that key less its partition columns, and may name only a part of that.";
    target_bucket_rows: u64 = "dynamic-bucket.target-row-num", "2000000", values::count_between(1, u64::MAX),
        "Rows per lake bucket above which a partition gets more buckets.";
    initial_buckets: u32 = "dynamic-bucket.initial-buckets", "1", values::count_between(1, limits::BUCKETS),
        "Lake buckets that a partition starts with.";
    max_buckets: Option<u32> = "dynamic-bucket.max-buckets", "-1", values::parse_buckets,
        "Lake buckets that a partition never passes. `-1` is no limit of its own.";
    merge_engine: MergeEngine = "merge-engine", "deduplicate", MergeEngine::parse,
        "How writes to one key combine: `deduplicate`, `first-row`, `partial-update` or `aggregation`.";
    sequence_field: Vec<String> = "sequence.field", "", values::names,
        "Columns that put a key's writes in order. Without them, the order is that of arrival.";
    sequence_descending: bool = "sequence.field.sort-order", "ascending", values::either("ascending", "descending"),
        "With `descending`, the least value of `sequence.field` is the newest.";
    ignore_delete: bool = "ignore-delete" or "deduplicate.ignore-delete" or "first-row.ignore-delete" or "partial-update.ignore-delete",
        "false", parse_bool,
        "Whether written `-D` and `-U` rows are dropped.";
    ignore_update_before: bool = "ignore-update-before", "false", parse_bool,
        "Whether written `-U` rows are dropped.";
    partial_update_removes: bool = "partial-update.remove-record-on-delete", "false", parse_bool,
        "Whether any `-D` removes the whole row.";
    owning_sequences: Vec<String> = "partial-update.remove-record-on-sequence-group", "", values::names,
        "Sequence columns of the groups whose `-D` removes the whole row.";
    revives_removed: bool = "partial-update.revive-removed-record", "true", parse_bool,
        "Whether another group's update brings back a row that such a group has removed.";
    aggregation_removes: bool = "aggregation.remove-record-on-delete", "false", parse_bool,
        "Whether `-D` removes the whole row, and does not retract from it.";
    default_function: Option<String> = "fields.default-aggregate-function", "", values::optional_text,
        "The function of columns that have none of their own. Without one, that is `last_non_null_value`.";
    tombstone_retention: Duration = "tombstone.time-retained", "7d", parse_duration,
        "How long a key without a row remembers its sequence and its retractions.";
    changelog_files: bool = "changelog-producer", "none", values::parse_changelog_producer,
        "With `input`, `lookup` or `full-compaction`, the lake gets changelog files. All three give the log's own changes.";
    drops_equal_updates: bool = "changelog-producer.row-deduplicate", "false", parse_bool,
        "Whether writing a whole row again as it is logs nothing. Any other write that changes nothing never does.";
    partition_expiration: Option<Duration> = "partition.expiration-time", "", values::optional_duration,
        "Age at which a partition is dropped.";
    partition_check_interval: Duration = "partition.expiration-check-interval", "1h", parse_duration,
        "How often partitions are checked for that.";
    expire_by_update_time: bool = "partition.expiration-strategy", "values-time", values::either("values-time", "update-time"),
        "Whether a partition's age comes from its values, or with `update-time` from its last write.";
    partition_timestamp_pattern: Option<String> = "partition.timestamp-pattern", "", values::optional_text,
        "Builds a partition's time from its columns, as in `$day $hour:00:00`. Without it, the time is the first column.";
    partition_timestamp_formatter: Option<String> = "partition.timestamp-formatter", "", values::optional_text,
        "How that time is spelled, as in `yyyyMMdd`. Without it, `yyyy-MM-dd` or `yyyy-MM-dd HH:mm:ss`. It is in UTC.";
    consumer_expiration: Duration = "consumer.expiration-time", "7d", parse_duration,
        "How long an idle consumer group holds back retention.";
    log_ttl: Duration = "table.log.ttl", "7d", parse_duration,
        "How long rows stay in the log. They stay longer until they are tiered.";
    retention_bytes: Option<u64> = "retention.bytes", "-1", values::parse_optional_size,
        "Size of a bucket's log above which its oldest tiered segments go early. `-1` is no limit.";
    segment_bytes: u64 = "segment.bytes", "128mb", values::size_between(1 << 10, 1 << 30),
        "Size of a log segment, 1kb to 1gb. Retention removes whole segments.";
    local_segments: u32 = "table.log.tiered.local-segments", "2", values::count_between(1, u32::MAX),
        "A bucket's newest segments that stay on the node's disk when the warehouse is an object store.";
    dropped_retention: Duration = "table.dropped.time-retained", "1d", parse_duration,
        "How long the table can be restored after it was dropped.";
    compression: Compression = "table.log.arrow.compression.type", "lz4", values::parse_compression,
        "Codec for the log's column buffers: `lz4`, `zstd` or `none`.";
    datalake_enabled: bool = "table.datalake.enabled", "true", parse_bool,
        "Whether the table is tiered to the lake. Without it, a table with a primary key keeps its whole log.";
    datalake_format: () = "table.datalake.format", "paimon", values::only("paimon"),
        "The lake's table format.";
    freshness: Duration = "table.datalake.freshness", "30s", parse_duration,
        "How often new rows are tiered.";
    max_backlog_bytes: u64 = "table.datalake.max-backlog", "32gb", values::size_between(1 << 10, u64::MAX),
        "Untiered log at which the table's writers wait for tiering.";
    file_format: () = "file.format", "parquet", values::only("parquet"),
        "The format of the lake's data files.";
    file_compression: () = "file.compression", "zstd", values::only("zstd"),
        "The compression of the lake's data files.";
    target_file_bytes: u64 = "target-file-size", "128mb", values::size_between(1 << 10, 16 << 30),
        "Size at which a lake file is closed and the next begun.";
    compaction_trigger: u32 = "num-sorted-run.compaction-trigger", "5", values::count_between(2, 64),
        "Sorted runs in a bucket of a primary-key table at which it is compacted.";
    compaction_min_files: u32 = "compaction.min.file-num", "5", values::count_between(2, 1000),
        "Small files of a log table at which they are compacted.";
    snapshot_retention: Duration = "snapshot.time-retained", "1h", parse_duration,
        "How long a snapshot stays after the next one has replaced it.";
    min_snapshots: u64 = "snapshot.num-retained.min", "10", values::count_between(1, u64::MAX),
        "Snapshots that stay whatever their age.";
    max_snapshots: u64 = "snapshot.num-retained.max", "2147483647", values::count_between(1, u64::MAX),
        "Snapshots above which the oldest expire early.";
    deletion_vectors: bool = "deletion-vectors.enabled", "false", parse_bool,
        "Whether tiering marks the rows that it replaces, so that readers of the lake need not merge.";
    bloom_columns: Vec<String> = "file-index.bloom-filter.columns", "", values::names,
        "Columns that get a Bloom filter in each data file.";
    bitmap_columns: Vec<String> = "file-index.bitmap.columns", "", values::names,
        "Columns that get a bitmap of each value's rows in each data file.";
    embedded_index_bytes: u64 = "file-index.in-manifest-threshold", "500b", values::size_between(0, 64 << 10),
        "Size up to which a file's indexes are kept in its manifest entry.";
    cleanup: Cleanup = "cleanup.policy", "delete", Cleanup::parse,
        "Whether a topic's old segments go (`delete`), its records that a later one of their key has replaced (`compact`), or both.";
    topic_retention: Option<Duration> = "retention.ms", "604800000", values::parse_optional_millis,
        "How long a topic keeps a record after it was appended. `-1` is for ever.";
    segment_span: Duration = "segment.ms", "604800000", values::parse_millis,
        "Age at which a topic's segment takes no more records. The newest segment is never compacted.";
    dirty_millionths: u32 = "min.cleanable.dirty.ratio", "0.5", values::parse_millionths,
        "Share of a partition that is not compacted yet at which it is compacted.";
    min_compaction_lag: Duration = "min.compaction.lag.ms", "0", values::parse_millis,
        "How long a record is spared by compaction.";
    max_compaction_lag: Duration = "max.compaction.lag.ms", "9223372036854775807", values::parse_millis,
        "Age of a record at which its partition is compacted, whatever that share is.";
    delete_retention: Duration = "delete.retention.ms", "86400000", values::parse_millis,
        "How long a null value stays after compaction has first met it.";
    file_delay: Duration = "file.delete.delay.ms", "0", values::parse_millis,
        "How long a topic's segment stays on disk after retention or compaction has let go of it, unless the node restarts.";
    max_message_bytes: u64 = "max.message.bytes", "1048588", values::size_between(0, i32::MAX as u64),
        "Size of the largest batch that a Kafka producer may send, after compression. None may pass 48 MiB.";
    topic_codec: Option<Codec> = "compression.type", "producer", values::parse_codec,
        "A topic's codec: that of the `producer`, or `uncompressed`, `gzip`, `snappy`, `lz4` or `zstd`.";
    stamps_records: bool = "message.timestamp.type", "CreateTime", values::either("CreateTime", "LogAppendTime"),
        "Whether a record keeps its producer's time, or with `LogAppendTime` gets the node's.";
    max_record_age: Duration = "message.timestamp.before.max.ms", "9223372036854775807", values::parse_millis,
        "How far a record's time may be behind the node's.";
    max_record_lead: Duration = "message.timestamp.after.max.ms", "3600000", values::parse_millis,
        "How far it may be ahead.";
    min_insync_replicas: () = "min.insync.replicas", "1", values::only("1"),
        "Replicas that must have a write. A node is the only one.";
    unclean_elections: () = "unclean.leader.election.enable", "false", values::only("false"),
        "Whether a replica that lacks acknowledged writes may lead.";
    flush_messages: u64 = "flush.messages", "1", values::count_between(1, u64::MAX),
        "Records after which the log is synced at the latest. Every write is synced before it is acknowledged, which meets any value.";
    flush_interval: Duration = "flush.ms", "0", values::parse_millis,
        "The same as a time.";
}

impl TableOptions {
    /// The options as the user gave them, with other names turned into the declared ones.
    pub fn given(&self) -> &BTreeMap<String, String> {
        &self.given
    }

    /// The keys that mean nothing to Lough: the user's own metadata.
    pub fn custom(&self) -> impl Iterator<Item = (&String, &String)> {
        self.given.iter().filter(|(key, _)| !rules::is_known(key))
    }
}

impl TryFrom<BTreeMap<String, String>> for TableOptions {
    type Error = Error;

    fn try_from(mut given: BTreeMap<String, String>) -> Result<Self> {
        let aliases = DECLARATIONS.iter().flat_map(|it| it.aliases.iter().map(|&alias| (it.key, alias)));
        for (key, alias) in aliases {
            if let Some(value) = given.remove(alias)
                && given.insert(key.to_string(), value).is_some()
            {
                return Err(Error::invalid(format!("'{key}' and '{alias}' are one option; set only one")));
            }
        }
        Self::parse(given)
    }
}

impl From<TableOptions> for BTreeMap<String, String> {
    fn from(options: TableOptions) -> Self {
        options.given
    }
}

fn value<T>(
    given: &BTreeMap<String, String>,
    key: &str,
    default: &str,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<T> {
    let text = given.get(key).map_or(default, |text| text.trim());
    parse(text).map_err(|error| error.context(format_args!("option '{key}' = '{text}'")))
}

#[cfg(test)]
mod tests {
    use crate::{DataType, Field, Result, Table, TableDefinition, TableId, TableName};

    fn table(options: &[(&str, &str)]) -> Result<Table> {
        let mut definition = TableDefinition::new([Field::new("id", DataType::Int)]).primary_key(["id"]);
        for (key, value) in options {
            definition = definition.option(*key, value);
        }
        Table::new(TableId(1), TableName::new("db", "t"), definition, 0)
    }

    fn refusal(options: &[(&str, &str)]) -> String {
        table(options).unwrap_err().to_string()
    }

    #[test]
    fn takes_the_spellings_of_paimon_and_fluss() {
        let options = [("bucket.num", "8"), ("table.log.ttl", "3 min"), ("target-file-size", "64 MB")];
        let table = table(&options).unwrap();
        assert_eq!(table.bucket_count, 8);
        assert_eq!(table.options.log_ttl.as_secs(), 180);
        assert_eq!(table.options.target_file_bytes, 64 << 20);
    }

    #[test]
    fn keeps_the_users_own_keys() {
        let table = table(&[("owner", "sales"), ("job.url", "x"), ("budget", "3"), ("bucket", "2")]).unwrap();
        assert_eq!(table.options.custom().count(), 3);
    }

    #[test]
    fn refuses_what_it_would_ignore() {
        assert!(refusal(&[("deletion-vectors.bitmap64", "true")]).contains("does not support"));
        assert!(refusal(&[("fields.a.aggregate-function", "sum")]).contains("no effect on the merge engine"));
        assert!(refusal(&[("partition.expiration-time", "1d")]).contains("not partitioned"));
        assert!(
            refusal(&[("table.datalake.enabled", "false"), ("table.log.ttl", "1d")]).contains("only copy")
        );
    }

    #[test]
    fn names_the_option_that_a_near_miss_meant() {
        assert!(refusal(&[("buckets", "4")]).contains("did you mean 'bucket'"));
        assert!(refusal(&[("Bucket_Key", "id")]).contains("did you mean 'bucket-key'"));
        assert!(refusal(&[("table.datalake.freshnes", "1s")]).contains("'table.datalake.freshness'"));
    }
}

//! Table options. Each is declared once, below; validation and the reference page come from there.

mod foreign;
mod values;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
pub use values::{parse_duration, parse_size};

use crate::batch::Compression;
use crate::{Error, Result};

/// The buckets of a table that has a primary key or a bucket key and does not set `bucket`.
pub const DEFAULT_HASHED_BUCKETS: u32 = 4;

/// One option, as the reference page shows it.
#[derive(Debug)]
pub struct Declaration {
    /// Its name.
    pub key: &'static str,
    /// Fluss's name for it, where that differs.
    pub alias: Option<&'static str>,
    /// Its value when not set.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
}

macro_rules! declare {
    ($($field:ident: $type:ty = $key:literal $(or $alias:literal)?, $default:literal, $parse:expr, $help:literal;)*) => {
        /// A table's options, parsed. Stored and sent as the text that the user gave.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(try_from = "BTreeMap<String, String>", into = "BTreeMap<String, String>")]
        pub struct TableOptions {
            $(#[doc = $help] pub $field: $type,)*
            given: BTreeMap<String, String>,
        }

        /// Every option that Lough honours.
        pub const DECLARATIONS: &[Declaration] = &[$(Declaration {
            key: $key,
            alias: declare!(@alias $($alias)?),
            default: $default,
            help: $help,
        }),*];

        impl TableOptions {
            fn parse(given: BTreeMap<String, String>) -> Result<Self> {
                Ok(Self { $($field: value(&given, $key, $default, $parse)?,)* given })
            }
        }
    };
    (@alias) => { None };
    (@alias $alias:literal) => { Some($alias) };
}

declare! {
    bucket: Option<u32> = "bucket" or "bucket.num", "-1", values::parse_buckets,
        "Buckets in the table, 1 to 16384. With `-1`, a table with a primary key or a bucket key gets 4 and any other gets 1.";
    bucket_key: Vec<String> = "bucket-key" or "bucket.key", "", values::parse_names,
        "Columns whose hash picks a row's bucket. A table with a primary key defaults to that key, and may name only a part of it.";
    merge_engine: () = "merge-engine", "deduplicate", values::only("deduplicate"),
        "How writes to one key combine. `deduplicate` keeps the last row.";
    log_ttl: Duration = "table.log.ttl", "7d", parse_duration,
        "How long rows stay in the log. They stay longer until they are tiered.";
    retention_bytes: Option<u64> = "retention.bytes", "-1", values::parse_optional_size,
        "Size of a bucket's log above which its oldest tiered segments go early. `-1` is no limit.";
    segment_bytes: u64 = "segment.bytes", "128mb", values::size_between(1 << 10, 1 << 30),
        "Size of a log segment, 1kb to 1gb. Retention removes whole segments.";
    compression: Compression = "table.log.arrow.compression.type", "lz4", values::parse_compression,
        "Codec for the log's column buffers: `lz4`, `zstd` or `none`.";
    datalake_enabled: bool = "table.datalake.enabled", "true", values::parse_bool,
        "Whether the table is tiered to the lake. Without it, a table with a primary key keeps its whole log.";
    datalake_format: () = "table.datalake.format", "paimon", values::only("paimon"),
        "The lake's table format.";
    freshness: Duration = "table.datalake.freshness", "30s", parse_duration,
        "How often new rows are tiered.";
    max_backlog_bytes: u64 = "table.datalake.max-backlog", "32gb", values::size_between(1 << 10, u64::MAX),
        "Untiered log at which the table's writers wait for tiering.";
    file_format: () = "file.format", "parquet", values::only("parquet"),
        "The format of the lake's data files.";
    target_file_bytes: u64 = "target-file-size", "128mb", values::size_between(1 << 10, 16 << 30),
        "Size at which a lake file is closed and the next begun.";
    compaction_trigger: u32 = "num-sorted-run.compaction-trigger", "5", values::count_between(2, 64),
        "Sorted runs in a bucket of a primary-key table at which it is compacted.";
    compaction_min_files: u32 = "compaction.min.file-num", "5", values::count_between(2, 1000),
        "Small files of a log table at which they are compacted.";
}

impl TableOptions {
    /// The options as the user gave them, with Fluss's names turned into the declared ones.
    pub fn given(&self) -> &BTreeMap<String, String> {
        &self.given
    }

    /// The keys that mean nothing to Lough: the user's own metadata.
    pub fn custom(&self) -> impl Iterator<Item = (&String, &String)> {
        self.given.iter().filter(|(key, _)| DECLARATIONS.iter().all(|declared| declared.key != *key))
    }

    /// Refuses keys that would be ignored on this table. This runs once, when the table is created.
    pub(crate) fn check_for(&self, keyed: bool) -> Result<()> {
        self.custom().try_for_each(|(key, _)| foreign::check_custom_key(key))?;
        let refuse = |keys: &[&str], table: &str| match keys.iter().find(|key| self.given.contains_key(**key))
        {
            Some(key) => Err(Error::invalid(format!("'{key}' has no effect on {table}; remove it"))),
            None => Ok(()),
        };
        if keyed {
            refuse(&["compaction.min.file-num"], "a table with a primary key")?;
        } else {
            refuse(&["merge-engine", "num-sorted-run.compaction-trigger"], "a table without a primary key")?;
        }
        if !self.datalake_enabled {
            let lake = [
                "table.datalake.format",
                "table.datalake.freshness",
                "table.datalake.max-backlog",
                "file.format",
                "target-file-size",
                "num-sorted-run.compaction-trigger",
                "compaction.min.file-num",
            ];
            refuse(&lake, "a table that is not tiered")?;
            if keyed {
                let table = "a primary-key table that is not tiered, whose log is the only copy of its rows";
                refuse(&["table.log.ttl", "retention.bytes"], table)?;
            }
        }
        Ok(())
    }
}

impl TryFrom<BTreeMap<String, String>> for TableOptions {
    type Error = Error;

    fn try_from(mut given: BTreeMap<String, String>) -> Result<Self> {
        for Declaration { key, alias, .. } in DECLARATIONS {
            if let Some((alias, value)) = alias.and_then(|alias| given.remove_entry(alias))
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
        assert!(refusal(&[("changelog-producer", "input")]).contains("does not support"));
        assert!(refusal(&[("fields.a.aggregate-function", "sum")]).contains("does not support"));
        assert!(refusal(&[("merge-engine", "aggregation")]).contains("only 'deduplicate'"));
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

//! A table: what its creator asks for, and what the catalog then holds.

mod alter;
mod rescale;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::alter::{Alteration, Place};
pub use self::rescale::Rescale;
use crate::merge::Merger;
use crate::options::{self, TableOptions};
use crate::partition::PartitionClock;
use crate::{BucketId, DataType, Error, Field, Result, Schema, SchemaId, TableId, TableName, kafka, limits};

/// What `CREATE TABLE` says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableDefinition {
    /// The columns.
    pub fields: Vec<Field>,
    /// The names of the primary key's columns. None makes a log table.
    pub primary_key: Vec<String>,
    /// The names of the columns that divide the lake into partitions.
    pub partition_key: Vec<String>,
    /// The `WITH` clause.
    pub options: BTreeMap<String, String>,
    /// The user's description.
    pub comment: Option<String>,
}

impl TableDefinition {
    /// A log table with default options.
    pub fn new(fields: impl IntoIterator<Item = Field>) -> Self {
        Self { fields: fields.into_iter().collect(), ..Self::default() }
    }

    /// The same table with a primary key.
    pub fn primary_key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { primary_key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// The same table, in partitions by these columns.
    pub fn partitioned_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { partition_key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// The same table with one more option.
    pub fn option(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.options.insert(key.into(), value.to_string());
        self
    }
}

/// A table in the catalog.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    /// Tells this table from any other that has had its name.
    pub id: TableId,
    /// Its name.
    pub name: TableName,
    /// When it was created.
    pub created_ms: i64,
    /// Its columns and primary key.
    pub schema: Schema,
    /// Its options.
    pub options: TableOptions,
    /// The user's description.
    pub comment: Option<String>,
    /// How many buckets its log has.
    pub bucket_count: u32,
    /// Positions of the columns whose hash picks a row's bucket. With none, the producer picks.
    pub bucket_key: Vec<usize>,
    /// Positions of the columns that divide the lake into partitions. The log is not divided by them.
    pub partition_key: Vec<usize>,
    /// Each time that the log got more buckets, oldest first.
    pub rescales: Vec<Rescale>,
}

impl Table {
    /// Checks a definition and resolves what it leaves to defaults.
    pub fn new(id: TableId, name: TableName, definition: TableDefinition, created_ms: i64) -> Result<Self> {
        let schema = Schema::new(definition.fields.clone(), &definition.primary_key)?;
        Self::with_schema(id, name, definition, schema, created_ms)
    }

    /// One version of a table as its lake describes it, with the ids that the definition's fields have.
    pub fn from_lake(
        id: TableId,
        name: TableName,
        definition: TableDefinition,
        version: SchemaId,
        created_ms: i64,
    ) -> Result<Self> {
        let schema = Schema::numbered(version, definition.fields.clone(), &definition.primary_key)?;
        Self::with_schema(id, name, definition, schema, created_ms)
    }

    fn with_schema(
        id: TableId,
        name: TableName,
        definition: TableDefinition,
        schema: Schema,
        created_ms: i64,
    ) -> Result<Self> {
        name.check()?;
        let TableDefinition { primary_key, partition_key, options, comment, .. } = definition;
        let options = TableOptions::try_from(options)?;
        let is_hashed = !primary_key.is_empty() || !options.bucket_key.is_empty();
        let table = Self {
            id,
            name,
            created_ms,
            schema,
            comment,
            bucket_count: options.bucket.unwrap_or(if is_hashed {
                options::DEFAULT_HASHED_BUCKETS
            } else {
                1
            }),
            options,
            bucket_key: Vec::new(),
            partition_key: Vec::new(),
            rescales: Vec::new(),
        };
        table.resolved(&partition_key)
    }

    /// Finds the keys among the columns as they now are, and checks the whole table.
    fn resolved(mut self, partition_key: &[String]) -> Result<Self> {
        self.check_size()?;
        if self.is_topic() {
            self.options.default_to_untiered()?;
        }
        self.partition_key = self.schema.key_columns("partition key", partition_key)?;
        self.bucket_key = self.schema.key_columns("bucket key", &self.options.bucket_key)?;
        let lake_key = self.lake_key();
        let fault = match () {
            _ if self.is_topic() && !self.has_topic_form()? => {
                "the tables in the database kafka are topics, which have fixed columns; create and grow them with Kafka's tools"
            }
            _ if self.partition_key.len() == self.schema.fields().len() => {
                "a table needs a column that is not a partition column"
            }
            _ if self
                .partition_key
                .iter()
                .any(|&column| self.schema.fields()[column].data_type == DataType::Bytes) =>
            {
                "a partition column cannot be BYTES, which not all of Paimon's readers can open"
            }
            _ if self.is_keyed() && lake_key.is_empty() => {
                "the primary key needs a column that is not a partition column, or each partition would have one row"
            }
            _ if self.bucket_key.iter().any(|column| self.partition_key.contains(column)) => {
                "'bucket-key' cannot name a partition column"
            }
            _ if self.is_keyed() && !self.bucket_key.iter().all(|column| lake_key.contains(column)) => {
                "'bucket-key' may name only columns of the primary key"
            }
            _ if self.moves_between_partitions() && !self.has_dynamic_buckets() => {
                "with 'bucket' or 'bucket-key', the primary key has to include every partition column"
            }
            _ => "",
        };
        if !fault.is_empty() {
            return Err(Error::invalid(fault));
        }
        if self.bucket_key.is_empty() {
            self.bucket_key = lake_key;
        }
        options::check(&self)?;
        PartitionClock::new(&self)?;
        Merger::new(&self)?;
        Ok(self)
    }

    fn has_topic_form(&self) -> Result<bool> {
        let has_keys = self.is_keyed() || !self.partition_key.is_empty() || !self.bucket_key.is_empty();
        Ok(!has_keys && self.schema.fields() == Schema::new(kafka::fields(), &[])?.fields())
    }

    fn check_size(&self) -> Result<()> {
        let comments = self.schema.fields().iter().map(|field| &field.comment).chain([&self.comment]);
        let given = self.options.given();
        let texts = comments.flatten().chain(given.keys()).chain(given.values());
        if texts.map(String::len).sum::<usize>() > limits::METADATA_BYTES {
            return Err(Error::invalid("a table's options and comments may take at most 1 MiB"));
        }
        if postcard::experimental::serialized_size(self).map_err(Error::internal)? > limits::DEFINITION_BYTES
        {
            return Err(Error::invalid("a table's definition and its history may take at most 8 MiB"));
        }
        Ok(())
    }

    /// Positions of the primary key's columns that are not partition columns: a row's key within its partition.
    pub fn lake_key(&self) -> Vec<usize> {
        self.schema
            .primary_key()
            .iter()
            .copied()
            .filter(|column| !self.partition_key.contains(column))
            .collect()
    }

    /// Whether the lake's buckets grow with their rows, apart from the log's.
    pub fn has_dynamic_buckets(&self) -> bool {
        self.is_keyed() && self.options.bucket.is_none() && self.options.bucket_key.is_empty()
    }

    /// Whether a key's row can change its partition.
    pub fn moves_between_partitions(&self) -> bool {
        self.is_keyed() && self.partition_key.iter().any(|column| !self.schema.primary_key().contains(column))
    }

    /// Whether a key without a row can have state, which the log then holds beside its changes.
    pub fn keeps_hidden_state(&self) -> bool {
        self.options.merge_engine.folds() || !self.options.sequence_field.is_empty()
    }

    /// Whether a write of whole rows can fail because of the rows that are there, as by an overflow.
    pub fn merge_may_refuse(&self) -> bool {
        self.options.merge_engine.folds()
    }

    /// Whether it is a topic of raw records, which only Kafka's producers write.
    pub fn is_topic(&self) -> bool {
        self.name.is_topic()
    }

    /// How long its log keeps a batch. `None` is for ever.
    pub fn log_retention(&self) -> Option<Duration> {
        match self.is_topic() {
            true => self.options.topic_retention.filter(|_| self.options.cleanup.deletes),
            false => Some(self.options.log_ttl),
        }
    }

    /// The longest time that one segment spans. Rows outlive their retention by at most this.
    pub fn segment_span(&self) -> Duration {
        let share = self.log_retention().map_or(Duration::MAX, |retention| retention / 4);
        if !self.is_topic() {
            return share;
        }
        let lag = if self.options.cleanup.compacts { self.options.max_compaction_lag } else { Duration::MAX };
        share.max(Duration::from_secs(1)).min(lag).min(self.options.segment_span)
    }

    /// Whether it has a primary key.
    pub fn is_keyed(&self) -> bool {
        !self.schema.primary_key().is_empty()
    }

    /// Its buckets, in order.
    pub fn buckets(&self) -> impl Iterator<Item = BucketId> + use<> {
        (0..self.bucket_count).map(BucketId)
    }

    /// Refuses a bucket that the table does not have.
    pub fn check_bucket(&self, bucket: BucketId) -> Result<()> {
        if bucket.0 >= self.bucket_count {
            let last = self.bucket_count - 1;
            return Err(Error::invalid(format!("{} has buckets 0 to {last}, not {bucket}", self.name)));
        }
        Ok(())
    }
}

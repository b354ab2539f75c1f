//! A table: what its creator asks for, and what the catalog then holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::options::{self, TableOptions};
use crate::{BucketId, Error, Field, Result, Schema, TableId, TableName, check_name, limits};

/// What `CREATE TABLE` says.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableDefinition {
    /// The columns.
    pub fields: Vec<Field>,
    /// The names of the primary key's columns. None makes a log table.
    pub primary_key: Vec<String>,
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
}

impl Table {
    /// Checks a definition and resolves what it leaves to defaults.
    pub fn new(id: TableId, name: TableName, definition: TableDefinition, created_ms: i64) -> Result<Self> {
        check_name("table", &name.table)?;
        let TableDefinition { fields, primary_key, options, comment } = definition;
        let comments = fields.iter().map(|field| &field.comment).chain([&comment]).flatten();
        let texts = comments.chain(options.keys()).chain(options.values());
        if texts.map(String::len).sum::<usize>() > limits::METADATA_BYTES {
            return Err(Error::invalid("a table's options and comments may take at most 1 MiB"));
        }
        let schema = Schema::new(fields, &primary_key)?;
        let options = TableOptions::try_from(options)?;
        options.check_for(!primary_key.is_empty())?;

        let mut bucket_key = schema.key_columns("bucket key", &options.bucket_key)?;
        if bucket_key.is_empty() {
            bucket_key = schema.primary_key().to_vec();
        } else if !primary_key.is_empty() && !bucket_key.iter().all(|c| schema.primary_key().contains(c)) {
            return Err(Error::invalid("'bucket-key' may name only columns of the primary key"));
        }
        let default_count = if bucket_key.is_empty() { 1 } else { options::DEFAULT_HASHED_BUCKETS };
        let bucket_count = options.bucket.unwrap_or(default_count);
        Ok(Self { id, name, created_ms, schema, options, comment, bucket_count, bucket_key })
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

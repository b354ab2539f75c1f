//! A table at one version, with what every request needs worked out once.

use std::sync::{Arc, OnceLock};

use lough_common::batch::{Batch, BatchKind};
use lough_common::clock::now_ms;
use lough_common::merge::{Form, Merger, Moment};
use lough_common::partition::Dropped;
use lough_common::{BucketId, Error, Projection, Result, Table};

use super::Bucket;
use crate::keys::BucketKeys;

#[derive(Clone)]
pub(crate) struct Layout {
    pub table: Arc<Table>,
    pub buckets: Arc<[Arc<Bucket>]>,
    pub columns: Projection,
    pub write_columns: Projection,
    pub key_columns: Projection,
    /// What a row takes at least, once it has all the columns.
    pub least_row_bytes: usize,
    pub merger: Arc<Merger>,
    pub dropped: Arc<Dropped>,
    /// The time of the last drop of partitions, or zero.
    pub dropped_ms: i64,
    /// What a writer of each version sends, worked out when one is first met.
    versions: Arc<[OnceLock<Result<Projection>>]>,
}

impl Layout {
    pub(super) fn new(table: Arc<Table>, buckets: Arc<[Arc<Bucket>]>) -> Result<Self> {
        let schema = &table.schema;
        Ok(Self {
            buckets,
            columns: schema.all(),
            write_columns: schema.for_writes(),
            key_columns: schema.key(),
            least_row_bytes: schema.fields().iter().map(|field| field.data_type.least_bytes()).sum(),
            merger: Arc::new(Merger::new(&table)?),
            dropped: Arc::default(),
            dropped_ms: 0,
            versions: (0..=schema.id().0).map(|_| OnceLock::new()).collect(),
            table,
        })
    }

    pub fn bucket(&self, bucket: BucketId) -> Result<&Bucket> {
        self.table.check_bucket(bucket)?;
        Ok(&self.buckets[bucket.index()])
    }

    /// One bucket's key state. Fails on a table without a primary key.
    pub fn keys(&self, bucket: BucketId) -> Result<&BucketKeys> {
        let keys = self.bucket(bucket)?.keys.as_ref();
        keys.ok_or_else(|| Error::invalid(format!("{} has no primary key", self.table.name)))
    }

    pub fn all_keys(&self) -> impl Iterator<Item = &BucketKeys> {
        self.buckets.iter().flat_map(|bucket| &bucket.keys)
    }

    /// The least timestamp that a new batch may have, which is after every drop and rescale.
    pub fn earliest_ms(&self) -> i64 {
        self.table.rescales.last().map_or(0, |rescale| rescale.at_ms).max(self.dropped_ms) + 1
    }

    /// The present, or a later time if some batch has that. No writer may be at work.
    pub fn latest_ms(&self) -> i64 {
        self.buckets
            .iter()
            .map(|bucket| bucket.log.last_ms())
            .fold(now_ms().max(self.earliest_ms()), i64::max)
    }

    /// For reading key state at this time.
    pub fn moment(&self, now_ms: i64) -> Moment<'_> {
        Moment { now_ms, written_ms: now_ms, dropped: &self.dropped }
    }

    /// How a client's batch is to be merged. Fails unless it has columns of some version of the table.
    ///
    /// In a write of whole rows, a column that was added after that version is null, as it would be in Paimon.
    pub fn form_of(&self, batch: &Batch) -> Result<Form> {
        let (table, header) = (&*self.table, &batch.header);
        if table.is_topic() {
            return Err(Error::invalid(format!(
                "{} is a topic; write to it with a Kafka client",
                table.name
            )));
        }
        let misfit = || Error::invalid(format!("a batch does not have the columns of {}", table.name));
        let version = self.versions.get(header.schema.0 as usize).ok_or_else(misfit)?;
        let version = version.get_or_init(|| Ok(table.schema.version(header.schema)?.for_writes()));
        let version = version.as_ref().map_err(Clone::clone)?;
        match (header.kind, &batch.lacking(version).ok_or_else(misfit)?[..]) {
            (BatchKind::Arrow, []) => Ok(Form::Whole),
            (BatchKind::Overwrite, []) if table.is_keyed() => Ok(Form::Overwrite),
            (BatchKind::Partial, lacking) if table.is_keyed() => {
                let positions = version
                    .ids()
                    .iter()
                    .filter(|id| !lacking.contains(id))
                    .map(|&id| table.schema.position_of(id));
                let mut form = Form::naming(table, &Vec::from_iter(positions.clone().flatten()))?;
                if let Form::Partial { names_dropped, .. } = &mut form {
                    *names_dropped = positions.clone().any(|position| position.is_none());
                }
                Ok(form)
            }
            _ => Err(misfit()),
        }
    }
}

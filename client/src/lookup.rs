//! Rows by primary key.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use lough_common::batch::{Batch, Compression, Header};
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{Changes, Error, Result, RowKind, Table, conform};

use crate::conversation::expect_reply;
use crate::record::RecordBuilder;
use crate::{Client, Value};

/// The answer to a lookup.
#[derive(Clone, Debug)]
pub struct Found {
    /// For each key asked for, whether it has a row.
    pub present: Vec<bool>,
    /// The rows of the keys that have one, in the order asked.
    pub rows: RecordBatch,
}

impl Client {
    /// The row with this primary key, given in the key's order, as a batch of one row.
    pub async fn get(&self, table: &Table, key: &[Value<'_>]) -> Result<Option<RecordBatch>> {
        check_keyed(table)?;
        let fields = table.schema.primary_key().iter().map(|&column| table.schema.fields()[column].clone());
        let mut builder = RecordBuilder::new(fields.collect(), table.schema.key(), Vec::new());
        builder.push(RowKind::Insert, key)?;
        let found = self.lookup(table, builder.finish()?.rows()).await?;
        Ok((found.rows.num_rows() > 0).then_some(found.rows))
    }

    /// Looks up many keys at once. `keys` has the primary key's columns, by name. The answer
    /// reflects every write acknowledged before the call.
    pub async fn lookup(&self, table: &Table, keys: &RecordBatch) -> Result<Found> {
        check_keyed(table)?;
        let (key, all) = (table.schema.key(), table.schema.all());
        if keys.columns().iter().any(|column| column.logical_null_count() > 0) {
            return Err(Error::invalid("a key cannot be null; give each of its columns a value"));
        }
        let keys = conform(keys, key.arrow()).map_err(|error| error.context("the key does not fit"))?;
        let header = Header { schema: table.schema.id(), ..Header::default() };
        let batch = Batch::encode(header, &Changes::inserts(keys), &key, Compression::None)?;
        let (reply, _) =
            self.query(Frame { message: Request::Lookup { table: table.id }, batches: vec![batch] }).await?;
        let present = expect_reply!(reply.message, Reply::Found(present) => present)?;
        let parts = reply.batches.iter().map(|batch| batch.decode(&all)).collect::<Result<Vec<_>>>()?;
        Ok(Found { present, rows: concat_batches(all.arrow(), parts.iter().map(Changes::rows))? })
    }
}

fn check_keyed(table: &Table) -> Result<()> {
    if !table.is_keyed() {
        return Err(Error::invalid(format!(
            "{} has no primary key to look rows up by; query it with SQL",
            table.name
        )));
    }
    Ok(())
}

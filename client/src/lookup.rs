//! Rows by primary key.

use arrow::array::RecordBatch;
use arrow::compute::{SortColumn, concat_batches, lexsort_to_indices, take_record_batch};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lough_common::batch::{Batch, Compression, Header};
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{Changes, Error, ErrorKind, Result, RowKind, Table, conform};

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
        let found = self.lookup(table, &key_row(table, usize::MAX, key)?).await?;
        Ok((found.rows.num_rows() > 0).then_some(found.rows))
    }

    /// Looks up many keys at once. `keys` has the primary key's columns, by name. The answer
    /// reflects every write acknowledged before the call.
    pub async fn lookup(&self, table: &Table, keys: &RecordBatch) -> Result<Found> {
        let batches = vec![key_batch(table, usize::MAX, keys)?];
        let reply = self.ask_lookup(Frame { message: Request::Lookup { table: table.id }, batches }).await?;
        let (present, all) =
            (expect_reply!(reply.message, Reply::Found(present) => present)?, table.schema.all());
        let parts = reply.batches.iter().map(|batch| batch.decode(&all)).collect::<Result<Vec<_>>>()?;
        Ok(Found { present, rows: concat_batches(all.arrow(), parts.iter().map(Changes::rows))? })
    }

    /// The rows whose primary key begins with these values, sorted by key.
    pub async fn get_prefix(&self, table: &Table, prefix: &[Value<'_>]) -> Result<RecordBatch> {
        let prefix = key_row(table, prefix.len(), prefix)?;
        let parts: Vec<_> = self.lookup_prefix(table, &prefix).try_collect().await?;
        let rows = concat_batches(table.schema.all().arrow(), &parts)?;
        let key = table.schema.primary_key().iter();
        let key = key.map(|&column| SortColumn { values: rows.column(column).clone(), options: None });
        Ok(take_record_batch(&rows, &lexsort_to_indices(&key.collect::<Vec<_>>(), None)?)?)
    }

    /// The rows whose primary key begins with any row of `prefixes`, which has the key's first columns,
    /// by name. They come in no useful order, and reflect every write acknowledged before the first poll.
    pub fn lookup_prefix(
        &self,
        table: &Table,
        prefixes: &RecordBatch,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        self.by_prefix(table, prefixes, false)
    }

    /// Like [`Client::lookup_prefix`], but with all or none of each transaction, for which it may wait.
    /// Gives `None` if there are too many rows to fetch so.
    pub async fn lookup_at_once(&self, table: &Table, prefixes: &RecordBatch) -> Result<Option<RecordBatch>> {
        match self.by_prefix(table, prefixes, true).try_collect::<Vec<_>>().await {
            Err(error) if error.kind() == ErrorKind::OutOfRange => Ok(None),
            parts => Ok(Some(concat_batches(table.schema.all().arrow(), &parts?)?)),
        }
    }

    fn by_prefix(
        &self,
        table: &Table,
        prefixes: &RecordBatch,
        at_once: bool,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let (client, all, width) = (self.clone(), table.schema.all(), prefixes.num_columns());
        let message = Request::LookupPrefix { table: table.id, width, at_once };
        let prefixes = key_batch(table, width, prefixes);
        Box::pin(async_stream::try_stream! {
            let prefixes = prefixes?;
            let (mut reply, mut conversation) = client.query(Frame { message, batches: vec![prefixes] }).await?;
            while !matches!(reply.message, Reply::Done) {
                for batch in reply.batches {
                    yield batch.decode(&all)?.rows().clone();
                }
                reply = conversation.reply().await?;
            }
        })
    }
}

/// The positions of the primary key's first `width` columns, or of all if it has no more.
fn key_columns(table: &Table, width: usize) -> Result<&[usize]> {
    let (name, key) = (&table.name, table.schema.primary_key());
    match (key.len(), width) {
        (0, _) => {
            Err(Error::invalid(format!("{name} has no primary key to look rows up by; query it with SQL")))
        }
        (_, 0) => Err(Error::invalid("a lookup needs at least the first column of the primary key")),
        _ => Ok(&key[..width.min(key.len())]),
    }
}

fn key_row(table: &Table, width: usize, values: &[Value]) -> Result<RecordBatch> {
    let columns = key_columns(table, width)?;
    let mut builder = RecordBuilder::new(table, columns, table.schema.project(columns)?);
    builder.push(RowKind::Insert, values)?;
    Ok(builder.finish()?.rows().clone())
}

fn key_batch(table: &Table, width: usize, keys: &RecordBatch) -> Result<Batch> {
    let columns = table.schema.project(key_columns(table, width)?)?;
    if keys.columns().iter().any(|column| column.logical_null_count() > 0) {
        return Err(Error::invalid("a key cannot be null; give each of its columns a value"));
    }
    let keys = conform(keys, columns.arrow()).map_err(|error| error.context("the key does not fit"))?;
    let header = Header { schema: table.schema.id(), ..Header::default() };
    Batch::encode(header, &Changes::inserts(keys), &columns, Compression::None)
}

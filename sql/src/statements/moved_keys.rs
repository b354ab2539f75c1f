//! The keys that an `UPDATE` moves rows from and to.
//!
//! As in standard SQL, keys have to be distinct only once the whole statement is done, so
//! `SET id = id + 1` works. A row never replaces one that the statement does not move away.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::array_value_to_string;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use lough_client::{Client, Transaction};
use lough_common::{Changes, RowKind, Table};

use crate::failure::{Failure, Result};

const KEYS_PER_REQUEST: usize = 1024;
/// About what the map takes for each key, besides its bytes.
const ENTRY_BYTES: usize = 48;

#[derive(Clone, Copy, Default)]
struct Use {
    /// A selected row had this key.
    before: bool,
    /// A selected row gets it.
    after: bool,
}

pub struct MovedKeys<'a> {
    table: &'a Table,
    converter: RowConverter,
    keys: BTreeMap<Box<[u8]>, Use>,
    memory: MemoryReservation,
}

impl<'a> MovedKeys<'a> {
    pub fn new(table: &'a Table, pool: &Arc<dyn MemoryPool>) -> Result<Self> {
        let key = table.schema.key();
        let types = key.arrow().fields().iter().map(|field| SortField::new(field.data_type().clone()));
        let memory = MemoryConsumer::new("the keys that UPDATE changes").register(pool);
        Ok(Self { table, converter: RowConverter::new(types.collect())?, keys: BTreeMap::new(), memory })
    }

    /// Takes the key columns of some rows, before and after.
    pub fn note(&mut self, before: &[ArrayRef], after: &[ArrayRef]) -> Result<()> {
        if after.iter().any(|column| column.null_count() > 0) {
            return Err(Failure::invalid(format!("the primary key of {} cannot be null", self.table.name)));
        }
        let (old, new) = (self.converter.convert_columns(before)?, self.converter.convert_columns(after)?);
        self.memory.try_grow(old.iter().chain(&new).map(|key| key.data().len() + ENTRY_BYTES).sum())?;
        for (row, (old, new)) in old.iter().zip(&new).enumerate() {
            self.keys.entry(old.data().into()).or_default().before = true;
            if std::mem::replace(&mut self.keys.entry(new.data().into()).or_default().after, true) {
                return Err(self.clash(after, row));
            }
        }
        Ok(())
    }

    /// Checks that the new keys were free, and stages the deletion of those that no row has any more.
    /// The table's other writers must be held back.
    pub async fn settle(self, client: &Client, transaction: &mut Transaction) -> Result<()> {
        for keys in self.select(|key| !key.before).chunks(KEYS_PER_REQUEST) {
            let keys = self.decode(keys)?;
            if let Some(row) = client.lookup(self.table, &keys).await?.present.iter().position(|&taken| taken)
            {
                return Err(self.clash(keys.columns(), row));
            }
        }
        for keys in self.select(|key| !key.after).chunks(KEYS_PER_REQUEST) {
            transaction
                .overwrite(Changes::new(self.decode(keys)?, vec![RowKind::Delete; keys.len()])?)
                .await?;
        }
        Ok(())
    }

    fn select(&self, wanted: fn(&Use) -> bool) -> Vec<&[u8]> {
        self.keys.iter().filter(|(_, usage)| wanted(usage)).map(|(key, _)| &**key).collect()
    }

    fn decode(&self, keys: &[&[u8]]) -> Result<RecordBatch> {
        let parser = self.converter.parser();
        let columns = self.converter.convert_rows(keys.iter().map(|key| parser.parse(key)))?;
        Ok(RecordBatch::try_new(self.table.schema.key().arrow().clone(), columns)?)
    }

    fn clash(&self, keys: &[ArrayRef], row: usize) -> Failure {
        let values: Vec<_> =
            keys.iter().map(|column| array_value_to_string(column, row).unwrap_or_default()).collect();
        Failure::invalid(format!(
            "the UPDATE would give two rows of {} the primary key ({}); delete one of them first",
            self.table.name,
            values.join(", ")
        ))
    }
}

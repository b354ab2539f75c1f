//! Databases and tables.

use std::sync::Arc;

use arrow::array::RecordBatch;
use lough_common::TableId;
use lough_common::batch::{Batch, Compression, Header};
use lough_common::wire::{DroppedTable, Frame, Reply, Request};
use lough_common::{Alteration, Changes, Error, Offset, Result, Table, TableDefinition, TableName, conform};

use crate::Client;
use crate::conversation::expect_reply;

impl Client {
    /// Creates a database. Fails with `AlreadyExists` if there is one.
    pub async fn create_database(&self, name: &str) -> Result<()> {
        self.command(Request::CreateDatabase { name: name.into() }).await
    }

    /// Drops a database. It has to be empty, unless `cascade` says to drop its tables too.
    pub async fn drop_database(&self, name: &str, cascade: bool) -> Result<()> {
        self.command(Request::DropDatabase { name: name.into(), cascade }).await
    }

    /// The names of the databases, sorted.
    pub async fn databases(&self) -> Result<Vec<String>> {
        expect_reply!(self.read(Request::ListDatabases).await?, Reply::Databases(names) => names)
    }

    /// Creates a table. Fails with `AlreadyExists` if there is one.
    pub async fn create_table(&self, name: &TableName, definition: TableDefinition) -> Result<Arc<Table>> {
        self.change_table(Request::CreateTable { name: name.clone(), definition }).await
    }

    /// Makes all these changes or none, and returns the table as it then is. Producers and consumers
    /// of the table as it was go on working.
    pub async fn alter_table(&self, name: &TableName, alterations: Vec<Alteration>) -> Result<Arc<Table>> {
        self.change_table(Request::AlterTable { name: name.clone(), alterations }).await
    }

    /// Raises the number of a table's buckets. Producers and consumers follow by themselves, and each
    /// key's changes stay in order.
    pub async fn rescale(&self, name: &TableName, bucket_count: u32) -> Result<Arc<Table>> {
        self.change_table(Request::Rescale { name: name.clone(), bucket_count }).await
    }

    /// Drops partitions, all at once. `partitions` has the partition columns, by name. Their rows leave the
    /// table without a trace in its changelog, and a later write makes a partition anew.
    pub async fn drop_partitions(&self, table: &Table, partitions: &RecordBatch) -> Result<()> {
        self.drop_partitions_unless(table, partitions, None).await
    }

    /// Like [`Client::drop_partitions`], but spares those that have been written to since the log ended at `offsets`.
    pub async fn drop_idle_partitions(
        &self,
        table: &Table,
        partitions: &RecordBatch,
        offsets: &[Offset],
    ) -> Result<()> {
        self.drop_partitions_unless(table, partitions, Some(offsets.into())).await
    }

    async fn drop_partitions_unless(
        &self,
        table: &Table,
        partitions: &RecordBatch,
        unless_written_from: Option<Vec<Offset>>,
    ) -> Result<()> {
        let columns = table.schema.project(&table.partition_key)?.nullable();
        if partitions.num_columns() != columns.ids().len() {
            let names = table.schema.names(&table.partition_key).join(", ");
            return Err(Error::invalid(format!("give every partition column of {}: {names}", table.name)));
        }
        let partitions = Changes::inserts(conform(partitions, columns.arrow())?);
        let batch = Batch::encode(Header::default(), &partitions, &columns, Compression::Lz4)?;
        let request = Frame {
            message: Request::DropPartitions { table: table.id, unless_written_from },
            batches: vec![batch],
        };
        expect_reply!(self.converse().ask(request).await?.message, Reply::Done => ())
    }

    /// Drops a table, with its log and its lake.
    pub async fn drop_table(&self, name: &TableName) -> Result<()> {
        self.command(Request::DropTable { name: name.clone(), purge: false }).await
    }

    /// Drops a table so that it cannot be restored, which frees its space at once.
    pub async fn purge_table(&self, name: &TableName) -> Result<()> {
        self.command(Request::DropTable { name: name.clone(), purge: true }).await
    }

    /// The dropped tables that can be restored, oldest drop first.
    pub async fn dropped_tables(&self) -> Result<Vec<DroppedTable>> {
        expect_reply!(self.read(Request::ListDroppedTables).await?, Reply::DroppedTables(tables) => tables)
    }

    /// Brings a dropped table back under its name, with its rows and its log.
    ///
    /// Fails with `Conflict` until tiering has cleared the lake's folder after the last drop of that name.
    pub async fn restore_dropped(&self, table: TableId) -> Result<()> {
        self.command(Request::RestoreTable { table }).await
    }

    /// Gives up a dropped table before its time.
    pub async fn purge_dropped(&self, table: TableId) -> Result<()> {
        self.command(Request::PurgeTable { table }).await
    }

    /// The tables of a database, sorted by name.
    pub async fn tables(&self, database: &str) -> Result<Vec<Arc<Table>>> {
        expect_reply!(self.read(Request::ListTables { database: database.into() }).await?, Reply::Tables(tables) => tables)
    }

    /// One table. Fails with `NotFound` if there is none.
    pub async fn table(&self, name: &TableName) -> Result<Arc<Table>> {
        expect_reply!(self.read(Request::GetTable { name: name.clone() }).await?, Reply::Table(table) => table)
    }

    /// The newest version of a table. Fails with `NotFound` if it has been dropped, even if another has its name.
    pub async fn refresh(&self, table: &Table) -> Result<Arc<Table>> {
        let newest = Some(self.table(&table.name).await?).filter(|newest| newest.id == table.id);
        newest.ok_or_else(|| Error::not_found(format!("the table {} has been dropped", table.name)))
    }

    async fn change_table(&self, request: Request) -> Result<Arc<Table>> {
        expect_reply!(self.converse().ask(request).await?.message, Reply::Table(table) => table)
    }
}

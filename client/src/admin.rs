//! Databases and tables.

use std::sync::Arc;

use lough_common::wire::{Reply, Request};
use lough_common::{Field, Result, Table, TableDefinition, TableName};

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
        let reply = self.converse().ask(Request::CreateTable { name: name.clone(), definition }).await?;
        expect_reply!(reply.message, Reply::Table(table) => table)
    }

    /// Adds nullable columns after the last, and returns the table as it then is. Producers and
    /// consumers of the table as it was go on working, without the new columns.
    pub async fn add_columns(&self, name: &TableName, fields: Vec<Field>) -> Result<Arc<Table>> {
        let reply = self.converse().ask(Request::AddColumns { name: name.clone(), fields }).await?;
        expect_reply!(reply.message, Reply::Table(table) => table)
    }

    /// Drops a table, with its log and its lake.
    pub async fn drop_table(&self, name: &TableName) -> Result<()> {
        self.command(Request::DropTable { name: name.clone() }).await
    }

    /// The tables of a database, sorted by name.
    pub async fn tables(&self, database: &str) -> Result<Vec<Arc<Table>>> {
        expect_reply!(self.read(Request::ListTables { database: database.into() }).await?, Reply::Tables(tables) => tables)
    }

    /// One table. Fails with `NotFound` if there is none.
    pub async fn table(&self, name: &TableName) -> Result<Arc<Table>> {
        expect_reply!(self.read(Request::GetTable { name: name.clone() }).await?, Reply::Table(table) => table)
    }
}

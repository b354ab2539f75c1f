//! From the names in a statement to tables, and to their rows at one moment.

mod binlog;
mod changelog;
mod exec;
mod face;
mod keys;
mod listings;
mod lookup;
mod numbered;
mod predicate;
mod pruning;
mod scan;
mod sources;
mod system;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use datafusion::common::TableReference;
use lough_client::Client;
use lough_common::{Error, ErrorKind, Field, Table, TableName};
use lough_tiering::{TableRead, Warehouse};

use crate::failure::{Failure, Result};
use face::Face;
pub use face::Past;
pub use scan::allow_lookups;
pub use sources::Sources;

/// The columns of a table or of a system table.
#[derive(Default)]
pub struct Description {
    pub fields: Vec<Field>,
    pub primary_key: Vec<usize>,
    pub partition_key: Vec<usize>,
}

impl Description {
    fn of(schema: &Schema) -> Result<Self> {
        let fields = schema.fields().iter().map(|field| Field::from_arrow(field));
        Ok(Self { fields: fields.collect::<Result<_, _>>()?, ..Self::default() })
    }
}

/// The node's databases and tables, as one call sees them.
pub struct Catalog {
    pub client: Client,
    warehouse: Warehouse,
    /// Set by `USE`.
    current_database: Option<String>,
}

impl Catalog {
    pub fn new(client: Client, warehouse: Warehouse, current_database: Option<String>) -> Self {
        Self { client, warehouse, current_database }
    }

    pub async fn use_database(&mut self, database: &str) -> Result<()> {
        self.tables(Some(database)).await?;
        self.current_database = Some(database.into());
        Ok(())
    }

    /// The tables of a database, by default the current one.
    pub async fn tables(&self, database: Option<&str>) -> Result<Vec<Arc<Table>>> {
        let database = database.or(self.current_database.as_deref()).ok_or_else(|| {
            Failure::invalid(
                "no database is in use; write SHOW TABLES FROM a database that SHOW DATABASES lists",
            )
        })?;
        match self.client.tables(database).await {
            Ok(tables) => Ok(tables),
            Err(error) => Err(self.suggest_spelling(error, database, None).await),
        }
    }

    /// The full name of a table that may not exist.
    pub fn name(&self, reference: &TableReference) -> Result<TableName> {
        match self.name_and_face(reference)? {
            (name, Face::Union) => Ok(name),
            (name, _) => Err(Failure::invalid(format!("{reference} can only be read; name {name} itself"))),
        }
    }

    pub async fn table(&self, name: &TableName) -> Result<Arc<Table>> {
        match self.client.table(name).await {
            Ok(table) => Ok(table),
            Err(error) => Err(self.suggest_spelling(error, &name.database, Some(&name.table)).await),
        }
    }

    pub async fn describe(&self, reference: &TableReference) -> Result<Description> {
        if let Some(system) = self.system_table(reference).await? {
            return Description::of(&system.schema());
        }
        let (name, face) = self.name_and_face(reference)?;
        let table = self.table(&name).await?;
        Ok(match face {
            Face::Union | Face::Lake | Face::Past(_) => Description {
                fields: table.schema.fields().to_vec(),
                primary_key: table.schema.primary_key().to_vec(),
                partition_key: table.partition_key.clone(),
            },
            Face::Log(form) => Description { fields: form.fields(&table), ..Description::default() },
            Face::Listing(listing) => Description::of(&self.listing(listing, &table).await?.schema())?,
        })
    }

    /// The values of the partition columns in each partition that the lake or the log has.
    pub async fn partitions(&self, table: &Arc<Table>) -> Result<RecordBatch> {
        if table.partition_key.is_empty() {
            return Err(Failure::invalid(format!(
                "{} is not partitioned; only a table that is created with PARTITIONED BY has partitions",
                table.name
            )));
        }
        Ok(TableRead::union(&self.client, &self.warehouse, table).await?.partitions().await?)
    }

    fn name_and_face(&self, reference: &TableReference) -> Result<(TableName, Face)> {
        let database = reference.schema().or(self.current_database.as_deref()).ok_or_else(|| {
            Failure::invalid(format!(
                "the table `{}` needs its database; write DATABASE.TABLE, or USE the database first",
                reference.table()
            ))
        })?;
        let (table, face) = Face::split(reference.table())?;
        Ok((TableName::new(database, table), face))
    }

    /// If something was not found only for its letter case, says how to spell it.
    pub async fn suggest_spelling(&self, error: Error, database: &str, table: Option<&str>) -> Failure {
        if error.kind() == ErrorKind::NotFound
            && let Some(spelling) = self.other_spelling(database, table).await
        {
            let written = table.map_or(database.into(), |table| format!("{database}.{table}"));
            if spelling != written {
                return Error::not_found(format!(
                    "there is no {written}; names are case-sensitive, so write {spelling}"
                ))
                .into();
            }
        }
        error.into()
    }

    async fn other_spelling(&self, database: &str, table: Option<&str>) -> Option<String> {
        let databases = self.client.databases().await.ok()?;
        for database in databases.into_iter().filter(|name| name.eq_ignore_ascii_case(database)) {
            let Some(table) = table else { return Some(database) };
            let tables = self.client.tables(&database).await.ok()?;
            if let Some(found) = tables.iter().find(|found| found.name.table.eq_ignore_ascii_case(table)) {
                return Some(found.name.to_string());
            }
        }
        None
    }
}

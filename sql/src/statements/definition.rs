//! Creates and drops databases and tables.

use datafusion::common::TableReference;
use lough_common::{ErrorKind, TableDefinition};

use super::Call;
use crate::failure::Result;

impl Call {
    pub(super) async fn create_database(&self, name: &str, if_not_exists: bool) -> Result<String> {
        match self.catalog.client.create_database(name).await {
            Ok(()) => Ok(format!("database {name} created")),
            Err(error) if if_not_exists && error.kind() == ErrorKind::AlreadyExists => {
                Ok(format!("database {name} already exists"))
            }
            Err(error) => Err(error.into()),
        }
    }

    pub(super) async fn drop_database(&self, name: &str, if_exists: bool, cascade: bool) -> Result<String> {
        match self.catalog.client.drop_database(name, cascade).await {
            Ok(()) => Ok(format!("database {name} dropped")),
            Err(error) if if_exists && error.kind() == ErrorKind::NotFound => {
                Ok(format!("database {name} does not exist"))
            }
            Err(error) => Err(self.catalog.suggest_spelling(error, name, None).await),
        }
    }

    pub(super) async fn create_table(
        &self,
        name: &TableReference,
        definition: TableDefinition,
        if_not_exists: bool,
    ) -> Result<String> {
        let name = self.catalog.name(name)?;
        match self.catalog.client.create_table(&name, definition).await {
            Ok(_) => Ok(format!("table {name} created")),
            Err(error) if if_not_exists && error.kind() == ErrorKind::AlreadyExists => {
                Ok(format!("table {name} already exists"))
            }
            Err(error) => Err(self.catalog.suggest_spelling(error, &name.database, None).await),
        }
    }

    pub(super) async fn drop_table(
        &self,
        name: &TableReference,
        if_exists: bool,
        purge: bool,
    ) -> Result<String> {
        let name = self.catalog.name(name)?;
        let client = &self.catalog.client;
        match if purge { client.purge_table(&name).await } else { client.drop_table(&name).await } {
            Ok(()) => Ok(format!("table {name} dropped")),
            Err(error) if if_exists && error.kind() == ErrorKind::NotFound => {
                Ok(format!("table {name} does not exist"))
            }
            Err(error) => Err(self.catalog.suggest_spelling(error, &name.database, Some(&name.table)).await),
        }
    }
}

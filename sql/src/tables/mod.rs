//! From the names in a statement to tables, and to their rows at one moment.

mod changelog;
mod pruning;
mod scan;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::TableSource;
use lough_client::Client;
use lough_common::{Error, ErrorKind, Field, Offset, Table, TableId, TableName};
use lough_tiering::{TableRead, Warehouse};

use crate::failure::{Failure, Result};
use changelog::Changelog;
use scan::Scan;

/// Which rows of a table a name stands for. They are opened in this order, so that within a
/// statement the lake is never ahead of the union, and the changelog ends where the union does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Face {
    Lake,
    Union,
    Changelog,
}

/// The tables that a statement reads, each fixed at one moment.
///
/// A name that is not a table's keeps its error until the planner asks for it, which it never does
/// for the name of a common table expression.
#[derive(Default)]
pub struct Sources(HashMap<TableReference, Result<Arc<dyn TableSource>>>);

impl Sources {
    pub fn get(&self, name: &TableReference) -> Result<Arc<dyn TableSource>> {
        let unopened = || Err(Failure::invalid(format!("the table {name} cannot be read here")));
        self.0.get(name).cloned().unwrap_or_else(unopened)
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

    /// A table, and the columns that this name for it has before the table's own.
    pub async fn describe(&self, reference: &TableReference) -> Result<(Arc<Table>, Vec<Field>)> {
        let (name, face) = self.name_and_face(reference)?;
        let leading = if face == Face::Changelog { changelog::leading_fields().into() } else { Vec::new() };
        Ok((self.table(&name).await?, leading))
    }

    /// Opens each table once, however many times and in whatever spelling the statement names it.
    pub async fn open(&self, references: Vec<TableReference>) -> Sources {
        let mut sources = HashMap::new();
        let mut spellings = BTreeMap::<_, Vec<_>>::new();
        for reference in references {
            match self.name_and_face(&reference) {
                Ok(key) => spellings.entry(key).or_default().push(reference),
                Err(failure) => drop(sources.insert(reference, Err(failure))),
            }
        }
        let mut moments = HashMap::new();
        for ((name, face), references) in spellings {
            let source = self.open_face(&name, face, &mut moments).await;
            sources.extend(references.into_iter().map(|reference| (reference, source.clone())));
        }
        Sources(sources)
    }

    /// `moments` has where the log ends for each union that the statement has opened.
    async fn open_face(
        &self,
        name: &TableName,
        face: Face,
        moments: &mut HashMap<TableId, Vec<Offset>>,
    ) -> Result<Arc<dyn TableSource>> {
        let (client, table) = (&self.client, self.table(name).await?);
        let scan = match face {
            Face::Lake => Scan::new(TableRead::lake(client, &self.warehouse, &table).await?, table),
            Face::Union => {
                let read = TableRead::union(client, &self.warehouse, &table).await?;
                moments.insert(table.id, read.offsets().to_vec());
                Scan::new(read, table)
            }
            Face::Changelog => {
                let ends = match moments.remove(&table.id) {
                    Some(ends) => ends,
                    None => client.view(table.id).await?.end.offsets.clone(),
                };
                Scan::new(Changelog::new(client.clone(), table.clone(), ends), table)
            }
        };
        Ok(provider_as_source(Arc::new(scan)))
    }

    fn name_and_face(&self, reference: &TableReference) -> Result<(TableName, Face)> {
        let database = reference.schema().or(self.current_database.as_deref()).ok_or_else(|| {
            Failure::invalid(format!(
                "the table `{}` needs its database; write DATABASE.TABLE, or USE the database first",
                reference.table()
            ))
        })?;
        let (table, face) = match reference.table().split_once('$') {
            None => (reference.table(), Face::Union),
            Some((table, suffix)) if suffix.eq_ignore_ascii_case("lake") => (table, Face::Lake),
            Some((table, suffix)) if suffix.eq_ignore_ascii_case("changelog") => (table, Face::Changelog),
            Some((_, suffix)) => {
                return Err(Error::not_found(format!(
                    "there is no system table ${suffix}; there are $lake and $changelog"
                ))
                .into());
            }
        };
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

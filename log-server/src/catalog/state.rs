//! The catalog's rules, with no I/O and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lough_common::wire::{DroppedLake, LakeState, Reservation};
use lough_common::{Error, Field, Result, SnapshotId, Table, TableId, TableName, check_name};
use serde::{Deserialize, Serialize};

use crate::shard::TransactionId;

/// The name under which SQL has its procedures.
const SYSTEM_DATABASE: &str = "sys";

/// This is a stored format: add variants at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum CatalogCommand {
    CreateDatabase(String),
    DropDatabase {
        name: String,
        cascade: bool,
    },
    CreateTable(Arc<Table>),
    DropTable(TableName),
    ReserveSnapshot(TableId, Reservation),
    ConfirmSnapshot(TableId, SnapshotId),
    ForgetLake(TableId),
    /// The moment at which a transaction commits. Its staged rows are merged after this, by
    /// recovery if need be.
    Decide(TableId, TransactionId),
    /// A decided transaction is merged whole.
    Complete(TransactionId),
    AddColumns(TableName, Vec<Field>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CatalogTable {
    pub table: Arc<Table>,
    pub lake: LakeState,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    databases: BTreeMap<String, BTreeMap<String, TableId>>,
    tables: BTreeMap<TableId, CatalogTable>,
    dropped_lakes: Vec<DroppedLake>,
    /// For a name whose table was dropped in mid-commit, the first snapshot id that a paused
    /// worker of that table cannot write.
    first_snapshots: BTreeMap<TableName, SnapshotId>,
    decided: BTreeSet<TransactionId>,
}

impl Catalog {
    pub fn databases(&self) -> Vec<String> {
        self.databases.keys().cloned().collect()
    }

    pub fn tables_in(&self, database: &str) -> Result<Vec<Arc<Table>>> {
        self.database(database)?.values().map(|&id| Ok(self.get(id)?.table.clone())).collect()
    }

    pub fn tables(&self) -> impl Iterator<Item = &CatalogTable> {
        self.tables.values()
    }

    pub fn named(&self, name: &TableName) -> Result<&CatalogTable> {
        let tables = self.database(&name.database)?;
        let id = tables.get(&name.table).ok_or_else(|| {
            let hint =
                spelled_otherwise(tables.keys(), &name.table).unwrap_or_else(|| "create it first".into());
            Error::not_found(format!("there is no table {name}; {hint}"))
        })?;
        self.get(*id)
    }

    pub fn get(&self, id: TableId) -> Result<&CatalogTable> {
        self.tables.get(&id).ok_or_else(dropped)
    }

    pub fn dropped_lakes(&self) -> &[DroppedLake] {
        &self.dropped_lakes
    }

    pub fn decided(&self) -> &BTreeSet<TransactionId> {
        &self.decided
    }

    /// A refused command changes nothing.
    pub fn apply(&mut self, command: &CatalogCommand) -> Result<()> {
        match command {
            CatalogCommand::CreateDatabase(name) => self.create_database(name)?,
            CatalogCommand::DropDatabase { name, cascade } => self.drop_database(name, *cascade)?,
            CatalogCommand::CreateTable(table) => self.create_table(table)?,
            CatalogCommand::AddColumns(name, fields) => self.add_columns(name, fields)?,
            CatalogCommand::DropTable(name) => self.drop_table(self.named(name)?.table.id),
            CatalogCommand::ReserveSnapshot(table, reservation) => self.reserve(*table, reservation)?,
            CatalogCommand::ConfirmSnapshot(table, snapshot) => self.confirm(*table, *snapshot)?,
            CatalogCommand::ForgetLake(table) => self.dropped_lakes.retain(|lake| lake.table != *table),
            CatalogCommand::Decide(table, transaction) => {
                self.get(*table)?;
                self.decided.insert(*transaction);
            }
            CatalogCommand::Complete(transaction) => _ = self.decided.remove(transaction),
        }
        Ok(())
    }

    fn database(&self, name: &str) -> Result<&BTreeMap<String, TableId>> {
        self.databases.get(name).ok_or_else(|| {
            let hint =
                spelled_otherwise(self.databases.keys(), name).unwrap_or_else(|| "create it first".into());
            Error::not_found(format!("there is no database {name}; {hint}"))
        })
    }

    fn create_database(&mut self, name: &str) -> Result<()> {
        check_name("database", name)?;
        if name.eq_ignore_ascii_case(SYSTEM_DATABASE) {
            return Err(Error::invalid(format!("the database name {name} is reserved; choose another")));
        }
        check_free("database", self.databases.keys(), name)?;
        self.databases.insert(name.into(), BTreeMap::new());
        Ok(())
    }

    fn drop_database(&mut self, name: &str, cascade: bool) -> Result<()> {
        let tables: Vec<TableId> = self.database(name)?.values().copied().collect();
        if !tables.is_empty() && !cascade {
            return Err(Error::invalid(format!(
                "the database {name} has tables; drop them first, or use CASCADE"
            )));
        }
        tables.into_iter().for_each(|table| self.drop_table(table));
        self.databases.remove(name);
        Ok(())
    }

    fn create_table(&mut self, table: &Arc<Table>) -> Result<()> {
        let name = &table.name;
        check_free("table", self.database(&name.database)?.keys(), &name.table)
            .map_err(|error| error.context(format_args!("in {}", name.database)))?;
        self.databases.entry(name.database.clone()).or_default().insert(name.table.clone(), table.id);
        let next_snapshot = self.first_snapshots.get(name).copied().unwrap_or(SnapshotId(1));
        let lake = LakeState { committed: None, pending: None, next_snapshot };
        self.tables.insert(table.id, CatalogTable { table: table.clone(), lake });
        Ok(())
    }

    fn add_columns(&mut self, name: &TableName, fields: &[Field]) -> Result<()> {
        let table = &self.named(name)?.table;
        let table = Arc::new(Table { schema: table.schema.with_columns(fields)?, ..Table::clone(table) });
        self.tables.entry(table.id).and_modify(|entry| entry.table = table);
        Ok(())
    }

    fn drop_table(&mut self, id: TableId) {
        let Some(CatalogTable { table, lake }) = self.tables.remove(&id) else { return };
        let name = &table.name;
        self.databases.entry(name.database.clone()).or_default().remove(&name.table);
        if table.options.datalake_enabled {
            self.dropped_lakes.push(DroppedLake { table: id, name: name.clone() });
        }
        if lake.pending.is_some() {
            self.first_snapshots.insert(name.clone(), lake.next_snapshot);
        }
    }

    fn reserve(&mut self, id: TableId, reservation: &Reservation) -> Result<()> {
        let CatalogTable { table, lake } = self.tables.get_mut(&id).ok_or_else(dropped)?;
        let (snapshot, name) = (&reservation.snapshot, &table.name);
        if !table.options.datalake_enabled {
            return Err(Error::invalid(format!("{name} is not tiered")));
        }
        if self.dropped_lakes.iter().any(|dropped| dropped.name == *name) {
            return Err(Error::conflict(format!("the lake of an earlier {name} has not been removed yet")));
        }
        if lake.pending.is_some() || snapshot.id != lake.next_snapshot {
            return Err(Error::conflict(format!(
                "another worker has taken snapshot {} of {name}",
                snapshot.id
            )));
        }
        let mut committed = lake.committed.iter().flat_map(|committed| &committed.position.offsets);
        if !snapshot
            .position
            .offsets
            .iter()
            .all(|offset| committed.next().is_none_or(|before| before <= offset))
        {
            return Err(Error::conflict(format!(
                "snapshot {} would take the offsets of {name} back",
                snapshot.id
            )));
        }
        lake.pending = Some(reservation.clone());
        lake.next_snapshot.0 += 1;
        Ok(())
    }

    fn confirm(&mut self, id: TableId, snapshot: SnapshotId) -> Result<()> {
        let CatalogTable { table, lake } = self.tables.get_mut(&id).ok_or_else(dropped)?;
        if let Some(reservation) = lake.pending.take_if(|pending| pending.snapshot.id == snapshot) {
            lake.committed = Some(reservation.snapshot);
        }
        if lake.committed.as_ref().is_none_or(|committed| committed.id < snapshot) {
            return Err(Error::conflict(format!("snapshot {snapshot} of {} was never reserved", table.name)));
        }
        Ok(())
    }
}

fn dropped() -> Error {
    Error::not_found("the table has been dropped")
}

/// Names that differ only in letter case would share a folder on some file systems.
fn check_free<'a>(what: &str, mut names: impl Iterator<Item = &'a String>, name: &str) -> Result<()> {
    match names.find(|taken| taken.eq_ignore_ascii_case(name)) {
        Some(taken) if taken == name => {
            Err(Error::already_exists(format!("the {what} {name} already exists")))
        }
        Some(taken) => Err(Error::invalid(format!(
            "the {what} {taken} exists, and {name} differs from it only in letter case"
        ))),
        None => Ok(()),
    }
}

fn spelled_otherwise<'a>(mut names: impl Iterator<Item = &'a String>, name: &str) -> Option<String> {
    names.find(|taken| taken.eq_ignore_ascii_case(name)).map(|taken| format!("did you mean {taken}?"))
}

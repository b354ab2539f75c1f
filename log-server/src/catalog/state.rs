//! The catalog's rules, with no I/O and no clock.

use std::collections::BTreeMap;
use std::sync::Arc;

use lough_common::partition::PartitionDrop;
use lough_common::wire::{DroppedLake, DroppedTable, LakeState, LogPosition, Reservation};
use lough_common::{Alteration, Error, Result, SnapshotId, Table, TableId, TableName, check_name, kafka};
use serde::{Deserialize, Serialize};

use super::transactors::{Phase, Scope, Transactor, Transactors};
use crate::groups::{Bookmarks, GroupChange, Ledger, LedgerCommand};
use crate::shard::TransactionId;

/// The names under which SQL has its procedures and its system tables.
const SYSTEM_DATABASES: [&str; 2] = ["sys", "information_schema"];

/// This is a stored format: add variants at the end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum CatalogCommand {
    CreateDatabase(String),
    DropDatabase {
        name: String,
        cascade: bool,
        at_ms: i64,
    },
    CreateTable(Arc<Table>),
    /// With the time of the drop, if the table can be restored.
    DropTable(TableName, Option<i64>),
    ReserveSnapshot(TableId, Reservation),
    ConfirmSnapshot(TableId, SnapshotId),
    ForgetLake(DroppedLake),
    /// The moment at which a transaction commits. Its staged rows are merged after this, by
    /// recovery if need be, as of this time.
    Decide(TableId, TransactionId, i64),
    /// A decided transaction is merged whole.
    Complete(TransactionId),
    AlterTable(TableId, Vec<Alteration>),
    /// The new bucket count, where the log ends, and the time.
    Rescale(TableId, u32, LogPosition, i64),
    DropPartitions(TableId, PartitionDrop),
    /// Nothing is left of the rows that the drops up to this time made void.
    ForgetDrops(TableId, i64),
    Groups(LedgerCommand),
    /// A change to a Kafka group, and its time.
    ChangeGroup(String, GroupChange, i64),
    /// Widens a Kafka transaction, which if it is new gets this nonce and this time.
    Enlist(String, Scope, u64, i64),
    /// A transactional id's next state. If that decides a commit, its staged rows are decided as of these times.
    SetTransactor(String, Option<Transactor>, Vec<(TransactionId, i64)>),
    RestoreTable(TableId),
    PurgeTable(TableId),
    /// Raises a lake's earliest snapshot, and the time before which its unused files may go.
    Release(TableId, SnapshotId, i64),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct CatalogTable {
    pub table: Arc<Table>,
    pub lake: LakeState,
    /// Drops whose rows may still be somewhere, oldest first.
    pub drops: Vec<PartitionDrop>,
    /// The time of the last drop, or zero.
    pub dropped_ms: i64,
}

impl CatalogTable {
    /// The drops that the newest confirmed snapshot has not applied.
    pub fn unapplied_drops(&self) -> &[PartitionDrop] {
        let applied_ms = self.lake.committed.as_ref().map_or(0, |snapshot| snapshot.position.dropped_ms);
        &self.drops[self.drops.partition_point(|drop| drop.at_ms <= applied_ms)..]
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Catalog {
    databases: BTreeMap<String, BTreeMap<String, TableId>>,
    tables: BTreeMap<TableId, CatalogTable>,
    /// Tables that can be restored, and when each was dropped. They keep their log and their keys.
    restorable: BTreeMap<TableId, (CatalogTable, i64)>,
    dropped_lakes: Vec<DroppedLake>,
    /// For a name whose table was dropped in mid-commit or after an expiry, the first snapshot id that
    /// a paused worker of that table can neither write nor remove.
    first_snapshots: BTreeMap<TableName, SnapshotId>,
    decided: BTreeMap<TransactionId, i64>,
    pub groups: Ledger,
    pub bookmarks: Bookmarks,
    pub transactors: Transactors,
    /// Counts the tables that have been created, changed or dropped since the start.
    #[serde(skip)]
    pub tables_version: u64,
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

    /// The table that Kafka's clients know by this name: a topic of raw records, or `database.table`.
    pub fn topic(&self, name: &str) -> Option<TableId> {
        let find = |(database, table): (&str, &str)| self.databases.get(database)?.get(table).copied();
        let typed = name.split_once('.').filter(|(database, _)| *database != kafka::DATABASE);
        find((kafka::DATABASE, name)).or_else(|| find(typed?))
    }

    pub fn get(&self, id: TableId) -> Result<&CatalogTable> {
        self.tables.get(&id).ok_or_else(dropped)
    }

    /// A table whose rows are kept: one that exists, or that can be restored.
    pub fn kept(&self, id: TableId) -> Result<&CatalogTable> {
        self.tables.get(&id).or_else(|| Some(&self.restorable.get(&id)?.0)).ok_or_else(dropped)
    }

    pub fn restorable(&self) -> Vec<DroppedTable> {
        let describe = |(entry, dropped_ms): &(CatalogTable, i64)| DroppedTable {
            table: entry.table.clone(),
            dropped_ms: *dropped_ms,
        };
        let mut tables: Vec<_> = self.restorable.values().map(describe).collect();
        tables.sort_by_key(|it| it.dropped_ms);
        tables
    }

    pub fn dropped_lakes(&self) -> &[DroppedLake] {
        &self.dropped_lakes
    }

    pub fn decided(&self) -> &BTreeMap<TransactionId, i64> {
        &self.decided
    }

    /// A refused command changes nothing.
    pub fn apply(&mut self, command: &CatalogCommand) -> Result<()> {
        match command {
            CatalogCommand::CreateDatabase(name) => self.create_database(name)?,
            CatalogCommand::DropDatabase { name, cascade, at_ms } => {
                self.drop_database(name, *cascade, *at_ms)?
            }
            CatalogCommand::CreateTable(table) => self.create_table(table)?,
            CatalogCommand::AlterTable(table, changes) => {
                self.change(*table, |table| table.altered(changes))?
            }
            CatalogCommand::Rescale(table, count, position, at_ms) => {
                self.change(*table, |table| table.rescaled(*count, position.clone(), *at_ms))?;
            }
            CatalogCommand::DropPartitions(table, drop) => {
                let entry = self.get_mut(*table)?;
                entry.drops.push(drop.clone());
                entry.dropped_ms = drop.at_ms;
            }
            CatalogCommand::ForgetDrops(table, at_ms) => {
                self.get_mut(*table)?.drops.retain(|drop| drop.at_ms > *at_ms)
            }
            CatalogCommand::Groups(command) => {
                self.groups.apply(command, |table| self.tables.contains_key(&table))?
            }
            CatalogCommand::ChangeGroup(group, change, now_ms) => {
                self.bookmarks.apply(group, change, *now_ms, |table| self.tables.contains_key(&table))?
            }
            CatalogCommand::Enlist(id, scope, nonce, now_ms) => {
                self.transactors.get_mut(id).into_iter().for_each(|it| it.enlist(scope, *nonce, *now_ms))
            }
            CatalogCommand::SetTransactor(id, next, decisions) => {
                self.set_transactor(id, next.clone(), decisions)
            }
            CatalogCommand::DropTable(name, at_ms) => self.drop_table(self.named(name)?.table.id, *at_ms),
            CatalogCommand::RestoreTable(table) => self.restore_table(*table)?,
            CatalogCommand::PurgeTable(table) => {
                let (entry, _) = self.restorable.remove(table).ok_or_else(not_restorable)?;
                let holds_folder = self.dropped_lakes.iter().any(|lake| lake.table == *table);
                self.give_up_lake(&entry.table, holds_folder, false);
            }
            CatalogCommand::Release(table, earliest, orphans_before_ms) => {
                let lake = &mut self.get_mut(*table)?.lake;
                let newest = lake.committed.as_ref().map_or(lake.earliest, |newest| newest.id);
                lake.earliest = lake.earliest.max(newest.min(*earliest));
                lake.orphans_before_ms = lake.orphans_before_ms.max(*orphans_before_ms);
            }
            CatalogCommand::ReserveSnapshot(table, reservation) => self.reserve(*table, reservation)?,
            CatalogCommand::ConfirmSnapshot(table, snapshot) => self.confirm(*table, *snapshot)?,
            CatalogCommand::ForgetLake(done) => self.dropped_lakes.retain(|lake| lake != done),
            CatalogCommand::Decide(table, transaction, at_ms) => {
                self.get(*table)?;
                self.decided.insert(*transaction, *at_ms);
            }
            CatalogCommand::Complete(transaction) => _ = self.decided.remove(transaction),
        }
        Ok(())
    }

    fn set_transactor(&mut self, id: &str, next: Option<Transactor>, decisions: &[(TransactionId, i64)]) {
        if let Some(last) = self.transactors.remove(id) {
            last.scope.tables().into_iter().for_each(|table| _ = self.decided.remove(&last.staging(table)));
        }
        self.decided.extend(decisions.iter().copied());
        if let Some(Transactor { phase: Phase::Ending { commit, marker }, scope, .. }) = &next {
            scope.groups.iter().for_each(|group| self.bookmarks.settle(group, marker.producer, *commit));
        }
        self.transactors.extend(next.map(|next| (id.into(), next)));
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
        if SYSTEM_DATABASES.iter().any(|reserved| name.eq_ignore_ascii_case(reserved))
            || (name != kafka::DATABASE && name.eq_ignore_ascii_case(kafka::DATABASE))
        {
            return Err(Error::invalid(format!("the database name {name} is reserved; choose another")));
        }
        check_free("database", self.databases.keys(), name)?;
        self.databases.insert(name.into(), BTreeMap::new());
        Ok(())
    }

    fn drop_database(&mut self, name: &str, cascade: bool, at_ms: i64) -> Result<()> {
        let tables: Vec<TableId> = self.database(name)?.values().copied().collect();
        if !tables.is_empty() && !cascade {
            return Err(Error::invalid(format!(
                "the database {name} has tables; drop them first, or use CASCADE"
            )));
        }
        tables.into_iter().for_each(|table| self.drop_table(table, Some(at_ms)));
        self.databases.remove(name);
        Ok(())
    }

    fn create_table(&mut self, table: &Arc<Table>) -> Result<()> {
        self.take_name(table)?;
        let first = self.first_snapshots.get(&table.name).copied().unwrap_or(SnapshotId(1));
        let lake = LakeState {
            committed: None,
            pending: None,
            next_snapshot: first,
            earliest: first,
            orphans_before_ms: 0,
        };
        self.tables
            .insert(table.id, CatalogTable { table: table.clone(), lake, drops: Vec::new(), dropped_ms: 0 });
        Ok(())
    }

    fn restore_table(&mut self, id: TableId) -> Result<()> {
        let table = self.restorable.get(&id).ok_or_else(not_restorable)?.0.table.clone();
        self.check_folder_free(&table.name)?;
        self.take_name(&table)?;
        self.tables.extend(self.restorable.remove(&id).map(|(entry, _)| (id, entry)));
        Ok(())
    }

    fn check_folder_free(&self, name: &TableName) -> Result<()> {
        if self.dropped_lakes.iter().any(|dropped| dropped.holds_folder && dropped.name == *name) {
            return Err(Error::conflict(format!("the lake of an earlier {name} has not been removed yet")));
        }
        Ok(())
    }

    fn take_name(&mut self, table: &Table) -> Result<()> {
        let name = &table.name;
        if let Some(other) = self.topic(&name.topic()).and_then(|id| self.tables.get(&id))
            && other.table.name != *name
        {
            let what = if name.is_topic() { "table" } else { "topic" };
            return Err(Error::conflict(format!(
                "there is a {what} {}, and a name cannot be both a table's and a topic's",
                name.topic()
            )));
        }
        if name.is_topic() && !self.databases.contains_key(kafka::DATABASE) {
            self.create_database(kafka::DATABASE)?;
        }
        check_free("table", self.database(&name.database)?.keys(), &name.table)
            .map_err(|error| error.context(format_args!("in {}", name.database)))?;
        self.tables_version += 1;
        self.databases.entry(name.database.clone()).or_default().insert(name.table.clone(), table.id);
        Ok(())
    }

    fn get_mut(&mut self, id: TableId) -> Result<&mut CatalogTable> {
        self.tables.get_mut(&id).ok_or_else(dropped)
    }

    fn change(&mut self, id: TableId, next: impl FnOnce(&Table) -> Result<Table>) -> Result<()> {
        let entry = self.get_mut(id)?;
        entry.table = Arc::new(next(&entry.table)?);
        self.tables_version += 1;
        Ok(())
    }

    fn drop_table(&mut self, id: TableId, at_ms: Option<i64>) {
        let Some(entry) = self.tables.remove(&id) else { return };
        self.tables_version += 1;
        self.groups.forget(id);
        self.bookmarks.forget(id);
        let name = &entry.table.name;
        self.databases.entry(name.database.clone()).or_default().remove(&name.table);
        if entry.lake.pending.is_some() || entry.lake.earliest > SnapshotId(1) {
            let first = self.first_snapshots.entry(name.clone()).or_default();
            *first = entry.lake.next_snapshot.max(*first);
        }
        self.give_up_lake(&entry.table, true, at_ms.is_some());
        self.restorable.extend(at_ms.map(|at_ms| (id, (entry, at_ms))));
    }

    fn give_up_lake(&mut self, table: &Table, holds_folder: bool, is_restorable: bool) {
        self.dropped_lakes.retain(|lake| lake.table != table.id);
        if table.options.datalake_enabled {
            self.dropped_lakes.push(DroppedLake {
                table: table.id,
                name: table.name.clone(),
                holds_folder,
                is_restorable,
            });
        }
    }

    fn reserve(&mut self, id: TableId, reservation: &Reservation) -> Result<()> {
        let table = self.get(id)?.table.clone();
        let (snapshot, name) = (&reservation.snapshot, &table.name);
        if !table.options.datalake_enabled {
            return Err(Error::invalid(format!("{name} is not tiered")));
        }
        self.check_folder_free(name)?;
        let lake = &mut self.get_mut(id)?.lake;
        if reservation.begun_ms < lake.orphans_before_ms {
            return Err(Error::invalid(format!(
                "this commit to {name} began so long ago that its files may have been removed as orphans; check the worker's clock"
            )));
        }
        if lake.pending.is_some() || snapshot.id != lake.next_snapshot {
            return Err(Error::conflict(format!(
                "another worker has taken snapshot {} of {name}",
                snapshot.id
            )));
        }
        let goes_back = |before: &LogPosition| {
            let now = &snapshot.position;
            now.offsets.len() < before.offsets.len()
                || now.dropped_ms < before.dropped_ms
                || now.offsets.iter().zip(&before.offsets).any(|(now, before)| now < before)
        };
        if lake.committed.as_ref().is_some_and(|committed| goes_back(&committed.position)) {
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
        let CatalogTable { table, lake, .. } = self.get_mut(id)?;
        if let Some(reservation) = lake.pending.take_if(|pending| pending.snapshot.id == snapshot) {
            lake.committed = Some(reservation.snapshot);
        }
        if lake.committed.as_ref().is_none_or(|committed| committed.id < snapshot) {
            return Err(Error::conflict(format!("snapshot {snapshot} of {} was never reserved", table.name)));
        }
        Ok(())
    }
}

fn not_restorable() -> Error {
    Error::not_found("no such dropped table is kept")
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

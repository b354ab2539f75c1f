//! Whose a folder is. Tables of one name follow each other in it, and it may not be Lough's at all.

use futures::{StreamExt, TryStreamExt, stream};
use lough_common::{Error, Result, SchemaId, Table, TableId, TableName};
use object_store::path::Path;

use super::Folder;
use super::folder::{made_for, snapshot_id};
use super::schema::SchemaFile;
use super::snapshot::SnapshotFile;

const CONCURRENT_REMOVALS: usize = 8;

impl Folder {
    /// The table that the first schema file is marked for, if there is such a file and Lough wrote it.
    pub async fn owner(&self) -> Result<Option<TableId>> {
        Ok(self.read_schema(SchemaId(0)).await?.and_then(|schema| schema.owner()))
    }

    /// The table as its lake describes it.
    pub async fn table(&self, name: &TableName) -> Result<Table> {
        let location = self.warehouse.locate(self.root());
        let schema = self.newest_schema().await?;
        let schema = schema.ok_or_else(|| Error::not_found(format!("there is no table at {location}")))?;
        schema.into_table(name).map_err(|error| error.context(format_args!("the table at {location}")))
    }

    /// Makes the folder the table's by writing its schema file, unless it holds someone else's files.
    pub async fn claim(&self, table: &Table) -> Result<()> {
        let files = self.warehouse.list(self.root()).await?;
        let is_ours = files.iter().any(|file| made_for(file) == Some(table.id));
        if is_ours || self.clear_leftovers(&files).await? {
            self.warehouse
                .create(&self.marker(), SchemaFile::of_version(table, SchemaId(0))?.encode()?)
                .await?;
        }
        self.check_owner(table).await
    }

    /// Fails unless the folder is the table's.
    pub async fn check_owner(&self, table: &Table) -> Result<()> {
        if self.owner().await? == Some(table.id) {
            return Ok(());
        }
        Err(Error::conflict(format!(
            "{} was not made for this {}, so the table is not tiered and its rows stay in the log; \
             move that folder away",
            self.warehouse.locate(self.root()),
            table.name
        )))
    }

    /// Removes a dropped table's lake. From a folder that is not its own, only files named for it go.
    pub async fn remove(&self, table: TableId) -> Result<()> {
        // Listing before the owner is read keeps a successor's files off the list.
        let files = self.warehouse.list(self.root()).await?;
        let (named, others): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| made_for(file) == Some(table));
        let marker = self.marker();
        for file in others.iter().filter(|file| **file != marker) {
            self.remove_if_owned(file, table).await?;
        }
        let removals = stream::iter(named).map(|file| async move { self.warehouse.remove(&file).await });
        removals.buffer_unordered(CONCURRENT_REMOVALS).try_collect::<()>().await?;
        // The marker goes last, so that a removal that is cut short can be taken up again.
        self.remove_if_owned(&marker, table).await
    }

    /// A successor uses the same names for its schema, snapshots and hints, and another worker may
    /// have let it in since the last file went.
    async fn remove_if_owned(&self, file: &Path, table: TableId) -> Result<()> {
        if self.owner().await? == Some(table) {
            self.warehouse.remove(file).await?;
        }
        Ok(())
    }

    /// Whether the files are only what a dropped table's worker wrote too late. If so, its snapshots
    /// and hints are removed. Its other files are harmless, since nothing names them.
    async fn clear_leftovers(&self, files: &[Path]) -> Result<bool> {
        let leftovers: Vec<_> = files.iter().filter(|file| made_for(file).is_none()).collect();
        for &file in &leftovers {
            if ![self.earliest(), self.latest()].contains(file) && !self.is_dead_snapshot(file).await? {
                return Ok(false);
            }
        }
        for file in leftovers {
            self.warehouse.remove(file).await?;
        }
        Ok(true)
    }

    /// Whether this is a snapshot of Lough's whose manifests have been removed.
    async fn is_dead_snapshot(&self, file: &Path) -> Result<bool> {
        if snapshot_id(file).is_none() {
            return Ok(false);
        }
        let Some(content) = self.warehouse.find(file).await? else { return Ok(true) };
        let Ok(snapshot) = serde_json::from_slice::<SnapshotFile>(&content) else { return Ok(false) };
        let list = self.manifest(&snapshot.delta_manifest_list);
        Ok(made_for(&list).is_some() && self.warehouse.find(&list).await?.is_none())
    }

    fn marker(&self) -> Path {
        self.schema(SchemaId(0))
    }
}

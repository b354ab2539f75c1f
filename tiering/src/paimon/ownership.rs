//! Whose a folder is. Tables of one name follow each other in it, and it may not be Lough's at all.

use lough_common::{Error, Result, SchemaId, Table, TableId, TableName};
use object_store::path::Path;

use super::Folder;
use super::folder::{made_for, snapshot_id};
use super::schema::SchemaFile;
use super::snapshot::SnapshotFile;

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
             move away the files there that this node did not write",
            self.warehouse.locate(self.root()),
            table.name
        )))
    }

    /// Removes a dropped table's lake. From a folder that is not its own, only files named for it go.
    pub async fn remove(&self, table: TableId) -> Result<()> {
        // Listing before the owner is read keeps a successor's files off the list.
        let files = self.warehouse.list(self.root()).await?;
        self.vacate(table, &files).await?;
        self.warehouse.remove_all(files.into_iter().filter(|file| made_for(file) == Some(table))).await
    }

    /// Frees the folder of a dropped table that can be restored. Its other files can stay beside a
    /// successor's, and the catalog has its schemas.
    pub async fn shelve_all(&self, table: TableId) -> Result<()> {
        let files = self.warehouse.list(self.root()).await?;
        for id in files.iter().filter_map(snapshot_id) {
            self.shelve(table, id).await?;
        }
        self.vacate(table, &files).await
    }

    /// Removes the schemas, snapshots and hints among `files`, and no file that another program has put there.
    async fn vacate(&self, table: TableId, files: &[Path]) -> Result<()> {
        let (marker, folders) = (self.marker(), [self.snapshots(), self.schemas()]);
        let is_metadata =
            |file: &&Path| **file != marker && folders.iter().any(|folder| file.prefix_matches(folder));
        for file in files.iter().filter(is_metadata) {
            self.remove_if_owned(file, table).await?;
        }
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
    /// and hints are taken out of the way. Its other files are harmless, since they are named for it.
    async fn clear_leftovers(&self, files: &[Path]) -> Result<bool> {
        let (mut leftovers, mut restorable) = (Vec::new(), Vec::new());
        for file in files.iter().filter(|file| made_for(file).is_none()) {
            leftovers.push(file.clone());
            if [self.earliest(), self.latest()].contains(file) {
                continue;
            }
            let Some(id) = snapshot_id(file) else { return Ok(false) };
            let Some(content) = self.warehouse.find(file).await? else { continue };
            let Some(owner) = SnapshotFile::owner_of(&content) else { return Ok(false) };
            restorable.extend(files.iter().any(|file| made_for(file) == Some(owner)).then_some((owner, id)));
        }
        for (owner, id) in restorable {
            self.shelve(owner, id).await?;
        }
        self.warehouse.remove_all(leftovers).await.map(|()| true)
    }

    fn marker(&self) -> Path {
        self.schema(SchemaId(0))
    }
}

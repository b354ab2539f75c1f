//! The schema files after the first, one for each time that the table was altered or rescaled.

use std::collections::BTreeSet;

use lough_common::{Error, Result, SchemaId, Table};
use object_store::path::Path;

use super::Folder;
use super::schema::SchemaFile;

impl Folder {
    /// A schema file, if it is there.
    pub(super) async fn read_schema(&self, id: SchemaId) -> Result<Option<SchemaFile>> {
        let path = self.schema(id);
        let parse = |content: bytes::Bytes| {
            serde_json::from_slice(&content).map_err(|error| self.warehouse.damaged(&path, error))
        };
        self.warehouse.find(&path).await?.map(parse).transpose()
    }

    /// The last schema file of the table that has the first.
    pub(super) async fn newest_schema(&self) -> Result<Option<SchemaFile>> {
        let Some(first) = self.read_schema(SchemaId(0)).await? else { return Ok(None) };
        let id = |path: &Path| path.filename()?.strip_prefix("schema-")?.parse().ok().map(SchemaId);
        let ids: BTreeSet<_> = self.warehouse.list(&self.schemas()).await?.iter().filter_map(id).collect();
        for &id in ids.range(SchemaId(1)..).rev() {
            if let Some(newest) = self.read_schema(id).await?.filter(|it| it.owner() == first.owner()) {
                return Ok(Some(newest));
            }
        }
        Ok(Some(first))
    }

    /// Writes those of the table's later schemas that the folder lacks, oldest first.
    ///
    /// A file has the options that the table had when it was written. Two workers may so have
    /// different bytes for a version that is no longer the newest, and either will do.
    pub async fn publish_schemas(&self, table: &Table) -> Result<()> {
        let newest = table.schema.id().0;
        let mut published = newest;
        while published > 0
            && self.read_schema(SchemaId(published)).await?.is_none_or(|file| file.owner() != Some(table.id))
        {
            published -= 1;
        }
        if published < newest {
            self.check_owner(table).await?;
        }
        for id in (published + 1..=newest).map(SchemaId) {
            let path = self.schema(id);
            let written = self.warehouse.create(&path, SchemaFile::of_version(table, id)?.encode()?).await?;
            if !serde_json::from_slice(&written).is_ok_and(|file: SchemaFile| file.owner() == Some(table.id))
            {
                return Err(Error::conflict(format!(
                    "another program wrote {}; remove it",
                    self.warehouse.locate(&path)
                )));
            }
        }
        Ok(())
    }

    /// Undoes [`Folder::publish_schemas`] for a table that was dropped meanwhile.
    pub async fn retract_schemas(&self, table: &Table) -> Result<()> {
        for id in (1..=table.schema.id().0).map(SchemaId) {
            if self.read_schema(id).await?.is_some_and(|file| file.owner() == Some(table.id)) {
                self.warehouse.remove(&self.schema(id)).await?;
            }
        }
        Ok(())
    }
}

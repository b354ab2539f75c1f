//! The schema files after the first, one for each time that columns were added.

use lough_common::{Error, Result, SchemaId, Table};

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
        let Some(mut newest) = self.read_schema(SchemaId(0)).await? else { return Ok(None) };
        for id in 1.. {
            match self.read_schema(SchemaId(id)).await? {
                Some(next) if next.owner() == newest.owner() => newest = next,
                _ => break,
            }
        }
        Ok(Some(newest))
    }

    /// Writes those of the table's later schemas that the folder lacks, oldest first.
    pub async fn publish_schemas(&self, table: &Table) -> Result<()> {
        let newest = table.schema.id();
        if newest.0 == 0 || self.read_schema(newest).await?.is_some_and(|file| file.owner() == Some(table.id))
        {
            return Ok(());
        }
        self.check_owner(table).await?;
        for id in (1..=newest.0).map(SchemaId) {
            let (path, content) = (self.schema(id), SchemaFile::of_version(table, id)?.encode()?);
            if self.warehouse.create(&path, content.clone()).await? != content {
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

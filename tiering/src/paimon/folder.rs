//! Where each file of a table's lake is.

use std::sync::Arc;

use lough_common::{Error, Result, SchemaId, SnapshotId, Table, TableId, TableName};
use object_store::path::{Path, PathPart};
use uuid::Uuid;

use super::{DataFile, LakeBucket};
use crate::Warehouse;

/// The folder that a table's name leads to. Another table may hold it: see [`Folder::owner`].
#[derive(Clone, Debug)]
pub(crate) struct Folder {
    pub warehouse: Warehouse,
    root: Arc<Path>,
}

impl Folder {
    pub fn new(warehouse: &Warehouse, name: &TableName) -> Self {
        let root = Path::from_iter([format!("{}.db", name.database), name.table.clone()]);
        Self { warehouse: warehouse.clone(), root: Arc::new(root) }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn schemas(&self) -> Path {
        self.root().clone().join("schema")
    }

    pub fn schema(&self, id: SchemaId) -> Path {
        self.schemas().join(format!("schema-{id}"))
    }

    pub fn snapshots(&self) -> Path {
        self.root().clone().join("snapshot")
    }

    pub fn snapshot(&self, id: SnapshotId) -> Path {
        self.snapshots().join(format!("snapshot-{id}"))
    }

    /// Where snapshots wait that Paimon's readers are not to find: expired ones that a query still
    /// reads, and those of a dropped table that can be restored.
    pub fn shelf(&self) -> Path {
        self.root().clone().join("shelf")
    }

    pub fn shelved(&self, table: TableId, id: SnapshotId) -> Path {
        self.shelf().join(format!("snapshot-{id}-lough{table}"))
    }

    /// The hint at the oldest snapshot.
    pub fn earliest(&self) -> Path {
        self.snapshots().join("EARLIEST")
    }

    /// The hint at the newest snapshot.
    pub fn latest(&self) -> Path {
        self.snapshots().join("LATEST")
    }

    /// A manifest or a manifest list.
    pub fn manifest(&self, name: &str) -> Path {
        self.file("manifest", name)
    }

    /// A data file or a changelog file.
    pub fn data_file(&self, table: &Table, bucket: &LakeBucket, file: &DataFile) -> Result<Path> {
        let usual = match file.external_path {
            Some(_) => None,
            None => self.bucket(table, bucket)?,
        };
        Ok(usual.map_or_else(|| self.external_file(&file.name), |folder| folder.join(file.name.as_str())))
    }

    /// A data file, and then the file of its indexes if it has one.
    pub fn data_paths(&self, table: &Table, bucket: &LakeBucket, file: &DataFile) -> Result<Vec<Path>> {
        let path = self.data_file(table, bucket, file)?;
        let extras: Vec<_> = file.extra_files.iter().map(|name| beside(&path, name)).collect();
        Ok([vec![path], extras].concat())
    }

    /// The folder in which Paimon looks for a bucket's files, if its partition can have one.
    pub(super) fn bucket(&self, table: &Table, bucket: &LakeBucket) -> Result<Option<Path>> {
        let Some(folders) = bucket.partition.folders(table)? else { return Ok(None) };
        let mut path = self.root().clone();
        for folder in &folders {
            // Parsed, since the name is escaped already.
            path = path.join(PathPart::parse(folder).map_err(Error::internal)?);
        }
        Ok(Some(path.join(format!("bucket-{}", bucket.number))))
    }

    /// A file of a partition that can have no folder. Its manifest entry gives Paimon the whole path.
    pub(super) fn external_file(&self, name: &str) -> Path {
        self.file("external", name)
    }

    pub fn index_file(&self, name: &str) -> Path {
        self.file("index", name)
    }

    pub fn hidden_file(&self, name: &str) -> Path {
        self.file("hidden", name)
    }

    fn file(&self, folder: &str, name: &str) -> Path {
        self.root().clone().join(folder).join(name)
    }
}

/// A file name that is never used twice, and that says for which table and when its commit was begun.
pub(super) fn unique_name(prefix: &str, table: TableId, begun_ms: i64, extension: &str) -> String {
    let [_, _, _, _, _, _, random @ ..] = Uuid::new_v4().into_bytes();
    let id = uuid::Builder::from_unix_timestamp_millis(begun_ms as u64, &random).into_uuid();
    format!("{prefix}-{id}-lough{table}{extension}")
}

/// The time in a name that [`unique_name`] made.
pub(crate) fn begun_ms(path: &Path) -> Option<i64> {
    let (start, _) = path.filename()?.rsplit_once("-lough")?;
    let id = start.get(start.len().checked_sub(uuid::fmt::Hyphenated::LENGTH)?..)?;
    let (seconds, nanos) = Uuid::try_parse(id).ok()?.get_timestamp()?.to_unix();
    Some(seconds as i64 * 1000 + i64::from(nanos / 1_000_000))
}

/// The table in a name that [`unique_name`] made.
pub(crate) fn made_for(path: &Path) -> Option<TableId> {
    let (_, table) = path.filename()?.rsplit_once("-lough")?;
    table.split('.').next()?.parse().ok().map(TableId)
}

/// Another file in the same folder.
pub(crate) fn beside(path: &Path, name: &str) -> Path {
    path.parent().unwrap_or_default().join(name)
}

/// The id in a snapshot file's name.
pub(super) fn snapshot_id(path: &Path) -> Option<SnapshotId> {
    path.filename()?.strip_prefix("snapshot-")?.parse().ok().map(SnapshotId)
}

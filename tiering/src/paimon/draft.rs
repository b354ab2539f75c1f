//! The files of a commit that has not happened yet.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use lough_common::{BucketId, Result, Table};
use object_store::path::Path;
use parking_lot::Mutex;

use super::Folder;
use super::folder::unique_name;
use crate::Warehouse;

/// Names new files, and removes them again unless they are released to a snapshot.
pub(crate) struct Draft {
    pub folder: Folder,
    pub table: Arc<Table>,
    paths: Mutex<Vec<Path>>,
}

impl Draft {
    pub fn new(folder: &Folder, table: &Arc<Table>) -> Self {
        Self { folder: folder.clone(), table: table.clone(), paths: Mutex::default() }
    }

    /// The name of a new data file.
    pub fn name_data_file(&self, bucket: BucketId) -> String {
        let name = unique_name("data", self.table.id, ".parquet");
        self.adopt([self.folder.data_file(bucket, &name)]);
        name
    }

    /// Writes a manifest or a manifest list, and returns its name.
    pub(super) async fn write_metadata(&self, prefix: &str, content: Bytes) -> Result<String> {
        let name = unique_name(prefix, self.table.id, "");
        let path = self.folder.manifest(&name);
        self.adopt([path.clone()]);
        self.folder.warehouse.write(&path, content).await?;
        Ok(name)
    }

    /// Gives up the files, which then stay whatever happens.
    pub fn release(&self) -> Vec<Path> {
        take(&mut self.paths.lock())
    }

    /// Takes on files that no snapshot names.
    pub fn adopt(&self, paths: impl IntoIterator<Item = Path>) {
        self.paths.lock().extend(paths);
    }

    /// Removes the files now.
    pub async fn discard(&self) {
        remove_all(self.folder.warehouse.clone(), self.release()).await;
    }

    /// Removes those of `paths` that are the draft's.
    pub async fn discard_among(&self, paths: &HashSet<Path>) {
        let own = self.paths.lock().extract_if(.., |path| paths.contains(path)).collect();
        remove_all(self.folder.warehouse.clone(), own).await;
    }
}

/// Cleans up after work that was cancelled.
impl Drop for Draft {
    fn drop(&mut self) {
        let paths = self.release();
        if !paths.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(remove_all(self.folder.warehouse.clone(), paths));
        }
    }
}

/// A file that stays only takes space, so failure here does not fail the caller.
async fn remove_all(warehouse: Warehouse, paths: Vec<Path>) {
    for path in paths {
        if let Err(error) = warehouse.remove(&path).await {
            tracing::warn!(%error, "an uncommitted file is left in the lake");
        }
    }
}

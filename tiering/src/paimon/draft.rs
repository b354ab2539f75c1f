//! The files of a commit that has not happened yet.

use std::collections::HashSet;
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use lough_common::clock::now_ms;
use lough_common::{Result, Table};
use object_store::path::Path;
use parking_lot::Mutex;

use super::folder::{beside, unique_name};
use super::{DataFile, Folder, LakeBucket};
use crate::Warehouse;

/// Names new files, and removes them again unless they are released to a snapshot.
pub(crate) struct Draft {
    pub folder: Folder,
    pub table: Arc<Table>,
    /// It is in the name of each file.
    pub begun_ms: i64,
    paths: Mutex<HashSet<Path>>,
}

impl Draft {
    pub fn new(folder: &Folder, table: &Arc<Table>) -> Self {
        Self { folder: folder.clone(), table: table.clone(), begun_ms: now_ms(), paths: Mutex::default() }
    }

    /// A new data file or changelog file that has only its name and place so far, and its path.
    pub fn new_data_file(&self, prefix: &str, bucket: &LakeBucket) -> Result<(DataFile, Path)> {
        let name = unique_name(prefix, self.table.id, self.begun_ms, ".parquet");
        let (path, external_path) = match self.folder.bucket(&self.table, bucket)? {
            Some(folder) => (folder.join(name.as_str()), None),
            None => {
                let path = self.folder.external_file(&name);
                (path.clone(), Some(self.folder.warehouse.locate(&path)))
            }
        };
        self.adopt([path.clone()]);
        Ok((DataFile { name, external_path, ..DataFile::default() }, path))
    }

    /// Writes the file of a data file's indexes, and returns its name.
    pub async fn write_file_index(&self, data_file: &Path, content: Bytes) -> Result<String> {
        let name = unique_name("data", self.table.id, self.begun_ms, ".parquet.index");
        let path = beside(data_file, &name);
        self.adopt([path.clone()]);
        self.folder.warehouse.write(&path, content).await.map(|()| name)
    }

    /// The name and the path of a new file of any other kind, which `place` locates.
    pub fn new_file(&self, prefix: &str, place: fn(&Folder, &str) -> Path) -> (String, Path) {
        let name = unique_name(prefix, self.table.id, self.begun_ms, "");
        let path = place(&self.folder, &name);
        self.adopt([path.clone()]);
        (name, path)
    }

    /// Writes a manifest or a manifest list, and returns its name.
    pub(super) async fn write_metadata(&self, prefix: &str, content: Bytes) -> Result<String> {
        let (name, path) = self.new_file(prefix, Folder::manifest);
        self.folder.warehouse.write(&path, content).await?;
        Ok(name)
    }

    /// Gives up the files, which then stay whatever happens.
    pub fn release(&self) -> HashSet<Path> {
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
    pub async fn discard_among(&self, paths: Vec<Path>) {
        let own = paths.into_iter().filter(|path| self.paths.lock().remove(path)).collect();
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
async fn remove_all(warehouse: Warehouse, paths: HashSet<Path>) {
    if let Err(error) = warehouse.remove_all(paths).await {
        tracing::warn!(%error, "unused files are left in the lake until orphans are removed");
    }
}

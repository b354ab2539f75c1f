//! The files that snapshots name.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, stream};
use lough_common::{Result, SnapshotId, Table};
use object_store::path::Path;

use super::index_manifest::IndexManifest;
use super::{Folder, Manifest, SnapshotFile, replay};

const CONCURRENT_SNAPSHOTS: usize = 8;

/// Files by their names, which are unique. Paths are not compared, since a file system that ignores letter
/// case lists two partitions under one folder's spelling.
pub(crate) type Paths = HashMap<String, Path>;

pub(crate) fn by_name(paths: Vec<Path>) -> Paths {
    paths.into_iter().filter_map(|path| Some((path.filename()?.to_owned(), path))).collect()
}

impl Folder {
    /// Each snapshot with some of its files. Together, those are all the files that any of them names:
    /// one that follows another brings only the data files that it adds.
    pub fn references<'a>(
        &'a self,
        table: &'a Table,
        ids: &'a BTreeSet<SnapshotId>,
    ) -> stream::BoxStream<'a, Result<Paths>> {
        let of_one = move |id: SnapshotId| async move {
            let follows = id.0.checked_sub(1).is_some_and(|previous| ids.contains(&SnapshotId(previous)));
            self.named_by(table, &self.read_snapshot(table.id, id).await?, follows).await
        };
        stream::iter(ids.clone()).map(of_one).buffer_unordered(CONCURRENT_SNAPSHOTS).boxed()
    }

    /// With `only_new`, it leaves out the data files that the snapshot before has too.
    pub async fn named_by(&self, table: &Table, snapshot: &SnapshotFile, only_new: bool) -> Result<Paths> {
        let mut paths = Vec::new();
        let mut list = async |name: Option<&String>| -> Result<Vec<Manifest>> {
            let Some(name) = name else { return Ok(Vec::new()) };
            let manifests = Manifest::read_list(self, name).await?;
            paths.extend(manifests.iter().map(|it| &it.name).chain([name]).map(|name| self.manifest(name)));
            Ok(manifests)
        };
        let base = list(Some(&snapshot.base_manifest_list)).await?;
        let delta = list(Some(&snapshot.delta_manifest_list)).await?;
        let changelog = list(snapshot.changelog_manifest_list.as_ref()).await?;
        let data = if only_new { delta } else { [base, delta].concat() };
        for (bucket, files) in replay(self, &[data, changelog].concat()).await? {
            for file in files {
                paths.extend(self.data_paths(table, &bucket, &file)?);
            }
        }
        let indexes = IndexManifest::read(self, snapshot.index_manifest.as_deref()).await?;
        paths.extend(indexes.file_names().map(|name| self.index_file(name)));
        paths.extend(snapshot.index_manifest.iter().map(|name| self.manifest(name)));
        paths.extend(snapshot.hidden_files()?.iter().map(|file| self.hidden_file(&file.name)));
        Ok(by_name(paths))
    }
}

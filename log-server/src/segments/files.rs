//! The folder of all segments, and bounded caches of their open files and maps.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lough_common::Result;
use quick_cache::sync::Cache;

use super::NodeArchive;
use crate::disk::{Disk, File, Map, Mode};

pub(super) const EXTENSION: &str = "segment";
/// Well under the 65,530 maps that Linux allows a process by default.
const MOST_MAPS: usize = 16_384;

pub(crate) struct SegmentFiles {
    pub(super) disk: Arc<dyn Disk>,
    pub root: PathBuf,
    pub archive: NodeArchive,
    open: Cache<Arc<Path>, Arc<dyn File>>,
    maps: Cache<Arc<Path>, Arc<dyn Map>>,
}

impl SegmentFiles {
    pub fn new(disk: Arc<dyn Disk>, root: PathBuf, archive: NodeArchive) -> Arc<Self> {
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let most_open = (limit / 2).clamp(16, 32_768) as usize;
        Arc::new(Self { disk, root, archive, open: Cache::new(most_open), maps: Cache::new(MOST_MAPS) })
    }

    /// Removes the segments that are not among `known`, and the folders that this leaves empty.
    /// Those are the ones that no checkpoint names: the journal has their batches, or none is needed.
    pub fn remove_unknown(&self, known: &HashSet<PathBuf>) -> Result<()> {
        for folder in self.disk.list(&self.root)? {
            // Something that cannot be listed is no folder of segments.
            let Ok(paths) = self.disk.list(&folder) else { continue };
            let unknown = |path: &&PathBuf| {
                path.extension().is_some_and(|it| it == EXTENSION) && !known.contains(*path)
            };
            paths.iter().filter(unknown).try_for_each(|path| self.disk.remove(path))?;
            if paths.iter().all(|path| unknown(&path)) {
                self.disk.remove(&folder)?;
            }
        }
        Ok(())
    }

    /// Removes a dropped table's folder, if all its segments are gone. Returns whether it is gone.
    pub fn remove_folder(&self, folder: &str) -> bool {
        let folder = self.root.join(folder);
        self.disk.remove(&folder).is_ok() || self.disk.list(&folder).is_err()
    }

    pub(super) fn create(&self, path: &Arc<Path>) -> Result<()> {
        self.disk.create_folder(&path.with_file_name(""))?;
        self.open.insert(path.clone(), self.disk.open(path, Mode::Create)?);
        Ok(())
    }

    pub(super) fn file(&self, path: &Arc<Path>) -> Result<Arc<dyn File>> {
        self.open.get_or_insert_with(path, || self.disk.open(path, Mode::Existing))
    }

    pub(super) fn map(&self, path: &Arc<Path>, capacity_bytes: usize) -> Result<Arc<dyn Map>> {
        self.maps.get_or_insert_with(path, || self.disk.open(path, Mode::Existing)?.map(capacity_bytes))
    }

    /// Closes a segment that is written no more.
    pub(super) fn close(&self, path: &Arc<Path>) {
        self.open.remove(path);
    }

    /// Lets go of a segment, so that removing it frees its space.
    pub(super) fn forget(&self, path: &Arc<Path>) {
        self.close(path);
        self.maps.remove(path);
    }
}

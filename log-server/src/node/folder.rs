//! The data folder: its layout, its lock and its first contents.

use std::fs::TryLockError;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lough_common::{Error, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::consensus::{Checkpoint, Group, Record};
use crate::disk::{Disk, record};
use crate::journal::Journal;
use crate::keys::KeyState;

/// Written last when a folder is made, so that its presence says the rest is there.
#[derive(Serialize, Deserialize)]
struct Identity {
    id: u64,
    shard_count: u16,
}

pub(super) struct DataFolder {
    pub disk: Arc<dyn Disk>,
    /// Drawn when the folder is made. It marks the node's segments in the archive.
    pub id: u64,
    pub shard_count: u16,
    root: PathBuf,
    lock: Mutex<Option<std::fs::File>>,
}

impl DataFolder {
    /// Locks the folder, and fills it if it is new. Blocks.
    pub fn open(root: &Path, disk: Arc<dyn Disk>, shard_count: u16) -> Result<Self> {
        disk.create_folder(root)?;
        let folder =
            Self { id: 0, lock: Mutex::new(Some(lock(root)?)), disk, shard_count, root: root.into() };
        let identity = root.join("identity");
        if !folder.disk.list(root)?.contains(&identity) {
            folder.fill(&identity)?;
        }
        let Identity { id, shard_count: stored } = record::read(&*folder.disk, &identity)?;
        if stored != shard_count {
            return Err(Error::invalid(format!(
                "{} was made with {stored} shards; set shards = {stored}",
                root.display()
            )));
        }
        Ok(Self { id, ..folder })
    }

    pub fn unlock(&self) {
        self.lock.lock().take();
    }

    pub fn groups(&self) -> impl Iterator<Item = Group> + use<> {
        std::iter::once(Group::Catalog).chain((0..self.shard_count).map(Group::Shard))
    }

    pub fn journal(&self) -> PathBuf {
        self.root.join("journal")
    }

    /// Each group's checkpoint and vote.
    pub fn checkpoints(&self) -> PathBuf {
        self.root.join("checkpoints")
    }

    pub fn segments(&self) -> PathBuf {
        self.root.join("log")
    }

    pub fn keys(&self) -> PathBuf {
        self.root.join("keys")
    }

    pub fn key_generation(&self) -> PathBuf {
        self.checkpoints().join("keys.generation")
    }

    fn fill(&self, identity: &Path) -> Result<()> {
        let disk = &*self.disk;
        // The journal gets its first file only after the identity is written.
        if disk
            .list(&self.journal())
            .is_ok_and(|files| files.iter().any(|file| file.extension().is_some_and(|it| it == "journal")))
        {
            return Err(record::damaged(identity, "it is missing from a folder that has data"));
        }
        if self.shard_count == 0 {
            return Err(Error::invalid("a node needs at least one shard"));
        }
        disk.create_folder(&self.segments())?;
        disk.create_folder(&self.checkpoints())?;
        Journal::<Record>::create(disk, &self.journal())?;
        KeyState::create(disk, &self.key_generation())?;
        self.groups().try_for_each(|group| Checkpoint::create(disk, &self.checkpoints(), group))?;
        disk.sync_folder(&self.root)?;
        disk.sync_folder(&self.root.join(".."))?;
        record::write(disk, identity, &Identity { id: rand::random(), shard_count: self.shard_count })
    }
}

/// The system releases the lock when the process ends, however it ends.
fn lock(root: &Path) -> Result<std::fs::File> {
    let failed = |error| Error::unavailable(format!("cannot lock {}: {error}", root.display()));
    let file = std::fs::File::create(root.join("lock")).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::conflict(format!(
            "another node is using {}; stop it, or choose another data folder",
            root.display()
        ))),
        Err(TryLockError::Error(error)) => Err(failed(error)),
    }
}

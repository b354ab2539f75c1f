//! Applies a group's committed entries to its machine, and checkpoints it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use lough_common::Result;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::log_store::LogStore;
use super::{Capture, Entry, Group, LogId, Machine, Types};
use crate::disk::{Disk, Mode, record};
use crate::health::Health;
use crate::offload;

/// How far a machine has come in its group's log.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Applied {
    pub id: Option<LogId>,
    membership: StoredMembershipOf<Types>,
}

/// A group's checkpoint file: a machine's state, and the last entry that it reflects.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(super) applied: Applied,
    state: Bytes,
}

impl Checkpoint {
    /// Makes the files of a group that has no entries.
    pub fn create(disk: &dyn Disk, folder: &Path, group: Group) -> Result<()> {
        LogStore::create(disk, folder, group)?;
        record::write(disk, &Self::path(folder, group), &Self::default())
    }

    pub fn read(disk: &dyn Disk, folder: &Path, group: Group) -> Result<Self> {
        record::read(disk, &Self::path(folder, group))
    }

    pub fn path(folder: &Path, group: Group) -> PathBuf {
        group.file(folder, "checkpoint")
    }

    /// Whether it reflects no entry at all.
    pub fn is_blank(&self) -> bool {
        self.applied.id.is_none()
    }

    /// The machine's state, which is the default until an entry has been applied.
    pub fn state<T: DeserializeOwned + Default>(&self) -> Result<T> {
        self.applied.id.map_or_else(
            || Ok(T::default()),
            |_| postcard::from_bytes(&self.state).map_err(lough_common::Error::damaged),
        )
    }
}

/// A checkpoint that has been captured and is not durable yet.
pub(crate) struct PendingCheckpoint {
    machine: StateMachine,
    applied: Applied,
    capture: Capture,
}

impl PendingCheckpoint {
    /// Syncs what the state relies on, then the state, then removes what nothing needs. Blocks.
    pub fn write(self, disk: &dyn Disk) -> Result<()> {
        let Capture { state, unsynced, unsynced_folders, obsolete } = self.capture;
        unsynced.iter().try_for_each(|path| disk.open(path, Mode::Existing)?.sync())?;
        unsynced_folders.iter().try_for_each(|folder| disk.sync_folder(folder))?;
        record::write(
            disk,
            &self.machine.0.path,
            &Checkpoint { applied: self.applied.clone(), state: state.into() },
        )?;
        *self.machine.0.durable.lock() = self.applied;
        obsolete.iter().try_for_each(|path| disk.remove(path))
    }
}

#[derive(Clone)]
pub(super) struct StateMachine(Arc<Shared>);

struct Shared {
    machine: Arc<dyn Machine>,
    log: LogStore,
    health: Health,
    path: PathBuf,
    /// Locked while an entry is applied, so that a capture falls between two.
    applied: Mutex<Applied>,
    durable: Mutex<Applied>,
}

impl StateMachine {
    pub fn new(
        machine: Arc<dyn Machine>,
        log: LogStore,
        health: Health,
        path: PathBuf,
        applied: Applied,
    ) -> Self {
        let durable = Mutex::new(applied.clone());
        Self(Arc::new(Shared { machine, log, health, path, applied: Mutex::new(applied), durable }))
    }

    /// `None` if nothing has been applied since the last checkpoint.
    pub fn capture(&self) -> Result<Option<PendingCheckpoint>> {
        let applied = self.0.applied.lock();
        // An entry that failed half-way has left a state that no entry describes.
        self.0.health.check()?;
        if applied.id == self.durable_id() {
            return Ok(None);
        }
        Ok(Some(PendingCheckpoint {
            machine: self.clone(),
            applied: applied.clone(),
            capture: self.0.machine.capture()?,
        }))
    }

    pub fn durable_id(&self) -> Option<LogId> {
        self.0.durable.lock().id
    }

    fn apply_entry(&self, entry: &Entry) -> Result<Result<()>> {
        let mut applied = self.0.applied.lock();
        self.0.health.check()?;
        let verdict = match &entry.payload {
            EntryPayload::Normal(command) => self.0.health.vital(self.0.machine.apply(command))?,
            EntryPayload::Membership(membership) => {
                applied.membership = StoredMembership::new(Some(entry.log_id), membership.clone());
                Ok(())
            }
            EntryPayload::Blank => Ok(()),
        };
        applied.id = Some(entry.log_id);
        self.0.log.applied(&entry.log_id);
        Ok(verdict)
    }

    /// To openraft, the last checkpoint is the snapshot that lets it purge the log.
    fn snapshot(&self) -> SnapshotOf<Types, ()> {
        let Applied { id, membership } = self.0.durable.lock().clone();
        Snapshot { meta: SnapshotMeta { last_log_id: id, last_membership: membership }, snapshot: () }
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let Applied { id, membership } = self.0.applied.lock().clone();
        Ok((id, membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let weight_bytes =
                if let EntryPayload::Normal(command) = &entry.payload { command.weight_bytes() } else { 0 };
            let machine = self.clone();
            let verdict = offload::by_size(weight_bytes, move || machine.apply_entry(&entry))
                .await
                .map_err(io::Error::other)?;
            if let Some(responder) = responder {
                responder.send(verdict);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "a group's only voter takes no snapshot from another"))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, ()>>> {
        Ok(self.durable_id().map(|_| self.snapshot()))
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, ()>> {
        Ok(self.snapshot())
    }
}

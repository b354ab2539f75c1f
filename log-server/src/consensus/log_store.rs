//! One group's log, kept in the shared journal. Its vote has a file of its own, so that an idle
//! group holds none of the journal.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::{Stream, StreamExt, stream};
use lough_common::{Error, Result};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::VoteOf;
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Entry, Group, LogId, Types};
use crate::disk::{Disk, record};
use crate::journal::{Journal, Location};
use crate::offload;

/// What the journal holds.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub group: Group,
    change: Change,
}

#[derive(Serialize, Deserialize)]
enum Change {
    Append(Entry),
    /// Forgets the entries from this index on.
    Truncate(u64),
}

/// An entry is in memory until it has been applied, and in the journal from when it is durable.
#[derive(Clone)]
struct Slot {
    id: LogId,
    entry: Option<Entry>,
    location: Option<Location>,
}

/// The entries after a group's checkpoint, gathered while the journal is read.
pub(crate) struct RecoveredLog {
    purged: Option<LogId>,
    slots: VecDeque<Slot>,
}

impl RecoveredLog {
    pub fn after(checkpoint: &super::Checkpoint) -> Self {
        Self { purged: checkpoint.applied.id, slots: VecDeque::new() }
    }

    pub fn replay(&mut self, record: Record, location: Location) {
        match record.change {
            Change::Truncate(index) => self.truncate(index),
            Change::Append(entry) if entry.log_id.index < self.purged.next_index() => self.slots.clear(),
            Change::Append(entry) => {
                self.slots.push_back(Slot { id: entry.log_id, entry: None, location: Some(location) })
            }
        }
    }

    /// Whether the entries go on from the checkpoint without a gap.
    pub fn is_whole(&self) -> bool {
        self.slots.iter().zip(self.purged.next_index()..).all(|(slot, index)| slot.id.index == index)
    }

    fn truncate(&mut self, index: u64) {
        while self.slots.pop_back_if(|slot| slot.id.index >= index).is_some() {}
    }

    fn slot(&mut self, id: &LogId) -> Option<&mut Slot> {
        let position = id.index.checked_sub(self.purged.next_index())?;
        self.slots.get_mut(position as usize).filter(|slot| slot.id == *id)
    }
}

#[derive(Clone)]
pub(super) struct LogStore {
    group: Group,
    journal: Arc<Journal<Record>>,
    disk: Arc<dyn Disk>,
    vote_path: PathBuf,
    vote: Arc<Mutex<Option<VoteOf<Types>>>>,
    log: Arc<Mutex<RecoveredLog>>,
}

impl LogStore {
    pub fn create(disk: &dyn Disk, folder: &Path, group: Group) -> Result<()> {
        record::write(disk, &group.file(folder, "vote"), &None::<VoteOf<Types>>)
    }

    pub fn open(
        disk: Arc<dyn Disk>,
        folder: &Path,
        group: Group,
        journal: Arc<Journal<Record>>,
        log: RecoveredLog,
    ) -> Result<Self> {
        let vote_path = group.file(folder, "vote");
        let vote = Arc::new(Mutex::new(record::read(&*disk, &vote_path)?));
        Ok(Self { group, journal, disk, vote_path, vote, log: Arc::new(Mutex::new(log)) })
    }

    /// Frees an entry's memory once it is applied, unless that is its only copy.
    pub fn applied(&self, id: &LogId) {
        if let Some(slot) = self.log.lock().slot(id).filter(|slot| slot.location.is_some()) {
            slot.entry = None;
        }
    }

    /// The last entry that has been forgotten.
    pub fn purged(&self) -> Option<LogId> {
        self.log.lock().purged
    }

    /// The oldest frame of the journal that this group needs.
    pub fn oldest_frame(&self) -> Option<u64> {
        Some(self.log.lock().slots.front()?.location.as_ref()?.frame)
    }

    fn slots(&self, range: impl RangeBounds<u64>) -> Vec<Slot> {
        let log = self.log.lock();
        let position =
            |index: u64| (index.saturating_sub(log.purged.next_index()) as usize).min(log.slots.len());
        let start = match range.start_bound() {
            Bound::Included(&index) => position(index),
            Bound::Excluded(&index) => position(index + 1),
            Bound::Unbounded => 0,
        };
        log.slots.range(start..).take_while(|slot| range.contains(&slot.id.index)).cloned().collect()
    }

    async fn load(&self, slot: Slot) -> io::Result<Entry> {
        let location = match slot {
            Slot { entry: Some(entry), .. } => return Ok(entry),
            Slot { location, .. } => location.ok_or_else(|| io::Error::other("an entry is nowhere"))?,
        };
        let journal = self.journal.clone();
        let read =
            offload::by_size(location.size_bytes() as usize, move || match journal.read(&location)?.change {
                Change::Append(entry) => Ok(entry),
                Change::Truncate(_) => Err(Error::internal("an entry's place in the journal holds none")),
            });
        read.await.map_err(io::Error::other)
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        futures::TryStreamExt::try_collect(self.entries_stream(range).await).await
    }

    /// Reads each entry only when it is due, so that a replay holds one at a time.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        stream::iter(self.slots(range)).then(|slot| self.load(slot))
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(*self.vote.lock())
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let log = self.log.lock();
        Ok(LogState {
            last_purged_log_id: log.purged,
            last_log_id: log.slots.back().map(|slot| slot.id).or(log.purged),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        let (disk, path, vote) = (self.disk.clone(), self.vote_path.clone(), Some(*vote));
        offload::blocking(move || record::write(&*disk, &path, &vote)).await.map_err(io::Error::other)?;
        *self.vote.lock() = vote;
        Ok(())
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        callback: IOFlushed<Types>,
    ) -> io::Result<()> {
        let (mut entries, mut callback) = (entries.into_iter().peekable(), Some(callback));
        while let Some(entry) = entries.next() {
            let (id, log) = (entry.log_id, self.log.clone());
            log.lock().slots.push_back(Slot { id, entry: Some(entry.clone()), location: None });
            let callback = callback.take_if(|_| entries.peek().is_none());
            self.journal.append(
                Record { group: self.group, change: Change::Append(entry) },
                move |written| {
                    if let (Ok(location), Some(slot)) = (&written, log.lock().slot(&id)) {
                        slot.location = Some(location.clone());
                    }
                    if let Some(callback) = callback {
                        callback.io_completed(written.map(drop).map_err(io::Error::other));
                    }
                },
            );
        }
        if let Some(callback) = callback {
            callback.io_completed(Ok(()));
        }
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let (done, written) = tokio::sync::oneshot::channel();
        self.log.lock().truncate(last.next_index());
        let record = Record { group: self.group, change: Change::Truncate(last.next_index()) };
        self.journal.append(record, move |result| _ = done.send(result));
        written.await.map_err(io::Error::other)?.map(drop).map_err(io::Error::other)
    }

    /// Nothing is written: the checkpoint that allows a purge also records it.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let mut log = self.log.lock();
        while log.slots.pop_front_if(|slot| slot.id.index <= last.index).is_some() {}
        log.purged = log.purged.max(Some(last));
        Ok(())
    }
}

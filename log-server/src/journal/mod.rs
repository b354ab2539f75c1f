//! The one write-ahead journal that all of a node's consensus groups share.
//!
//! A thread writes whatever has queued up as one frame, with one synced write, however many buckets
//! it touches. Segments and key state are synced only at checkpoints, which then free the journal.

mod files;
mod frame;
mod recovery;
mod writer;

use std::collections::VecDeque;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::JoinHandle;

use lough_common::{Error, Result};
use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::files::{Files, Start};
use crate::disk::record::{self, damaged};
use crate::disk::{BLOCK_BYTES, Disk, Mode};
use crate::health::Health;

/// Where a record is.
#[derive(Clone, Debug)]
pub(crate) struct Location {
    pub frame: u64,
    path: Arc<Path>,
    range: Range<u64>,
}

impl Location {
    pub fn size_bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

/// Runs on the journal's thread once the record is durable, or never will be.
type Done = Box<dyn FnOnce(Result<Location>) + Send>;

struct Queued<R> {
    record: R,
    size_bytes: usize,
    done: Done,
}

struct Queue<R> {
    records: VecDeque<Queued<R>>,
    /// Why no more records are taken.
    closed: Option<Error>,
}

struct Shared<R> {
    queue: Mutex<Queue<R>>,
    queued: Condvar,
    files: Files,
    next_frame: AtomicU64,
}

pub(crate) struct Journal<R> {
    shared: Arc<Shared<R>>,
    writer: Mutex<Option<JoinHandle<()>>>,
}

impl<R: Serialize + DeserializeOwned + Send + 'static> Journal<R> {
    /// Makes an empty journal.
    pub fn create(disk: &dyn Disk, folder: &Path) -> Result<()> {
        disk.create_folder(folder)?;
        record::write(disk, &Start::path(folder), &Start { salt: rand::random(), first_frame: 0 })
    }

    /// Gives `visit` every record that has not been released, in order, and goes on from the last.
    pub fn open(
        disk: Arc<dyn Disk>,
        folder: &Path,
        file_bytes: usize,
        health: Health,
        mut visit: impl FnMut(R, Location),
    ) -> Result<Self> {
        let start: Start = record::read(&*disk, &Start::path(folder))?;
        let recovered = recovery::recover(&*disk, folder, &start, |content, location| {
            visit(postcard::from_bytes(content).map_err(|error| damaged(&location.path, error))?, location);
            Ok(())
        })?;
        // A killed process may have left its last frame readable and not yet durable.
        if let Some(file) = recovered.live.back() {
            disk.open(&file.path, Mode::Existing)?.sync()?;
        }
        disk.sync_folder(folder)?;
        let files = Files {
            disk,
            folder: folder.into(),
            salt: start.salt,
            file_bytes: file_bytes.next_multiple_of(BLOCK_BYTES),
            live: Mutex::new(recovered.live),
            spare: Mutex::new(recovered.spare),
        };
        files.ensure_spare()?;
        let queue = Mutex::new(Queue { records: VecDeque::new(), closed: None });
        let shared = Arc::new(Shared {
            queue,
            queued: Condvar::new(),
            files,
            next_frame: recovered.next_frame.into(),
        });
        let writer = writer::spawn(shared.clone(), health)?;
        Ok(Self { shared, writer: Mutex::new(Some(writer)) })
    }

    /// Queues a record. Records become durable in the order of these calls.
    pub fn append(&self, record: R, done: impl FnOnce(Result<Location>) + Send + 'static) {
        let size = postcard::experimental::serialized_size(&record).map_err(Error::internal);
        let mut queue = self.shared.queue.lock();
        match queue.closed.clone().map_or(size, Err) {
            Ok(size) => {
                let size_bytes = frame::RECORD_HEADER_BYTES + size;
                queue.records.push_back(Queued { record, size_bytes, done: Box::new(done) });
                drop(queue);
                self.shared.queued.notify_one();
            }
            Err(error) => {
                drop(queue);
                done(Err(error));
            }
        }
    }

    /// Reads a record that has not been released. Blocks.
    pub fn read(&self, location: &Location) -> Result<R> {
        let bytes =
            self.shared.files.disk.open(&location.path, Mode::Existing)?.read(location.range.clone())?;
        let content = frame::record_content(&bytes)
            .ok_or_else(|| damaged(&location.path, "a record fails its checksum"))?;
        postcard::from_bytes(content).map_err(|error| damaged(&location.path, error))
    }
}

impl<R> Journal<R> {
    /// Every record whose `done` has not run yet is in this frame or a later one.
    pub fn unsettled_frame(&self) -> u64 {
        self.shared.next_frame.load(Ordering::Acquire).saturating_sub(1)
    }

    /// What a restart would have to read.
    pub fn live_bytes(&self) -> u64 {
        self.shared.files.live.lock().iter().map(|file| file.used_bytes).sum()
    }

    /// Lets the frames before this one be overwritten. Blocks.
    pub fn release_before(&self, frame: u64) -> Result<()> {
        self.shared.files.release_before(frame)
    }

    /// Gets the next file ready, so that the writer does not have to. Blocks.
    pub fn ensure_spare(&self) -> Result<()> {
        self.shared.files.ensure_spare()
    }

    /// Writes what is queued, and takes no more. Blocks.
    pub fn close(&self) {
        self.shared.queue.lock().closed.get_or_insert_with(|| Error::unavailable("the journal is closed"));
        self.shared.queued.notify_one();
        if let Some(writer) =
            self.writer.lock().take().filter(|writer| writer.thread().id() != std::thread::current().id())
        {
            _ = writer.join();
        }
    }
}

impl<R> Drop for Journal<R> {
    fn drop(&mut self) {
        self.close();
    }
}

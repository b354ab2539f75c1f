//! The thread that commits the journal's queue.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use lough_common::{Error, Result};
use serde::Serialize;

use super::frame::{self, AlignedBuffer, FrameWriter};
use super::{Location, Queued, Shared};
use crate::disk::{File, Mode};
use crate::health::Health;
use crate::measurements::{JOURNAL_BYTES, JOURNAL_SYNC_SECONDS};

/// A frame takes no more records once it is this large.
const FRAME_BYTES: usize = 4 << 20;
/// After this much quiet, an empty frame is written. Until a frame has a successor, damage to it
/// cannot be told from a write that was torn, and so never acknowledged.
const SEAL_DELAY: Duration = Duration::from_millis(20);

struct Current {
    path: Arc<Path>,
    file: Arc<dyn File>,
    position: usize,
}

struct Writer<R> {
    shared: Arc<Shared<R>>,
    current: Option<Current>,
    buffer: AlignedBuffer,
    sealed: bool,
}

pub(super) fn spawn<R: Serialize + Send + 'static>(
    shared: Arc<Shared<R>>,
    health: Health,
) -> Result<JoinHandle<()>> {
    let files = &shared.files;
    let last = files.live.lock().back().map(|file| (file.path.clone(), file.used_bytes as usize));
    let resume = |(path, position): (Arc<Path>, _)| {
        files.disk.open(&path, Mode::Synced).map(|file| Current { path, file, position })
    };
    let writer = Writer {
        current: last.map(resume).transpose()?,
        shared,
        buffer: AlignedBuffer::default(),
        sealed: true,
    };
    std::thread::Builder::new()
        .name("journal".into())
        .spawn(move || writer.run(&health))
        .map_err(Error::unavailable)
}

impl<R: Serialize> Writer<R> {
    fn run(mut self, health: &Health) {
        while let Some(group) = self.next_group() {
            self.sealed = group.is_empty();
            match health.vital(self.write(&group)) {
                Ok(locations) => group
                    .into_iter()
                    .zip(locations)
                    .for_each(|(queued, location)| (queued.done)(Ok(location))),
                Err(error) => {
                    let rest = {
                        let mut queue = self.shared.queue.lock();
                        queue.closed = Some(error.clone());
                        std::mem::take(&mut queue.records)
                    };
                    return group
                        .into_iter()
                        .chain(rest)
                        .for_each(|queued| (queued.done)(Err(error.clone())));
                }
            }
        }
    }

    /// Waits for the next frame's records. None at all make a seal. `None` once all is done.
    fn next_group(&self) -> Option<Vec<Queued<R>>> {
        let mut queue = self.shared.queue.lock();
        while queue.records.is_empty() {
            match (queue.closed.is_some(), self.sealed) {
                (true, true) => return None,
                (true, false) => break,
                (false, true) => self.shared.queued.wait(&mut queue),
                (false, false) if self.shared.queued.wait_for(&mut queue, SEAL_DELAY).timed_out() => break,
                (false, false) => {}
            }
        }
        let (mut group, mut size_bytes) = (Vec::new(), 0);
        while let Some(queued) =
            queue.records.pop_front_if(|next| size_bytes == 0 || size_bytes + next.size_bytes <= FRAME_BYTES)
        {
            size_bytes += queued.size_bytes;
            group.push(queued);
        }
        Some(group)
    }

    fn write(&mut self, group: &[Queued<R>]) -> Result<Vec<Location>> {
        let files = &self.shared.files;
        let number = self.shared.next_frame.load(Ordering::Relaxed);
        let size_bytes = frame::padded_bytes(group.iter().map(|queued| queued.size_bytes).sum());
        let fits =
            |current: &Current| current.position == 0 || current.position + size_bytes <= files.file_bytes;
        let current = match self.current.take().filter(fits) {
            Some(current) => current,
            None => files.advance(number).and_then(|path| {
                Ok(Current { file: files.disk.open(&path, Mode::Synced)?, path, position: 0 })
            })?,
        };
        let Current { path, file, position } = self.current.insert(current);

        let mut frame = FrameWriter::new(self.buffer.get(size_bytes));
        let mut locations = Vec::with_capacity(group.len());
        for queued in group {
            let place = frame.push(&queued.record).map_err(Error::internal)?;
            let range = (*position + place.start) as u64..(*position + place.end) as u64;
            locations.push(Location { frame: number, path: path.clone(), range });
        }
        let started = Instant::now();
        file.write_at(*position as u64, &[frame.finish(number, files.salt)])?;
        metrics::histogram!(JOURNAL_SYNC_SECONDS).record(started.elapsed());
        metrics::counter!(JOURNAL_BYTES).increment(size_bytes as u64);

        *position += size_bytes;
        if let Some(live) = files.live.lock().back_mut() {
            live.used_bytes = *position as u64;
        }
        self.shared.next_frame.store(number + 1, Ordering::Release);
        Ok(locations)
    }
}

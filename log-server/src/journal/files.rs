//! The journal's files, which are filled with zeros once and then reused in any order.
//!
//! Overwriting blocks that are already there changes no metadata, so a commit is one device write.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lough_common::Result;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::frame::AlignedBuffer;
use crate::disk::{Disk, Mode, record};

pub(super) const EXTENSION: &str = "journal";
const ZERO_CHUNK_BYTES: usize = 1 << 20;

/// The file `start`, which says where in the files the journal begins.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub salt: u64,
    pub first_frame: u64,
}

impl Start {
    pub fn path(folder: &Path) -> PathBuf {
        folder.join("start")
    }
}

/// A file that holds frames which are still needed.
pub(super) struct LiveFile {
    pub path: Arc<Path>,
    pub first_frame: u64,
    pub used_bytes: u64,
}

pub(super) struct Files {
    pub disk: Arc<dyn Disk>,
    pub folder: PathBuf,
    pub salt: u64,
    pub file_bytes: usize,
    /// Oldest first. The last is being written.
    pub live: Mutex<VecDeque<LiveFile>>,
    pub spare: Mutex<Vec<Arc<Path>>>,
}

impl Files {
    /// Enough to last from one checkpoint to the next without making any.
    const MOST_SPARE: usize = 24;

    /// Starts on another file, whose first frame this will be.
    pub fn advance(&self, first_frame: u64) -> Result<Arc<Path>> {
        let spare = self.spare.lock().pop();
        // A writer that outruns the spares grows an empty file, and does not wait for zeros.
        let path = spare.map_or_else(|| self.create(0), Ok)?;
        self.live.lock().push_back(LiveFile { path: path.clone(), first_frame, used_bytes: 0 });
        Ok(path)
    }

    pub fn ensure_spare(&self) -> Result<()> {
        if self.spare.lock().is_empty() {
            let path = self.create(self.file_bytes)?;
            self.spare.lock().push(path);
        }
        Ok(())
    }

    /// Frees the files that hold nothing from `frame` on. Only one caller may be in here at a time.
    pub fn release_before(&self, frame: u64) -> Result<()> {
        let (count, first_frame) = {
            let live = self.live.lock();
            match live.partition_point(|file| file.first_frame <= frame) {
                0 | 1 => return Ok(()),
                starting => (starting - 1, live[starting - 1].first_frame),
            }
        };
        record::write(&*self.disk, &Start::path(&self.folder), &Start { salt: self.salt, first_frame })?;
        let released: Vec<LiveFile> = self.live.lock().drain(..count).collect();
        for file in released {
            if file.used_bytes > self.file_bytes as u64 || self.spare.lock().len() >= Self::MOST_SPARE {
                self.disk.remove(&file.path)?;
            } else {
                self.spare.lock().push(file.path);
            }
        }
        Ok(())
    }

    fn create(&self, size_bytes: usize) -> Result<Arc<Path>> {
        let path = self.folder.join(format!("{:016x}.{EXTENSION}", rand::random::<u64>()));
        self.disk.open(&path, Mode::Create)?;
        let (file, mut zeros) = (self.disk.open(&path, Mode::Synced)?, AlignedBuffer::default());
        for start in (0..size_bytes).step_by(ZERO_CHUNK_BYTES) {
            file.write_at(start as u64, &[zeros.get(ZERO_CHUNK_BYTES.min(size_bytes - start))])?;
        }
        self.disk.sync_folder(&self.folder)?;
        Ok(path.into())
    }
}

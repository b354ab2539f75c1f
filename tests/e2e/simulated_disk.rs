//! A disk in memory that loses power. What was synced survives. Of the rest, any sector and any
//! folder entry may or may not.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use lough_common::{Error, Result};
use lough_log_server::disk::{BLOCK_BYTES, Disk, File, Map, Mode};
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::SmallRng;

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Copy, PartialEq)]
enum Entry {
    Folder,
    File(usize),
}

#[derive(Default)]
struct Content {
    cached: Vec<u8>,
    durable: Vec<u8>,
}

#[derive(Default)]
struct State {
    files: Vec<Content>,
    entries: BTreeMap<PathBuf, Entry>,
    durable_entries: BTreeMap<PathBuf, Entry>,
    /// Changes left before the power goes. The one that takes it to zero is left half done.
    changes_left: Option<u32>,
    /// The next sync of a file whose path contains this fails, and loses what it should have synced.
    failing_sync: Option<&'static str>,
}

#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

impl SimulatedDisk {
    pub fn cut_power_after(&self, changes: u32) {
        self.0.lock().changes_left = Some(changes);
    }

    /// Calls off a cut that has not happened yet. Returns whether the power is still on.
    pub fn keep_power(&self) -> bool {
        let mut state = self.0.lock();
        state.changes_left.take_if(|left| *left > 0);
        state.changes_left.is_none()
    }

    pub fn fail_next_sync_of(&self, part_of_path: &'static str) {
        self.0.lock().failing_sync = Some(part_of_path);
    }

    /// Cuts the power if it is on, and returns the disk as it comes back.
    pub fn reboot(&self, random: &mut SmallRng) -> Self {
        let mut old = self.0.lock();
        old.changes_left = Some(0);
        let mut new = State::default();
        // From losing everything that was not synced to losing nothing.
        let luck = [0.0, 0.5, 0.9, 1.0][random.random_range(0..4)];
        let paths: std::collections::BTreeSet<_> =
            old.entries.keys().chain(old.durable_entries.keys()).collect();
        for path in paths {
            let survivor =
                if random.random_bool(luck) { &old.entries } else { &old.durable_entries }.get(path);
            let orphan = path
                .parent()
                .is_some_and(|parent| old.entries.contains_key(parent) && !new.entries.contains_key(parent));
            let entry = match survivor.filter(|_| !orphan) {
                None => continue,
                Some(Entry::Folder) => Entry::Folder,
                Some(&Entry::File(file)) => {
                    let Content { cached, durable } = &old.files[file];
                    let mut bytes = durable.clone();
                    if random.random_bool(luck) {
                        bytes.resize(cached.len(), 0);
                    }
                    for (sector, written) in bytes.chunks_mut(SECTOR_BYTES).zip(cached.chunks(SECTOR_BYTES)) {
                        let len = sector.len().min(written.len());
                        if random.random_bool(luck) {
                            sector[..len].copy_from_slice(&written[..len]);
                        }
                    }
                    new.files.push(Content { cached: bytes.clone(), durable: bytes });
                    Entry::File(new.files.len() - 1)
                }
            };
            new.entries.insert(path.clone(), entry);
        }
        new.durable_entries = new.entries.clone();
        Self(Arc::new(Mutex::new(new)))
    }

    fn look<T>(&self, look: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut state = self.0.lock();
        if state.changes_left == Some(0) { Err(no_power()) } else { look(&mut state) }
    }

    /// Makes a change that is not durable, during which the power may go.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.look(|state| {
            let result = change(state);
            state.changes_left = state.changes_left.map(|left| left - 1);
            if state.changes_left == Some(0) { Err(no_power()) } else { result }
        })
    }
}

fn no_power() -> Error {
    Error::unavailable("the power is off")
}

fn missing(path: &Path) -> Error {
    Error::unavailable(format!("{} does not exist", path.display()))
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, mode: Mode) -> Result<Arc<dyn File>> {
        let existing = |state: &mut State| match state.entries.get(path) {
            Some(&Entry::File(file)) => Ok(file),
            _ => Err(missing(path)),
        };
        let create = |state: &mut State| {
            state.entries.get(path.parent().unwrap()).ok_or_else(|| missing(path))?;
            let file = existing(state).unwrap_or_else(|_| {
                state.files.push(Content::default());
                state.files.len() - 1
            });
            state.files[file].cached.clear();
            state.entries.insert(path.into(), Entry::File(file));
            Ok(file)
        };
        let file = if mode == Mode::Create { self.change(create) } else { self.look(existing) }?;
        Ok(Arc::new(SimulatedFile { disk: self.clone(), file, mode, path: path.into() }))
    }

    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        self.look(|state| {
            state.entries.get(folder).ok_or_else(|| missing(folder))?;
            Ok(state.entries.keys().filter(|path| path.parent() == Some(folder)).cloned().collect())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.change(|state| {
            let entry = state.entries.remove(from).ok_or_else(|| missing(from))?;
            state.entries.insert(to.into(), entry);
            Ok(())
        })
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.change(|state| {
            if state.entries.keys().any(|other| other.parent() == Some(path)) {
                return Err(Error::unavailable("the folder is not empty"));
            }
            state.entries.remove(path).map(drop).ok_or_else(|| missing(path))
        })
    }

    fn create_folder(&self, folder: &Path) -> Result<()> {
        self.change(|state| {
            state.entries.insert(folder.components().collect(), Entry::Folder);
            Ok(())
        })
    }

    fn sync_folder(&self, folder: &Path) -> Result<()> {
        let folder = if folder.ends_with("..") { folder.parent().unwrap().parent().unwrap() } else { folder };
        self.change(|_| Ok(()))?;
        self.look(|state| {
            state.durable_entries.retain(|path, _| path.parent() != Some(folder));
            let inside = state.entries.iter().filter(|(path, _)| path.parent() == Some(folder));
            state.durable_entries.extend(inside.map(|(path, entry)| (path.clone(), *entry)));
            Ok(())
        })
    }
}

#[derive(Clone)]
struct SimulatedFile {
    disk: SimulatedDisk,
    file: usize,
    mode: Mode,
    path: PathBuf,
}

impl File for SimulatedFile {
    fn write_at(&self, position: u64, parts: &[&[u8]]) -> Result<()> {
        if self.mode == Mode::Synced {
            let aligned = |part: &&[u8]| part.as_ptr().addr() % BLOCK_BYTES + part.len() % BLOCK_BYTES == 0;
            assert!(
                (position as usize).is_multiple_of(BLOCK_BYTES) && parts.iter().all(aligned),
                "a direct write is misaligned"
            );
        }
        self.disk.change(|state| {
            let (cached, bytes) = (&mut state.files[self.file].cached, parts.concat());
            let end = position as usize + bytes.len();
            cached.resize(end.max(cached.len()), 0);
            cached[position as usize..end].copy_from_slice(&bytes);
            Ok(())
        })?;
        if self.mode == Mode::Synced { self.sync() } else { Ok(()) }
    }

    fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        self.disk
            .look(|state| Ok(state.files[self.file].cached[range.start as usize..range.end as usize].into()))
    }

    fn size_bytes(&self) -> Result<u64> {
        self.disk.look(|state| Ok(state.files[self.file].cached.len() as u64))
    }

    fn truncate(&self, size_bytes: u64) -> Result<()> {
        self.disk.change(|state| {
            state.files[self.file].cached.truncate(size_bytes as usize);
            Ok(())
        })
    }

    fn write_back(&self, _: Range<u64>) {}

    fn sync(&self) -> Result<()> {
        self.disk.change(|_| Ok(()))?;
        self.disk.look(|state| {
            let Content { cached, durable } = &mut state.files[self.file];
            if state.failing_sync.take_if(|part| self.path.to_str().unwrap().contains(*part)).is_some() {
                // As on Linux, the next sync would succeed without having written this.
                let len = cached.len();
                cached.clone_from(durable);
                cached.resize(len, 0);
                return Err(Error::unavailable(format!(
                    "cannot sync {}: Input/output error",
                    self.path.display()
                )));
            }
            durable.clone_from(cached);
            Ok(())
        })
    }

    fn map(&self, _: usize) -> Result<Arc<dyn Map>> {
        Ok(Arc::new(self.clone()))
    }
}

impl Map for SimulatedFile {
    fn slice(self: Arc<Self>, range: Range<usize>) -> Bytes {
        Bytes::copy_from_slice(&self.disk.0.lock().files[self.file].cached[range])
    }

    fn load(&self, _: Range<usize>) -> Result<()> {
        Ok(())
    }
}

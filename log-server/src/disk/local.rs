//! The operating system's file system.

use std::fs::{self, OpenOptions};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use lough_common::{Error, Result};
use memmap2::{MmapOptions, MmapRaw};

use super::{Disk, File, Map, Mode};

/// The most buffers that one system call takes.
const MOST_PARTS: usize = 1024;

/// The real disk.
#[derive(Clone, Copy, Debug)]
pub struct LocalDisk;

fn failed<'a>(action: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| Error::unavailable(format!("cannot {action} {}: {error}", path.display()))
}

impl Disk for LocalDisk {
    fn open(&self, path: &Path, mode: Mode) -> Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(true)
            .mode(0o600)
            .create(mode == Mode::Create)
            .truncate(mode == Mode::Create);
        let direct = (mode == Mode::Synced).then(|| open_direct(path, options.clone())).flatten();
        let sync_each_write = mode == Mode::Synced && direct.is_none();
        let file = direct.map_or_else(|| options.open(path), Ok).map_err(failed("open", path))?;
        Ok(Arc::new(LocalFile { file, path: path.into(), sync_each_write }))
    }

    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        let entries =
            fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        entries.map_err(failed("list", folder))
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to).map_err(failed("rename", from))
    }

    fn remove(&self, path: &Path) -> Result<()> {
        if path.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }
            .map_err(failed("remove", path))
    }

    fn create_folder(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).map_err(failed("create", folder))
    }

    fn sync_folder(&self, folder: &Path) -> Result<()> {
        fs::File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed("sync", folder))
    }
}

/// Opens a file to bypass the page cache and sync in the same call, where the file system allows it.
#[cfg(target_os = "linux")]
fn open_direct(path: &Path, mut options: OpenOptions) -> Option<fs::File> {
    use rustix::fs::OFlags;
    options.custom_flags((OFlags::DIRECT | OFlags::DSYNC).bits() as i32).open(path).ok()
}

#[cfg(not(target_os = "linux"))]
fn open_direct(_: &Path, _: OpenOptions) -> Option<fs::File> {
    None
}

struct LocalFile {
    file: fs::File,
    path: PathBuf,
    sync_each_write: bool,
}

impl File for LocalFile {
    fn write_at(&self, mut position: u64, parts: &[&[u8]]) -> Result<()> {
        let mut parts: Vec<IoSlice> = parts.iter().map(|part| IoSlice::new(part)).collect();
        let mut rest = &mut parts[..];
        while !rest.is_empty() {
            let write = || rustix::io::pwritev(&self.file, &rest[..rest.len().min(MOST_PARTS)], position);
            let written = rustix::io::retry_on_intr(write)
                .map_err(|error| failed("write", &self.path)(error.into()))?;
            position += written as u64;
            IoSlice::advance_slices(&mut rest, written);
        }
        if self.sync_each_write { self.sync() } else { Ok(()) }
    }

    fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        self.file.read_exact_at(&mut bytes, range.start).map_err(failed("read", &self.path))?;
        Ok(bytes)
    }

    fn size_bytes(&self) -> Result<u64> {
        Ok(self.file.metadata().map_err(failed("measure", &self.path))?.len())
    }

    fn truncate(&self, size_bytes: u64) -> Result<()> {
        self.file.set_len(size_bytes).map_err(failed("truncate", &self.path))
    }

    #[cfg(target_os = "linux")]
    fn write_back(&self, range: Range<u64>) {
        use std::os::fd::AsRawFd;
        let (start, len) = (range.start as i64, (range.end - range.start) as i64);
        // SAFETY: the call takes no pointer, and `self` keeps the descriptor open. A write that
        // fails is reported by the next sync.
        unsafe { libc::sync_file_range(self.file.as_raw_fd(), start, len, libc::SYNC_FILE_RANGE_WRITE) };
    }

    #[cfg(not(target_os = "linux"))]
    fn write_back(&self, _: Range<u64>) {}

    fn sync(&self) -> Result<()> {
        self.file.sync_data().map_err(failed("sync", &self.path))
    }

    fn map(&self, capacity_bytes: usize) -> Result<Arc<dyn Map>> {
        let map = MmapOptions::new()
            .len(capacity_bytes)
            .map_raw_read_only(&self.file)
            .map_err(failed("map", &self.path))?;
        Ok(Arc::new(LocalMap { map, path: self.path.clone() }))
    }
}

struct LocalMap {
    map: MmapRaw,
    path: PathBuf,
}

impl Map for LocalMap {
    fn slice(self: Arc<Self>, range: Range<usize>) -> Bytes {
        assert!(range.start <= range.end && range.end <= self.map.len(), "a slice lies outside its map");
        Bytes::from_owner(MappedRange { map: self, range })
    }

    fn load(&self, range: Range<usize>) -> Result<()> {
        // Unlike a page fault, this turns a failing disk into an error and not into a signal.
        #[cfg(target_os = "linux")]
        let advice = memmap2::Advice::PopulateRead;
        #[cfg(not(target_os = "linux"))]
        let advice = memmap2::Advice::WillNeed;
        match self.map.advise_range(advice, range.start, range.len()) {
            // Linux before 5.14 does not know the advice, and faults the pages in one by one.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            result => result.map_err(failed("read", &self.path)),
        }
    }
}

struct MappedRange {
    map: Arc<LocalMap>,
    range: Range<usize>,
}

impl AsRef<[u8]> for MappedRange {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the range is inside the map, which `self` keeps alive. By the contract of `slice`
        // it is inside the file and is never written again, and no mapped file is truncated. The
        // lock on the data folder keeps other nodes from doing either.
        unsafe { std::slice::from_raw_parts(self.map.map.as_ptr().add(self.range.start), self.range.len()) }
    }
}

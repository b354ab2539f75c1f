//! The file system, as the node needs it. It is a trait so that tests can cut the power.

mod local;
pub(crate) mod record;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
pub use local::LocalDisk;
use lough_common::Result;
pub use record::replace_file;

/// Writes to a file opened as [`Mode::Synced`] are aligned to this, in memory and in the file.
pub const BLOCK_BYTES: usize = 4096;

/// How a file is opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It must exist.
    Existing,
    /// It is made, or emptied. Only its owner may read it.
    Create,
    /// It must exist, and each write is durable when it returns.
    Synced,
}

/// Folders and files. Every error names its path. A change to a folder is durable only after
/// [`Disk::sync_folder`].
pub trait Disk: Send + Sync + 'static {
    /// Opens a file.
    fn open(&self, path: &Path, mode: Mode) -> Result<Arc<dyn File>>;
    /// What is directly inside a folder.
    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>>;
    /// Moves a file over any other of the new name.
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;
    /// Removes a file or an empty folder.
    fn remove(&self, path: &Path) -> Result<()>;
    /// Makes a folder and its parents, unless they are there.
    fn create_folder(&self, folder: &Path) -> Result<()>;
    /// Makes a folder's entries durable.
    fn sync_folder(&self, folder: &Path) -> Result<()>;
}

/// An open file.
pub trait File: Send + Sync {
    /// Writes all the parts, one after another.
    fn write_at(&self, position: u64, parts: &[&[u8]]) -> Result<()>;
    /// Reads exactly this range.
    fn read(&self, range: Range<u64>) -> Result<Vec<u8>>;
    /// Its length.
    fn size_bytes(&self) -> Result<u64>;
    /// Shortens it. It must not be mapped.
    fn truncate(&self, size_bytes: u64) -> Result<()>;
    /// Starts writing a range to the device, and promises nothing.
    fn write_back(&self, range: Range<u64>);
    /// Makes its content durable.
    fn sync(&self) -> Result<()>;
    /// Maps it for reading, with room to grow to `capacity_bytes`.
    fn map(&self, capacity_bytes: usize) -> Result<Arc<dyn Map>>;
}

/// A mapped file.
pub trait Map: Send + Sync {
    /// A range that has been written, and will not be written again.
    fn slice(self: Arc<Self>, range: Range<usize>) -> Bytes;
    /// Brings a range into memory in one go, and may block to do so.
    fn load(&self, range: Range<usize>) -> Result<()>;
}

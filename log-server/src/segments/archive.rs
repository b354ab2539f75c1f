//! The node's own folder in the archive, for readers that block.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use lough_common::Result;
use lough_common::batch::{Batch, HEADER_BYTES};
use lough_common::service::Archive;
use tokio::runtime::Handle;

pub(crate) struct NodeArchive {
    pub store: Arc<dyn Archive>,
    pub folder: String,
    runtime: Handle,
}

impl NodeArchive {
    /// To be called on the node's runtime, or on one of its blocking threads.
    pub fn new(store: Arc<dyn Archive>, node: u64) -> Self {
        Self { store, folder: format!("{node:016x}"), runtime: Handle::current() }
    }

    /// A segment's name there, which ends as its local path does: with its table's folder and its file.
    pub fn name(&self, path: &Path) -> String {
        let last =
            |path: Option<&Path>| path.and_then(Path::file_name).unwrap_or_default().display().to_string();
        format!("{}/{}/{}", self.folder, last(path.parent()), last(Some(path)))
    }

    /// Whole batches from the start of `wanted` on: those that it covers, and at least one. Blocks.
    pub(super) fn batches(&self, path: &Path, size_bytes: usize, wanted: Range<usize>) -> Result<Bytes> {
        let read = |len: usize| {
            let range = wanted.start as u64..size_bytes.min(wanted.start.saturating_add(len)) as u64;
            // A reader that planned on a local segment may be on an async worker.
            tokio::task::block_in_place(|| self.runtime.block_on(self.store.read(&self.name(path), range)))
        };
        let (bytes, mut whole) = (read(wanted.len().max(HEADER_BYTES))?, 0);
        while let Some(next) =
            Batch::claimed_bytes(&bytes[whole..]).filter(|next| whole + next <= bytes.len())
        {
            whole += next;
        }
        match Batch::claimed_bytes(&bytes) {
            _ if whole > 0 => Ok(bytes.slice(..whole)),
            Some(first) => read(first),
            None => Ok(bytes),
        }
    }
}

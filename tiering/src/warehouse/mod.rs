//! The store that holds the lakes of all tables.

mod archive;
mod cache;
mod location;

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lough_client::Client;
use lough_common::service::Archive;
use lough_common::{Error, Result};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::io::AsyncWriteExt;

use self::cache::BlockCache;
pub use self::location::StoreOptions;
use crate::paimon::{IndexCache, ManifestCache};

/// Where lakes are kept: the table `db.name` is in the folder `db.db/name`. Clones share one store.
#[derive(Clone)]
pub struct Warehouse {
    store: Arc<dyn ObjectStore>,
    location: Arc<str>,
    is_remote: bool,
    blocks: Option<Arc<BlockCache>>,
    pub(crate) manifests: Arc<ManifestCache>,
    pub(crate) indexes: Arc<IndexCache>,
}

impl Warehouse {
    /// A warehouse at the root of any store that supports create-if-absent writes. `location` is what
    /// other programs, and messages, call it.
    pub fn with_store(store: Arc<dyn ObjectStore>, location: &str) -> Self {
        Self {
            store,
            location: location.into(),
            is_remote: false,
            blocks: None,
            manifests: Arc::default(),
            indexes: Arc::default(),
        }
    }

    /// Whether it is an object store, and not a folder of this machine.
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    /// Keeps up to `size_bytes` of what is read from data files and segments in `folder`, which must be
    /// this cache's alone.
    pub fn with_cache(self, folder: PathBuf, size_bytes: u64) -> Result<Self> {
        Ok(Self { blocks: Some(Arc::new(BlockCache::open(folder, size_bytes)?)), ..self })
    }

    /// Fails with `Invalid` if the store lets a create-if-absent write replace a file, and with
    /// `Unavailable` if it cannot be written to at all.
    pub async fn check_store(&self) -> Result<()> {
        let path = Path::from_iter([".lough", &format!("probe-{}", uuid::Uuid::new_v4())]);
        self.write(&path, "first".into()).await?;
        let second = self.store.put_opts(&path, "second".into(), PutMode::Create.into()).await;
        let is_honoured = match second {
            Err(object_store::Error::AlreadyExists { .. }) => Ok(true),
            Ok(_)
            | Err(object_store::Error::NotImplemented { .. } | object_store::Error::NotSupported { .. }) => {
                Ok(false)
            }
            Err(error) if error.to_string().contains("501 Not Implemented") => Ok(false),
            Err(error) => Err(self.failed("write", &path, error)),
        };
        let removed = self.remove(&path).await;
        if !is_honoured? {
            return Err(Error::invalid(format!(
                "the store at {} does not honour create-if-absent writes, without which a commit could replace another; use a store that does",
                self.location
            )));
        }
        removed
    }

    /// Fails unless the node sees the same files here. On another machine, the same path or the same bucket's
    /// name may be another place, and the node would then let go of log that its own lake does not have.
    pub async fn check_shared_with(&self, node: &Client) -> Result<()> {
        let name = format!("probe-{}", uuid::Uuid::new_v4());
        Archive::put(self, &format!("{name}/file"), Bytes::new()).await?;
        let is_seen = node.sees_in_archive(&name).await;
        Archive::remove(self, vec![format!("{name}/file")]).await?;
        if !is_seen? {
            let location = &self.location;
            return Err(Error::invalid(format!(
                "{location} is not the same place here as on the node; share that folder, or give both the same store settings"
            )));
        }
        Ok(())
    }

    /// The absolute path or URL to give to Paimon's readers.
    pub fn location(&self) -> &str {
        &self.location
    }

    /// A path as a person would look it up.
    pub(crate) fn locate(&self, path: &Path) -> String {
        format!("{}/{path}", self.location.trim_end_matches('/'))
    }

    /// The error for a file whose content makes no sense.
    pub(crate) fn damaged(&self, path: &Path, cause: impl fmt::Display) -> Error {
        Error::damaged(format!("{} is damaged: {cause}", self.locate(path)))
    }

    /// The content of a file that may not exist.
    pub(crate) async fn find(&self, path: &Path) -> Result<Option<Bytes>> {
        match async { self.store.get(path).await?.bytes().await }.await {
            Ok(content) => Ok(Some(content)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failed("read", path, error)),
        }
    }

    /// The content of a file that has to exist.
    pub(crate) async fn read(&self, path: &Path) -> Result<Bytes> {
        self.find(path).await?.ok_or_else(|| self.missing(path))
    }

    /// Parts of a file that has to exist, and that never changes.
    pub(crate) async fn read_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let parts = match &self.blocks {
            Some(cache) => cache.read(&self.store, path, ranges).await,
            None => self.store.get_ranges(path, ranges).await,
        };
        parts.map_err(|error| match error {
            object_store::Error::NotFound { .. } => self.missing(path),
            error => self.failed("read", path, error),
        })
    }

    /// Exactly these bytes of a file that has to have them.
    pub(crate) async fn read_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        let wanted = range.end - range.start;
        let part = self.read_ranges(path, &[range]).await?.pop();
        part.filter(|part| part.len() as u64 == wanted).ok_or_else(|| self.damaged(path, "it is cut short"))
    }

    /// Writes a file, replacing any that is there.
    pub(crate) async fn write(&self, path: &Path, content: Bytes) -> Result<()> {
        self.store
            .put(path, content.into())
            .await
            .map(drop)
            .map_err(|error| self.failed("write", path, error))
    }

    /// Writes a file unless there is one, and returns what the file then holds. A store may keep a
    /// write and still report failure, so any error is settled by reading the file back.
    pub(crate) async fn create(&self, path: &Path, content: Bytes) -> Result<Bytes> {
        match self.store.put_opts(path, content.clone().into(), PutMode::Create.into()).await {
            Ok(_) => Ok(content),
            Err(error) => self.find(path).await?.ok_or_else(|| self.failed("write", path, error)),
        }
    }

    /// Writes a file of any size in parts.
    pub(crate) fn upload(&self, path: Path) -> Upload {
        let writer = BufWriter::new(self.store.clone(), path.clone()).with_max_concurrency(2);
        Upload { warehouse: self.clone(), path, writer: Some(writer) }
    }

    /// Removes a file, if it is there.
    pub(crate) async fn remove(&self, path: &Path) -> Result<()> {
        match self.store.delete(path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failed("remove", path, error)),
        }
    }

    /// The same for many files, in as few calls as the store allows.
    pub(crate) async fn remove_all(&self, paths: impl IntoIterator<Item = Path>) -> Result<()> {
        let paths: Vec<_> = paths.into_iter().map(Ok).collect();
        let mut outcomes = self.store.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failed("remove files in", &Path::default(), error)),
            }
        }
        Ok(())
    }

    /// Every file under a folder, at any depth.
    pub(crate) async fn list(&self, folder: &Path) -> Result<Vec<Path>> {
        let paths = self.store.list(Some(folder)).map_ok(|file| file.location).try_collect();
        paths.await.map_err(|error| self.failed("list", folder, error))
    }

    /// The error for a call that the store did not carry out.
    fn failed(&self, verb: &str, path: &Path, cause: impl fmt::Display) -> Error {
        Error::unavailable(format!("cannot {verb} {}: {cause}", self.locate(path)))
    }

    fn missing(&self, path: &Path) -> Error {
        Error::damaged(format!(
            "{} is missing; the table was dropped, or the file was removed or is in another warehouse",
            self.locate(path)
        ))
    }
}

/// A file that is being written. It appears when it is finished.
pub(crate) struct Upload {
    warehouse: Warehouse,
    path: Path,
    /// `None` once the file is finished.
    writer: Option<BufWriter>,
}

impl Upload {
    pub async fn send(&mut self, part: Bytes) -> Result<()> {
        let writer = self.writer.as_mut().ok_or_else(|| Error::internal("a finished file takes no more"))?;
        writer.put(part).await.map_err(|error| self.warehouse.failed("write", &self.path, error))
    }

    pub async fn finish(mut self) -> Result<()> {
        if let Some(writer) = &mut self.writer {
            writer.shutdown().await.map_err(|error| self.warehouse.failed("write", &self.path, error))?;
        }
        self.writer = None;
        Ok(())
    }
}

/// An object store keeps the parts of an upload that is neither finished nor aborted, and lists them nowhere.
impl Drop for Upload {
    fn drop(&mut self) {
        if let (Some(mut writer), Ok(runtime)) = (self.writer.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move { writer.abort().await });
        }
    }
}

impl fmt::Debug for Warehouse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Warehouse").field(&self.location).finish()
    }
}

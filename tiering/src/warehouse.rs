//! The store that holds the lakes of all tables.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use lough_common::{Error, Result};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::io::AsyncWriteExt;

use crate::paimon::{IndexCache, ManifestCache};

/// Where lakes are kept: the table `db.name` is in the folder `db.db/name`. Clones share one store.
#[derive(Clone)]
pub struct Warehouse {
    store: Arc<dyn ObjectStore>,
    location: Arc<str>,
    pub(crate) manifests: Arc<ManifestCache>,
    pub(crate) indexes: Arc<IndexCache>,
}

impl Warehouse {
    /// Opens a local path or a `file://` URL, and creates the folder if there is none.
    pub fn open(location: &str) -> Result<Self> {
        let unusable = |error: &dyn fmt::Display| {
            Error::invalid(format!("cannot use {location:?} as the warehouse: {error}"))
        };
        let folder = match location.split_once(":/").filter(|(scheme, _)| !scheme.contains('/')) {
            None => location.to_owned(),
            // Hadoop's tools write `file:/path`.
            Some(("file", path)) if !path.starts_with('/') || path.starts_with("//") => {
                let path = path.trim_start_matches('/');
                format!("/{}", Path::from_url_path(path).map_err(|error| unusable(&error))?)
            }
            Some(_) => return Err(unusable(&"give a local path, or a URL that starts with file:///")),
        };
        if std::path::Path::new(&folder).is_file() {
            return Err(unusable(&"it is a file; give a folder"));
        }
        let folder = std::fs::create_dir_all(&folder)
            .and_then(|()| std::fs::canonicalize(&folder))
            .map_err(|error| unusable(&error))?;
        let store = LocalFileSystem::new_with_prefix(&folder).map_err(|error| unusable(&error))?;
        let store = store.with_fsync(true).with_automatic_cleanup(true);
        Ok(Self::with_store(Arc::new(store), &folder.to_string_lossy()))
    }

    /// A warehouse at the root of any store that supports create-if-absent writes. `location` is what
    /// other programs, and messages, call it.
    pub fn with_store(store: Arc<dyn ObjectStore>, location: &str) -> Self {
        Self { store, location: location.into(), manifests: Arc::default(), indexes: Arc::default() }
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

    /// Parts of a file that has to exist.
    pub(crate) async fn read_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.store.get_ranges(path, ranges).await.map_err(|error| match error {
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
        Upload { warehouse: self.clone(), path, writer }
    }

    /// Removes a file, if it is there.
    pub(crate) async fn remove(&self, path: &Path) -> Result<()> {
        match self.store.delete(path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.failed("remove", path, error)),
        }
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
    writer: BufWriter,
}

impl Upload {
    pub async fn send(&mut self, part: Bytes) -> Result<()> {
        self.writer.put(part).await.map_err(|error| self.warehouse.failed("write", &self.path, error))
    }

    pub async fn finish(mut self) -> Result<()> {
        self.writer.shutdown().await.map_err(|error| self.warehouse.failed("write", &self.path, error))
    }
}

impl fmt::Debug for Warehouse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Warehouse").field(&self.location).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_and_its_url_are_one_warehouse() {
        let parent = tempfile::tempdir().unwrap();
        let parent = parent.path().display();
        let by_url = Warehouse::open(&format!("file://{parent}/the%20lake/")).unwrap();
        assert_eq!(by_url.location(), Warehouse::open(&format!("{parent}/the lake")).unwrap().location());
    }

    #[test]
    fn other_urls_are_refused() {
        for url in ["s3://bucket/lake", "file://host/lake"] {
            assert!(Warehouse::open(url).unwrap_err().to_string().contains("give a local path"));
        }
    }
}

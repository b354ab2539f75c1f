//! A warehouse that goes away, lies about its writes, or holds a writer up.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use lough_tiering::Warehouse;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Every read and write of a path that contains this fails.
    Unreachable(&'static str),
    /// The next write of such a path happens, and is answered with an error.
    FalseFailure(&'static str),
    /// The next write of such a path waits for [`FaultyStore::resume`] before it happens.
    Pause(&'static str),
}

#[derive(Debug)]
pub struct FaultyStore {
    inner: LocalFileSystem,
    pub fault: Mutex<Option<Fault>>,
    pub paused: Notify,
    pub resume: Notify,
}

impl FaultyStore {
    /// Another way into the same warehouse, with a fault of its own.
    pub fn over(warehouse: &Warehouse, fault: Fault) -> (Arc<Self>, Warehouse) {
        let inner =
            LocalFileSystem::new_with_prefix(warehouse.location()).unwrap().with_automatic_cleanup(true);
        let store = Arc::new(Self {
            inner,
            fault: Mutex::new(Some(fault)),
            paused: Notify::new(),
            resume: Notify::new(),
        });
        (store.clone(), Warehouse::with_store(store, warehouse.location()))
    }

    fn reach(&self, path: &Path) -> Result<()> {
        match *self.fault.lock() {
            Some(Fault::Unreachable(part)) if path.as_ref().contains(part) => Err(failure()),
            _ => Ok(()),
        }
    }
}

fn failure() -> object_store::Error {
    object_store::Error::Generic { store: "faulty", source: "500 Internal Server Error".into() }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.reach(path)?;
        let due = |fault: &mut Fault| matches!(*fault, Fault::FalseFailure(part) | Fault::Pause(part) if path.as_ref().contains(part));
        let fault = self.fault.lock().take_if(due);
        if let Some(Fault::Pause(_)) = fault {
            self.paused.notify_one();
            self.resume.notified().await;
        }
        let result = self.inner.put_opts(path, payload, options).await;
        if let Some(Fault::FalseFailure(_)) = fault { Err(failure()) } else { result }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.reach(path)?;
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.reach(path)?;
        self.inner.get_opts(path, options).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

//! Bounds the buckets that are being written, and with them threads, memory and open files.

use futures::{StreamExt, TryStreamExt, stream};
use lough_common::{Error, Result};
use tokio::sync::Semaphore;

pub(crate) struct Slots {
    all: Semaphore,
    /// A small share of all, so that a table whose files are slow leaves room for the others.
    per_commit: usize,
}

impl Slots {
    pub fn new() -> Self {
        let per_commit = std::thread::available_parallelism().map_or(1, usize::from).min(4);
        Self { all: Semaphore::new(8 * per_commit), per_commit }
    }

    /// Does the work for each item of one commit, a few at a time, and gives the results in any order.
    pub async fn run<I, T, F>(&self, items: Vec<I>, work: impl Fn(I) -> F) -> Result<Vec<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let work = &work;
        let job = |item| async move {
            let _slot = self.all.acquire().await.map_err(Error::internal)?;
            Box::pin(work(item)).await
        };
        stream::iter(items).map(job).buffer_unordered(self.per_commit).try_collect().await
    }
}

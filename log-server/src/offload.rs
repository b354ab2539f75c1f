//! Keeps long work off the threads that serve connections.

use lough_common::{Error, Result};

/// Work on less than this is done in place: it is over sooner than another thread would wake.
const IN_PLACE_BYTES: usize = 256 << 10;

/// Runs work that may block on a thread of its own.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

/// Runs work on about `size_bytes` of data wherever it is cheapest.
pub async fn by_size<T: Send + 'static>(
    size_bytes: usize,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    if size_bytes < IN_PLACE_BYTES { work() } else { blocking(work).await }
}

/// What a row costs in key state, in the bytes that [`by_size`] counts.
pub(crate) const KEYED_ROW_BYTES: usize = 512;

//! Whether the node may still serve.

use lough_common::{Error, Result};
use tokio::sync::watch;

/// Set once, for good. After a failed write or sync nobody knows what the disk holds, and a retry
/// that succeeds proves nothing, so the only safe way on is a restart from the journal.
#[derive(Clone)]
pub(crate) struct Health(watch::Sender<Option<Error>>);

impl Health {
    pub fn new() -> Self {
        Self(watch::Sender::new(None))
    }

    /// Stops the node, unless something else already has.
    pub fn stop(&self, cause: Error) {
        self.0.send_if_modified(|state| state.is_none() && state.replace(cause).is_none());
    }

    /// Passes a result on, and stops the node if it is an error.
    pub fn vital<T>(&self, result: Result<T>) -> Result<T> {
        result.inspect_err(|error| self.stop(error.clone()))
    }

    /// Fails with the cause once the node has stopped.
    pub fn check(&self) -> Result<()> {
        self.0.borrow().clone().map_or(Ok(()), Err)
    }

    /// Waits until the node stops, and returns the cause.
    pub async fn stopped(&self) -> Error {
        _ = self.0.subscribe().wait_for(Option::is_some).await;
        self.check().err().unwrap_or_else(|| Error::internal("the node is gone"))
    }
}

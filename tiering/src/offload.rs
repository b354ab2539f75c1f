//! Keeps long computations off the async workers, which the log server shares.

use futures::StreamExt;
use futures::stream::BoxStream;
use lough_common::{Error, Result};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// Runs `work` on a blocking thread. It must not wait for anything, so that the threads in use are
/// bounded by the streams being polled. A panic, as a decoder may raise on damaged bytes, is an error.
pub(crate) async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}

/// Produces a stream's next item on another task, while the consumer works on this one.
pub(crate) fn read_ahead<T: Send + 'static>(
    mut items: BoxStream<'static, Result<T>>,
) -> BoxStream<'static, Result<T>> {
    Box::pin(async_stream::try_stream! {
        let (sender, mut receiver) = mpsc::channel(1);
        let producer = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok(slot) = sender.reserve().await && let Some(item) = items.next().await {
                slot.send(item);
            }
        }));
        while let Some(item) = receiver.recv().await {
            yield item?;
        }
        // A producer that died must not pass for one that finished.
        producer.await.map_err(Error::internal)?;
    })
}

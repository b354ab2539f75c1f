//! Frames on a QUIC stream.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use futures::Stream;
use lough_common::wire::{FRAME_PREFIX_BYTES, Frame, frame_len};
use lough_common::{Error, Result};
use quinn::{ReadExactError, RecvStream, SendStream};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Sends one frame. A frame over the size limit is invalid; any other failure is the connection's.
pub async fn write_frame<M: Serialize>(stream: &mut SendStream, frame: Frame<M>) -> Result<()> {
    stream.write_all_chunks(&mut frame.encode()?).await.map_err(lost)
}

/// The frames of a stream, each at most `limit_bytes` long.
///
/// With a `budget`, a frame is not read until the budget has a permit for each of its bytes, and it
/// keeps them for as long as any of its batches lives.
pub fn read_frames<M: DeserializeOwned>(
    mut stream: RecvStream,
    limit_bytes: usize,
    budget: Option<Arc<Semaphore>>,
) -> impl Stream<Item = Result<Frame<M>>> {
    async_stream::try_stream! {
        loop {
            let mut prefix = [0; FRAME_PREFIX_BYTES];
            match stream.read_exact(&mut prefix).await {
                Err(ReadExactError::FinishedEarly(0)) => break,
                result => result.map_err(lost)?,
            }
            let len = frame_len(prefix, limit_bytes)?;
            let _permit = match &budget {
                Some(budget) => Some(budget.clone().acquire_many_owned(len as u32).await.map_err(lost)?),
                None => None,
            };
            let bytes = read_body(&mut stream, len).await?;
            yield Frame::decode(Bytes::from_owner(Body { bytes, _permit }))?;
        }
    }
}

async fn read_body(stream: &mut RecvStream, len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len);
    while bytes.len() < len {
        let missing = len - bytes.len();
        // A peer that stops in mid-frame must not keep its share of the budget for ever.
        let read = tokio::time::timeout(STALL_TIMEOUT, async {
            stream.read_buf(&mut (&mut bytes).limit(missing)).await
        });
        if read.await.map_err(lost)?.map_err(lost)? == 0 {
            return Err(lost("the stream ended inside a message"));
        }
    }
    Ok(bytes)
}

const STALL_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

struct Body {
    bytes: Vec<u8>,
    _permit: Option<OwnedSemaphorePermit>,
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

fn lost(cause: impl std::fmt::Display) -> Error {
    Error::unavailable(format!("the connection was lost: {cause}"))
}

//! One client's connection: its token first, and then its conversations.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use lough_client::transport::{MAX_UDP_PAYLOAD_BYTES, read_frames, transport_config, write_frame};
use lough_common::service::Service;
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{Error, Result, limits};
use quinn::{Connection, Incoming, RecvStream, SendStream, TransportConfig, VarInt};
use tokio::sync::Semaphore;

use super::Credentials;
use crate::measurements::CONNECTIONS;

const AUTHENTICATION_TIMEOUT: Duration = Duration::from_secs(10);
/// All that a client may send before its token has been accepted.
const AUTHENTICATION_BYTES: u32 = 4 << 10;

pub(super) fn unauthenticated_transport() -> TransportConfig {
    let mut config = transport_config(MAX_UDP_PAYLOAD_BYTES);
    config.max_concurrent_bidi_streams(1_u32.into()).receive_window(AUTHENTICATION_BYTES.into());
    config
}

pub(super) struct Door {
    pub credentials: Arc<Credentials>,
    pub admin: Arc<dyn Service>,
    /// A permit for each byte of the requests that are in memory.
    pub memory: Arc<Semaphore>,
}

impl Door {
    pub async fn serve(self: Arc<Self>, incoming: Incoming) {
        let Ok(connection) = incoming.await else { return };
        if !matches!(
            tokio::time::timeout(AUTHENTICATION_TIMEOUT, self.authenticate(&connection)).await,
            Ok(Ok(()))
        ) {
            return;
        }
        let connections = metrics::gauge!(CONNECTIONS);
        connections.increment(1);
        while let Ok((send, receive)) = connection.accept_bi().await {
            tokio::spawn(self.clone().converse(send, receive));
        }
        connections.decrement(1);
    }

    async fn authenticate(&self, connection: &Connection) -> Result<()> {
        let (mut send, receive) = connection.accept_bi().await.map_err(Error::unavailable)?;
        match pin!(read_frames(receive, AUTHENTICATION_BYTES as usize, None)).try_next().await? {
            Some(Frame { message: Request::Authenticate { token }, .. })
                if self.credentials.accepts(&token) => {}
            _ => {
                tracing::warn!(
                    "refused a client at {}: it did not present the token",
                    connection.remote_address()
                );
                let refusal =
                    Error::denied("the node refused the token; use the client.toml from its data folder");
                write_frame(&mut send, Frame::from(Err::<Reply, _>(refusal.clone()))).await?;
                // A close is not retransmitted, so the reason goes first, and has to have arrived.
                _ = send.finish();
                _ = send.stopped().await;
                return Err(refusal);
            }
        }
        connection.set_max_concurrent_bi_streams(limits::CONVERSATIONS.into());
        // Each stream has a window of its own. A shared one could be used up by streams that wait
        // for memory, while those that hold the memory wait for the window.
        connection.set_receive_window(VarInt::MAX);
        write_frame(&mut send, Frame::from(Ok::<_, Error>(Reply::Done))).await
    }

    async fn converse(self: Arc<Self>, mut send: SendStream, receive: RecvStream) {
        let requests = read_frames(receive, limits::FRAME_BYTES, Some(self.memory.clone()));
        let (mut replies, abandoned) = (self.admin.converse(requests.boxed()), send.stopped());
        let answer = async {
            let failure = loop {
                let sent = match replies.next().await {
                    Some(Ok(Frame { message, batches })) => {
                        write_frame(&mut send, Frame { message: Ok::<_, Error>(message), batches }).await
                    }
                    Some(Err(error)) => Err(error),
                    None => return,
                };
                if let Err(error) = sent {
                    break error;
                }
            };
            drop(replies);
            _ = write_frame(&mut send, Frame::from(Err::<Reply, _>(failure))).await;
        };
        tokio::select! {
            biased;
            () = answer => {}
            _ = abandoned => {}
        }
    }
}

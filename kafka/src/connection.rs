//! One client's connection. Its requests are answered in order, and writes go on while earlier ones commit.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lough_common::{Error, ErrorKind, Result, limits};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;

use crate::api::{self, Begun, Response};
use crate::sasl;
use crate::server::Front;
use crate::wire::{self, Request};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request may take to arrive, once it has been given its memory.
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
const IDLE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const MOST_IN_FLIGHT: usize = 256;
/// Bytes of one client's requests that are under way. More would only wait in memory, and leave the processor's cache.
const WINDOW_BYTES: usize = 16 << 20;
/// A request of this size needs no permit, so that heartbeats do not wait behind writes that do.
const FREE_BYTES: usize = 4 << 10;

/// The client at the other end of a connection.
pub(crate) struct Peer {
    pub front: Arc<Front>,
    pub address: SocketAddr,
    /// The host and the port under which it is to know this node.
    pub advertised: (String, u16),
    /// When a refusal of its records was last logged.
    pub warned: Mutex<Option<Instant>>,
    /// Goes when the client stops sending, though a request of its may still wait.
    pub presence: std::sync::Weak<()>,
}

pub(crate) async fn serve(front: Arc<Front>, socket: TcpStream) {
    let (Ok(local), Ok(address), Ok(())) =
        (socket.local_addr(), socket.peer_addr(), socket.set_nodelay(true))
    else {
        return;
    };
    let advertised = front.config.advertised_endpoint().ok().flatten();
    let advertised = advertised.unwrap_or_else(|| (local.ip().to_canonical().to_string(), local.port()));
    let present = Arc::new(());
    let presence = Arc::downgrade(&present);
    let peer = Arc::new(Peer { front, address, advertised, warned: Mutex::default(), presence });
    let ended = match &peer.front.tls {
        None => converse(&peer, present, socket).await,
        Some(tls) => match timeout(HANDSHAKE_TIMEOUT, tls.accept(socket)).await {
            Ok(Ok(socket)) => converse(&peer, present, socket).await,
            Ok(Err(error)) => Err(Error::denied(format!("TLS failed: {error}"))),
            Err(_) => Ok(()),
        },
    };
    if let Err(error) = ended
        && error.kind() != ErrorKind::Unavailable
    {
        tracing::warn!("closed the connection of a Kafka client at {address}: {error}");
    }
}

async fn converse(
    peer: &Arc<Peer>,
    present: Arc<()>,
    socket: impl AsyncRead + AsyncWrite + Unpin,
) -> Result<()> {
    let (reader, mut writer) = tokio::io::split(socket);
    let mut reader = BufReader::new(reader);
    if peer.front.config.security.sasl {
        let authenticated =
            timeout(HANDSHAKE_TIMEOUT, sasl::authenticate(&peer.front, &mut reader, &mut writer));
        authenticated.await.map_err(|_| Error::denied("it did not authenticate in time"))??;
    }
    // Neither half cancels the other, so a request that has been begun is also finished.
    let (queue, queued) = mpsc::channel(MOST_IN_FLIGHT);
    let receiving = async move {
        let _present = present;
        receive(peer, reader, queue).await
    };
    let (read, written) = tokio::join!(receiving, respond(queued, writer));
    read.and(written)
}

/// With the permits for its request's memory.
type Queued = (Response, Vec<OwnedSemaphorePermit>);

async fn receive(
    peer: &Arc<Peer>,
    mut reader: impl AsyncRead + Unpin,
    queue: mpsc::Sender<Queued>,
) -> Result<()> {
    let window = Arc::new(Semaphore::new(WINDOW_BYTES));
    loop {
        let len = tokio::select! {
            biased;
            () = queue.closed() => None,
            len = timeout(IDLE_TIMEOUT, wire::read_len(&mut reader, limits::FRAME_BYTES)) => len.unwrap_or(Ok(None))?,
        };
        let Some(len) = len else { return Ok(()) };
        let mut memory = Vec::new();
        if len > FREE_BYTES {
            memory.extend(window.clone().acquire_many_owned(len.min(WINDOW_BYTES) as u32).await);
            memory.extend(peer.front.memory.clone().acquire_many_owned(len as u32).await);
        }
        let body = timeout(BODY_TIMEOUT, wire::read_body(&mut reader, len)).await;
        let request =
            Request::parse(body.map_err(|_| Error::invalid("a request took too long to arrive"))??)?;
        let Begun { response, is_last } = api::begin(peer.clone(), request).await?;
        if queue.send((response, memory)).await.is_err() || is_last {
            return Ok(());
        }
    }
}

async fn respond(mut queued: mpsc::Receiver<Queued>, mut writer: impl AsyncWrite + Unpin) -> Result<()> {
    while let Some((response, memory)) = queued.recv().await {
        let response = response.await?;
        drop(memory);
        if let Some(response) = response {
            let written = timeout(IDLE_TIMEOUT, response.write_frame(&mut writer)).await;
            written.map_err(Error::unavailable)?.map_err(Error::unavailable)?;
        }
    }
    _ = timeout(HANDSHAKE_TIMEOUT, writer.shutdown()).await;
    Ok(())
}

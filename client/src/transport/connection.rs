//! The client's end of a connection.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use lough_common::service::{Replies, Requests, Service};
use lough_common::wire::{ALPN, Frame, Reply, Request};
use lough_common::{Error, Result, limits};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{Connection, ConnectionError, Endpoint, RecvStream, SendStream};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::Mutex;

use super::{SERVER_NAME, bind, read_frames, transport_config, write_frame};
use crate::Profile;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Also how soon a client finds out that its node has restarted.
const KEEP_ALIVE: Duration = Duration::from_secs(1);

/// A node, reached over QUIC. Each conversation is a stream of one connection.
#[derive(Clone)]
pub struct QuicService(Arc<Shared>);

struct Shared {
    profile: Profile,
    config: quinn::ClientConfig,
    max_payload_bytes: u16,
    current: Mutex<Option<(Endpoint, Connection)>>,
}

impl QuicService {
    /// Connects and authenticates. The node's certificate is always verified against the profile's
    /// `ca`. UDP payloads are at most `max_payload_bytes` long, and shorter if the path needs it.
    pub async fn connect(profile: &Profile, max_payload_bytes: u16) -> Result<Self> {
        if !profile.server.contains(':') {
            return Err(Error::invalid(format!(
                "the profile's server {:?} has no port; write HOST:PORT",
                profile.server
            )));
        }
        let config = client_config(profile, max_payload_bytes).map_err(|error| {
            Error::invalid(format!("cannot use the certificate {}: {error}", profile.ca.display()))
        })?;
        let shared =
            Shared { profile: profile.clone(), config, max_payload_bytes, current: Mutex::new(None) };
        shared.connection().await?;
        Ok(Self(Arc::new(shared)))
    }
}

impl Service for QuicService {
    fn converse(&self, requests: Requests) -> Replies {
        let shared = self.0.clone();
        stream::once(
            async move { shared.connection().await.map(|connection| converse(connection, requests)) },
        )
        .try_flatten()
        .boxed()
    }
}

impl Shared {
    async fn connection(&self) -> Result<Connection> {
        let mut current = self.current.lock().await;
        if let Some((_, connection)) =
            current.as_ref().filter(|(_, connection)| connection.close_reason().is_none())
        {
            return Ok(connection.clone());
        }
        let silent = || self.unreachable("it does not answer; is `lough serve` running there?");
        let opened = tokio::time::timeout(CONNECT_TIMEOUT, self.open()).await.map_err(|_| silent())??;
        Ok(current.insert(opened).1.clone())
    }

    /// Tries every address of the name at once, since UDP cannot tell a closed port from a slow one.
    async fn open(&self) -> Result<(Endpoint, Connection)> {
        let addresses =
            tokio::net::lookup_host(&self.profile.server).await.map_err(|error| self.unreachable(error))?;
        let attempts: Vec<_> = addresses.map(|address| Box::pin(self.open_at(address))).collect();
        if attempts.is_empty() {
            return Err(self.unreachable("the name has no address"));
        }
        Ok(futures::future::select_ok(attempts).await?.0)
    }

    async fn open_at(&self, address: SocketAddr) -> Result<(Endpoint, Connection)> {
        let local = match address {
            _ if address.ip().is_loopback() && address.is_ipv4() => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let endpoint = bind(SocketAddr::new(local, 0), Default::default(), None, self.max_payload_bytes)
            .map_err(|error| self.unreachable(error))?;
        let connecting = endpoint
            .connect_with(self.config.clone(), address, SERVER_NAME)
            .map_err(|error| self.unreachable(error))?;
        let connection = connecting.await.map_err(|error| self.explain(error))?;

        let request = Request::Authenticate { token: self.profile.token.clone() };
        match converse(connection.clone(), stream::iter([Ok(request.into())]).boxed()).next().await {
            Some(Ok(_)) => Ok((endpoint, connection)),
            Some(Err(error)) if !error.is_retryable() => Err(error.context(&self.profile.server)),
            _ => Err(self.explain(connection.closed().await)),
        }
    }

    fn explain(&self, error: ConnectionError) -> Error {
        let Profile { server, ca, .. } = &self.profile;
        match error {
            // QUIC carries TLS alerts in this range of codes.
            ConnectionError::TransportError(error) if (0x100..0x200).contains(&u64::from(error.code)) => {
                Error::denied(format!(
                    "the certificate of {server} does not verify against {}: {}",
                    ca.display(),
                    error.reason
                ))
            }
            other => self.unreachable(other),
        }
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Error::unavailable(format!("cannot reach {}: {cause}", self.profile.server))
    }
}

fn client_config(
    profile: &Profile,
    max_payload_bytes: u16,
) -> Result<quinn::ClientConfig, Box<dyn std::error::Error>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&profile.ca)?)?;
    let mut tls = rustls::ClientConfig::builder_with_provider(crate::transport::crypto_provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.alpn_protocols = vec![ALPN.to_vec()];
    let mut transport = transport_config(max_payload_bytes);
    transport.keep_alive_interval(Some(KEEP_ALIVE));
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls)?));
    config.transport_config(Arc::new(transport));
    Ok(config)
}

async fn open_stream(connection: &Connection) -> Result<(SendStream, RecvStream)> {
    let full = |_| {
        let most = limits::CONVERSATIONS;
        Error::busy(format!(
            "one client may have {most} producers, consumers and calls open; close some, or connect another"
        ))
    };
    tokio::time::timeout(CONNECT_TIMEOUT, connection.open_bi())
        .await
        .map_err(full)?
        .map_err(Error::unavailable)
}

fn converse(connection: Connection, mut requests: Requests) -> Replies {
    Box::pin(async_stream::try_stream! {
        let (mut send, receive) = open_stream(&connection).await?;
        let mut sending = pin!(futures::FutureExt::fuse(async move {
            while let Some(request) = requests.try_next().await? {
                write_frame(&mut send, request).await?;
            }
            Ok::<_, Error>(())
        }));
        let mut replies = pin!(read_frames::<Result<Reply>>(receive, limits::FRAME_BYTES, None));
        loop {
            let next = tokio::select! {
                biased;
                // When the node stops listening, its reason is among the replies.
                sent = &mut sending => match sent {
                    Err(error) if !error.is_retryable() => Err(error),
                    _ => continue,
                },
                next = replies.try_next() => next,
            };
            let Some(Frame { message, batches }) = next? else { break };
            yield Frame { message: message?, batches };
        }
    })
}

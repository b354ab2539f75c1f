//! The QUIC front end. Each stream is a conversation, which it passes to the node as it is.

mod connection;
mod credentials;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

pub use credentials::Credentials;
use lough_client::transport::{self, MAX_UDP_PAYLOAD_BYTES};
use lough_common::service::SqlEngine;
use lough_common::wire::ALPN;
use lough_common::{Error, Result, limits};
use quinn::crypto::rustls::QuicServerConfig;
use quinn::{Endpoint, EndpointConfig, ServerConfig};
use ring::hmac;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::sync::Semaphore;

use self::connection::Door;
use crate::{Node, Principal};

const MOST_CONNECTIONS: usize = 10_000;

/// Serves a node over QUIC until it is shut down.
pub struct QuicServer {
    endpoint: Endpoint,
}

impl QuicServer {
    /// Starts listening.
    pub fn bind(
        address: SocketAddr,
        credentials: Arc<Credentials>,
        node: &Node,
        sql: Option<Arc<dyn SqlEngine>>,
    ) -> Result<Self> {
        if node.config().request_memory_bytes < limits::FRAME_BYTES {
            return Err(Error::invalid(
                "the memory for requests must be at least 64mb, to hold the largest one",
            ));
        }
        let mut config =
            EndpointConfig::new(Arc::new(hmac::Key::new(hmac::HMAC_SHA256, &credentials.reset_key)));
        // The default ids carry a mark of this process, and those of the last one would be ignored.
        config.cid_generator(|| Box::new(quinn_proto::RandomConnectionIdGenerator::default()));
        let server = server_config(&credentials).map_err(Error::internal)?;
        let endpoint = transport::bind(address, config, Some(server), MAX_UDP_PAYLOAD_BYTES)
            .map_err(|error| Error::unavailable(format!("cannot listen for QUIC on {address}: {error}")))?;

        let memory = Arc::new(Semaphore::new(node.config().request_memory_bytes));
        let door = Arc::new(Door { credentials, admin: node.session(Principal::Admin, sql), memory });
        let listener = endpoint.clone();
        tokio::spawn(async move {
            while let Some(incoming) = listener.accept().await {
                match listener.open_connections() {
                    MOST_CONNECTIONS.. => incoming.refuse(),
                    _ => _ = tokio::spawn(door.clone().serve(incoming)),
                }
            }
        });
        Ok(Self { endpoint })
    }

    /// The address that it listens on.
    pub fn address(&self) -> Result<SocketAddr> {
        self.endpoint.local_addr().map_err(Error::internal)
    }

    /// Tells every client that the node is going, so that they do not wait to find out.
    pub async fn shutdown(self) {
        self.endpoint.close(0_u32.into(), b"the node is shutting down");
        _ = tokio::time::timeout(Duration::from_secs(1), self.endpoint.wait_idle()).await;
    }
}

fn server_config(credentials: &Credentials) -> Result<ServerConfig, Box<dyn std::error::Error>> {
    let mut tls = rustls::ServerConfig::builder_with_provider(transport::crypto_provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_no_client_auth()
        .with_single_cert(
            vec![credentials.certificate.clone().into()],
            PrivatePkcs8KeyDer::from(credentials.key.clone()).into(),
        )?;
    tls.alpn_protocols = vec![ALPN.to_vec()];
    let mut config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    config.transport_config(Arc::new(connection::unauthenticated_transport()));
    Ok(config)
}

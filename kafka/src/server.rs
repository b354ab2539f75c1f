//! Accepts connections, and holds what they share.

use std::net::SocketAddr;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use kafka_protocol::protocol::StrBytes;
use lough_client::Client;
use lough_common::{Error, Result};
use lough_log_server::broker::Broker;
use lough_log_server::{Credentials, Node, Principal};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::groups::Groups;
use crate::{KafkaConfig, connection, offsets_topic};

const MOST_CONNECTIONS: usize = 10_000;
const CONNECTIONS: &str = "lough_kafka_connections";

/// Serves a node to Kafka's clients until it is dropped.
pub struct KafkaServer {
    address: SocketAddr,
    _serving: AbortOnDropHandle<()>,
}

pub(crate) struct Front {
    pub config: KafkaConfig,
    pub broker: Broker,
    /// For what Kafka's clients do as Lough's own would.
    pub admin: Client,
    pub groups: Groups,
    pub credentials: Arc<Credentials>,
    pub cluster_id: StrBytes,
    pub tls: Option<TlsAcceptor>,
    /// A permit for each byte of the requests that are in memory.
    pub memory: Arc<Semaphore>,
    /// A permit for each batch that may be very large once it is decompressed.
    pub large_batches: Semaphore,
}

impl KafkaServer {
    /// Starts listening. Fails with `Unavailable` if the address is taken.
    pub async fn bind(config: KafkaConfig, credentials: Arc<Credentials>, node: &Node) -> Result<Self> {
        config.check()?;
        let cannot_listen =
            |error| Error::unavailable(format!("cannot listen for Kafka on {}: {error}", config.address));
        let listener = TcpListener::bind(config.address).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        metrics::describe_gauge!(CONNECTIONS, metrics::Unit::Count, "Connections of Kafka's clients.");
        let front = Arc::new(Front {
            broker: node.broker(),
            admin: Client::new(node.session(Principal::Kafka, None)),
            groups: Groups::open(node.broker())?,
            cluster_id: BASE64_URL_SAFE_NO_PAD.encode(credentials.cluster_id()).into(),
            tls: config.security.tls.then(|| config.tls(&credentials)).transpose()?,
            memory: Arc::new(Semaphore::new(node.config().request_memory_bytes)),
            large_batches: Semaphore::new(
                std::thread::available_parallelism().map_or(1, NonZero::get).min(4),
            ),
            credentials,
            config,
        });
        let serving = async move {
            tokio::join!(
                front.groups.keep_time(),
                offsets_topic::keep_copying(&front.broker),
                accept(listener, &front)
            );
        };
        Ok(Self { address, _serving: AbortOnDropHandle::new(tokio::spawn(serving)) })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

async fn accept(listener: TcpListener, front: &Arc<Front>) {
    let (mut connections, gauge) = (JoinSet::new(), metrics::gauge!(CONNECTIONS));
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                Ok((socket, _)) => _ = connections.spawn(connection::serve(front.clone(), socket)),
                Err(error) => {
                    tracing::warn!("cannot accept a Kafka client: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
            Some(_) = connections.join_next() => {}
        }
        gauge.set(connections.len() as f64);
    }
}

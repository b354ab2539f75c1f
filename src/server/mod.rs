//! Wires a node, its lake, SQL and its ports together.

mod http;
mod kafka;
mod last_start;
mod settings;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
pub use kafka::KafkaSettings;
use lough_client::{Client, Profile};
use lough_kafka::KafkaServer;
use lough_log_server::disk::{LocalDisk, replace_file};
use lough_log_server::{Credentials, Node, Principal, QuicServer};
use lough_sql::Engine;
use lough_tiering::{Tiering, UnionSnapshots, Warehouse};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
pub use settings::Settings;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use self::last_start::LastStart;

const QUIC_PORT: u16 = 9123;
const KAFKA_PORT: u16 = 9092;
const HTTP_PORT: u16 = 9124;

/// A node that is serving. There can be one in a process.
pub struct Server {
    pub node: Node,
    pub profile: Profile,
    pub profile_path: PathBuf,
    quic: QuicServer,
    kafka: KafkaServer,
    tiering: JoinHandle<()>,
    stop_tiering: CancellationToken,
    _http: AbortOnDropHandle<Result<()>>,
}

/// Sends Lough's own log lines to standard error. What its libraries log reaches it as errors anyway.
pub fn start_logging(level: tracing::Level) {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("lough", level)).init();
}

impl Server {
    pub async fn start(settings: Settings) -> Result<Self> {
        // The usual soft limit is far below what the system allows, and each busy bucket takes a file.
        let files = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
        let metrics = http::record_metrics()?;

        let folder = std::fs::create_dir_all(&settings.data_dir)
            .and_then(|()| settings.data_dir.canonicalize())
            .with_context(|| format!("cannot use {} as the data folder", settings.data_dir.display()))?;
        let last = LastStart::load(&folder)?;
        let address = |given: Option<SocketAddr>, remembered: u16, usual: u16| {
            given.unwrap_or((Ipv4Addr::LOCALHOST, if settings.any_port { remembered } else { usual }).into())
        };
        let kafka =
            settings.kafka.clone().config(address(settings.kafka.listen, last.kafka_port, KAFKA_PORT))?;
        let warehouse = Warehouse::open(
            &settings.warehouse.clone().map_or_else(|| last.default_warehouse(&folder), Ok)?,
        )?;
        let snapshots = Arc::new(UnionSnapshots::new(warehouse.clone()));
        let node = Node::open(&folder, settings.node(), Arc::new(LocalDisk), snapshots).await?;
        let credentials = Arc::new(Credentials::open(&LocalDisk, &folder)?);
        let own_client = Client::new(node.session(Principal::Node, None));
        last.check_warehouse(&own_client, &warehouse).await?;
        let tiering = Tiering::new(own_client, warehouse.clone());
        let sql =
            Engine::new(warehouse.clone(), tiering.clone(), folder.join("spill"), settings.query_memory)?;

        let remedy = "stop what is using it, or choose another with --listen, --kafka, --http or --any-port";
        let with_remedy = |error: lough_common::Error| {
            if error.is_retryable() { anyhow::anyhow!("{error}; {remedy}") } else { error.into() }
        };
        let quic = QuicServer::bind(
            address(settings.listen, last.quic_port, QUIC_PORT),
            credentials.clone(),
            &node,
            Some(Arc::new(sql)),
        )
        .map_err(with_remedy)?;
        let advertised = kafka.advertised.clone();
        let kafka = KafkaServer::bind(kafka, credentials.clone(), &node).await.map_err(with_remedy)?;
        let http_address = address(settings.http, last.http_port, HTTP_PORT);
        let listener = TcpListener::bind(http_address).await.map_err(|error| {
            anyhow::anyhow!("cannot listen for HTTP on {http_address}: {error}; {remedy}")
        })?;
        let (quic_address, http_address) = (quic.address()?, listener.local_addr()?);

        // Only ports that were picked are kept, so that `--any-port` never lands on the usual ones.
        let (quic_port, kafka_port, http_port) = if settings.any_port {
            (quic_address.port(), kafka.address().port(), http_address.port())
        } else {
            (last.quic_port, last.kafka_port, last.http_port)
        };
        LastStart {
            data_dir: folder.clone(),
            warehouse: warehouse.location().into(),
            quic_port,
            kafka_port,
            http_port,
        }
        .save()?;
        let profile = Profile {
            server: reachable(quic_address),
            kafka: advertised.or_else(|| Some(reachable(kafka.address()))),
            http: Some(reachable(http_address)),
            warehouse: Some(warehouse.location().into()),
            ca: Credentials::authority_path(&folder),
            token: credentials.token().into(),
        };
        let profile_path = folder.join("client.toml");
        replace_file(&LocalDisk, &profile_path, profile.to_toml()?.as_bytes())?;

        let stop_tiering = CancellationToken::new();
        let tiering = tokio::spawn(tiering.run(stop_tiering.clone()));
        let _http =
            AbortOnDropHandle::new(tokio::spawn(http::serve(listener, node.clone(), credentials, metrics)));
        Ok(Self { node, profile, profile_path, quic, kafka, tiering, stop_tiering, _http })
    }

    /// Stops tiering and the ports, and then the node with a last checkpoint.
    pub async fn stop(self) -> Result<()> {
        self.stop_tiering.cancel();
        let tiering = self.tiering.await;
        drop(self.kafka);
        self.quic.shutdown().await;
        self.node.shutdown().await?;
        tiering.context("tiering failed")
    }
}

/// The address at which a client on this machine reaches a listener.
fn reachable(mut address: SocketAddr) -> String {
    match address.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
        _ => {}
    }
    address.to_string()
}

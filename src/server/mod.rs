//! Wires a node, its lake, SQL and its ports together.

mod http;
mod kafka;
mod last_start;
mod rest_catalog;
mod settings;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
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
const FLIGHT_PORT: u16 = 9125;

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
    flight: AbortOnDropHandle<lough_common::Result<()>>,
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
        let flight_address = address(settings.flight, last.flight_port, FLIGHT_PORT);
        ensure!(
            flight_address.ip().is_loopback() || settings.flight_tls_host.is_some(),
            "the token would cross the network in the clear; name the host that Flight SQL's clients use with --flight-tls-host"
        );
        let location = settings.warehouse.clone().map_or_else(|| last.default_warehouse(&folder), Ok)?;
        let mut warehouse = Warehouse::open_with(&location, &settings.store)?;
        if warehouse.is_remote() {
            warehouse = warehouse.with_cache(folder.join("cache"), settings.warehouse_cache as u64)?;
        }
        last.check_store(&warehouse).await?;
        let snapshots = Arc::new(UnionSnapshots::new(warehouse.clone()));
        let node =
            Node::open(&folder, settings.node(), Arc::new(LocalDisk), snapshots, Arc::new(warehouse.clone()))
                .await?;
        let credentials = Arc::new(Credentials::open(&LocalDisk, &folder)?);
        let own_client = Client::new(node.session(Principal::Node, None));
        last.check_warehouse(&node, &own_client, &warehouse).await?;
        let tiering = Tiering::new(own_client, warehouse.clone());
        let sql = Arc::new(Engine::new(
            warehouse.clone(),
            tiering.clone(),
            folder.join("spill"),
            settings.query_memory,
        )?);
        let admin = Client::new(node.session(Principal::Admin, Some(sql.clone())));

        let remedy =
            "stop what is using it, or choose another with --listen, --kafka, --flight, --http or --any-port";
        let with_remedy = |error: lough_common::Error| {
            if error.is_retryable() { anyhow::anyhow!("{error}; {remedy}") } else { error.into() }
        };
        let quic = QuicServer::bind(
            address(settings.listen, last.quic_port, QUIC_PORT),
            credentials.clone(),
            &node,
            Some(sql),
        )
        .map_err(with_remedy)?;
        let advertised = kafka.advertised.clone();
        let kafka = KafkaServer::bind(kafka, credentials.clone(), &node).await.map_err(with_remedy)?;
        let listen = async |what, address: SocketAddr| {
            let listener = TcpListener::bind(address).await;
            listener
                .map_err(|error| anyhow::anyhow!("cannot listen for {what} on {address}: {error}; {remedy}"))
        };
        let listener = listen("HTTP", address(settings.http, last.http_port, HTTP_PORT)).await?;
        let flight = listen("Flight SQL", flight_address).await?;
        let (quic_address, http_address, flight_address) =
            (quic.address()?, listener.local_addr()?, flight.local_addr()?);

        // Only ports that were picked are kept, so that `--any-port` never lands on the usual ones.
        let (quic_port, kafka_port, flight_port, http_port) = if settings.any_port {
            (quic_address.port(), kafka.address().port(), flight_address.port(), http_address.port())
        } else {
            (last.quic_port, last.kafka_port, last.flight_port, last.http_port)
        };
        LastStart {
            data_dir: folder.clone(),
            warehouse: warehouse.location().into(),
            quic_port,
            kafka_port,
            flight_port,
            http_port,
        }
        .save()?;
        let profile = Profile {
            server: reachable(quic_address),
            kafka: advertised.or_else(|| Some(reachable(kafka.address()))),
            flight: Some(match &settings.flight_tls_host {
                Some(host) => format!("{host}:{}", flight_address.port()),
                None => reachable(flight_address),
            }),
            http: Some(reachable(http_address)),
            warehouse: Some(warehouse.location().into()),
            ca: Credentials::authority_path(&folder),
            token: credentials.token().into(),
        };
        let profile_path = folder.join("client.toml");
        replace_file(&LocalDisk, &profile_path, profile.to_toml()?.as_bytes())?;

        if warehouse.is_remote() {
            node.start_archiving();
        }
        let stop_tiering = CancellationToken::new();
        if settings.no_tiering {
            stop_tiering.cancel();
        }
        let tiering = tokio::spawn(tiering.run(stop_tiering.clone()));
        let catalog = rest_catalog::routes(admin.clone(), warehouse);
        let _http = AbortOnDropHandle::new(tokio::spawn(http::serve(
            listener,
            node.clone(),
            credentials.clone(),
            metrics,
            catalog,
        )));
        let tls = settings.flight_tls_host.map(|host| credentials.issue(vec![host])).transpose()?;
        let flight =
            AbortOnDropHandle::new(tokio::spawn(lough_flight::serve(flight, tls, admin, move |token| {
                credentials.accepts(token)
            })));
        Ok(Self { node, profile, profile_path, quic, kafka, tiering, stop_tiering, _http, flight })
    }

    /// Stops tiering and the ports, and then the node with a last checkpoint.
    pub async fn stop(self) -> Result<()> {
        self.stop_tiering.cancel();
        let tiering = self.tiering.await;
        drop((self.kafka, self.flight));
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

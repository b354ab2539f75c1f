//! `lough serve`: runs a node until it is told to stop.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::server::{self, KafkaSettings, Server, Settings};
use crate::stop::Stop;

/// Run a node
///
/// When it accepts requests, it writes DIR/client.toml for clients and prints a line that starts
/// with `ready`. SIGTERM or Ctrl-C stops it cleanly.
#[derive(clap::Args)]
pub struct Args {
    /// Where the node keeps its log, catalog and keys [default: ./lough-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Where the Paimon tables go: a path, or a file://, s3://, gs://, az:// or abfss:// URL [default: the last one used, else DIR/warehouse]
    #[arg(long, value_name = "URL")]
    warehouse: Option<String>,
    /// A TOML file of settings. Flags override it
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The address for QUIC [default: 127.0.0.1:9123]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// The address for /metrics, /healthz and Paimon's REST catalog [default: 127.0.0.1:9124]
    #[arg(long, value_name = "IP:PORT")]
    http: Option<SocketAddr>,
    /// The address for Arrow Flight SQL [default: 127.0.0.1:9125]
    #[arg(long, value_name = "IP:PORT")]
    flight: Option<SocketAddr>,
    /// Serve Flight SQL over TLS, with a certificate for this host that the node's ca.pem signs
    #[arg(long, value_name = "HOST")]
    flight_tls_host: Option<String>,
    /// Leave tiering and the lake's upkeep to `lough tier`
    #[arg(long)]
    no_tiering: bool,
    /// Pick free ports, and keep them over restarts
    #[arg(long)]
    any_port: bool,
    #[command(flatten)]
    kafka: KafkaSettings,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let file = self.config.as_deref().map(Settings::load).transpose()?.unwrap_or_default();
        let settings = Settings {
            data_dir: self.data_dir.unwrap_or(file.data_dir),
            warehouse: self.warehouse.or(file.warehouse),
            listen: self.listen.or(file.listen),
            http: self.http.or(file.http),
            flight: self.flight.or(file.flight),
            flight_tls_host: self.flight_tls_host.or(file.flight_tls_host),
            no_tiering: self.no_tiering || file.no_tiering,
            any_port: self.any_port || file.any_port,
            kafka: self.kafka.or(file.kafka),
            ..file
        };
        server::start_logging(tracing::Level::INFO);
        let mut stop = Stop::listen()?;
        let server = Server::start(settings).await?;
        let profile = &server.profile;
        let [kafka, flight, http] =
            [&profile.kafka, &profile.flight, &profile.http].map(|it| it.as_deref().unwrap_or_default());
        // A node goes on whether or not anybody reads its output.
        _ = writeln!(
            std::io::stdout(),
            "ready server={} kafka={kafka} flight={flight} http={http} profile={}",
            profile.server,
            server.profile_path.display()
        );

        let failure = tokio::select! {
            () = stop.asked() => None,
            cause = server.node.stopped() => Some(cause),
        };
        tracing::info!("stopping");
        let stopped = server.stop().await;
        failure.map_or(stopped, |cause| Err(cause.into())).context(
            "the node stopped; all that it acknowledged is safe, so fix the cause and start it again",
        )
    }
}

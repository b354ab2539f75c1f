//! `lough tier`: the tiering service, as a process of its own.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use lough_client::Client;
use lough_tiering::{Tiering, Warehouse};
use tokio_util::sync::CancellationToken;

use crate::connect::ProfileArgs;
use crate::server::{self, Settings};
use crate::stop::Stop;

/// Tier a node's tables and keep their lakes up, until SIGTERM or Ctrl-C
///
/// This takes the work off a node that runs with --no-tiering. It has to reach the warehouse that the
/// profile names. More than one is safe, but they repeat each other's work.
#[derive(clap::Args)]
pub struct Args {
    /// A file of settings as for `lough serve`, of which only [store] is read
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    profile: ProfileArgs,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let settings = self.config.as_deref().map(Settings::load).transpose()?.unwrap_or_default();
        let profile = self.profile.load()?;
        let location = profile
            .warehouse
            .as_deref()
            .context("the profile names no warehouse; copy the node's client.toml again")?;
        server::start_logging(tracing::Level::INFO);
        let mut stop = Stop::listen()?;
        let (client, warehouse) =
            (Client::connect(&profile).await?, Warehouse::open_with(location, &settings.store)?);
        warehouse.check_store().await?;
        warehouse.check_shared_with(&client).await?;
        _ = writeln!(std::io::stdout(), "ready warehouse={}", warehouse.location());

        let shutdown = CancellationToken::new();
        let service = tokio::spawn(Tiering::new(client, warehouse).run(shutdown.clone()));
        stop.asked().await;
        shutdown.cancel();
        Ok(service.await?)
    }
}

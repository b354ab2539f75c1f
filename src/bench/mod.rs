//! `lough bench`: load tests of a running node.

mod consume;
mod events;
mod freshness;
mod latency;
mod load;
mod lookup;
mod produce;
mod records;
mod report;
mod scan;
mod series;
mod verify;

use std::sync::Arc;

use anyhow::Result;
use lough_client::Client;
use lough_client::transport::{MAX_UDP_PAYLOAD_BYTES, QuicService};

use crate::connect::ProfileArgs;
use crate::output::FormatArgs;

/// Load-test a running node
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    test: Test,
    /// The largest UDP payload to use. Loopback carries the default, and Ethernet 1452
    #[arg(long, value_name = "BYTES", global = true, default_value_t = MAX_UDP_PAYLOAD_BYTES,
          value_parser = clap::value_parser!(u16).range(1200..=i64::from(MAX_UDP_PAYLOAD_BYTES)))]
    mtu: u16,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    profile: ProfileArgs,
}

#[derive(clap::Subcommand)]
enum Test {
    Produce(produce::Args),
    Consume(consume::Args),
    Latency(latency::Args),
    Lookup(lookup::Args),
    Scan(scan::Args),
    Freshness(freshness::Args),
    Records(records::Args),
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let connect = async || {
            anyhow::Ok(Client::new(Arc::new(QuicService::connect(&self.profile.load()?, self.mtu).await?)))
        };
        let mut output = self.format.stdout();
        let report = match self.test {
            Test::Produce(args) => args.run(&connect().await?).await?,
            Test::Consume(args) => args.run(&connect().await?).await?,
            Test::Latency(args) => args.run(&connect().await?).await?,
            Test::Lookup(args) => args.run(&connect().await?).await?,
            Test::Scan(args) => args.run(&connect().await?, &self.profile.load()?).await?,
            Test::Freshness(args) => args.run(&connect().await?).await?,
            Test::Records(args) => return args.run(&mut output),
        };
        report.print(&mut output)
    }
}

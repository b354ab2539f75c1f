//! The `lough` binary: one module per subcommand, and `server`, which wires a node together.

mod bench;
mod connect;
mod consume;
mod demo;
mod get;
mod output;
mod produce;
mod serve;
mod server;
mod sql;
mod stop;
mod table_options;
mod tier;

use std::io;
use std::process::ExitCode;

use clap::Parser;

/// Batches are allocated on one thread and freed on another, which the system allocator does badly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Streaming storage: a durable log, lookups by key and an Apache Paimon lake, with one query over all of it
#[derive(Parser)]
#[command(
    name = "lough",
    version,
    after_help = "To see it work, run `lough demo`. To start a node, run `lough serve`."
)]
enum Command {
    Demo(demo::Args),
    Serve(serve::Args),
    Sql(sql::Args),
    Produce(produce::Args),
    Consume(consume::Args),
    Get(get::Args),
    Tier(tier::Args),
    Bench(bench::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(args) => args.run().await,
            Self::Serve(args) => args.run().await,
            Self::Sql(args) => args.run().await,
            Self::Produce(args) => args.run().await,
            Self::Consume(args) => args.run().await,
            Self::Get(args) => args.run().await,
            Self::Tier(args) => args.run().await,
            Self::Bench(args) => args.run().await,
        }
    }
}

fn main() -> ExitCode {
    let command = Command::parse();
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // A thread may be blocked on standard input, and nothing else is left to wait for.
        runtime.shutdown_background();
        outcome
    });
    let closed_pipe = |cause: &(dyn std::error::Error + 'static)| {
        cause.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
    };
    match outcome {
        Err(error) if !error.chain().any(closed_pipe) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

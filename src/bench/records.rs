//! The load tests' records, for another system to be given.

use std::io::{self, BufWriter};
use std::num::NonZeroU64;

use anyhow::Result;
use arrow::ipc::writer::StreamWriter;

use super::load::RecordArgs;
use super::series::Series;
use crate::output::Output;

/// Print the records that the tests write, to give another system the same
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    records: RecordArgs,
    /// Print what `produce` writes with this many records [default: the records that it cycles through]
    #[arg(long = "records")]
    count: Option<u64>,
    /// Spread them over this many keys, as `produce` does
    #[arg(long, requires = "count")]
    keys: Option<NonZeroU64>,
    /// Print an Arrow IPC stream, and not text
    #[arg(long)]
    arrow: bool,
}

impl Args {
    pub fn run(self, output: &mut Output) -> Result<()> {
        let pool = self.records.pool()?;
        let batches: Box<dyn Iterator<Item = _>> = match self.count {
            Some(count) => Box::new(Series::new(count, self.keys).batches(&pool)),
            None => Box::new(std::iter::once(Ok(pool.clone()))),
        };
        if self.arrow {
            let mut stream = StreamWriter::try_new(BufWriter::new(io::stdout()), pool.schema_ref())?;
            for batch in batches {
                stream.write(&batch?)?;
            }
            return Ok(stream.finish()?);
        }
        for batch in batches {
            output.write(&batch?)?;
        }
        Ok(output.end_result()?)
    }
}

//! `lough consume`: prints a table's changes as they come.

mod from;
mod group;
mod printer;

use std::time::{Duration, Instant};

use anyhow::Result;
use lough_client::{Consumer, TableName};
use lough_files::OutputFormat;

use self::from::From;
use self::printer::{Printer, Selection};
use crate::connect::ProfileArgs;
use crate::output::FormatArgs;
use crate::stop::Stop;

/// How long the stream has to be quiet before what is buffered is shown.
const QUIET: Duration = Duration::from_millis(2);

/// Stream a table's rows and changes
///
/// Each row has `_op` (+I, -U, +U or -D), `_bucket` and `_offset`. The rows of a snapshot are the
/// table's state and not a place in its log, so their `_bucket` and `_offset` are null.
///
/// When the table is altered, the formats `table` and `jsonl` follow it. `csv` keeps its columns.
#[derive(clap::Args)]
pub struct Args {
    /// The table
    #[arg(value_name = "DB.TABLE")]
    table: TableName,
    /// Where to start. `snapshot` is the table's rows and then its changes. TIME is a date and time
    /// (UTC unless it has an offset), milliseconds since 1970, or an age such as `15min`
    #[arg(long, value_name = "snapshot|earliest|latest|TIME", default_value = "snapshot")]
    from: From,
    /// Share the table with this group's other members, and go on from where the group has got to.
    /// `--from` counts only for a new group
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Only these columns. The others never leave the node
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Vec<String>,
    /// Only the rows for which this SQL condition holds
    #[arg(long = "where", value_name = "EXPR")]
    condition: Option<String>,
    /// Stop at where the log ends now, and do not wait for more
    #[arg(long)]
    until_end: bool,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    profile: ProfileArgs,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let client = self.profile.connect().await?;
        let table = client.table(&self.table).await?;
        let selection = Selection::new(&table, &self.columns, self.condition)?;
        // A second header would be a row to whatever reads the CSV.
        let follows_schema = self.format.format != OutputFormat::Csv;
        macro_rules! open {
            ($builder:expr) => {{
                let builder =
                    $builder.start(self.from.0).until_end(self.until_end).follow_schema(follows_schema);
                selection.columns.iter().fold(builder, |builder, names| builder.columns(names)).open().await?
            }};
        }
        if let Some(group) = self.group {
            let stop = Stop::listen()?;
            let consumer = open!(client.group_consumer(&table, group));
            let printer = Printer::new(self.format.stdout(), selection, consumer.schema())?;
            group::print(consumer, printer, stop).await
        } else {
            let consumer = open!(client.consumer(&table));
            let printer = Printer::new(self.format.stdout(), selection, consumer.schema())?;
            print(consumer, printer).await
        }
    }
}

async fn print(mut consumer: Consumer, mut printer: Printer) -> Result<()> {
    let mut flushed = Instant::now();
    let outcome = loop {
        let next = match tokio::time::timeout(QUIET, consumer.next()).await {
            Ok(next) if flushed.elapsed() < 100 * QUIET => next,
            ready => {
                printer.flush()?;
                flushed = Instant::now();
                if let Ok(next) = ready { next } else { consumer.next().await }
            }
        };
        match next.map(|records| records.map(|records| printer.print(&records))) {
            Ok(Some(Ok(()))) => {}
            Ok(Some(Err(error))) => break Err(error),
            Ok(None) => break Ok(()),
            Err(error) => break Err(error.into()),
        }
    };
    printer.flush()?;
    outcome
}

//! `lough produce`: writes a file or standard input to a table.

use std::io::{self, IsTerminal};
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use lough_client::{Client, Producer};
use lough_common::options::TableOptions;
use lough_common::{Error, ErrorKind, Table, TableId, TableName};
use lough_files::{
    DateOrder, DecimalMark, Delimiter, Inferred, Input, InputFormat, InputOptions, Load, Titles,
    resolve_columns,
};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};
use tokio::task::block_in_place;

use crate::connect::ProfileArgs;
use crate::table_options::OptionArgs;

/// Write a CSV, JSON or Parquet file, or standard input, to a table
///
/// A file is checked whole before any of it is written. Rows from a pipe are written as they arrive.
/// Columns are matched by name, and a field `_op` (+I, -U, +U or -D) gives a row's kind.
#[derive(clap::Args)]
pub struct Args {
    /// The table to write to
    #[arg(value_name = "DB.TABLE")]
    table: TableName,
    /// The file to read [default: standard input]
    file: Option<PathBuf>,
    /// csv, json (JSON Lines or one array) or parquet [default: by extension, else by content]
    #[arg(long)]
    format: Option<InputFormat>,
    /// If the table does not exist, infer it from all the rows and make it and its database
    #[arg(long)]
    create: bool,
    /// The table's primary key [default for a new table: none]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    primary_key: Vec<String>,
    #[command(flatten)]
    options: OptionArgs,
    /// What separates CSV cells: one character, or `tab` [default: found from the first rows]
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<Delimiter>,
    /// The line of the CSV header [default: the first that is not a title]
    #[arg(long, value_name = "LINE")]
    header_line: Option<NonZeroU64>,
    /// How to read 01/02/2024 where its column does not show it
    #[arg(long, value_name = "dmy|mdy")]
    date_order: Option<DateOrder>,
    /// How to read 1,234 and 1.234 where their column does not show it
    #[arg(long, value_name = "point|comma")]
    decimal_mark: Option<DecimalMark>,
    #[command(flatten)]
    profile: ProfileArgs,
}

impl Args {
    pub async fn run(mut self) -> Result<()> {
        self.file.take_if(|path| path.as_os_str() == "-");
        let started = Instant::now();
        let client = self.profile.connect().await?;
        let existing = match client.table(&self.table).await {
            Ok(table) => Some(self.check_as_asked(table)?),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            Err(_) if !self.create => {
                bail!("there is no table {}; add --create to infer it from the input", self.table)
            }
            Err(_) => None,
        };

        // It draws on standard error, and only if that is a terminal.
        let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
        bar.set_style(ProgressStyle::with_template("{prefix} {msg}")?);
        let (load, table) = match existing {
            Some(table) => (self.step(&bar, "checking", || self.open(&bar)?.check(table.clone()))?, table),
            None => self.create_table(&client, &bar).await?,
        };

        bar.reset();
        bar.set_prefix("writing");
        let mut producer = client.producer(&table);
        let outcome = self.write(load, &mut producer, &bar).await;
        let flushed = tokio::select! {
            flushed = producer.flush() => flushed.map_err(Into::into),
            error = interruption() => Err(error),
        };
        bar.finish_and_clear();
        let titles =
            flushed.and(outcome).map_err(|error| anyhow!("{error:#}; {}", self.account(&producer)))?;
        if let Some(Titles { skipped, header }) = titles {
            skipped.iter().for_each(|line| eprintln!("skipped {line} as a title"));
            eprintln!("took {header} as the header; --header-line overrides that");
        }
        eprintln!("wrote {} to {} in {:.1?}", count(producer.rows(), "row"), self.table, started.elapsed());
        Ok(())
    }

    /// Refuses a table whose key or options are not those that were asked for.
    fn check_as_asked(&self, table: Arc<Table>) -> Result<Arc<Table>> {
        let fields = table.schema.fields();
        let key: Vec<&str> = table.schema.primary_key().iter().map(|&column| &*fields[column].name).collect();
        let asked = resolve_columns(fields, &self.primary_key).context("--primary-key")?;
        let has = if key.is_empty() {
            "no primary key".into()
        } else {
            format!("the primary key {}", key.join(","))
        };
        ensure!(
            asked.is_empty() || asked == key,
            "{} exists with {has}; leave out --primary-key, or name another table",
            table.name
        );
        for (key, value) in TableOptions::try_from(self.options.to_map())?.given() {
            let has_it = table.options.given().get(key) == Some(value);
            ensure!(
                has_it,
                "{} exists without {key}={value}; leave out --option, or name another table",
                table.name
            );
        }
        Ok(table)
    }

    fn open(&self, bar: &ProgressBar) -> lough_common::Result<Input> {
        let Self { format, delimiter, header_line, date_order, decimal_mark, .. } = *self;
        let options = InputOptions { format, delimiter, header_line, date_order, decimal_mark };
        let input = match &self.file {
            Some(path) => Input::open(path, options)?,
            None => {
                if io::stdin().is_terminal() {
                    bar.println("reading rows from the terminal; end with Ctrl-D");
                }
                Input::new(io::stdin().as_fd().try_clone_to_owned().map_err(Error::invalid)?.into(), options)?
            }
        };
        let (bar, style) = (
            bar.clone(),
            ProgressStyle::with_template("{prefix:9} {wide_bar} {percent:>3}% {msg}")
                .map_err(Error::internal)?,
        );
        Ok(input.with_progress(move |done, total| {
            if bar.length().is_none() {
                bar.set_length(total);
                bar.set_style(style.clone());
            }
            bar.set_position(done);
        }))
    }

    /// Runs a pass that comes before any writing.
    fn step<T>(
        &self,
        bar: &ProgressBar,
        name: &'static str,
        pass: impl FnOnce() -> lough_common::Result<T>,
    ) -> Result<T> {
        bar.reset();
        bar.set_prefix(name);
        block_in_place(pass).map_err(|error| anyhow!("{}: {error}; nothing was written", self.source()))
    }

    /// Makes the table, once every row is known to fit it.
    async fn create_table(&self, client: &Client, bar: &ProgressBar) -> Result<(Load, Arc<Table>)> {
        let mut input = self.step(bar, "reading", || self.open(bar))?;
        let Inferred { mut definition, notes } =
            self.step(bar, "inferring", || input.infer(&self.primary_key))?;
        definition.options = self.options.to_map();
        let load = self.step(bar, "checking", || {
            input.check(Arc::new(Table::new(TableId::default(), self.table.clone(), definition.clone(), 0)?))
        })?;
        let is_taken = |error: &Error| error.kind() == ErrorKind::AlreadyExists;
        client
            .create_database(&self.table.database)
            .await
            .or_else(|error| if is_taken(&error) { Ok(()) } else { Err(error) })?;
        let table = match client.create_table(&self.table, definition).await {
            Err(error) if is_taken(&error) => client.table(&self.table).await?,
            created => created?,
        };
        ensure!(
            table.schema == load.table().schema,
            "{} was created meanwhile, with other columns; nothing was written",
            self.table
        );

        let columns = table.schema.fields().iter().map(|field| format!("{} {}", field.name, field.data_type));
        bar.suspend(|| {
            eprintln!("created {} ({})", self.table, columns.collect::<Vec<_>>().join(", "));
            notes.iter().for_each(|note| eprintln!("{note}"));
        });
        Ok((load, table))
    }

    /// Hands rows to the producer until the input ends or something fails.
    async fn write(&self, load: Load, producer: &mut Producer, bar: &ProgressBar) -> Result<Option<Titles>> {
        let ((sender, mut batches), (finish, finished)) = (mpsc::channel(2), oneshot::channel());
        // Not a blocking task, which would keep the process alive for as long as a pipe is silent.
        std::thread::spawn(move || {
            finish.send(load.run(|rows| sender.blocking_send(rows).map_err(Error::internal)))
        });
        let mut receipts = producer.receipts();
        let feed = async {
            while let Some(rows) = batches.recv().await {
                producer.write(rows).await?;
                bar.set_message(count(producer.rows(), "row"));
            }
            finished.await?.with_context(|| self.source())
        };
        tokio::select! {
            outcome = feed => outcome,
            Err(failure) = receipts.written(u64::MAX) => Err(failure.into()),
            error = interruption() => Err(error),
        }
    }

    /// What a load that failed has left in the table.
    fn account(&self, producer: &Producer) -> String {
        let delivery = producer.receipts().delivery();
        let unconfirmed = if delivery.failure.is_some() {
            delivery.unconfirmed
        } else {
            producer.rows() - delivery.written
        };
        let written = format!("wrote {} to {}", count(delivery.written, "row"), self.table);
        match unconfirmed {
            0 => written,
            _ => format!("{written}, and sent {} more that may or may not be there", HumanCount(unconfirmed)),
        }
    }

    fn source(&self) -> String {
        self.file.as_ref().map_or("standard input".into(), |path| path.display().to_string())
    }
}

/// Waits for SIGINT or SIGTERM, either of which must leave time to say what was written.
async fn interruption() -> anyhow::Error {
    match (signal(SignalKind::interrupt()), signal(SignalKind::terminate())) {
        (Ok(mut interrupt), Ok(mut terminate)) => tokio::select! {
            _ = interrupt.recv() => anyhow!("interrupted"),
            _ = terminate.recv() => anyhow!("interrupted"),
        },
        (Err(error), _) | (_, Err(error)) => error.into(),
    }
}

fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

//! `lough produce`: writes a file or standard input to a table.

mod writing;

use std::io::{self, IsTerminal};
use std::num::NonZeroU64;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lough_client::Client;
use lough_common::options::TableOptions;
use lough_common::{Error, ErrorKind, Table, TableId, TableName};
use lough_files::{
    DateOrder, DecimalMark, Delimiter, Inferred, Input, InputFormat, InputOptions, Load, Titles,
    resolve_columns,
};
use tokio::task::block_in_place;

use self::writing::{Writing, Written, count};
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
    /// The columns that the table is partitioned by [default for a new table: none]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    partitioned_by: Vec<String>,
    /// Write only these columns and the primary key. The table's others keep their values [default: all]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    columns: Vec<String>,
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
            Some(table) => {
                (self.step(&bar, "checking", || self.check(self.open(&bar)?, table.clone()))?, table)
            }
            None => self.create_table(&client, &bar).await?,
        };

        bar.reset();
        bar.set_prefix("writing");
        let written =
            Writing { client: &client, table: &table, bar: &bar, source: self.source() }.run(load).await;
        bar.finish_and_clear();
        let Written { rows, titles } = written?;
        if let Some(Titles { skipped, header }) = titles {
            skipped.iter().for_each(|line| eprintln!("skipped {line} as a title"));
            eprintln!("took {header} as the header; --header-line overrides that");
        }
        eprintln!("wrote {} to {} in {:.1?}", count(rows, "row"), self.table, started.elapsed());
        Ok(())
    }

    /// Refuses a table whose keys or options are not those that were asked for.
    fn check_as_asked(&self, table: Arc<Table>) -> Result<Arc<Table>> {
        let fields = table.schema.fields();
        for (flag, asked, role, key) in [
            ("--primary-key", &self.primary_key, "primary key", table.schema.primary_key()),
            ("--partitioned-by", &self.partitioned_by, "partition key", &table.partition_key),
        ] {
            let (asked, key) = (resolve_columns(fields, asked).context(flag)?, table.schema.names(key));
            let has =
                if key.is_empty() { format!("no {role}") } else { format!("the {role} {}", key.join(",")) };
            ensure!(
                asked.is_empty() || asked == key,
                "{} exists with {has}; leave out {flag}, or name another table",
                table.name
            );
        }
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

    fn check(&self, input: Input, table: Arc<Table>) -> lough_common::Result<Load> {
        if self.columns.is_empty() { input.check(table) } else { input.check_columns(table, &self.columns) }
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
            self.step(bar, "inferring", || input.infer(&self.primary_key, &self.partitioned_by))?;
        definition.options = self.options.to_map();
        let load = self.step(bar, "checking", || {
            let table = Table::new(TableId::default(), self.table.clone(), definition.clone(), 0)?;
            self.check(input, Arc::new(table))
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
            table.schema == load.table().schema && table.partition_key == load.table().partition_key,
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

    fn source(&self) -> String {
        self.file.as_ref().map_or("standard input".into(), |path| path.display().to_string())
    }
}

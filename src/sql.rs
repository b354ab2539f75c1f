//! `lough sql`: runs statements on a node.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use futures::{Stream, TryStreamExt};
use lough_client::{Client, SqlOutput};
use rustyline::error::ReadlineError;

use crate::connect::ProfileArgs;
use crate::output::{FormatArgs, Output};

const SHELL_HELP: &str = "End each statement with `;`. Ctrl-C cancels one, and Ctrl-D leaves.
To look around: SHOW DATABASES; USE db; SHOW TABLES; DESCRIBE t;";

/// Run SQL on the node
///
/// Statements are separated by `;` and run in order until one fails. Each is all or nothing. A query
/// sees every write that was acknowledged before it began, whether that is in the lake or in the log.
#[derive(clap::Args)]
pub struct Args {
    /// The statements [default: standard input, or a shell if that is a terminal]
    #[arg(allow_hyphen_values = true)]
    statements: Option<String>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    profile: ProfileArgs,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let (client, mut output) = (self.profile.connect().await?, self.format.stdout());
        let statements = match self.statements {
            Some(statements) => statements,
            None if io::stdin().is_terminal() => return shell(&client, &mut output).await,
            None => io::read_to_string(io::stdin()).context("cannot read standard input")?,
        };
        print(client.sql_stream(&statements), &mut output).await
    }
}

/// Sends statements' rows to `output`, and their summaries to standard error.
pub async fn print(
    mut results: impl Stream<Item = lough_client::Result<SqlOutput>> + Unpin,
    output: &mut Output,
) -> Result<()> {
    loop {
        match results.try_next().await {
            Ok(Some(SqlOutput::Rows(rows))) => output.write(&rows)?,
            Ok(Some(SqlOutput::Changed(_))) => {}
            Ok(Some(SqlOutput::End(summary))) => {
                output.end_result()?;
                summary.inspect(|summary| eprintln!("{summary}"));
            }
            last => {
                output.end_result()?;
                return Ok(last.map(drop)?);
            }
        }
    }
}

async fn shell(client: &Client, output: &mut Output) -> Result<()> {
    eprintln!("{SHELL_HELP}");
    let (mut editor, mut pending) = (rustyline::DefaultEditor::new()?, String::new());
    let mut database = None;
    loop {
        match editor.readline(if pending.is_empty() { "lough> " } else { "    -> " }) {
            Ok(line)
                if pending.is_empty() && matches!(line.trim().trim_end_matches(';'), "exit" | "quit") =>
            {
                return Ok(());
            }
            Ok(line) if pending.is_empty() && line.trim().trim_end_matches(';') == "help" => {
                eprintln!("{SHELL_HELP}")
            }
            Ok(line) if pending.is_empty() && line.trim().is_empty() => {}
            Ok(line) => pending.extend([&line, "\n"]),
            Err(ReadlineError::Interrupted) => pending.clear(),
            Err(ReadlineError::Eof) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
        if !lough_sql::is_complete(&pending) {
            continue;
        }
        let statements = std::mem::take(&mut pending);
        editor.add_history_entry(statements.trim_end())?;
        let mut ended = 0;
        let results = client.sql_stream_in(database.as_deref(), &statements);
        let results = results.inspect_ok(|piece| ended += usize::from(matches!(piece, SqlOutput::End(_))));
        tokio::select! {
            result = print(results, output) => if let Err(error) = result {
                eprintln!("error: {error:#}");
            },
            _ = tokio::signal::ctrl_c() => {
                output.end_result()?;
                eprintln!("cancelled");
            }
        }
        database = lough_sql::last_use(&statements, ended).or(database);
    }
}

//! `lough sql`: runs statements on a node.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use lough_client::{Client, SqlOutput};
use rustyline::error::ReadlineError;

use crate::connect::ProfileArgs;
use crate::output::{FormatArgs, Output};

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
        print(&client, None, &statements, &mut output).await
    }
}

/// Runs statements, with their rows going to `output` and their summaries to standard error.
pub async fn print(
    client: &Client,
    database: Option<&str>,
    statements: &str,
    output: &mut Output,
) -> Result<()> {
    let mut results = client.sql_stream_in(database, statements);
    loop {
        match results.try_next().await {
            Ok(Some(SqlOutput::Rows(rows))) => output.write(&rows)?,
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
    eprintln!("End each statement with `;`. Ctrl-C cancels one, and Ctrl-D leaves.");
    let (mut editor, mut pending) = (rustyline::DefaultEditor::new()?, String::new());
    let mut database = None;
    loop {
        match editor.readline(if pending.is_empty() { "lough> " } else { "    -> " }) {
            Ok(line)
                if pending.is_empty() && matches!(line.trim().trim_end_matches(';'), "exit" | "quit") =>
            {
                return Ok(());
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
        tokio::select! {
            result = print(client, database.as_deref(), &statements, output) => match result {
                Ok(()) => database = lough_sql::last_use(&statements).or(database),
                Err(error) => eprintln!("error: {error:#}"),
            },
            _ = tokio::signal::ctrl_c() => {
                output.end_result()?;
                eprintln!("cancelled");
            }
        }
    }
}

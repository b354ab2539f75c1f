//! Sends a checked input to its table, and says what a failure has left there.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use indicatif::{HumanCount, ProgressBar};
use lough_client::{Client, Producer, ProducerOptions};
use lough_common::{Changes, Error, ErrorKind, Table};
use lough_files::{Load, Titles};
use tokio::sync::{mpsc, oneshot};

use crate::stop::Stop;

pub struct Writing<'a> {
    pub client: &'a Client,
    pub table: &'a Arc<Table>,
    pub bar: &'a ProgressBar,
    /// What to call the input.
    pub source: String,
}

/// A load that succeeded.
pub struct Written {
    pub rows: u64,
    pub titles: Option<Titles>,
}

impl Writing<'_> {
    pub async fn run(&self, load: Load) -> Result<Written> {
        // No check of the file can tell that a sum will overflow, and half of a file cannot be loaded twice.
        if self.table.merge_may_refuse() && load.is_file() {
            self.at_once(load).await
        } else {
            self.as_read(load).await
        }
    }

    async fn at_once(&self, load: Load) -> Result<Written> {
        let untouched = |error: anyhow::Error| anyhow!("{error:#}; nothing was written");
        let stage = async {
            let (mut transaction, mut rows) = (self.client.begin(self.table).await?, 0);
            let stage = async |changes: Changes| {
                rows += changes.len() as u64;
                transaction.write_columns(changes).await?;
                Ok(rows)
            };
            let titles = self.feed(load, stage).await?;
            Ok((transaction, Written { rows, titles }))
        };
        let (transaction, written) = unless_interrupted(stage).await.map_err(untouched)?;
        self.bar.set_prefix("merging");
        let Err(error) = unless_interrupted(async { Ok(transaction.commit().await?) }).await else {
            return Ok(written);
        };
        match error.downcast_ref::<Error>().map(Error::kind) {
            None | Some(ErrorKind::Unavailable | ErrorKind::Internal) => Err(anyhow!(
                "{error:#}; either all {} went into {} or none did, so look before you load them again",
                count(written.rows, "row"),
                self.table.name
            )),
            Some(_) => Err(untouched(error)),
        }
    }

    async fn as_read(&self, load: Load) -> Result<Written> {
        let mut producer = match load.columns() {
            Some(columns) => {
                self.client.partial_producer(self.table, &columns, ProducerOptions::default())?
            }
            None => self.client.producer(self.table),
        };
        let mut receipts = producer.receipts();
        let send = async |changes| producer.write(changes).await.map(|()| producer.rows());
        let outcome = tokio::select! {
            outcome = unless_interrupted(self.feed(load, send)) => outcome,
            Err(failure) = receipts.written(u64::MAX) => Err(failure.into()),
        };
        let flushed = unless_interrupted(async { Ok(producer.flush().await?) }).await;
        let titles =
            flushed.and(outcome).map_err(|error| anyhow!("{error:#}; {}", self.account(&producer)))?;
        Ok(Written { rows: producer.rows(), titles })
    }

    /// Hands rows to `write`, which returns how many it has had, until the input ends or something fails.
    async fn feed(
        &self,
        load: Load,
        mut write: impl AsyncFnMut(Changes) -> lough_common::Result<u64>,
    ) -> Result<Option<Titles>> {
        let ((sender, mut batches), (finish, finished)) = (mpsc::channel(2), oneshot::channel());
        // Not a blocking task, which would keep the process alive for as long as a pipe is silent.
        std::thread::spawn(move || {
            finish.send(load.run(|rows| sender.blocking_send(rows).map_err(Error::internal)))
        });
        while let Some(changes) = batches.recv().await {
            self.bar.set_message(count(write(changes).await?, "row"));
        }
        finished.await?.with_context(|| self.source.clone())
    }

    /// What a producer that failed has left in the table.
    fn account(&self, producer: &Producer) -> String {
        let delivery = producer.receipts().delivery();
        let unconfirmed = if delivery.failure.is_some() {
            delivery.unconfirmed
        } else {
            producer.rows() - delivery.written
        };
        let written = format!("wrote {} to {}", count(delivery.written, "row"), self.table.name);
        match unconfirmed {
            0 => written,
            _ => format!("{written}, and sent {} more that may or may not be there", HumanCount(unconfirmed)),
        }
    }
}

/// Fails on SIGINT or SIGTERM, either of which must leave time to say what was written.
async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut stop = Stop::listen()?;
    tokio::select! {
        outcome = work => outcome,
        () = stop.asked() => Err(anyhow!("interrupted")),
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

//! Printing as a member of a group: only what standard output has taken is committed.

use std::time::Duration;

use anyhow::{Result, bail};
use lough_client::Records;
use lough_client::group::GroupConsumer;

use super::printer::Printer;
use crate::stop::Stop;

/// How long a write that is under way may take after a signal. Its reader may have stopped reading.
const GRACE: Duration = Duration::from_secs(5);

pub async fn print(mut consumer: GroupConsumer, printer: Printer, mut stop: Stop) -> Result<()> {
    let printed = print_until_stopped(&mut consumer, printer, &mut stop).await;
    let leaving = async {
        match printed {
            Ok(Last::Written) => consumer.close().await,
            _ => consumer.abandon().await,
        }
    };
    tokio::select! {
        left = leaving => left?,
        () = stop.asked() => bail!("stopped before the last commit, so the group may get some rows again"),
    }
    printed.map(drop)
}

/// What became of the last rows that the consumer delivered.
enum Last {
    Written,
    Unwritten,
}

/// Asking the consumer for more commits its last rows, so each write is flushed first.
async fn print_until_stopped(
    consumer: &mut GroupConsumer,
    mut printer: Printer,
    stop: &mut Stop,
) -> Result<Last> {
    let mut records: Option<Records> = None;
    loop {
        let mut writing = tokio::task::spawn_blocking(move || {
            records.iter().try_for_each(|records| printer.print(records))?;
            printer.flush()?;
            anyhow::Ok(printer)
        });
        printer = tokio::select! {
            written = &mut writing => written??,
            () = stop.asked() => return match tokio::time::timeout(GRACE, writing).await {
                Ok(written) => written?.map(|_| Last::Written),
                Err(_) => Ok(Last::Unwritten),
            },
        };
        records = tokio::select! {
            biased;
            () = stop.asked() => None,
            next = consumer.next() => next?,
        };
        if records.is_none() {
            return Ok(Last::Written);
        }
    }
}

//! The task behind a producer: it sends what the buffer holds, and resends what goes unanswered.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use lough_common::batch::Batch;
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{BucketId, Changes, Error, ErrorKind, ProducerId, Result, Sequence, limits};
use tokio::sync::watch;

use super::{Delivery, Encoder, ProducerOptions, Shared};
use crate::Client;
use crate::conversation::{Conversation, expect_reply};
use crate::retry::Retry;

/// Writes under way below which rows leave without waiting to fill a write. The second one hides
/// the first one's round trip.
const EAGER_WRITES: usize = 2;

pub(super) struct Sender {
    client: Client,
    encoder: Encoder,
    shared: Arc<Shared>,
    options: ProducerOptions,
    delivery: watch::Sender<Delivery>,
    retry: Retry,
    id: ProducerId,
    last_sequence: Sequence,
    /// Writes that have left the buffer and are not ready to send, oldest first.
    encoding: FuturesOrdered<BoxFuture<'static, Result<Vec<Batch>>>>,
    most_encoding: usize,
    /// Writes that are not acknowledged whole, oldest first.
    in_flight: VecDeque<Write>,
    /// Per bucket, the newest of their batches.
    unacknowledged: HashMap<BucketId, Sequence>,
}

struct Write {
    /// Those that have no acknowledgement yet.
    batches: Vec<Batch>,
    written_rows: u64,
}

impl Sender {
    pub fn new(
        client: Client,
        encoder: Encoder,
        shared: Arc<Shared>,
        options: ProducerOptions,
        delivery: watch::Sender<Delivery>,
    ) -> Self {
        Self {
            client,
            encoder,
            shared,
            options,
            delivery,
            retry: Retry::new(options.patience),
            id: ProducerId(rand::random_range(1..=u64::MAX)),
            last_sequence: Sequence(0),
            encoding: FuturesOrdered::new(),
            most_encoding: std::thread::available_parallelism().map_or(1, usize::from).min(4),
            in_flight: VecDeque::new(),
            unacknowledged: HashMap::new(),
        }
    }

    pub async fn run(mut self) {
        let failure = loop {
            let mut conversation = self.client.converse();
            let Err(mut error) = self.converse(&mut conversation).await else { return };
            drop(conversation);
            if error.kind() == ErrorKind::Rescaled {
                let Err(failure) = self.reroute().await else { continue };
                error = failure;
            }
            if let Err(error) = self.retry.after(error).await {
                break error;
            }
        };
        let unconfirmed = self.in_flight.iter().map(|write| rows(&write.batches)).sum();
        let partly_written: u64 = self.in_flight.iter().map(|write| write.written_rows).sum();
        self.delivery.send_modify(|delivery| {
            *delivery =
                Delivery { written: delivery.written + partly_written, unconfirmed, failure: Some(failure) };
        });
        self.shared.buffer.lock().closed = true;
        self.shared.room.notify_one();
    }

    /// Returns once the producer is dropped and all its rows are written, or at the first failure.
    async fn converse(&mut self, conversation: &mut Conversation) -> Result<()> {
        self.unacknowledged.clear();
        for batches in Vec::from_iter(self.in_flight.iter().map(|write| write.batches.clone())) {
            self.send(conversation, batches);
        }
        loop {
            let (sent, encoding) = (self.in_flight.len(), self.encoding.len());
            let has_room = sent + encoding < limits::WRITES_IN_FLIGHT && encoding < self.most_encoding;
            tokio::select! {
                biased;
                reply = conversation.reply(), if sent > 0 => self.receive(reply?, conversation).await?,
                Some(batches) = self.encoding.next() => {
                    let batches = batches?;
                    self.in_flight.push_back(Write { batches: batches.clone(), written_rows: 0 });
                    self.send(conversation, batches);
                }
                write = next_write(&self.shared, self.options, sent + encoding), if has_room => {
                    let Some(parts) = write? else { return Ok(()) };
                    self.last_sequence.0 += 1;
                    self.encoding.push_back(self.encoder.encode(parts, self.id, self.last_sequence));
                }
            }
        }
    }

    fn send(&mut self, conversation: &Conversation, batches: Vec<Batch>) {
        let follows = batches
            .iter()
            .map(|batch| self.unacknowledged.insert(batch.header.bucket, batch.header.sequence));
        let table = &self.encoder.table;
        let message =
            Request::Append { table: table.id, bucket_count: table.bucket_count, follows: follows.collect() };
        conversation.send(Frame { message, batches });
    }

    /// Fails with `Rescaled` only if the node has refused every unacknowledged batch for that reason.
    async fn receive(&mut self, reply: Frame<Reply>, conversation: &mut Conversation) -> Result<()> {
        let Some(mut refusal) = self.settle(0, reply)? else {
            let written = self.in_flight.pop_front().map_or(0, |write| write.written_rows);
            self.retry.succeeded();
            self.delivery.send_modify(|delivery| delivery.written += written);
            return Ok(());
        };
        if !refusal.is_retryable() {
            // The other replies say which rows to route again, or make the count exact if the producer stops.
            for write in 1..self.in_flight.len() {
                let later = conversation.reply().await.and_then(|reply| self.settle(write, reply));
                let is_lost = later.is_err();
                refusal = later.unwrap_or_else(Some).into_iter().fold(refusal, graver);
                if is_lost {
                    break;
                }
            }
        }
        Err(refusal)
    }

    /// Forgets the batches of a write whose fate the reply settles, and returns its gravest refusal.
    fn settle(&mut self, write: usize, reply: Frame<Reply>) -> Result<Option<Error>> {
        let write = &mut self.in_flight[write];
        let results = expect_reply!(reply.message, Reply::Appended(results) if results.len() == write.batches.len() => results)?;
        let mut refusals = Vec::new();
        for (batch, result) in std::mem::take(&mut write.batches).into_iter().zip(results) {
            match result {
                Ok(_) => {
                    write.written_rows += u64::from(batch.header.row_count);
                    if self.unacknowledged.get(&batch.header.bucket) == Some(&batch.header.sequence) {
                        self.unacknowledged.remove(&batch.header.bucket);
                    }
                }
                Err(error) => {
                    if error.is_retryable() || error.kind() == ErrorKind::Rescaled {
                        write.batches.push(batch);
                    }
                    refusals.push(error);
                }
            }
        }
        Ok(refusals.into_iter().reduce(graver))
    }

    /// Routes all that is unwritten over the table's new buckets, in the same order and under new sequences.
    async fn reroute(&mut self) -> Result<()> {
        let table = self.client.refresh(&self.encoder.table).await?;
        while let Some(batches) = self.encoding.next().await {
            self.in_flight.push_back(Write { batches: batches?, written_rows: 0 });
        }
        self.encoder.route_over(table.bucket_count);
        for write in self.in_flight.iter_mut().filter(|write| !write.batches.is_empty()) {
            let parts = write.batches.iter().map(|batch| batch.decode(&self.encoder.columns));
            self.last_sequence.0 += 1;
            write.batches =
                self.encoder.encode(parts.collect::<Result<_>>()?, self.id, self.last_sequence).await?;
        }
        Ok(())
    }
}

/// One that stops the producer comes before one that calls for a resend, and that before a rescale.
fn graver(first: Error, second: Error) -> Error {
    let gravity = |error: &Error| (error.kind() != ErrorKind::Rescaled, !error.is_retryable());
    if gravity(&second) > gravity(&first) { second } else { first }
}

/// Waits until rows should leave, and takes them. `None` means that none ever will. Safe to cancel.
async fn next_write(
    shared: &Shared,
    options: ProducerOptions,
    in_flight: usize,
) -> Result<Option<Vec<Changes>>> {
    loop {
        let due = {
            let mut buffer = shared.buffer.lock();
            let due = buffer.since.filter(|_| in_flight < EAGER_WRITES).map(|since| since + options.linger);
            let waited_for = buffer.since.is_some() && (buffer.urgent || buffer.closed);
            if buffer.has_full_write()
                || waited_for
                || due.is_some_and(|due| due <= tokio::time::Instant::now())
            {
                let write = buffer.take_write();
                drop(buffer);
                shared.room.notify_one();
                return write.map(Some);
            }
            if buffer.closed && in_flight == 0 {
                return Ok(None);
            }
            due
        };
        match due {
            Some(due) => _ = tokio::time::timeout_at(due, shared.work.notified()).await,
            None => shared.work.notified().await,
        }
    }
}

fn rows(batches: &[Batch]) -> u64 {
    batches.iter().map(|batch| u64::from(batch.header.row_count)).sum()
}

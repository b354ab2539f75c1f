//! The task behind a producer: it sends what the buffer holds, and resends what goes unanswered.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesOrdered;
use lough_common::batch::Batch;
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{BucketId, Changes, Error, ProducerId, Result, Sequence, limits};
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
    /// Each write's batches that have no acknowledgement yet, oldest write first.
    in_flight: VecDeque<Vec<Batch>>,
    /// Per bucket, the newest of those.
    unacknowledged: HashMap<BucketId, Sequence>,
    /// Rows acknowledged in writes that are not acknowledged whole.
    partly_written: u64,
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
            partly_written: 0,
        }
    }

    pub async fn run(mut self) {
        let failure = loop {
            let mut conversation = self.client.converse();
            let Err(error) = self.converse(&mut conversation).await else { return };
            if !error.is_retryable() {
                break error;
            }
            drop(conversation);
            if let Err(error) = self.retry.after(error).await {
                break error;
            }
        };
        let unconfirmed = self.in_flight.iter().map(|batches| rows(batches)).sum();
        self.delivery.send_modify(|delivery| {
            *delivery = Delivery {
                written: delivery.written + self.partly_written,
                unconfirmed,
                failure: Some(failure),
            };
        });
        self.shared.buffer.lock().closed = true;
        self.shared.room.notify_one();
    }

    /// Returns once the producer is dropped and all its rows are written, or at the first failure.
    async fn converse(&mut self, conversation: &mut Conversation) -> Result<()> {
        self.unacknowledged.clear();
        for batches in self.in_flight.clone() {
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
                    self.in_flight.push_back(batches.clone());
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
        let message = Request::Append { table: self.encoder.table.id, follows: follows.collect() };
        conversation.send(Frame { message, batches });
    }

    async fn receive(&mut self, reply: Frame<Reply>, conversation: &mut Conversation) -> Result<()> {
        let Some(refusal) = self.settle(0, reply)? else {
            self.in_flight.pop_front();
            self.retry.succeeded();
            let written = std::mem::take(&mut self.partly_written);
            self.delivery.send_modify(|delivery| delivery.written += written);
            return Ok(());
        };
        if !refusal.is_retryable() {
            // The producer is going to stop. The other replies make its count of rows exact.
            for write in 1..self.in_flight.len() {
                let Ok(reply) = conversation.reply().await else { break };
                self.settle(write, reply)?;
            }
        }
        Err(refusal)
    }

    /// Forgets the batches of a write whose fate the reply settles, and returns its first refusal.
    fn settle(&mut self, write: usize, reply: Frame<Reply>) -> Result<Option<Error>> {
        let results = expect_reply!(reply.message, Reply::Appended(results) if results.len() == self.in_flight[write].len() => results)?;
        let mut refusal: Option<Error> = None;
        for (batch, result) in std::mem::take(&mut self.in_flight[write]).into_iter().zip(results) {
            match result {
                Ok(_) => {
                    self.partly_written += u64::from(batch.header.row_count);
                    if self.unacknowledged.get(&batch.header.bucket) == Some(&batch.header.sequence) {
                        self.unacknowledged.remove(&batch.header.bucket);
                    }
                }
                Err(error) => {
                    if error.is_retryable() {
                        self.in_flight[write].push(batch);
                    }
                    refusal = refusal.filter(|earlier| !earlier.is_retryable()).or(Some(error));
                }
            }
        }
        Ok(refusal)
    }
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

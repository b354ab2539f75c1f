//! Writes rows to a table, exactly once and in order.

mod buffer;
mod encoder;
mod sender;

use std::sync::Arc;
use std::time::Duration;

use lough_common::merge::Form;
use lough_common::{Changes, Error, Result, RowKind, Table};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use self::buffer::Buffer;
pub(crate) use self::encoder::Encoder;
use crate::retry::DEFAULT_PATIENCE;
use crate::{Client, Value};

/// How a [`Producer`] trades delay for throughput, and how long it persists.
#[derive(Clone, Copy, Debug)]
pub struct ProducerOptions {
    /// How long rows may wait for others to fill their write. With the default of zero, rows leave
    /// at once if the connection is idle, and otherwise gather while earlier writes are under way.
    pub linger: Duration,
    /// How long to keep trying without progress before failing. Two minutes by default.
    pub patience: Duration,
}

impl Default for ProducerOptions {
    fn default() -> Self {
        Self { linger: Duration::ZERO, patience: DEFAULT_PATIENCE }
    }
}

/// What has become of the rows handed to a producer.
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    /// Rows that the node has synced to disk. Until there is a failure, these are the first so many.
    pub written: u64,
    /// After a failure, rows that were sent and never answered. Each may or may not be in the table.
    pub unconfirmed: u64,
    /// Why the producer has stopped, if it has.
    pub failure: Option<Error>,
}

/// Follows a producer's acknowledgements from another task.
#[derive(Clone, Debug)]
pub struct Receipts(watch::Receiver<Delivery>);

impl Receipts {
    /// How things stand.
    pub fn delivery(&self) -> Delivery {
        self.0.borrow().clone()
    }

    /// Waits until the producer's first `rows` rows are written, and returns how many are.
    pub async fn written(&mut self, rows: u64) -> Result<u64> {
        let settled =
            self.0.wait_for(|delivery| delivery.written >= rows || delivery.failure.is_some()).await;
        let delivery =
            settled.map_err(|_| Error::invalid("the producer was dropped before it got that many rows"))?;
        delivery.failure.clone().map_or(Ok(delivery.written), Err)
    }
}

struct Shared {
    buffer: Mutex<Buffer>,
    /// Tells the sender that the buffer has changed in a way that may make it send.
    work: Notify,
    /// Tells the program that the buffer has shrunk.
    room: Notify,
}

/// Batches, compresses and pipelines writes to one table.
///
/// Handing rows over returns before they are written; [`Producer::flush`] waits for them. A write
/// whose reply is lost is sent again, also across a restart of the node, and lands once. A row that
/// does not fit the table is refused on the spot and leaves the producer usable. Any later failure,
/// such as a sum that overflows, stops it, so that no row is ever written after a missing one of its bucket.
pub struct Producer {
    shared: Arc<Shared>,
    encoder: Encoder,
    receipts: Receipts,
    rows: u64,
    /// For each kind of row, whether the table has been found to take it.
    takes: [bool; RowKind::ALL.len()],
}

impl Client {
    /// A producer with default options. It must be made inside a Tokio runtime.
    pub fn producer(&self, table: &Arc<Table>) -> Producer {
        self.producer_with(table, ProducerOptions::default())
    }

    /// A producer with these options.
    pub fn producer_with(&self, table: &Arc<Table>, options: ProducerOptions) -> Producer {
        self.start_producer(Encoder::new(table.clone(), Form::Whole), options)
    }

    /// A producer whose writes change only these columns, which have to include the primary key. Its
    /// records have a value for each of them, in this order.
    pub fn partial_producer(
        &self,
        table: &Arc<Table>,
        columns: &[impl AsRef<str>],
        options: ProducerOptions,
    ) -> Result<Producer> {
        Ok(self.start_producer(Encoder::naming(table.clone(), columns.iter().map(AsRef::as_ref))?, options))
    }

    fn start_producer(&self, encoder: Encoder, options: ProducerOptions) -> Producer {
        let shared = Arc::new(Shared {
            buffer: Mutex::new(Buffer::new(&encoder)),
            work: Notify::new(),
            room: Notify::new(),
        });
        let (delivery, receipts) = watch::channel(Delivery::default());
        tokio::spawn(
            sender::Sender::new(self.clone(), encoder.clone(), shared.clone(), options, delivery).run(),
        );
        Producer { shared, encoder, receipts: Receipts(receipts), rows: 0, takes: [false; _] }
    }
}

impl Producer {
    /// Hands over one record, with a value for each column in order. On a table with a primary key
    /// it is merged into that key's row. Waits only while the producer's buffer is full.
    #[inline]
    pub async fn send(&mut self, values: &[Value<'_>]) -> Result<()> {
        self.send_change(RowKind::Insert, values).await
    }

    /// Hands over one record of any kind. A delete needs values only in its key's columns.
    #[inline]
    pub async fn send_change(&mut self, kind: RowKind, values: &[Value<'_>]) -> Result<()> {
        if self.add_record(kind, values)? { Box::pin(self.wait_for_room()).await } else { Ok(()) }
    }

    /// Hands over an Arrow batch, or [`Changes`] of mixed kinds.
    ///
    /// Columns are matched by name, and one that is left out is null. A column of another type is
    /// cast, if that loses nothing. If any row does not fit, none is taken.
    pub async fn write(&mut self, changes: impl Into<Changes>) -> Result<()> {
        let changes = changes.into();
        let (rows, parts) = (changes.len(), self.encoder.prepare(changes)?);
        if rows > 0 {
            self.add(rows, |buffer| {
                buffer.seal_records()?;
                parts.into_iter().for_each(|part| buffer.push(part));
                Ok(true)
            })?;
        }
        self.wait_for_room().await
    }

    /// Waits until every row handed over so far is synced to disk.
    pub async fn flush(&mut self) -> Result<()> {
        {
            let mut buffer = self.shared.buffer.lock();
            buffer.urgent = buffer.since.is_some();
        }
        self.shared.work.notify_one();
        self.receipts.written(self.rows).await.map(drop)
    }

    /// How many rows have been handed over.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// A way to follow acknowledgements without holding the producer.
    pub fn receipts(&self) -> Receipts {
        self.receipts.clone()
    }

    /// Returns whether the record has filled a write. This is the whole of the path that most take,
    /// so it is kept out of the caller's future.
    fn add_record(&mut self, kind: RowKind, values: &[Value<'_>]) -> Result<bool> {
        if !self.takes[kind as usize] {
            self.encoder.form.check_kind(&self.encoder.table, kind)?;
            self.takes[kind as usize] = true;
        }
        let write_bytes = self.encoder.write_bytes;
        self.add(1, |buffer| {
            buffer.records.push(kind, values)?;
            let full = buffer.records.is_full(write_bytes);
            if full {
                buffer.seal_records()?;
            }
            Ok(full)
        })
    }

    /// Runs `fill` on the buffer, and wakes the sender if the buffer was empty or `fill` says to.
    #[inline]
    fn add(&mut self, rows: usize, fill: impl FnOnce(&mut Buffer) -> Result<bool>) -> Result<bool> {
        let mut buffer = self.shared.buffer.lock();
        if buffer.closed {
            return Err(self.failure());
        }
        let wake = fill(&mut buffer)?;
        let was_empty = buffer.since.is_none();
        if was_empty {
            buffer.since = Some(Instant::now());
        }
        drop(buffer);
        if wake || was_empty {
            self.shared.work.notify_one();
        }
        self.rows += rows as u64;
        Ok(wake)
    }

    async fn wait_for_room(&self) -> Result<()> {
        loop {
            match &*self.shared.buffer.lock() {
                buffer if buffer.closed => return Err(self.failure()),
                buffer if buffer.has_room() => return Ok(()),
                _ => {}
            }
            self.shared.room.notified().await;
        }
    }

    fn failure(&self) -> Error {
        self.receipts.delivery().failure.unwrap_or_else(|| Error::internal("the producer has stopped"))
    }
}

/// Rows already handed over are still sent, for as long as the runtime lives.
impl Drop for Producer {
    fn drop(&mut self) {
        self.shared.buffer.lock().closed = true;
        self.shared.work.notify_one();
    }
}

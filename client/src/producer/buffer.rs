//! Rows that a program has handed over and that have not been sent yet.

use std::collections::VecDeque;

use lough_common::{Changes, Result};
use tokio::time::Instant;

use super::Encoder;
use crate::record::RecordBuilder;

/// How many full writes may wait before the program does.
const WAITING_WRITES: usize = 2;

pub(super) struct Buffer {
    /// The newest rows, if they came one at a time.
    pub records: RecordBuilder,
    /// Older rows, each part with its size.
    parts: VecDeque<(Changes, usize)>,
    parts_bytes: usize,
    write_bytes: usize,
    /// When the buffer last stopped being empty.
    pub since: Option<Instant>,
    /// The program is waiting for these rows, so they must not linger.
    pub urgent: bool,
    /// No more rows will come: the program has dropped its producer, or the sender has failed.
    pub closed: bool,
}

impl Buffer {
    pub fn new(encoder: &Encoder) -> Self {
        let records = RecordBuilder::new(&encoder.table, &encoder.named, encoder.columns.clone());
        let write_bytes = encoder.write_bytes;
        Self {
            records,
            parts: VecDeque::new(),
            parts_bytes: 0,
            write_bytes,
            since: None,
            urgent: false,
            closed: false,
        }
    }

    pub fn has_room(&self) -> bool {
        self.parts_bytes < WAITING_WRITES * self.write_bytes
    }

    pub fn has_full_write(&self) -> bool {
        self.parts_bytes >= self.write_bytes / 2
    }

    /// Closes the run of single records, so that whatever comes next stays behind them.
    pub fn seal_records(&mut self) -> Result<()> {
        if !self.records.is_empty() {
            let records = self.records.finish()?;
            self.push(records);
        }
        Ok(())
    }

    pub fn push(&mut self, changes: Changes) {
        let size_bytes = changes.size_bytes();
        self.parts_bytes += size_bytes;
        self.parts.push_back((changes, size_bytes));
    }

    /// Takes the oldest rows, up to one write's worth. The buffer must not be empty.
    pub fn take_write(&mut self) -> Result<Vec<Changes>> {
        if !self.has_full_write() {
            self.seal_records()?;
        }
        let (mut write, mut bytes, mut rows) = (Vec::new(), 0, 0);
        while let Some((part, size_bytes)) = self.parts.pop_front_if(|(part, size_bytes)| {
            rows == 0
                || (bytes + *size_bytes <= self.write_bytes
                    && rows + part.len() <= lough_common::limits::BATCH_ROWS)
        }) {
            bytes += size_bytes;
            rows += part.len();
            write.push(part);
        }
        self.parts_bytes -= bytes;
        if self.parts.is_empty() && self.records.is_empty() {
            (self.since, self.urgent) = (None, false);
        }
        Ok(write)
    }
}

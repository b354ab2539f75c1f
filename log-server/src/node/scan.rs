//! One read's way through its ranges of a table's log.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use lough_common::batch::Batch;
use lough_common::clock::now_ms;
use lough_common::wire::{BucketRange, Content};
use lough_common::{BucketId, Error, Offset, Result, Table, limits};

use crate::segments::Cursor;
use crate::tables::{Bucket, Hold, OpenTable};

/// A frame takes no more batches once it is this large.
const FRAME_BYTES: usize = 1 << 20;

struct Stretch {
    id: BucketId,
    bucket: Arc<Bucket>,
    cursor: Cursor,
    end: Offset,
    /// How far the next frame may go.
    until: Offset,
}

pub(super) struct Scan {
    open: Arc<OpenTable>,
    stretches: Vec<Stretch>,
    content: Content,
    hold: Arc<Hold>,
    /// The stretch that the next frame starts with, so that a busy bucket starves no other.
    turn: usize,
    /// How many of the table's rescales every stretch has passed.
    rescales_passed: usize,
}

impl Scan {
    pub fn new(open: Arc<OpenTable>, ranges: Vec<BucketRange>, content: Content) -> Result<Self> {
        if matches!(&content, Content::Columns(columns) | Content::NewRows(columns) if columns.len() > limits::FIELDS)
        {
            return Err(Error::invalid("a read names too many columns"));
        }
        let (mut holds, mut seen, mut stretches) = (open.holds.lock(), HashSet::new(), Vec::new());
        let layout = open.layout();
        for BucketRange { bucket: id, start, end } in ranges {
            let log = &layout.bucket(id)?.log;
            let (earliest, log_end) = (log.start().max(holds.floor(id)), log.end());
            if !seen.insert(id) {
                return Err(Error::invalid(format!("a read names bucket {id} twice")));
            }
            if start < earliest || start > log_end {
                let name = &open.name;
                return Err(Error::out_of_range(format!(
                    "offset {start} is not in bucket {id} of {name}, whose log runs from {earliest} to {log_end}; start from a snapshot"
                )));
            }
            let (bucket, end) = (layout.buckets[id.index()].clone(), end.unwrap_or(Offset(u64::MAX)));
            stretches.push(Stretch { id, bucket, cursor: Cursor::at(start), end, until: start });
        }
        stretches.retain(Stretch::is_open);
        let hold = holds
            .hold(stretches.iter().map(|stretch| (stretch.id, stretch.cursor.next())), layout.buckets.len());
        drop(holds);
        Ok(Self { open, stretches, content, hold, turn: 0, rescales_passed: 0 })
    }

    pub fn is_finished(&self) -> bool {
        !self.stretches.iter().any(Stretch::is_open)
    }

    /// Settles how far the next frame may go. Returns a version of the table that is no older than anything
    /// in it, and about how much work it is, or `None` if there is nothing to read yet.
    pub fn plan(&mut self) -> (Arc<Table>, Option<usize>) {
        for stretch in &mut self.stretches {
            stretch.until = stretch.end.min(stretch.bucket.stable_end());
        }
        let table = self.open.layout().table.clone();
        if self.rescales_passed < table.rescales.len() {
            self.wait_at_rescale(&table);
        }
        let now_ms = now_ms();
        let ready = self.stretches.iter().filter(|stretch| stretch.cursor.next() < stretch.until);
        let ready = ready.map(|stretch| {
            stretch.bucket.log.warm_bytes(stretch.cursor.next(), now_ms).unwrap_or(usize::MAX)
        });
        (table, ready.reduce(usize::saturating_add))
    }

    /// Keys change buckets at a rescale, so no stretch passes one until all have reached it.
    fn wait_at_rescale(&mut self, table: &Table) {
        let open = self.stretches.iter().filter(|stretch| stretch.is_open());
        let progress: HashMap<BucketId, Offset> =
            open.map(|stretch| (stretch.id, stretch.cursor.next())).collect();
        match table.rescale_ahead(|bucket| progress.get(&bucket).copied().unwrap_or(Offset(u64::MAX))) {
            Some(rescale) => {
                self.stretches.iter_mut().for_each(|it| it.until = it.until.min(rescale.end(it.id)))
            }
            None => self.rescales_passed = table.rescales.len(),
        }
    }

    /// The batches that the last plan allows, or as many as fill a frame. May block.
    pub fn next_frame(&mut self) -> Result<Vec<Batch>> {
        let (mut batches, mut budget_bytes) = (Vec::new(), FRAME_BYTES);
        for _ in 0..self.stretches.len() {
            let index = self.turn;
            let Stretch { bucket, cursor, until, .. } = &mut self.stretches[index];
            if cursor.next() < *until {
                let aborted = bucket.aborted();
                match cursor.read(
                    &bucket.log,
                    *until,
                    &self.content,
                    &aborted,
                    &mut budget_bytes,
                    &mut batches,
                ) {
                    Err(_) if !batches.is_empty() => break,
                    result => result?,
                }
                self.hold.advance(index, cursor.next());
            }
            self.turn = (index + 1) % self.stretches.len();
            if budget_bytes == 0 {
                break;
            }
        }
        Ok(batches)
    }
}

impl Stretch {
    fn is_open(&self) -> bool {
        self.cursor.next() < self.end
    }
}

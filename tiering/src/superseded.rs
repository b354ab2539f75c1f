//! Finds the rows of a keyed table's log that a later row replaces.
//!
//! Reading the keys alone is cheap, and then the other columns of those rows are never gathered or sorted.

use arrow::array::{BooleanArray, BooleanBufferBuilder};
use foldhash::HashMap;
use lough_client::LogBatch;
use lough_common::row::Rows;
use lough_common::wire::BucketRange;
use lough_common::{BucketId, Error, Offset, Result};

/// The keys that are remembered. Beyond that it starts again, and leaves some old rows for the fold to find.
const KEY_BYTES: usize = if cfg!(test) { 1 << 10 } else { 64 << 20 };
const BYTES_PER_KEY: usize = 32;

/// Follows one read. Rows are known by their batch's offset plus their place in it.
pub(crate) struct Superseded {
    /// Each bucket's first offset, and where that is in `current`. Sorted.
    starts: Vec<(BucketId, Offset, usize)>,
    current: BooleanBufferBuilder,
    /// Each key's last row in `current`. No encoded key is the beginning of another, so zeros can pad a short
    /// one, which then takes one trip to memory.
    short_keys: HashMap<[u8; 16], usize>,
    long_keys: HashMap<Box<[u8]>, usize>,
    key_bytes: usize,
}

impl Superseded {
    /// Takes ranges that end.
    pub fn new(ranges: &[BucketRange]) -> Self {
        let (mut starts, mut current) = (Vec::new(), BooleanBufferBuilder::new(0));
        for &BucketRange { bucket, start, end } in ranges {
            starts.push((bucket, start, current.len()));
            current.append_n((end.unwrap_or(start).0 - start.0) as usize, true);
        }
        starts.sort_unstable();
        let (short_keys, long_keys, key_bytes) = Default::default();
        Self { starts, current, short_keys, long_keys, key_bytes }
    }

    /// Takes in the next rows of a read that has just the columns which tell one lake row from another.
    pub fn note(&mut self, batch: &LogBatch) -> Result<()> {
        if self.key_bytes > KEY_BYTES {
            self.forget_keys();
        }
        let keys = Rows::encode(batch.changes.rows().columns(), batch.changes.len())?;
        for (row, key) in (self.first_row(batch)?..).zip(keys.iter()) {
            let mut padded = [0; 16];
            let earlier = match padded.get_mut(..key.len()) {
                Some(start) => {
                    start.copy_from_slice(key);
                    self.short_keys.insert(padded, row)
                }
                None => self.long_keys.insert(key.into(), row),
            };
            match earlier {
                Some(earlier) => self.current.set_bit(earlier, false),
                None => self.key_bytes += key.len() + BYTES_PER_KEY,
            }
        }
        Ok(())
    }

    pub fn forget_keys(&mut self) {
        (self.short_keys, self.long_keys, self.key_bytes) = Default::default();
    }

    /// Which of a batch's rows no later one has been found to replace.
    pub fn current(&self, batch: &LogBatch) -> Result<BooleanArray> {
        let (first, mut bits) = (self.first_row(batch)?, BooleanBufferBuilder::new(batch.changes.len()));
        bits.append_packed_range(first..first + batch.changes.len(), self.current.as_slice());
        Ok(bits.finish().into())
    }

    fn first_row(&self, batch: &LogBatch) -> Result<usize> {
        let range =
            self.starts.binary_search_by_key(&batch.bucket, |(bucket, ..)| *bucket).map(|at| self.starts[at]);
        let first = range.ok().map(|(_, start, row)| row + (batch.offset.0 - start.0) as usize);
        let first = first.filter(|first| first + batch.changes.len() <= self.current.len());
        first.ok_or_else(|| Error::internal("a batch is outside its read"))
    }
}

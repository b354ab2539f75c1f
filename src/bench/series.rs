//! Which records a test writes, and in what order.

use std::num::NonZeroU64;
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{Int64Array, RecordBatch};

/// The pool's records, round and round, each with an id of its own or one of a number of keys.
#[derive(Clone, Copy)]
pub struct Series {
    pub count: u64,
    keys: Option<NonZeroU64>,
    /// Shares no factor with the number of keys, so its multiples reach each of them once.
    stride: u64,
}

impl Series {
    pub fn new(count: u64, keys: Option<NonZeroU64>) -> Self {
        let ids = keys.map_or(count, u64::from).min(count).max(1);
        let stride = (ids / 8 * 5..).find(|&stride| common_factor(stride, ids) == 1).unwrap_or(1);
        Self { count, keys: keys.and(NonZeroU64::new(ids)), stride }
    }

    /// The ids are those below this.
    pub fn ids(&self) -> u64 {
        self.keys.map_or(self.count, u64::from).min(self.count)
    }

    /// Each key is first written once, out of order. After that, keys are drawn at random.
    pub fn id(&self, number: u64) -> u64 {
        match self.keys {
            None => number,
            Some(keys) if number < keys.get() => {
                (u128::from(number) * u128::from(self.stride) % u128::from(keys.get())) as u64
            }
            Some(keys) => scramble(number) % keys,
        }
    }

    pub fn batches(self, pool: &RecordBatch) -> impl Iterator<Item = Result<RecordBatch>> {
        (0..self.count).step_by(pool.num_rows()).map(move |start| {
            let numbers = start..self.count.min(start + pool.num_rows() as u64);
            let mut columns = pool.slice(0, (numbers.end - start) as usize).columns().to_vec();
            columns[0] = Arc::new(Int64Array::from_iter_values(numbers.map(|number| self.id(number) as i64)));
            Ok(RecordBatch::try_new(pool.schema(), columns)?)
        })
    }
}

fn common_factor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { common_factor(b, a % b) }
}

/// SplitMix64's output for the `number`th draw.
fn scramble(number: u64) -> u64 {
    let bits = number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_key_is_written_and_no_other() {
        for (count, keys) in (0..50).flat_map(|count| (1..70).map(move |keys| (count, keys))) {
            let series = Series::new(count, NonZeroU64::new(keys));
            let written: std::collections::BTreeSet<_> = (0..count).map(|number| series.id(number)).collect();
            assert!(written.into_iter().eq(0..count.min(keys)), "{count} records on {keys} keys");
            assert_eq!(series.ids(), count.min(keys));
        }
    }
}

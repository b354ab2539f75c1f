//! Paimon's Bloom filter: the number of probes, and then the bits.

use std::f64::consts::LN_2;

use arrow::array::ArrayRef;
use lough_common::Result;
use lough_common::options::BloomOptions;
use twox_hash::XxHash64;

use super::value::{self, Value};

/// Kept until the file ends, so that the filter is no larger than its values need.
#[derive(Default)]
pub(super) struct Hashes(foldhash::HashSet<i64>);

impl Hashes {
    pub fn add(&mut self, value: Value) {
        self.0.insert(hash(value));
    }

    pub fn encode(self, options: BloomOptions) -> Vec<u8> {
        let items = options.items.unwrap_or(self.0.len() as u64).max(1) as f64;
        let needed_bits = (-items * options.false_share.ln() / (LN_2 * LN_2)).min(f64::from(i32::MAX - 8));
        let mut bits = vec![0_u8; needed_bits as usize / 8 + 1];
        let bit_count = bits.len() * 8;
        let probes = ((bit_count as f64 / items * LN_2).round() as i32).max(1);
        for position in self.0.into_iter().flat_map(|hash| positions(hash, probes, bit_count)) {
            bits[position / 8] |= 1 << (position % 8);
        }
        [&probes.to_be_bytes(), &bits[..]].concat()
    }
}

/// `None` if the filter is damaged.
pub(super) fn may_have_any(filter: &[u8], values: &ArrayRef) -> Result<Option<bool>> {
    let Some((probes, bits @ [_, ..])) = filter.split_first_chunk() else { return Ok(None) };
    let (probes, mut found) = (i32::from_be_bytes(*probes).min(128), false);
    let is_set = |position: usize| bits[position / 8] >> (position % 8) & 1 == 1;
    value::each(values, |value| {
        found |= value.is_none_or(|it| positions(hash(it), probes, bits.len() * 8).all(is_set))
    })?;
    Ok(Some(found))
}

fn positions(hash: i64, probes: i32, bit_count: usize) -> impl Iterator<Item = usize> {
    (1..=probes).map(move |probe| {
        let combined = (hash as i32).wrapping_add(probe.wrapping_mul((hash >> 32) as i32));
        (if combined < 0 { !combined } else { combined }) as usize % bit_count
    })
}

/// For numbers, Thomas Wang's mix with signed shifts.
fn hash(value: Value) -> i64 {
    match value {
        Value::Bytes(bytes) => XxHash64::oneshot(0, bytes) as i64,
        Value::Number(number, _) => {
            let steps = [(24, 265), (14, 21), (28, (1 << 31) + 1)];
            let start = number.wrapping_mul((1 << 21) - 1).wrapping_sub(1);
            steps
                .into_iter()
                .fold(start, |mixed, (shift, factor)| (mixed ^ (mixed >> shift)).wrapping_mul(factor))
        }
    }
}

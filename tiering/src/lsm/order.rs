//! Orders rows by key and keeps each key's newest. Sorting the log and merging runs both come to this.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{filter_record_batch, interleave_record_batch};
use arrow::row::{RowConverter, Rows, SortField};
use lough_common::Result;

use crate::data_file::{batch_rows, size_bytes};

/// Keys as bytes that compare as Paimon compares the keys.
pub(crate) fn comparable(key: &[ArrayRef]) -> Result<Rows> {
    let fields = key.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    Ok(RowConverter::new(fields)?.convert_columns(key)?)
}

/// Some rows of a batch, with the [`comparable`] keys of the whole batch.
pub(super) struct Part<'a> {
    pub rows: &'a RecordBatch,
    pub keys: &'a Rows,
    pub range: Range<usize>,
}

/// A row to be sorted. Most comparisons end at `head`, and never touch the key itself.
#[derive(Clone, Copy)]
struct Entry {
    /// The key's first eight bytes after those that all keys share.
    head: u64,
    part: u32,
    row: u32,
}

/// The last row of each key, in key order. Later parts, and later rows in a part, are newer.
///
/// The standard library's stable sort finds stretches that are already in order and merges them,
/// so on sorted parts this is a k-way merge.
pub(super) fn keep_newest(parts: &[Part]) -> Result<Vec<RecordBatch>> {
    let key = |entry: &Entry| parts[entry.part as usize].keys.row(entry.row as usize).data();
    let mut entries = Vec::with_capacity(parts.iter().map(|part| part.range.len()).sum());
    for (index, part) in parts.iter().enumerate() {
        entries.extend(part.range.clone().map(|row| Entry { head: 0, part: index as u32, row: row as u32 }));
    }
    let (shared, longest) = measure(entries.iter().map(key));
    entries.iter_mut().for_each(|entry| entry.head = head(&key(entry)[shared..]));

    let heads_decide = longest <= shared + size_of::<u64>();
    if heads_decide {
        entries.sort_by_key(|entry| entry.head);
    } else {
        entries.sort_by(|left, right| left.head.cmp(&right.head).then_with(|| key(left).cmp(key(right))));
    }
    entries.dedup_by(|newer, kept| {
        let same_key = newer.head == kept.head && (heads_decide || key(newer) == key(kept));
        if same_key {
            *kept = *newer;
        }
        same_key
    });
    gather(parts, &entries)
}

/// The same rows of parts that are each a run, but part by part and not in key order. To filter a column
/// costs a fraction of what it does to interleave it, and the newest part is not copied at all.
pub(super) fn keep_unshadowed(parts: &[Part]) -> Result<Vec<RecordBatch>> {
    let survivors = |(age, part): (usize, &Part)| {
        let mut live = vec![true; part.range.len()];
        for newer in &parts[age + 1..] {
            let (mut own, mut other) = (part.range.start, newer.range.start);
            while own < part.range.end && other < newer.range.end {
                let order = compare(part.keys.row(own).data(), newer.keys.row(other).data());
                live[own - part.range.start] &= order.is_ne();
                (own, other) = (own + usize::from(order.is_le()), other + usize::from(order.is_ge()));
            }
        }
        Ok(filter_record_batch(&part.rows.slice(part.range.start, part.range.len()), &live.into())?)
    };
    parts.iter().enumerate().map(survivors).collect()
}

/// As slices compare. The nine bytes of a 64-bit key, which is the usual one, take no call.
fn compare(left: &[u8], right: &[u8]) -> Ordering {
    match (left.split_first_chunk::<8>(), right.split_first_chunk()) {
        (Some((left, [left_end])), Some((right, [right_end]))) => {
            (u64::from_be_bytes(*left), left_end).cmp(&(u64::from_be_bytes(*right), right_end))
        }
        _ => left.cmp(right),
    }
}

/// The length of the prefix that all keys share, and of the longest key.
fn measure<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> (usize, usize) {
    let mut shared = keys.next().unwrap_or_default();
    let mut longest = shared.len();
    for key in keys {
        if !key.starts_with(shared) {
            shared = &shared[..shared.iter().zip(key).take_while(|(left, right)| left == right).count()];
        }
        longest = longest.max(key.len());
    }
    (shared.len(), longest)
}

/// No key is a prefix of another, so padding with zeros never makes two keys alike.
fn head(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(first) => u64::from_be_bytes(*first),
        None => bytes
            .iter()
            .zip((0..8).rev())
            .fold(0, |head, (&byte, place)| head | u64::from(byte) << (8 * place)),
    }
}

fn gather(parts: &[Part], entries: &[Entry]) -> Result<Vec<RecordBatch>> {
    let sources: Vec<&RecordBatch> = parts.iter().map(|part| part.rows).collect();
    let rows = sources.iter().map(|rows| rows.num_rows()).sum();
    let bytes = sources.iter().map(|rows| size_bytes(rows)).sum();
    // Batches of equal length, so that no sliver is left over.
    let batches = entries.len().div_ceil(batch_rows(rows, bytes)).max(1);
    let batch = |entries: &[Entry]| {
        let indices: Vec<_> = entries.iter().map(|entry| (entry.part as usize, entry.row as usize)).collect();
        Ok(interleave_record_batch(&sources, &indices)?)
    };
    entries.chunks(entries.len().div_ceil(batches).max(1)).map(batch).collect()
}

//! Merges writes into a table with a primary key. The last row wins.
//!
//! This runs once, on the leader, before the log. What it produces is a changelog of whole rows, so
//! everything downstream only ever keeps a key's newest row.

mod updates;

pub use updates::{KeyHash, KeyUpdates};

use crate::row::{self, Rows};
use crate::{Changes, DataType, Field, Result, RowKind, Schema, limits};

/// Where a merge finds the rows that were there before it.
pub trait PriorRows {
    /// Calls `found` with the key's row, if it has one.
    fn get(&mut self, key: &[u8], hash: KeyHash, found: impl FnOnce(&[u8])) -> Result<()>;
}

/// The changes that a write makes, in order, as encoded rows.
#[derive(Default)]
pub struct Changelog {
    rows: Rows,
    kinds: Vec<RowKind>,
}

impl Changelog {
    /// The length of its encoded rows.
    pub fn size_bytes(&self) -> usize {
        self.rows.size_bytes()
    }

    /// The changes as columns, in runs of about `max_bytes`. A `-U` stays with its `+U`.
    pub fn into_changes(self, schema: &Schema, max_bytes: usize) -> Result<Vec<Changes>> {
        let columns = schema.all();
        // A null is one byte here and its type's whole width in Arrow, and each run has to fit a batch.
        let growth =
            schema.fields().iter().map(|field| widest_null_bytes(&field.data_type)).max().unwrap_or(1);
        let max_bytes = max_bytes.min(limits::DECODED_BATCH_BYTES / 2 / growth);
        let (mut runs, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (index, &kind) in self.kinds.iter().enumerate() {
            bytes += self.rows.get(index).len();
            let end = index + 1;
            let full = bytes >= max_bytes || end - start >= limits::BATCH_ROWS - 1;
            if end == self.kinds.len() || (full && kind != RowKind::UpdateBefore) {
                let rows =
                    row::decode((start..end).map(|row| self.rows.get(row)).collect(), columns.arrow())?;
                runs.push(Changes::new(rows, self.kinds[start..end].to_vec())?);
                (start, bytes) = (end, 0);
            }
        }
        Ok(runs)
    }

    fn push(&mut self, kind: RowKind, row: &[u8]) {
        self.rows.push(row);
        self.kinds.push(kind);
    }
}

/// No less than what a null of this type, or of any type inside it, takes in Arrow.
fn widest_null_bytes(data_type: &DataType) -> usize {
    match data_type {
        DataType::Array(element) => widest_null_bytes(element),
        DataType::Map(key, value) => widest_null_bytes(key) + widest_null_bytes(value),
        DataType::Row(fields) => {
            fields.iter().map(|Field { data_type, .. }| widest_null_bytes(data_type)).sum()
        }
        _ => size_of::<i128>(),
    }
}

/// What came of a merge.
pub struct Merged {
    /// How many of the writes, from the first on, the rest is the outcome of.
    pub writes: usize,
    /// The changes that they made.
    pub changelog: Changelog,
    /// The state that they lead to.
    pub updates: KeyUpdates,
}

/// Merges `writes` over `prior`. It stops early once the changelog has `max_bytes`, since a small
/// write can replace a large row.
///
/// `+I` and `+U` both set a key's row. `-D` removes it, and so does a `-U` that the key's `+U` does
/// not directly follow. Removing a key that has no row changes nothing.
pub fn merge(
    schema: &Schema,
    writes: &Changes,
    prior: &mut impl PriorRows,
    max_bytes: usize,
) -> Result<Merged> {
    let mut changelog = Changelog::default();
    let mut updates = KeyUpdates::unapplied(schema, writes)?;
    for index in 0..writes.len() {
        if changelog.size_bytes() >= max_bytes {
            return Ok(Merged { writes: index, changelog, updates });
        }
        let kind = writes.kind(index);
        let replaced_next = |next: usize| {
            next < writes.len()
                && !writes.kind(next).is_retraction()
                && updates.key(next) == updates.key(index)
        };
        if kind == RowKind::UpdateBefore && replaced_next(index + 1) {
            continue;
        }
        let before = if kind.is_retraction() { RowKind::Delete } else { RowKind::UpdateBefore };
        let logged = changelog.kinds.len();
        let (hash, earlier) = updates.apply(index);
        match earlier {
            Some(earlier) => updates.row(earlier).into_iter().for_each(|row| changelog.push(before, row)),
            None => prior.get(updates.key(index), hash, |row| changelog.push(before, row))?,
        }
        if let Some(row) = updates.row(index) {
            let existed = changelog.kinds.len() > logged;
            changelog.push(if existed { RowKind::UpdateAfter } else { RowKind::Insert }, row);
        }
    }
    Ok(Merged { writes: writes.len(), changelog, updates })
}

//! Rows as byte strings: the keys and values of key state.
//!
//! A row is its columns' cells, one after another. A cell is a tag and what the tag announces:
//!
//! | Tag | Then |
//! |---|---|
//! | 0 | nothing: the cell is null |
//! | 1 to 254 | tag - 1 bytes |
//! | 255 | a little-endian `u32`, and that many bytes |
//!
//! A fixed-width value is its little-endian bytes, a `ROW` is a row, an `ARRAY` is its elements'
//! cells, and a `MAP` is an array of two-cell rows. Equal keys have equal bytes.

pub(crate) mod cell;
mod decode;
mod encode;
pub(crate) mod size;

pub use decode::decode;

/// Encoded rows in one allocation.
#[derive(Debug, Default)]
pub struct Rows {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Rows {
    /// One row's bytes.
    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        self.run(row, row + 1)
    }

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    /// The length of all rows together.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Every row, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (0..self.len()).map(|row| self.get(row))
    }

    /// Adds a row that is already encoded.
    #[inline]
    pub fn push(&mut self, row: &[u8]) {
        self.bytes.extend_from_slice(row);
        self.ends.push(self.bytes.len());
    }

    /// Adds a row that is encoded in two parts.
    #[inline]
    pub(crate) fn push_parts(&mut self, head: &[u8], rest: &[u8]) {
        self.bytes.extend_from_slice(head);
        self.push(rest);
    }

    /// Keeps the first `len` rows.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.ends.truncate(len);
        self.bytes.truncate(self.ends.last().copied().unwrap_or(0));
    }

    /// The bytes of rows `start..end`.
    #[inline]
    fn run(&self, start: usize, end: usize) -> &[u8] {
        let position = |row: usize| row.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.bytes[position(start)..position(end)]
    }
}

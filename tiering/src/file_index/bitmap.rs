//! Paimon's bitmap index, in its first version: each value with the place of its rows, and then those.
//!
//! A place is an offset into the bitmaps. For a value of one row it is that row's complement.

use std::io;

use arrow::array::{ArrayRef, BooleanBufferBuilder};
use arrow::buffer::BooleanBuffer;
use bytes::{Buf, BufMut};
use foldhash::{HashMap, HashSet};
use lough_common::Result;
use roaring::RoaringBitmap;

use super::value::{self, Value};

const VERSION: u8 = 1;
/// A file with more distinct values in a column gets no bitmaps of it. They would outgrow the column.
const MOST_VALUES: usize = 100_000;
/// The same for the bytes of those values.
const MOST_VALUE_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Bitmaps {
    rows: u32,
    nulls: RoaringBitmap,
    values: HashMap<Vec<u8>, RoaringBitmap>,
    value_bytes: usize,
    scratch: Vec<u8>,
}

impl Bitmaps {
    /// Takes the next row's value, and returns whether there is room to go on.
    pub fn add(&mut self, value: Option<Value>) -> bool {
        match value.map(|value| spell(value, &mut self.scratch)) {
            None => _ = self.nulls.insert(self.rows),
            Some(key) if let Some(rows) = self.values.get_mut(key) => _ = rows.insert(self.rows),
            Some(key) => {
                self.value_bytes += key.len();
                self.values.insert(key.to_vec(), [self.rows].into());
            }
        }
        self.rows += 1;
        self.values.len() <= MOST_VALUES
            && self.value_bytes <= MOST_VALUE_BYTES
            && self.rows < i32::MAX as u32
    }

    pub fn encode(self) -> io::Result<Vec<u8>> {
        let (mut head, mut body) = (vec![VERSION], Vec::new());
        head.put_u32(self.rows);
        head.put_u32(self.values.len() as u32);
        head.put_u8((!self.nulls.is_empty()).into());
        let mut values = Vec::from_iter(self.values);
        values.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        for (key, mut rows) in
            (!self.nulls.is_empty()).then(|| (Vec::new(), self.nulls)).into_iter().chain(values)
        {
            head.put_slice(&key);
            if let Some(only) = rows.min().filter(|_| rows.len() == 1) {
                head.put_u32(!only);
            } else {
                head.put_u32(body.len() as u32);
                rows.optimize();
                rows.serialize_into(&mut body)?;
            }
        }
        Ok([head, body].concat())
    }
}

/// The rows that have one of `values`, or without any, that are null. `None` if the index is damaged.
pub(super) fn select(
    index: &[u8],
    width: Option<usize>,
    values: Option<&ArrayRef>,
    rows: usize,
) -> Result<Option<BooleanBuffer>> {
    let mut wanted = HashSet::default();
    if let Some(values) = values {
        value::each(values, |value| {
            wanted.extend(value.map(|value| spell(value, &mut Vec::new()).to_vec()))
        })?;
    }
    let read = |mut rest: &[u8]| {
        (rest.try_get_u8().ok()? == VERSION && rest.try_get_u32().ok()? as usize == rows).then_some(())?;
        let (count, mut places) = (rest.try_get_u32().ok()?, Vec::new());
        if rest.try_get_u8().ok()? != 0 {
            places.extend(Some(rest.try_get_i32().ok()?).filter(|_| values.is_none()));
        }
        for _ in 0..count {
            let len = width.or_else(|| Some(4 + u32::from_be_bytes(*rest.first_chunk()?) as usize))?;
            let is_wanted = wanted.contains(rest.split_off(..len)?);
            places.extend(Some(rest.try_get_i32().ok()?).filter(|_| is_wanted));
        }
        let mut selected = BooleanBufferBuilder::new(rows);
        selected.append_n(rows, false);
        for place in places {
            let found = match usize::try_from(place) {
                Ok(offset) => RoaringBitmap::deserialize_from(rest.get(offset..)?).ok()?,
                Err(_) => [!place as u32].into(),
            };
            found.max().filter(|&last| (last as usize) < rows)?;
            found.iter().for_each(|row| selected.set_bit(row as usize, true));
        }
        Some(selected.finish())
    };
    Ok(read(index))
}

fn spell<'a>(value: Value, key: &'a mut Vec<u8>) -> &'a [u8] {
    key.clear();
    match value {
        Value::Number(number, width) => key.put_int(number, width),
        Value::Bytes(bytes) => {
            key.put_u32(bytes.len() as u32);
            key.put_slice(bytes);
        }
    }
    key
}

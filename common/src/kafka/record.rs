//! One record of a batch.

use bytes::BufMut;

/// A record, borrowed from its batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    /// Its offset, less its batch's first.
    pub offset_delta: u32,
    /// Its time, as a consumer sees it.
    pub timestamp_ms: i64,
    /// Its key.
    pub key: Option<&'a [u8]>,
    /// Its value.
    pub value: Option<&'a [u8]>,
    header_count: u32,
    /// As they are encoded.
    headers: &'a [u8],
}

impl<'a> Record<'a> {
    /// A record without headers.
    pub fn new(offset_delta: u32, timestamp_ms: i64, key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Self {
        Self { offset_delta, timestamp_ms, key, value, ..Self::default() }
    }

    /// Its headers' keys and values, in order and with any repeats.
    pub fn headers(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.headers;
        (0..self.header_count).map_while(move |_| take_header(&mut rest))
    }

    /// Takes a record off the front of `bytes`. `None` if it is malformed.
    #[inline(always)]
    pub(super) fn take(bytes: &mut &'a [u8], base_timestamp_ms: i64) -> Option<Self> {
        // The first byte is for attributes, of which there are none yet.
        let mut fields = take_bytes(bytes)??.get(1..)?;
        let record = Self {
            timestamp_ms: base_timestamp_ms.wrapping_add(take_number(&mut fields)?),
            offset_delta: take_number(&mut fields)?.try_into().ok()?,
            key: take_bytes(&mut fields)?,
            value: take_bytes(&mut fields)?,
            header_count: take_number(&mut fields)?.try_into().ok()?,
            headers: fields,
        };
        for _ in 0..record.header_count {
            take_header(&mut fields)?;
        }
        fields.is_empty().then_some(record)
    }

    pub(super) fn put(&self, base_timestamp_ms: i64, out: &mut Vec<u8>) {
        let len = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        let (key, value) = (self.key.unwrap_or_default(), self.value.unwrap_or_default());
        let parts = [
            (self.timestamp_ms.wrapping_sub(base_timestamp_ms), &[][..]),
            (self.offset_delta.into(), &[]),
            (len(self.key), key),
            (len(self.value), value),
            (self.header_count.into(), self.headers),
        ];
        let size_bytes: usize = parts.iter().map(|(number, bytes)| number_bytes(*number) + bytes.len()).sum();
        put_number(1 + size_bytes as i64, out);
        out.put_u8(0);
        for (number, bytes) in parts {
            put_number(number, out);
            out.put_slice(bytes);
        }
    }
}

fn take_header<'a>(bytes: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((take_bytes(bytes)??, take_bytes(bytes)?))
}

/// A length and that many bytes. The inner `None` is a null.
#[inline(always)]
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_number(bytes)? {
        -1 => Some(None),
        len => bytes.split_off(..usize::try_from(len).ok()?).map(Some),
    }
}

#[inline(always)]
fn take_number(bytes: &mut &[u8]) -> Option<i64> {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        }
    }
    None
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn number_bytes(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

fn put_number(number: i64, out: &mut Vec<u8>) {
    let mut rest = zigzag(number);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

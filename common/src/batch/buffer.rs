//! Compresses one Arrow buffer at a time.
//!
//! A reader always knows how long a buffer has to be, from the row count or from the lengths read
//! before it. So no decoded length is stored, and none has to be trusted.

use std::cell::RefCell;

use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, ToByteSlice};
use bytes::{Buf, BufMut, Bytes};

use crate::{Error, Result};

/// The codec for a batch's buffers. A buffer that it does not shrink is stored as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u8)]
pub enum Compression {
    /// Least CPU.
    None = 0,
    /// LZ4 blocks.
    #[default]
    Lz4 = 1,
    /// Zstandard at level 1: smaller and slower than LZ4.
    Zstd = 2,
}

/// A buffer shorter than this is not worth a codec's start-up.
const LEAST_COMPRESSED_BYTES: usize = 128;
/// How much of a long buffer is tried first, to spare the rest if it is noise.
const SAMPLE_BYTES: usize = 4 << 10;

/// An integer that can be stored as its distance from the least one in its buffer.
pub(super) trait Integer: ArrowNativeType + Ord {
    const WIDTH: usize = size_of::<Self>();
    fn distance_from(self, least: Self) -> u128;
    fn from_distance(least: Self, distance: u64) -> Self;
    fn read(bytes: &[u8]) -> Self;
}

macro_rules! integer {
    ($($signed:ty: $unsigned:ty),*) => {$(
        impl Integer for $signed {
            fn distance_from(self, least: Self) -> u128 {
                self.wrapping_sub(least) as $unsigned as u128
            }
            fn from_distance(least: Self, distance: u64) -> Self {
                least.wrapping_add(distance as $signed)
            }
            fn read(mut bytes: &[u8]) -> Self {
                let mut value = [0; size_of::<Self>()];
                bytes.copy_to_slice(&mut value);
                Self::from_le_bytes(value)
            }
        }
    )*};
}
integer!(i32: u32, i64: u64, i128: u128);

#[cfg(target_endian = "big")]
compile_error!("batches hold Arrow's buffers as they are in memory, and the format is little-endian");

pub(super) struct BufferWriter<'a> {
    out: &'a mut Vec<u8>,
    compression: Compression,
}

impl<'a> BufferWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>, compression: Compression) -> Self {
        Self { out, compression }
    }

    pub fn flag(&mut self, flag: bool) {
        self.out.push(flag.into());
    }

    pub fn bytes(&mut self, raw: &[u8]) {
        thread_local!(static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        SCRATCH.with_borrow_mut(|scratch| match self.compress(raw, scratch) {
            Some(len) => {
                self.out.push(self.compression as u8);
                self.out.put_u32_le(len as u32);
                self.out.extend_from_slice(&scratch[..len]);
            }
            None => {
                self.out.push(Compression::None as u8);
                self.out.extend_from_slice(raw);
            }
        });
    }

    /// Narrows integers to the bytes that their range needs. That runs at memory speed, and leaves
    /// the codec a fraction of the work.
    pub fn integers<T: Integer>(&mut self, values: &[T]) {
        let first = values.first().copied().unwrap_or_default();
        let (least, most) =
            values.iter().fold((first, first), |(least, most), &v| (least.min(v), most.max(v)));
        let width = match most.distance_from(least) {
            0 => 0,
            1..=0xff => 1,
            0x100..=0xffff => 2,
            0x1_0000..=0xffff_ffff => 4,
            0x1_0000_0000..=0xffff_ffff_ffff_ffff => 8,
            _ => 16,
        };
        self.out.push(width as u8);
        if width == T::WIDTH {
            return self.bytes(values.to_byte_slice());
        }
        self.out.extend_from_slice(least.to_byte_slice());
        let distances = values.iter().map(|value| value.distance_from(least));
        match width {
            0 => {}
            1 => self.bytes(&distances.map(|distance| distance as u8).collect::<Vec<_>>()),
            2 => self.bytes(distances.map(|distance| distance as u16).collect::<Vec<_>>().to_byte_slice()),
            4 => self.bytes(distances.map(|distance| distance as u32).collect::<Vec<_>>().to_byte_slice()),
            _ => self.bytes(distances.map(|distance| distance as u64).collect::<Vec<_>>().to_byte_slice()),
        }
    }

    /// The compressed length in `scratch`, if compressing saves a quarter or more. Less does not repay
    /// the time that it takes to compress the buffer once and decompress it for every reader.
    fn compress(&self, raw: &[u8], scratch: &mut Vec<u8>) -> Option<usize> {
        if self.compression == Compression::None || raw.len() < LEAST_COMPRESSED_BYTES {
            return None;
        }
        if raw.len() >= 3 * SAMPLE_BYTES {
            self.compress(&raw[raw.len() / 2..][..SAMPLE_BYTES], scratch)?;
        }
        let room = lz4_flex::block::get_maximum_output_size(raw.len());
        if scratch.len() < room {
            scratch.resize(room, 0);
        }
        let len = match self.compression {
            Compression::Zstd => zstd::bulk::compress_to_buffer(raw, scratch, 1).ok()?,
            _ => lz4_flex::block::compress_into(raw, scratch).ok()?,
        };
        (len <= raw.len() - raw.len() / 4).then_some(len)
    }
}

pub(super) struct BufferReader<'a> {
    input: Bytes,
    /// What the batch may still decode to.
    budget_bytes: &'a mut usize,
}

impl<'a> BufferReader<'a> {
    pub fn new(input: Bytes, budget_bytes: &'a mut usize) -> Self {
        Self { input, budget_bytes }
    }

    pub fn flag(&mut self) -> Result<bool> {
        Ok(self.byte()? != 0)
    }

    /// A buffer of `len` bytes. An uncompressed one shares the batch's memory.
    pub fn bytes(&mut self, len: usize) -> Result<Buffer> {
        self.spend(len)?;
        let codec = self.byte()?;
        if codec == Compression::None as u8 {
            return Ok(self.take(len)?.into());
        }
        let stored_len = self.take(4)?.get_u32_le();
        let stored = self.take(stored_len as usize)?;
        let mut raw = vec![0; len];
        let written = match codec {
            _ if codec == Compression::Lz4 as u8 => lz4_flex::block::decompress_into(&stored, &mut raw).ok(),
            _ if codec == Compression::Zstd as u8 => zstd::bulk::decompress_to_buffer(&stored, &mut raw).ok(),
            _ => None,
        };
        if written != Some(len) {
            return Err(Error::damaged("a buffer does not decompress to its length"));
        }
        Ok(raw.into())
    }

    /// `len` fixed-width values, copied only if they are not aligned.
    pub fn values<T: ArrowNativeType>(&mut self, len: usize) -> Result<ScalarBuffer<T>> {
        let buffer = self.bytes(len.saturating_mul(size_of::<T>()))?;
        let aligned = buffer.as_ptr().cast::<T>().is_aligned();
        Ok(if aligned { buffer } else { Buffer::from(buffer.as_slice()) }.into())
    }

    pub fn integers<T: Integer>(&mut self, len: usize) -> Result<ScalarBuffer<T>> {
        let width = usize::from(self.byte()?);
        if width == T::WIDTH {
            return self.values(len);
        }
        self.spend(len.saturating_mul(T::WIDTH - width.min(T::WIDTH)))?;
        let least = T::read(&self.take(T::WIDTH)?);
        let values = match width {
            0 => vec![least; len],
            1 => self.widen::<T, 1>(least, len)?,
            2 => self.widen::<T, 2>(least, len)?,
            4 => self.widen::<T, 4>(least, len)?,
            8 => self.widen::<T, 8>(least, len)?,
            _ => return Err(Error::damaged(format!("integers cannot be {width} bytes wide"))),
        };
        Ok(values.into())
    }

    fn widen<T: Integer, const WIDTH: usize>(&mut self, least: T, len: usize) -> Result<Vec<T>> {
        let narrow = self.bytes(len * WIDTH)?;
        let widen = |distance: &[u8; WIDTH]| {
            let mut wide = [0; 8];
            wide[..WIDTH].copy_from_slice(distance);
            T::from_distance(least, u64::from_le_bytes(wide))
        };
        Ok(narrow.as_chunks().0.iter().map(widen).collect())
    }

    fn spend(&mut self, len: usize) -> Result<()> {
        let left = self.budget_bytes.checked_sub(len);
        *self.budget_bytes =
            left.ok_or_else(|| Error::invalid("a batch decompresses to more than 128 MiB"))?;
        Ok(())
    }

    fn byte(&mut self) -> Result<u8> {
        self.input.try_get_u8().map_err(|_| cut_short())
    }

    fn take(&mut self, len: usize) -> Result<Bytes> {
        if len > self.input.len() { Err(cut_short()) } else { Ok(self.input.split_to(len)) }
    }
}

fn cut_short() -> Error {
    Error::damaged("a column is cut short")
}

//! The codecs of Kafka's batches.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use bytes::{Buf, BufMut};

use crate::{Error, Result};

/// Java's clients put Snappy blocks in frames, behind this magic and two version numbers.
const SNAPPY_FRAMING: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const SNAPPY_MAGIC_BYTES: usize = 8;

const LZ4_MAGIC: u32 = 0x184d_2204;
const LZ4_LARGEST_BLOCK_BYTES: usize = 4 << 20;

/// How a batch's records are compressed, in the order of Kafka's numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Codec {
    #[default]
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub(crate) const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// Stops with `OutOfRange` as soon as the result passes `max_bytes`.
    pub(super) fn decompress(self, packed: &[u8], max_bytes: usize) -> Result<Vec<u8>> {
        let mut plain = Vec::with_capacity(max_bytes.min(4 * packed.len()));
        let mut drain = |reader: &mut dyn Read| reader.take(max_bytes as u64 + 1).read_to_end(&mut plain);
        let size_bytes = match self {
            Self::None => drain(&mut &*packed),
            Self::Gzip => drain(&mut flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Lz4 => unlz4(packed, max_bytes, &mut plain),
            Self::Zstd => zstd::Decoder::with_buffer(packed).and_then(|mut reader| drain(&mut reader)),
            Self::Snappy => unsnap(packed, max_bytes, &mut plain),
        };
        match size_bytes {
            Err(error) => Err(Error::invalid(format!("a batch is not valid {self:?}: {error}"))),
            Ok(size_bytes) if size_bytes > max_bytes => Err(Error::out_of_range(format!(
                "a batch may take at most {} MiB once it is decompressed",
                max_bytes >> 20
            ))),
            Ok(_) => Ok(plain),
        }
    }

    pub(super) fn compress(self, plain: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::None => out.write_all(plain),
            Self::Gzip => {
                let mut writer = flate2::write::GzEncoder::new(out, flate2::Compression::default());
                writer.write_all(plain).and_then(|()| writer.try_finish())
            }
            Self::Lz4 => {
                let mut writer = lz4_flex::frame::FrameEncoder::new(out);
                writer.write_all(plain).and_then(|()| Ok(writer.try_finish()?))
            }
            Self::Zstd => out.write_all(&zstd::bulk::compress(plain, zstd::DEFAULT_COMPRESSION_LEVEL)?),
            Self::Snappy => {
                let block = snap::raw::Encoder::new().compress_vec(plain)?;
                out.put_slice(SNAPPY_FRAMING);
                out.put_u32(block.len() as u32);
                out.write_all(&block)
            }
        }
    }
}

/// Takes frames of independent blocks, as Kafka does. Stops once `plain` has more than `max_bytes`.
///
/// The library's reader of frames is slower: it clears a new buffer for each, and computes a checksum that
/// the batch's own makes needless.
fn unlz4(mut rest: &[u8], max_bytes: usize, plain: &mut Vec<u8>) -> io::Result<usize> {
    thread_local!(static BLOCK: RefCell<Vec<u8>> = RefCell::new(vec![0; LZ4_LARGEST_BLOCK_BYTES]));
    while !rest.is_empty() {
        let (magic, flags) = (rest.try_get_u32_le()?, rest.try_get_u8()?);
        // Version 1, independent blocks and no dictionary.
        if magic != LZ4_MAGIC || flags & 0b1110_0011 != 0b0110_0000 {
            return Err(io::Error::other("it is not a frame of independent blocks"));
        }
        let bytes_if = |flag: u8, len: usize| if flags & flag == 0 { 0 } else { len };
        let (block_checksum, content_size, content_checksum) =
            (bytes_if(16, 4), bytes_if(8, 8), bytes_if(4, 4));
        take(&mut rest, 2 + content_size)?;
        while let head @ 1.. = rest.try_get_u32_le()? {
            let (is_stored, block) = (head >> 31 == 1, take(&mut rest, (head & u32::MAX >> 1) as usize)?);
            if is_stored {
                plain.extend_from_slice(block);
            } else {
                BLOCK.with_borrow_mut(|buffer| {
                    let len = lz4_flex::block::decompress_into(block, buffer).map_err(io::Error::other)?;
                    plain.write_all(&buffer[..len])
                })?;
            }
            if plain.len() > max_bytes {
                return Ok(plain.len());
            }
            take(&mut rest, block_checksum)?;
        }
        take(&mut rest, content_checksum)?;
    }
    Ok(plain.len())
}

fn take<'a>(bytes: &mut &'a [u8], len: usize) -> io::Result<&'a [u8]> {
    bytes.split_off(..len).ok_or(io::ErrorKind::UnexpectedEof.into())
}

/// Takes one bare block, or framed ones. Returns the size that they claim, and fills `plain` up to `max_bytes`.
fn unsnap(packed: &[u8], max_bytes: usize, plain: &mut Vec<u8>) -> io::Result<usize> {
    let is_framed = packed.starts_with(&SNAPPY_FRAMING[..SNAPPY_MAGIC_BYTES]);
    let mut rest = if is_framed { packed.get(SNAPPY_FRAMING.len()..).unwrap_or_default() } else { packed };
    while !rest.is_empty() {
        let len = if is_framed { rest.try_get_u32()? as usize } else { rest.len() };
        let block = take(&mut rest, len)?;
        let (start, end) = (plain.len(), plain.len() + snap::raw::decompress_len(block)?);
        if end > max_bytes {
            return Ok(end);
        }
        plain.resize(end, 0);
        snap::raw::Decoder::new().decompress(block, &mut plain[start..])?;
    }
    Ok(plain.len())
}

//! Side files for a table's hidden merge state, which the node needs to rebuild its keys.
//!
//! The batches are opaque here. They are kept in the order of the log until they expire.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use lough_client::Client;
use lough_common::batch::Batch;
use lough_common::clock::{before, now_ms};
use lough_common::{Error, Result, Table, limits};

use crate::compaction::small_files;
use crate::log_rows::{Stretch, reads};
use crate::paimon::{Draft, Folder, HiddenFile};

/// The bytes that are read or written at once.
const PART_BYTES: u64 = if cfg!(test) { 100 } else { 4 << 20 };
/// A file of this size is not joined with others.
const FULL_BYTES: u64 = 128 << 20;
/// The fewest small files that are joined.
const JOINED_FILES: usize = 5;

pub(crate) type HiddenBatches = BoxStream<'static, Result<Batch>>;

/// The hidden batches in these stretches of the log that have not expired.
pub(crate) fn in_log(client: &Client, table: &Arc<Table>, stretches: &[Stretch]) -> HiddenBatches {
    let (client, expired_ms, table) = (client.clone(), expired_ms(table), table.clone());
    let read = move |ranges| {
        let (client, table) = (client.clone(), table.clone());
        async move { client.read_hidden(&table, ranges).await }
    };
    unexpired(stream::iter(reads(stretches)).then(read).try_flatten().boxed(), expired_ms)
}

/// The batches in these side files that have not expired.
pub(crate) fn in_files(folder: &Folder, table: &Table, files: &[HiddenFile]) -> HiddenBatches {
    let (folder, expired_ms) = (folder.clone(), expired_ms(table));
    let files: Vec<_> = files.iter().filter(|file| file.newest_ms >= expired_ms).cloned().collect();
    unexpired(stream::iter(files).flat_map(move |file| read(folder.clone(), file)).boxed(), expired_ms)
}

/// The side files after a round that has these batches: expired files are left out, and small ones joined.
pub(crate) async fn append(
    draft: &Draft,
    files: &[HiddenFile],
    new: HiddenBatches,
) -> Result<Vec<HiddenFile>> {
    let expired_ms = expired_ms(&draft.table);
    let mut files: Vec<_> = files.iter().filter(|file| file.newest_ms >= expired_ms).cloned().collect();
    files.extend(write(draft, new).await?);
    let small = files.rsplit(|file| file.size_bytes >= FULL_BYTES).next().unwrap_or_default();
    let sizes: Vec<_> = small.iter().map(|file| file.size_bytes).collect();
    if let Some(count) = small_files::pick(&sizes, JOINED_FILES) {
        let joined = files.split_off(files.len() - count);
        files.extend(write(draft, in_files(&draft.folder, &draft.table, &joined)).await?);
        draft.discard_among(joined.iter().map(|file| draft.folder.hidden_file(&file.name)).collect()).await;
    }
    Ok(files)
}

/// Batches from before this are of no use.
fn expired_ms(table: &Table) -> i64 {
    before(now_ms(), table.options.tombstone_retention)
}

fn unexpired(batches: HiddenBatches, expired_ms: i64) -> HiddenBatches {
    batches.try_filter(move |batch| std::future::ready(batch.header.timestamp_ms >= expired_ms)).boxed()
}

/// Writes no file if there are no batches.
async fn write(draft: &Draft, mut batches: HiddenBatches) -> Result<Option<HiddenFile>> {
    let Some(first) = batches.try_next().await? else { return Ok(None) };
    let (name, path) = draft.new_file("hidden", Folder::hidden_file);
    let mut file = HiddenFile { name, size_bytes: 0, newest_ms: i64::MIN };
    let (mut upload, mut next) = (draft.folder.warehouse.upload(path), Some(first));
    let mut part = BytesMut::new();
    while let Some(batch) = next {
        part.put_u32_le(batch.size_bytes() as u32);
        part.put_slice(&batch.header_bytes());
        part.put_slice(batch.body());
        file.newest_ms = file.newest_ms.max(batch.header.timestamp_ms);
        next = batches.try_next().await?;
        if next.is_none() || part.len() as u64 >= PART_BYTES {
            file.size_bytes += part.len() as u64;
            upload.send(part.split().freeze()).await?;
        }
    }
    upload.finish().await?;
    Ok(Some(file))
}

fn read(folder: Folder, file: HiddenFile) -> HiddenBatches {
    Box::pin(async_stream::try_stream! {
        let (warehouse, path) = (&folder.warehouse, folder.hidden_file(&file.name));
        let mut unread = BytesMut::new();
        for start in (0..file.size_bytes).step_by(PART_BYTES as usize) {
            unread.put(warehouse.read_range(&path, start..file.size_bytes.min(start + PART_BYTES)).await?);
            while let Some(bytes) = next_batch(&mut unread) {
                yield parse(bytes).map_err(|error| warehouse.damaged(&path, error))?;
            }
            if unread.len() > 2 * limits::DECODED_BATCH_BYTES {
                Err(warehouse.damaged(&path, "a batch is longer than any can be"))?;
            }
        }
        if !unread.is_empty() {
            Err(warehouse.damaged(&path, "it ends inside a batch"))?;
        }
    })
}

/// Takes the next batch's bytes, if they are all there.
fn next_batch(unread: &mut BytesMut) -> Option<Bytes> {
    let (length, rest) = unread.split_first_chunk()?;
    let length = u32::from_le_bytes(*length) as usize;
    rest.get(..length)?;
    unread.advance(size_of::<u32>());
    Some(unread.split_to(length).freeze())
}

fn parse(mut bytes: Bytes) -> Result<Batch> {
    let batch = Batch::parse(&mut bytes)?;
    if !bytes.is_empty() {
        return Err(Error::damaged("a batch is shorter than its length says"));
    }
    batch.verify().map(|()| batch)
}

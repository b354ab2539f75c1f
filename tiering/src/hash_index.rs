//! Paimon's hash index of a dynamic bucket.
//!
//! Lough routes without it, and takes from it only how many keys a partition has had. A Paimon writer
//! that takes the table over needs it to find each key's bucket. Paimon allows the hashes in any
//! order; here they rise, so that an index of any size is extended in one pass.

use std::collections::BTreeSet;
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lough_common::{ErrorKind, Result};

use crate::data_file::{Shape, read_files};
use crate::offload::compute;
use crate::paimon::{DataFile, Draft, Edit, Folder, IndexFile, Indexes, LakeBucket};

/// The hashes that are sorted in memory at once.
const SORTED_HASHES: usize = if cfg!(test) { 100 } else { 8 << 20 };
/// The hashes that are read or written at once.
const PART_HASHES: usize = if cfg!(test) { 16 } else { 1 << 20 };
const HASH_BYTES: u64 = size_of::<i32>() as u64;

/// The index of a bucket that has the files `earlier` and gets the files `new`. If they bring no new
/// hash, it stays the file that it is.
pub(crate) async fn update(
    draft: &Draft,
    bucket: &LakeBucket,
    index: Option<&IndexFile>,
    earlier: &[Arc<DataFile>],
    new: &[Arc<DataFile>],
) -> Result<Option<IndexFile>> {
    match extend(draft, bucket, index.cloned(), new).await {
        // Another worker may have replaced it meanwhile.
        Err(error) if error.kind() == ErrorKind::Damaged && index.is_some() => {
            tracing::info!(table = %draft.table.name, %error, "building a hash index anew");
            extend(draft, bucket, None, &[earlier, new].concat()).await
        }
        updated => updated,
    }
}

async fn extend(
    draft: &Draft,
    bucket: &LakeBucket,
    mut index: Option<IndexFile>,
    files: &[Arc<DataFile>],
) -> Result<Option<IndexFile>> {
    let shape = Shape::plain(&draft.table, &draft.table.bucket_key);
    let mut keys = read_files(&draft.folder, &draft.table, bucket, files.to_vec(), &shape);
    let mut hashes = Vec::new();
    while let Some(rows) = keys.try_next().await? {
        let shape = shape.clone();
        hashes.extend(compute(move || shape.hashes(&rows)).await?);
        if hashes.len() >= SORTED_HASHES {
            index = add(draft, index, take(&mut hashes)).await?;
        }
    }
    add(draft, index, hashes).await
}

/// Gives an empty index to each of these buckets that has none, either in `indexes` or from `edit`.
pub(crate) async fn add_missing(
    draft: &Draft,
    buckets: BTreeSet<LakeBucket>,
    indexes: &Indexes,
    edit: &mut Edit,
) -> Result<()> {
    for bucket in buckets {
        if !indexes.contains_key(&bucket) && !edit.indexes.contains_key(&bucket) {
            let (name, path) = draft.new_file("index", Folder::index_file);
            draft.folder.warehouse.write(&path, Bytes::new()).await?;
            edit.indexes.insert(bucket, Some(IndexFile { name, hash_count: 0 }));
        }
    }
    Ok(())
}

async fn add(draft: &Draft, old: Option<IndexFile>, mut hashes: Vec<i32>) -> Result<Option<IndexFile>> {
    hashes = compute(move || {
        hashes.sort_unstable();
        hashes.dedup();
        Ok(hashes)
    })
    .await?;
    // A round that only updates keys, as many do, then writes nothing.
    let mut parts = read(&draft.folder, old.clone());
    while !hashes.is_empty()
        && let Some(known) = parts.try_next().await?
    {
        hashes = compute(move || Ok(without(hashes, &known))).await?;
    }
    if hashes.is_empty() {
        return Ok(old);
    }

    let hash_count = hashes.len() as u64 + old.as_ref().map_or(0, |old| old.hash_count);
    let (name, path) = draft.new_file("index", Folder::index_file);
    let (mut upload, mut parts) = (draft.folder.warehouse.upload(path), read(&draft.folder, old.clone()));
    let mut rest = &hashes[..];
    while let Some(mut part) = parts.try_next().await? {
        let among;
        (among, rest) = rest.split_at(rest.partition_point(|hash| Some(hash) < part.last()));
        part.extend(among);
        upload.send(compute(move || Ok(encode(part))).await?).await?;
    }
    let rest = rest.to_vec();
    upload.send(compute(move || Ok(encode(rest))).await?).await?;
    upload.finish().await?;
    draft.discard_among(old.iter().map(|old| draft.folder.index_file(&old.name)).collect()).await;
    Ok(Some(IndexFile { name, hash_count }))
}

/// Both rise.
fn without(mut hashes: Vec<i32>, known: &[i32]) -> Vec<i32> {
    let mut known = known.iter().peekable();
    hashes.retain(|hash| {
        while known.next_if(|&known| known < hash).is_some() {}
        known.peek() != Some(&hash)
    });
    hashes
}

/// The stable sort merges stretches that are in order already.
fn encode(mut hashes: Vec<i32>) -> Bytes {
    hashes.sort();
    hashes.into_iter().flat_map(i32::to_be_bytes).collect()
}

pub(crate) fn read(folder: &Folder, index: Option<IndexFile>) -> BoxStream<'static, Result<Vec<i32>>> {
    let folder = folder.clone();
    Box::pin(async_stream::try_stream! {
        if let Some(IndexFile { name, hash_count }) = index {
            let path = folder.index_file(&name);
            for start in (0..hash_count).step_by(PART_HASHES) {
                let end = hash_count.min(start + PART_HASHES as u64);
                let part = folder.warehouse.read_range(&path, start * HASH_BYTES..end * HASH_BYTES).await?;
                yield part.as_chunks().0.iter().copied().map(i32::from_be_bytes).collect();
            }
        }
    })
}

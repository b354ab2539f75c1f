//! Blocks of files that never change, on local disk.

use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::{Error, Result};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tempfile::TempPath;
use tokio::task::spawn_blocking;

const BLOCK_BYTES: u64 = if cfg!(test) { 16 << 10 } else { 2 << 20 };
/// What a file takes on disk at the least.
const PAGE_BYTES: u64 = 4 << 10;
const CONCURRENT_BLOCKS: usize = 8;
const PREFIX: &str = "block-";

/// It starts empty, so a crash cannot leave a torn block in it. A failure of its disk only costs a fetch.
pub(super) struct BlockCache {
    folder: PathBuf,
    blocks: Cache<(Path, u64), Arc<Block>, DiskBytes>,
}

/// Its file goes with it.
struct Block {
    file: TempPath,
    size_bytes: u64,
}

#[derive(Clone)]
struct DiskBytes;

impl Weighter<(Path, u64), Arc<Block>> for DiskBytes {
    fn weight(&self, _: &(Path, u64), block: &Arc<Block>) -> u64 {
        block.size_bytes.max(1).next_multiple_of(PAGE_BYTES)
    }
}

impl BlockCache {
    pub fn open(folder: PathBuf, size_bytes: u64) -> Result<Self> {
        let clear = || -> io::Result<()> {
            std::fs::create_dir_all(&folder)?;
            let files = std::fs::read_dir(&folder)?.collect::<io::Result<Vec<_>>>()?;
            let mut blocks =
                files.iter().filter(|file| file.file_name().to_string_lossy().starts_with(PREFIX));
            blocks.try_for_each(|file| std::fs::remove_file(file.path()))
        };
        clear().map_err(|error| {
            Error::unavailable(format!("cannot use {} as a cache: {error}", folder.display()))
        })?;
        let blocks = Cache::with_weighter((size_bytes / BLOCK_BYTES) as usize, size_bytes, DiskBytes);
        Ok(Self { folder, blocks })
    }

    pub async fn read(
        &self,
        store: &Arc<dyn ObjectStore>,
        path: &Path,
        ranges: &[Range<u64>],
    ) -> object_store::Result<Vec<Bytes>> {
        let numbers = |range: &Range<u64>| range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES);
        let mut reads = Vec::new();
        for range in ranges {
            reads.extend(numbers(range).map(|number| {
                let start = number * BLOCK_BYTES;
                self.piece(store, path, number, range.start.saturating_sub(start)..range.end - start)
            }));
        }
        let pieces: Vec<_> = stream::iter(reads).buffered(CONCURRENT_BLOCKS).try_collect().await?;
        let mut rest = &pieces[..];
        let join = |range| match rest.split_off(..numbers(range).count()).unwrap_or_default() {
            [only] => only.clone(),
            several => several.concat().into(),
        };
        Ok(ranges.iter().map(join).collect())
    }

    /// As much as one block has of a range within it.
    async fn piece(
        &self,
        store: &Arc<dyn ObjectStore>,
        path: &Path,
        number: u64,
        range: Range<u64>,
    ) -> object_store::Result<Bytes> {
        let within =
            move |size_bytes: u64| range.start.min(size_bytes) as usize..range.end.min(size_bytes) as usize;
        let key = (path.clone(), number);
        let vacancy = match self.blocks.get_value_or_guard_async(&key).await {
            Ok(block) => {
                let range = within(block.size_bytes);
                if let Ok(Ok(piece)) = spawn_blocking(move || block.read(range)).await {
                    return Ok(piece);
                }
                self.blocks.remove(&key);
                None
            }
            Err(vacancy) => Some(vacancy),
        };
        let content = store.get_range(path, number * BLOCK_BYTES..(number + 1) * BLOCK_BYTES).await?;
        let (folder, kept) = (self.folder.clone(), content.clone());
        if let Some(vacancy) = vacancy
            && let Ok(Ok(block)) = spawn_blocking(move || Block::write(&folder, &kept)).await
        {
            _ = vacancy.insert(Arc::new(block));
        }
        Ok(content.slice(within(content.len() as u64)))
    }
}

impl Block {
    fn write(folder: &std::path::Path, content: &[u8]) -> io::Result<Self> {
        let mut file = tempfile::Builder::new().prefix(PREFIX).tempfile_in(folder)?;
        file.write_all(content)?;
        Ok(Self { file: file.into_temp_path(), size_bytes: content.len() as u64 })
    }

    fn read(&self, range: Range<usize>) -> io::Result<Bytes> {
        let mut piece = vec![0; range.len()];
        std::fs::File::open(&self.file)?.read_exact_at(&mut piece, range.start as u64)?;
        Ok(piece.into())
    }
}

#[cfg(test)]
mod tests {
    use object_store::memory::InMemory;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[tokio::test]
    async fn gives_the_stores_bytes_within_its_size_and_then_without_the_store() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), StdRng::seed_from_u64(1));
        let (store, path): (Arc<dyn ObjectStore>, _) = (Arc::new(InMemory::new()), Path::from("file"));
        let content: Bytes = (0..1_000_003).map(|_| random.random::<u8>()).collect();
        store.put(&path, content.clone().into()).await.unwrap();
        let small = BlockCache::open(folder.path().into(), 300_000).unwrap();
        for _ in 0..200 {
            let ranges = [(); 2].map(|()| {
                let start = random.random_range(0..content.len() as u64);
                start..(start + random.random_range(1..70_000)).min(content.len() as u64)
            });
            let expected =
                ranges.clone().map(|range| content.slice(range.start as usize..range.end as usize));
            assert_eq!(small.read(&store, &path, &ranges).await.unwrap(), expected);
            let files = std::fs::read_dir(folder.path()).unwrap();
            assert!(files.map(|file| file.unwrap().metadata().unwrap().len()).sum::<u64>() <= 300_000);
        }

        let (large, whole) =
            (BlockCache::open(folder.path().into(), 64 << 20).unwrap(), 0..content.len() as u64);
        large.read(&store, &path, std::slice::from_ref(&whole)).await.unwrap();
        store.delete(&path).await.unwrap();
        assert_eq!(large.read(&store, &path, &[whole]).await.unwrap(), [content]);
    }
}

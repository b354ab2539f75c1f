//! Deletion vectors: for each data file, the rows that a later change has replaced.
//!
//! Paimon's readers then skip level 0 and merge nothing. So one commit brings a round's rows above that
//! level, and marks the rows that they replace.

use std::collections::{BTreeMap, HashSet};
use std::mem::take;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::concat_batches;
use arrow::row::Rows;
use bytes::{Buf, BufMut};
use futures::TryStreamExt;
use lough_common::{Error, Result};
use roaring::RoaringBitmap;

use crate::compaction::{self, Step};
use crate::data_file::{BucketReader, Shape, Sieve, read_files, size_bytes};
use crate::lsm::comparable;
use crate::offload::compute;
use crate::paimon::{DataFile, Deletions, Draft, Folder, LakeBucket, VectorFile};
use crate::predicate::{Predicate, Test};

const VERSION: u8 = 1;
const MAGIC: u32 = 1_581_511_376;
/// The new keys that are looked for at once.
const KEY_BYTES: usize = if cfg!(test) { 1 << 10 } else { 32 << 20 };

type Files = Vec<Arc<DataFile>>;

/// What a commit does to one bucket.
pub(crate) struct Lifted {
    pub removed: Files,
    pub added: Files,
    /// `None` if they stay as they are.
    pub vectors: Option<VectorFile>,
}

/// Merges a bucket's `new` files, which are the draft's, with as many `stored` ones as compaction asks,
/// and marks their keys in the rest.
pub(crate) async fn lift(
    draft: &Draft,
    bucket: &LakeBucket,
    stored: &[Arc<DataFile>],
    new: Files,
) -> Result<Lifted> {
    let steps = compaction::plan_lift(&draft.table, &[stored, &new].concat())?;
    let inputs: HashSet<_> = steps.iter().flat_map(Step::inputs).map(|file| file.name.clone()).collect();
    let (removed, staying): (Files, Files) =
        stored.iter().cloned().partition(|file| inputs.contains(&file.name));

    let mut marks = BTreeMap::<String, RoaringBitmap>::new();
    let shape = Shape::plain(&draft.table, &draft.table.lake_key());
    let mut keys = read_files(
        &draft.folder,
        &draft.table,
        bucket,
        if staying.is_empty() { Vec::new() } else { new.clone() },
        &shape,
    );
    let (mut batches, mut bytes, mut is_last) = (Vec::new(), 0, false);
    while !is_last {
        let next = keys.try_next().await?;
        (is_last, bytes) = (next.is_none(), bytes + next.as_ref().map_or(0, size_bytes));
        batches.extend(next);
        if !batches.is_empty() && (is_last || bytes >= KEY_BYTES) {
            let (batches, (table, key_shape)) = (take(&mut batches), (draft.table.clone(), shape.clone()));
            let wanted =
                Arc::new(compute(move || Keys::new(&batches, &key_shape, table.lake_key()[0])).await?);
            for file in &staying {
                let found =
                    wanted.find(BucketReader::new(&draft.folder, &draft.table, bucket), file, &shape).await?;
                if !found.is_empty() {
                    *marks.entry(file.name.clone()).or_default() |= found;
                }
            }
            bytes = 0;
        }
    }

    let mut added: Files = new.into_iter().filter(|file| !inputs.contains(&file.name)).collect();
    for step in steps {
        added.extend(step.run(draft, bucket).await?);
    }
    if marks.is_empty() {
        return Ok(Lifted { removed, added, vectors: None });
    }
    for file in staying.iter().chain(&added) {
        if let Some(deletions) = &file.deletions {
            *marks.entry(file.name.clone()).or_default() |= read(&draft.folder, deletions).await?;
        }
    }
    Ok(Lifted { removed, added, vectors: Some(write(draft, marks).await?) })
}

/// Some keys, in order.
struct Keys {
    rows: Rows,
    order: Vec<usize>,
    /// What they imply of the key's first column, which spares most pages after a small round.
    predicate: Predicate,
}

impl Keys {
    fn new(batches: &[RecordBatch], shape: &Shape, first_column: usize) -> Result<Self> {
        let key = shape.key(&concat_batches(batches[0].schema_ref(), batches)?);
        let (rows, mut order) = (comparable(&key)?, Vec::from_iter(0..key[0].len()));
        order.sort_by_key(|&row| rows.row(row));
        Ok(Self { rows, order, predicate: Predicate::test(first_column, Test::In(key[0].clone()))? })
    }

    /// The rows of a file that have one of them, and that are not marked yet.
    async fn find(
        self: &Arc<Self>,
        reader: BucketReader,
        file: &Arc<DataFile>,
        shape: &Arc<Shape>,
    ) -> Result<RoaringBitmap> {
        let sieve = Sieve { predicate: self.predicate.clone(), ..Sieve::default() };
        let Some((selected, mut batches)) = reader.open(file.clone(), shape.clone(), sieve).await? else {
            return Ok(RoaringBitmap::new());
        };
        let (mut positions, mut found) = (selected.set_indices_u32(), RoaringBitmap::new());
        while let Some(rows) = batches.try_next().await? {
            let (wanted, shape) = (self.clone(), shape.clone());
            let hits = compute(move || Ok(wanted.contain(&comparable(&shape.key(&rows))?))).await?;
            found.extend(
                hits.into_iter().zip(&mut positions).filter_map(|(hit, position)| hit.then_some(position)),
            );
        }
        Ok(found)
    }

    /// Whether each of some rising keys is among them.
    fn contain(&self, keys: &Rows) -> Vec<bool> {
        let start = keys
            .iter()
            .next()
            .map_or(0, |first| self.order.partition_point(|&row| self.rows.row(row) < first));
        let mut own = self.order[start..].iter().map(|&row| self.rows.row(row)).peekable();
        let has = |key| {
            while own.next_if(|own| *own < key).is_some() {}
            own.peek() == Some(&key)
        };
        keys.iter().map(has).collect()
    }
}

pub(crate) async fn read(folder: &Folder, deletions: &Deletions) -> Result<RoaringBitmap> {
    let (path, start, length) =
        (folder.index_file(&deletions.file), deletions.offset as u64, deletions.length as usize);
    let stored = folder.warehouse.read_range(&path, start..start + length as u64 + 8).await?;
    let (mut vector, mut checksum) = stored[4..].split_at(length);
    let is_whole =
        checksum.get_u32() == crc(vector) && vector.try_get_u32().is_ok_and(|magic| magic == MAGIC);
    let rows = RoaringBitmap::deserialize_from(vector)
        .ok()
        .filter(|rows| is_whole && rows.len() == deletions.count as u64);
    rows.ok_or_else(|| folder.warehouse.damaged(&path, "a deletion vector fails its checks"))
}

async fn write(draft: &Draft, marks: BTreeMap<String, RoaringBitmap>) -> Result<VectorFile> {
    let (name, path) = draft.new_file("index", Folder::index_file);
    let (name, mut content, mut vectors) = (Arc::<str>::from(name), vec![VERSION], BTreeMap::new());
    for (data_file, mut rows) in marks {
        let mut vector = MAGIC.to_be_bytes().to_vec();
        rows.optimize();
        rows.serialize_into(&mut vector).map_err(Error::internal)?;
        let (offset, length) = (content.len().try_into().map_err(Error::internal)?, vector.len() as i32);
        vectors.insert(data_file, Deletions { file: name.clone(), offset, length, count: rows.len() as i64 });
        content.put_i32(length);
        content.put_slice(&vector);
        content.put_u32(crc(&vector));
    }
    let size_bytes = content.len() as i64;
    draft.folder.warehouse.write(&path, content.into()).await?;
    Ok(VectorFile { name, size_bytes, vectors })
}

fn crc(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

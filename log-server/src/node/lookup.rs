//! Rows by primary key.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt};
use lough_common::batch::{Batch, Compression, Header};
use lough_common::clock::now_ms;
use lough_common::merge::{EXPECTED_KEYS, KeyHash, PriorStates};
use lough_common::row::{self, Rows};
use lough_common::service::{Replies, Requests};
use lough_common::wire::{Frame, Reply, Request};
use lough_common::{BucketId, Changes, Error, ErrorKind, Result, Table, TableId, limits, routing};

use super::Core;
use crate::keys::BucketKeys;
use crate::offload::{self, KEYED_ROW_BYTES};
use crate::tables::{Layout, OpenTable};

/// A smaller answer is not worth compressing.
const LEAST_COMPRESSED_BYTES: usize = 64 << 10;
/// The most that one answer's rows may take. It has to fit a frame.
pub(super) const MOST_FOUND_BYTES: usize = 2 * limits::ROW_BYTES;

/// No stored key is longer, and the store takes none that is much longer.
pub(super) const LONGEST_KEY_BYTES: usize = 2 * limits::KEY_BYTES - 64;

/// The rows of some keys, from the first on.
pub(super) struct Found {
    /// For each key that was looked at, whether it has a row.
    pub present: Vec<bool>,
    pub size_bytes: usize,
    pub rows: Batch,
}

impl Core {
    /// Answers a conversation of lookups, one after another.
    pub(super) fn lookups(self: Arc<Self>, requests: Requests) -> Replies {
        let answer = move |Frame { message, batches }| {
            let core = self.clone();
            async move {
                let Request::Lookup { table } = message else {
                    return Err(Error::invalid("only lookups may follow a lookup"));
                };
                core.lookup(table, batches).await
            }
        };
        requests.and_then(answer).boxed()
    }

    async fn lookup(&self, table: TableId, batches: Vec<Batch>) -> Result<Frame<Reply>> {
        let (open, keys) = self.keys_of(table, batches)?;
        let layout = open.layout();
        let size_bytes = match layout.all_keys().any(BucketKeys::may_block) {
            true => usize::MAX,
            false => keys.size_bytes() + KEYED_ROW_BYTES * keys.header.row_count as usize,
        };
        let Found { present, size_bytes, rows } = offload::by_size(size_bytes, move || {
            find(&open, keys.decode(&layout.key_columns).map_err(Error::invalid)?.rows(), MOST_FOUND_BYTES)
        })
        .await?;
        if size_bytes > MOST_FOUND_BYTES {
            let most = MOST_FOUND_BYTES >> 20;
            return Err(Error::invalid(format!(
                "these rows take over {most} MiB; look up fewer keys at a time"
            )));
        }
        Ok(Frame { message: Reply::Found(present), batches: vec![rows] })
    }

    /// The table and the batch of any lookup.
    pub(super) fn keys_of(&self, table: TableId, batches: Vec<Batch>) -> Result<(Arc<OpenTable>, Batch)> {
        let open = self.table(table)?;
        let [keys] = <[Batch; 1]>::try_from(batches)
            .map_err(|_| Error::invalid("a lookup takes one batch of keys"))?;
        open.layout().keys(BucketId(0))?;
        Ok((open, keys))
    }
}

/// Looks up whole keys in turn, until their rows take more than `max_bytes`.
pub(super) fn find(open: &OpenTable, keys: &RecordBatch, max_bytes: usize) -> Result<Found> {
    loop {
        let layout = open.layout();
        match find_in(&layout, keys, max_bytes) {
            // A row was written under a version that came after the look at the layout.
            Err(error) if error.kind() == ErrorKind::Conflict && !Arc::ptr_eq(&layout, &open.layout()) => {}
            found => {
                open.counters.lookup_keys.increment(found.as_ref().map_or(0, |it| it.present.len() as u64));
                // A drop empties key state, and that must not pass for a miss.
                return open.check_not_dropped().and(found);
            }
        }
    }
}

/// The bucket of each of these keys, or beginnings of keys. `None` if they are too short to say.
pub(super) fn buckets_of(table: &Table, keys: &RecordBatch) -> Result<Option<Vec<BucketId>>> {
    let key_column =
        |column: &usize| keys.columns().get(table.schema.primary_key().iter().position(|key| key == column)?);
    let bucket_key: Option<Vec<_>> = table.bucket_key.iter().map(key_column).collect();
    bucket_key.map(|columns| routing::buckets_of(columns, keys.num_rows(), table.bucket_count)).transpose()
}

fn find_in(layout: &Layout, keys: &RecordBatch, max_bytes: usize) -> Result<Found> {
    let (table, moment, len) = (&layout.table, layout.moment(now_ms()), keys.num_rows());
    let (mut present, mut found, mut scratch) = (Vec::with_capacity(len), Rows::default(), Vec::new());
    let buckets = buckets_of(table, keys)?.unwrap_or_default();
    let keys = Rows::encode(keys.columns(), len)?;
    let places: Vec<(BucketId, KeyHash)> = buckets.into_iter().zip(keys.iter().map(KeyHash::of)).collect();
    for (index, (key, &(bucket, hash))) in keys.iter().zip(&places).enumerate() {
        if index % EXPECTED_KEYS == 0 && len > 1 {
            expect(layout, places[index..len.min(index + EXPECTED_KEYS)].to_vec())?;
        }
        let before = found.len();
        if key.len() <= LONGEST_KEY_BYTES {
            layout.keys(bucket)?.read().get(key, hash, |state| {
                layout
                    .merger
                    .row(state, moment, &mut scratch)
                    .map(|row| row.into_iter().for_each(|row| found.push(row)))
            })?;
        }
        present.push(found.len() > before);
        if found.size_bytes() > max_bytes {
            break;
        }
    }
    let size_bytes = found.size_bytes();
    let rows = Changes::inserts(row::decode(found.iter().collect(), layout.columns.arrow())?);
    let compression =
        if size_bytes < LEAST_COMPRESSED_BYTES { Compression::None } else { table.options.compression };
    let header = Header { schema: table.schema.id(), ..Header::default() };
    Ok(Found { present, size_bytes, rows: Batch::encode(header, &rows, &layout.columns, compression)? })
}

fn expect(layout: &Layout, mut places: Vec<(BucketId, KeyHash)>) -> Result<()> {
    places.sort_unstable_by_key(|(bucket, _)| *bucket);
    for places in places.chunk_by(|left, right| left.0 == right.0) {
        layout.keys(places[0].0)?.read().expect(&Vec::from_iter(places.iter().map(|(_, hash)| *hash)));
    }
    Ok(())
}

//! Rows by primary key.

use lough_common::batch::{Batch, Compression, Header};
use lough_common::merge::{KeyHash, PriorRows};
use lough_common::row::{self, Rows};
use lough_common::wire::{Frame, Reply};
use lough_common::{Changes, Error, Result, TableId, limits, routing};

use super::Core;
use crate::offload::{self, KEYED_ROW_BYTES};
use crate::tables::OpenTable;

/// A smaller answer is not worth compressing.
const LEAST_COMPRESSED_BYTES: usize = 64 << 10;
/// The most that one answer's rows may take. It has to fit a frame.
const MOST_FOUND_BYTES: usize = 2 * limits::ROW_BYTES;

impl Core {
    pub(super) async fn lookup(&self, table: TableId, batches: Vec<Batch>) -> Result<Frame<Reply>> {
        let open = self.table(table)?;
        let [keys] = <[Batch; 1]>::try_from(batches)
            .map_err(|_| Error::invalid("a lookup takes one batch of keys"))?;
        if !open.table.is_keyed() {
            return Err(Error::invalid(format!("{} has no primary key", open.table.name)));
        }
        let may_block = open.buckets.iter().flat_map(|bucket| &bucket.keys).any(|keys| keys.may_block());
        let size_bytes = if may_block {
            usize::MAX
        } else {
            keys.size_bytes() + KEYED_ROW_BYTES * keys.header.row_count as usize
        };
        offload::by_size(size_bytes, move || find(&open, &keys)).await
    }
}

fn find(open: &OpenTable, keys: &Batch) -> Result<Frame<Reply>> {
    let layout = open.layout();
    let table = &layout.table;
    let keys = keys.decode(&open.key_columns).map_err(Error::invalid)?;
    let (columns, len) = (keys.rows().columns(), keys.len());
    let key_column =
        |column: &usize| Some(&columns[table.schema.primary_key().iter().position(|key| key == column)?]);
    let buckets =
        routing::buckets_of(table.bucket_key.iter().filter_map(key_column), len, table.bucket_count)?;

    let (mut present, mut found) = (Vec::with_capacity(len), Rows::default());
    for (key, bucket) in Rows::encode(columns, len)?.iter().zip(buckets) {
        let before = found.len();
        if let Some(keys) = &open.bucket(bucket)?.keys
            && key.len() <= 2 * limits::KEY_BYTES - 64
        {
            keys.read().get(key, KeyHash::of(key), |row| found.push(row))?;
        }
        present.push(found.len() > before);
        if found.size_bytes() > MOST_FOUND_BYTES {
            return Err(Error::invalid(format!(
                "these rows take over {} MiB; look up fewer keys at a time",
                MOST_FOUND_BYTES >> 20
            )));
        }
    }
    open.counters.lookup_keys.increment(len as u64);
    // A drop empties key state, and that must not pass for a miss.
    open.check_not_dropped()?;

    let rows = Changes::inserts(row::decode(found.iter().collect(), layout.columns.arrow())?);
    let compression = if found.size_bytes() < LEAST_COMPRESSED_BYTES {
        Compression::None
    } else {
        table.options.compression
    };
    let batch = Batch::encode(
        Header { schema: table.schema.id(), ..Header::default() },
        &rows,
        &layout.columns,
        compression,
    )?;
    Ok(Frame { message: Reply::Found(present), batches: vec![batch] })
}

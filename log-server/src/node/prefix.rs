//! Rows by the beginning of their primary key.
//!
//! An encoded key is its columns one after another, so the keys with a prefix are neighbours in byte order.
//! They are listed a page at a time, and then looked up like any others.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use arrow::array::RecordBatch;
use lough_common::batch::Batch;
use lough_common::row::{self, Rows};
use lough_common::service::Replies;
use lough_common::wire::{Frame, Reply};
use lough_common::{Error, Result, TableId};

use super::Core;
use super::lookup::{self, Found, LONGEST_KEY_BYTES, MOST_FOUND_BYTES};
use crate::keys::BucketKeys;
use crate::offload;
use crate::tables::OpenTable;

const PAGE_KEYS: usize = 2048;
const PAGE_BYTES: usize = 2 << 20;
/// The most keys that are read while transactions wait. A scan is quicker for more.
const MOST_KEYS_AT_ONCE: usize = 100_000;

impl Core {
    pub(super) fn lookup_prefix(
        &self,
        table: TableId,
        width: usize,
        at_once: bool,
        batches: Vec<Batch>,
    ) -> Result<Replies> {
        let (open, prefixes) = self.keys_of(table, batches)?;
        let health = self.health.clone();
        Ok(Box::pin(async_stream::try_stream! {
            let still = if at_once { Some(open.merging.clone().read_owned().await) } else { None };
            // A merge that was cut short leaves the table half changed until the restart.
            health.check()?;
            let (mut pages, mut rows) = offload::blocking(move || {
                let mut pages = Pages::new(open, &prefixes, width)?;
                let first = if still.is_some() { pages.all()? } else { pages.next()?.into_iter().map(|page| page.rows).collect() };
                Ok((pages, first))
            })
            .await?;
            loop {
                for batch in rows {
                    yield Frame { message: Reply::Batches, batches: vec![batch] };
                }
                if pages.left.is_empty() {
                    break;
                }
                (rows, pages) = offload::blocking(move || Ok((pages.next()?.into_iter().map(|page| page.rows).collect(), pages))).await?;
            }
            yield Reply::Done.into();
        }))
    }
}

struct Pages {
    open: Arc<OpenTable>,
    prefixes: RecordBatch,
    /// The encoded prefixes that are not done, each with its row in `prefixes`.
    left: BTreeMap<Vec<u8>, usize>,
    /// The last key that has been looked up.
    last: Vec<u8>,
}

impl Pages {
    fn new(open: Arc<OpenTable>, prefixes: &Batch, width: usize) -> Result<Self> {
        let layout = open.layout();
        let schema = &layout.table.schema;
        let columns = schema.primary_key().get(..width).filter(|columns| !columns.is_empty());
        let columns = columns
            .ok_or_else(|| Error::invalid("a prefix is the first one or more columns of the primary key"))?;
        let prefixes = prefixes.decode(&schema.project(columns)?).map_err(Error::invalid)?.rows().clone();
        let encoded = Rows::encode(prefixes.columns(), prefixes.num_rows())?;
        let left =
            encoded.iter().map(Vec::from).zip(0..).filter(|(prefix, _)| prefix.len() <= LONGEST_KEY_BYTES);
        Ok(Self { left: left.collect(), open, prefixes, last: Vec::new() })
    }

    fn all(&mut self) -> Result<Vec<Batch>> {
        let (mut batches, mut keys, mut bytes) = (Vec::new(), 0, 0);
        while let Some(Found { present, size_bytes, rows }) = self.next()? {
            (keys, bytes) = (keys + present.len(), bytes + size_bytes);
            if keys > MOST_KEYS_AT_ONCE || bytes > MOST_FOUND_BYTES {
                return Err(Error::out_of_range("these keys have too many rows to read at once"));
            }
            batches.push(rows);
        }
        Ok(batches)
    }

    /// `None` once no prefix is left.
    fn next(&mut self) -> Result<Option<Found>> {
        let (keys, layout) = (self.list()?, self.open.layout());
        if keys.is_empty() {
            self.left.clear();
            return Ok(None);
        }
        let decoded = row::decode(keys.iter().map(Vec::as_slice).collect(), layout.key_columns.arrow())?;
        let found = lookup::find(&self.open, &decoded, PAGE_BYTES)?;
        self.last.clone_from(&keys[found.present.len() - 1]);
        let is_done = |prefix: &Vec<u8>| {
            *prefix == self.last || (*prefix < self.last && !self.last.starts_with(prefix))
        };
        while let Some(first) = self.left.first_entry().filter(|first| is_done(first.key())) {
            first.remove();
        }
        if keys.len() < PAGE_KEYS && found.present.len() == keys.len() {
            self.left.clear();
        }
        Ok(Some(found))
    }

    /// The next keys that may have a row, in order.
    fn list(&self) -> Result<Vec<Vec<u8>>> {
        let layout = self.open.layout();
        if self.prefixes.num_columns() == layout.key_columns.ids().len() {
            return Ok(self.left.keys().take(PAGE_KEYS).cloned().collect());
        }
        let mut keys = Vec::new();
        for (prefix, &row) in &self.left {
            let buckets: Vec<&BucketKeys> =
                match lookup::buckets_of(&layout.table, &self.prefixes.slice(row, 1))? {
                    Some(buckets) => vec![layout.keys(buckets[0])?],
                    None => layout.all_keys().collect(),
                };
            let start = Bound::Excluded(&prefix.max(&self.last)[..]);
            keys.extend(BucketKeys::list(&buckets, prefix, start, PAGE_KEYS - keys.len())?);
            if keys.len() == PAGE_KEYS {
                break;
            }
        }
        Ok(keys)
    }
}

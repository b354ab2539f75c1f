//! From a program's rows to one batch per bucket.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use lough_common::batch::{Batch, BatchKind, Header};
use lough_common::merge::Form;
use lough_common::{
    BucketId, Changes, Error, ProducerId, Projection, Result, Sequence, Table, conform, routing,
};

/// The uncompressed size of a write that goes to one bucket: large enough to hide the cost of a
/// request, and small enough to stay in the processor's cache while it is encoded.
const WRITE_BYTES: usize = 1 << 20;
/// A write that is spread over many buckets grows with them, up to this many times that.
const MOST_GROWTH: usize = 8;

/// The size of a write of some columns once the others are filled in, as they are for the merge.
const PADDED_BYTES: usize = 16 << 20;

/// A smaller write is encoded sooner than another thread would wake.
const IN_PLACE_BYTES: usize = 128 << 10;

#[derive(Clone)]
pub(crate) struct Encoder {
    /// The table as the program knows it, but for its bucket count, which follows rescales.
    pub table: Arc<Table>,
    pub form: Form,
    kind: BatchKind,
    /// The positions of the columns that the program gives, in its order.
    pub named: Arc<[usize]>,
    /// Those columns, which are what the rows have until they are encoded.
    pub columns: Projection,
    all_columns: Projection,
    /// The uncompressed size at which a write is full.
    pub write_bytes: usize,
    /// Where the last write of a table without a bucket key went.
    pub bucket: u32,
}

impl Encoder {
    /// For rows of all the table's columns.
    pub fn new(table: Arc<Table>, form: Form) -> Self {
        let spread = if table.bucket_key.is_empty() { 1 } else { table.bucket_count as usize };
        let columns = table.schema.for_writes();
        Self {
            kind: if form == Form::Overwrite { BatchKind::Overwrite } else { BatchKind::Arrow },
            form,
            named: (0..columns.ids().len()).collect(),
            all_columns: columns.clone(),
            columns,
            write_bytes: WRITE_BYTES * (spread / 8).clamp(1, MOST_GROWTH),
            bucket: rand::random_range(0..table.bucket_count),
            table,
        }
    }

    /// For rows that have, and that change, only these columns.
    pub fn naming<'a>(table: Arc<Table>, names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut named = Vec::new();
        for name in names {
            match table.schema.position(name)? {
                column if named.contains(&column) => {
                    return Err(Error::invalid(format!("column {name:?} is given twice")));
                }
                column => named.push(column),
            }
        }
        let (form, columns) = (Form::naming(&table, &named)?, table.schema.project(&named)?.nullable());
        let least_bytes = |column: &usize| table.schema.fields()[*column].data_type.least_bytes();
        let padded_bytes: usize = (0..table.schema.fields().len()).map(|column| least_bytes(&column)).sum();
        let most_bytes = PADDED_BYTES / padded_bytes * named.iter().map(least_bytes).sum::<usize>();
        // Even if it names all the columns that there are now, since more may be added.
        let kind = if table.is_keyed() { BatchKind::Partial } else { BatchKind::Arrow };
        let whole = Self::new(table, form);
        Ok(Self {
            kind,
            named: named.into(),
            columns,
            write_bytes: whole.write_bytes.min(most_bytes),
            ..whole
        })
    }

    pub fn route_over(&mut self, bucket_count: u32) {
        if bucket_count != self.table.bucket_count {
            Arc::make_mut(&mut self.table).bucket_count = bucket_count;
        }
    }

    /// Fits rows to the table, checks them as the node will, and cuts them into writes.
    pub fn prepare(&self, changes: Changes) -> Result<Vec<Changes>> {
        let rows = conform(changes.rows(), self.columns.arrow())?;
        let changes = changes.with_rows(rows);
        let parts = if changes.is_empty() { Vec::new() } else { changes.split(self.write_bytes) };
        for part in &parts {
            let padded = self.padded(part.clone())?;
            padded.check_as(&self.table, &self.form)?;
            padded.check_sizes(&self.table)?;
        }
        Ok(parts)
    }

    /// Starts encoding one write. A large one gets a thread, so that several run side by side and
    /// none holds up the connection.
    ///
    /// Rows go to the buckets of their keys. Without a bucket key, each write goes whole to the
    /// next bucket in turn.
    pub fn encode(
        &mut self,
        parts: Vec<Changes>,
        producer: ProducerId,
        sequence: Sequence,
    ) -> BoxFuture<'static, Result<Vec<Batch>>> {
        self.bucket = (self.bucket + 1) % self.table.bucket_count;
        let in_place = parts.iter().map(Changes::size_bytes).sum::<usize>() < IN_PLACE_BYTES;
        let header = Header {
            kind: self.kind,
            schema: self.table.schema.id(),
            producer,
            sequence,
            ..Header::default()
        };
        let encoder = self.clone();
        let job = move || encoder.batches(Changes::concat(&parts)?, header);
        if in_place {
            return Box::pin(std::future::ready(job()));
        }
        Box::pin(tokio::task::spawn_blocking(job).map(|joined| joined.map_err(Error::internal)?))
    }

    fn batches(&self, changes: Changes, header: Header) -> Result<Vec<Batch>> {
        let (table, changes) = (&*self.table, self.padded(changes)?);
        let groups = if table.bucket_key.is_empty() {
            vec![(BucketId(self.bucket), changes)]
        } else {
            routing::partition(table, &changes)?
        };
        let unpadded = |(bucket, changes): (BucketId, Changes)| {
            let (header, compression) = (Header { bucket, ..header }, table.options.compression);
            let batch = Batch::encode(header, &changes, &self.all_columns, compression)?;
            Ok(if self.kind == BatchKind::Partial { batch.prune(self.columns.ids()) } else { batch })
        };
        groups.into_iter().map(unpadded).collect()
    }

    /// The rows with all the table's columns, in its order.
    fn padded(&self, changes: Changes) -> Result<Changes> {
        let rows = self.all_columns.adapt(changes.rows(), self.columns.ids())?;
        Ok(changes.with_rows(rows))
    }
}

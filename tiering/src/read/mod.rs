//! The union reader: one lake snapshot, and each bucket's log from where that snapshot ends.

mod snapshots;
mod split;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use lough_client::{Client, HeldView};
use lough_common::wire::BucketRange;
use lough_common::{Offset, Result, Schema, Table, TableName};

pub use self::snapshots::UnionSnapshots;
pub use self::split::Split;
use crate::Warehouse;
use crate::log_rows::untiered;
use crate::paimon::{Files, Folder, Version};
use crate::tiering::check_tiered;

/// One table at one moment.
///
/// It can be read any number of times, and always gives the same rows. The node keeps the log that
/// it needs for as long as it, or any of its splits or streams, lives.
pub struct TableRead {
    origin: Arc<Origin>,
    offsets: Vec<Offset>,
    splits: Vec<Split>,
}

/// Where the rows of a read come from.
struct Origin {
    table: Arc<Table>,
    folder: Folder,
    /// The node, and the view that it holds for the read. An offline read has neither.
    node: Option<(Client, HeldView)>,
}

impl TableRead {
    /// Lake and log together: every write that was acknowledged before the call. For a table that
    /// is not tiered, that is the log alone.
    pub async fn union(client: &Client, warehouse: &Warehouse, table: &Arc<Table>) -> Result<Self> {
        let view = client.view(table.id).await?;
        let (log, offsets) = (untiered(table, &view), view.end.offsets.clone());
        Self::of_view(client, warehouse, view, log, offsets).await
    }

    /// The newest snapshot that the catalog knows of, without the log after it.
    pub async fn lake(client: &Client, warehouse: &Warehouse, table: &Arc<Table>) -> Result<Self> {
        check_tiered(table)?;
        let view = client.view(table.id).await?;
        let offsets = view.start.clone();
        Self::of_view(client, warehouse, view, Vec::new(), offsets).await
    }

    /// The newest snapshot in the warehouse. This needs no node.
    pub async fn offline(warehouse: &Warehouse, name: &TableName) -> Result<Self> {
        let folder = Folder::new(warehouse, name);
        // The snapshot first, so that none of its files has a column that the schema lacks.
        let snapshot = folder.newest_snapshot().await?;
        let table = Arc::new(folder.table(name).await?);
        let version = Version::load(&folder, &table, snapshot).await?;
        Ok(Self::new(Origin { table, folder, node: None }, version.files, Vec::new(), version.offsets))
    }

    /// The table's columns and primary key. Columns that were added after the caller fetched the
    /// table come last, so positions stay as they were.
    pub fn schema(&self) -> &Schema {
        &self.origin.table.schema
    }

    /// Where the read ends in each bucket's log. A consumer that starts there gets every later
    /// change and no earlier one.
    pub fn offsets(&self) -> &[Offset] {
        &self.offsets
    }

    /// Independent parts of the read, which may be read in parallel. Taken in order, they give each
    /// bucket's rows of a log table in log order. An empty table has none.
    pub fn splits(&self) -> Vec<Split> {
        self.splits.clone()
    }

    /// All splits in turn: see [`Split::read`].
    pub fn read(&self, columns: &[usize]) -> BoxStream<'static, Result<RecordBatch>> {
        if let Err(error) = self.schema().project(columns) {
            return stream::iter([Err(error)]).boxed();
        }
        let columns = columns.to_vec();
        self.origin.hold_for(stream::iter(self.splits()).flat_map(move |split| split.read(&columns)).boxed())
    }

    async fn of_view(
        client: &Client,
        warehouse: &Warehouse,
        view: HeldView,
        log: Vec<BucketRange>,
        offsets: Vec<Offset>,
    ) -> Result<Self> {
        let table = view.table.clone();
        let folder = Folder::new(warehouse, &table.name);
        let version = Version::load(&folder, &table, view.lake.as_ref().map(|lake| lake.id)).await?;
        let origin = Origin { table, folder, node: Some((client.clone(), view)) };
        Ok(Self::new(origin, version.files, log, offsets))
    }

    fn new(origin: Origin, files: Files, log: Vec<BucketRange>, offsets: Vec<Offset>) -> Self {
        let origin = Arc::new(origin);
        Self { splits: split::splits(&origin, files, log), origin, offsets }
    }
}

impl Origin {
    /// The same rows, as a stream that ends at its first error and holds the view until it is dropped.
    fn hold_for(self: &Arc<Self>, rows: crate::Batches) -> crate::Batches {
        let (origin, mut rows) = (self.clone(), Some(rows));
        Box::pin(stream::poll_fn(move |context| {
            let _held = &origin;
            let item =
                std::task::ready!(rows.as_mut().map_or(None.into(), |rows| rows.poll_next_unpin(context)));
            rows.take_if(|_| !matches!(item, Some(Ok(_))));
            item.into()
        }))
    }
}

impl fmt::Debug for TableRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableRead").field("offsets", &self.offsets).field("splits", &self.splits).finish()
    }
}

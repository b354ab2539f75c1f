//! The union reader: one lake snapshot, and each bucket's log from where that snapshot ends.

mod changes;
mod history;
mod listing;
mod pruning;
mod snapshots;
mod split;
mod tail;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use lough_client::{Client, HeldView};
use lough_common::{Offset, Result, Schema, Table, TableName};

pub use self::changes::ChangeSplit;
pub use self::history::{History, Moment};
pub use self::snapshots::UnionSnapshots;
pub use self::split::Split;
use crate::hidden::{self, HiddenBatches};
use crate::log_rows::{Log, Stretch, untiered};
use crate::paimon::{Files, Folder, HashClass, HiddenFile, LakeBucket, Spread, Version};
use crate::scatter::Router;
use crate::tiering::check_tiered;
use crate::{Predicate, ScanCounts, Warehouse, round};

/// One table at one moment.
///
/// It can be read any number of times, and always gives the same rows. The node keeps the log and
/// the snapshot that it needs for as long as it, or any of its clones, splits or streams, lives.
#[derive(Clone)]
pub struct TableRead {
    origin: Arc<Origin>,
    files: Arc<Files>,
    /// The log half, unless the read is of the lake alone.
    log: Option<Log>,
    stretches: Vec<Stretch>,
    predicate: Predicate,
    counts: Arc<ScanCounts>,
}

/// Where the rows of a read come from.
struct Origin {
    table: Arc<Table>,
    folder: Folder,
    router: Router,
    hidden: Vec<HiddenFile>,
    offsets: Vec<Offset>,
    node: Option<Node>,
}

/// The node, and what it holds for a read. An offline read has none.
struct Node {
    client: Client,
    _hold: Box<dyn Send + Sync>,
}

impl TableRead {
    /// Lake and log together: every write that was acknowledged before the call. For a table that
    /// is not tiered, that is the log alone.
    pub async fn union(client: &Client, warehouse: &Warehouse, table: &Arc<Table>) -> Result<Self> {
        let (folder, view, mut version) = load(client, warehouse, table).await?;
        for bucket in round::drop_partitions(&view, &version)?.removed.keys() {
            version.files.remove(bucket);
        }
        version.offsets = view.end.offsets.clone();
        let (log, stretches) = (Some(Log::new(client, table, &view)), untiered(&view));
        Ok(Self {
            log,
            stretches,
            ..Self::new(table.clone(), folder, version, Some(Node::new(client, view)))
        })
    }

    /// The newest snapshot that the catalog knows of, without the log after it.
    pub async fn lake(client: &Client, warehouse: &Warehouse, table: &Arc<Table>) -> Result<Self> {
        check_tiered(table)?;
        let (folder, view, mut version) = load(client, warehouse, table).await?;
        version.offsets = view.start.clone();
        Ok(Self::new(table.clone(), folder, version, Some(Node::new(client, view))))
    }

    /// The newest snapshot in the warehouse. This needs no node.
    pub async fn offline(warehouse: &Warehouse, name: &TableName) -> Result<Self> {
        let folder = Folder::new(warehouse, name);
        // The snapshot first, so that none of its files has a column that the schema lacks.
        let snapshot = folder.newest_snapshot().await?;
        let table = Arc::new(folder.table(name).await?);
        let mut version = Version::load(&folder, &table, snapshot).await?;
        version.offsets.resize(version.offsets.len().max(table.bucket_count as usize), Offset(0));
        Ok(Self::new(table, folder, version, None))
    }

    /// The columns and primary key of the table that the caller gave. If it has been altered since,
    /// rows are fitted to these by field id.
    pub fn schema(&self) -> &Schema {
        &self.origin.table.schema
    }

    /// The table that those are of.
    pub fn table(&self) -> &Arc<Table> {
        &self.origin.table
    }

    /// Where the read ends in each bucket's log. A consumer that starts there gets every later
    /// change and no earlier one.
    pub fn offsets(&self) -> &[Offset] {
        &self.origin.offsets
    }

    /// Independent parts of the read, which may be read in parallel. Taken in order, they give a log
    /// table's rows of one partition and one bucket key in log order. An empty table has none.
    pub fn splits(&self) -> Vec<Split> {
        split::splits(self)
    }

    /// All splits in turn: see [`Split::read`].
    pub fn read(&self, columns: &[usize]) -> BoxStream<'static, Result<RecordBatch>> {
        if let Err(error) = self.schema().project(columns) {
            return stream::iter([Err(error)]).boxed();
        }
        let columns = columns.to_vec();
        self.origin.hold_for(stream::iter(self.splits()).flat_map(move |split| split.read(&columns)).boxed())
    }

    /// The hidden merge state that has not expired, each key's oldest first.
    fn hidden_state(&self) -> HiddenBatches {
        let Origin { table, folder, hidden, node, .. } = &*self.origin;
        let in_log = node.as_ref().map(|Node { client, .. }| hidden::in_log(client, table, &self.stretches));
        self.origin
            .hold_for(hidden::in_files(folder, table, hidden).chain(stream::iter(in_log).flatten()).boxed())
    }

    /// A modulus by which keys with different remainders share no bucket, in the lake or in the log.
    fn shared_modulus(&self) -> u32 {
        let lake = self.files.keys().map(|bucket| self.origin.class(bucket));
        HashClass::shared_modulus(lake.chain(self.stretches.iter().map(Stretch::class)))
    }

    fn new(table: Arc<Table>, folder: Folder, version: Version, node: Option<Node>) -> Self {
        let Version { files, spreads, hidden, offsets, .. } = version;
        // Rows of a partition that only the log has are merged with nothing, and so need no buckets.
        let router = Router { spreads, initial: Spread::Single };
        let origin = Arc::new(Origin { table, folder, router, hidden, offsets, node });
        Self {
            origin,
            files: Arc::new(files),
            log: None,
            stretches: Vec::new(),
            predicate: Predicate::ANY,
            counts: Arc::default(),
        }
    }
}

async fn load(client: &Client, warehouse: &Warehouse, table: &Table) -> Result<(Folder, HeldView, Version)> {
    let (folder, view) = (Folder::new(warehouse, &table.name), client.view(table.id).await?);
    let version = Version::load(&folder, table, view.lake.as_ref().map(|lake| lake.id)).await?;
    Ok((folder, view, version))
}

impl Node {
    fn new(client: &Client, hold: impl Send + Sync + 'static) -> Self {
        Self { client: client.clone(), _hold: Box::new(hold) }
    }
}

impl Origin {
    fn class(&self, bucket: &LakeBucket) -> HashClass {
        self.router.spread(&bucket.partition).class(bucket.number)
    }

    /// The same items, as a stream that ends at its first error and holds the view until it is dropped.
    fn hold_for<T: 'static>(
        self: &Arc<Self>,
        items: BoxStream<'static, Result<T>>,
    ) -> BoxStream<'static, Result<T>> {
        let (origin, mut items) = (self.clone(), Some(items));
        Box::pin(stream::poll_fn(move |context| {
            let _held = &origin;
            let item =
                std::task::ready!(items.as_mut().map_or(None.into(), |items| items.poll_next_unpin(context)));
            items.take_if(|_| !matches!(item, Some(Ok(_))));
            item.into()
        }))
    }
}

impl fmt::Debug for TableRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TableRead")
            .field("table", &self.origin.table.name)
            .field("offsets", &self.origin.offsets)
            .field("buckets", &self.files.len())
            .field("log", &self.stretches)
            .finish()
    }
}

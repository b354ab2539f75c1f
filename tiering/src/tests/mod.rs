//! Tests of the lake without a node: files and snapshots in memory, and a stand-in for the log.

mod compaction;
mod format;
mod ownership;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::{StreamExt, TryStreamExt, stream};
use lough_client::LogBatch;
use lough_common::{
    BucketId, Changes, Offset, Result, SnapshotId, Table, TableDefinition, TableId, TableName,
};
use object_store::memory::InMemory;

use crate::compaction::{Extent, plan};
use crate::data_file::Shape;
use crate::paimon::{CommitKind, Draft, Edit, Files, Folder, Version};
use crate::{TableRead, Warehouse, round};

const BUCKET: BucketId = BucketId(0);

fn warehouse() -> Warehouse {
    Warehouse::with_store(Arc::new(InMemory::new()), "memory")
}

fn table(id: u64, definition: TableDefinition) -> Arc<Table> {
    Arc::new(Table::new(TableId(id), TableName::new("db", "t"), definition.option("bucket", 1), 0).unwrap())
}

/// The lake of a table with one bucket.
struct Lake {
    folder: Folder,
    table: Arc<Table>,
    snapshot: Option<SnapshotId>,
    offset: Offset,
}

impl Lake {
    async fn new(warehouse: &Warehouse, table: Arc<Table>) -> Self {
        let folder = Folder::new(warehouse, &table.name);
        folder.claim(&table).await.unwrap();
        Self { folder, table, snapshot: None, offset: Offset(0) }
    }

    /// Tiers these batches as the next stretch of the log.
    async fn append(&mut self, log: impl IntoIterator<Item = Changes>) {
        let (shape, start) = (Shape::whole(&self.table.schema), self.offset);
        let mut rows = Vec::new();
        for changes in log {
            let offset = self.offset;
            self.offset = offset.plus(changes.len());
            rows.push(shape.log_rows(vec![LogBatch { bucket: BUCKET, offset, timestamp_ms: 0, changes }]));
        }
        let draft = Draft::new(&self.folder, &self.table);
        let files =
            round::write_level_zero(&draft, BUCKET, stream::iter(rows).boxed(), start.0).await.unwrap();
        let edit = Edit { added: Files::from([(BUCKET, files)]), ..Edit::default() };
        self.commit(draft, CommitKind::Append, edit).await;
    }

    async fn compact(&mut self, extent: Extent) {
        let draft = Draft::new(&self.folder, &self.table);
        let mut edit = Edit::default();
        let files = self.version().await.files.remove(&BUCKET).unwrap_or_default();
        for step in plan(&self.table, &files, extent).unwrap() {
            edit.removed.entry(BUCKET).or_default().extend(step.inputs());
            edit.added.entry(BUCKET).or_default().extend(step.run(&draft, BUCKET).await.unwrap());
        }
        if !edit.removed.is_empty() {
            self.commit(draft, CommitKind::Compact, edit).await;
        }
    }

    async fn commit(&mut self, draft: Draft, kind: CommitKind, edit: Edit) {
        let id = SnapshotId(self.snapshot.map_or(1, |last| last.0 + 1));
        let content = self.version().await.successor(&draft, id, kind, &edit, &[self.offset]).await.unwrap();
        draft.release();
        self.folder.publish(id, &content, self.snapshot.is_none()).await.unwrap();
        self.snapshot = Some(id);
    }

    async fn version(&self) -> Version {
        Version::load(&self.folder, &self.table, self.snapshot).await.unwrap()
    }

    async fn read(&self, columns: &[usize]) -> Result<RecordBatch> {
        let read = TableRead::offline(&self.folder.warehouse, &self.table.name).await?;
        assert_eq!((read.schema(), read.offsets()), (&self.table.schema, &[self.offset][..]));
        let schema = read.schema().project(columns)?.arrow().clone();
        let batches: Vec<RecordBatch> = read.read(columns).try_collect().await?;
        assert!(batches.iter().all(|rows| rows.schema() == schema));
        Ok(concat_batches(&schema, &batches)?)
    }

    async fn read_all(&self) -> Result<RecordBatch> {
        self.read(&Vec::from_iter(0..self.table.schema.fields().len())).await
    }
}

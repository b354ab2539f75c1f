//! Tests of the lake without a node: files and snapshots in memory, and a stand-in for the log.

mod buckets;
mod compaction;
mod format;
mod ownership;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::{StreamExt, TryStreamExt, stream};
use lough_common::{
    BucketId, Changes, Offset, Result, SnapshotId, Table, TableDefinition, TableId, TableName,
};
use object_store::memory::InMemory;

use crate::compaction::respread::Respread;
use crate::compaction::{Extent, plan};
use crate::data_file::Shape;
use crate::paimon::{CommitKind, Draft, Edit, Folder, LakeBucket, Partition, Spread, Version};
use crate::round::Lane;
use crate::scatter::Router;
use crate::settle::settle;
use crate::slots::Slots;
use crate::{TableRead, Warehouse};

/// The only bucket of a [`table`].
static BUCKET: LakeBucket = LakeBucket { partition: Partition::WHOLE, number: BucketId(0), total: Some(1) };

fn warehouse() -> Warehouse {
    Warehouse::with_store(Arc::new(InMemory::new()), "memory")
}

/// A table of one bucket.
fn table(id: u64, mut definition: TableDefinition) -> Arc<Table> {
    if definition.primary_key.is_empty() {
        let key = definition.fields.iter().find(|field| !field.data_type.is_nested()).unwrap().name.clone();
        definition = definition.option("bucket-key", key);
    }
    table_as_defined(id, definition.option("bucket", 1))
}

fn table_as_defined(id: u64, definition: TableDefinition) -> Arc<Table> {
    Arc::new(Table::new(TableId(id), TableName::new("db", "t"), definition, 0).unwrap())
}

/// A table's lake, fed by a log of one bucket.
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
        let (shape, start, version) = (Shape::whole(&self.table), self.offset, self.version().await);
        let mut rows = Vec::new();
        for changes in log {
            rows.push(shape.of_changes(&changes, self.offset.0 as i64));
            self.offset = self.offset.plus(changes.len());
        }
        let draft = Draft::new(&self.folder, &self.table);
        let router = Router { spreads: version.spreads.clone(), initial: Spread::initial(&self.table) };
        let lane = Lane { stretches: Vec::new(), sequence: start.0 as i64, only: None };
        let written = lane.write(&draft, &router, stream::iter(rows).boxed()).await.unwrap();
        let edit = settle(&Slots::new(), &draft, &router, &version.indexes, &version.files, vec![written])
            .await
            .unwrap();
        self.commit(draft, CommitKind::Append, edit).await;
    }

    async fn compact(&mut self, extent: Extent) {
        let version = self.version().await;
        if let Some(plan) = Respread::plan(&self.table, &version) {
            let draft = Draft::new(&self.folder, &self.table);
            let edit = plan.run(&Slots::new(), &draft, &version.indexes).await.unwrap();
            self.commit(draft, CommitKind::Compact, edit).await;
        }
        let (draft, mut edit) = (Draft::new(&self.folder, &self.table), Edit::default());
        for (bucket, files) in self.version().await.files {
            for step in plan(&self.table, &files, &extent).unwrap() {
                edit.removed.entry(bucket.clone()).or_default().extend(step.inputs());
                edit.added
                    .entry(bucket.clone())
                    .or_default()
                    .extend(step.run(&draft, &bucket).await.unwrap());
            }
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
        assert_eq!((read.schema().fields(), read.offsets()[0]), (self.table.schema.fields(), self.offset));
        let schema = read.schema().project(columns)?.arrow().clone();
        let batches: Vec<RecordBatch> = read.read(columns).try_collect().await?;
        assert!(batches.iter().all(|rows| rows.schema() == schema));
        Ok(concat_batches(&schema, &batches)?)
    }

    async fn read_all(&self) -> Result<RecordBatch> {
        self.read(&Vec::from_iter(0..self.table.schema.fields().len())).await
    }
}

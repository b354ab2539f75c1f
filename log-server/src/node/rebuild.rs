//! Puts back key state that was lost, from each table's lake and log.

use std::sync::Arc;

use futures::TryStreamExt;
use lough_common::batch::BatchKind;
use lough_common::{Changes, Result, routing};

use super::session::Session;
use super::{Core, Principal};
use crate::tables::Layout;

impl Core {
    pub(super) async fn rebuild_keys(self: &Arc<Self>) -> Result<()> {
        tracing::warn!("the key state is missing or out of date; rebuilding it from the lake and the log");
        let session = Arc::new(Session { core: self.clone(), principal: Principal::Recovery, sql: None });
        for open in self.tables.all() {
            let layout = self.kept_table(open.id)?.layout();
            let table = &layout.table;
            if table.keeps_hidden_state() {
                let mut hidden = self.snapshots.hidden_state(session.clone(), table.clone()).await?;
                while let Some(batch) = hidden.try_next().await? {
                    let changes = batch.decode(&layout.write_columns)?;
                    self.put_back(&layout, BatchKind::Hidden, changes, batch.header.timestamp_ms).await?;
                }
            }
            if table.is_keyed() {
                let columns = (0..table.schema.fields().len()).collect();
                let mut snapshot = self.snapshots.read(session.clone(), table.clone(), columns).await?;
                while let Some(rows) = snapshot.rows.try_next().await? {
                    // These rows have outlived every drop so far, and will not outlive the next.
                    self.put_back(&layout, BatchKind::Arrow, Changes::inserts(rows), layout.dropped_ms + 1)
                        .await?;
                }
            }
        }
        self.on_disk(|core| core.tables.keys.finish_rebuild()).await
    }

    async fn put_back(
        self: &Arc<Self>,
        layout: &Arc<Layout>,
        kind: BatchKind,
        changes: Changes,
        written_ms: i64,
    ) -> Result<()> {
        let layout = layout.clone();
        self.on_disk(move |core| {
            for (bucket, changes) in routing::partition(&layout.table, &changes)? {
                layout.keys(bucket)?.apply(&layout.merger.restore(kind, &changes, written_ms)?);
            }
            if core.tables.keys.fullness() > 1.0 { core.tables.keys.flush() } else { Ok(()) }
        })
        .await
    }
}

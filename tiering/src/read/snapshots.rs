//! Union reads on behalf of a node.

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use lough_client::Client;
use lough_common::batch::Batch;
use lough_common::service::{Service, Snapshot, SnapshotReader};
use lough_common::{Result, Table};

use super::TableRead;
use crate::Warehouse;

/// Gives a node a table's rows: for its consumers, before they go on to the changes, and to rebuild its keys.
#[derive(Debug)]
pub struct UnionSnapshots {
    warehouse: Warehouse,
}

impl UnionSnapshots {
    /// Reads the lake half from `warehouse`.
    pub fn new(warehouse: Warehouse) -> Self {
        Self { warehouse }
    }
}

#[async_trait]
impl SnapshotReader for UnionSnapshots {
    async fn read(
        &self,
        session: Arc<dyn Service>,
        table: Arc<Table>,
        columns: Vec<usize>,
    ) -> Result<Snapshot> {
        let read = TableRead::union(&Client::new(session), &self.warehouse, &table).await?;
        Ok(Snapshot { offsets: read.offsets().to_vec(), rows: read.read(&columns) })
    }

    async fn hidden_state(
        &self,
        session: Arc<dyn Service>,
        table: Arc<Table>,
    ) -> Result<BoxStream<'static, Result<Batch>>> {
        Ok(TableRead::union(&Client::new(session), &self.warehouse, &table).await?.hidden_state())
    }
}

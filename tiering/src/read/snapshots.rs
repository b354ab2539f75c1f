//! Union reads on behalf of a node.

use std::sync::Arc;

use async_trait::async_trait;
use lough_client::Client;
use lough_common::service::{Service, Snapshot, SnapshotReader};
use lough_common::{Result, Table};

use super::TableRead;
use crate::Warehouse;

/// Gives a node's consumers a table's rows, before they go on to its changes.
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
    ) -> Result<futures::stream::BoxStream<'static, Result<lough_common::batch::Batch>>> {
        let client = Client::new(session);
        let earliest = client.offsets(&table, lough_client::Seek::Earliest).await?;
        let view = lough_common::wire::TableView { start: earliest, ..client.view(table.id).await?.clone() };
        client.read_hidden(&table, crate::log_rows::untiered(&table, &view)).await
    }
}

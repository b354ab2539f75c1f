//! A table's rows at one moment, for a consumer that goes on to its changes from there.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use lough_common::batch::{Batch, Header};
use lough_common::service::{Replies, Requests, Service};
use lough_common::wire::{Frame, Reply};
use lough_common::{Changes, FieldId, TableId};

use super::Core;
use crate::offload;

/// The uncompressed size of a snapshot's batches.
const BATCH_BYTES: usize = 2 << 20;

impl Core {
    pub(super) fn snapshot(
        self: Arc<Self>,
        session: Arc<dyn Service>,
        table: TableId,
        columns: Option<Vec<FieldId>>,
        mut requests: Requests,
    ) -> Replies {
        Box::pin(async_stream::try_stream! {
            let open = self.table(table)?;
            let layout = open.layout();
            let schema = &layout.table.schema;
            let is_wanted = |id: &FieldId| columns.as_ref().is_none_or(|columns| columns.contains(id));
            let positions: Vec<usize> = (0..).zip(layout.columns.ids()).filter(|(_, id)| is_wanted(id)).map(|(position, _)| position).collect();
            let (earliest, _hold) = open.hold_earliest();
            // A log table that still has all its rows in the log is its own snapshot. That is
            // cheaper to read, and its rows come with their offsets.
            let is_all_in_log = !layout.table.options.datalake_enabled || earliest.iter().all(|start| start.0 == 0);
            if !layout.table.is_keyed() && layout.dropped_ms == 0 && is_all_in_log {
                yield Reply::Offsets(earliest).into();
            } else {
                let projection = schema.project(&positions)?;
                let mut snapshot = self.snapshots.read(session, layout.table.clone(), positions).await?;
                yield Reply::Offsets(snapshot.offsets.clone()).into();
                let (header, compression) = (Header { schema: schema.id(), ..Header::default() }, layout.table.options.compression);
                while let Some(rows) = snapshot.rows.try_next().await? {
                    for part in Changes::inserts(rows).split(BATCH_BYTES).into_iter().filter(|part| !part.is_empty()) {
                        let projection = projection.clone();
                        let batch = offload::blocking(move || Batch::encode(header, &part, &projection, compression)).await?;
                        yield Frame { message: Reply::Batches, batches: vec![batch] };
                    }
                }
            }
            yield Reply::Done.into();
            requests.next().await;
        })
    }
}

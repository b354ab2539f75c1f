//! Drops the partitions that are older than `partition.expiration-time`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;
use lough_client::Client;
use lough_common::clock::{before, now_ms};
use lough_common::options::TableOptions;
use lough_common::partition::PartitionClock;
use lough_common::{Error, Result, Table};

use crate::paimon::Partition;
use crate::{TableRead, Warehouse};

/// The partitions in one catalog entry.
const PARTITIONS_PER_DROP: usize = 256;

/// The table with some options replaced.
pub(crate) fn overridden(table: &Table, overrides: &BTreeMap<String, String>) -> Result<Arc<Table>> {
    let mut options = table.options.given().clone();
    options.extend(overrides.clone());
    Ok(Arc::new(Table { options: TableOptions::try_from(options)?, ..table.clone() }))
}

/// Gives how many partitions had expired. By update time, one that is written to meanwhile stays.
pub(crate) async fn expire(client: &Client, warehouse: &Warehouse, table: &Arc<Table>) -> Result<usize> {
    if table.partition_key.is_empty() {
        return Err(Error::invalid(format!("{} is not partitioned", table.name)));
    }
    let lifetime = table.options.partition_expiration.ok_or_else(|| {
        Error::invalid(format!(
            "the partitions of {} do not expire; set 'partition.expiration-time'",
            table.name
        ))
    })?;
    let expired_ms = before(now_ms(), lifetime);
    let read = TableRead::union(client, warehouse, table).await?;
    let last_writes = read.last_writes().await?;
    let partitions = Partition::to_rows(table, last_writes.keys())?;
    let times = match table.options.expire_by_update_time {
        true => last_writes.into_values().map(Some).collect(),
        false => PartitionClock::new(table)?.times(&partitions),
    };
    let is_expired = times.into_iter().map(|time| Some(time.is_some_and(|time| time < expired_ms)));
    let expired = filter_record_batch(&partitions, &is_expired.collect::<BooleanArray>())?;
    for start in (0..expired.num_rows()).step_by(PARTITIONS_PER_DROP) {
        let part = expired.slice(start, PARTITIONS_PER_DROP.min(expired.num_rows() - start));
        match table.options.expire_by_update_time {
            true => client.drop_idle_partitions(table, &part, read.offsets()).await?,
            false => client.drop_partitions(table, &part).await?,
        }
    }
    if expired.num_rows() > 0 {
        tracing::info!(table = %table.name, partitions = expired.num_rows(), "dropped expired partitions");
    }
    Ok(expired.num_rows())
}

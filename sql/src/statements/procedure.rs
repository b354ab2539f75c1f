//! `CALL sys.…`.

use std::collections::BTreeMap;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use datafusion::common::ScalarValue;
use lough_client::Start;
use lough_common::{DataType, Field, Table, TableName};
use lough_tiering::Extent;

use super::assign::assign;
use super::given::{Given, time_ms};
use super::{Call, counted};
use crate::failure::{Failure, Result};
use crate::syntax::{Arguments, Procedure, Reads, reference_of_text, spec_of_text};

/// The arguments of `sys.expire_partitions`, and the options that they stand in for.
const EXPIRY_OPTIONS: [(&str, &str); 4] = [
    ("expiration_time", "partition.expiration-time"),
    ("timestamp_formatter", "partition.timestamp-formatter"),
    ("timestamp_pattern", "partition.timestamp-pattern"),
    ("expire_strategy", "partition.expiration-strategy"),
];

impl Call {
    pub(super) async fn call_procedure(
        &self,
        procedure: Procedure,
        arguments: Arguments,
        reads: Reads,
    ) -> Result<String> {
        let planner = self.planner(reads, None).await?;
        let mut given = Given(Vec::new());
        for (name, value) in arguments {
            given.0.push((name, planner.value(value).await?));
        }
        let name = &self.catalog.name(&reference_of_text(&given.required_text("table")?))?;
        let table = match procedure {
            Procedure::RestoreTable => return self.restore_table(name, given).await,
            Procedure::PurgeDroppedTable => return self.purge_dropped_table(name).await,
            _ => self.catalog.table(name).await?,
        };
        match procedure {
            Procedure::Rescale => self.rescale(&table, given).await,
            Procedure::DropPartition => {
                let spec = |argument| spec_of_text(&Given(vec![argument]).required_text("partition")?);
                let specs = given.0.into_iter().map(spec).collect::<Result<_>>()?;
                self.drop_partitions(&planner, &table, specs, true).await
            }
            Procedure::ExpirePartitions => self.expire_partitions(name, given).await,
            Procedure::ResetConsumer => self.reset_consumer(&table, given).await,
            Procedure::Compact => self.compact(&planner, &table, given).await,
            Procedure::RewriteFileIndex => self.rewrite(&planner, &table, Extent::Indexes, given).await,
            Procedure::CompactManifest => self.compact_manifest(name, given).await,
            Procedure::ExpireSnapshots => self.expire_snapshots(name, given).await,
            Procedure::RemoveOrphanFiles => self.remove_orphan_files(name, given).await,
            _ => Ok(match self.tiering.tier(name).await? {
                Some(snapshot) => format!("{name} tiered to snapshot {snapshot}"),
                None => format!("{name} has nothing to tier"),
            }),
        }
    }

    async fn rescale(&self, table: &Table, mut given: Given) -> Result<String> {
        let count = given.take("bucket_num").unwrap_or(ScalarValue::Null);
        given.finish("leave it out: all of a table's partitions are rescaled together")?;
        let count = assign(&count.to_array()?, &Field::new("bucket_num", DataType::BigInt)).ok();
        let count = count.and_then(|count| count.as_primitive::<Int64Type>().iter().next()?);
        let count = count.and_then(|count| u32::try_from(count).ok()).ok_or_else(|| {
            Failure::invalid(format!(
                "`bucket_num` must be a count of buckets, above the {} there are",
                table.bucket_count
            ))
        })?;
        let table = self.catalog.client.rescale(&table.name, count).await?;
        Ok(format!("{} has {}", table.name, counted(table.bucket_count as usize, "bucket")))
    }

    async fn expire_partitions(&self, name: &TableName, mut given: Given) -> Result<String> {
        let mut overrides = BTreeMap::new();
        for (argument, option) in EXPIRY_OPTIONS {
            overrides.extend(given.text(argument)?.map(|value| (option.to_string(), value)));
        }
        given.finish("leave it out, to drop every partition that has expired")?;
        let count = self.tiering.expire_partitions(name, &overrides).await?;
        Ok(format!("{} of {name} expired", counted(count, "partition")))
    }

    async fn reset_consumer(&self, table: &Table, mut given: Given) -> Result<String> {
        let group = given.required_text("consumer_id")?;
        // A position that came out null or empty must not pass for none, which deletes the group.
        let start = given.take("position").map(start_of).transpose()?;
        let outcome = if start.is_some() { "reset" } else { "deleted" };
        self.catalog.client.reset_consumer(table, &group, start).await?;
        Ok(format!("group {group} of {} {outcome}", table.name))
    }
}

fn start_of(position: ScalarValue) -> Result<Start> {
    const POSITIONS: &str =
        "give 'snapshot', 'earliest', 'latest' or a time, or no position to delete the group";
    if position.data_type().is_integer() {
        return Err(Failure::unsupported("a snapshot's id as a group's position", POSITIONS));
    }
    match position.try_as_str().flatten().map(str::to_ascii_lowercase).as_deref() {
        Some("snapshot") => Ok(Start::Snapshot),
        Some("earliest") => Ok(Start::Earliest),
        Some("latest") => Ok(Start::Latest),
        _ => time_ms(&position)
            .map(Start::Time)
            .map_err(|_| Failure::invalid(format!("'{position}' is not a position; {POSITIONS}"))),
    }
}

//! `CALL sys.…`.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::{Int64Type, TimestampMillisecondType};
use datafusion::common::{ScalarValue, TableReference};
use lough_client::Start;
use lough_common::{DataType, Field, Table, TableName};

use super::assign::assign;
use super::{Call, counted};
use crate::failure::{Failure, Result};
use crate::syntax::{Arguments, Procedure, spec_of_text};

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
        reads: Vec<TableReference>,
    ) -> Result<String> {
        let planner = self.planner(reads).await;
        let mut given = Given(Vec::new());
        for (name, value) in arguments {
            given.0.push((name, planner.value(value).await?));
        }
        let table = self.named_table(&given.required_text("table")?).await?;
        let name = &table.name;
        match procedure {
            Procedure::Tier => Ok(match self.tiering.tier(name).await? {
                Some(snapshot) => format!("{name} tiered to snapshot {snapshot}"),
                None => format!("{name} has nothing to tier"),
            }),
            Procedure::Compact => self.compact(name, given).await,
            Procedure::Rescale => self.rescale(&table, given).await,
            Procedure::DropPartition => {
                let spec = |argument| spec_of_text(&Given(vec![argument]).required_text("partition")?);
                let specs = given.0.into_iter().map(spec).collect::<Result<_>>()?;
                self.drop_partitions(&planner, &table, specs, true).await
            }
            Procedure::ExpirePartitions => self.expire_partitions(name, given).await,
            Procedure::ResetConsumer => self.reset_consumer(&table, given).await,
        }
    }

    /// `text` is `database.table`, or a table of the current database.
    async fn named_table(&self, text: &str) -> Result<Arc<Table>> {
        let reference = match text.split_once('.') {
            Some((database, table)) => TableReference::partial(database, table),
            None => TableReference::bare(text),
        };
        self.catalog.table(&self.catalog.name(&reference)?).await
    }

    async fn compact(&self, name: &TableName, mut given: Given) -> Result<String> {
        given.accept("order_strategy", "none");
        given.accept("compact_strategy", "full");
        given.finish("leave it out, to compact the whole table fully")?;
        Ok(match self.tiering.compact(name).await? {
            Some(snapshot) => format!("{name} compacted in snapshot {snapshot}"),
            None => format!("{name} has nothing to compact"),
        })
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
        _ => {
            let time = assign(&position.to_array()?, &Field::new("position", DataType::TimestampLtz(3))).ok();
            let time_ms =
                time.and_then(|time| time.as_primitive::<TimestampMillisecondType>().iter().next()?);
            time_ms
                .map(Start::Time)
                .ok_or_else(|| Failure::invalid(format!("'{position}' is not a position; {POSITIONS}")))
        }
    }
}

/// The values of the arguments that the procedure has yet to take.
struct Given(Vec<(&'static str, ScalarValue)>);

impl Given {
    fn take(&mut self, name: &str) -> Option<ScalarValue> {
        Some(self.0.remove(self.0.iter().position(|(given, _)| *given == name)?).1)
    }

    fn text(&mut self, name: &str) -> Result<Option<String>> {
        let Some(value) = self.take(name).filter(|value| !is_placeholder(value)) else { return Ok(None) };
        let text = value.try_as_str().flatten();
        let text =
            text.ok_or_else(|| Failure::invalid(format!("`{name}` is text; put {value} in single quotes")))?;
        Ok(Some(text.into()))
    }

    fn required_text(&mut self, name: &str) -> Result<String> {
        self.text(name)?.ok_or_else(|| Failure::invalid(format!("`{name}` is empty; give it a value")))
    }

    /// Takes an argument if it asks for what is done in any case.
    fn accept(&mut self, name: &str, usual: &str) {
        let is_usual = |value: &ScalarValue| {
            value.try_as_str().flatten().is_some_and(|text| text.eq_ignore_ascii_case(usual))
        };
        self.0.retain(|(given, value)| *given != name || !is_usual(value));
    }

    /// Refuses any argument that is left.
    fn finish(self, remedy: &str) -> Result<()> {
        match self.0.iter().find(|(_, value)| !is_placeholder(value)) {
            Some((name, value)) => {
                Err(Failure::unsupported(format!("the argument {name} => '{value}'"), remedy))
            }
            None => Ok(()),
        }
    }
}

/// A call by position skips an argument with `''` or `NULL`.
fn is_placeholder(value: &ScalarValue) -> bool {
    value.is_null() || value.try_as_str() == Some(Some(""))
}

//! The system tables that describe a table. Their columns have Paimon's names.

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use arrow::datatypes::{Int32Type, Int64Type, TimestampMillisecondType};
use datafusion::catalog::{MemTable, TableProvider};
use futures::FutureExt;
use lough_client::group::GroupStatus;
use lough_common::{Field, Schema, SchemaId, SnapshotId, Table};
use lough_tiering::{History, TableRead, partition_names};
use serde_json::{Value, json};

use super::Catalog;
use super::numbered::Numbered;
use crate::failure::{Failure, Result};

/// The most text that `$schemas` builds. A wide table that is often altered could need gigabytes.
const SCHEMAS_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    Partitions,
    Buckets,
    Files,
    Snapshots,
    Manifests,
    Options,
    Schemas,
    Consumers,
}

impl Catalog {
    pub(super) async fn listing(
        &self,
        listing: Listing,
        table: &Arc<Table>,
    ) -> Result<Arc<dyn TableProvider>> {
        let read = || TableRead::union(&self.client, &self.warehouse, table);
        let history = || History::open(&self.client, &self.warehouse, table);
        in_memory(match listing {
            Listing::Partitions => partitions(table, &read().await?).await?,
            Listing::Buckets => buckets(&read().await?.files()?)?,
            Listing::Files => read().await?.files()?,
            Listing::Manifests => history().await?.manifests().await?,
            Listing::Options => {
                let options = table.options.given();
                batch([("key", texts(options.keys())), ("value", texts(options.values()))])?
            }
            Listing::Consumers => consumers(&self.client.consumers(table).await?)?,
            Listing::Schemas => {
                let (ids, table) = (0..=table.schema.id().0.into(), table.clone());
                return Numbered::open(ids, move |ids| ready(schemas(&table, &ids)).boxed()).await;
            }
            Listing::Snapshots => {
                let history = history().await?;
                return Numbered::open(history.ids(), move |ids| {
                    let history = history.clone();
                    async move { Ok(history.snapshots(ids.into_iter().map(SnapshotId).collect()).await?) }
                        .boxed()
                })
                .await;
            }
        })
    }
}

pub(super) fn in_memory(rows: RecordBatch) -> Result<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?))
}

/// What some of the lake's files add up to.
#[derive(Default)]
struct Totals {
    records: i64,
    bytes: i64,
    files: i64,
    newest_ms: Option<i64>,
}

/// A partition that is only in the log has no files yet, and is listed all the same.
async fn partitions(table: &Table, read: &TableRead) -> Result<RecordBatch> {
    let mut totals = add_up(&read.files()?, |partition, _| partition.map(String::from))?;
    if !table.partition_key.is_empty() {
        for name in &partition_names(&read.partitions().await?)? {
            totals.entry(name.map(String::from)).or_default();
        }
    }
    let names: ArrayRef = Arc::new(totals.keys().map(Option::as_deref).collect::<StringArray>());
    batch([("partition", names)].into_iter().chain(total_columns(&totals)))
}

fn buckets(files: &RecordBatch) -> Result<RecordBatch> {
    let totals = add_up(files, |partition, bucket| (partition.map(String::from), bucket))?;
    let place: [(&str, ArrayRef); 2] = [
        (
            "partition",
            Arc::new(totals.keys().map(|(partition, _)| partition.as_deref()).collect::<StringArray>()),
        ),
        ("bucket", Arc::new(Int32Array::from_iter_values(totals.keys().map(|&(_, bucket)| bucket)))),
    ];
    batch(place.into_iter().chain(total_columns(&totals)))
}

/// `group` gets each file's partition and bucket.
fn add_up<K: Ord>(
    files: &RecordBatch,
    group: impl Fn(Option<&str>, i32) -> K,
) -> Result<BTreeMap<K, Totals>> {
    let column = |name| files.schema_ref().index_of(name).map(|position| files.column(position));
    let buckets = column("bucket")?.as_primitive::<Int32Type>();
    let records = column("record_count")?.as_primitive::<Int64Type>();
    let bytes = column("file_size_in_bytes")?.as_primitive::<Int64Type>();
    let created = column("creation_time")?.as_primitive::<TimestampMillisecondType>();
    let mut groups = BTreeMap::<K, Totals>::new();
    for (row, (partition, created_ms)) in
        column("partition")?.as_string::<i32>().iter().zip(created).enumerate()
    {
        let totals = groups.entry(group(partition, buckets.value(row))).or_default();
        totals.records += records.value(row);
        totals.bytes += bytes.value(row);
        totals.files += 1;
        totals.newest_ms = totals.newest_ms.max(created_ms);
    }
    Ok(groups)
}

fn total_columns<K>(groups: &BTreeMap<K, Totals>) -> [(&'static str, ArrayRef); 4] {
    let newest: TimestampMillisecondArray = groups.values().map(|totals| totals.newest_ms).collect();
    [
        ("record_count", numbers(groups.values().map(|totals| totals.records))),
        ("file_size_in_bytes", numbers(groups.values().map(|totals| totals.bytes))),
        ("file_count", numbers(groups.values().map(|totals| totals.files))),
        ("last_update_time", Arc::new(newest)),
    ]
}

fn schemas(table: &Table, ids: &[u64]) -> Result<RecordBatch> {
    let ids = || ids.iter().map(|&id| SchemaId(id as u32));
    let field = |field: &Field| {
        let data_type = format!("{}{}", field.data_type, if field.nullable { "" } else { " NOT NULL" });
        let mut described = json!({ "id": field.id.0, "name": field.name, "type": data_type });
        if let Some(comment) = &field.comment {
            described["description"] = comment.as_str().into();
        }
        described
    };
    let names = |schema: &Schema, columns: &[usize]| Value::from_iter(schema.names(columns)).to_string();
    let (mut fields, mut primary_keys, mut bytes) = (Vec::new(), Vec::new(), 0);
    for id in ids() {
        let version = table.schema.version(id)?;
        let described = Value::from_iter(version.fields().iter().map(field)).to_string();
        bytes += described.len();
        if bytes > SCHEMAS_BYTES {
            let (name, most) = (&table.name, SCHEMAS_BYTES >> 20);
            return Err(Failure::invalid(format!(
                "the versions of {name} take over {most} MiB to list; filter by schema_id"
            )));
        }
        fields.push(described);
        primary_keys.push(names(&version, version.primary_key()));
    }
    // A partition column keeps its name for good.
    let partition_keys = names(&table.schema, &table.partition_key);
    batch([
        ("schema_id", numbers(ids().map(|id| id.0.into()))),
        ("fields", texts(fields)),
        ("partition_keys", texts(ids().map(|_| &partition_keys))),
        ("primary_keys", texts(primary_keys)),
        ("bucket_count", numbers(ids().map(|id| table.bucket_count_at(id).into()))),
    ])
}

fn consumers(groups: &[GroupStatus]) -> Result<RecordBatch> {
    let rows = || groups.iter().flat_map(|group| group.buckets.iter().map(move |bucket| (group, bucket)));
    let idle: Int64Array = rows().map(|(group, _)| group.idle.map(|idle| idle.as_secs() as i64)).collect();
    batch([
        ("consumer_id", texts(rows().map(|(group, _)| &group.group))),
        ("bucket", Arc::new(Int32Array::from_iter_values(rows().map(|(_, bucket)| bucket.bucket.0 as i32)))),
        ("next_offset", numbers(rows().map(|(_, bucket)| bucket.offset.0 as i64))),
        ("lag", numbers(rows().map(|(_, bucket)| bucket.lag as i64))),
        ("member", Arc::new(rows().map(|(_, bucket)| bucket.member.as_deref()).collect::<StringArray>())),
        ("idle_seconds", Arc::new(idle)),
        ("state", texts(rows().map(|(group, _)| group.state.to_string()))),
    ])
}

pub(super) fn texts(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Some).collect::<StringArray>())
}

pub(super) fn numbers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub(super) fn batch(columns: impl IntoIterator<Item = (&'static str, ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, values)| (name, values, true)),
    )?)
}

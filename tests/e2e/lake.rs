//! The lakes of tables that are altered, partitioned, rescaled, or have dynamic buckets or hidden state.

mod buckets;
mod cleanup;
mod dropped;
mod evolution;
mod hidden;
mod history;
mod model;
mod partitions;
mod skipping;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::Int32Type;
use futures::TryStreamExt;
use lough_client::Table;
use lough_tiering::TableRead;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::fixture::{Fixture, lines};

/// All columns of a read as lines of CSV, in the order of the read.
async fn rows_in_order(read: &TableRead) -> Vec<String> {
    let columns = Vec::from_iter(0..read.schema().fields().len());
    lines(&read.read(&columns).try_collect::<Vec<_>>().await.unwrap())
}

async fn rows(read: &TableRead) -> Vec<String> {
    let mut rows = rows_in_order(read).await;
    rows.sort();
    rows
}

async fn union(fixture: &Fixture, table: &Arc<Table>) -> TableRead {
    TableRead::union(&fixture.client, &fixture.site.warehouse, table).await.unwrap()
}

async fn offline(fixture: &Fixture, table: &Table) -> TableRead {
    TableRead::offline(&fixture.site.warehouse, &table.name).await.unwrap()
}

/// How many buckets have files, by the name of their partition.
async fn bucket_counts(fixture: &Fixture, table: &Table) -> BTreeMap<String, usize> {
    let files = offline(fixture, table).await.files().unwrap();
    let partitions = files["partition"].as_string::<i32>().iter().flatten();
    let buckets: BTreeSet<_> = partitions.zip(files["bucket"].as_primitive::<Int32Type>()).collect();
    let mut counts = BTreeMap::new();
    buckets.into_iter().for_each(|(partition, _)| *counts.entry(partition.into()).or_default() += 1);
    counts
}

fn folder(fixture: &Fixture, table: &Table) -> PathBuf {
    Path::new(fixture.site.warehouse.location()).join("db.db").join(&table.name.table)
}

/// Drops one partition of a table that is partitioned by the text column `p`.
async fn drop_partition(fixture: &Fixture, table: &Table, value: Option<&str>) {
    let values: ArrayRef = Arc::new(StringArray::from(vec![value]));
    let partitions = RecordBatch::try_from_iter([("p", values)]).unwrap();
    fixture.client.drop_partitions(table, &partitions).await.unwrap();
}

/// Runs the background service until the guard is dropped.
fn run_service(fixture: &Fixture) -> DropGuard {
    let stop = CancellationToken::new();
    tokio::spawn(fixture.tiering.clone().run(stop.clone()));
    stop.drop_guard()
}

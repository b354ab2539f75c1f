//! The system tables that span the catalog: those of `sys` and of `information_schema`. They open no file.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use lough_common::wire::{DroppedTable, LakeTask};
use lough_common::{CATALOG, Error, ErrorKind, Table};

use super::Catalog;
use super::listings::{batch, in_memory, numbers, texts};
use crate::failure::Result;

const NAMES: &str = "sys.tables, sys.all_table_options, sys.dropped_tables, and schemata, tables and columns in information_schema";

impl Catalog {
    /// `None` if the name is not in one of the two databases.
    pub(super) async fn system_table(
        &self,
        reference: &TableReference,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let [database, table] =
            [reference.schema().unwrap_or_default(), reference.table()].map(str::to_ascii_lowercase);
        let rows = match (database.as_str(), table.as_str()) {
            ("sys", "tables") => tables(&self.all_tables().await?, self.client.lake_tasks().await?.0),
            ("sys", "all_table_options") => options(&self.all_tables().await?),
            ("sys", "dropped_tables") => dropped(&self.client.dropped_tables().await?),
            ("information_schema", "schemata") => {
                let names = self.client.databases().await?;
                batch([
                    ("catalog_name", texts(names.iter().map(|_| CATALOG))),
                    ("schema_name", texts(&names)),
                ])
            }
            ("information_schema", "tables") => {
                let all = self.all_tables().await?;
                let kinds = ("table_type", texts(all.iter().map(|_| "BASE TABLE")));
                batch(standard_names(all.iter()).into_iter().chain([kinds]))
            }
            ("information_schema", "columns") => columns(&self.all_tables().await?),
            ("sys" | "information_schema", _) => {
                return Err(Error::not_found(format!(
                    "there is no system table {reference}; there are {NAMES}"
                ))
                .into());
            }
            _ => return Ok(None),
        };
        in_memory(rows?).map(Some)
    }

    async fn all_tables(&self) -> Result<Vec<Arc<Table>>> {
        let mut all = Vec::new();
        for database in self.client.databases().await? {
            match self.client.tables(&database).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                tables => all.extend(tables?),
            }
        }
        Ok(all)
    }
}

fn tables(all: &[Arc<Table>], lakes: Vec<LakeTask>) -> Result<RecordBatch> {
    let lakes: HashMap<_, _> = lakes.into_iter().map(|lake| (lake.table, lake)).collect();
    let lakes = || all.iter().map(|table| lakes.get(&table.id));
    let flags = |test: fn(&Table) -> bool| {
        Arc::new(all.iter().map(|it| Some(test(it))).collect::<BooleanArray>()) as ArrayRef
    };
    let status = |lake: Option<&LakeTask>| {
        lake.map_or("off", |lake| if lake.trouble.is_some() { "failing" } else { "ok" })
    };
    batch(names(all.iter()).into_iter().chain([
        ("table_type", texts(all.iter().map(|table| if table.is_topic() { "topic" } else { "table" }))),
        ("partitioned", flags(|table| !table.partition_key.is_empty())),
        ("primary_key", flags(Table::is_keyed)),
        ("created_at", times(all.iter().map(|table| table.created_ms))),
        ("bucket_count", numbers(all.iter().map(|table| table.bucket_count.into()))),
        ("snapshot_id", Arc::new(lakes().map(|lake| Some(lake?.snapshot?.0 as i64)).collect::<Int64Array>())),
        (
            "backlog_bytes",
            Arc::new(lakes().map(|lake| Some(lake?.backlog_bytes as i64)).collect::<Int64Array>()),
        ),
        ("tiering", texts(lakes().map(status))),
        ("tiering_error", Arc::new(lakes().map(|lake| lake?.trouble.as_deref()).collect::<StringArray>())),
        ("comment", Arc::new(all.iter().map(|table| table.comment.as_deref()).collect::<StringArray>())),
    ]))
}

fn options(all: &[Arc<Table>]) -> Result<RecordBatch> {
    let rows = all.iter().flat_map(|table| table.options.given().iter().map(move |option| (table, option)));
    let own = [
        ("key", texts(rows.clone().map(|(_, (key, _))| key))),
        ("value", texts(rows.clone().map(|(_, (_, value))| value))),
    ];
    batch(names(rows.map(|(table, _)| table)).into_iter().chain(own))
}

fn dropped(all: &[DroppedTable]) -> Result<RecordBatch> {
    // So that a table that is kept for ever still has a time that can be printed.
    const CENTURY_MS: u128 = 100 * 365 * 24 * 60 * 60 * 1000;
    let kept_until = |it: &DroppedTable| {
        it.dropped_ms + it.table.options.dropped_retention.as_millis().min(CENTURY_MS) as i64
    };
    batch(names(all.iter().map(|it| &it.table)).into_iter().chain([
        ("table_id", texts(all.iter().map(|it| it.table.id.to_string()))),
        ("dropped_at", times(all.iter().map(|it| it.dropped_ms))),
        ("kept_until", times(all.iter().map(kept_until))),
    ]))
}

fn columns(all: &[Arc<Table>]) -> Result<RecordBatch> {
    let rows = || {
        all.iter().flat_map(|table| {
            (1..).zip(table.schema.fields()).map(move |(place, field)| (table, place, field))
        })
    };
    batch(standard_names(rows().map(|(table, ..)| table)).into_iter().chain([
        ("column_name", texts(rows().map(|(.., field)| &field.name))),
        ("ordinal_position", numbers(rows().map(|(_, place, _)| place))),
        ("is_nullable", texts(rows().map(|(.., field)| if field.nullable { "YES" } else { "NO" }))),
        ("data_type", texts(rows().map(|(.., field)| field.data_type.to_string()))),
        ("comment", Arc::new(rows().map(|(.., field)| field.comment.as_deref()).collect::<StringArray>())),
    ]))
}

fn names<'a>(tables: impl Iterator<Item = &'a Arc<Table>> + Clone) -> [(&'static str, ArrayRef); 2] {
    let databases = texts(tables.clone().map(|table| &table.name.database));
    [("database_name", databases), ("table_name", texts(tables.map(|table| &table.name.table)))]
}

fn standard_names<'a>(tables: impl Iterator<Item = &'a Arc<Table>> + Clone) -> [(&'static str, ArrayRef); 3] {
    let [(_, databases), names] = names(tables.clone());
    [("table_catalog", texts(tables.map(|_| CATALOG))), ("table_schema", databases), names]
}

fn times(times_ms: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(TimestampMillisecondArray::from_iter_values(times_ms).with_timezone("UTC"))
}

//! Rows of any table as text: `+I 1,a,_; -D 1,_,_`, where `_` is null.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use lough_client::{Changes, Client, Consumer, Result, Start, Table};

/// Changes with the table's columns, each as strings.
pub fn whole(table: &Table, text: &str) -> Changes {
    named(&Vec::from_iter(table.schema.fields().iter().map(|field| field.name.as_str())), text)
}

pub fn named(columns: &[&str], text: &str) -> Changes {
    let rows: Vec<_> = text.split(';').map(|row| row.trim().split_once(' ').unwrap()).collect();
    assert!(rows.iter().all(|(_, values)| values.split(',').count() == columns.len()), "{text}");
    let column = |(position, name)| {
        let values =
            rows.iter().map(|(_, values)| values.split(',').nth(position).filter(|value| *value != "_"));
        (name, Arc::new(StringArray::from_iter(values)) as ArrayRef)
    };
    let batch = RecordBatch::try_from_iter(columns.iter().enumerate().map(column)).unwrap();
    Changes::new(batch, rows.iter().map(|(kind, _)| kind.parse().unwrap()).collect()).unwrap()
}

/// Writes and flushes whole rows.
pub async fn write(client: &Client, table: &Arc<Table>, text: &str) -> Result<()> {
    crate::pairs::write(client, table, whole(table, text)).await
}

pub fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("_");
    let columns: Vec<_> =
        batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
    let line = |row| Vec::from_iter(columns.iter().map(|column| column.value(row).to_string())).join(",");
    (0..batch.num_rows()).map(line).collect()
}

/// The rows of a query, sorted.
pub async fn query(client: &Client, sql: &str) -> String {
    let mut rows: Vec<String> = client.sql(sql).await.unwrap().iter().flat_map(lines).collect();
    rows.sort();
    rows.join("; ")
}

/// The changes that the log has, in the order that a consumer gets them.
pub async fn changelog(client: &Client, table: &Arc<Table>) -> String {
    let mut consumer = client.consumer(table).start(Start::Earliest).until_end(true).open().await.unwrap();
    let mut all = Vec::new();
    while let Some(changes) = next(&mut consumer).await.unwrap() {
        all.push(changes);
    }
    all.join("; ")
}

/// A consumer's next changes.
pub async fn next(consumer: &mut Consumer) -> Result<Option<String>> {
    Ok(consumer.next().await?.map(|records| {
        let rows = lines(records.changes.rows()).into_iter().enumerate();
        Vec::from_iter(rows.map(|(row, line)| format!("{} {line}", records.changes.kind(row)))).join("; ")
    }))
}

//! Tests of the crate as its callers see it.

mod csv;
mod header;
mod inference;
mod json;
mod output;
mod parquet;
mod pipes;
mod round_trip;
mod values;

use std::io::{Seek, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use lough_common::{Changes, DataType, Field, Result, Table, TableDefinition, TableId, TableName};

use crate::{Input, InputOptions, OutputFormat, RowWriter};

fn input(content: impl AsRef<[u8]>, options: InputOptions) -> Result<Input> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file.rewind().unwrap();
    Input::new(file, options)
}

fn create(definition: TableDefinition) -> Result<Arc<Table>> {
    Table::new(TableId(1), TableName::new("shop", "orders"), definition, 0).map(Arc::new)
}

fn table(columns: &[(&str, DataType)], primary_key: &[&str]) -> Arc<Table> {
    let fields = columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone()));
    create(TableDefinition::new(fields).primary_key(primary_key.iter().copied())).unwrap()
}

/// A table of `id BIGINT` and `city STRING`.
fn cities(primary_key: &[&str]) -> Arc<Table> {
    table(&[("id", DataType::BigInt), ("city", DataType::String)], primary_key)
}

fn load(input: Input, table: &Arc<Table>) -> Result<Changes> {
    let mut batches =
        vec![Changes::inserts(RecordBatch::new_empty(table.schema.for_writes().arrow().clone()))];
    input.check(table.clone())?.run(|changes| {
        batches.push(changes);
        Ok(())
    })?;
    Changes::concat(&batches)
}

fn print(rows: &RecordBatch, format: OutputFormat) -> String {
    let mut out = Vec::new();
    let mut writer = RowWriter::new(&mut out, format);
    writer.write(rows).unwrap();
    writer.end_result().unwrap();
    String::from_utf8(out).unwrap()
}

/// What a file puts in a table, as CSV.
fn loaded(content: impl AsRef<[u8]>, table: &Arc<Table>) -> String {
    print(load(input(content, InputOptions::default()).unwrap(), table).unwrap().rows(), OutputFormat::Csv)
}

/// What a file puts in the table that is inferred from it, as CSV.
fn created(content: impl AsRef<[u8]>, options: InputOptions) -> Result<String> {
    let mut input = input(content, options)?;
    let table = create(input.infer(&[], &[])?.definition)?;
    Ok(print(load(input, &table)?.rows(), OutputFormat::Csv))
}

/// Asserts that the check refuses a file, with all these words in its message.
#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, table: &Arc<Table>, words: &[&str]) {
    let checked = input(content, InputOptions::default()).and_then(|input| input.check(table.clone()));
    let message = checked.err().unwrap().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

//! The system tables that describe a table. Their columns have Paimon's names.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use lough_common::{Field, Schema, SchemaId, Table};
use serde_json::{Value, json};

use super::Catalog;
use crate::failure::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Listing {
    Options,
    Schemas,
}

impl Catalog {
    pub(super) async fn listing(&self, listing: Listing, table: &Arc<Table>) -> Result<RecordBatch> {
        match listing {
            Listing::Options => {
                let options = table.options.given();
                batch([("key", texts(options.keys())), ("value", texts(options.values()))])
            }
            Listing::Schemas => schemas(table),
        }
    }
}

fn schemas(table: &Table) -> Result<RecordBatch> {
    let ids = || (0..=table.schema.id().0).map(SchemaId);
    let field = |field: &Field| {
        let data_type = format!("{}{}", field.data_type, if field.nullable { "" } else { " NOT NULL" });
        let mut described = json!({ "id": field.id.0, "name": field.name, "type": data_type });
        if let Some(comment) = &field.comment {
            described["description"] = comment.as_str().into();
        }
        described
    };
    let names = |schema: &Schema, columns: &[usize]| Value::from_iter(schema.names(columns)).to_string();
    let (mut fields, mut primary_keys) = (Vec::new(), Vec::new());
    for id in ids() {
        let version = table.schema.version(id)?;
        fields.push(Value::from_iter(version.fields().iter().map(field)).to_string());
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

fn texts(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(values.into_iter().map(Some).collect::<StringArray>())
}

fn numbers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

fn batch(columns: impl IntoIterator<Item = (&'static str, ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, values)| (name, values, true)),
    )?)
}

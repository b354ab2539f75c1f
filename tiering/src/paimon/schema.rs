//! The file `schema/schema-N`.

use std::collections::BTreeMap;

use bytes::Bytes;
use lough_common::{
    DataType, Error, Field, FieldId, Result, SchemaId, Table, TableDefinition, TableId, TableName,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The key of the table's id, in a schema's options and in a snapshot's properties.
pub(super) const TABLE_ID: &str = "lough.table-id";
/// The log's bucket count, which `bucket = -1` does not tell.
const LOG_BUCKETS: &str = "lough.buckets";
const BUCKET_KEY: &str = "bucket-key";
const NOT_NULL: &str = " NOT NULL";

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct SchemaFile {
    version: u32,
    id: SchemaId,
    fields: Vec<Value>,
    highest_field_id: FieldId,
    partition_keys: Vec<String>,
    primary_keys: Vec<String>,
    options: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comment: Option<String>,
    time_millis: i64,
}

/// Paimon's `bucket` option. Rows that are not hashed all go to the lake's bucket 0, under -1.
pub(super) fn total_buckets(table: &Table) -> i32 {
    if table.bucket_key.is_empty() { -1 } else { table.bucket_count as i32 }
}

impl SchemaFile {
    pub fn of_version(table: &Table, id: SchemaId) -> Result<Self> {
        let (schema, given) = (table.schema.version(id)?, &table.options);
        let names = |columns: &[usize]| -> Vec<String> {
            columns.iter().map(|&column| schema.fields()[column].name.clone()).collect()
        };
        let mut options: BTreeMap<_, _> =
            given.custom().map(|(key, value)| (key.clone(), value.clone())).collect();
        let mut set = |key: &str, value: &dyn ToString| options.insert(key.into(), value.to_string());
        set(TABLE_ID, &table.id);
        set(LOG_BUCKETS, &table.bucket_count);
        set("bucket", &total_buckets(table));
        set("file.format", &"parquet");
        set("target-file-size", &format!("{} b", given.target_file_bytes));
        if table.bucket_key != schema.primary_key() {
            set(BUCKET_KEY, &names(&table.bucket_key).join(","));
        }
        if table.is_keyed() {
            // The log holds rows that are already merged.
            set("merge-engine", &"deduplicate");
            set("num-sorted-run.compaction-trigger", &given.compaction_trigger);
        }
        Ok(Self {
            version: 3,
            id: schema.id(),
            fields: schema.fields().iter().map(encode_field).collect(),
            highest_field_id: schema.highest_field_id(),
            partition_keys: Vec::new(),
            primary_keys: names(schema.primary_key()),
            options,
            comment: table.comment.clone(),
            time_millis: table.created_ms,
        })
    }

    pub fn encode(&self) -> Result<Bytes> {
        serde_json::to_vec_pretty(self).map(Bytes::from).map_err(Error::internal)
    }

    pub fn owner(&self) -> Option<TableId> {
        self.options.get(TABLE_ID)?.parse().ok().map(TableId)
    }

    /// The table, with those of its options that a reader needs.
    pub fn into_table(mut self, name: &TableName) -> Result<Table> {
        let id = self
            .owner()
            .ok_or_else(|| Error::invalid("Lough did not write it; use one of Paimon's readers"))?;
        let fields =
            decode_fields(&self.fields).ok_or_else(|| Error::damaged("its columns cannot be read"))?;
        let buckets = self.options.remove(LOG_BUCKETS).map(|count| ("bucket".to_owned(), count));
        let options = buckets.into_iter().chain(self.options.remove_entry(BUCKET_KEY)).collect();
        let definition = TableDefinition {
            fields,
            primary_key: self.primary_keys,
            options,
            comment: self.comment,
            partition_key: Vec::new(),
        };
        Table::new(id, name.clone(), definition, self.time_millis).map_err(Error::damaged)
    }
}

fn encode_field(field: &Field) -> Value {
    let mut encoded =
        json!({ "id": field.id, "name": field.name, "type": encode_type(&field.data_type, field.nullable) });
    if let Some(comment) = &field.comment {
        encoded["description"] = json!(comment);
    }
    encoded
}

fn encode_type(data_type: &DataType, nullable: bool) -> Value {
    let spell = |name: &dyn std::fmt::Display| format!("{name}{}", if nullable { "" } else { NOT_NULL });
    match data_type {
        DataType::Array(element) => json!({ "type": spell(&"ARRAY"), "element": encode_type(element, true) }),
        DataType::Map(key, value) => {
            json!({ "type": spell(&"MAP"), "key": encode_type(key, false), "value": encode_type(value, true) })
        }
        DataType::Row(fields) => {
            json!({ "type": spell(&"ROW"), "fields": fields.iter().map(encode_field).collect::<Value>() })
        }
        simple => json!(spell(simple)),
    }
}

fn decode_fields(fields: &[Value]) -> Option<Vec<Field>> {
    let decode = |field: &Value| {
        let (data_type, nullable) = decode_type(&field["type"])?;
        let comment = field["description"].as_str().map(str::to_owned);
        Some(Field { nullable, comment, ..Field::new(field["name"].as_str()?, data_type) })
    };
    fields.iter().map(decode).collect()
}

/// A type, and whether it is nullable.
fn decode_type(encoded: &Value) -> Option<(DataType, bool)> {
    let spelling = encoded.as_str().or_else(|| encoded["type"].as_str())?;
    let inner = |part: &str| Some(Box::new(decode_type(&encoded[part])?.0));
    let data_type = match spelling.trim_end_matches(NOT_NULL) {
        "ARRAY" => DataType::Array(inner("element")?),
        "MAP" => DataType::Map(inner("key")?, inner("value")?),
        "ROW" => DataType::Row(decode_fields(encoded["fields"].as_array()?)?),
        simple => decode_simple_type(simple)?,
    };
    Some((data_type, !spelling.ends_with(NOT_NULL)))
}

/// The type that displays as `spelling`.
fn decode_simple_type(spelling: &str) -> Option<DataType> {
    use DataType::*;
    let mut numbers = spelling.split(['(', ',', ')']).filter_map(|part| part.trim().parse().ok());
    let (precision, scale) = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    let plain = [Boolean, TinyInt, SmallInt, Int, BigInt, Float, Double, String, Bytes, Date];
    let precise =
        [Decimal { precision, scale }, Time(precision), Timestamp(precision), TimestampLtz(precision)];
    plain.into_iter().chain(precise).find(|candidate| candidate.to_string() == spelling)
}

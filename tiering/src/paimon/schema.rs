//! The file `schema/schema-N`.

use std::collections::BTreeMap;

use bytes::Bytes;
use lough_common::{
    DataType, Error, Field, FieldId, Result, SchemaId, Table, TableDefinition, TableId, TableName, limits,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Spread;

/// The key of the table's id, in a schema's options and in a snapshot's properties.
pub(super) const TABLE_ID: &str = "lough.table-id";
/// The log's bucket count, which `bucket = -1` does not tell.
const LOG_BUCKETS: &str = "lough.buckets";
const BUCKET: &str = "bucket";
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

/// The content of Paimon's schema file for one version of a table.
pub fn paimon_schema(table: &Table, id: SchemaId) -> Result<Value> {
    serde_json::to_value(SchemaFile::of_version(table, id)?).map_err(Error::internal)
}

impl SchemaFile {
    pub fn of_version(table: &Table, id: SchemaId) -> Result<Self> {
        let (schema, given) = (table.schema.version(id)?, &table.options);
        // Key and partition columns are in every version, but not always in one place or by one name.
        let names = |columns: &[usize]| -> Result<Vec<String>> {
            let position = |&column: &usize| schema.position_of(table.schema.fields()[column].id);
            let names = columns.iter().map(position).collect::<Option<Vec<_>>>().map(|it| schema.names(&it));
            names.ok_or_else(|| Error::internal("a version of a table lacks a key column"))
        };
        let mut options: BTreeMap<_, _> =
            given.custom().map(|(key, value)| (key.clone(), value.clone())).collect();
        let mut set = |key: &str, value: &dyn ToString| options.insert(key.into(), value.to_string());
        let log_buckets = table.bucket_count_at(id);
        set(TABLE_ID, &table.id);
        set(LOG_BUCKETS, &log_buckets);
        set("file.format", &"parquet");
        set("target-file-size", &format!("{} b", given.target_file_bytes));
        match Spread::initial(table) {
            Spread::Single => set(BUCKET, &-1),
            Spread::Fixed(_) => set(BUCKET, &log_buckets),
            Spread::Growing(_) => {
                set("dynamic-bucket.target-row-num", &given.target_bucket_rows);
                set("dynamic-bucket.max-buckets", &given.max_buckets.map_or(-1, i64::from));
                set(BUCKET, &-1)
            }
        };
        if table.bucket_key != table.lake_key() {
            set(BUCKET_KEY, &names(&table.bucket_key)?.join(","));
        }
        if table.is_keyed() {
            // The log holds rows that are already merged.
            set("merge-engine", &"deduplicate");
            set("num-sorted-run.compaction-trigger", &given.compaction_trigger);
            if given.deletion_vectors {
                set("deletion-vectors.enabled", &true);
            }
            if given.changelog_files {
                set("changelog-producer", &"input");
            }
        }
        // These name columns as they are called now.
        let indexes =
            given.given().iter().filter(|(key, value)| key.starts_with("file-index.") && !value.is_empty());
        options.extend(
            indexes.filter(|_| id == table.schema.id()).map(|(key, value)| (key.clone(), value.clone())),
        );
        Ok(Self {
            version: 3,
            id: schema.id(),
            fields: schema.fields().iter().map(encode_field).collect(),
            highest_field_id: schema.highest_field_id(),
            partition_keys: names(&table.partition_key)?,
            primary_keys: names(table.schema.primary_key())?,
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
        let log_buckets = self.options.get(LOG_BUCKETS).and_then(|count| count.parse().ok());
        let bucket_count = log_buckets
            .filter(|count| (1..=limits::BUCKETS).contains(count))
            .ok_or_else(|| Error::damaged("its bucket count cannot be read"))?;
        self.options
            .retain(|key, _| [BUCKET, BUCKET_KEY, "deletion-vectors.enabled"].contains(&key.as_str()));
        let definition = TableDefinition {
            fields,
            primary_key: self.primary_keys,
            partition_key: self.partition_keys,
            options: self.options,
            comment: self.comment,
        };
        let table = Table::from_lake(id, name.clone(), definition, self.id, self.time_millis);
        Ok(Table { bucket_count, ..table.map_err(Error::damaged)? })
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
        let id = FieldId(field["id"].as_u64()?.try_into().ok()?);
        Some(Field { id, nullable, comment, ..Field::new(field["name"].as_str()?, data_type) })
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

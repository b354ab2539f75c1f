//! The Avro container of manifests and manifest lists.

use apache_avro::{Codec, Reader, Schema, Writer, ZstandardSettings};
use bytes::Bytes;
use lough_common::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

// Paimon's readers depend on the order of these fields, and default the ones that later versions add.

pub(super) fn manifest_schema() -> Value {
    let statistics = |name: &str| record(name, statistics_fields());
    let strings = json!({ "type": "array", "items": "string" });
    let file = [
        required("_FILE_NAME", "string"),
        required("_FILE_SIZE", "long"),
        required("_ROW_COUNT", "long"),
        required("_MIN_KEY", "bytes"),
        required("_MAX_KEY", "bytes"),
        required("_KEY_STATS", statistics("KeyStatistics")),
        required("_VALUE_STATS", statistics("ValueStatistics")),
        required("_MIN_SEQUENCE_NUMBER", "long"),
        required("_MAX_SEQUENCE_NUMBER", "long"),
        required("_SCHEMA_ID", "long"),
        required("_LEVEL", "int"),
        required("_EXTRA_FILES", &strings),
        optional("_CREATION_TIME", json!({ "type": "long", "logicalType": "timestamp-millis" })),
        optional("_DELETE_ROW_COUNT", "long"),
        optional("_EMBEDDED_FILE_INDEX", "bytes"),
        optional("_FILE_SOURCE", "int"),
        optional("_VALUE_STATS_COLS", &strings),
        optional("_EXTERNAL_PATH", "string"),
    ];
    let entry = [
        required("_VERSION", "int"),
        required("_KIND", "int"),
        required("_PARTITION", "bytes"),
        required("_BUCKET", "int"),
        required("_TOTAL_BUCKETS", "int"),
        required("_FILE", record("DataFile", file)),
    ];
    record("Entry", entry)
}

pub(super) fn manifest_list_schema() -> Value {
    let manifest = [
        required("_VERSION", "int"),
        required("_FILE_NAME", "string"),
        required("_FILE_SIZE", "long"),
        required("_NUM_ADDED_FILES", "long"),
        required("_NUM_DELETED_FILES", "long"),
        required("_PARTITION_STATS", record("Statistics", statistics_fields())),
        required("_SCHEMA_ID", "long"),
    ];
    record("Manifest", manifest)
}

pub(super) fn index_manifest_schema() -> Value {
    let range = [
        required("f0", "string"),
        required("f1", "int"),
        required("f2", "int"),
        optional("_CARDINALITY", "long"),
    ];
    let range = record("Range", range);
    let entry = [
        required("_VERSION", "int"),
        required("_KIND", "int"),
        required("_PARTITION", "bytes"),
        required("_BUCKET", "int"),
        required("_INDEX_TYPE", "string"),
        required("_FILE_NAME", "string"),
        required("_FILE_SIZE", "long"),
        required("_ROW_COUNT", "long"),
        optional("_DELETIONS_VECTORS_RANGES", json!({ "type": "array", "items": ["null", range] })),
    ];
    record("IndexEntry", entry)
}

pub(super) fn encode(schema: &Value, records: &[impl Serialize]) -> Result<Bytes> {
    let write = || {
        let schema = Schema::parse(schema.clone())?;
        let mut writer =
            Writer::with_codec(&schema, Vec::new(), Codec::Zstandard(ZstandardSettings::new(1)))?;
        writer.extend_ser(records)?;
        writer.into_inner()
    };
    write().map(Bytes::from).map_err(Error::internal)
}

pub(super) fn decode<T: DeserializeOwned>(content: &[u8]) -> Result<Vec<T>> {
    let read =
        || Reader::new(content)?.map(|record| apache_avro::from_value(&record?)).collect::<Result<_, _>>();
    read().map_err(Error::damaged)
}

fn statistics_fields() -> [Value; 3] {
    let counts = json!({ "type": "array", "items": ["null", "long"] });
    [required("_MIN_VALUES", "bytes"), required("_MAX_VALUES", "bytes"), optional("_NULL_COUNTS", counts)]
}

fn record(name: &str, fields: impl Serialize) -> Value {
    json!({ "type": "record", "name": name, "fields": fields })
}

fn required(name: &str, schema: impl Serialize) -> Value {
    json!({ "name": name, "type": schema })
}

fn optional(name: &str, schema: impl Serialize) -> Value {
    json!({ "name": name, "type": ["null", schema], "default": null })
}

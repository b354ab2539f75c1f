use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use arrow::compute::sort;
use arrow::json::ReaderBuilder;
use lough_common::{Changes, DataType, ErrorKind, Field, TableDefinition};
use parquet::basic::Type as Physical;
use parquet::file::metadata::ParquetMetaDataReader;
use serde_json::{Value, json};

use super::{BUCKET, Lake, table, warehouse};
use crate::compaction::Extent;
use crate::paimon::{Statistics, decode_row, encode_row};

/// Each type that a key may have, with two values in rising order.
fn key_types() -> Vec<(DataType, Value, Value)> {
    let decimal = |precision, scale| DataType::Decimal { precision, scale };
    vec![
        (DataType::Boolean, json!(false), json!(true)),
        (DataType::TinyInt, json!(-128), json!(127)),
        (DataType::SmallInt, json!(-2), json!(300)),
        (DataType::Int, json!(-1), json!(i32::MAX)),
        (DataType::BigInt, json!(i64::MIN), json!(i64::MAX)),
        (decimal(1, 0), json!("-9"), json!("9")),
        (decimal(9, 2), json!("-9999999.99"), json!("0.01")),
        (decimal(18, 0), json!("-999999999999999999"), json!("999999999999999999")),
        (decimal(19, 0), json!("-9999999999999999999"), json!("128")),
        (decimal(38, 1), json!("-0.1"), json!("9999999999999999999999999999999999999.9")),
        (DataType::String, json!("seven b"), json!("seven by")),
        (DataType::String, json!(""), json!("é".repeat(100))),
        (DataType::Bytes, json!("7f"), json!("80000000000000000000")),
        (DataType::Date, json!("0001-01-01"), json!("9999-12-31")),
        (DataType::Time(3), json!("00:00:00.001"), json!("23:59:59.999")),
        (DataType::Timestamp(0), json!("1900-01-01T00:00:01"), json!("9999-01-01T00:00:00")),
        (DataType::Timestamp(6), json!("1969-12-31T23:59:59.999999"), json!("2030-01-01T00:00:00.000001")),
        (DataType::Timestamp(9), json!("1969-12-31T23:59:59.999999999"), json!(i64::MAX)),
        (DataType::TimestampLtz(3), json!(-1), json!(1)),
        (DataType::TimestampLtz(7), json!(i64::MIN / 100 * 100), json!(100)),
    ]
}

fn all_types() -> Vec<(DataType, Value, Value)> {
    let moment = || Box::new(DataType::Timestamp(9));
    let row = DataType::Row(vec![
        Field::new("at", DataType::TimestampLtz(9)).not_null(),
        Field::new("tags", DataType::Array(Box::new(DataType::Array(Box::new(DataType::String))))),
    ]);
    let others = [
        (DataType::Float, json!(-0.5), json!("NaN")),
        (DataType::Double, json!(-1e300), json!(0.1)),
        (DataType::Array(moment()), json!([]), json!([-1, null, 1])),
        (DataType::Map(Box::new(DataType::String), moment()), json!({}), json!({ "a": 7, "b": null })),
        (row, json!({ "at": 1 }), json!({ "at": -1, "tags": [["x", null], null, []] })),
    ];
    key_types().into_iter().chain(others).collect()
}

fn parse(fields: &[Field], rows: &[Value]) -> RecordBatch {
    let schema = arrow::datatypes::Schema::new(fields.iter().map(Field::to_arrow).collect::<Vec<_>>());
    let text: String = rows.iter().map(Value::to_string).collect();
    ReaderBuilder::new(Arc::new(schema)).build(text.as_bytes()).unwrap().next().unwrap().unwrap()
}

/// A table of an id and a column of each type, and three rows, of which the last is all null.
fn every_type() -> (TableDefinition, RecordBatch) {
    let mut fields = vec![Field::new("id", DataType::Int).not_null()];
    let mut rows = [json!({ "id": 0 }), json!({ "id": 1 }), json!({ "id": 2 })];
    for (data_type, low, high) in all_types() {
        let name = format!("c{}", fields.len());
        (rows[0][&name], rows[1][&name]) = (low, high);
        fields.push(Field::new(name, data_type));
    }
    (TableDefinition::new(fields.clone()), parse(&fields, &rows))
}

#[tokio::test]
async fn every_type_comes_back_before_and_after_compaction() {
    let (definition, rows) = every_type();
    for definition in [definition.clone(), definition.primary_key(["id"])] {
        let mut lake = Lake::new(&warehouse(), table(1, definition)).await;
        assert_eq!(lake.read_all().await.unwrap().num_rows(), 0);
        lake.append([rows.slice(0, 1).into()]).await;
        lake.append([rows.slice(1, 2).into()]).await;
        assert_eq!(lake.read_all().await.unwrap(), rows);
        lake.compact(Extent::Full).await;
        assert_eq!(lake.version().await.files[&BUCKET].len(), 1);
        assert_eq!(lake.read_all().await.unwrap(), rows);
        for columns in [&[][..], &[25, 3, 3, 0]] {
            assert_eq!(lake.read(columns).await.unwrap(), rows.project(columns).unwrap());
        }
    }
}

#[tokio::test]
async fn keys_of_each_type_sort_by_value_and_survive_the_manifest() {
    for (data_type, low, high) in key_types() {
        let fields = [Field::new("key", data_type).not_null()];
        let rows = parse(&fields, &[json!({ "key": high }), json!({ "key": low })]);
        let mut lake =
            Lake::new(&warehouse(), table(1, TableDefinition::new(fields).primary_key(["key"]))).await;
        lake.append([rows.clone().into()]).await;
        lake.append([rows.slice(1, 1).into()]).await;
        assert_eq!(lake.read_all().await.unwrap().column(0), &sort(rows.column(0), None).unwrap());
        for row in 0..2 {
            let stored = encode_row(rows.columns(), row).unwrap();
            assert_eq!(decode_row(&lake.table.schema, &[0], &stored).unwrap(), rows.slice(row, 1).columns());
            assert!(decode_row(&lake.table.schema, &[0], &stored[..19]).is_none());
        }
    }
}

#[tokio::test]
async fn a_file_has_paimons_field_ids_and_physical_types() {
    let instants = DataType::Array(Box::new(DataType::Timestamp(9)));
    let fields = [
        Field::new("id", DataType::Int).not_null(),
        Field::new("seen", DataType::Map(Box::new(DataType::String), Box::new(instants))),
    ];
    let rows = parse(&fields, &[json!({ "id": 1, "seen": { "a": [1] } })]);
    let mut lake = Lake::new(&warehouse(), table(1, TableDefinition::new(fields).primary_key(["id"]))).await;
    lake.append([rows.into()]).await;

    let path = lake.folder.data_file(&lake.table, &BUCKET, &lake.version().await.files[&BUCKET][0]).unwrap();
    let content = lake.folder.warehouse.read(&path).await.unwrap();
    let footer = ParquetMetaDataReader::new().parse_and_finish(&content).unwrap();
    let leaves = footer.row_group(0).columns().iter();
    let leaves = leaves.map(|leaf| (leaf.column_descr().get_basic_info().id(), leaf.column_type()));
    let expected = [
        (1_073_741_823, Physical::INT32),
        (2_147_483_646, Physical::INT64),
        (2_147_483_645, Physical::INT32),
        (0, Physical::INT32),
        (536_870_911 - 1024 - 1, Physical::BYTE_ARRAY),
        (536_870_911 + 1024 + 2, Physical::INT96),
    ];
    assert_eq!(leaves.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn statistics_bound_each_column_and_count_its_nulls() {
    let fields = [Field::new("n", DataType::Int), Field::new("id", DataType::Int).not_null()];
    let rows = [json!({ "n": 9, "id": 21 }), json!({ "id": 20 }), json!({ "n": -5, "id": 22 })];
    let stored = |values: &[i32]| {
        let columns = values.iter().map(|&value| Arc::new(Int32Array::from(vec![value])) as ArrayRef);
        encode_row(&columns.collect::<Vec<_>>(), 0).unwrap()
    };
    let statistics = |min, max, null_counts: &[i64]| Statistics {
        min: stored(min),
        max: stored(max),
        null_counts: Some(null_counts.iter().copied().map(Some).collect()),
    };
    for (key, of_key) in [(None, Statistics::default()), (Some("id"), statistics(&[20], &[22], &[0]))] {
        let mut lake =
            Lake::new(&warehouse(), table(1, TableDefinition::new(fields.clone()).primary_key(key))).await;
        lake.append([parse(&fields, &rows).into()]).await;
        let file = &lake.version().await.files[&BUCKET][0];
        assert_eq!(file.key_statistics, of_key);
        assert_eq!(file.value_statistics, statistics(&[-5, 20], &[9, 22], &[1, 0]));
    }
}

#[tokio::test]
async fn a_file_that_is_cut_short_is_named_in_an_error() {
    let (definition, rows) = every_type();
    let store = Arc::new(object_store::memory::InMemory::new());
    let reopen = || crate::Warehouse::with_store(store.clone(), "memory");
    let mut lake = Lake::new(&reopen(), table(1, definition.primary_key(["id"]))).await;
    lake.append([Changes::inserts(rows)]).await;

    let hints = [lake.folder.earliest(), lake.folder.latest()];
    for path in reopen().list(lake.folder.root()).await.unwrap().iter().filter(|path| !hints.contains(path)) {
        let content = reopen().read(path).await.unwrap();
        reopen().write(path, content.slice(..content.len() - 3)).await.unwrap();
        lake.folder.warehouse = reopen();
        let error = lake.read_all().await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Damaged && error.to_string().contains(path.as_ref()),
            "{path}: {error}"
        );
        reopen().write(path, content).await.unwrap();
    }
}

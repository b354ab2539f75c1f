//! These run with buffers so small that a round spills many times.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use lough_common::{Changes, DataType, Field, Table, TableDefinition};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Lake, table_as_defined, warehouse};
use crate::compaction::Extent;
use crate::data_file::{Shape, read_files};
use crate::hash_index;
use crate::paimon::Spread;

/// The partition, the key and a value.
type Row = [i64; 3];

fn definition() -> TableDefinition {
    TableDefinition::new(["p", "k", "n"].map(|name| Field::new(name, DataType::BigInt))).partitioned_by(["p"])
}

/// Batches of random keys in three partitions, whose values count on from `first`.
fn log(table: &Table, random: &mut StdRng, first: i64, batches: usize) -> (Vec<Changes>, Vec<Row>) {
    let row = |value| [random.random_range(0..3), random.random_range(0..400), value];
    let rows: Vec<Row> = (first..).take(100 * batches).map(row).collect();
    let batch = |rows: &[Row]| {
        let column =
            |column| Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row[column]))) as ArrayRef;
        RecordBatch::try_new(table.schema.all().arrow().clone(), (0..3).map(column).collect()).unwrap().into()
    };
    (rows.chunks(100).map(batch).collect(), rows)
}

/// Each key's rows stay in the order of the read.
async fn rows(lake: &Lake) -> Vec<Row> {
    let batch = lake.read_all().await.unwrap();
    let row = |row| [0, 1, 2].map(|column| batch.column(column).as_primitive::<Int64Type>().value(row));
    let mut rows: Vec<Row> = (0..batch.num_rows()).map(row).collect();
    rows.sort_by_key(|row| (row[0], row[1]));
    rows
}

#[tokio::test]
async fn a_long_round_over_partitions_keeps_their_order_in_few_files() {
    let mut lake = Lake::new(&warehouse(), table_as_defined(1, definition())).await;
    let (changes, mut expected) = log(&lake.table, &mut StdRng::seed_from_u64(1), 0, 60);
    lake.append(changes).await;
    expected.sort();
    assert_eq!(rows(&lake).await, expected);
    let files: usize = lake.version().await.files.values().map(Vec::len).sum();
    let stored = lake.folder.warehouse.list(lake.folder.root()).await.unwrap();
    assert_eq!(stored.iter().filter(|path| path.extension() == Some("parquet")).count(), files);
    assert!(files <= 3 * 8, "{files}");
}

#[tokio::test]
async fn a_dynamic_bucket_has_the_keys_of_its_class_and_an_index_of_just_those() {
    let definition = definition().primary_key(["p", "k"]).option("dynamic-bucket.target-row-num", 60);
    let mut lake = Lake::new(&warehouse(), table_as_defined(1, definition)).await;
    let (mut random, mut model) = (StdRng::seed_from_u64(2), BTreeMap::new());
    for (round, batches) in [1, 12, 1, 9].into_iter().enumerate() {
        let (changes, written) = log(&lake.table, &mut random, 10_000 * round as i64, batches);
        model.extend(written.into_iter().map(|row| ((row[0], row[1]), row)));
        lake.append(changes).await;
        lake.compact(Extent::Due).await;
        assert_eq!(rows(&lake).await, Vec::from_iter(model.values().copied()));

        let (version, shape) = (lake.version().await, Shape::whole(&lake.table));
        let mut key_counts = BTreeMap::<_, u32>::new();
        for (bucket, files) in version.files {
            let rows = read_files(&lake.folder, &lake.table, &bucket, files, &shape);
            let rows: Vec<_> = rows.try_collect().await.unwrap();
            let hashes: BTreeSet<_> = rows.iter().flat_map(|rows| shape.hashes(rows).unwrap()).collect();
            let spread = version.spreads[&bucket.partition];
            assert!(hashes.iter().all(|hash| spread.number_of(hash.unsigned_abs()) == bucket.number));
            let index = hash_index::read(&lake.folder, version.indexes.get(&bucket).cloned());
            assert_eq!(index.try_concat().await.unwrap(), Vec::from_iter(hashes.iter().copied()));
            *key_counts.entry(bucket.partition).or_default() += hashes.len() as u32;
        }
        for (partition, keys) in key_counts {
            assert_eq!(version.spreads[&partition], Spread::Growing(keys.div_ceil(60)));
        }
    }
}

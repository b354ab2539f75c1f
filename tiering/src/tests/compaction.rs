use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use lough_common::{Changes, DataType, Field, RowKind, Table, TableDefinition};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{BUCKET, Lake, table, warehouse};
use crate::compaction::Extent;
use crate::lsm;

fn definition() -> TableDefinition {
    let fields = [Field::new("value", DataType::BigInt), Field::new("key", DataType::String)];
    TableDefinition::new(fields).option("target-file-size", "2kb")
}

fn changes(table: &Table, rows: &[(RowKind, String, i64)]) -> Changes {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2)));
    let keys = Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1)));
    let batch = RecordBatch::try_new(table.schema.all().arrow().clone(), vec![values, keys]).unwrap();
    Changes::new(batch, rows.iter().map(|row| row.0).collect()).unwrap()
}

async fn values(lake: &Lake) -> Vec<i64> {
    lake.read(&[0]).await.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec()
}

/// A changelog of some writes to keys near each other, which it also applies to `model`.
fn random_changes(random: &mut StdRng, model: &mut BTreeMap<String, i64>) -> Vec<(RowKind, String, i64)> {
    let (start, width) = (random.random_range(0..1000), random.random_range(1..300));
    let mut log = Vec::new();
    while log.is_empty() || random.random_ratio(49, 50) {
        // Neighbours differ only past the bytes that sorting looks at first.
        let number = start + random.random_range(0..width);
        let key = format!("{:02}-shared-by-many-{number}", number / 100);
        if random.random_ratio(1, 4) {
            log.extend(model.remove(&key).map(|old| (RowKind::Delete, key, old)));
            continue;
        }
        let value = random.random();
        match model.insert(key.clone(), value) {
            Some(old) => {
                log.extend([(RowKind::UpdateBefore, key.clone(), old), (RowKind::UpdateAfter, key, value)])
            }
            None => log.push((RowKind::Insert, key, value)),
        }
    }
    log
}

#[tokio::test]
async fn a_keyed_lake_equals_its_model_and_keeps_the_rules_of_levels() {
    for seed in 0..3 {
        let mut random = StdRng::seed_from_u64(seed);
        let definition =
            definition().primary_key(["key"]).option("num-sorted-run.compaction-trigger", 2 + 2 * seed);
        let (mut lake, mut model) = (Lake::new(&warehouse(), table(1, definition)).await, BTreeMap::new());
        for _ in 0..25 {
            let batches = if random.random_ratio(1, 8) { 12 } else { 1 };
            let log: Vec<_> = (0..batches)
                .map(|_| changes(&lake.table, &random_changes(&mut random, &mut model)))
                .collect();
            lake.append(log).await;
            if random.random_ratio(2, 3) {
                lake.compact(Extent::Due).await;
            }
            let (mut found, mut expected) = (values(&lake).await, Vec::from_iter(model.values().copied()));
            [&mut found, &mut expected].into_iter().for_each(|values| values.sort_unstable());
            assert_eq!(found, expected, "seed {seed}");

            let mut files = lake.version().await.files[&BUCKET].clone();
            files.sort_by_key(|file| file.level);
            for level in
                files.chunk_by(|left, right| left.level == right.level).filter(|level| level[0].level > 0)
            {
                assert_eq!(lsm::runs(lsm::spans(&lake.table, level).unwrap()).len(), 1, "seed {seed}");
            }
        }
        lake.compact(Extent::Full).await;
        let files = &lake.version().await.files[&BUCKET];
        assert_eq!(files.iter().map(|file| file.row_count).sum::<i64>(), model.len() as i64);
        assert_eq!(lake.read(&[]).await.unwrap().num_rows(), model.len());
    }
}

#[tokio::test]
async fn large_files_that_overlap_nothing_change_level_without_being_rewritten() {
    let mut random = StdRng::seed_from_u64(1);
    let mut lake = Lake::new(&warehouse(), table(1, definition().primary_key(["key"]))).await;
    for round in 0..3 {
        let rows: Vec<_> =
            (0..20).map(|row| (RowKind::Insert, format!("{round}-{row}"), random.random())).collect();
        lake.append([changes(&lake.table, &rows)]).await;
    }
    let before = lake.version().await.files.remove(&BUCKET).unwrap();
    lake.compact(Extent::Full).await;
    let after = &lake.version().await.files[&BUCKET];
    assert!(after.iter().map(|file| (&file.name, file.level)).eq(before.iter().map(|file| (&file.name, 5))));
}

#[tokio::test]
async fn a_trickle_into_a_log_table_keeps_its_order_in_few_files_and_manifests() {
    let mut lake = Lake::new(&warehouse(), table(1, definition().option("target-file-size", "1mb"))).await;
    for value in 0..50 {
        lake.append([changes(&lake.table, &[(RowKind::Insert, String::new(), value)])]).await;
        lake.compact(Extent::Due).await;
    }
    assert_eq!(values(&lake).await, Vec::from_iter(0..50));
    let version = lake.version().await;
    assert!(version.files[&BUCKET].len() < 8 && version.manifest_count() <= 31);
}

//! Random writes, drops, rescales and rounds, against a list of the rows that should be there.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use futures::future::join_all;
use lough_client::{Changes, RowKind, Table};
use lough_tiering::{Predicate, TableRead, Test, Tiering};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{drop_partition, offline, union};
use crate::fixture::Fixture;
use crate::pairs;

const PARTITIONS: [&str; 4] = ["", " ", "a/b", "c"];
const KEYS: i64 = 120;

/// The partition, the key, and a value that rises from each write to the next.
type Row = (String, i64, i64);

struct Run {
    fixture: Fixture,
    table: Arc<Table>,
    random: StdRng,
    rows: Vec<Row>,
    next_value: i64,
}

impl Run {
    async fn write(&mut self) {
        let (mut rows, mut kinds) = (Vec::new(), Vec::new());
        let key_has_partition = self.table.schema.primary_key().len() == 2;
        for _ in 0..self.random.random_range(1..60) {
            let partition = PARTITIONS[self.random.random_range(0..PARTITIONS.len())].to_owned();
            let row = (partition, self.random.random_range(0..KEYS), self.next_value);
            self.next_value += 1;
            if self.table.is_keyed() {
                self.rows.retain(|old| old.1 != row.1 || key_has_partition && old.0 != row.0);
            }
            let deletes = self.table.is_keyed() && self.random.random_ratio(1, 4);
            self.rows.extend((!deletes).then(|| row.clone()));
            kinds.push(if deletes { RowKind::Delete } else { RowKind::Insert });
            rows.push(row);
        }
        let columns: [(_, ArrayRef); 3] = [
            ("p", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.0)))),
            ("k", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.1)))),
            ("n", Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2)))),
        ];
        let changes = Changes::new(RecordBatch::try_from_iter(columns).unwrap(), kinds).unwrap();
        pairs::write(&self.fixture.client, &self.table, changes).await.unwrap();
    }

    async fn step(&mut self) {
        let Self { fixture, table, random, .. } = self;
        match random.random_range(0..14) {
            0 if !table.partition_key.is_empty() => {
                let partition = PARTITIONS[random.random_range(0..PARTITIONS.len())];
                drop_partition(fixture, table, Some(partition)).await;
                self.rows.retain(|row| row.0 != partition);
            }
            1 | 2 if table.bucket_count < 6 => {
                let count = [table.bucket_count + 1, table.bucket_count * 2][random.random_range(0..2)];
                *table = fixture.client.rescale(&table.name, count).await.unwrap();
            }
            3 | 4 => {
                // Workers that share no turns, so that only the commit protocol keeps them apart.
                let worker = || Tiering::new(fixture.client.clone(), fixture.site.warehouse.clone());
                let workers: Vec<_> = (0..random.random_range(1..3)).map(|_| worker()).collect();
                let (rounds, compaction) = tokio::join!(
                    join_all(workers.iter().map(|worker| worker.tier(&table.name))),
                    fixture.tiering.compact(&table.name)
                );
                rounds.into_iter().chain([compaction]).for_each(|result| _ = result.unwrap());
                let table = &self.table.name;
                let keep_one = [("snapshot.num-retained.max".into(), "1".into())].into();
                self.fixture.tiering.expire_snapshots(table, &keep_one, None).await.unwrap();
                assert_eq!(
                    self.fixture.tiering.remove_orphans(table, Some(i64::MAX), false).await.unwrap(),
                    0
                );
                self.check(&offline(&self.fixture, &self.table).await, |_| true).await;
            }
            5 | 6 => _ = fixture.tiering.tier(&table.name).await.unwrap(),
            _ => self.write().await,
        }
        let read = union(&self.fixture, &self.table).await;
        self.check(&read, |_| true).await;
        let least = self.random.random_range(0..=self.next_value);
        let recent = Test::Compares(Arc::new(Int64Array::from(vec![least])), &[Ordering::Greater]);
        let sifted = read.clone().retain_rows(Predicate::test(2, recent).unwrap()).unwrap();
        assert!(self.check(&sifted, |row| row.2 > least).await.iter().all(|row| self.rows.contains(row)));
        self.check_pruned(read).await;
    }

    /// A pruned read has all the rows that were asked for, and no row that is not in the table.
    async fn check_pruned(&mut self, mut read: TableRead) {
        let (key, partition) =
            (self.random.random_range(0..KEYS), PARTITIONS[self.random.random_range(0..4)]);
        if !self.table.bucket_key.is_empty() {
            let keys: ArrayRef = Arc::new(Int64Array::from(vec![key]));
            read = read.retain_bucket_keys(&RecordBatch::try_from_iter([("k", keys)]).unwrap()).unwrap();
        }
        let keep = move |rows: &RecordBatch| {
            Ok(rows["p"].as_string::<i32>().iter().map(|value| Some(value == Some(partition))).collect())
        };
        let read = read.retain_partitions(Arc::new(keep)).unwrap();
        let found = self.check(&read, |row| row.0 == partition && row.1 == key).await;
        assert!(found.iter().all(|row| self.rows.contains(row)));
        assert!(self.table.partition_key.is_empty() || found.iter().all(|row| row.0 == partition));
    }

    /// Compares the wanted rows, and where they are hashed also each key's order. Gives all that it read.
    async fn check(&self, read: &TableRead, wanted: impl Fn(&Row) -> bool) -> Vec<Row> {
        let mut found = Vec::new();
        for rows in read.read(&[0, 1, 2]).try_collect::<Vec<_>>().await.unwrap() {
            let number = |column: &str, row| rows[column].as_primitive::<Int64Type>().value(row);
            let partitions = rows["p"].as_string::<i32>().iter().flatten().enumerate();
            found.extend(
                partitions.map(|(row, value)| (value.to_owned(), number("k", row), number("n", row))),
            );
        }
        let ordered = |rows: &[Row]| {
            let mut rows: Vec<_> = rows.iter().filter(|row| wanted(row)).cloned().collect();
            if self.table.bucket_key.is_empty() {
                rows.sort();
            }
            rows.sort_by_key(|row| (row.0.clone(), row.1));
            rows
        };
        assert_eq!(ordered(&found), ordered(&self.rows), "{read:?}");
        found
    }
}

async fn run(seed: u64, key: &str, rest: &str) {
    let fixture = Fixture::start().await;
    let table = fixture.create("t", &format!("(p STRING, k BIGINT, n BIGINT {key}) {rest}")).await;
    let mut run =
        Run { fixture, table, random: StdRng::seed_from_u64(seed), rows: Vec::new(), next_value: 0 };
    for _ in 0..30 {
        run.step().await;
    }
}

const KEY: &str = ", PRIMARY KEY (k) NOT ENFORCED";
const KEY_AND_PARTITION: &str = ", PRIMARY KEY (k, p) NOT ENFORCED";
const DYNAMIC: &str = "WITH ('dynamic-bucket.target-row-num' = '12', 'dynamic-bucket.max-buckets' = '7')";

#[tokio::test(flavor = "multi_thread")]
async fn fixed_buckets() {
    run(1, KEY, "WITH ('bucket' = '1', 'changelog-producer' = 'input')").await;
    run(2, KEY_AND_PARTITION, "PARTITIONED BY (p) WITH ('bucket' = '2')").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dynamic_buckets() {
    run(3, KEY, DYNAMIC).await;
    run(4, KEY_AND_PARTITION, &format!("PARTITIONED BY (p) {DYNAMIC}")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_that_move_between_partitions() {
    run(5, KEY, &format!("PARTITIONED BY (p) {DYNAMIC}")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn deletion_vectors() {
    let marking = "'deletion-vectors.enabled' = 'true', 'file-index.bloom-filter.columns' = 'n'";
    for seed in 9..13 {
        run(seed, KEY, &format!("WITH ({marking}, 'bucket' = '1', 'target-file-size' = '2kb')")).await;
        run(
            seed,
            KEY_AND_PARTITION,
            &format!("PARTITIONED BY (p) {}", DYNAMIC.replace("(", &format!("({marking}, "))),
        )
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn log_tables() {
    run(6, "", "WITH ('bucket' = '2', 'bucket-key' = 'k')").await;
    run(7, "", "PARTITIONED BY (p) WITH ('bucket' = '1', 'bucket-key' = 'k')").await;
    run(8, "", "PARTITIONED BY (p)").await;
}

//! Every merge engine, on a table that is altered, rescaled and loses partitions while it is in use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType as Arrow, Int64Type};
use futures::TryStreamExt;
use lough_client::{
    Alteration, Changes, Client, Consumer, DataType, Field, Place, Producer, RowKind, Seek, Table,
};
use lough_tiering::{TableRead, Tiering};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::machine::Machine;
use super::reference::{A, B, B_TIME, Engine, K, Key, P, Reference, Row, key};

const PARTITIONS: i64 = 3;
const KEYS: i64 = 12;
const STEPS: usize = 45;

type Rows = BTreeMap<Key, Row>;

struct World {
    machine: Machine,
    random: SmallRng,
    client: Client,
    tiering: Tiering,
    engine: Engine,
    table: Arc<Table>,
    /// A producer that knows only the table's first version.
    veteran: (Producer, Arc<Table>),
    reference: Reference,
    /// A consumer that lives through everything, and the rows that its changes add up to.
    follower: (Consumer, Rows),
    names_used: usize,
}

impl World {
    async fn new(seed: u64) -> Self {
        let (mut random, engine) =
            (SmallRng::seed_from_u64(seed), Engine::ALL[seed as usize % Engine::ALL.len()]);
        let (machine, client) = Machine::start(&mut random).await;
        let partitioned = if random.random_bool(0.7) { "PARTITIONED BY (p)" } else { "" };
        let buckets = match random.random_range(0..4) {
            0 => "'dynamic-bucket.target-row-num' = '3', 'dynamic-bucket.max-buckets' = '3'".into(),
            count => format!("'bucket' = '{count}'"),
        };
        let definition = format!(
            "(p INT, k INT, a INT, a_time INT, b INT, b_time INT, c SMALLINT, PRIMARY KEY (p, k) NOT ENFORCED) {partitioned}
             WITH ({}, {buckets}, 'segment.bytes' = '2kb', 'retention.bytes' = '1kb', 'num-sorted-run.compaction-trigger' = '3')",
            engine.options()
        );
        println!("{definition}");
        let table = machine.fixture.create("t", &definition).await;
        Self {
            tiering: Tiering::new(client.clone(), machine.fixture.site.warehouse.clone()),
            veteran: (client.producer(&table), table.clone()),
            follower: (client.consumer(&table).follow_schema(true).open().await.unwrap(), Rows::new()),
            reference: Reference::new(engine),
            names_used: 0,
            machine,
            random,
            client,
            engine,
            table,
        }
    }

    async fn step(&mut self) {
        match self.random.random_range(0..26) {
            0..6 => self.produce(None).await,
            6 => {
                let bucket_count =
                    self.table.bucket_count + self.random.random_range(1..=self.table.bucket_count.min(4));
                self.produce(Some(bucket_count)).await;
            }
            7..10 => self.transact().await,
            10 => self.overflow().await,
            11..14 => self.alter().await,
            14 => self.drop_partition().await,
            15..19 => _ = self.machine.risk(self.tiering.tier(&self.table.name)).await,
            19 => _ = self.machine.risk(self.tiering.compact(&self.table.name)).await,
            _ => self.machine.disturb().await,
        }
        self.table = self.client.refresh(&self.table).await.unwrap();
        self.reference.keep_columns(&ids(&self.table));
    }

    /// Random rows with values in these columns.
    fn rows(&mut self, columns: &[u32], retractions: bool) -> Vec<(RowKind, Row)> {
        let random = &mut self.random;
        let mut rows: Vec<(RowKind, Row)> = Vec::new();
        for _ in 0..random.random_range(1..15) {
            let mut row = Row::new();
            for &column in columns.iter().filter(|&&column| column > K) {
                row.extend(random.random_bool(0.7).then(|| (column, random.random_range(-20..20))));
            }
            let (p, k) = match rows.last() {
                Some((RowKind::UpdateBefore, last)) if random.random() => key(last),
                _ => (random.random_range(0..PARTITIONS), random.random_range(0..KEYS)),
            };
            row.extend([(P, p), (K, k)]);
            let kinds: &[usize] = if retractions { &[0, 0, 0, 2, 2, 3, 1] } else { &[0] };
            rows.push((RowKind::ALL[*kinds.choose(random).unwrap()], row));
        }
        rows
    }

    /// Several writes are under way at once, perhaps beside a rescale, and the producer sees them through.
    async fn produce(&mut self, rescale_to: Option<u32>) {
        let (mut fresh, is_veteran) = (self.client.producer(&self.table), self.random.random());
        let version = if is_veteran { self.veteran.1.clone() } else { self.table.clone() };
        let mut writes = Vec::new();
        for _ in 0..self.random.random_range(1..5) {
            let rows = self.rows(&ids(&version), true);
            for (kind, row) in &rows {
                self.reference.write(*kind, &only(row, &ids(&self.table)));
            }
            writes.push(changes(&version, &ids(&version), &rows));
        }
        let producer = if is_veteran { &mut self.veteran.0 } else { &mut fresh };
        let write_all = async {
            for changes in writes {
                producer.write(changes).await?;
                tokio::task::yield_now().await;
            }
            producer.flush().await
        };
        let rescale = async {
            // It may be cut short, and then has happened or not.
            _ = self.client.rescale(&self.table.name, rescale_to?).await;
            Some(())
        };
        self.machine.risk(async { tokio::join!(write_all, rescale).0 }).await.expect("a producer gave up");
    }

    async fn transact(&mut self) {
        let (all, mut after) = (ids(&self.table), self.reference.clone());
        let (whole, set, partial) = (self.rows(&all, true), self.rows(&all, true), self.rows(&[A], false));
        let (sets, names_some) = (
            self.random.random_bool(0.3),
            matches!(self.engine, Engine::Last | Engine::Partial | Engine::Sums),
        );
        whole.iter().for_each(|(kind, row)| after.write(*kind, row));
        set.iter().filter(|_| sets).for_each(|(kind, row)| after.overwrite(*kind, row));
        partial.iter().filter(|_| names_some).for_each(|(_, row)| after.write_a(row));
        let (client, table) = (&self.client, &self.table);
        let transaction = async {
            let mut transaction = client.begin(table).await?;
            transaction.write(changes(table, &all, &whole)).await?;
            if sets {
                transaction.overwrite(changes(table, &all, &set)).await?;
            }
            if names_some {
                transaction.write_columns(changes(table, &[K, A, P], &partial)).await?;
            }
            transaction.commit().await
        };
        let before = client.offsets(table, Seek::Latest).await.unwrap();
        // An unanswered commit has happened whole or not at all, and the checks go on from whichever.
        let finished = self.machine.risk(transaction).await.is_some();
        if finished || client.offsets(table, Seek::Latest).await.unwrap() != before {
            self.reference = after;
        }
    }

    /// A transaction whose last row overflows a sum changes nothing.
    async fn overflow(&mut self) {
        let is_narrow =
            self.table.schema.fields().iter().any(|it| it.id.0 == B && it.data_type == DataType::Int);
        if self.engine == Engine::Sums && is_narrow {
            let (all, huge) =
                (ids(&self.table), Row::from([(P, 0), (K, 0), (B, i32::MAX.into()), (B_TIME, 1)]));
            let rows = [self.rows(&all, true), vec![(RowKind::Insert, huge); 2]].concat();
            let mut transaction = self.client.begin(&self.table).await.unwrap();
            transaction.write(changes(&self.table, &all, &rows)).await.unwrap();
            assert!(transaction.commit().await.unwrap_err().to_string().contains("overflows INT"));
        }
    }

    async fn alter(&mut self) {
        self.names_used += 1;
        let fields = self.table.schema.fields();
        let (field, name) =
            (fields.choose(&mut self.random).unwrap().clone(), format!("c{}", self.names_used));
        let place = [Place::First, Place::Last, Place::After(field.name.clone())]
            .choose(&mut self.random)
            .unwrap()
            .clone();
        let alteration = match (self.random.random_range(0..5), field.id.0) {
            (0, 6..) => Alteration::DropColumn(field.name),
            (1, 1..) => Alteration::RenameColumn { from: field.name, to: name },
            (2, 2..) => {
                let wide = DataType::Decimal { precision: 25, scale: 2 };
                let data_type = if field.data_type.widens_to(&DataType::BigInt) && self.random.random() {
                    DataType::BigInt
                } else {
                    wide
                };
                Alteration::SetType { column: field.name, data_type }
            }
            (3, _) => Alteration::MoveColumn { column: field.name, place },
            _ => Alteration::AddColumn { field: Field::new(name, DataType::SmallInt), place },
        };
        self.machine.risk(self.client.alter_table(&self.table.name, vec![alteration])).await;
    }

    async fn drop_partition(&mut self) {
        if !self.table.partition_key.is_empty() {
            let partition = self.random.random_range(0..PARTITIONS);
            let values = changes(&self.table, &[P], &[(RowKind::Insert, Row::from([(P, partition)]))]);
            while self.machine.risk(self.client.drop_partitions(&self.table, values.rows())).await.is_none() {
            }
            self.reference.drop_partition(partition);
            self.follower.1.retain(|key, _| key.0 != partition);
        }
    }

    async fn check(&mut self) {
        let (client, table, all) = (&self.client, &self.table, ids(&self.table));
        let expected: Rows = self.reference.rows().map(|row| (key(row), row.clone())).collect();
        let keys =
            (0..PARTITIONS * KEYS).map(|n| (RowKind::Insert, Row::from([(P, n / KEYS), (K, n % KEYS)])));
        let keys: Vec<_> = keys.collect();
        let found = client.lookup(table, changes(table, &[P, K], &keys).rows()).await.unwrap();
        assert_eq!(by_key(&all, &[found.rows]), expected, "lookup");
        let found: Vec<_> =
            client.lookup_prefix(table, changes(table, &[P], &keys).rows()).try_collect().await.unwrap();
        assert_eq!(by_key(&all, &found), expected, "lookup by prefix");
        let read = TableRead::union(client, &self.machine.fixture.site.warehouse, table).await.unwrap();
        assert_eq!(read_all(table, read).await, expected, "union read");

        let (consumer, replayed) = &mut self.follower;
        replayed.values_mut().for_each(|row| *row = only(row, &all));
        let ends = client.offsets(table, Seek::Latest).await.unwrap();
        while consumer.offsets() != Some(&ends) {
            let next = tokio::time::timeout(Duration::from_millis(20), consumer.next()).await;
            let Ok(records) = next.map(|records| records.unwrap().unwrap()) else { continue };
            for (index, row) in rows_of(&all, records.changes.rows()).enumerate() {
                match records.changes.kind(index).is_retraction() {
                    true => assert_eq!(replayed.remove(&key(&row)), Some(row), "a before image"),
                    false => assert_eq!(replayed.insert(key(&row), row), None, "an after image alone"),
                }
            }
        }
        assert_eq!(*replayed, expected, "changelog replay");
    }
}

fn ids(table: &Table) -> Vec<u32> {
    table.schema.fields().iter().map(|field| field.id.0).collect()
}

fn only(row: &Row, columns: &[u32]) -> Row {
    row.iter()
        .filter(|(column, _)| columns.contains(column))
        .map(|(column, value)| (*column, *value))
        .collect()
}

fn changes(table: &Table, columns: &[u32], rows: &[(RowKind, Row)]) -> Changes {
    let column = |id: &u32| {
        let field = table.schema.fields().iter().find(|field| field.id.0 == *id).unwrap();
        (
            &field.name,
            Arc::new(Int64Array::from_iter(rows.iter().map(|(_, row)| row.get(id).copied()))) as ArrayRef,
        )
    };
    let kinds = rows.iter().map(|(kind, _)| *kind).collect();
    Changes::new(RecordBatch::try_from_iter(columns.iter().map(column)).unwrap(), kinds).unwrap()
}

fn rows_of(ids: &[u32], batch: &RecordBatch) -> impl Iterator<Item = Row> {
    let columns: Vec<_> = batch.columns().iter().map(|column| cast(column, &Arrow::Int64).unwrap()).collect();
    assert_eq!(columns.len(), ids.len());
    (0..batch.num_rows()).map(move |row| {
        let present = ids.iter().zip(&columns).filter(|(_, column)| column.is_valid(row));
        present.map(|(id, column)| (*id, column.as_primitive::<Int64Type>().value(row))).collect()
    })
}

fn by_key(ids: &[u32], batches: &[RecordBatch]) -> Rows {
    let rows: Rows =
        batches.iter().flat_map(|batch| rows_of(ids, batch)).map(|row| (key(&row), row)).collect();
    assert_eq!(rows.len(), batches.iter().map(RecordBatch::num_rows).sum::<usize>(), "a key came twice");
    rows
}

async fn read_all(table: &Table, read: TableRead) -> Rows {
    let batches: Vec<_> = read.read(&Vec::from_iter(0..ids(table).len())).try_collect().await.unwrap();
    by_key(&ids(table), &batches)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_engine_matches_its_model_through_changes_to_the_table_and_power_cuts() {
    for seed in super::seeds(0..Engine::ALL.len() as u64) {
        let mut world = World::new(seed).await;
        // This also takes the follower past its snapshot, which a restart would cut short.
        world.check().await;
        for _ in 0..STEPS {
            world.step().await;
            world.check().await;
        }
        world.tiering.tier(&world.table.name).await.unwrap();
        let fixture = &world.machine.fixture;
        fixture.node.shutdown().await.unwrap();
        let lake = TableRead::offline(&fixture.site.warehouse, &world.table.name).await.unwrap();
        assert_eq!(read_all(&world.table, lake).await, world.follower.1, "the lake");
    }
}

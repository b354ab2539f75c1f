//! A log table and a table whose last row wins, each of two columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use lough_client::{Changes, Client, Consumer, Producer, RowKind, Seek, Start, Table};
use lough_tiering::{TableRead, Tiering};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::machine::Machine;
use crate::pairs::{self, KEYED, LOG, Pair, sorted};

const KEYS: i64 = 120;
const STEPS: usize = 50;

type Rows = BTreeMap<i64, String>;

struct World {
    machine: Machine,
    random: SmallRng,
    client: Client,
    tiering: Tiering,
    keyed: Arc<Table>,
    log: Arc<Table>,
    producers: [Producer; 2],
    /// What the tables must hold.
    rows: Rows,
    appended: Vec<Pair>,
    /// What the keyed table's lake may hold: it is unknown whether a tiering that failed committed.
    lakes: Vec<Rows>,
    /// A consumer that lives through everything, and the rows that its changes add up to.
    follower: (Consumer, Rows),
    writes: usize,
}

impl World {
    async fn new(seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(seed);
        let (machine, client) = Machine::start(&mut random).await;
        let fixture = &machine.fixture;
        let common = format!(
            "'bucket' = '{}', 'segment.bytes' = '2kb', 'retention.bytes' = '1kb'",
            random.random_range(1..6)
        );
        let keyed = fixture
            .create("keyed", &format!("{KEYED} WITH ({common}, 'num-sorted-run.compaction-trigger' = '3')"))
            .await;
        let by_key = if random.random() { ", 'bucket-key' = 'k'" } else { "" };
        let log = fixture.create("log", &format!("{LOG} WITH ({common}{by_key})")).await;

        Self {
            tiering: Tiering::new(client.clone(), fixture.site.warehouse.clone()),
            producers: [client.producer(&keyed), client.producer(&log)],
            follower: (client.consumer(&keyed).open().await.unwrap(), Rows::new()),
            machine,
            rows: Rows::new(),
            appended: Vec::new(),
            lakes: vec![Rows::new()],
            writes: 0,
            random,
            client,
            keyed,
            log,
        }
    }

    /// Changes whose values no other write has, and the rows that they lead to.
    fn changes(&mut self, from: &Rows) -> (Changes, Rows) {
        self.writes += 1;
        let (mut rows, mut kinds, mut written) = (from.clone(), Vec::new(), Vec::new());
        for row in 0..self.random.random_range(1..40) {
            let (key, value) =
                (self.random.random_range(0..KEYS), format!("write {} row {row}", self.writes));
            let kind = RowKind::ALL[[0, 0, 0, 2, 2, 3, 3, 1][self.random.random_range(0..8)]];
            _ = if kind.is_retraction() { rows.remove(&key) } else { rows.insert(key, value.clone()) };
            kinds.push(kind);
            written.push((key, value));
        }
        (Changes::new(pairs::batch(&written), kinds).unwrap(), rows)
    }

    async fn step(&mut self) {
        match self.random.random_range(0..20) {
            0..7 => self.produce().await,
            7..10 => self.transact().await,
            10..14 => {
                let tiered = self.machine.risk(self.tiering.tier(&self.keyed.name)).await;
                self.lakes.retain(|_| tiered.is_none());
                self.lakes.push(self.rows.clone());
                self.machine.risk(self.tiering.tier(&self.log.name)).await;
            }
            14 => {
                self.machine.risk(self.tiering.compact(&self.keyed.name)).await;
                self.machine.risk(self.tiering.compact(&self.log.name)).await;
            }
            _ => self.machine.disturb().await,
        }
    }

    /// Several writes are under way at once, and the producers see them through any restart.
    async fn produce(&mut self) {
        let mut writes = Vec::new();
        for _ in 0..self.random.random_range(1..5) {
            let (changes, rows) = self.changes(&self.rows.clone());
            self.rows = rows;
            self.appended.extend(pairs::of(changes.rows()));
            writes.push(changes);
        }
        let [keyed, log] = &mut self.producers;
        let write_all = async {
            for changes in writes {
                log.write(changes.rows().clone()).await?;
                keyed.write(changes).await?;
                tokio::task::yield_now().await;
            }
            tokio::try_join!(keyed.flush(), log.flush())
        };
        self.machine.risk(write_all).await.expect("a producer gave up");
    }

    async fn transact(&mut self) {
        let (first, between) = self.changes(&self.rows.clone());
        let (second, after) = self.changes(&between);
        let (commits, exclusive) = (self.random.random_bool(0.8), self.random.random());
        let transaction = async {
            let mut transaction = if exclusive {
                self.client.begin_exclusive(&self.keyed).await?
            } else {
                self.client.begin(&self.keyed).await?
            };
            transaction.write(first).await?;
            transaction.write(second).await?;
            if commits { transaction.commit().await } else { Ok(()) }
        };
        let finished = self.machine.risk(transaction).await.is_some();
        // An unanswered commit has happened whole or not at all, and the checks go on from whichever.
        if commits && (finished || self.machine.fixture.union(&self.keyed).await == listed(&after)) {
            self.rows = after;
        }
    }

    async fn check(&mut self) {
        let (fixture, expected) = (&self.machine.fixture, listed(&self.rows));
        let keys = pairs::batch(&pairs::pairs(0..KEYS, "")).project(&[0]).unwrap();
        assert_eq!(
            pairs::of(&self.client.lookup(&self.keyed, &keys).await.unwrap().rows),
            expected,
            "lookup"
        );
        assert_eq!(fixture.union(&self.keyed).await, expected, "union read");
        assert_eq!(
            fixture.union(&self.log).await,
            sorted(self.appended.clone()),
            "union read of the log table"
        );
        for (table, expected) in [(&self.keyed, expected), (&self.log, sorted(self.appended.clone()))] {
            assert_eq!(
                sorted(pairs::consume(&self.client, table, Start::Snapshot).await.unwrap()),
                expected,
                "snapshot"
            );
        }
        let lake = pairs::read(TableRead::lake(&self.client, &fixture.site.warehouse, &self.keyed).await)
            .await
            .unwrap();
        assert!(self.lakes.iter().any(|rows| listed(rows) == lake), "the lake holds {lake:?}");

        let (consumer, replayed) = &mut self.follower;
        let ends = self.client.offsets(&self.keyed, Seek::Latest).await.unwrap();
        while consumer.offsets() != Some(&ends) {
            let next = tokio::time::timeout(std::time::Duration::from_millis(20), consumer.next()).await;
            let Ok(records) = next.map(|records| records.unwrap().unwrap()) else { continue };
            for (row, (key, value)) in pairs::of(records.changes.rows()).into_iter().enumerate() {
                match records.changes.kind(row).is_retraction() {
                    true => assert_eq!(replayed.remove(&key), Some(value), "a before image"),
                    false => assert_eq!(
                        replayed.insert(key, value),
                        None,
                        "an after image without its before image"
                    ),
                }
            }
        }
        assert_eq!(*replayed, self.rows, "changelog replay");
    }
}

fn listed(rows: &Rows) -> Vec<Pair> {
    rows.clone().into_iter().collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_view_of_a_table_matches_the_model_through_power_cuts() {
    for seed in super::seeds(0..6) {
        let mut world = World::new(seed).await;
        // This also takes the follower past its snapshot, which a restart would cut short.
        world.check().await;
        for _ in 0..STEPS {
            world.step().await;
            world.check().await;
        }
        world.tiering.tier(&world.keyed.name).await.unwrap();
        world.tiering.tier(&world.log.name).await.unwrap();
        let fixture = &world.machine.fixture;
        fixture.node.shutdown().await.unwrap();
        assert_eq!(fixture.lake(&world.keyed).await, listed(&world.rows));
        assert_eq!(fixture.lake(&world.log).await, sorted(world.appended));
    }
}

//! Kafka's producers on a node that loses power: they retry as real ones do, and each committed record has to be in
//! a topic, a compacted topic and a table of sums exactly once.

use std::collections::BTreeMap;
use std::time::Duration;

use lough_client::{Result, TableDefinition};
use lough_common::kafka::{self, Head, KafkaBatch};
use lough_common::{BucketId, Error};
use lough_files::MessageReader;
use lough_log_server::broker::{Bookmark, Broker, Enlistment, Identity, Sending};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::machine::Machine;
use crate::kafka::wire::batch_with;

const TOPICS: [&str; 3] = ["plain", "compacted", "db.sums"];
const PARTITIONS: u32 = 2;

struct Producer {
    transactional_id: Option<&'static str>,
    identity: Identity,
    sequences: BTreeMap<(&'static str, u32), i32>,
    /// Each record's topic, key and number, until its transaction ends.
    pending: Vec<(&'static str, u32, u32)>,
}

/// Repeats an operation until it has succeeded on whichever node is running.
async fn insist<T>(machine: &mut Machine, operation: impl AsyncFn(Broker) -> Result<T>) -> T {
    loop {
        let node = machine.fixture.node.clone();
        let attempt = async {
            tokio::select! {
                result = operation(node.broker()) => result,
                cause = node.stopped() => Err(cause),
            }
        };
        if let Some(done) = machine.risk(attempt).await {
            return done;
        }
    }
}

async fn send(
    broker: Broker,
    name: &str,
    partition: u32,
    records: KafkaBatch,
    id: Option<&str>,
) -> Result<()> {
    let topic = broker.topic(name).ok_or_else(|| Error::not_found(name))?;
    let table = topic.table();
    let mut reader = MessageReader::new(&table);
    let rows = if table.is_topic() {
        None
    } else {
        records.unpack(1 << 20)?.each(|record| reader.push(record.key, record.value))?;
        Some((table.clone(), reader.finish()?))
    };
    let (partition, transaction) = (BucketId(partition), id.map(|id| Enlistment { id, widens: true }));
    topic
        .send(Sending { partition, records, rows, transaction, patience: Duration::from_secs(60) })
        .await?
        .await
        .map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_committed_record_is_there_once_through_power_cuts() {
    for seed in super::seeds(0..6) {
        run(seed).await;
    }
}

async fn run(seed: u64) {
    let mut random = SmallRng::seed_from_u64(seed);
    let (mut machine, client) = Machine::start(&mut random).await;
    let topic =
        TableDefinition::new(kafka::fields()).option("bucket", PARTITIONS).option("segment.bytes", 1024);
    client
        .create_table(&"kafka.plain".parse().unwrap(), topic.clone().option("table.datalake.enabled", true))
        .await
        .unwrap();
    let compacted = topic.option("cleanup.policy", "compact").option("min.cleanable.dirty.ratio", 0);
    client.create_table(&"kafka.compacted".parse().unwrap(), compacted).await.unwrap();
    let sums = "WITH ('merge-engine' = 'aggregation', 'fields.n.aggregate-function' = 'sum')";
    let sums = machine
        .fixture
        .create("sums", &format!("(id INT, n BIGINT, PRIMARY KEY (id) NOT ENFORCED) {sums}"))
        .await;

    let mut producers = Vec::new();
    for transactional_id in [None, Some("first"), Some("second")] {
        let identity = match transactional_id {
            Some(id) => {
                insist(&mut machine, async |broker| broker.start_producer(id, None, i32::MAX).await).await
            }
            None => Identity::draw(),
        };
        producers.push(Producer {
            transactional_id,
            identity,
            sequences: BTreeMap::new(),
            pending: Vec::new(),
        });
    }
    let (mut committed, mut number, mut bookmark) = (Vec::new(), 0, None);
    for step in 0..150 {
        let (is_last, chosen) = (step >= 147, random.random_range(0..3));
        let producer = &mut producers[if is_last { step - 147 } else { chosen }];
        let (identity, id) = (producer.identity, producer.transactional_id);
        match (random.random_range(0..10), id) {
            (roll, Some(id)) if is_last || roll < 2 => {
                let commit = !producer.pending.is_empty() && random.random();
                let place = Bookmark { offset: step as i64, leader_epoch: -1, metadata: Default::default() };
                let (into, places) =
                    (Enlistment { id, widens: true }, vec![((sums.id, BucketId(0)), place.clone())]);
                insist(&mut machine, async |broker| {
                    broker.commit_in(into, identity, "group", places.clone()).await
                })
                .await;
                producer.identity =
                    insist(&mut machine, async |it| it.end_transaction(id, identity, commit, true).await)
                        .await;
                committed.extend(producer.pending.drain(..).filter(|_| commit));
                bookmark = commit.then_some(place).or(bookmark);
                producer.sequences.clear();
            }
            (2, _) => machine.disturb().await,
            (3, _) => _ = machine.risk(machine.fixture.node.clone().compact_topics()).await,
            (4, None) => _ = machine.risk(client.sql("CALL sys.tier('kafka.plain')")).await,
            _ => {
                let (name, partition) =
                    (TOPICS[random.random_range(0..3)], random.random_range(0..PARTITIONS));
                let written = Vec::from_iter((0..random.random_range(1..8)).map(|_| {
                    number += 1;
                    (name, random.random_range(0..5) * PARTITIONS + partition, number)
                }));
                let records = Vec::from_iter(
                    written.iter().map(|(_, key, n)| format!(r#"{key}={{"n":{n}}}{:60}"#, "")),
                );
                let sequence = producer.sequences.entry((name, partition)).or_default();
                let (producer_id, first_sequence, is_transactional) =
                    (identity.producer.0 as i64, *sequence, id.is_some());
                let head = Head {
                    producer: producer_id,
                    epoch: identity.epoch,
                    first_sequence,
                    is_transactional,
                    ..Head::plain(1, 0)
                };
                let batch = batch_with(head, &Vec::from_iter(records.iter().map(String::as_str)));
                *sequence += written.len() as i32;
                for _ in 0..random.random_range(1..3) {
                    insist(&mut machine, async |broker| {
                        send(broker, name, partition, batch.clone(), id).await
                    })
                    .await;
                }
                if id.is_some() { &mut producer.pending } else { &mut committed }.extend(written);
            }
        }
    }

    let expected = |topic: &str, fold: fn(u32, u32) -> u32| {
        let mut folded = BTreeMap::new();
        for &(_, key, n) in committed.iter().filter(|(name, ..)| *name == topic) {
            folded.entry(key).and_modify(|all| *all = fold(*all, n)).or_insert(n);
        }
        Vec::from_iter(folded.iter().map(|(key, all)| format!("{key},{all}")))
    };
    let of_topic = |function: &str, topic: &str| {
        let (key, n) = ("CAST(CAST(key AS STRING) AS INT)", "CAST(json_value(value, '$.n') AS INT)");
        format!("SELECT {key}, {function}({n}) FROM kafka.{topic} GROUP BY 1 ORDER BY 1")
    };
    let fixture = &machine.fixture;
    assert_eq!(fixture.sql(&of_topic("sum", "plain")).await, expected("plain", |a, b| a + b));
    assert_eq!(fixture.sql(&of_topic("max", "compacted")).await, expected("compacted", u32::max));
    assert_eq!(fixture.sql("SELECT * FROM db.sums ORDER BY id").await, expected("db.sums", |a, b| a + b));
    let stored = fixture
        .node
        .broker()
        .with_groups(|all| (all["group"].bookmarks.values().next().cloned(), all["group"].unsettled()));
    assert_eq!(stored, (bookmark, Default::default()));
}

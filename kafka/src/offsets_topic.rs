//! The topic `__consumer_offsets`, from which lag monitors follow commits.
//!
//! Offsets are the catalog's, and this is a copy in Kafka's format, up to a second behind. It is written once the
//! topic is there, which is from when a client first asks for a group's coordinator.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BufMut;
use lough_common::clock::now_ms;
use lough_common::kafka::{BatchBuilder, Head, Record};
use lough_common::{BucketId, Result, TableName, kafka};
use lough_log_server::broker::{Bookmark, Broker, Sending, Topic};

use crate::groups::Membership;
use crate::server::Front;

pub(crate) const NAME: &str = "__consumer_offsets";
const TICK: Duration = Duration::from_secs(1);
const BATCH_BYTES: usize = 512 << 10;

/// A group's offsets, by topic and partition.
type Offsets = BTreeMap<(String, u32), Bookmark>;

pub(crate) async fn ensure(front: &Front) {
    if front.broker.topic(NAME).is_none() {
        let definition =
            crate::api::definition(1).option("cleanup.policy", "compact").option("segment.bytes", 16 << 20);
        // Another client may have been quicker.
        _ = front.admin.create_table(&TableName::new(kafka::DATABASE, NAME), definition).await;
    }
}

pub(crate) async fn keep_copying(broker: &Broker) {
    let (mut copied, mut version) = (BTreeMap::new(), None);
    loop {
        tokio::time::sleep(TICK).await;
        let current = Some(broker.groups_version());
        if let Some(topic) = broker.topic(NAME).filter(|_| version != current) {
            match copy(broker, &topic, &mut copied).await {
                Ok(()) => version = current,
                Err(error) => tracing::warn!("cannot write to {NAME}: {error}"),
            }
        }
    }
}

/// Writes what differs from `copied`, and brings that up to date.
async fn copy(broker: &Broker, topic: &Topic, copied: &mut BTreeMap<String, (u64, Offsets)>) -> Result<()> {
    let changed: Vec<_> = broker.with_groups(|all| {
        let is_known = |name: &String, version| copied.get(name).is_some_and(|(known, _)| *known == version);
        let changed =
            all.iter().filter(|(name, group)| !is_known(name, group.version)).map(|(name, group)| {
                let bookmarks =
                    if Membership::is_of_shares(group) { BTreeMap::new() } else { group.bookmarks.clone() };
                (name.clone(), Some((group.version, bookmarks, group.changed_ms)))
            });
        changed
            .chain(copied.keys().filter(|name| !all.contains_key(*name)).map(|name| (name.clone(), None)))
            .collect()
    });
    for (group, stored) in changed {
        let (exists, (version, bookmarks, changed_ms)) = (stored.is_some(), stored.unwrap_or_default());
        let named = |((table, bucket), bookmark): (_, Bookmark)| {
            let BucketId(partition) = bucket;
            Some(((broker.topic_by_id(table)?.table().name.topic(), partition), bookmark))
        };
        let now: Offsets = bookmarks.into_iter().filter_map(named).collect();
        let before = copied.get(&group).map(|(_, before)| before.clone()).unwrap_or_default();
        let gone = before.keys().filter(|place| !now.contains_key(*place)).map(|place| (place, None));
        let moved = now
            .iter()
            .filter(|(place, it)| before.get(*place) != Some(it))
            .map(|(place, it)| (place, Some(it)));
        let mut records = Vec::from_iter(gone.chain(moved)).into_iter().peekable();
        while records.peek().is_some() {
            let mut batch = BatchBuilder::new(Head::plain(1, now_ms()));
            while let Some((place, bookmark)) = records.next_if(|_| batch.size_bytes() < BATCH_BYTES) {
                let (key, value) = (key(&group, place), bookmark.map(|bookmark| value(bookmark, changed_ms)));
                batch.push(&Record::new(
                    batch.head.record_count,
                    batch.head.base_timestamp_ms,
                    Some(&key),
                    value.as_deref(),
                ));
            }
            batch.head.offset_count = batch.head.record_count;
            let sending = Sending {
                partition: BucketId(0),
                records: batch.finish()?,
                rows: None,
                transaction: None,
                patience: TICK,
            };
            topic.send(sending).await?.await?;
        }
        if exists {
            copied.insert(group, (version, now))
        } else {
            copied.remove(&group)
        };
    }
    Ok(())
}

/// Version 1 of Kafka's `OffsetCommitKey`.
fn key(group: &str, (topic, partition): &(String, u32)) -> Vec<u8> {
    let mut key = vec![0, 1];
    put_string(group.as_bytes(), &mut key);
    put_string(topic.as_bytes(), &mut key);
    key.put_u32(*partition);
    key
}

/// Version 3 of its `OffsetCommitValue`.
fn value(bookmark: &Bookmark, committed_ms: i64) -> Vec<u8> {
    let mut value = vec![0, 3];
    value.put_i64(bookmark.offset);
    value.put_i32(bookmark.leader_epoch);
    put_string(&bookmark.metadata, &mut value);
    value.put_i64(committed_ms);
    value
}

fn put_string(text: &[u8], out: &mut Vec<u8>) {
    out.put_u16(text.len() as u16);
    out.put_slice(text);
}

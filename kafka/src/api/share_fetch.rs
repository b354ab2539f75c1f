//! ShareFetch and ShareAcknowledge. Version 2 can renew locks, and keep exactly to a count of records.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::share_acknowledge_response::ShareAcknowledgeTopicResponse;
use kafka_protocol::messages::share_fetch_response::{
    AcquiredRecords, PartitionData, ShareFetchableTopicResponse,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use lough_common::Offset;
use lough_common::kafka::{KafkaBatch, PLACE_BYTES};
use lough_log_server::broker::{TableBucket, Topic};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::reading::{self, Part, Reading};
use super::{Call, partition, table_id, topic_id};
use crate::groups::{GroupConfig, Holder, Shares, Uptime, Verdict};
use crate::refusal::{Answer, Outcome, Refusal};

const OPENING: i32 = 0;
const CLOSING: i32 = -1;
/// What is read of a partition at a time. A member usually takes a few hundred records.
const PARTITION_BYTES: usize = 256 << 10;
/// How soon a waiting fetch notices records that another member has let go of.
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// A partition as a request names it.
type Named = (Uuid, i32);
/// For each partition, stretches of first offset, last offset and verdicts, as they were sent.
type Acknowledgements = BTreeMap<Named, Vec<(i64, i64, Vec<i8>)>>;

macro_rules! acknowledgements {
    ($request:ident) => {
        Acknowledgements::from_iter($request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|partition| {
                let batches = partition.acknowledgement_batches.iter();
                let stretches =
                    batches.map(|it| (it.first_offset, it.last_offset, it.acknowledge_types.clone()));
                ((topic.topic_id, partition.partition_index), stretches.collect())
            })
        }))
    };
}

/// One request of a member's session.
struct Step<'a> {
    call: &'a Call,
    group: &'a str,
    member: &'a str,
    config: GroupConfig,
    holder: Holder,
}

pub(super) async fn acknowledge(call: &Call, request: ShareAcknowledgeRequest) -> ShareAcknowledgeResponse {
    let (response, epoch) = (ShareAcknowledgeResponse::default(), request.share_session_epoch);
    let begun = match epoch {
        OPENING => Err(Code::InvalidShareSessionEpoch.into()),
        _ => {
            Step::begin(call, (&request.group_id, &request.member_id), epoch, acknowledgements!(request))
                .await
        }
    };
    let (step, outcomes) = match begun {
        Ok(begun) => begun,
        Err(Refusal { code, message }) => {
            return response.with_error_code(code.code()).with_error_message(message);
        }
    };
    let topics = per_topic(outcomes).map(|(id, outcomes)| {
        let partitions = outcomes.into_iter().map(|(index, outcome)| {
            let partition = share_acknowledge_response::PartitionData::default().with_partition_index(index);
            partition.with_error_code(outcome.code()).with_error_message(outcome.message())
        });
        ShareAcknowledgeTopicResponse::default().with_topic_id(id).with_partitions(partitions.collect())
    });
    let lock_ms = if call.version() >= 2 { step.config.record_lock.as_millis() as i32 } else { 0 };
    response.with_acquisition_lock_timeout_ms(lock_ms).with_responses(topics.collect())
}

pub(super) async fn fetch(call: &Call, request: ShareFetchRequest) -> ShareFetchResponse {
    let fetched = async {
        let (acknowledgements, epoch) = (acknowledgements!(request), request.share_session_epoch);
        if epoch == OPENING && acknowledgements.values().any(|stretches| !stretches.is_empty()) {
            return Err(Refusal::new(Code::InvalidRequest, "a new session has nothing to acknowledge"));
        }
        let (step, outcomes) =
            Step::begin(call, (&request.group_id, &request.member_id), epoch, acknowledgements).await?;
        let answer = |(named, outcome): (Named, Answer<()>)| {
            let data = data(named.1, &locate(call, named)).with_acknowledge_error_code(outcome.code());
            (named, data.with_acknowledge_error_message(outcome.message()))
        };
        let mut partitions: BTreeMap<_, _> = outcomes.into_iter().map(answer).collect();
        if epoch != CLOSING && !request.is_renew_ack {
            step.deliver(&request, &mut partitions).await?;
        }
        let topics = per_topic(partitions).map(|(id, partitions)| {
            let partitions = partitions.into_iter().map(|(_, data)| data).collect();
            ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(partitions)
        });
        let response = ShareFetchResponse::default().with_responses(topics.collect());
        Ok(response.with_acquisition_lock_timeout_ms(step.config.record_lock.as_millis() as i32))
    };
    fetched.await.unwrap_or_else(|Refusal { code, message }| {
        ShareFetchResponse::default().with_error_code(code.code()).with_error_message(message)
    })
}

impl<'a> Step<'a> {
    /// Takes the request's verdicts, which are stored when this returns.
    async fn begin(
        call: &'a Call,
        (group, member): (&'a Option<GroupId>, &'a Option<StrBytes>),
        epoch: i32,
        acknowledgements: Acknowledgements,
    ) -> Answer<(Self, BTreeMap<Named, Answer<()>>)> {
        let (Some(group), Some(member)) = (group, member) else { return Err(Code::InvalidRequest.into()) };
        let config = call.groups().config(group)?;
        let begun = call.groups().change(group, |membership, now| {
            let shares = membership.shares(epoch == OPENING).map_err(|_| Code::ShareSessionNotFound)?;
            let holder = shares.step(member, epoch, call.peer.presence.clone(), &config)?;
            let mut take = |named, sent: Vec<_>| match sent.is_empty() {
                true => Ok(()),
                false => shares.acknowledge(locate(call, named)?, &stretches(sent)?, holder, (&config, now)),
            };
            let outcomes =
                acknowledgements.into_iter().map(|(named, sent)| (named, take(named, sent))).collect();
            if epoch == CLOSING {
                shares.close(member, &config);
            }
            Ok((holder, outcomes))
        });
        let (holder, outcomes) = begun.await?;
        Ok((Self { call, group, member, config, holder }, outcomes))
    }

    async fn with_shares<T>(&self, act: impl FnOnce(&mut Shares, Uptime) -> T) -> Answer<T> {
        self.call.groups().change(self.group, |membership, now| Ok(act(membership.shares(false)?, now))).await
    }

    /// Waits for records that it can lock, and adds them to the response.
    async fn deliver(
        &self,
        request: &ShareFetchRequest,
        response: &mut BTreeMap<Named, PartitionData>,
    ) -> Answer<()> {
        let deadline = reading::deadline(request.max_wait_ms);
        let bucket = |(id, index): Named| Some((table_id(id)?, lough_common::BucketId(index as u32)));
        let forgotten = request
            .forgotten_topics_data
            .iter()
            .flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index)));
        let added: Vec<_> = response.keys().filter_map(|&named| locate(self.call, named).ok()).collect();
        let forgotten: Vec<_> = forgotten.filter_map(bucket).collect();
        let buckets = self.with_shares(|shares, _| shares.follow(self.member, &added, &forgotten)).await?;
        let topic = |(table, _): &TableBucket| self.call.topic_or_id("", topic_id(*table));
        let topics: Vec<_> = buckets.iter().map(topic).collect();
        for (bucket, topic) in buckets.iter().zip(&topics).filter(|(_, topic)| topic.is_err()) {
            response.entry(named(*bucket)).or_insert_with(|| data(named(*bucket).1, topic));
        }
        if request.max_records <= 0 || request.max_bytes <= 0 {
            return Ok(());
        }
        loop {
            let change = reading::any_change(topics.iter().flatten());
            let wanted =
                self.with_shares(|shares, _| self.choose(shares, buckets.iter().zip(&topics))).await?;
            let Some((topic, bucket, from)) = wanted else {
                if timeout_at(deadline.min(Instant::now() + LOOK_AGAIN), change).await.is_err()
                    && Instant::now() >= deadline
                {
                    break;
                }
                continue;
            };
            let part = Part::new(Ok((topic.clone(), bucket.1)), from, PARTITION_BYTES);
            let reading = Reading::new(self.config.share_committed, true, request.max_bytes).fill(vec![part]);
            let Part { source, batches, .. } =
                reading.await.map_err(Refusal::of_coordinator(true))?.1.remove(0);
            let acquire = |shares: &mut Shares, now| {
                let is_awaited = shares.is_current(self.member, self.holder);
                is_awaited.then(|| self.acquire(shares, now, request, (bucket, from), batches))
            };
            let Some((records, acquired)) = self.with_shares(acquire).await? else { break };
            // Otherwise another member was quicker, or the offsets had no records.
            if !acquired.is_empty() || source.is_err() || Instant::now() >= deadline {
                let data = response.entry(named(bucket)).or_insert_with(|| data(named(bucket).1, &source));
                (data.records, data.acquired_records) = (Some(records.into()), acquired);
                break;
            }
        }
        Ok(())
    }

    /// The first partition that has something to deliver, and from where. One has enough for a response, or else
    /// the next response is soon.
    fn choose<'t>(
        &self,
        shares: &mut Shares,
        partitions: impl Iterator<Item = (&'t TableBucket, &'t Answer<Topic>)>,
    ) -> Option<(&'t Topic, TableBucket, Offset)> {
        let ready = partitions.filter_map(|(&bucket, topic)| {
            let (topic, committed) = (topic.as_ref().ok()?, self.config.share_committed);
            let bounds = topic.bounds(bucket.1).ok()?;
            let from = shares.wanted(bucket, bounds.start..bounds.end, &self.config)?;
            (from < bounds.end_for(committed)).then_some((topic, bucket, from))
        });
        // All are asked, since that is when the group starts in those that are new to it.
        ready.reduce(|first, _| first)
    }

    /// Locks what is still free of what has been read from an offset on, and returns the batches that have it.
    fn acquire(
        &self,
        shares: &mut Shares,
        now: Uptime,
        request: &ShareFetchRequest,
        (bucket, mut from): (TableBucket, Offset),
        batches: Vec<(Offset, KafkaBatch)>,
    ) -> (Vec<u8>, Vec<AcquiredRecords>) {
        let (mut wanted, lock) = (request.max_records as usize, (self.holder, now + self.config.record_lock));
        let (mut records, mut runs) = (Vec::new(), Vec::new());
        for (base, batch) in batches {
            let (head, end) = (batch.head(), base.plus(batch.head().offset_count as usize));
            let start = if head.is_control || head.record_count == 0 { end } else { base.max(from) };
            // Unless it asks for an exact count, a member takes the whole of a batch that it has begun.
            let most = if request.share_acquire_mode == 1 || wanted == 0 { wanted } else { usize::MAX };
            let acquired = shares.acquire(bucket, (from..start, start..end), most, lock, &mut runs);
            if acquired > 0 {
                records.extend_from_slice(&batch.place(base));
                records.extend_from_slice(&batch.bytes()[PLACE_BYTES..]);
            }
            (wanted, from) = (wanted.saturating_sub(acquired), end);
        }
        let acquired = runs.into_iter().map(|(offsets, deliveries)| {
            let acquired = AcquiredRecords::default().with_first_offset(offsets.start.0 as i64);
            acquired.with_last_offset(offsets.end.0 as i64 - 1).with_delivery_count(deliveries as i16)
        });
        (records, acquired.collect())
    }
}

fn locate(call: &Call, (id, index): Named) -> Answer<TableBucket> {
    partition(&call.topic_or_id("", id), index).map(|(topic, bucket)| (topic.id(), bucket))
}

fn named((table, bucket): TableBucket) -> Named {
    (topic_id(table), bucket.0 as i32)
}

fn data<T>(index: i32, outcome: &Answer<T>) -> PartitionData {
    PartitionData::default().with_partition_index(index).with_error_code(outcome.code())
}

fn per_topic<T>(partitions: BTreeMap<Named, T>) -> impl Iterator<Item = (Uuid, Vec<(i32, T)>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.into_iter().for_each(|((id, index), it)| topics.entry(id).or_default().push((index, it)));
    topics.into_iter()
}

fn stretches(sent: Vec<(i64, i64, Vec<i8>)>) -> Answer<Vec<(Range<Offset>, Vec<Verdict>)>> {
    let mut least = 0;
    let stretch = |(first, last, kinds): (i64, i64, Vec<i8>)| {
        let verdict = |kind| match kind {
            0 | 1 | 3 => Some(Verdict::Finished),
            2 => Some(Verdict::Released),
            4 => Some(Verdict::Renewed),
            _ => None,
        };
        let is_ordered = (least..=last).contains(&first) && last < i64::MAX;
        let is_whole = is_ordered && (kinds.len() == 1 || kinds.len() as i64 == last - first + 1);
        least = last.saturating_add(1);
        is_whole.then(|| {
            Some((
                Offset(first as u64)..Offset(least as u64),
                kinds.into_iter().map(verdict).collect::<Option<_>>()?,
            ))
        })?
    };
    let malformed = || {
        Refusal::new(
            Code::InvalidRequest,
            "acknowledge offsets in order, with one known type for all or for each",
        )
    };
    sent.into_iter().map(stretch).collect::<Option<_>>().ok_or_else(malformed)
}

//! Produce. From version 12 a write opens and widens its transaction by itself, and 13 names topics by id.

use std::future::ready;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use lough_common::{Error, ErrorKind, Result, limits};
use lough_log_server::broker::{self, Enlistment, Sending, Topic};

use super::records::{self, Rejection};
use super::{Begun, Call, partition};
use crate::offsets_topic;
use crate::refusal::{Answer, Refusal};
use crate::wire::text;

/// A batch that is larger once it is decompressed waits for a permit and a thread.
const SMALL_BATCH_BYTES: usize = 4 << 20;
/// What a byte of JSON costs, in the bytes that [`broker::by_size`] counts.
const JSON_WEIGHT: usize = 8;
/// Batches of one request that are under way at a time.
const AT_ONCE: usize = 16;

/// The least time between two log lines about one connection.
const QUIET: Duration = Duration::from_secs(10);

/// A wait for one partition's part of the response.
type Written = BoxFuture<'static, Result<PartitionProduceResponse, Rejection>>;

/// Returns once every batch has its place in the order of writes.
pub(super) async fn produce(call: Call) -> Result<Begun> {
    let request: ProduceRequest = call.request.decode()?;
    let topics: Vec<_> =
        request.topic_data.iter().map(|it| call.topic_or_id(&it.name, it.topic_id)).collect();
    let mut sends = Vec::new();
    for (topic, data) in topics.iter().zip(&request.topic_data) {
        sends.extend(data.partition_data.iter().map(|data| send(&call, &request, topic, data)));
    }
    let sent: Vec<_> = stream::iter(sends).buffered(AT_ONCE).collect().await;
    // The client will send this again, so nothing that it has sent since may get ahead of it.
    let is_last =
        sent.iter().any(|sent| sent.as_ref().is_err_and(|it| it.refusal.code == Code::RequestTimedOut));

    let response = async move {
        let (mut sent, mut responses) = (sent.into_iter(), Vec::new());
        for topic in request.topic_data {
            let mut partitions = Vec::new();
            for (data, sent) in topic.partition_data.iter().zip(&mut sent) {
                let written = ready(sent).try_flatten().await;
                let written = written.inspect_err(|rejection| warn(&call, &rejection.refusal));
                partitions.push(written.unwrap_or_else(rejected).with_index(data.index));
            }
            let response =
                TopicProduceResponse::default().with_name(topic.name).with_topic_id(topic.topic_id);
            responses.push(response.with_partition_responses(partitions));
        }
        if request.acks != 0 {
            return call.request.respond(&ProduceResponse::default().with_responses(responses)).map(Some);
        }
        // A closed connection is all that such a producer can be told.
        match responses.iter().flat_map(|topic| &topic.partition_responses).find(|it| it.error_code != 0) {
            Some(failed) => {
                let cause = failed.error_message.as_deref().unwrap_or("there is no such partition");
                Err(Error::invalid(format!("a write without acknowledgement failed: {cause}")))
            }
            None => Ok(None),
        }
    };
    Ok(Begun { response: response.boxed(), is_last })
}

async fn send(
    call: &Call,
    request: &ProduceRequest,
    topic: &Answer<Topic>,
    data: &PartitionProduceData,
) -> Result<Written, Rejection> {
    if !(-1..=1).contains(&request.acks) {
        return Err(Code::InvalidRequiredAcks.into());
    }
    let (topic, partition) = partition(topic, data.index)?;
    let table = topic.table();
    if table.is_topic() && table.name.table == offsets_topic::NAME {
        return Err(Refusal::new(Code::InvalidTopicException, "only the node writes to this topic").into());
    }
    let batch = records::parse(data.records.clone().unwrap_or_default(), &table, call.version() >= 7)?;
    let transaction = match (batch.head().is_transactional, &request.transactional_id) {
        (false, _) => None,
        (true, Some(id)) => Some(Enlistment { id, widens: call.version() >= 12 }),
        (true, None) => return Err(Code::TransactionalIdAuthorizationFailed.into()),
    };

    let check = |weight_bytes, max_bytes| {
        let (batch, table) = (batch.clone(), table.clone());
        broker::by_size(weight_bytes, move || Ok(records::check(batch, table, max_bytes)))
            .map(|it| it.map_err(failed)?)
    };
    let weight_bytes = if table.is_topic() { 0 } else { JSON_WEIGHT * batch.bytes().len() };
    let ((records, rows), _permit) = match check(weight_bytes, SMALL_BATCH_BYTES).await {
        Err(rejection) if rejection.refusal.code == Code::RecordListTooLarge => {
            let permit = call.peer.front.large_batches.acquire().await;
            (check(usize::MAX, limits::DECODED_BATCH_BYTES).await?, Some(permit))
        }
        checked => (checked?, None),
    };

    let head = records.head();
    let response = PartitionProduceResponse::default()
        .with_log_append_time_ms(if head.has_append_time { head.max_timestamp_ms } else { -1 })
        .with_log_start_offset(topic.bounds(partition).map_err(failed)?.start.0 as i64);
    let patience = Duration::from_millis(request.timeout_ms.clamp(1_000, 60_000) as u64);
    let written = topic.send(Sending { partition, records, rows, transaction, patience }).await;
    let written = written.map_err(|error| match error.kind() {
        ErrorKind::NotFound if topic.bounds(partition).is_ok() => {
            Refusal::of_coordinator(false)(error).into()
        }
        _ => failed(error),
    })?;
    Ok(written.map(|offset| Ok(response.with_base_offset(offset.map_err(failed)?.0 as i64))).boxed())
}

/// Many clients show only the code, so the reason is logged too.
fn warn(call: &Call, refusal: &Refusal) {
    let mut warned = call.peer.warned.lock();
    if let Some(reason) =
        refusal.message.as_ref().filter(|_| warned.is_none_or(|last| last.elapsed() > QUIET))
    {
        *warned = Some(Instant::now());
        tracing::warn!(
            "refused records from {:?} at {}: {reason}",
            call.request.client_id,
            call.peer.address
        );
    }
}

fn failed(error: Error) -> Rejection {
    let invalid =
        if error.kind() == ErrorKind::Conflict { Code::InvalidTxnState } else { Code::InvalidRecord };
    Refusal::of_topic(invalid)(error).into()
}

fn rejected(Rejection { refusal, records }: Rejection) -> PartitionProduceResponse {
    let blame = |(index, error): (u32, Error)| {
        let record = BatchIndexAndErrorMessage::default().with_batch_index(index as i32);
        record.with_batch_index_error_message(Some(text(error.to_string())))
    };
    PartitionProduceResponse::default()
        .with_error_code(refusal.code.code())
        .with_error_message(refusal.message)
        .with_base_offset(-1)
        .with_record_errors(records.into_iter().map(blame).collect())
}

//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, EndTxn, ListTransactions and DescribeTransactions.
//!
//! From version 5 of EndTxn each transaction has an epoch of its own, and the two that add to one are not needed.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::describe_transactions_response::TopicData;
use kafka_protocol::messages::*;
use lough_common::ErrorKind;
use lough_common::clock::now_ms;
use lough_log_server::broker::{Identity, Phase, Scope, Transactor};

use super::{Call, by_topic, partition};
use crate::groups::whole_match;
use crate::refusal::{Answer, Outcome, Refusal};
use crate::wire::text;

/// Flink asks for an hour by default. An open transaction holds its partitions' committed readers back for so long.
const LONGEST_TIMEOUT_MS: i32 = 24 * 60 * 60 * 1000;
const ID_BYTES: usize = 1 << 10;
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareAbort",
    "PrepareCommit",
    "CompleteAbort",
    "CompleteCommit",
    "Dead",
    "PrepareEpochFence",
];

pub(super) fn identity(producer: ProducerId, epoch: i16) -> Identity {
    Identity { producer: lough_common::ProducerId(producer.0 as u64), epoch }
}

fn producer_id(identity: Identity) -> ProducerId {
    ProducerId(identity.producer.0 as i64)
}

pub(super) async fn init_producer(call: &Call, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let known = (request.producer_id.0 >= 0).then(|| identity(request.producer_id, request.producer_epoch));
    let started = match (&request.transactional_id, request.transaction_timeout_ms) {
        (None, _) => Ok(Identity::draw()),
        (Some(id), _) if id.is_empty() || id.len() > ID_BYTES => Err(Code::InvalidRequest.into()),
        (Some(id), timeout_ms @ 1..=LONGEST_TIMEOUT_MS) => call
            .broker()
            .start_producer(id, known, timeout_ms)
            .await
            .map_err(Refusal::of_coordinator(call.version() >= 4)),
        _ => Err(Code::InvalidTransactionTimeout.into()),
    };
    let response = InitProducerIdResponse::default().with_error_code(started.code()).with_producer_epoch(-1);
    let Ok(identity) = started else { return response };
    response.with_producer_id(producer_id(identity)).with_producer_epoch(identity.epoch)
}

pub(super) async fn add_partitions(
    call: &Call,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let locate = |wanted: &AddPartitionsToTxnTopic| {
        let topic = call.topic(&wanted.name);
        let bucket = |&index| partition(&topic, index).map(|(topic, bucket)| (topic.id(), bucket));
        wanted.partitions.iter().map(bucket).collect::<Vec<_>>()
    };
    let located: Vec<_> = request.v3_and_below_topics.iter().map(locate).collect();
    let added = match located.iter().flatten().cloned().collect() {
        Ok(buckets) => {
            let producer = identity(request.v3_and_below_producer_id, request.v3_and_below_producer_epoch);
            enlist(
                call,
                &request.v3_and_below_transactional_id,
                producer,
                Scope { buckets, ..Scope::default() },
            )
            .await
        }
        Err(_) => Err(Code::OperationNotAttempted.into()),
    };
    let results = request.v3_and_below_topics.into_iter().zip(located).map(|(wanted, located)| {
        let results = wanted.partitions.into_iter().zip(located).map(|(index, located)| {
            let result = AddPartitionsToTxnPartitionResult::default().with_partition_index(index);
            result.with_partition_error_code(located.and(added.clone()).code())
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(wanted.name)
            .with_results_by_partition(results.collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
}

pub(super) async fn add_offsets(call: &Call, request: AddOffsetsToTxnRequest) -> AddOffsetsToTxnResponse {
    let added = async {
        crate::groups::check_name(&request.group_id, Code::InvalidGroupId)?;
        let scope = Scope { groups: [request.group_id.to_string()].into(), ..Scope::default() };
        enlist(call, &request.transactional_id, identity(request.producer_id, request.producer_epoch), scope)
            .await
    };
    AddOffsetsToTxnResponse::default().with_error_code(added.await.code())
}

async fn enlist(call: &Call, id: &str, producer: Identity, scope: Scope) -> Answer<()> {
    call.broker().enlist(id, producer, scope).await.map_err(Refusal::of_coordinator(call.version() >= 2))
}

pub(super) async fn end(call: &Call, request: EndTxnRequest) -> EndTxnResponse {
    let (id, producer) = (&request.transactional_id, identity(request.producer_id, request.producer_epoch));
    let error =
        match call.broker().end_transaction(id, producer, request.committed, call.version() >= 5).await {
            Ok(next) => {
                return EndTxnResponse::default()
                    .with_producer_id(producer_id(next))
                    .with_producer_epoch(next.epoch);
            }
            Err(error) => error,
        };
    let code = if error.kind() == ErrorKind::Invalid {
        // The response has no room for the reason.
        tracing::warn!("refused to commit the transaction of {:?}: {error}", id.as_str());
        if call.version() >= 4 { Code::TransactionAbortable } else { Code::InvalidTxnState }
    } else {
        Refusal::of_coordinator(call.version() >= 2)(error).code
    };
    EndTxnResponse::default().with_error_code(code.code())
}

pub(super) async fn list(call: &Call, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let response = ListTransactionsResponse::default();
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(whole_match).transpose() else {
        return response.with_error_code(Code::InvalidRegularExpression.code());
    };
    let (states, producers, now_ms) = (&request.state_filters, &request.producer_id_filters, now_ms());
    let is_wanted = |(id, it): &(String, Transactor)| {
        (states.is_empty() || states.iter().any(|wanted| *wanted == *state(it)))
            && (producers.is_empty() || producers.contains(&producer_id(it.identity)))
            && (request.duration_filter < 0 || now_ms - it.since_ms > request.duration_filter)
            && pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
    };
    let listed = call.broker().transactors().into_iter().filter(is_wanted).map(|(id, transactor)| {
        list_transactions_response::TransactionState::default()
            .with_transactional_id(text(id))
            .with_producer_id(producer_id(transactor.identity))
            .with_transaction_state(text(state(&transactor)))
    });
    response
        .with_unknown_state_filters(
            states.iter().filter(|wanted| !STATES.contains(&wanted.as_str())).cloned().collect(),
        )
        .with_transaction_states(listed.collect())
}

pub(super) async fn describe(
    call: &Call,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let described = request.transactional_ids.into_iter().map(|id| {
        let found = call.broker().transactor(&id);
        let described = describe_transactions_response::TransactionState::default().with_transactional_id(id);
        let Some(transactor) = found else {
            return described.with_error_code(Code::TransactionalIdNotFound.code());
        };
        let topics = by_topic(call.broker(), transactor.scope.buckets.iter().copied());
        described
            .with_transaction_state(text(state(&transactor)))
            .with_transaction_timeout_ms(transactor.timeout_ms)
            .with_transaction_start_time_ms(if transactor.phase == Phase::Open {
                transactor.since_ms
            } else {
                -1
            })
            .with_producer_id(producer_id(transactor.identity))
            .with_producer_epoch(transactor.identity.epoch)
            .with_topics(
                topics
                    .map(|(name, _, all)| TopicData::default().with_topic(name).with_partitions(all))
                    .collect(),
            )
    });
    DescribeTransactionsResponse::default().with_transaction_states(described.collect())
}

fn state(transactor: &Transactor) -> &'static str {
    STATES[match transactor.phase {
        Phase::Empty => 0,
        Phase::Open => 1,
        Phase::Ending { commit, .. } => 2 + usize::from(commit),
        Phase::Ended { commit } => 4 + usize::from(commit),
    }]
}

//! Fetch. Version 12 is the first flexible one, and 13 names topics by id. No session is ever opened, so each
//! request names all its partitions.

use bytes::BufMut;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchPartition;
use lough_common::kafka::PLACE_BYTES;
use lough_common::{Offset, Result};
use lough_log_server::broker::Topic;
use tokio::time::timeout_at;

use super::reading::{self, Part, Reading};
use super::{Call, LEADER_EPOCH, partition};
use crate::chunks::Chunks;
use crate::refusal::{Answer, Outcome};

pub(super) async fn fetch(call: &Call, request: FetchRequest) -> Result<Chunks> {
    if request.session_id != 0 && request.session_epoch > 0 {
        return encode(call, Some(Code::FetchSessionIdNotFound), &FetchRequest::default(), Vec::new());
    }
    let deadline = reading::deadline(request.max_wait_ms);
    let topics: Vec<_> = request.topics.iter().map(|it| call.topic_or_id(&it.topic, it.topic_id)).collect();
    let mut parts = Vec::new();
    for (topic, wanted) in topics.iter().zip(&request.topics) {
        parts.extend(wanted.partitions.iter().map(|wanted| part(topic, wanted)));
    }
    let mut reading = Reading::new(request.isolation_level == 1, call.version() >= 10, request.max_bytes);
    loop {
        let change = reading::any_change(topics.iter().flatten());
        (reading, parts) = reading.fill(parts).await?;
        let is_enough = reading.has_more || reading.size_bytes >= request.min_bytes.max(0) as usize;
        if is_enough
            || parts.is_empty()
            || parts.iter().any(|part| part.source.is_err())
            || timeout_at(deadline, change).await.is_err()
        {
            return encode(call, None, &request, parts);
        }
    }
}

fn part(topic: &Answer<Topic>, wanted: &FetchPartition) -> Part {
    let source = partition(topic, wanted.partition).and_then(|(topic, bucket)| {
        let is_known = wanted.current_leader_epoch <= LEADER_EPOCH;
        is_known.then(|| (topic.clone(), bucket)).ok_or(Code::UnknownLeaderEpoch.into())
    });
    Part::new(source, Offset(wanted.fetch_offset as u64), wanted.partition_max_bytes.max(0) as usize)
}

/// By hand, since the library would copy the records.
fn encode(call: &Call, error: Option<Code>, request: &FetchRequest, parts: Vec<Part>) -> Result<Chunks> {
    let (mut out, version, mut parts) = (call.request.begin_response()?, call.version(), parts.into_iter());
    let is_flexible = version >= 12;
    let put_len = |out: &mut Chunks, len: usize, width: usize| {
        if !is_flexible {
            return out.tail.put_uint(len as u64, width);
        }
        let mut rest = len + 1;
        while rest >= 0x80 {
            out.tail.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.tail.put_u8(rest as u8);
    };
    let put_no_tags = |out: &mut Chunks| out.tail.put_bytes(0, is_flexible.into());
    let (throttle_ms, session_id, aborted_transactions, preferred_replica) = (0, 0, 0, -1);

    out.tail.put_i32(throttle_ms);
    if version >= 7 {
        out.tail.put_i16(error.map_or(0, |error| error.code()));
        out.tail.put_i32(session_id);
    }
    put_len(&mut out, request.topics.len(), 4);
    for topic in &request.topics {
        if version >= 13 {
            out.tail.put_slice(topic.topic_id.as_bytes());
        } else {
            put_len(&mut out, topic.topic.len(), 2);
            out.tail.put_slice(topic.topic.as_bytes());
        }
        put_len(&mut out, topic.partitions.len(), 4);
        for (wanted, part) in topic.partitions.iter().zip(&mut parts) {
            out.tail.put_i32(wanted.partition);
            out.tail.put_i16(part.source.code());
            let offsets =
                part.bounds.map_or([-1; 3], |it| [it.end, it.stable, it.start].map(|offset| offset.0 as i64));
            offsets[..if version >= 5 { 3 } else { 2 }].iter().for_each(|&offset| out.tail.put_i64(offset));
            put_len(&mut out, aborted_transactions, 4);
            if version >= 11 {
                out.tail.put_i32(preferred_replica);
            }
            put_len(&mut out, part.size_bytes, 4);
            for (base, records) in part.batches {
                out.tail.put_slice(&records.place(base));
                out.push(records.bytes().slice(PLACE_BYTES..));
            }
            put_no_tags(&mut out);
        }
        put_no_tags(&mut out);
    }
    put_no_tags(&mut out);
    Ok(out)
}

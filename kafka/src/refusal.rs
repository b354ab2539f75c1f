//! The node's errors as Kafka's codes.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;
use lough_common::{Error, ErrorKind};

/// Why one part of a request failed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    pub code: Code,
    pub message: Option<StrBytes>,
}

pub(crate) type Answer<T> = Result<T, Refusal>;

impl Refusal {
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self { code, message: Some(message.to_string().into()) }
    }

    /// For an error about a topic. Kafka has many codes for a request that is wrong, and `invalid` is the one here.
    pub fn of_topic(invalid: Code) -> impl Fn(Error) -> Self {
        move |error| {
            let code = match error.kind() {
                ErrorKind::NotFound => Code::UnknownTopicOrPartition,
                ErrorKind::AlreadyExists => Code::TopicAlreadyExists,
                ErrorKind::OutOfRange => Code::OffsetOutOfRange,
                ErrorKind::Busy => Code::RequestTimedOut,
                ErrorKind::Unavailable => Code::NotLeaderOrFollower,
                ErrorKind::Damaged => Code::KafkaStorageError,
                ErrorKind::Fenced => Code::InvalidProducerEpoch,
                ErrorKind::OutOfSequence => Code::OutOfOrderSequenceNumber,
                ErrorKind::Internal => Code::UnknownServerError,
                ErrorKind::Invalid | ErrorKind::Conflict | ErrorKind::Denied | ErrorKind::Rescaled => invalid,
            };
            Self::new(code, error)
        }
    }

    /// For an error about a group or a transaction. Only newer versions of some requests know `ProducerFenced`.
    pub fn of_coordinator(knows_fenced: bool) -> impl Fn(Error) -> Self {
        move |error| {
            let code = match error.kind() {
                ErrorKind::Fenced if knows_fenced => Code::ProducerFenced,
                ErrorKind::Fenced => Code::InvalidProducerEpoch,
                ErrorKind::NotFound => Code::InvalidProducerIdMapping,
                ErrorKind::Conflict => Code::InvalidTxnState,
                ErrorKind::Invalid => Code::InvalidRequest,
                _ if error.is_retryable() => Code::CoordinatorNotAvailable,
                _ => Code::UnknownServerError,
            };
            Self::new(code, error)
        }
    }
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self { code, message: None }
    }
}

/// The fields in which a response says how a part of its request went.
pub(crate) trait Outcome {
    fn code(&self) -> i16;
    fn message(&self) -> Option<StrBytes>;
}

impl<T> Outcome for Answer<T> {
    fn code(&self) -> i16 {
        self.as_ref().err().map_or(0, |refusal| refusal.code.code())
    }

    fn message(&self) -> Option<StrBytes> {
        self.as_ref().err()?.message.clone()
    }
}

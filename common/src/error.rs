//! The one error type that crosses crate and process boundaries.

use serde::{Deserialize, Serialize};

/// A result whose error is Lough's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What the caller should do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// The request is wrong. Change it.
    Invalid,
    /// The database or table does not exist, or no longer does.
    NotFound,
    /// The name is taken.
    AlreadyExists,
    /// The token or the certificate was not accepted.
    Denied,
    /// Someone else got there first. Read the new state and decide again.
    Conflict,
    /// The table has been rescaled. Fetch it, and route the rows again. A producer does that by itself.
    Rescaled,
    /// The offset is not in the log. Seek elsewhere.
    OutOfRange,
    /// The node is holding this table's writers back. Send the same request again.
    Busy,
    /// The node or its storage cannot be reached just now. Send the same request again.
    Unavailable,
    /// Stored bytes fail their checks. An operator has to look.
    Damaged,
    /// A fault in Lough.
    Internal,
    /// A Kafka producer has been replaced by a newer one, or its transaction has timed out. Stop.
    Fenced,
    /// A Kafka producer's batch is not the one that comes next. Send that one first.
    OutOfSequence,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

macro_rules! constructors {
    ($($name:ident => $kind:ident),*) => {$(
        #[doc = concat!("An error of kind [`ErrorKind::", stringify!($kind), "`].")]
        pub fn $name(message: impl ToString) -> Self {
            Self::new(ErrorKind::$kind, message)
        }
    )*};
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    constructors!(
        invalid => Invalid, not_found => NotFound, already_exists => AlreadyExists, denied => Denied,
        conflict => Conflict, out_of_range => OutOfRange, busy => Busy, unavailable => Unavailable,
        damaged => Damaged, internal => Internal, fenced => Fenced
    );

    /// What the caller should do.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Whether the same request may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, ErrorKind::Busy | ErrorKind::Unavailable)
    }

    /// The same error, with what was being done put in front of its message.
    pub fn context(self, context: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{context}: {}", self.message))
    }
}

/// Arrow's kernels fail on their input, so their errors are the caller's to fix.
impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::invalid(error)
    }
}

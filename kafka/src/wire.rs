//! Requests from their frames, and responses into theirs.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use lough_common::{Error, Result};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::chunks::Chunks;

/// Bytes in one request, apart from its strings and records. Each can become a hundred in memory.
const STRUCTURE_BYTES: usize = 1 << 20;

/// Reads a frame's length. `None` if the peer has gone.
pub(crate) async fn read_len(
    socket: &mut (impl AsyncRead + Unpin),
    max_bytes: usize,
) -> Result<Option<usize>> {
    match socket.read_u32().await.ok().map(|len| len as usize) {
        Some(len) if len > max_bytes => Err(Error::invalid(format!(
            "it announced a request of {len} bytes, and the most is {max_bytes}; does it speak TLS or HTTP?"
        ))),
        len => Ok(len),
    }
}

/// Reads the bytes that follow a length.
pub(crate) async fn read_body(socket: &mut (impl AsyncRead + Unpin), len: usize) -> Result<Bytes> {
    let mut body = BytesMut::with_capacity(len).limit(len);
    while body.has_remaining_mut() {
        if socket.read_buf(&mut body).await.map_err(Error::unavailable)? == 0 {
            return Err(Error::unavailable("it closed the connection in the middle of a request"));
        }
    }
    Ok(body.into_inner().freeze())
}

/// A request whose header has been read.
#[derive(Clone)]
pub(crate) struct Request {
    pub key: ApiKey,
    pub version: i16,
    pub client_id: StrBytes,
    correlation_id: i32,
    body: Bytes,
}

impl Request {
    pub fn parse(frame: Bytes) -> Result<Self> {
        let mut start = frame.get(..4).ok_or_else(|| Error::invalid("a request has no header"))?;
        let (key, version) = (start.get_i16(), start.get_i16());
        let key = ApiKey::try_from(key).map_err(|_| Error::invalid(format!("there is no API {key}")))?;
        let mut frame = Bounded::new(frame);
        let header = RequestHeader::decode(&mut frame, key.request_header_version(version))
            .map_err(|error| Error::invalid(format!("a request's header is malformed: {error}")))?;
        let RequestHeader { correlation_id, client_id, .. } = header;
        Ok(Self { key, version, client_id: client_id.unwrap_or_default(), correlation_id, body: frame.bytes })
    }

    pub fn decode<T: Decodable>(&self) -> Result<T> {
        decode(self.body.clone(), self.version).map_err(|error| error.context(format_args!("{:?}", self.key)))
    }

    /// The same, to be answered as if it were of another version.
    pub fn in_version(&self, version: i16) -> Self {
        Self { version, ..self.clone() }
    }

    /// A response that has only its header so far.
    pub fn begin_response(&self) -> Result<Chunks> {
        let (mut response, version) = (Chunks::default(), self.key.response_header_version(self.version));
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        header.encode(&mut response.tail, version).map_err(Error::internal).map(|()| response)
    }

    pub fn respond(&self, body: &impl Encodable) -> Result<Chunks> {
        let mut response = self.begin_response()?;
        let failed =
            |error| Error::internal(format!("cannot answer {:?} v{}: {error}", self.key, self.version));
        body.encode(&mut response.tail, self.version).map_err(failed).map(|()| response)
    }
}

pub(crate) fn decode<T: Decodable>(bytes: Bytes, version: i16) -> Result<T> {
    T::decode(&mut Bounded::new(bytes), version)
        .map_err(|error| Error::invalid(format!("a message is malformed or has too many parts: {error}")))
}

/// A name or a text for a response.
pub(crate) fn text<T: From<StrBytes>>(text: impl Into<String>) -> T {
    StrBytes::from_string(text.into()).into()
}

/// Seems to end after [`STRUCTURE_BYTES`], not counting what is taken as a whole. The decoder reserves an array by
/// its declared count, and checks that only against the bytes that remain.
struct Bounded {
    bytes: Bytes,
    budget_bytes: usize,
}

impl Bounded {
    fn new(bytes: Bytes) -> Self {
        Self { bytes, budget_bytes: STRUCTURE_BYTES }
    }
}

impl Buf for Bounded {
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.budget_bytes)
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.budget_bytes -= count;
    }
}

impl ByteBuf for Bounded {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.get_bytes(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(size)
    }
}

//! Arrow Flight SQL: queries, prepared statements, metadata and bulk ingest.
//!
//! It only translates, and reaches a node through `lough-client` alone. It keeps nothing between calls:
//! a ticket or a prepared statement's handle holds the whole statement.

mod access;
mod ingest;
mod metadata;
mod service;
mod statement;

use arrow_flight::flight_service_server::FlightServiceServer;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::BodyExt;
use lough_client::Client;
use lough_common::{Error, ErrorKind, Result};
use tokio::net::TcpListener;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::Request;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tower::ServiceExt;

use crate::service::FlightSql;

/// One batch of an ingest. A data frame often comes as a single one.
const MESSAGE_BYTES: usize = 256 << 20;
const CALLS_PER_CONNECTION: u32 = 64;

/// A certificate and its PKCS #8 key, both in DER.
pub type Certificate = (Vec<u8>, Vec<u8>);

/// Serves the node behind `client` to callers whose token `accepts` takes, until it is dropped.
pub async fn serve(
    listener: TcpListener,
    tls: Option<Certificate>,
    client: Client,
    accepts: impl Fn(&str) -> bool + Clone + Send + Sync + 'static,
) -> Result<()> {
    let mut server =
        Server::builder().max_concurrent_streams(CALLS_PER_CONNECTION).http2_adaptive_window(Some(true));
    if let Some((certificate, key)) = tls {
        let pem = |label, der| {
            format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64_STANDARD.encode(der))
        };
        let identity = Identity::from_pem(pem("CERTIFICATE", certificate), pem("PRIVATE KEY", key));
        server = server.tls_config(ServerTlsConfig::new().identity(identity)).map_err(Error::internal)?;
    }
    let service = FlightServiceServer::new(FlightSql { client }).max_decoding_message_size(MESSAGE_BYTES);
    let service = InterceptedService::new(service, move |request| access::check(request, &accepts));
    let service = service.map_request(whole_or_failed);
    let connections = TcpIncoming::from(listener).with_nodelay(Some(true));
    server.serve_with_incoming(service, connections).await.map_err(Error::unavailable)
}

/// Tonic takes an upload that its caller cancels for one that has ended, which would then be committed.
fn whole_or_failed(request: Request<Body>) -> Request<Body> {
    request.map(|body| Body::new(body.map_err(|error| Status::aborted(error.message()))))
}

fn status(error: impl Into<Error>) -> Status {
    let error = error.into();
    let code = match error.kind() {
        ErrorKind::Invalid => tonic::Code::InvalidArgument,
        ErrorKind::NotFound => tonic::Code::NotFound,
        ErrorKind::AlreadyExists => tonic::Code::AlreadyExists,
        ErrorKind::Denied => tonic::Code::PermissionDenied,
        ErrorKind::OutOfRange => tonic::Code::OutOfRange,
        ErrorKind::Busy | ErrorKind::Unavailable => tonic::Code::Unavailable,
        ErrorKind::Damaged => tonic::Code::DataLoss,
        ErrorKind::Internal => tonic::Code::Internal,
        ErrorKind::Conflict | ErrorKind::Rescaled | ErrorKind::Fenced | ErrorKind::OutOfSequence => {
            tonic::Code::Aborted
        }
    };
    Status::new(code, error.to_string())
}

//! Authentication. The one user is `admin`, whose password is the node's token.

mod scram;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest, SaslHandshakeResponse,
};
use lough_common::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite};

use self::scram::Scram;
use crate::api;
use crate::chunks::Chunks;
use crate::server::Front;
use crate::wire::{self, Request, text};

const USER: &str = "admin";
/// The largest request of a client that has not authenticated.
const FRAME_BYTES: usize = 16 << 10;

/// A mechanism that waits for the client's next message.
enum Exchange {
    Plain,
    Scram(Scram),
}

/// Returns once the client has proved that it knows the password. Anything else ends the connection.
pub(crate) async fn authenticate(
    front: &Front,
    reader: &mut (impl AsyncRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    let mut receive = async || {
        let len = wire::read_len(reader, FRAME_BYTES).await?;
        wire::read_body(reader, len.ok_or_else(|| Error::unavailable("the client has gone"))?).await
    };
    let mut send = async |response: Chunks| response.write_frame(writer).await.map_err(Error::unavailable);
    let mut request = Request::parse(receive().await?)?;
    while request.key == ApiKey::ApiVersions {
        send(api::versions(&request)?).await?;
        request = Request::parse(receive().await?)?;
    }
    let (exchange, response) = handshake(front, &request)?;
    send(response).await?;
    let mut exchange = exchange?;
    // After version 0 of the handshake, the mechanism's messages come bare.
    let is_wrapped = request.version > 0;
    loop {
        let mut message = receive().await?;
        if is_wrapped {
            request = Request::parse(message)?;
            message = expect::<SaslAuthenticateRequest>(&request, ApiKey::SaslAuthenticate)?.auth_bytes;
        }
        let step = exchange.step(&message, front).ok_or_else(|| {
            Error::denied(format!(
                "the user or the password is wrong; use {USER} and the token in client.toml"
            ))
        });
        let response = SaslAuthenticateResponse::default();
        match step.clone() {
            Ok((reply, _)) if is_wrapped => send(request.respond(&response.with_auth_bytes(reply))?).await?,
            Ok((reply, _)) => send(Chunks::from(reply)).await?,
            Err(error) if is_wrapped => {
                let response = response.with_error_code(Code::SaslAuthenticationFailed.code());
                send(request.respond(&response.with_error_message(Some(text(error.to_string()))))?).await?;
            }
            Err(_) => {}
        }
        if step?.1 {
            return Ok(());
        }
    }
}

fn expect<T: kafka_protocol::protocol::Decodable>(request: &Request, key: ApiKey) -> Result<T> {
    if request.key != key {
        let sent = request.key;
        return Err(Error::denied(format!(
            "it sent {sent:?} before authenticating; set its security.protocol"
        )));
    }
    request.decode()
}

fn handshake(front: &Front, request: &Request) -> Result<(Result<Exchange>, Chunks)> {
    let wanted = expect::<SaslHandshakeRequest>(request, ApiKey::SaslHandshake)?.mechanism;
    let mut offered = vec![
        ("SCRAM-SHA-256", Exchange::Scram(Scram::sha256())),
        ("SCRAM-SHA-512", Exchange::Scram(Scram::sha512())),
    ];
    // This one sends the password as it is.
    offered
        .extend((front.tls.is_some() || front.config.is_on_loopback()).then_some(("PLAIN", Exchange::Plain)));
    let names = offered.iter().map(|(name, _)| text(*name)).collect();
    let exchange = offered.into_iter().find(|(name, _)| wanted == **name).map(|(_, exchange)| exchange);
    let code = if exchange.is_some() { 0 } else { Code::UnsupportedSaslMechanism.code() };
    let response =
        request.respond(&SaslHandshakeResponse::default().with_error_code(code).with_mechanisms(names))?;
    Ok((
        exchange.ok_or_else(|| Error::denied(format!("the mechanism {wanted:?} is not offered here"))),
        response,
    ))
}

impl Exchange {
    /// The reply, and whether the client is now authenticated. `None` if it has failed.
    fn step(&mut self, message: &[u8], front: &Front) -> Option<(Bytes, bool)> {
        let message = str::from_utf8(message).ok()?;
        match self {
            Self::Plain => {
                let ["" | USER, USER, password] = Vec::from_iter(message.split('\0'))[..] else {
                    return None;
                };
                front.credentials.accepts(password).then_some((Bytes::new(), true))
            }
            Self::Scram(scram) => {
                let (reply, is_done) = scram.step(message, USER, front.credentials.token())?;
                Some((reply.into(), is_done))
            }
        }
    }
}

//! QUIC as both ends use it. Programs need only [`Client`](crate::Client); this is public for the node.

mod connection;
mod frames;

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

pub use connection::QuicService;
pub use frames::{read_frames, write_frame};
use quinn::{EndpointConfig, MtuDiscoveryConfig, TransportConfig, VarInt};
use socket2::{Domain, Socket, Type};

/// The name in every node's certificate. A cluster has an authority of its own, which signs nothing
/// else, so the certificate proves membership whatever address the node is reached at.
pub const SERVER_NAME: &str = "lough";
/// The largest UDP payload tried. Above it, quinn's ten segments per send pass 64 KiB and the send fails.
pub const MAX_UDP_PAYLOAD_BYTES: u16 = 6500;

const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const SOCKET_BUFFER_BYTES: usize = 8 << 20;
const IDLE_TIMEOUT_MS: u32 = 15_000;

/// Flow control and timers, for an end that sends UDP payloads up to `max_payload_bytes`.
pub fn transport_config(max_payload_bytes: u16) -> TransportConfig {
    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(max_payload_bytes);
    let mut config = TransportConfig::default();
    config
        .stream_receive_window(STREAM_WINDOW_BYTES.into())
        .send_window(4 * u64::from(STREAM_WINDOW_BYTES))
        .max_concurrent_uni_streams(0_u32.into())
        .max_concurrent_bidi_streams(0_u32.into())
        .datagram_receive_buffer_size(None)
        .initial_rtt(Duration::from_millis(20))
        .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
        .mtu_discovery_config(Some(discovery));
    config
}

/// Binds an endpoint that takes UDP payloads up to `max_payload_bytes`. A peer sends none larger.
pub fn bind(
    address: SocketAddr,
    mut config: EndpointConfig,
    server: Option<quinn::ServerConfig>,
    max_payload_bytes: u16,
) -> io::Result<quinn::Endpoint> {
    config.max_udp_payload_size(max_payload_bytes).map_err(io::Error::other)?;
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None)?;
    // Linux grants up to its own maximum, and other systems refuse more. Either way QUIC adapts.
    _ = socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES);
    _ = socket.set_send_buffer_size(SOCKET_BUFFER_BYTES);
    socket.bind(&address.into())?;
    quinn::Endpoint::new(config, server, UdpSocket::from(socket), Arc::new(quinn::TokioRuntime))
}

/// TLS ciphers, with AES-128 first: every byte is encrypted, and it takes the fewest rounds.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds in seconds with a C compiler alone"
)]
pub fn crypto_provider() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    provider
        .cipher_suites
        .sort_by_key(|suite| suite.suite() != rustls::CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

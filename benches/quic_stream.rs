//! The ceiling for a producer: one bare quinn stream over loopback, with Lough's transport settings.
//!
//! Takes the largest UDP payload as its argument, and prints the rate as JSON.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use lough_client::transport::{MAX_UDP_PAYLOAD_BYTES, SERVER_NAME, bind, crypto_provider, transport_config};
use quinn::crypto::rustls::QuicClientConfig;
use quinn::rustls::pki_types::PrivatePkcs8KeyDer;
use quinn::{ClientConfig, ServerConfig, rustls};

const CHUNK_BYTES: usize = 1 << 20;
const CHUNKS: usize = 3000;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mtu = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(MAX_UDP_PAYLOAD_BYTES);
    let identity = rcgen::generate_simple_self_signed([SERVER_NAME.into()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let mut transport = transport_config(mtu);
    transport.max_concurrent_uni_streams(1_u32.into());
    let transport = Arc::new(transport);

    let mut server = ServerConfig::with_single_cert(vec![identity.cert.der().clone()], key.into())?;
    server.transport_config(transport.clone());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(identity.cert.der().clone())?;
    let tls = rustls::ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?;
    let mut client = ClientConfig::new(Arc::new(QuicClientConfig::try_from(
        tls.with_root_certificates(roots).with_no_client_auth(),
    )?));
    client.transport_config(transport);

    let loopback = ([127, 0, 0, 1], 0).into();
    let (receiver, sender) = (
        bind(loopback, Default::default(), Some(server), mtu)?,
        bind(loopback, Default::default(), None, mtu)?,
    );
    let connecting = sender.connect_with(client, receiver.local_addr()?, SERVER_NAME)?;
    let receiving = tokio::spawn(async move {
        let connection = receiver.accept().await.ok_or_else(|| anyhow::anyhow!("nobody connected"))?.await?;
        let (mut stream, mut chunks, mut received) =
            (connection.accept_uni().await?, vec![Bytes::new(); 64], 0);
        while let Some(count) = stream.read_chunks(&mut chunks).await? {
            received += chunks[..count].iter().map(Bytes::len).sum::<usize>();
        }
        anyhow::Ok(received)
    });

    let connection = connecting.await?;
    let (mut stream, chunk) =
        (connection.open_uni().await?, Bytes::from_iter(rand::random_iter::<u8>().take(CHUNK_BYTES)));
    let started = Instant::now();
    for _ in 0..CHUNKS {
        stream.write_chunk(chunk.clone()).await?;
    }
    stream.finish()?;
    let received = receiving.await??;
    anyhow::ensure!(received == CHUNKS * CHUNK_BYTES, "only {received} bytes arrived");
    println!("{{\"bytes_per_second\": {}}}", received as f64 / started.elapsed().as_secs_f64());
    Ok(())
}

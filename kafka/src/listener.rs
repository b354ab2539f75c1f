//! Where the front end listens, and whom it lets in.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use lough_common::{Error, Result, limits};
use lough_log_server::Credentials;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

/// What Kafka's clients call `security.protocol`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Security {
    /// Whether connections are encrypted.
    pub tls: bool,
    /// Whether clients have to authenticate.
    pub sasl: bool,
}

impl FromStr for Security {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_uppercase().replace('-', "_").as_str() {
            "PLAINTEXT" => Ok(Self { tls: false, sasl: false }),
            "SSL" => Ok(Self { tls: true, sasl: false }),
            "SASL_PLAINTEXT" => Ok(Self { tls: false, sasl: true }),
            "SASL_SSL" => Ok(Self { tls: true, sasl: true }),
            _ => Err(Error::invalid("expected PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")),
        }
    }
}

impl TryFrom<String> for Security {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// The settings of the Kafka front end.
#[derive(Clone, Debug)]
pub struct KafkaConfig {
    /// Where it listens.
    pub address: SocketAddr,
    /// The `host:port` that clients are told to use. Without one, each is told the address that it has reached.
    pub advertised: Option<String>,
    /// How clients connect.
    pub security: Security,
    /// PEM files of a certificate chain and its key. Without them, the node's own authority signs a certificate.
    pub certificate: Option<(PathBuf, PathBuf)>,
    /// Whether it may do without SASL on an address other than loopback.
    pub anonymous_full_access: bool,
    /// Whether a topic is created when a client asks for it.
    pub creates_topics: bool,
    /// The partitions of a topic whose creator does not say.
    pub partitions: u32,
}

impl KafkaConfig {
    /// Plain text on this address, with Kafka's defaults.
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            advertised: None,
            security: Security::default(),
            certificate: None,
            anonymous_full_access: false,
            creates_topics: true,
            partitions: 1,
        }
    }

    /// Refuses settings that are unsafe or that contradict each other.
    pub fn check(&self) -> Result<()> {
        let fault = match () {
            _ if !self.security.sasl && !self.is_on_loopback() && !self.anonymous_full_access => format!(
                "anyone who reaches {} could read, write and delete every table; use --kafka-security SASL_SSL, or accept that with --kafka-anonymous-full-access",
                self.address
            ),
            _ if self.security.sasl && self.anonymous_full_access => {
                "with SASL nobody is anonymous; remove --kafka-anonymous-full-access".into()
            }
            _ if self.certificate.is_some() && !self.security.tls => {
                "a certificate needs --kafka-security SSL or SASL_SSL".into()
            }
            _ if self.security.tls
                && self.certificate.is_none()
                && self.advertised.is_none()
                && self.address.ip().is_unspecified() =>
            {
                "a certificate needs a host; name the one that clients use with --kafka-advertise".into()
            }
            _ if !(1..=limits::BUCKETS).contains(&self.partitions) => {
                format!("a topic has 1 to {} partitions; change --kafka-partitions", limits::BUCKETS)
            }
            _ => return self.advertised_endpoint().map(drop),
        };
        Err(Error::invalid(fault))
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        self.address.ip().to_canonical().is_loopback()
    }

    pub(crate) fn advertised_endpoint(&self) -> Result<Option<(String, u16)>> {
        let parse = |text: &String| {
            let endpoint = text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
            let (host, port) = endpoint
                .filter(|(host, port)| !host.is_empty() && !host.contains('/') && *port != 0)
                .ok_or_else(|| Error::invalid(format!("the advertised address {text:?} is not HOST:PORT")))?;
            Ok((host.trim_matches(['[', ']']).to_owned(), port))
        };
        self.advertised.as_ref().map(parse).transpose()
    }

    pub(crate) fn tls(&self, credentials: &Credentials) -> Result<TlsAcceptor> {
        let (chain, key) = match &self.certificate {
            Some((chain, key)) => (
                CertificateDer::pem_file_iter(chain)
                    .and_then(Iterator::collect)
                    .map_err(unreadable(chain))?,
                PrivateKeyDer::from_pem_file(key).map_err(unreadable(key))?,
            ),
            None => {
                let hosts = ["localhost".into(), "127.0.0.1".into(), self.address.ip().to_string()];
                let advertised = self.advertised_endpoint()?.map(|(host, _)| host);
                let (certificate, key) = credentials.issue(advertised.into_iter().chain(hosts).collect())?;
                (vec![certificate.into()], PrivatePkcs8KeyDer::from(key).into())
            }
        };
        let config = rustls::ServerConfig::builder_with_provider(lough_client::transport::crypto_provider())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|error| Error::invalid(format!("cannot use the certificate for Kafka: {error}")))?;
        Ok(Arc::new(config).into())
    }
}

fn unreadable(path: &Path) -> impl Fn(rustls::pki_types::pem::Error) -> Error {
    move |error| Error::invalid(format!("cannot read {} as PEM: {error}", path.display()))
}

//! The settings of the Kafka listener: flags, or the `[kafka]` table of a settings file.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail};
use lough_kafka::{KafkaConfig, Security};
use serde::Deserialize;

#[derive(Clone, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[command(next_help_heading = "Kafka")]
pub struct KafkaSettings {
    /// The address for Kafka's clients [default: 127.0.0.1:9092]
    #[arg(id = "kafka", long, value_name = "IP:PORT")]
    pub listen: Option<SocketAddr>,
    /// The address that they are told to use [default: the one that they have reached]
    #[arg(long = "kafka-advertise", value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. SASL takes the user admin and the token [default: PLAINTEXT]
    #[arg(long = "kafka-security", value_name = "PROTOCOL")]
    security: Option<Security>,
    /// A PEM certificate chain for TLS [default: one that DIR/ca.pem signs]
    #[arg(long = "kafka-certificate", value_name = "FILE")]
    certificate: Option<PathBuf>,
    /// The PEM key of that certificate
    #[arg(long = "kafka-key", value_name = "FILE")]
    key: Option<PathBuf>,
    /// Without SASL beyond loopback: let anyone who reaches the port read, write and delete
    #[arg(long = "kafka-anonymous-full-access")]
    anonymous_full_access: bool,
    /// Whether asking for a topic creates it [default: true]
    #[arg(long = "kafka-auto-create", value_name = "BOOL")]
    auto_create: Option<bool>,
    /// Partitions of a topic whose creator does not say [default: 1]
    #[arg(long = "kafka-partitions", value_name = "N")]
    partitions: Option<u32>,
}

impl KafkaSettings {
    /// These, with whatever they leave open from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            listen: self.listen.or(other.listen),
            advertise: self.advertise.or(other.advertise),
            security: self.security.or(other.security),
            certificate: self.certificate.or(other.certificate),
            key: self.key.or(other.key),
            anonymous_full_access: self.anonymous_full_access || other.anonymous_full_access,
            auto_create: self.auto_create.or(other.auto_create),
            partitions: self.partitions.or(other.partitions),
        }
    }

    pub(super) fn config(self, address: SocketAddr) -> Result<KafkaConfig> {
        if self.certificate.is_some() != self.key.is_some() {
            bail!("give both --kafka-certificate and --kafka-key, or neither");
        }
        let usual = KafkaConfig::new(address);
        let config = KafkaConfig {
            address,
            advertised: self.advertise,
            security: self.security.unwrap_or(usual.security),
            certificate: self.certificate.zip(self.key),
            anonymous_full_access: self.anonymous_full_access,
            creates_topics: self.auto_create.unwrap_or(usual.creates_topics),
            partitions: self.partitions.unwrap_or(usual.partitions),
        };
        config.check()?;
        Ok(config)
    }
}

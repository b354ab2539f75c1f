//! A node's settings, as its `--config` file has them.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use lough_common::options::{parse_duration, parse_size};
use lough_log_server::NodeConfig;
use lough_tiering::StoreOptions;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::KafkaSettings;

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub data_dir: PathBuf,
    pub warehouse: Option<String>,
    pub listen: Option<SocketAddr>,
    pub http: Option<SocketAddr>,
    pub flight: Option<SocketAddr>,
    pub flight_tls_host: Option<String>,
    pub any_port: bool,
    pub no_tiering: bool,
    pub store: StoreOptions,
    #[serde(deserialize_with = "size")]
    pub warehouse_cache: usize,
    pub kafka: KafkaSettings,
    pub shards: u16,
    #[serde(deserialize_with = "size")]
    pub key_cache: usize,
    #[serde(deserialize_with = "size")]
    pub request_memory: usize,
    #[serde(deserialize_with = "size")]
    pub query_memory: usize,
    #[serde(deserialize_with = "size")]
    pub checkpoint_size: usize,
    #[serde(deserialize_with = "duration")]
    pub checkpoint_interval: Duration,
    #[serde(deserialize_with = "duration")]
    pub producer_expiry: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        let node = NodeConfig::default();
        Self {
            data_dir: "./lough-data".into(),
            warehouse: None,
            listen: None,
            http: None,
            flight: None,
            flight_tls_host: None,
            any_port: false,
            no_tiering: false,
            store: StoreOptions::new(),
            warehouse_cache: 10 << 30,
            kafka: KafkaSettings::default(),
            shards: node.shards,
            key_cache: node.key_cache_bytes,
            request_memory: node.request_memory_bytes,
            query_memory: 2 << 30,
            checkpoint_size: node.checkpoint_bytes as usize,
            checkpoint_interval: node.checkpoint_interval,
            producer_expiry: node.producer_expiry,
        }
    }
}

impl Settings {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let text = std::fs::read_to_string(path)?;
            // The full error quotes its line, which may hold a store's secret.
            toml::from_str(&text).map_err(|error| {
                let line = text[..error.span().map_or(0, |span| span.start)].split('\n').count();
                let key = text
                    .lines()
                    .nth(line - 1)
                    .and_then(|line| line.split_once('='))
                    .map_or("", |(key, _)| key.trim());
                anyhow::anyhow!("line {line} {key}: {}", error.message())
            })
        };
        read().with_context(|| format!("cannot use the settings in {}", path.display()))
    }

    pub fn node(&self) -> NodeConfig {
        NodeConfig {
            shards: self.shards,
            key_cache_bytes: self.key_cache,
            request_memory_bytes: self.request_memory,
            checkpoint_bytes: self.checkpoint_size as u64,
            checkpoint_interval: self.checkpoint_interval,
            producer_expiry: self.producer_expiry,
        }
    }
}

fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let size_bytes = parse_size(&String::deserialize(deserializer)?).map_err(D::Error::custom)?;
    (size_bytes >= 1 << 20)
        .then_some(size_bytes as usize)
        .ok_or_else(|| D::Error::custom("expected at least 1mb"))
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let duration = parse_duration(&String::deserialize(deserializer)?).map_err(D::Error::custom)?;
    (duration >= Duration::from_millis(10))
        .then_some(duration)
        .ok_or_else(|| D::Error::custom("expected at least 10ms"))
}

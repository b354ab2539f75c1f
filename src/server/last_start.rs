//! What a node remembers of how it was last started, so that a restart needs no flags and a wrong
//! one does no harm.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lough_client::Client;
use lough_common::Error;
use lough_log_server::Node;
use lough_log_server::disk::{LocalDisk, replace_file};
use lough_tiering::{TableRead, Warehouse};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LastStart {
    pub data_dir: PathBuf,
    pub warehouse: String,
    pub quic_port: u16,
    pub kafka_port: u16,
    pub flight_port: u16,
    pub http_port: u16,
}

impl LastStart {
    pub fn load(folder: &Path) -> Result<Self> {
        let path = Self::path(folder);
        let parsed = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            text => text.map_err(anyhow::Error::from).and_then(|text| Ok(toml::from_str(&text)?)),
        };
        parsed.with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn save(&self) -> Result<()> {
        Ok(replace_file(&LocalDisk, &Self::path(&self.data_dir), toml::to_string(self)?.as_bytes())?)
    }

    /// The warehouse of a node in `folder` that was not given one.
    pub fn default_warehouse(&self, folder: &Path) -> Result<String> {
        if self.warehouse.is_empty() {
            return Ok(folder.join("warehouse").display().to_string());
        }
        match Path::new(&self.warehouse).strip_prefix(&self.data_dir) {
            Ok(inside) => Ok(folder.join(inside).display().to_string()),
            Err(_) if folder == self.data_dir => Ok(self.warehouse.clone()),
            // A copy has the same table ids, so it could write to and drop the original's lakes.
            Err(_) => bail!(
                "this data folder was last used at {}, with the warehouse {}; name that with --warehouse if the folder \
                 has moved, or a copy of it if this is a copy",
                self.data_dir.display(),
                self.warehouse
            ),
        }
    }

    /// Refuses a store that cannot keep commits apart. One that has passed before may be down, since the log
    /// takes writes without it.
    pub async fn check_store(&self, warehouse: &Warehouse) -> Result<()> {
        let is_known = warehouse.location() == self.warehouse;
        let patience = Duration::from_secs(if is_known { 5 } else { 120 });
        let silent = || Error::unavailable(format!("{} does not answer", warehouse.location()));
        match tokio::time::timeout(patience, warehouse.check_store()).await.unwrap_or_else(|_| Err(silent()))
        {
            Err(error) if is_known && error.is_retryable() => {
                tracing::warn!(%error, "starting without the warehouse")
            }
            checked => checked?,
        }
        Ok(())
    }

    /// Refuses another warehouse than the last, unless the lakes and the old log have been moved there. Tiering
    /// into it would leave each warehouse with half of them.
    pub async fn check_warehouse(&self, node: &Node, client: &Client, warehouse: &Warehouse) -> Result<()> {
        if warehouse.location() == self.warehouse {
            return Ok(());
        }
        let has_all = async {
            for task in client.lake_tasks().await?.0 {
                TableRead::lake(client, warehouse, &client.table(&task.name).await?).await?;
            }
            node.check_archive().await
        };
        has_all.await.or_else(|error| {
            let (new, old) = (warehouse.location(), &self.warehouse);
            bail!("{new} is not this node's warehouse ({error}); use {old}, or first move its contents there")
        })
    }

    fn path(folder: &Path) -> PathBuf {
        folder.join("last-start.toml")
    }
}

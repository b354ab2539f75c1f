//! What a node remembers of how it was last started, so that a restart needs no flags and a wrong
//! one does no harm.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use lough_client::Client;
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

    /// Refuses another warehouse than the last, unless the lakes have been moved there. Tiering
    /// into it would leave each warehouse with half of them.
    pub async fn check_warehouse(&self, node: &Client, warehouse: &Warehouse) -> Result<()> {
        if warehouse.location() == self.warehouse {
            return Ok(());
        }
        for task in node.lake_tasks().await?.0 {
            if let Err(error) = TableRead::lake(node, warehouse, &node.table(&task.name).await?).await {
                let (new, old) = (warehouse.location(), &self.warehouse);
                bail!(
                    "{new} is not this node's warehouse ({error}); use {old}, or first move its contents there"
                );
            }
        }
        Ok(())
    }

    fn path(folder: &Path) -> PathBuf {
        folder.join("last-start.toml")
    }
}

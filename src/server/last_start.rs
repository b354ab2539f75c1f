//! What a node remembers of how it was last started, so that a restart needs no flags.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lough_log_server::disk::{LocalDisk, replace_file};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LastStart {
    /// A warehouse outside the data folder.
    pub warehouse: Option<String>,
    pub quic_port: u16,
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

    pub fn save(&self, folder: &Path) -> Result<()> {
        Ok(replace_file(&LocalDisk, &Self::path(folder), toml::to_string(self)?.as_bytes())?)
    }

    fn path(folder: &Path) -> PathBuf {
        folder.join("last-start.toml")
    }
}

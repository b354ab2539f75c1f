//! `client.toml`: where a node is, and how to trust it and be trusted by it.

use std::fmt;
use std::path::{Path, PathBuf};

use lough_common::{Error, Result};
use serde::{Deserialize, Serialize};

/// How to reach a node. `lough serve` writes one to `client.toml` in its data folder.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// The QUIC address, as `host:port`.
    pub server: String,
    /// The address for Kafka's clients, as `host:port`.
    pub kafka: Option<String>,
    /// The address for Flight SQL, as `host:port`.
    pub flight: Option<String>,
    /// The HTTP address, as `host:port`.
    pub http: Option<String>,
    /// Where the lake is.
    pub warehouse: Option<String>,
    /// The certificate that the node's own must be signed by.
    pub ca: PathBuf,
    /// The secret that says who the client is.
    pub token: String,
}

impl Profile {
    /// Reads a profile. A relative `ca` is taken from the profile's folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failure = |cause: &dyn fmt::Display| {
            Error::invalid(format!("cannot read the profile {}: {cause}", path.display()))
        };
        let text = std::fs::read_to_string(path).map_err(|error| failure(&error))?;
        // Only the message, since the full error quotes a line, which may hold the token.
        let profile: Self = toml::from_str(&text).map_err(|error| failure(&error.message()))?;
        Ok(Self { ca: path.with_file_name("").join(&profile.ca), ..profile })
    }

    /// The text of the profile's file.
    pub fn to_toml(&self) -> Result<String> {
        toml::to_string(self).map_err(Error::invalid)
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").field("server", &self.server).field("ca", &self.ca).finish_non_exhaustive()
    }
}

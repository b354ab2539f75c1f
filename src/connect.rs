//! How client commands find their node.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use lough_client::{Client, Profile};

#[derive(clap::Args)]
pub struct ProfileArgs {
    /// The client.toml that `lough serve` wrote
    #[arg(
        long,
        value_name = "FILE",
        env = "LOUGH_PROFILE",
        default_value = "./lough-data/client.toml",
        global = true
    )]
    profile: PathBuf,
}

impl ProfileArgs {
    pub fn load(&self) -> Result<Profile> {
        ensure!(
            self.profile.is_file(),
            "there is no profile at {}; start a node with `lough serve`, or name its client.toml with --profile or LOUGH_PROFILE",
            self.profile.display()
        );
        Ok(Profile::load(&self.profile)?)
    }

    pub async fn connect(&self) -> Result<Client> {
        Ok(Client::connect(&self.load()?).await?)
    }
}

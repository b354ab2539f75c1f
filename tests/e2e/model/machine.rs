//! A node whose power can go at any moment.

use std::sync::Arc;

use lough_client::{Client, Result};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::fixture::{Fixture, Site};
use crate::simulated_disk::SimulatedDisk;
use crate::switchboard::Switchboard;

/// The node, and the means to bring it back.
pub struct Machine {
    pub fixture: Fixture,
    disk: SimulatedDisk,
    switchboard: Switchboard,
    random: SmallRng,
}

impl Machine {
    /// A node on a simulated disk, with small limits, and a client that follows it across restarts.
    pub async fn start(random: &mut SmallRng) -> (Self, Client) {
        let disk = SimulatedDisk::default();
        let mut site = Site { disk: Arc::new(disk.clone()), ..Site::new() };
        site.config.checkpoint_bytes = 512 << 10;
        site.config.key_cache_bytes = if random.random() { 8 << 10 } else { 64 << 20 };
        let fixture = site.start().await;
        let switchboard = Switchboard::new(&fixture.session);
        let client = switchboard.client();
        (Self { fixture, disk, switchboard, random: SmallRng::seed_from_u64(random.random()) }, client)
    }

    /// Does something that must change no row: a checkpoint, retention, a sweep, a power cut or a restart.
    pub async fn disturb(&mut self) {
        let node = self.fixture.node.clone();
        match self.random.random_range(0..6) {
            0..2 => _ = self.risk(node.checkpoint()).await,
            2 => _ = self.risk(node.enforce_retention()).await,
            3 => _ = self.risk(node.sweep()).await,
            4 => self.reboot().await,
            _ => {
                node.shutdown().await.unwrap();
                self.reboot().await;
            }
        }
    }

    /// The power may go again during recovery, and key state may be lost with it.
    async fn reboot(&mut self) {
        loop {
            self.disk = self.disk.reboot(&mut self.random);
            _ = self.fixture.node.shutdown().await;
            let site = Site { disk: Arc::new(self.disk.clone()), ..self.fixture.site.clone() };
            if self.random.random_bool(0.15) {
                _ = std::fs::remove_dir_all(site.data_dir().join("keys"));
            }
            if self.random.random_bool(0.2) {
                self.disk.cut_power_after(self.random.random_range(1..60));
            }
            let started = site.try_start().await;
            let powered = self.disk.keep_power();
            match started {
                Ok(fixture) => self.fixture = fixture,
                Err(error) => assert!(!powered, "recovery failed: {error}"),
            }
            if powered {
                return self.switchboard.switch_to(&self.fixture.session);
            }
        }
    }

    /// Runs an operation, during which the power may go. Only then may the operation fail.
    pub async fn risk<T>(&mut self, operation: impl Future<Output = Result<T>>) -> Option<T> {
        if self.random.random_bool(0.25) {
            let most = if self.random.random() { 12 } else { 60 };
            self.disk.cut_power_after(self.random.random_range(1..most));
        }
        let (mut operation, mut rebooted) = (std::pin::pin!(operation), false);
        let result = loop {
            let node = self.fixture.node.clone();
            tokio::select! {
                result = &mut operation => break result,
                cause = node.stopped() => {
                    assert!(!self.disk.keep_power(), "the node stopped by itself: {cause}");
                    rebooted = true;
                    self.reboot().await;
                }
            }
        };
        if !self.disk.keep_power() {
            rebooted = true;
            self.reboot().await;
        }
        result.inspect_err(|error| assert!(rebooted, "an operation failed with the power on: {error}")).ok()
    }
}

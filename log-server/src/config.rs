//! A node's settings.

use std::time::Duration;

/// How a node uses its machine. None of this weakens durability.
#[derive(Clone, Debug)]
pub struct NodeConfig {
    /// Consensus groups that the buckets are spread over. Fixed when the data folder is made.
    pub shards: u16,
    /// Memory for the rows of primary-key tables. The rest are read from disk.
    pub key_cache_bytes: usize,
    /// Memory for requests that are received and not yet applied. Clients wait when it is full.
    pub request_memory_bytes: usize,
    /// Journal written between checkpoints. A restart replays up to three times this.
    pub checkpoint_bytes: u64,
    /// The longest time between checkpoints, while anything is written.
    pub checkpoint_interval: Duration,
    /// How long an idle producer's last writes are remembered, to answer its retries.
    pub producer_expiry: Duration,
}

impl Default for NodeConfig {
    fn default() -> Self {
        Self {
            shards: 8,
            key_cache_bytes: 1 << 30,
            request_memory_bytes: 256 << 20,
            checkpoint_bytes: 256 << 20,
            checkpoint_interval: Duration::from_secs(30),
            producer_expiry: Duration::from_secs(24 * 60 * 60),
        }
    }
}

//! How long to wait between attempts, and when to give up.

use std::time::Duration;

use lough_common::{Error, Result};
use tokio::time::Instant;

/// How long producers and consumers keep trying by default.
pub(crate) const DEFAULT_PATIENCE: Duration = Duration::from_secs(120);
/// A read that has lasted this long has worked, whatever ends it.
pub(crate) const STEADY_AFTER: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Retry {
    patience: Duration,
    failing_since: Option<Instant>,
    pause: Duration,
}

impl Retry {
    pub fn new(patience: Duration) -> Self {
        Self { patience, failing_since: None, pause: FIRST_PAUSE }
    }

    pub fn succeeded(&mut self) {
        *self = Self::new(self.patience);
    }

    /// Waits before the next attempt, or gives the error back if there should be none.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        if !error.is_retryable() {
            return Err(error);
        }
        let failing = self.failing_since.get_or_insert_with(Instant::now).elapsed();
        if failing >= self.patience {
            return Err(error.context(format_args!("gave up after {} s", failing.as_secs())));
        }
        tokio::time::sleep(self.pause.mul_f64(rand::random_range(0.5..1.0))).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        Ok(())
    }
}

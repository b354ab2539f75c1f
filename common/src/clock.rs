//! The wall clock.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch.
pub fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |elapsed| elapsed.as_millis() as i64)
}

/// The time that is `age` before `time_ms`, or the earliest that there is.
pub fn before(time_ms: i64, age: Duration) -> i64 {
    time_ms.saturating_sub_unsigned(age.as_millis().try_into().unwrap_or(u64::MAX))
}

//! What an administrator can set for one group. Each config is declared once, here.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;

use crate::refusal::{Answer, Refusal};

const HOUR_MS: u32 = 60 * 60 * 1000;

macro_rules! declare {
    ($($field:ident: $type:ty = $key:literal, $default:literal, $parse:expr, $help:literal;)*) => {
        pub(crate) struct GroupConfig {
            $(#[doc = $help] pub $field: $type,)*
        }

        impl GroupConfig {
            /// Each one's name, default and help.
            pub const DECLARED: &[(&str, &str, &str)] = &[$(($key, $default, $help)),*];

            pub fn parse(given: &BTreeMap<String, String>) -> Answer<Self> {
                if let Some(key) = given.keys().find(|key| Self::DECLARED.iter().all(|(known, ..)| known != key)) {
                    return Err(Refusal::new(Code::InvalidConfig, format!("Lough does not support the group config '{key}'")));
                }
                let invalid = |key, expected| Refusal::new(Code::InvalidConfig, format!("'{key}' has to be {expected}"));
                Ok(Self { $($field: $parse(given.get($key).map_or($default, String::as_str)).map_err(|it| invalid($key, it))?,)* }).and_then(Self::checked)
            }
        }
    };
}

declare! {
    consumer_session: Duration = "consumer.session.timeout.ms", "45000", millis(1000..=HOUR_MS),
        "How long a member on the consumer protocol may be silent.";
    consumer_heartbeat: Duration = "consumer.heartbeat.interval.ms", "500", millis(50..=HOUR_MS),
        "How often it is asked for a heartbeat. A partition changes hands in about two.";
    share_session: Duration = "share.session.timeout.ms", "45000", millis(1000..=HOUR_MS),
        "How long a member of a share group may be silent.";
    share_heartbeat: Duration = "share.heartbeat.interval.ms", "1000", millis(50..=HOUR_MS),
        "How often it is asked for a heartbeat.";
    share_from_earliest: bool = "share.auto.offset.reset", "latest", either("latest", "earliest"),
        "Where a share group starts in a partition that is new to it.";
    share_committed: bool = "share.isolation.level", "read_uncommitted", either("read_uncommitted", "read_committed"),
        "Whether it gets only committed records.";
    record_lock: Duration = "share.record.lock.duration.ms", "30000", millis(1000..=HOUR_MS),
        "How long a member has a record before another may get it.";
    delivery_limit: u32 = "share.delivery.count.limit", "5", number(1..=100),
        "Deliveries after which a record that was not accepted is given up.";
}

impl GroupConfig {
    fn checked(self) -> Answer<Self> {
        if self.consumer_heartbeat >= self.consumer_session || self.share_heartbeat >= self.share_session {
            return Err(Refusal::new(
                Code::InvalidConfig,
                "a session has to be longer than the heartbeat's interval",
            ));
        }
        Ok(self)
    }
}

fn number(range: RangeInclusive<u32>) -> impl Fn(&str) -> Result<u32, String> {
    move |text| {
        let expected = || format!("a number from {} to {}", range.start(), range.end());
        text.parse().ok().filter(|number| range.contains(number)).ok_or_else(expected)
    }
}

fn millis(range: RangeInclusive<u32>) -> impl Fn(&str) -> Result<Duration, String> {
    move |text| number(range.clone())(text).map(|ms| Duration::from_millis(ms.into()))
}

/// Whether the text is the second of two words.
fn either(first: &'static str, second: &'static str) -> impl Fn(&str) -> Result<bool, String> {
    move |text| {
        (text == first || text == second)
            .then_some(text == second)
            .ok_or_else(|| format!("{first} or {second}"))
    }
}

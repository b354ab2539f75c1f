//! The value of `--from`.

use std::str::FromStr;

use anyhow::{Result, anyhow};
use arrow::array::AsArray;
use arrow::datatypes::TimestampMillisecondType;
use lough_client::{DataType, Start};
use lough_common::clock::now_ms;
use lough_files::parse_value;

#[derive(Clone)]
pub struct From(pub Start);

impl FromStr for From {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let time = || {
            let age = || {
                Some(now_ms().saturating_sub_unsigned(
                    humantime::parse_duration(text).ok()?.as_millis().try_into().ok()?,
                ))
            };
            let instant = || {
                parse_value(text, &DataType::TimestampLtz(3))
                    .ok()?
                    .as_primitive::<TimestampMillisecondType>()
                    .iter()
                    .next()?
            };
            // A short number is a year or a date, and not a moment in 1970.
            text.parse().ok().filter(|_| text.len() > 10 || text == "0").or_else(instant).or_else(age)
        };
        Ok(Self(match text.to_ascii_lowercase().as_str() {
            "snapshot" => Start::Snapshot,
            "earliest" => Start::Earliest,
            "latest" => Start::Latest,
            _ => Start::Time(time().ok_or_else(|| {
                anyhow!("expected snapshot, earliest, latest, or a time such as 2024-05-01T12:00:00Z")
            })?),
        }))
    }
}

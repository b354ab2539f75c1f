//! How option values are spelled.

use std::time::Duration;

use crate::batch::Compression;
use crate::{Error, Result, limits};

/// Parses `30s`, `3 min` or `7 d`. A bare number is milliseconds, as in Flink.
pub fn parse_duration(text: &str) -> Result<Duration> {
    if let Ok(millis) = text.parse() {
        return Ok(Duration::from_millis(millis));
    }
    humantime::parse_duration(&text.to_ascii_lowercase())
        .map_err(|_| Error::invalid("expected a duration such as 500ms, 30s, 3 min or 7d"))
}

/// Parses `4096`, `64kb` or `1 GB`. Units are powers of 1024, as in Paimon.
pub fn parse_size(text: &str) -> Result<u64> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" | "bytes" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        "t" | "tb" | "tib" => Some(40),
        _ => None,
    };
    shift
        .zip(number.parse::<u64>().ok())
        .and_then(|(shift, number)| number.checked_mul(1 << shift))
        .ok_or_else(|| Error::invalid("expected a size such as 64kb, 128mb or 2gb"))
}

pub(super) fn parse_optional_size(text: &str) -> Result<Option<u64>> {
    (text != "-1").then(|| parse_size(text)).transpose()
}

pub(super) fn size_between(least: u64, most: u64) -> impl Fn(&str) -> Result<u64> {
    move |text| match parse_size(text)? {
        size if size < least => Err(Error::invalid(format!("expected at least {least} bytes"))),
        size if size > most => Err(Error::invalid(format!("expected at most {most} bytes"))),
        size => Ok(size),
    }
}

pub(super) fn count_between(least: u32, most: u32) -> impl Fn(&str) -> Result<u32> {
    move |text| {
        let count = text.parse().ok().filter(|count| (least..=most).contains(count));
        count.ok_or_else(|| Error::invalid(format!("expected a whole number from {least} to {most}")))
    }
}

pub(super) fn only(value: &'static str) -> impl Fn(&str) -> Result<()> {
    move |text| match text.eq_ignore_ascii_case(value) {
        true => Ok(()),
        false => Err(Error::invalid(format!("Lough supports only '{value}'"))),
    }
}

pub(super) fn parse_buckets(text: &str) -> Result<Option<u32>> {
    (text != "-1").then(|| count_between(1, limits::BUCKETS)(text)).transpose()
}

pub(super) fn parse_names(text: &str) -> Result<Vec<String>> {
    Ok(text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect())
}

pub(super) fn parse_bool(text: &str) -> Result<bool> {
    text.to_ascii_lowercase().parse().map_err(|_| Error::invalid("expected true or false"))
}

pub(super) fn parse_compression(text: &str) -> Result<Compression> {
    match text.to_ascii_lowercase().as_str() {
        "none" => Ok(Compression::None),
        "lz4" | "lz4_frame" => Ok(Compression::Lz4),
        "zstd" => Ok(Compression::Zstd),
        _ => Err(Error::invalid("expected lz4, zstd or none")),
    }
}

//! How option values are spelled.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::batch::Compression;
use crate::kafka::Codec;
use crate::{Error, Result, limits};

/// How writes to one key combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MergeEngine {
    /// The last row wins.
    Deduplicate,
    /// The first row stays.
    FirstRow,
    /// Each write fills in the columns that it has values for.
    PartialUpdate,
    /// Each column is folded by a function.
    Aggregation,
}

impl MergeEngine {
    /// Whether a row is made from many writes, and is not just one of them.
    pub fn folds(self) -> bool {
        matches!(self, Self::PartialUpdate | Self::Aggregation)
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        let all = [Self::Deduplicate, Self::FirstRow, Self::PartialUpdate, Self::Aggregation];
        let engine = all.into_iter().find(|engine| engine.to_string().eq_ignore_ascii_case(text));
        engine.ok_or_else(|| Error::invalid("expected deduplicate, first-row, partial-update or aggregation"))
    }
}

impl fmt::Display for MergeEngine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["deduplicate", "first-row", "partial-update", "aggregation"][*self as usize])
    }
}

/// What a topic does about old records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cleanup {
    /// Whether segments go by age and size.
    pub deletes: bool,
    /// Whether only each key's last record stays.
    pub compacts: bool,
}

impl Cleanup {
    pub(super) fn parse(text: &str) -> Result<Self> {
        parse_names(text).iter().try_fold(Self::default(), |cleanup, policy| match policy.as_str() {
            "delete" => Ok(Self { deletes: true, ..cleanup }),
            "compact" => Ok(Self { compacts: true, ..cleanup }),
            _ => Err(Error::invalid("expected delete, compact, or both with a comma")),
        })
    }
}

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

pub(super) fn parse_millis(text: &str) -> Result<Duration> {
    count_between(0, i64::MAX as u64)(text).map(Duration::from_millis)
}

pub(super) fn parse_optional_millis(text: &str) -> Result<Option<Duration>> {
    (text != "-1").then(|| parse_millis(text)).transpose()
}

pub(super) fn parse_millionths(text: &str) -> Result<u32> {
    let share = text.parse().ok().filter(|share| (0.0..=1.0).contains(share));
    share
        .map(|share: f64| (share * 1e6) as u32)
        .ok_or_else(|| Error::invalid("expected a number from 0 to 1"))
}

pub(super) fn parse_codec(text: &str) -> Result<Option<Codec>> {
    let names = ["uncompressed", "gzip", "snappy", "lz4", "zstd"];
    match names.into_iter().zip(Codec::ALL).find(|(name, _)| *name == text) {
        None if text != "producer" => Err(Error::invalid(format!("expected producer, {}", names.join(", ")))),
        found => Ok(found.map(|(_, codec)| codec)),
    }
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

pub(super) fn count_between<T: FromStr + Ord + Copy + fmt::Display>(
    least: T,
    most: T,
) -> impl Fn(&str) -> Result<T> {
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

/// Whether the text is the second of two words.
pub(super) fn either(first: &'static str, second: &'static str) -> impl Fn(&str) -> Result<bool> {
    move |text| match [first, second].map(|word| text.eq_ignore_ascii_case(word)) {
        [false, false] => Err(Error::invalid(format!("expected {first} or {second}"))),
        [_, is_second] => Ok(is_second),
    }
}

pub(super) fn optional_text(text: &str) -> Result<Option<String>> {
    Ok((!text.is_empty()).then(|| text.into()))
}

pub(super) fn optional_duration(text: &str) -> Result<Option<Duration>> {
    (!text.is_empty()).then(|| parse_duration(text)).transpose()
}

pub(super) fn parse_changelog_producer(text: &str) -> Result<bool> {
    match text.to_ascii_lowercase().as_str() {
        "none" => Ok(false),
        "input" | "lookup" | "full-compaction" => Ok(true),
        _ => Err(Error::invalid("expected none, input, lookup or full-compaction")),
    }
}

pub(super) fn names(text: &str) -> Result<Vec<String>> {
    Ok(parse_names(text))
}

/// Splits a list at its commas.
pub fn parse_names(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(String::from).collect()
}

pub(crate) fn parse_bool(text: &str) -> Result<bool> {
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

//! The time that a partition's values spell.

use arrow::array::{Array, RecordBatch};
use arrow::util::display::array_value_to_string;
use chrono::format::{Parsed, StrftimeItems, parse};

use crate::{Error, Result, Table};

/// Paimon's default spellings, and those in which Arrow writes timestamps.
const USUAL_FORMATS: &[&str] =
    &["%Y-%m-%d", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.fZ"];

/// Reads partitions' values as times in UTC, by `partition.timestamp-pattern` and
/// `partition.timestamp-formatter`.
#[derive(Debug)]
pub struct PartitionClock {
    pattern: Vec<Piece>,
    formats: Vec<String>,
}

#[derive(Debug)]
enum Piece {
    Text(String),
    /// One of the partition columns.
    Value(usize),
}

impl PartitionClock {
    /// Fails if the table's two options make no sense.
    pub fn new(table: &Table) -> Result<Self> {
        let options = &table.options;
        let pattern = match &options.partition_timestamp_pattern {
            Some(pattern) => pieces(pattern, &table.schema.names(&table.partition_key))?,
            None => vec![Piece::Value(0)],
        };
        let formats = match &options.partition_timestamp_formatter {
            Some(formatter) => vec![strftime(formatter)?],
            None => USUAL_FORMATS.iter().map(|format| format.to_string()).collect(),
        };
        Ok(Self { pattern, formats })
    }

    /// For each row of the partition columns, its time in milliseconds, if it spells one.
    pub fn times(&self, partitions: &RecordBatch) -> Vec<Option<i64>> {
        let time = |row: usize| {
            let texts = self.pattern.iter().map(|piece| match piece {
                Piece::Text(text) => Some(text.clone()),
                Piece::Value(column) => {
                    let column = partitions.columns().get(*column).filter(|column| column.is_valid(row))?;
                    array_value_to_string(column, row).ok()
                }
            });
            let text: String = texts.collect::<Option<_>>()?;
            self.formats.iter().find_map(|format| time_ms(&text, format))
        };
        (0..partitions.num_rows()).map(time).collect()
    }
}

fn time_ms(text: &str, format: &str) -> Option<i64> {
    let mut parsed = Parsed::new();
    parse(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    // Each is refused if the text has set it otherwise, which is as it should be.
    if parsed.hour_div_12().is_none() {
        _ = parsed.set_hour(0);
    }
    _ = parsed.set_minute(0);
    Some(parsed.to_naive_datetime_with_offset(0).ok()?.and_utc().timestamp_millis())
}

fn pieces(pattern: &str, names: &[String]) -> Result<Vec<Piece>> {
    let mut parts = pattern.split('$');
    let mut pieces = vec![Piece::Text(parts.next().unwrap_or_default().into())];
    for part in parts {
        let named = names.iter().enumerate().filter(|(_, name)| part.starts_with(*name));
        let Some((column, name)) = named.max_by_key(|(_, name)| name.len()) else {
            return Err(bad_pattern(names));
        };
        pieces.extend([Piece::Value(column), Piece::Text(part[name.len()..].into())]);
    }
    if pieces.len() == 1 { Err(bad_pattern(names)) } else { Ok(pieces) }
}

fn bad_pattern(names: &[String]) -> Error {
    let columns = names.join(", $");
    Error::invalid(format!("'partition.timestamp-pattern' has to be built from ${columns}, and no other $"))
}

/// Translates a pattern of Java's `DateTimeFormatter`.
fn strftime(formatter: &str) -> Result<String> {
    let refused = |cause: &str| {
        Error::invalid(format!(
            "'partition.timestamp-formatter' = '{formatter}' {cause}; use yyyy, MM, dd, HH, mm, ss, SSS and 'quoted text'"
        ))
    };
    let mut format = String::new();
    for (index, part) in formatter.split('\'').enumerate() {
        for run in part.chars().collect::<Vec<_>>().chunk_by(|left, right| left == right) {
            let run = String::from_iter(run);
            format += match run.as_str() {
                _ if index % 2 == 1 || !run.starts_with(|c: char| c.is_ascii_alphabetic()) => {
                    format += &run.replace('%', "%%");
                    continue;
                }
                "yyyy" | "uuuu" => "%Y",
                "M" | "MM" => "%m",
                "d" | "dd" => "%d",
                "H" | "HH" => "%H",
                "m" | "mm" => "%M",
                "s" | "ss" => "%S",
                "SSS" => "%3f",
                _ => return Err(refused(&format!("has {run}"))),
            };
        }
    }
    let has_day = ["%Y", "%m", "%d"].iter().all(|part| format.contains(part));
    if has_day { Ok(format) } else { Err(refused("does not give a year, a month and a day")) }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, StringArray};

    use super::*;
    use crate::{DataType, Field, TableDefinition, TableId, TableName};

    fn time(options: &[(&str, &str)], day: Option<&str>, hour: &str) -> Result<Option<i64>> {
        let fields = ["d", "dh", "value"].map(|name| Field::new(name, DataType::String));
        let mut definition = TableDefinition::new(fields)
            .partitioned_by(["d", "dh"])
            .option("partition.expiration-time", "1d");
        for (key, value) in options {
            definition = definition.option(format!("partition.timestamp-{key}"), value);
        }
        let table = Table::new(TableId(1), TableName::new("db", "t"), definition, 0)?;
        let column = |value| Arc::new(StringArray::from(vec![value])) as ArrayRef;
        let values = RecordBatch::try_from_iter([("d", column(day)), ("dh", column(Some(hour)))])?;
        Ok(PartitionClock::new(&table)?.times(&values)[0])
    }

    #[test]
    fn reads_the_first_column_or_a_pattern_of_several() {
        const HOUR_MS: i64 = 3_600_000;
        assert_eq!(time(&[], Some("1970-01-02"), "x"), Ok(Some(24 * HOUR_MS)));
        assert_eq!(time(&[("pattern", "$d $dh:00:00")], Some("1970-01-02"), "13"), Ok(Some(37 * HOUR_MS)));
        let compact = [("pattern", "$dT$dh"), ("formatter", "yyyyMMdd'T'HH")];
        assert_eq!(time(&compact, Some("19700102"), "12"), Ok(Some(36 * HOUR_MS)));
    }

    #[test]
    fn a_value_that_is_no_time_has_none() {
        for day in [None, Some(""), Some("19700102"), Some("1970-02-30"), Some("1970-01-02 and more")] {
            assert_eq!(time(&[], day, "0"), Ok(None));
        }
    }

    #[test]
    fn options_that_could_never_match_are_refused() {
        for option in
            [("pattern", "$month"), ("pattern", "d"), ("formatter", "yyyyMM"), ("formatter", "YYYY-MM-dd")]
        {
            assert!(time(&[option], None, "0").is_err(), "{option:?}");
        }
    }
}

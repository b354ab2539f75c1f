//! A partition's identity, and its folder.
//!
//! Partitions are told apart by their values, as manifests hold them, and never by their folders:
//! Paimon gives null, empty and blank text one folder.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType as Arrow, Int32Type, Int64Type, TimeUnit};
use arrow::temporal_conversions::{
    timestamp_ms_to_datetime, timestamp_ns_to_datetime, timestamp_us_to_datetime,
};
use arrow::util::display::{ArrayFormatter, FormatOptions, array_value_to_string};
use bytes::Bytes;
use lough_common::binary_row::BinaryRows;
use lough_common::{Error, Result, Table};

use super::decode_row;
use super::stored_row::{EMPTY_ROW, with_arity};

/// What Paimon calls a partition value that is null.
pub const DEFAULT_PARTITION: &str = "__DEFAULT_PARTITION__";
/// What file systems allow a folder's name.
const FOLDER_BYTES: usize = 255;
/// Half of what they allow a path, so that there is room for the warehouse's and the file's names.
const PATH_BYTES: usize = 2048;

/// The values of a partition's columns, as a stored row.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Partition(pub(super) Bytes);

impl Partition {
    /// All of a table that is not partitioned.
    pub const WHOLE: Self = Self(EMPTY_ROW);

    /// The table's partition columns, with a row for each of these.
    pub fn to_rows<'a>(table: &Table, partitions: impl IntoIterator<Item = &'a Self>) -> Result<RecordBatch> {
        let schema = table.schema.project(&table.partition_key)?.arrow().clone();
        let rows = partitions.into_iter().map(|partition| partition.values(table));
        let rows = rows.collect::<Result<Vec<_>>>()?;
        if rows.is_empty() {
            return Ok(RecordBatch::new_empty(schema));
        }
        let column = |column: usize| concat(&rows.iter().map(|row| &*row[column]).collect::<Vec<_>>());
        let columns = (0..schema.fields().len()).map(column).collect::<Result<_, _>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
    }

    /// The folders that Paimon derives from the values, outermost first. There are none if they would
    /// be too long, or if Paimon's readers do not agree on them.
    pub(super) fn folders(&self, table: &Table) -> Result<Option<Vec<String>>> {
        let (mut folders, mut path_bytes) = (Vec::new(), 0);
        for (&column, value) in table.partition_key.iter().zip(self.values(table)?) {
            let Some(value) = folder_value(&value)? else { return Ok(None) };
            let folder = format!("{}={}", escape(&table.schema.fields()[column].name), escape(&value));
            path_bytes += folder.len() + 1;
            if folder.len() > FOLDER_BYTES || path_bytes > PATH_BYTES {
                return Ok(None);
            }
            folders.push(folder);
        }
        Ok(Some(folders))
    }

    fn values(&self, table: &Table) -> Result<Vec<ArrayRef>> {
        decode_row(&table.schema, &table.partition_key, &self.0)
            .ok_or_else(|| Error::damaged(format!("a manifest of {} has a damaged partition", table.name)))
    }
}

/// Numbers partitions in the order in which it meets them.
#[derive(Default)]
pub(crate) struct Partitioner {
    pub partitions: Vec<Partition>,
    numbers: HashMap<Vec<u8>, usize>,
}

impl Partitioner {
    /// Each row's place in `partitions`, given its partition columns.
    pub fn number(&mut self, columns: &[ArrayRef], len: usize) -> Result<Vec<usize>> {
        let (mut rows, mut numbers) = (BinaryRows::new(columns)?, Vec::with_capacity(len));
        for row in 0..len {
            let row = rows.row(row);
            // Neighbours tend to share a partition.
            let last = numbers.last().copied().filter(|&last: &usize| self.partitions[last].0[4..] == *row);
            numbers.push(last.or_else(|| self.numbers.get(row).copied()).unwrap_or_else(|| {
                self.numbers.insert(row.to_vec(), self.partitions.len());
                self.partitions.push(Partition(with_arity(columns.len(), row)));
                self.partitions.len() - 1
            }));
        }
        Ok(numbers)
    }
}

/// Names each row of some partition columns, as in `day=2027-01-02/city=Cork`. Characters are escaped
/// as in Paimon's folders, null is `__DEFAULT_PARTITION__`, and no two partitions share a name.
pub fn partition_names(partitions: &RecordBatch) -> Result<StringArray> {
    let strict = FormatOptions::new().with_display_error(false);
    let text = |column: &dyn Array, row| ArrayFormatter::try_new(column, &strict)?.value(row).try_to_string();
    let name = |row| {
        let mut parts = Vec::new();
        for (field, column) in partitions.schema_ref().fields().iter().zip(partitions.columns()) {
            // A date or a time that is beyond the calendar goes by its number.
            let number = |_| text(&arrow::compute::cast(&column.slice(row, 1), &Arrow::Int64)?, 0);
            let value = match escape(&text(column, row).or_else(number)?) {
                _ if column.is_null(row) => DEFAULT_PARTITION.into(),
                value if value == DEFAULT_PARTITION => value.replacen('_', "%5F", 1),
                value => value,
            };
            parts.push(format!("{}={value}", escape(field.name())));
        }
        Ok(Some(parts.join("/")))
    };
    (0..partitions.num_rows()).map(name).collect()
}

/// A value as Paimon spells it by default, which is as Java prints what holds it: a date is its count
/// of days.
fn folder_value(value: &ArrayRef) -> Result<Option<String>> {
    Ok(match value.data_type() {
        _ if value.is_null(0) => Some(DEFAULT_PARTITION.into()),
        Arrow::Utf8 => match value.as_string::<i32>().value(0) {
            text if text.chars().all(is_blank) => Some(DEFAULT_PARTITION.into()),
            // Blank to Python or to Java 8, but not to the other readers.
            text if text.chars().all(|it| is_blank(it) || it.is_whitespace() || it == '\u{180e}') => None,
            text => Some(text.into()),
        },
        Arrow::Date32 | Arrow::Time32(_) => {
            Some(cast(value, &Arrow::Int32)?.as_primitive::<Int32Type>().value(0).to_string())
        }
        Arrow::Timestamp(unit, _) => {
            folder_timestamp(cast(value, &Arrow::Int64)?.as_primitive::<Int64Type>().value(0), *unit)
        }
        _ => Some(array_value_to_string(value, 0)?),
    })
}

/// Only for years of four digits and whole microseconds, which is all that Python can hold.
fn folder_timestamp(count: i64, unit: TimeUnit) -> Option<String> {
    let moment = match unit {
        TimeUnit::Nanosecond if count % 1000 != 0 => None,
        TimeUnit::Nanosecond => timestamp_ns_to_datetime(count),
        TimeUnit::Microsecond => timestamp_us_to_datetime(count),
        _ => timestamp_ms_to_datetime(count),
    };
    let text = moment?.format("%Y-%m-%dT%H:%M:%S%.f").to_string();
    (!text.starts_with(['+', '-'])).then(|| text.strip_suffix(":00").unwrap_or(&text).into())
}

/// Java's white space, which has the information separators and lacks the spaces that do not break.
fn is_blank(character: char) -> bool {
    matches!(character, '\u{1c}'..='\u{1f}')
        || character.is_whitespace() && !matches!(character, '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}')
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?[\\]^{}".contains(character) {
            escaped.push_str(&format!("%{:02X}", u32::from(character)));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

//! Rows together with what each does to its table.

use std::fmt;
use std::str::FromStr;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use arrow::datatypes::{
    DataType as Arrow, Decimal128Type, Time32MillisecondType, TimeUnit, TimestampMillisecondType,
};

use crate::merge::Form;
use crate::{Error, Result, Table, limits};

/// What a row does. The numbers are Paimon's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum RowKind {
    /// `+I`: a new row.
    Insert = 0,
    /// `-U`: a row as it was before an update.
    UpdateBefore = 1,
    /// `+U`: a row as it is after an update.
    UpdateAfter = 2,
    /// `-D`: a deleted row.
    Delete = 3,
}

impl RowKind {
    /// Every kind, at the index of its number.
    pub const ALL: [Self; 4] = [Self::Insert, Self::UpdateBefore, Self::UpdateAfter, Self::Delete];

    /// Whether the row takes something away.
    pub fn is_retraction(self) -> bool {
        matches!(self, Self::UpdateBefore | Self::Delete)
    }

    /// `+I`, `-U`, `+U` or `-D`.
    pub fn symbol(self) -> &'static str {
        ["+I", "-U", "+U", "-D"][self as usize]
    }
}

impl fmt::Display for RowKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.symbol())
    }
}

impl FromStr for RowKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let kind = Self::ALL.into_iter().find(|kind| kind.symbol().eq_ignore_ascii_case(text.trim()));
        kind.ok_or_else(|| Error::invalid(format!("{text:?} is not a row kind; use +I, -U, +U or -D")))
    }
}

/// Rows, each with its kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Changes {
    rows: RecordBatch,
    /// `None` when every row is an insert.
    kinds: Option<Vec<RowKind>>,
}

impl Changes {
    /// Rows that are all inserts. On a table with a primary key, an insert replaces its key's row.
    pub fn inserts(rows: RecordBatch) -> Self {
        Self { rows, kinds: None }
    }

    /// Rows with one kind each.
    pub fn new(rows: RecordBatch, kinds: Vec<RowKind>) -> Result<Self> {
        if kinds.len() != rows.num_rows() {
            return Err(Error::invalid(format!("{} rows came with {} kinds", rows.num_rows(), kinds.len())));
        }
        Ok(Self::normalized(rows, Some(kinds)))
    }

    fn normalized(rows: RecordBatch, kinds: Option<Vec<RowKind>>) -> Self {
        Self { rows, kinds: kinds.filter(|kinds| kinds.iter().any(|&kind| kind != RowKind::Insert)) }
    }

    /// The rows.
    pub fn rows(&self) -> &RecordBatch {
        &self.rows
    }

    /// The kinds, or `None` when every row is an insert.
    pub fn kinds(&self) -> Option<&[RowKind]> {
        self.kinds.as_deref()
    }

    /// The kind of one row.
    #[inline]
    pub fn kind(&self, row: usize) -> RowKind {
        self.kinds.as_ref().map_or(RowKind::Insert, |kinds| kinds[row])
    }

    /// The kinds as text: the `_op` column.
    pub fn symbols(&self) -> StringArray {
        StringArray::from_iter_values((0..self.len()).map(|row| self.kind(row).symbol()))
    }

    /// The number of rows.
    #[inline]
    pub fn len(&self) -> usize {
        self.rows.num_rows()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// About how many bytes the rows take uncompressed.
    pub fn size_bytes(&self) -> usize {
        self.rows.columns().iter().map(|column| size_bytes(column)).sum()
    }

    /// The same kinds on other columns of the same rows.
    pub fn with_rows(self, rows: RecordBatch) -> Self {
        debug_assert_eq!(rows.num_rows(), self.len());
        Self { rows, ..self }
    }

    /// `len` rows from `start` on, without copying them.
    pub fn slice(&self, start: usize, len: usize) -> Self {
        let kinds = self.kinds.as_ref().map(|kinds| kinds[start..start + len].to_vec());
        Self::normalized(self.rows.slice(start, len), kinds)
    }

    /// The rows at these positions.
    pub fn take(&self, positions: &UInt32Array) -> Result<Self> {
        let pick = |kinds: &Vec<RowKind>| positions.values().iter().map(|&row| kinds[row as usize]).collect();
        Ok(Self::normalized(take_record_batch(&self.rows, positions)?, self.kinds.as_ref().map(pick)))
    }

    /// The rows for which `wanted` is true.
    pub fn filter(&self, wanted: &BooleanArray) -> Result<Self> {
        if wanted.true_count() == self.len() {
            return Ok(self.clone());
        }
        let pick = |kinds: &Vec<RowKind>| {
            wanted.values().set_indices().filter(|&row| wanted.is_valid(row)).map(|row| kinds[row]).collect()
        };
        Ok(Self::normalized(filter_record_batch(&self.rows, wanted)?, self.kinds.as_ref().map(pick)))
    }

    /// All the parts, in order. There must be at least one, and they must have one schema.
    pub fn concat(parts: &[Self]) -> Result<Self> {
        let first = parts.first().ok_or_else(|| Error::internal("nothing to concatenate"))?;
        if parts.len() == 1 {
            return Ok(first.clone());
        }
        let rows = concat_batches(first.rows.schema_ref(), parts.iter().map(Self::rows))?;
        let all_kinds = || parts.iter().flat_map(|part| (0..part.len()).map(|row| part.kind(row))).collect();
        Ok(Self { rows, kinds: parts.iter().any(|part| part.kinds.is_some()).then(all_kinds) })
    }

    /// Cuts the rows into runs of at most `max_bytes`. A larger row gets a run to itself.
    pub fn split(self, max_bytes: usize) -> Vec<Self> {
        let parts = self.size_bytes().div_ceil(max_bytes).max(self.len().div_ceil(limits::BATCH_ROWS));
        if parts <= 1 || self.len() <= 1 {
            return vec![self];
        }
        let rows = self.len().div_ceil(parts);
        let part = |start: usize| self.slice(start, rows.min(self.len() - start)).split(max_bytes);
        (0..self.len()).step_by(rows).flat_map(part).collect()
    }

    /// Checks what Arrow's types leave open: row kinds, `NOT NULL`, and the range of decimals and
    /// times. The rows must have the table's columns, in order.
    pub fn check(&self, table: &Table) -> Result<()> {
        self.check_as(table, &Form::Whole)
    }

    /// Like [`Changes::check`], for a write of any form.
    pub fn check_as(&self, table: &Table, form: &Form) -> Result<()> {
        for kind in RowKind::ALL.into_iter().filter(|kind| self.kinds().is_some_and(|all| all.contains(kind)))
        {
            form.check_kind(table, kind)?;
        }
        for (position, (field, column)) in table.schema.fields().iter().zip(self.rows.columns()).enumerate() {
            let is_key = || table.schema.primary_key().contains(&position);
            let needs_value = |row| column.is_null(row) && (!self.kind(row).is_retraction() || is_key());
            let is_required =
                !field.nullable && column.null_count() > 0 && (form.names(position) || is_key());
            if is_required && (0..self.len()).any(needs_value) {
                return Err(Error::invalid(format!(
                    "column {:?} of {} cannot be null",
                    field.name, table.name
                )));
            }
            check_ranges(column).map_err(|error| error.context(format_args!("column {:?}", field.name)))?;
        }
        Ok(())
    }

    /// Refuses a row, a key or a partition's values that are too large. The rows must have the table's columns.
    pub fn check_sizes(&self, table: &Table) -> Result<()> {
        let part = |columns| self.rows.project(columns).map(Self::inserts);
        for (what, rows, limit) in [
            ("a primary key", &part(table.schema.primary_key())?, limits::KEY_BYTES),
            ("a partition's values", &part(&table.partition_key)?, limits::KEY_BYTES),
            ("a row", self, limits::ROW_BYTES),
        ] {
            if rows.size_bytes() > limit
                && rows.clone().split(limit).iter().any(|part| part.size_bytes() > limit)
            {
                return Err(Error::invalid(format!("{what} may take at most {} KiB", limit >> 10)));
            }
        }
        Ok(())
    }
}

impl From<RecordBatch> for Changes {
    fn from(rows: RecordBatch) -> Self {
        Self::inserts(rows)
    }
}

fn check_ranges(array: &dyn Array) -> Result<()> {
    const DAY_MS: i32 = 86_400_000;
    match array.data_type() {
        Arrow::Decimal128(precision, _) => {
            Ok(array.as_primitive::<Decimal128Type>().validate_decimal_precision(*precision)?)
        }
        Arrow::Time32(_) => {
            let mut times = array.as_primitive::<Time32MillisecondType>().iter().flatten();
            let outside = times.find(|ms| !(0..DAY_MS).contains(ms));
            outside.map_or(Ok(()), |ms| Err(Error::invalid(format!("{ms} ms is not a time of day"))))
        }
        // So that the column can be widened to microseconds.
        Arrow::Timestamp(TimeUnit::Millisecond, _) => {
            let mut times = array.as_primitive::<TimestampMillisecondType>().iter().flatten();
            let outside = times.find(|ms| ms.checked_mul(1000).is_none());
            outside
                .map_or(Ok(()), |ms| Err(Error::invalid(format!("{ms} ms is over 290,000 years from 1970"))))
        }
        Arrow::List(_) => check_ranges(array.as_list::<i32>().values()),
        Arrow::Map(..) => check_ranges(array.as_map().entries()),
        Arrow::Struct(_) => array.as_struct().columns().iter().try_for_each(|field| check_ranges(field)),
        _ => Ok(()),
    }
}

/// Counts only what a slice can reach, which Arrow's own estimates do not for nested arrays.
fn size_bytes(array: &dyn Array) -> usize {
    let span = |offsets: &[i32]| (offsets[0] as usize, (offsets[offsets.len() - 1] - offsets[0]) as usize);
    let children = |values: &dyn Array, (start, len)| size_bytes(&values.slice(start, len));
    let content = match array.data_type() {
        Arrow::Utf8 => span(array.as_string::<i32>().offsets()).1,
        Arrow::Binary => span(array.as_binary::<i32>().offsets()).1,
        Arrow::List(_) => children(array.as_list::<i32>().values(), span(array.as_list::<i32>().offsets())),
        Arrow::Map(..) => children(array.as_map().entries(), span(array.as_map().offsets())),
        Arrow::Struct(_) => return array.as_struct().columns().iter().map(|field| size_bytes(field)).sum(),
        other => return array.len() * other.primitive_width().unwrap_or(1),
    };
    content + array.len() * size_of::<i32>()
}

//! Gathers single records into Arrow columns.

use arrow::array::{ArrayData, ArrayRef, BooleanArray, NullBufferBuilder, RecordBatch, make_array};
use arrow::buffer::{Buffer, MutableBuffer};
use arrow::datatypes::{DataType as Arrow, TimeUnit};
use chrono::{DateTime, Timelike, Utc};
use lough_common::{Changes, DataType, Error, Field, Projection, Result, RowKind, Table, limits};

use crate::Value;

pub(crate) struct RecordBuilder {
    fields: Vec<Field>,
    projection: Projection,
    /// The fields that even a retraction must give.
    key: Vec<usize>,
    partition: Vec<usize>,
    columns: Vec<Column>,
    kinds: Vec<RowKind>,
    size_bytes: usize,
}

impl RecordBuilder {
    /// Takes values for the table's columns at these positions, of which `projection` has the Arrow form.
    pub fn new(table: &Table, positions: &[usize], projection: Projection) -> Self {
        let fields: Vec<Field> =
            positions.iter().map(|&column| table.schema.fields()[column].clone()).collect();
        let among =
            |key: &[usize]| (0..positions.len()).filter(|&place| key.contains(&positions[place])).collect();
        Self {
            key: among(table.schema.primary_key()),
            partition: among(&table.partition_key),
            columns: fields.iter().map(|field| Column::new(&field.data_type)).collect(),
            fields,
            projection,
            kinds: Vec::new(),
            size_bytes: 0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.kinds.is_empty()
    }

    pub fn is_full(&self, max_bytes: usize) -> bool {
        self.size_bytes >= max_bytes || self.kinds.len() == limits::BATCH_ROWS
    }

    /// Adds a record whole, or refuses it and stays as it was.
    pub fn push(&mut self, kind: RowKind, values: &[Value]) -> Result<()> {
        if values.len() != self.fields.len() {
            return Err(Error::invalid(format!(
                "expected {} values, not {}",
                self.fields.len(),
                values.len()
            )));
        }
        let mut size_bytes = 0;
        let misfit = self.columns.iter_mut().zip(&self.fields).zip(values).enumerate().find_map(
            |(position, ((column, field), value))| {
                let nullable = field.nullable || (kind.is_retraction() && !self.key.contains(&position));
                let pushed = column.push(&field.data_type, nullable, value);
                size_bytes += pushed.unwrap_or_default();
                pushed.is_none().then_some((field, value))
            },
        );
        let is_too_long = |key: &[usize]| {
            size_bytes > limits::KEY_BYTES
                && key.iter().map(|&position| self.columns[position].last_len()).sum::<usize>()
                    > limits::KEY_BYTES
        };
        let error = match misfit {
            Some((field, Value::Null)) => format!("column {:?} cannot be null", field.name),
            Some((field, value)) => {
                format!("{value:?} does not fit column {:?}, which is {}", field.name, field.data_type)
            }
            None if size_bytes > limits::ROW_BYTES => {
                format!("a row may take at most {} KiB", limits::ROW_BYTES >> 10)
            }
            None if is_too_long(&self.partition) => {
                format!("a partition's values may take at most {} KiB", limits::KEY_BYTES >> 10)
            }
            None if is_too_long(&self.key) => {
                format!("a primary key may take at most {} KiB", limits::KEY_BYTES >> 10)
            }
            None => {
                self.kinds.push(kind);
                self.size_bytes += size_bytes;
                return Ok(());
            }
        };
        self.columns.iter_mut().for_each(|column| column.truncate(self.kinds.len()));
        Err(Error::invalid(error))
    }

    /// Takes the records gathered so far.
    pub fn finish(&mut self) -> Result<Changes> {
        let schema = self.projection.arrow();
        let columns = self
            .columns
            .iter_mut()
            .zip(schema.fields())
            .map(|(column, field)| column.finish(field.data_type()));
        let rows = RecordBatch::try_new(schema.clone(), columns.collect::<Result<_>>()?)?;
        self.size_bytes = 0;
        Changes::new(rows, std::mem::take(&mut self.kinds))
    }
}

/// The buffers of one array. Which of them are used depends on its type.
struct Column {
    nulls: NullBufferBuilder,
    /// The bytes of one fixed-width value, or zero.
    width: usize,
    values: MutableBuffer,
    /// Empty, unless values have varying lengths.
    offsets: Vec<i32>,
    children: Vec<Column>,
}

impl Column {
    fn new(data_type: &DataType) -> Self {
        let children = match data_type {
            DataType::Array(element) => vec![Self::new(element)],
            DataType::Map(key, value) => vec![Self::new(key), Self::new(value)],
            DataType::Row(fields) => fields.iter().map(|field| Self::new(&field.data_type)).collect(),
            _ => Vec::new(),
        };
        let varying =
            matches!(data_type, DataType::String | DataType::Bytes | DataType::Array(_) | DataType::Map(..));
        let width =
            data_type.to_arrow().primitive_width().unwrap_or(usize::from(*data_type == DataType::Boolean));
        let offsets = if varying { vec![0] } else { Vec::new() };
        Self { nulls: NullBufferBuilder::new(0), width, values: MutableBuffer::new(0), offsets, children }
    }

    /// Returns the bytes added, or `None` if the value does not fit. Then the column must be truncated.
    #[inline]
    fn push(&mut self, data_type: &DataType, nullable: bool, value: &Value) -> Option<usize> {
        let mut size_bytes = self.width;
        match (data_type, *value) {
            (_, Value::Null) => return nullable.then(|| self.push_null()),
            (DataType::BigInt, Value::Integer(value)) => self.values.push(value),
            (DataType::Int, Value::Integer(value)) => self.values.push(i32::try_from(value).ok()?),
            (DataType::Double, Value::Float(value)) => self.values.push(value),
            (DataType::String, Value::String(text)) => size_bytes = self.push_bytes(text.as_bytes())?,
            (DataType::Bytes, Value::Bytes(bytes)) => size_bytes = self.push_bytes(bytes)?,
            (DataType::Boolean, Value::Boolean(value)) => self.values.push(u8::from(value)),
            _ => size_bytes += self.push_other(data_type, value)?,
        }
        self.nulls.append_non_null();
        Some(size_bytes)
    }

    /// The types that take more work, kept out of line. Returns the bytes added beyond the width.
    fn push_other(&mut self, data_type: &DataType, value: &Value) -> Option<usize> {
        match (data_type, *value) {
            (DataType::TinyInt, Value::Integer(value)) => self.values.push(i8::try_from(value).ok()?),
            (DataType::SmallInt, Value::Integer(value)) => self.values.push(i16::try_from(value).ok()?),
            (DataType::Float, Value::Float(value)) => {
                self.values
                    .push(Some(value as f32).filter(|narrow| narrow.is_finite() == value.is_finite())?);
            }
            (DataType::Decimal { .. }, Value::Integer(value)) => {
                return self.push_other(data_type, &Value::Decimal(value.into(), 0));
            }
            (&DataType::Decimal { precision, scale }, Value::Decimal(digits, given)) => {
                let factor = 10_i128.checked_pow(scale.abs_diff(given).into())?;
                let digits = if given <= scale {
                    digits.checked_mul(factor)?
                } else {
                    exact_quotient(digits, factor)?
                };
                self.values.push(
                    Some(digits).filter(|digits| digits.unsigned_abs() < 10_u128.pow(precision.into()))?,
                );
            }
            (DataType::Date, Value::Date(date)) => {
                self.values.push(arrow::datatypes::Date32Type::from_naive_date(date))
            }
            (DataType::Time(_), Value::Time(time)) => {
                let ms = exact_quotient(time.nanosecond().into(), 1_000_000).filter(|&ms| ms < 1000)?;
                self.values.push(time.num_seconds_from_midnight() as i32 * 1000 + ms as i32);
            }
            (&DataType::Timestamp(precision), Value::Timestamp(time)) => {
                self.values.push(in_unit(time.and_utc(), precision)?)
            }
            (&DataType::TimestampLtz(precision), Value::Instant(time)) => {
                self.values.push(in_unit(time, precision)?)
            }
            (DataType::Array(element), Value::Array(items)) => {
                let size: Option<usize> =
                    items.iter().map(|item| self.children[0].push(element, true, item)).sum();
                return Some(size? + self.end_value(self.children[0].nulls.len())?);
            }
            (DataType::Map(key_type, value_type), Value::Map(entries)) => {
                let push = |(key, value): &(Value, Value)| {
                    Some(
                        self.children[0].push(key_type, false, key)?
                            + self.children[1].push(value_type, true, value)?,
                    )
                };
                let size: Option<usize> = entries.iter().map(push).sum();
                return Some(size? + self.end_value(self.children[0].nulls.len())?);
            }
            (DataType::Row(fields), Value::Row(values)) if fields.len() == values.len() => {
                let cells = self.children.iter_mut().zip(fields).zip(values);
                return cells
                    .map(|((child, field), value)| child.push(&field.data_type, field.nullable, value))
                    .sum();
            }
            _ => return None,
        }
        Some(0)
    }

    #[inline]
    fn push_bytes(&mut self, bytes: &[u8]) -> Option<usize> {
        self.values.extend_from_slice(bytes);
        Some(bytes.len() + self.end_value(self.values.len())?)
    }

    #[inline]
    fn end_value(&mut self, end: usize) -> Option<usize> {
        self.offsets.push(end.try_into().ok()?);
        Some(size_of::<i32>())
    }

    fn push_null(&mut self) -> usize {
        self.nulls.append_null();
        self.values.extend_zeros(self.width);
        match self.offsets.last() {
            Some(&end) => self.end_value(end as usize).unwrap_or_default(),
            None => self.width + self.children.iter_mut().map(Self::push_null).sum::<usize>(),
        }
    }

    /// The bytes of the last value of a column that is not nested.
    fn last_len(&self) -> usize {
        self.offsets.last_chunk().map_or(self.width, |[start, end]| (end - start) as usize + size_of::<i32>())
    }

    fn truncate(&mut self, len: usize) {
        self.nulls.truncate(len);
        self.offsets.truncate(len + 1);
        let end = self.offsets.last().map(|&end| end as usize);
        self.values.truncate(end.unwrap_or(len * self.width));
        self.children.iter_mut().for_each(|child| child.truncate(end.unwrap_or(len)));
    }

    fn finish(&mut self, data_type: &Arrow) -> Result<ArrayRef> {
        let (len, nulls) = (self.nulls.len(), self.nulls.finish());
        // The next batch will be about as large, so its buffers start at that size.
        let spare = MutableBuffer::with_capacity(self.values.len() + self.values.len() / 8);
        let values = Buffer::from(std::mem::replace(&mut self.values, spare));
        let offsets = Buffer::from_slice_ref(&self.offsets);
        self.offsets.truncate(1);
        let mut children = |fields: &[arrow::datatypes::FieldRef]| -> Result<Vec<ArrayData>> {
            self.children
                .iter_mut()
                .zip(fields)
                .map(|(child, field)| Ok(child.finish(field.data_type())?.to_data()))
                .collect()
        };
        let data = ArrayData::builder(data_type.clone()).len(len).nulls(nulls.clone());
        let data = match data_type {
            Arrow::Boolean => {
                return Ok(std::sync::Arc::new(BooleanArray::new(
                    values.iter().map(|&byte| byte == 1).collect(),
                    nulls,
                )));
            }
            Arrow::Utf8 | Arrow::Binary => {
                let data = data.add_buffer(offsets).add_buffer(values);
                // SAFETY: `push_bytes` appended each value whole and recorded where it ends, and a
                // string column is given nothing but `str`s. Checking would read every byte again.
                return Ok(make_array(unsafe { data.build_unchecked() }));
            }
            Arrow::List(element) => {
                data.add_buffer(offsets).child_data(children(std::slice::from_ref(element))?)
            }
            Arrow::Map(entry, _) if let Arrow::Struct(pair) = entry.data_type() => {
                let pair = children(pair)?;
                let entries =
                    ArrayData::builder(entry.data_type().clone()).len(pair[0].len()).child_data(pair);
                data.add_buffer(offsets).add_child_data(entries.build()?)
            }
            Arrow::Struct(fields) => data.child_data(children(fields)?),
            _ => data.add_buffer(values),
        };
        Ok(make_array(data.build()?))
    }
}

fn exact_quotient(value: i128, divisor: i128) -> Option<i128> {
    (value % divisor == 0).then(|| value / divisor)
}

fn in_unit(time: DateTime<Utc>, precision: u8) -> Option<i64> {
    let nanos = time.timestamp_subsec_nanos();
    match DataType::timestamp_unit(precision) {
        TimeUnit::Nanosecond => time.timestamp_nanos_opt(),
        TimeUnit::Microsecond => nanos.is_multiple_of(1_000).then(|| time.timestamp_micros()),
        _ => nanos.is_multiple_of(1_000_000).then(|| time.timestamp_millis()),
    }
}

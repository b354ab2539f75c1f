//! One cell of a record.

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, Utc};

/// A value for one column. Most come from `.into()`.
///
/// A value has to fit its column exactly: an integer within the column's range, a decimal within
/// its digits, a time within its unit. Only a `FLOAT` column rounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// No value.
    Null,
    /// For `BOOLEAN`.
    Boolean(bool),
    /// For the integer types and `DECIMAL`.
    Integer(i64),
    /// For `FLOAT` and `DOUBLE`.
    Float(f64),
    /// For `DECIMAL`: the digits, and how many of them come after the point.
    Decimal(i128, u8),
    /// For `STRING`.
    String(&'a str),
    /// For `BYTES`.
    Bytes(&'a [u8]),
    /// For `DATE`.
    Date(NaiveDate),
    /// For `TIME`.
    Time(NaiveTime),
    /// For `TIMESTAMP`.
    Timestamp(NaiveDateTime),
    /// For `TIMESTAMP WITH LOCAL TIME ZONE`.
    Instant(DateTime<Utc>),
    /// For `ARRAY`.
    Array(&'a [Value<'a>]),
    /// For `MAP`.
    Map(&'a [(Value<'a>, Value<'a>)]),
    /// For `ROW`: its fields in order.
    Row(&'a [Value<'a>]),
}

macro_rules! from {
    ($($variant:ident($($source:ty),*)),*) => {$($(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*)*};
}

from!(
    Boolean(bool),
    Integer(i8, i16, i32, i64, u8, u16, u32),
    Float(f32, f64),
    String(&'a str),
    Bytes(&'a [u8]),
    Date(NaiveDate),
    Time(NaiveTime),
    Timestamp(NaiveDateTime),
    Instant(DateTime<Utc>)
);

impl<'a> From<&'a String> for Value<'a> {
    fn from(value: &'a String) -> Self {
        Self::String(value)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

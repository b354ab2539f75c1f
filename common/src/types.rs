//! Column types, and their Arrow form.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType as Arrow, Field as ArrowField, TimeUnit};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Error, FieldId, Result, limits};

/// The type of a column. Each is the Paimon type of the same name, and has exactly one Arrow type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DataType {
    /// True or false.
    Boolean,
    /// An 8-bit integer.
    TinyInt,
    /// A 16-bit integer.
    SmallInt,
    /// A 32-bit integer.
    Int,
    /// A 64-bit integer.
    BigInt,
    /// A 32-bit floating-point number.
    Float,
    /// A 64-bit floating-point number.
    Double,
    /// An exact number.
    Decimal {
        /// Digits in all, 1 to 38.
        precision: u8,
        /// Digits after the point.
        scale: u8,
    },
    /// UTF-8 text.
    String,
    /// Any bytes.
    Bytes,
    /// A day.
    Date,
    /// A time of day with 0 to 3 digits after the second, held as milliseconds.
    Time(u8),
    /// A wall-clock time with 0 to 9 digits after the second.
    Timestamp(u8),
    /// An instant with 0 to 9 digits after the second: `TIMESTAMP WITH LOCAL TIME ZONE`.
    TimestampLtz(u8),
    /// A list whose elements may be null.
    Array(#[serde(deserialize_with = "nested")] Box<DataType>),
    /// Keys, which are never null, and their values.
    Map(
        #[serde(deserialize_with = "nested")] Box<DataType>,
        #[serde(deserialize_with = "nested")] Box<DataType>,
    ),
    /// Named fields.
    Row(#[serde(deserialize_with = "nested")] Vec<Field>),
}

/// A column, or a field of a [`DataType::Row`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field {
    /// Assigned when the table is created.
    pub id: FieldId,
    /// Case-sensitive.
    pub name: String,
    /// The type.
    pub data_type: DataType,
    /// Whether it may be null.
    pub nullable: bool,
    /// The user's description.
    pub comment: Option<String>,
}

impl Field {
    /// A nullable field.
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { id: FieldId(0), name: name.into(), data_type, nullable: true, comment: None }
    }

    /// The same field, refusing nulls.
    pub fn not_null(self) -> Self {
        Self { nullable: false, ..self }
    }

    /// Visits the field and then those inside it, which is the order in which Paimon numbers them.
    pub(crate) fn visit_mut(&mut self, visit: &mut impl FnMut(&mut Self)) {
        visit(self);
        self.data_type.visit_fields(visit);
    }

    /// The field as Arrow has it.
    pub fn to_arrow(&self) -> ArrowField {
        ArrowField::new(&self.name, self.data_type.to_arrow(), self.nullable)
    }

    /// The field that holds an Arrow field's values without loss.
    pub fn from_arrow(field: &ArrowField) -> Result<Self> {
        let data_type = DataType::from_arrow(field.data_type())
            .map_err(|error| error.context(format_args!("column {:?}", field.name())))?;
        Ok(Self::new(field.name(), data_type))
    }
}

impl DataType {
    /// The unit in which timestamps of this precision are held.
    pub fn timestamp_unit(precision: u8) -> TimeUnit {
        match precision {
            0..=3 => TimeUnit::Millisecond,
            4..=6 => TimeUnit::Microsecond,
            _ => TimeUnit::Nanosecond,
        }
    }

    /// Whether values hold other values.
    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Map(..) | Self::Row(_))
    }

    /// What a null takes in Arrow, which is the least that any value does.
    pub fn least_bytes(&self) -> usize {
        crate::row::size::decoded_bytes(self, None)
    }

    /// Whether a column can change from this type to `wider`, with every value staying as it is.
    pub fn widens_to(&self, wider: &Self) -> bool {
        let digits = |data_type: &Self| match *data_type {
            Self::TinyInt => Some((3, 0)),
            Self::SmallInt => Some((5, 0)),
            Self::Int => Some((10, 0)),
            Self::BigInt => Some((19, 0)),
            Self::Decimal { precision, scale } => Some((precision.saturating_sub(scale), scale)),
            _ => None,
        };
        match (self, wider) {
            (Self::Float | Self::TinyInt | Self::SmallInt | Self::Int, Self::Double) => true,
            (Self::Time(from), Self::Time(to)) => from <= to,
            // Nanoseconds reach only from 1677 to 2262.
            (Self::Timestamp(from), Self::Timestamp(to))
            | (Self::TimestampLtz(from), Self::TimestampLtz(to)) => from <= to && (*to <= 6 || *from > 6),
            (Self::Decimal { .. }, Self::TinyInt | Self::SmallInt | Self::Int | Self::BigInt) => false,
            _ => digits(self).zip(digits(wider)).is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1),
        }
    }

    fn visit_fields(&mut self, visit: &mut impl FnMut(&mut Field)) {
        match self {
            Self::Array(element) => element.visit_fields(visit),
            Self::Map(key, value) => [key, value].into_iter().for_each(|part| part.visit_fields(visit)),
            Self::Row(fields) => fields.iter_mut().for_each(|field| field.visit_mut(visit)),
            _ => {}
        }
    }

    /// The Arrow type of this type's columns.
    pub fn to_arrow(&self) -> Arrow {
        match self {
            Self::Boolean => Arrow::Boolean,
            Self::TinyInt => Arrow::Int8,
            Self::SmallInt => Arrow::Int16,
            Self::Int => Arrow::Int32,
            Self::BigInt => Arrow::Int64,
            Self::Float => Arrow::Float32,
            Self::Double => Arrow::Float64,
            Self::Decimal { precision, scale } => Arrow::Decimal128(*precision, *scale as i8),
            Self::String => Arrow::Utf8,
            Self::Bytes => Arrow::Binary,
            Self::Date => Arrow::Date32,
            Self::Time(_) => Arrow::Time32(TimeUnit::Millisecond),
            Self::Timestamp(precision) => Arrow::Timestamp(Self::timestamp_unit(*precision), None),
            Self::TimestampLtz(precision) => {
                Arrow::Timestamp(Self::timestamp_unit(*precision), Some("UTC".into()))
            }
            Self::Array(element) => {
                Arrow::List(Arc::new(ArrowField::new("element", element.to_arrow(), true)))
            }
            Self::Map(key, value) => {
                let entry = vec![
                    ArrowField::new("key", key.to_arrow(), false),
                    ArrowField::new("value", value.to_arrow(), true),
                ];
                Arrow::Map(Arc::new(ArrowField::new_struct("key_value", entry, false)), false)
            }
            Self::Row(fields) => Arrow::Struct(fields.iter().map(Field::to_arrow).collect()),
        }
    }

    /// The type that holds an Arrow type's values.
    pub fn from_arrow(arrow: &Arrow) -> Result<Self> {
        let boxed = |field: &ArrowField| Self::from_arrow(field.data_type()).map(Box::new);
        Ok(match arrow {
            Arrow::Boolean => Self::Boolean,
            Arrow::Int8 => Self::TinyInt,
            Arrow::Int16 | Arrow::UInt8 => Self::SmallInt,
            Arrow::Int32 | Arrow::UInt16 => Self::Int,
            Arrow::Int64 | Arrow::UInt32 => Self::BigInt,
            Arrow::UInt64 => Self::Decimal { precision: 20, scale: 0 },
            Arrow::Float16 | Arrow::Float32 => Self::Float,
            Arrow::Float64 => Self::Double,
            Arrow::Decimal32(precision, scale @ 0..)
            | Arrow::Decimal64(precision, scale @ 0..)
            | Arrow::Decimal128(precision, scale @ 0..)
            | Arrow::Decimal256(precision @ ..=38, scale @ 0..) => {
                Self::Decimal { precision: *precision, scale: *scale as u8 }
            }
            Arrow::Null | Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => Self::String,
            Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => Self::Bytes,
            Arrow::Date32 | Arrow::Date64 => Self::Date,
            Arrow::Time32(_) | Arrow::Time64(_) => Self::Time(3),
            Arrow::Timestamp(unit, zone) => {
                let precision = match unit {
                    TimeUnit::Second => 0,
                    TimeUnit::Millisecond => 3,
                    TimeUnit::Microsecond => 6,
                    TimeUnit::Nanosecond => 9,
                };
                if zone.is_some() { Self::TimestampLtz(precision) } else { Self::Timestamp(precision) }
            }
            Arrow::List(element) | Arrow::LargeList(element) | Arrow::FixedSizeList(element, _) => {
                Self::Array(boxed(element)?)
            }
            Arrow::Map(entry, _) => match entry.data_type() {
                Arrow::Struct(pair) if pair.len() == 2 => Self::Map(boxed(&pair[0])?, boxed(&pair[1])?),
                other => return Err(Error::invalid(format!("a map cannot have entries of {other}"))),
            },
            Arrow::Struct(fields) => {
                Self::Row(fields.iter().map(|field| Field::from_arrow(field)).collect::<Result<_>>()?)
            }
            Arrow::Dictionary(_, values) => Self::from_arrow(values)?,
            other => return Err(Error::invalid(format!("Lough has no type for {other}; cast it first"))),
        })
    }
}

/// The type as SQL spells it. For types that are not nested, Paimon's schema files spell it so too.
impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::TinyInt => f.write_str("TINYINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Int => f.write_str("INT"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Float => f.write_str("FLOAT"),
            Self::Double => f.write_str("DOUBLE"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision}, {scale})"),
            Self::String => f.write_str("STRING"),
            Self::Bytes => f.write_str("BYTES"),
            Self::Date => f.write_str("DATE"),
            Self::Time(precision) => write!(f, "TIME({precision})"),
            Self::Timestamp(precision) => write!(f, "TIMESTAMP({precision})"),
            Self::TimestampLtz(precision) => write!(f, "TIMESTAMP({precision}) WITH LOCAL TIME ZONE"),
            Self::Array(element) => write!(f, "ARRAY<{element}>"),
            Self::Map(key, value) => write!(f, "MAP<{key}, {value}>"),
            Self::Row(fields) => {
                let fields: Vec<String> = fields
                    .iter()
                    .map(|field| {
                        let not_null = if field.nullable { "" } else { " NOT NULL" };
                        format!("`{}` {}{not_null}", field.name.replace('`', "``"), field.data_type)
                    })
                    .collect();
                write!(f, "ROW<{}>", fields.join(", "))
            }
        }
    }
}

/// Deserializes one level down, so that a message of endless nesting cannot overflow the stack.
fn nested<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    thread_local!(static DEPTH: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
    let depth = DEPTH.get();
    if depth > limits::NESTING {
        return Err(serde::de::Error::custom("types are nested too deeply"));
    }
    DEPTH.set(depth + 1);
    let value = T::deserialize(deserializer);
    DEPTH.set(depth);
    value
}

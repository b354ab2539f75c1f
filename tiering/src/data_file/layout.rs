//! The columns of a data file, and the Parquet types and field ids that Paimon gives them.

use std::sync::Arc;

use arrow::datatypes::{Schema as ArrowSchema, SchemaRef};
use lough_common::{DataType, Field, FieldId, Table};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

const KEY_ID_BASE: u32 = 1_073_741_823;
const NESTED_ID_BASE: i32 = 536_870_911;
const SEQUENCE_ID: FieldId = FieldId(2_147_483_646);
const KIND_ID: FieldId = FieldId(2_147_483_645);
pub(super) const SEQUENCE: &str = "_SEQUENCE_NUMBER";

/// A file's columns. With a primary key, a copy of the key less its partition columns, the sequence
/// number and the row kind come before the table's own.
pub(super) fn file_fields(table: &Table) -> Vec<Field> {
    let schema = &table.schema;
    let mut fields: Vec<Field> =
        table.lake_key().into_iter().map(|column| key_copy(&schema.fields()[column])).collect();
    if !fields.is_empty() {
        fields.push(Field { id: SEQUENCE_ID, ..Field::new(SEQUENCE, DataType::BigInt).not_null() });
        fields.push(Field { id: KIND_ID, ..Field::new("_VALUE_KIND", DataType::TinyInt).not_null() });
    }
    fields.extend_from_slice(schema.fields());
    fields
}

fn key_copy(field: &Field) -> Field {
    Field { id: FieldId(KEY_ID_BASE + field.id.0), name: format!("_KEY_{}", field.name), ..field.clone() }
}

pub(super) fn arrow_schema(fields: &[Field]) -> SchemaRef {
    Arc::new(ArrowSchema::new(fields.iter().map(Field::to_arrow).collect::<Vec<_>>()))
}

pub(super) fn parquet_schema(fields: &[Field]) -> Result<TypePtr> {
    Type::group_type_builder("paimon_schema").with_fields(columns(fields)?).build().map(Arc::new)
}

fn columns(fields: &[Field]) -> Result<Vec<TypePtr>> {
    let column = |field: &Field| {
        let id = field.id.0 as i32;
        Node { name: &field.name, nullable: field.nullable, id, field_id: id, depth: 0 }.of(&field.data_type)
    };
    fields.iter().map(column).collect()
}

/// A field, or an element, key or value `depth` levels inside the field `field_id`.
struct Node<'a> {
    name: &'a str,
    nullable: bool,
    id: i32,
    field_id: i32,
    depth: i32,
}

impl Node<'_> {
    fn of(&self, data_type: &DataType) -> Result<TypePtr> {
        let (physical, logical) = match *data_type {
            DataType::Array(ref element) => {
                let element = self.child("element").of(element)?;
                return self.group(Some(LogicalType::List), repeated("list", vec![element])?);
            }
            DataType::Map(ref key, ref value) => {
                let pair = vec![self.child("key").of(key)?, self.child("value").of(value)?];
                return self.group(Some(LogicalType::Map), repeated("key_value", pair)?);
            }
            DataType::Row(ref fields) => return self.group(None, columns(fields)?),
            DataType::Boolean => (Physical::BOOLEAN, None),
            DataType::TinyInt => (Physical::INT32, Some(LogicalType::integer(8, true))),
            DataType::SmallInt => (Physical::INT32, Some(LogicalType::integer(16, true))),
            DataType::Int => (Physical::INT32, None),
            DataType::BigInt => (Physical::INT64, None),
            DataType::Float => (Physical::FLOAT, None),
            DataType::Double => (Physical::DOUBLE, None),
            DataType::Decimal { precision, scale } => {
                let physical = match precision {
                    ..=9 => Physical::INT32,
                    10..=18 => Physical::INT64,
                    _ => Physical::FIXED_LEN_BYTE_ARRAY,
                };
                (physical, Some(LogicalType::decimal(scale.into(), precision.into())))
            }
            DataType::String => (Physical::BYTE_ARRAY, Some(LogicalType::String)),
            DataType::Bytes => (Physical::BYTE_ARRAY, None),
            DataType::Date => (Physical::INT32, Some(LogicalType::Date)),
            DataType::Time(_) => (Physical::INT32, Some(LogicalType::time(true, TimeUnit::MILLIS))),
            DataType::Timestamp(7..) | DataType::TimestampLtz(7..) => (Physical::INT96, None),
            DataType::Timestamp(precision) | DataType::TimestampLtz(precision) => {
                let unit = if precision <= 3 { TimeUnit::MILLIS } else { TimeUnit::MICROS };
                let is_instant = matches!(data_type, DataType::TimestampLtz(_));
                (Physical::INT64, Some(LogicalType::timestamp(is_instant, unit)))
            }
        };
        let mut leaf = Type::primitive_type_builder(self.name, physical).with_logical_type(logical);
        if let DataType::Decimal { precision, scale } = *data_type {
            leaf = leaf.with_precision(precision.into()).with_scale(scale.into());
            if physical == Physical::FIXED_LEN_BYTE_ARRAY {
                // The fewest bytes that hold this many digits and a sign.
                leaf = leaf.with_length((10_u128.pow(precision.into()).ilog2() + 2).div_ceil(8) as i32);
            }
        }
        leaf.with_repetition(self.repetition()).with_id(Some(self.id)).build().map(Arc::new)
    }

    /// Ids of map keys count down from the base, and those of elements and values up.
    fn child(&self, name: &'static str) -> Self {
        let (is_key, depth) = (name == "key", self.depth + 1);
        let distance = 1024 * self.field_id + depth;
        let id = if is_key { NESTED_ID_BASE - distance } else { NESTED_ID_BASE + distance };
        Self { name, nullable: !is_key, id, field_id: self.field_id, depth }
    }

    fn group(&self, logical: Option<LogicalType>, fields: Vec<TypePtr>) -> Result<TypePtr> {
        let group = Type::group_type_builder(self.name).with_logical_type(logical).with_fields(fields);
        group.with_repetition(self.repetition()).with_id(Some(self.id)).build().map(Arc::new)
    }

    fn repetition(&self) -> Repetition {
        if self.nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED }
    }
}

fn repeated(name: &str, fields: Vec<TypePtr>) -> Result<Vec<TypePtr>> {
    let group = Type::group_type_builder(name).with_repetition(Repetition::REPEATED).with_fields(fields);
    Ok(vec![Arc::new(group.build()?)])
}

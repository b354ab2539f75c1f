//! SQL's rules for storing a value in a column.
//!
//! Digits after the point that the column has no room for are rounded off a number and cut off a time.
//! Anything else that would change the value is an error: overflow, bad text, a fraction in an integer.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StructArray, make_array, new_null_array};
use arrow::compute::cast_with_options;
use arrow::datatypes::{DataType as Arrow, Float64Type, Int64Type, TimeUnit};
use arrow::util::display::array_value_to_string;
use lough_common::{DataType, Field, cast_exactly};

use crate::failure::{Failure, Result};
use crate::output::{STRICT, plain_type};

/// The values in the Arrow type of the field.
pub fn assign(values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let converted =
        cast(values, &plain_type(values.data_type())).and_then(|values| convert(&values, &field.data_type));
    converted
        .map_err(|failure| failure.context(format_args!("column `{}` is {}", field.name, field.data_type)))
}

fn convert(values: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    use DataType::*;
    let (source, arrow) = (values.data_type(), target.to_arrow());
    let is_text = *source == Arrow::Utf8;
    match (target, source, &arrow) {
        (_, Arrow::Null, _) => Ok(new_null_array(&arrow, values.len())),
        (Array(element), Arrow::List(_), _) => {
            with_content(values, &arrow, &convert(values.as_list::<i32>().values(), element)?)
        }
        (Map(key, value), Arrow::Map(..), Arrow::Map(entry, _))
            if let Arrow::Struct(pair) = entry.data_type() =>
        {
            let entries =
                vec![convert(values.as_map().keys(), key)?, convert(values.as_map().values(), value)?];
            with_content(values, &arrow, &StructArray::try_new(pair.clone(), entries, None)?)
        }
        (Row(fields), Arrow::Struct(given), Arrow::Struct(stored)) if given.len() == fields.len() => {
            // Fields go by name if they have the column's names, and otherwise by position, as `ROW(1, 2)` does.
            let row = values.as_struct();
            let by_name: Option<Vec<_>> =
                fields.iter().map(|field| row.column_by_name(&field.name)).collect();
            let children = by_name.unwrap_or_else(|| row.columns().iter().collect());
            let children = children.into_iter().zip(fields).map(|(child, field)| assign(child, field));
            Ok(Arc::new(StructArray::try_new(
                stored.clone(),
                children.collect::<Result<_>>()?,
                row.nulls().cloned(),
            )?))
        }
        (TinyInt | SmallInt | Int | BigInt, ..) if is_text || source.is_numeric() => {
            let integers = cast(values, &arrow)?;
            if source.is_floating() || source.is_decimal() {
                cast_exactly(values, &arrow)?;
            }
            Ok(integers)
        }
        (Float | Double, ..) if is_text || source.is_numeric() => to_float(values, &arrow),
        (Decimal { .. }, ..) if is_text || source.is_numeric() => cast(values, &arrow),
        (Boolean, Arrow::Boolean | Arrow::Utf8, _) | (Bytes, Arrow::Binary | Arrow::Utf8, _) => {
            cast(values, &arrow)
        }
        (String, ..) if !source.is_nested() => cast(values, &arrow),
        (Date, Arrow::Utf8 | Arrow::Date32 | Arrow::Date64, _) => cast(values, &arrow),
        (Time(precision), Arrow::Utf8 | Arrow::Time32(_) | Arrow::Time64(_), _) => {
            // Arrow would read a bare number as a count of nanoseconds.
            let mut texts = values.as_string_opt::<i32>().into_iter().flatten().flatten();
            if let Some(text) = texts.find(|text| !text.contains(':')) {
                return Err(Failure::invalid(format!("'{text}' is not a time; write HH:MM:SS")));
            }
            let nanoseconds = cast(values, &Arrow::Time64(TimeUnit::Nanosecond))?;
            cast(&cut(&nanoseconds, TimeUnit::Nanosecond, *precision)?, &arrow)
        }
        (Timestamp(precision) | TimestampLtz(precision), Arrow::Timestamp(unit, _), _) => {
            cast(&cut(values, *unit, *precision)?, &arrow)
        }
        (Timestamp(_) | TimestampLtz(_), Arrow::Utf8 | Arrow::Date32 | Arrow::Date64, _) => {
            convert(&cast(values, &arrow)?, target)
        }
        _ => {
            let given =
                DataType::from_arrow(source).map_or_else(|_| source.to_string(), |given| given.to_string());
            Err(Failure::invalid(format!("a value of type {given} does not go there; CAST it")))
        }
    }
}

/// Lists or maps of the same lengths, around other elements or entries.
fn with_content(collections: &ArrayRef, target: &Arrow, content: &dyn Array) -> Result<ArrayRef> {
    let shape = collections.to_data().into_builder().data_type(target.clone());
    Ok(make_array(shape.child_data(vec![content.to_data()]).build()?))
}

fn cast(values: &ArrayRef, target: &Arrow) -> Result<ArrayRef> {
    Ok(cast_with_options(values, target, &STRICT)?)
}

/// The nearest floats. A finite value must stay finite.
fn to_float(values: &ArrayRef, target: &Arrow) -> Result<ArrayRef> {
    // Through its text a decimal is rounded once, where Arrow's cast rounds it twice.
    let values = if values.data_type().is_decimal() { cast(values, &Arrow::Utf8)? } else { values.clone() };
    let floats = cast(&values, target)?;
    let widened = cast(&floats, &Arrow::Float64)?;
    for (row, float) in widened.as_primitive::<Float64Type>().iter().enumerate() {
        if float.is_some_and(f64::is_infinite) {
            let given = array_value_to_string(&values, row)?;
            if !given.to_ascii_lowercase().contains("inf") {
                return Err(Failure::invalid(format!("{given} is too large for it")));
            }
        }
    }
    Ok(floats)
}

/// Cuts 64-bit times down to `precision` digits after the second, towards the past.
fn cut(times: &ArrayRef, unit: TimeUnit, precision: u8) -> Result<ArrayRef> {
    let digits: u8 = match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond => 6,
        TimeUnit::Nanosecond => 9,
    };
    if digits <= precision {
        return Ok(times.clone());
    }
    let step = 10_i64.pow((digits - precision).into());
    let ticks = cast(times, &Arrow::Int64)?;
    let ticks = ticks
        .as_primitive::<Int64Type>()
        .unary::<_, Int64Type>(|tick| tick.saturating_sub(tick.rem_euclid(step)));
    cast(&(Arc::new(ticks) as ArrayRef), times.data_type())
}

#[cfg(test)]
mod tests {
    use lough_common::ErrorKind;

    use super::*;
    use crate::planning::{self, Planner};
    use crate::syntax;

    /// What a column of this type holds once it is given the value.
    async fn stored(value: &str, data_type: &str) -> Result<String> {
        let planner = Planner::new(&planning::state(Arc::default()), Default::default());
        let value = planner.value(syntax::parse_condition(value)?).await?.to_array()?;
        let field = Field::new("c", syntax::parse_type(data_type)?);
        let stored = assign(&value, &field)?;
        assert_eq!(stored.data_type(), &field.data_type.to_arrow());
        Ok(array_value_to_string(&stored, 0)?)
    }

    #[tokio::test]
    async fn values_keep_all_that_their_column_has_room_for() {
        for (value, data_type, expected) in [
            ("-128", "TINYINT", "-128"),
            ("-9223372036854775808", "BIGINT", "-9223372036854775808"),
            ("2.0", "INT", "2"),
            ("'42'", "INT", "42"),
            ("0.1234567890123456789", "DOUBLE", "0.12345678901234568"),
            ("-1.7976931348623157E308", "DOUBLE", "-1.7976931348623157e308"),
            ("'-Infinity'", "FLOAT", "-inf"),
            (
                "-1234567890123456789012345678.9012345678",
                "DECIMAL(38, 10)",
                "-1234567890123456789012345678.9012345678",
            ),
            (
                "99999999999999999999999999999999999999",
                "DECIMAL(38)",
                "99999999999999999999999999999999999999",
            ),
            ("1.005", "DECIMAL(5, 2)", "1.01"),
            ("12", "STRING", "12"),
            ("x'00ff'", "BYTES", "00ff"),
            ("TIME '23:59:59.999'", "TIME(3)", "23:59:59.999"),
            ("'23:59:59.999'", "TIME", "23:59:59"),
            ("TIMESTAMP '9999-12-31 23:59:59.999999'", "TIMESTAMP", "9999-12-31T23:59:59.999999"),
            ("TIMESTAMP '2024-01-01 00:00:00.123456789'", "TIMESTAMP(9)", "2024-01-01T00:00:00.123456789"),
            ("TIMESTAMP '1969-12-31 23:59:59.9999'", "TIMESTAMP(2)", "1969-12-31T23:59:59.990"),
            ("'2024-06-01 12:00:00+02:00'", "TIMESTAMP_LTZ(3)", "2024-06-01T10:00:00Z"),
            ("DATE '0001-01-01'", "TIMESTAMP(3)", "0001-01-01T00:00:00"),
            ("ARRAY[1, NULL, 2.5]", "ARRAY<DOUBLE>", "[1.0, , 2.5]"),
            ("ARRAY[]", "ARRAY<ROW<a INT>>", "[]"),
            ("ARRAY[ARRAY[], NULL, ARRAY[1]]", "ARRAY<ARRAY<INT>>", "[[], , [1]]"),
            (
                "ARRAY[ROW(1, 'a'), NULL, ROW(NULL, 'b')]",
                "ARRAY<ROW<n INT, s STRING>>",
                "[{n: 1, s: a}, , {n: , s: b}]",
            ),
            ("MAP['a', 1, 'b', NULL]", "MAP<STRING, TINYINT>", "{a: 1, b: }"),
            ("MAP[]", "MAP<STRING, INT>", "{}"),
            (
                "MAP[1, MAP['k', ARRAY['2024-01-02']]]",
                "MAP<INT, MAP<STRING, ARRAY<DATE>>>",
                "{1: {k: [2024-01-02]}}",
            ),
            ("named_struct('b', 1, 'a', 2)", "ROW<a INT, b INT>", "{a: 2, b: 1}"),
            ("CAST(NULL AS ROW<a INT NOT NULL>)", "ROW<a INT NOT NULL>", ""),
            ("CAST(ROW(1, 'x') AS ROW<a INT, b STRING>)", "ROW<a INT, b STRING>", "{a: 1, b: x}"),
            ("CAST(MAP['a', 1] AS MAP<STRING, INT>)", "MAP<STRING, INT>", "{a: 1}"),
            ("(SELECT max(value) FROM generate_series(1, 3))", "INT", "3"),
        ] {
            let result = stored(value, data_type).await.map_err(|failure| failure.0.to_string());
            assert_eq!(result.as_deref(), Ok(expected), "{value} as {data_type}");
        }
    }

    #[tokio::test]
    async fn a_refusal_names_types_as_sql_does() {
        for (value, data_type, expected) in [
            ("'Int32'", "INT", "'Int32' to value of INT type"),
            ("1e20", "DECIMAL(12, 2)", "DECIMAL"),
            ("128", "TINYINT", "to type TINYINT"),
        ] {
            let error = stored(value, data_type).await.unwrap_err().0.to_string();
            assert!(error.contains(expected) && !error.contains("Decimal128"), "{error}");
        }
    }

    #[tokio::test]
    async fn a_value_that_would_change_is_refused() {
        for (value, data_type) in [
            ("128", "TINYINT"),
            ("9223372036854775808", "BIGINT"),
            ("9223372036854775807 + 1", "BIGINT"),
            ("1.5", "INT"),
            ("'12x'", "INT"),
            ("1e39", "FLOAT"),
            ("999.995", "DECIMAL(5, 2)"),
            ("''", "DECIMAL(5, 2)"),
            ("CAST('NaN' AS DOUBLE)", "DECIMAL(5, 2)"),
            ("2", "BOOLEAN"),
            ("x'ff'", "STRING"),
            ("'2023-02-30'", "DATE"),
            ("'5'", "TIME"),
            ("1700000000", "TIMESTAMP"),
            ("TIMESTAMP '9999-01-01 00:00:00'", "TIMESTAMP(9)"),
            ("ARRAY[1, 300]", "ARRAY<TINYINT>"),
            ("MAP['a', 1, 'a', 2]", "MAP<STRING, INT>"),
            ("MAP[NULL, 1]", "MAP<STRING, INT>"),
            ("ROW(1, 2)", "ROW<a INT>"),
            ("ROW(NULL)", "ROW<a INT NOT NULL>"),
        ] {
            let result = stored(value, data_type).await;
            assert_eq!(
                result.map_err(|failure| failure.0.kind()),
                Err(ErrorKind::Invalid),
                "{value} as {data_type}"
            );
        }
    }
}

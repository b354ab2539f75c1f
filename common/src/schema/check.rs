//! What makes a list of columns valid.

use std::collections::HashSet;

use crate::{DataType, Error, Field, Result, limits};

/// Names that Lough or Paimon add beside a table's own columns. Paimon also adds `_KEY_<column>`.
pub const RESERVED_COLUMNS: &[&str] = &[
    "_op",
    "_bucket",
    "_offset",
    "_timestamp",
    "_SEQUENCE_NUMBER",
    "_VALUE_KIND",
    "_LEVEL",
    "_ROW_ID",
    "rowkind",
];

/// Checks a table's columns.
pub(super) fn fields(fields: &[Field]) -> Result<()> {
    siblings(fields, &mut 0, 0)?;
    let reserved = |name: &str| RESERVED_COLUMNS.contains(&name) || name.starts_with("_KEY_");
    match fields.iter().find(|field| reserved(&field.name)) {
        Some(Field { name, .. }) => {
            Err(Error::invalid(format!("the column name {name:?} is reserved; choose another")))
        }
        None => Ok(()),
    }
}

fn siblings(fields: &[Field], count: &mut usize, depth: usize) -> Result<()> {
    if fields.is_empty() {
        return Err(Error::invalid("a table or a ROW needs at least one column"));
    }
    let mut seen = HashSet::new();
    for Field { name, data_type, .. } in fields {
        if name.trim().is_empty() || name.len() > limits::NAME_BYTES || name.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "{name:?} is not a valid column name; use 1 to {} bytes of printable text",
                limits::NAME_BYTES
            )));
        }
        // Spark and Hive fold case, and could not tell such columns apart in the lake.
        if !seen.insert(name.to_lowercase()) {
            return Err(Error::invalid(format!("two columns are named {name:?}, letter case aside")));
        }
        *count += 1;
        if *count > limits::FIELDS {
            return Err(Error::invalid(format!("a table may have at most {} fields", limits::FIELDS)));
        }
        check_type(data_type, count, depth)
            .map_err(|error| error.context(format_args!("column {name:?}")))?;
    }
    Ok(())
}

fn check_type(data_type: &DataType, count: &mut usize, depth: usize) -> Result<()> {
    if depth > limits::NESTING {
        return Err(Error::invalid(format!("types may be nested at most {} deep", limits::NESTING)));
    }
    let rule = match data_type {
        DataType::Array(element) => return check_type(element, count, depth + 1),
        DataType::Map(key, value) => {
            check_type(key, count, depth + 1)?;
            return check_type(value, count, depth + 1);
        }
        DataType::Row(fields) => return siblings(fields, count, depth + 1),
        DataType::Decimal { precision, scale } if !(1..=38).contains(precision) || scale > precision => {
            "the precision is 1 to 38, and the scale at most the precision"
        }
        DataType::Time(4..) => "Paimon keeps times to the millisecond, so the precision is 0 to 3",
        DataType::Timestamp(10..) | DataType::TimestampLtz(10..) => "the precision is 0 to 9",
        _ => return Ok(()),
    };
    Err(Error::invalid(format!("{data_type} is not valid: {rule}")))
}

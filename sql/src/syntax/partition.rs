//! The values that name partitions.

use datafusion::sql::sqlparser::ast::{Expr, Value};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens;
use super::tree::Walk;
use crate::failure::{Failure, Result};

/// Values for some or all of a table's partition columns.
pub type PartitionSpec = Vec<(String, Expr)>;

/// What Paimon calls the partition whose value is null.
const NULL_NAME: &str = "__DEFAULT_PARTITION__";

/// `(column = value, ...)`.
pub fn parse_spec(parser: &mut Parser, walk: &mut Walk) -> Result<PartitionSpec> {
    let with_value = |(name, value): (String, Option<Expr>)| match value {
        Some(value) => Ok((name, value)),
        None => {
            Err(Failure::invalid(format!("`{name}` has no value in PARTITION; give one, or leave it out")))
        }
    };
    parse_columns(parser, walk)?.into_iter().map(with_value).collect()
}

/// `(column [= value], ...)`, as in `INSERT`, whose rows supply the values that are left out.
pub fn parse_columns(parser: &mut Parser, walk: &mut Walk) -> Result<Vec<(String, Option<Expr>)>> {
    let column = |parser: &mut Parser| {
        Ok((
            tokens::name(parser)?,
            parser.consume_token(&Token::Eq).then(|| parser.parse_expr()).transpose()?,
        ))
    };
    let mut columns = parser.parse_parenthesized(|parser| parser.parse_comma_separated(column))?;
    columns.iter_mut().try_for_each(|(_, value)| walk.check(value))?;
    Ok(columns)
}

/// `column=value,...`, as the argument of a procedure.
pub fn spec_of_text(text: &str) -> Result<PartitionSpec> {
    let column = |pair: &str| {
        let (name, value) = pair.split_once('=').ok_or_else(|| {
            Failure::invalid(format!(
                "'{text}' does not name a partition; write 'COLUMN=VALUE,COLUMN=VALUE', or for a value with a \
                 comma use ALTER TABLE ... DROP PARTITION"
            ))
        })?;
        let value = match value.trim() {
            NULL_NAME => Value::Null,
            value => Value::SingleQuotedString(value.into()),
        };
        Ok((name.trim().into(), Expr::value(value)))
    };
    text.split(',').map(column).collect()
}

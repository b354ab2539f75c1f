//! The values that name partitions.

use datafusion::sql::sqlparser::ast::{Expr, Value};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use lough_tiering::DEFAULT_PARTITION;
use percent_encoding::percent_decode_str;

use super::tokens;
use super::tree::Walk;
use crate::failure::{Failure, Result};

/// Values for some or all of a table's partition columns.
pub type PartitionSpec = Vec<(String, Expr)>;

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

/// The argument of a procedure: Paimon's `a=1,b=2`, or `a=1/b=2` as `SHOW PARTITIONS` prints it. A value
/// keeps its spaces, since those tell partitions apart.
pub fn spec_of_text(text: &str) -> Result<PartitionSpec> {
    let refused = || {
        Failure::invalid(format!(
            "'{text}' does not name a partition; write 'COLUMN=VALUE,COLUMN=VALUE', with %3D for = and %25 for % in a value"
        ))
    };
    let decode = |text| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| refused());
    let (mut spec, (mut name, mut rest)) = (PartitionSpec::new(), text.split_once('=').ok_or_else(refused)?);
    loop {
        let (value, next) = match rest.split_once('=') {
            Some((between, rest)) => {
                let (value, name) = between.rsplit_once([',', '/']).ok_or_else(refused)?;
                (value, Some((name, rest)))
            }
            None => (rest, None),
        };
        let value =
            if value == DEFAULT_PARTITION { Value::Null } else { Value::SingleQuotedString(decode(value)?) };
        spec.push((decode(name.trim())?, Expr::value(value)));
        let Some(next) = next else { return Ok(spec) };
        (name, rest) = next;
    }
}

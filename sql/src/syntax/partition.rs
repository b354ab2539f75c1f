//! The values that name partitions.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tokens;
use super::tree::Walk;
use crate::failure::Result;

/// Values for some or all of a table's partition columns.
pub type PartitionSpec = Vec<(String, Expr)>;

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

//! `INSERT`, `UPDATE` and `DELETE`, cut down from the many forms that the parser knows to those that
//! Lough honours.

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{
    self, AssignmentTarget, Expr, FromTable, ObjectName, Query, TableFactor, TableWithJoins,
};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tree::{Walk, table_reference};
use super::{Statement, partition, tokens};
use crate::failure::{Failure, Result, refuse_clauses};

#[derive(Debug)]
pub struct Insert {
    pub table: TableReference,
    /// The columns that `PARTITION` names, and the values that it fixes.
    pub partition: Vec<(String, Option<Expr>)>,
    /// Empty for all of the table's that `partition` gives no value.
    pub columns: Vec<String>,
    pub source: Box<Query>,
}

/// The rows that an `UPDATE` or a `DELETE` changes.
#[derive(Debug)]
pub struct Selection {
    pub table: TableReference,
    pub alias: Option<String>,
    pub condition: Option<Box<Expr>>,
}

/// An `UPDATE` or a `DELETE`, from its first word.
pub fn parse(parser: &mut Parser, walk: &mut Walk) -> Result<Statement> {
    match parser.parse_statement()? {
        ast::Statement::Update(parsed) => update(parsed, walk),
        ast::Statement::Delete(parsed) => delete(parsed, walk),
        _ => Err(Failure::invalid("this is not an UPDATE or a DELETE")),
    }
}

/// Everything after `INSERT`. The parser's own rule takes no columns after `PARTITION`, where Flink has them.
pub fn parse_insert(parser: &mut Parser, walk: &mut Walk) -> Result<Statement> {
    refuse_insert_clause(parser)?;
    let _ = parser.parse_keyword(Keyword::INTO);
    let _ = parser.parse_keyword(Keyword::TABLE);
    let table = table_reference(&parser.parse_object_name(false)?)?;
    let (mut columns, mut partition) = (column_list(parser)?, Vec::new());
    if parser.parse_keyword(Keyword::PARTITION) {
        partition = partition::parse_columns(parser, walk)?;
        if columns.is_empty() {
            columns = column_list(parser)?;
        }
    }
    let mut source = parser.parse_query()?;
    refuse_insert_clause(parser)?;
    walk.check(&mut source)?;
    Ok(Statement::Insert(Insert { table, partition, columns, source }))
}

fn refuse_insert_clause(parser: &Parser) -> Result<()> {
    match tokens::peek_word(parser).as_deref() {
        Some("ON" | "OR" | "IGNORE") => Err(Failure::unsupported(
            "ON CONFLICT, or any other rule for conflicts,",
            "a plain INSERT merges a row into the one that has its primary key",
        )),
        Some(clause @ ("OVERWRITE" | "RETURNING")) => Err(Failure::unsupported(clause, "remove it")),
        _ => Ok(()),
    }
}

/// Names in brackets, unless the brackets hold the query.
fn column_list(parser: &mut Parser) -> Result<Vec<String>> {
    let [open, first, second] = parser.peek_tokens_ref().map(|token| &token.token);
    let is_name =
        matches!(first, Token::Word(_)) && matches!(second, Token::Comma | Token::RParen | Token::Period);
    if *open != Token::LParen || !is_name {
        return Ok(Vec::new());
    }
    let name = |parser: &mut Parser| parser.parse_object_name(false);
    parser.parse_parenthesized(|parser| parser.parse_comma_separated(name))?.iter().map(column_name).collect()
}

fn update(update: ast::Update, walk: &mut Walk) -> Result<Statement> {
    refuse_clauses(&[
        ("RETURNING", update.returning.is_some()),
        ("OUTPUT", update.output.is_some()),
        ("UPDATE OR", update.or.is_some()),
        ("ORDER BY or LIMIT in UPDATE", !update.order_by.is_empty() || update.limit.is_some()),
    ])?;
    let rows = selection(vec![update.table], update.from.is_some(), update.selection, walk)?;
    let assignments = update.assignments.into_iter().map(|ast::Assignment { target, mut value }| {
        let AssignmentTarget::ColumnName(column) = target else {
            return Err(Failure::unsupported("SET (a, b) = ...", "set each column by itself"));
        };
        walk.check(&mut value)?;
        Ok((column_name(&column)?, value))
    });
    Ok(Statement::Update { rows, assignments: assignments.collect::<Result<_>>()? })
}

fn delete(delete: ast::Delete, walk: &mut Walk) -> Result<Statement> {
    refuse_clauses(&[
        ("RETURNING", delete.returning.is_some()),
        ("OUTPUT", delete.output.is_some()),
        ("ORDER BY or LIMIT in DELETE", !delete.order_by.is_empty() || delete.limit.is_some()),
    ])?;
    let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) = delete.from;
    let other_tables = delete.using.is_some() || !delete.tables.is_empty();
    Ok(Statement::Delete { rows: selection(tables, other_tables, delete.selection, walk)? })
}

fn selection(
    mut tables: Vec<TableWithJoins>,
    other_tables: bool,
    mut condition: Option<Expr>,
    walk: &mut Walk,
) -> Result<Selection> {
    walk.check(&mut tables)?;
    walk.check(&mut condition)?;
    match &tables[..] {
        [TableWithJoins { relation: TableFactor::Table { name, alias, args: None, .. }, joins }]
            if joins.is_empty() && !other_tables && alias.iter().all(|alias| alias.columns.is_empty()) =>
        {
            let alias = alias.as_ref().map(|alias| alias.name.value.clone());
            Ok(Selection { table: table_reference(name)?, alias, condition: condition.map(Box::new) })
        }
        _ => Err(Failure::unsupported(
            "an UPDATE or a DELETE of anything but one table",
            "read other tables in subqueries",
        )),
    }
}

fn column_name(name: &ObjectName) -> Result<String> {
    match &name.0[..] {
        [part] if let Some(column) = part.as_ident() => Ok(column.value.clone()),
        _ => Err(Failure::invalid(format!("cannot write to {name}; name a whole column, without its table"))),
    }
}

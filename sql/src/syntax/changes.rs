//! `INSERT`, `UPDATE` and `DELETE`, cut down from the many forms that the parser knows to those that
//! Lough honours.

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{
    self, AssignmentTarget, Expr, FromTable, ObjectName, Query, TableFactor, TableObject, TableWithJoins,
};
use datafusion::sql::sqlparser::parser::Parser;

use super::Statement;
use super::tree::{Walk, table_reference};
use crate::failure::{Failure, Result, refuse_clauses};

#[derive(Debug)]
pub struct Insert {
    pub table: TableReference,
    /// Empty for all of the table's.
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

pub fn parse(parser: &mut Parser, walk: &mut Walk) -> Result<Statement> {
    match parser.parse_statement()? {
        ast::Statement::Insert(parsed) => insert(parsed, walk),
        ast::Statement::Update(parsed) => update(parsed, walk),
        ast::Statement::Delete(parsed) => delete(parsed, walk),
        _ => Err(Failure::invalid("this is not an INSERT, an UPDATE or a DELETE")),
    }
}

fn insert(insert: ast::Insert, walk: &mut Walk) -> Result<Statement> {
    if insert.on.is_some() || insert.or.is_some() || insert.ignore || insert.replace_into {
        let remedy = "a plain INSERT replaces the row that has the same primary key";
        return Err(Failure::unsupported("ON CONFLICT, or any other rule for conflicts,", remedy));
    }
    refuse_clauses(&[
        ("OVERWRITE", insert.overwrite),
        ("PARTITION", insert.partitioned.is_some() || !insert.after_columns.is_empty()),
        ("RETURNING", insert.returning.is_some()),
        ("OUTPUT", insert.output.is_some()),
        ("a priority", insert.priority.is_some()),
        ("an alias in INSERT", insert.table_alias.is_some() || insert.insert_alias.is_some()),
        ("SETTINGS", insert.settings.is_some()),
        ("FORMAT", insert.format_clause.is_some()),
    ])?;
    let (TableObject::TableName(table), Some(mut source)) = (insert.table, insert.source) else {
        return Err(Failure::unsupported(
            "this form of INSERT",
            "write INSERT INTO a table, then VALUES or a SELECT",
        ));
    };
    walk.check(&mut source)?;
    let columns = insert.columns.iter().map(column_name).collect::<Result<_>>()?;
    Ok(Statement::Insert(Insert { table: table_reference(&table)?, columns, source }))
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

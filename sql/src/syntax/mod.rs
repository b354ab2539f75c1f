//! From text to statements.
//!
//! `sqlparser` parses queries and changes of rows. The rest has a grammar of its own here, on the
//! same tokens, because Flink's DDL is not among that parser's dialects. Whatever comes out of this
//! module is within the [limits](crate::limits), and has no clause that would be ignored.

mod alter_table;
mod call;
mod changes;
mod column_names;
mod create_table;
mod dialect;
mod partition;
mod reads;
mod statement;
mod tokens;
mod tree;
mod types;

#[cfg(test)]
mod tests;

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use lough_common::{DataType, TableDefinition};

pub use alter_table::Change;
pub use call::{Arguments, Procedure};
pub use changes::{Insert, Selection};
pub use create_table::spell_create_table;
pub use partition::{PartitionSpec, spec_of_text};
pub use reads::{Read, Reads, When, reference_of_text};
pub use tokens::{is_complete, parameter_count};
pub use tree::has_nanoseconds;

use crate::failure::Result;
use crate::limits::Depth;

/// A statement, and the names in it that may be of tables that it reads.
#[derive(Debug)]
pub struct Parsed {
    pub statement: Statement,
    pub reads: Reads,
}

#[derive(Debug)]
pub enum Statement {
    CreateDatabase { name: String, if_not_exists: bool },
    DropDatabase { name: String, if_exists: bool, cascade: bool },
    Use { database: String },
    CreateTable { name: TableReference, definition: TableDefinition, if_not_exists: bool },
    AlterTable { name: TableReference, if_exists: bool, changes: Vec<Change> },
    DropPartitions { name: TableReference, if_exists: bool, specs: Vec<PartitionSpec>, if_present: bool },
    DropTable { name: TableReference, if_exists: bool, purge: bool },
    ShowDatabases { like: Option<Pattern> },
    ShowTables { database: Option<String>, like: Option<Pattern> },
    ShowCreateTable { name: TableReference },
    ShowPartitions { name: TableReference, spec: PartitionSpec },
    Describe { name: TableReference },
    Call { procedure: Procedure, arguments: Arguments },
    Query { query: Box<Query>, explain: Option<Explain> },
    Insert(Insert),
    Update { rows: Selection, assignments: Vec<(String, Expr)> },
    Delete { rows: Selection },
}

/// `EXPLAIN [ANALYZE] [VERBOSE]`.
#[derive(Debug)]
pub struct Explain {
    pub analyze: bool,
    pub verbose: bool,
}

/// `[NOT] LIKE 'text'`.
#[derive(Debug)]
pub struct Pattern {
    pub text: String,
    pub negated: bool,
}

/// Every statement in the text, or the first error.
pub fn parse_statements(text: &str) -> Result<Vec<Parsed>> {
    let mut parser = tokens::parser(text, Depth::STATEMENT)?;
    let mut statements = Vec::new();
    loop {
        while parser.consume_token(&Token::SemiColon) {}
        if parser.peek_token_ref().token == Token::EOF {
            return Ok(statements);
        }
        let mut walk = tree::Walk::new(Depth::STATEMENT);
        let statement = statement::parse(&mut parser, &mut walk)?;
        if !parser.consume_token(&Token::SemiColon) {
            expect_end(&parser, "the end of the statement")?;
        }
        statements.push(Parsed { statement, reads: walk.into_reads() });
    }
}

/// The database that the last `USE` among the text's first `count` statements names, for a shell to
/// carry to its next call.
pub fn last_use(text: &str, count: usize) -> Option<String> {
    parse_statements(text).ok()?.into_iter().take(count).rev().find_map(|parsed| match parsed.statement {
        Statement::Use { database } => Some(database),
        _ => None,
    })
}

/// Text that is one expression and nothing else.
pub fn parse_condition(text: &str) -> Result<Expr> {
    let mut parser = tokens::parser(text, Depth::FILTER)?;
    let mut condition = parser.parse_expr()?;
    expect_end(&parser, "the end of the condition")?;
    tree::Walk::new(Depth::FILTER).check(&mut condition)?;
    Ok(condition)
}

/// Text that is one type and nothing else.
pub fn parse_type(text: &str) -> Result<DataType> {
    let mut parser = tokens::parser(text, Depth::STATEMENT)?;
    let data_type = types::parse(&mut parser)?;
    expect_end(&parser, "the end of the type")?;
    Ok(data_type)
}

fn expect_end(parser: &Parser, what: &str) -> Result<()> {
    match parser.peek_token_ref() {
        next if next.token == Token::EOF => Ok(()),
        next => Ok(parser.expected_ref(what, next)?),
    }
}

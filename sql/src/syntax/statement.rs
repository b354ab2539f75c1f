//! Tells statements apart, and parses the short ones.

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::ast::Query;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tree::{Walk, table_reference};
use super::{Explain, Pattern, Statement, alter_table, call, changes, create_table, partition, tokens};
use crate::failure::{Failure, Result};

const STATEMENTS: &str =
    "a statement (SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP, USE, SHOW, DESCRIBE, EXPLAIN or CALL)";

pub fn parse(parser: &mut Parser, walk: &mut Walk) -> Result<Statement> {
    if starts_query(parser) {
        return Ok(Statement::Query { query: query(parser, walk)?, explain: None });
    }
    let word = tokens::peek_word(parser).unwrap_or_default();
    let token = parser.next_token();
    let remedy = match word.as_str() {
        "INSERT" => return changes::parse_insert(parser, walk),
        "UPDATE" | "DELETE" => {
            parser.prev_token();
            return changes::parse(parser, walk);
        }
        "CREATE" => return create(parser),
        "DROP" => return drop(parser),
        "ALTER" => return alter(parser, walk),
        "USE" => return Ok(Statement::Use { database: tokens::name(parser)? }),
        "SHOW" => return show(parser, walk),
        "DESCRIBE" | "DESC" => {
            let _ = parser.parse_keyword(Keyword::TABLE);
            return Ok(Statement::Describe { name: table_name(parser)? });
        }
        "EXPLAIN" => return explain(parser, walk),
        "CALL" => return call::parse(parser, walk),
        "COPY" | "LOAD" => {
            "SQL cannot reach the node's files, so use `lough produce` and `lough sql --format csv`"
        }
        "SET" | "RESET" => "SQL has no settings",
        "BEGIN" | "START" | "COMMIT" | "ROLLBACK" => "each statement is all or nothing by itself",
        "TRUNCATE" => "use DELETE, or drop the table and create it again",
        "MERGE" | "UPSERT" | "REPLACE" => "INSERT merges a row into the one that has its primary key",
        _ => return Ok(parser.expected(STATEMENTS, token)?),
    };
    Err(Failure::unsupported(word, remedy))
}

fn alter(parser: &mut Parser, walk: &mut Walk) -> Result<Statement> {
    if !parser.parse_keyword(Keyword::TABLE) {
        return Err(Failure::unsupported("ALTER of anything but a table", "write ALTER TABLE"));
    }
    let if_exists = parser.parse_keywords(&[Keyword::IF, Keyword::EXISTS]);
    let name = table_name(parser)?;
    alter_table::parse(parser, walk, name, if_exists)
}

fn starts_query(parser: &Parser) -> bool {
    parser.peek_one_of_keywords(&[Keyword::SELECT, Keyword::WITH, Keyword::VALUES]).is_some()
        || parser.peek_token_ref().token == Token::LParen
}

fn query(parser: &mut Parser, walk: &mut Walk) -> Result<Box<Query>> {
    let mut query = parser.parse_query()?;
    walk.check_result(&mut query)?;
    Ok(query)
}

fn table_name(parser: &mut Parser) -> Result<TableReference> {
    table_reference(&parser.parse_object_name(false)?)
}

/// Reads what `verb` acts on, and tells whether it is a table and not a database.
fn acts_on_table(parser: &mut Parser, verb: &str) -> Result<bool> {
    match parser.parse_one_of_keywords(&[Keyword::TABLE, Keyword::DATABASE, Keyword::SCHEMA]) {
        Some(keyword) => Ok(keyword == Keyword::TABLE),
        None => {
            let word = tokens::peek_word(parser).unwrap_or_default();
            let what = if word == "OR" { "OR REPLACE" } else { &word };
            Err(Failure::unsupported(
                format!("{verb} {what}").trim(),
                format!("write {verb} TABLE or {verb} DATABASE"),
            ))
        }
    }
}

fn create(parser: &mut Parser) -> Result<Statement> {
    let table = acts_on_table(parser, "CREATE")?;
    let if_not_exists = parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS]);
    if table {
        let name = table_name(parser)?;
        return Ok(Statement::CreateTable {
            name,
            definition: create_table::parse_definition(parser)?,
            if_not_exists,
        });
    }
    let name = tokens::name(parser)?;
    match parser.peek_one_of_keywords(&[Keyword::COMMENT, Keyword::WITH]) {
        Some(clause) => Err(Failure::unsupported(format!("{clause} on a database"), "remove it")),
        None => Ok(Statement::CreateDatabase { name, if_not_exists }),
    }
}

fn drop(parser: &mut Parser) -> Result<Statement> {
    let table = acts_on_table(parser, "DROP")?;
    let if_exists = parser.parse_keywords(&[Keyword::IF, Keyword::EXISTS]);
    if table {
        let name = table_name(parser)?;
        return Ok(Statement::DropTable { name, if_exists, purge: parser.parse_keyword(Keyword::PURGE) });
    }
    let name = tokens::name(parser)?;
    let cascade =
        parser.parse_one_of_keywords(&[Keyword::CASCADE, Keyword::RESTRICT]) == Some(Keyword::CASCADE);
    Ok(Statement::DropDatabase { name, if_exists, cascade })
}

fn show(parser: &mut Parser, walk: &mut Walk) -> Result<Statement> {
    const PLACE: [Keyword; 2] = [Keyword::FROM, Keyword::IN];
    if parser.parse_one_of_keywords(&[Keyword::DATABASES, Keyword::SCHEMAS]).is_some() {
        Ok(Statement::ShowDatabases { like: pattern(parser)? })
    } else if parser.parse_keyword(Keyword::TABLES) {
        let database = parser.parse_one_of_keywords(&PLACE).map(|_| tokens::name(parser)).transpose()?;
        Ok(Statement::ShowTables { database, like: pattern(parser)? })
    } else if parser.parse_keywords(&[Keyword::CREATE, Keyword::TABLE]) {
        Ok(Statement::ShowCreateTable { name: table_name(parser)? })
    } else if parser.parse_keyword(Keyword::COLUMNS) {
        parser.expect_one_of_keywords(&PLACE)?;
        Ok(Statement::Describe { name: table_name(parser)? })
    } else if parser.parse_keyword(Keyword::PARTITIONS) {
        let name = table_name(parser)?;
        let spec = parser.parse_keyword(Keyword::PARTITION).then(|| partition::parse_spec(parser, walk));
        Ok(Statement::ShowPartitions { name, spec: spec.transpose()?.unwrap_or_default() })
    } else {
        Ok(parser.expected_ref(
            "DATABASES, TABLES, COLUMNS, PARTITIONS or CREATE TABLE",
            parser.peek_token_ref(),
        )?)
    }
}

fn pattern(parser: &mut Parser) -> Result<Option<Pattern>> {
    let negated = parser.parse_keywords(&[Keyword::NOT, Keyword::LIKE]);
    if negated || parser.parse_keyword(Keyword::LIKE) {
        return Ok(Some(Pattern { text: tokens::text(parser)?, negated }));
    }
    Ok(None)
}

fn explain(parser: &mut Parser, walk: &mut Walk) -> Result<Statement> {
    let (analyze, verbose) = (parser.parse_keyword(Keyword::ANALYZE), parser.parse_keyword(Keyword::VERBOSE));
    let _ = parser.parse_keywords(&[Keyword::PLAN, Keyword::FOR]);
    if !starts_query(parser) {
        return Err(Failure::unsupported(
            "EXPLAIN of anything but a query",
            "explain the SELECT that it reads",
        ));
    }
    Ok(Statement::Query { query: query(parser, walk)?, explain: Some(Explain { analyze, verbose }) })
}

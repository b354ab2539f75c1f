//! `ALTER TABLE`, in Flink's forms and in Spark's.

use datafusion::common::TableReference;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;
use lough_common::{Alteration, Field, Place, TableDefinition};

use super::tree::Walk;
use super::{Statement, create_table, partition, tokens, types};
use crate::failure::{Failure, Result};

const VERBS: [&str; 8] = ["ADD", "DROP", "RENAME", "MODIFY", "ALTER", "SET", "RESET", "UNSET"];
const NEW_TABLE: &str = "create a new table, and INSERT INTO it from this one";
/// Paimon sets a table's comment as if it were an option.
const COMMENT: &str = "comment";

/// One change to a table. What some of them come to depends on the columns that it has.
#[derive(Debug, PartialEq)]
pub enum Change {
    Plain(Alteration),
    AddIfAbsent(Field, Place),
    DropIfPresent(String),
    /// Flink's `MODIFY`, which states a column's definition anew.
    Restate(Field),
}

/// Everything after the table's name.
pub fn parse(
    parser: &mut Parser,
    walk: &mut Walk,
    name: TableReference,
    if_exists: bool,
) -> Result<Statement> {
    if parser.peek_keyword(Keyword::DROP) && names_partition(parser, 1) {
        parser.advance_token();
        let if_present = parser.parse_keywords(&[Keyword::IF, Keyword::EXISTS]);
        let specs = list(parser, |parser| {
            if tokens::peek_word(parser).is_some_and(|word| VERBS.contains(&word.as_str())) {
                return Err(mixed_with_partitions());
            }
            parser.expect_keyword_is(Keyword::PARTITION)?;
            partition::parse_spec(parser, walk)
        })?;
        return Ok(Statement::DropPartitions { name, if_exists, specs, if_present });
    }
    let changes = list(parser, action)?.into_iter().flatten().collect();
    Ok(Statement::AlterTable { name, if_exists, changes })
}

fn list<T>(parser: &mut Parser, mut item: impl FnMut(&mut Parser) -> Result<T>) -> Result<Vec<T>> {
    let mut items = vec![item(parser)?];
    while parser.consume_token(&Token::Comma) {
        items.push(item(parser)?);
    }
    Ok(items)
}

fn is_keyword(parser: &Parser, ahead: usize, keyword: Keyword) -> bool {
    matches!(&parser.peek_nth_token_ref(ahead).token, Token::Word(word) if word.keyword == keyword)
}

/// Whether `[IF [NOT] EXISTS] PARTITION (` starts so many tokens ahead. A column too may be called `partition`.
fn names_partition(parser: &Parser, mut ahead: usize) -> bool {
    for keyword in [Keyword::IF, Keyword::NOT, Keyword::EXISTS] {
        ahead += usize::from(is_keyword(parser, ahead, keyword));
    }
    is_keyword(parser, ahead, Keyword::PARTITION)
        && parser.peek_nth_token_ref(ahead + 1).token == Token::LParen
}

fn mixed_with_partitions() -> Failure {
    Failure::unsupported("DROP PARTITION beside other changes", "give it a statement of its own")
}

fn action(parser: &mut Parser) -> Result<Vec<Change>> {
    let verb = tokens::peek_word(parser).unwrap_or_default();
    let token = parser.next_token();
    match verb.as_str() {
        "ADD" if names_partition(parser, 0) => Err(Failure::unsupported(
            "ADD PARTITION",
            "the first row that is written to a partition makes it",
        )),
        "DROP" if names_partition(parser, 0) => Err(mixed_with_partitions()),
        "ADD" => add(parser),
        "DROP" => drop(parser),
        "RENAME" => rename(parser),
        "MODIFY" => {
            skip_column_word(parser);
            columns(parser, |parser| {
                let field = definition(parser)?;
                let moved =
                    place(parser)?.map(|place| Alteration::MoveColumn { column: field.name.clone(), place });
                Ok([Change::Restate(field)].into_iter().chain(moved.map(Change::Plain)).collect())
            })
        }
        "ALTER" => Ok(vec![Change::Plain(alter_column(parser)?)]),
        "SET" => set(parser),
        "RESET" | "UNSET" => reset(parser),
        _ => Ok(parser.expected("ADD, DROP, RENAME, MODIFY, ALTER COLUMN, SET or RESET", token)?),
    }
}

fn skip_column_word(parser: &mut Parser) -> bool {
    parser.parse_one_of_keywords(&[Keyword::COLUMN, Keyword::COLUMNS]).is_some()
}

/// Columns in brackets or without. Without, a comma may also start the statement's next action.
fn columns(
    parser: &mut Parser,
    mut column: impl FnMut(&mut Parser) -> Result<Vec<Change>>,
) -> Result<Vec<Change>> {
    if parser.consume_token(&Token::LParen) {
        let changes = list(parser, column)?;
        parser.expect_token(&Token::RParen)?;
        return Ok(changes.into_iter().flatten().collect());
    }
    let mut changes = column(parser)?;
    while parser.consume_token(&Token::Comma) {
        if tokens::peek_word(parser).is_some_and(|word| VERBS.contains(&word.as_str())) {
            parser.prev_token();
            break;
        }
        changes.extend(column(parser)?);
    }
    Ok(changes)
}

fn add(parser: &mut Parser) -> Result<Vec<Change>> {
    skip_column_word(parser);
    let if_absent = parser.parse_keywords(&[Keyword::IF, Keyword::NOT, Keyword::EXISTS]);
    columns(parser, |parser| {
        let (field, place) = (definition(parser)?, place(parser)?.unwrap_or(Place::Last));
        Ok(vec![match if_absent {
            true => Change::AddIfAbsent(field, place),
            false => Change::Plain(Alteration::AddColumn { field, place }),
        }])
    })
}

fn drop(parser: &mut Parser) -> Result<Vec<Change>> {
    if !skip_column_word(parser) {
        if parser.parse_keywords(&[Keyword::PRIMARY, Keyword::KEY])
            || parser.peek_keyword(Keyword::CONSTRAINT)
        {
            return Err(Failure::unsupported("dropping the primary key", NEW_TABLE));
        }
        if tokens::peek_word(parser).as_deref() == Some("WATERMARK") {
            return Err(Failure::unsupported("WATERMARK", "for a column of that name, write DROP COLUMN"));
        }
    }
    let if_present = parser.parse_keywords(&[Keyword::IF, Keyword::EXISTS]);
    columns(parser, |parser| {
        let name = column_name(parser)?;
        Ok(vec![if if_present {
            Change::DropIfPresent(name)
        } else {
            Change::Plain(Alteration::DropColumn(name))
        }])
    })
}

fn rename(parser: &mut Parser) -> Result<Vec<Change>> {
    if !skip_column_word(parser) && parser.peek_keyword(Keyword::TO) {
        return Err(Failure::unsupported("renaming a table", NEW_TABLE));
    }
    let from = column_name(parser)?;
    parser.expect_keyword_is(Keyword::TO)?;
    Ok(vec![Change::Plain(Alteration::RenameColumn { from, to: tokens::name(parser)? })])
}

/// What follows Spark's `ALTER`.
fn alter_column(parser: &mut Parser) -> Result<Alteration> {
    skip_column_word(parser);
    let column = column_name(parser)?;
    Ok(
        if parser.parse_keyword(Keyword::TYPE)
            || parser.parse_keywords(&[Keyword::SET, Keyword::DATA, Keyword::TYPE])
        {
            Alteration::SetType { column, data_type: types::parse(parser)? }
        } else if parser.parse_keyword(Keyword::COMMENT) {
            Alteration::SetComment { column, comment: Some(tokens::text(parser)?) }
        } else if parser.parse_keywords(&[Keyword::DROP, Keyword::NOT, Keyword::NULL]) {
            Alteration::SetNullable { column, nullable: true }
        } else if parser.parse_keywords(&[Keyword::SET, Keyword::NOT, Keyword::NULL]) {
            Alteration::SetNullable { column, nullable: false }
        } else if let Some(place) = place(parser)? {
            Alteration::MoveColumn { column, place }
        } else {
            parser.expected_ref("TYPE, COMMENT, DROP NOT NULL, FIRST or AFTER", parser.peek_token_ref())?
        },
    )
}

fn set(parser: &mut Parser) -> Result<Vec<Change>> {
    let _ = parser.parse_keyword(Keyword::TBLPROPERTIES);
    let alteration = |(key, value): (String, String)| match key.as_str() {
        COMMENT => Ok(Alteration::SetTableComment(Some(value))),
        _ => Ok(Alteration::SetOption { key: changeable(key)?, value }),
    };
    create_table::options(parser)?.into_iter().map(|option| alteration(option).map(Change::Plain)).collect()
}

/// To reset an option that is not set does nothing, with or without `IF EXISTS`.
fn reset(parser: &mut Parser) -> Result<Vec<Change>> {
    let _ = parser.parse_keyword(Keyword::TBLPROPERTIES);
    let _ = parser.parse_keywords(&[Keyword::IF, Keyword::EXISTS]);
    let keys = parser.parse_parenthesized(|parser| parser.parse_comma_separated(tokens::text))?;
    let alteration = |key: String| match key.as_str() {
        COMMENT => Ok(Alteration::SetTableComment(None)),
        _ => changeable(key).map(Alteration::ResetOption),
    };
    keys.into_iter().map(|key| alteration(key).map(Change::Plain)).collect()
}

fn changeable(key: String) -> Result<String> {
    if [create_table::PRIMARY_KEY, create_table::PARTITION].contains(&key.as_str()) {
        return Err(Failure::unsupported(format!("changing '{key}'"), NEW_TABLE));
    }
    Ok(key)
}

/// A column as `CREATE TABLE` has it.
fn definition(parser: &mut Parser) -> Result<Field> {
    refuse_nested(parser)?;
    let mut parsed = TableDefinition::default();
    create_table::element(parser, &mut parsed)?;
    let column = parsed.fields.pop().filter(|_| parsed.primary_key.is_empty());
    column.ok_or_else(|| Failure::unsupported("adding or changing a primary key", NEW_TABLE))
}

fn column_name(parser: &mut Parser) -> Result<String> {
    refuse_nested(parser)?;
    Ok(tokens::name(parser)?)
}

fn refuse_nested(parser: &Parser) -> Result<()> {
    if parser.peek_nth_token_ref(1).token == Token::Period {
        return Err(Failure::unsupported("changing a field inside a column", "add a column of the new type"));
    }
    Ok(())
}

fn place(parser: &mut Parser) -> Result<Option<Place>> {
    Ok(match parser.parse_one_of_keywords(&[Keyword::FIRST, Keyword::AFTER]) {
        Some(Keyword::FIRST) => Some(Place::First),
        Some(_) => Some(Place::After(tokens::name(parser)?)),
        None => None,
    })
}

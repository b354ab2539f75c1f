//! `CREATE TABLE`, read and written.

use std::collections::BTreeMap;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use lough_common::{Field, Table, TableDefinition};

use super::tokens::{self, spell_name, spell_text};
use super::types;
use crate::failure::{Failure, Result};

/// Paimon takes a table's keys from these options too. For Spark it has no other way to name a primary key.
pub const PRIMARY_KEY: &str = "primary-key";
pub const PARTITION: &str = "partition";

/// Everything after the table's name.
pub fn parse_definition(parser: &mut Parser) -> Result<TableDefinition> {
    refuse_table_clause(parser)?;
    let mut definition = TableDefinition::default();
    parser.expect_token(&Token::LParen)?;
    loop {
        element(parser, &mut definition)?;
        if !parser.consume_token(&Token::Comma) {
            break;
        }
    }
    parser.expect_token(&Token::RParen)?;
    loop {
        if definition.comment.is_none() && parser.parse_keyword(Keyword::COMMENT) {
            definition.comment = Some(tokens::text(parser)?);
        } else if definition.partition_key.is_empty()
            && parser.parse_keywords(&[Keyword::PARTITIONED, Keyword::BY])
        {
            partitioned_by(parser, &mut definition)?;
        } else if definition.options.is_empty()
            && parser.parse_one_of_keywords(&[Keyword::WITH, Keyword::TBLPROPERTIES]).is_some()
        {
            definition.options = options(parser)?;
        } else if parser.parse_keyword(Keyword::USING) {
            let format = tokens::name(parser)?;
            if !format.eq_ignore_ascii_case("paimon") {
                return Err(Failure::unsupported(
                    format!("USING {format}"),
                    "a table's lake is Paimon, so remove it",
                ));
            }
        } else {
            break;
        }
    }
    refuse_table_clause(parser)?;
    key_from_option(&mut definition.options, PRIMARY_KEY, &mut definition.primary_key)?;
    key_from_option(&mut definition.options, PARTITION, &mut definition.partition_key)?;
    Ok(definition)
}

/// Names of columns. Spark may also declare a column here, which then comes after the others.
fn partitioned_by(parser: &mut Parser, definition: &mut TableDefinition) -> Result<()> {
    parser.expect_token(&Token::LParen)?;
    loop {
        let name = tokens::name(parser)?;
        match parser.peek_token_ref().token {
            Token::LParen => {
                return Err(Failure::unsupported(
                    format!("PARTITIONED BY {name}(...)"),
                    "write that value to a column, and name the column",
                ));
            }
            Token::Word(_) => {
                parser.prev_token();
                column(parser, definition)?;
            }
            _ => {}
        }
        definition.partition_key.push(name);
        if !parser.consume_token(&Token::Comma) {
            return Ok(parser.expect_token(&Token::RParen).map(drop)?);
        }
    }
}

fn key_from_option(
    options: &mut BTreeMap<String, String>,
    option: &str,
    key: &mut Vec<String>,
) -> Result<()> {
    let Some(names) = options.remove(option) else { return Ok(()) };
    let names: Vec<String> = names.split(',').map(|name| name.trim().into()).collect();
    if !key.is_empty() && *key != names {
        return Err(Failure::invalid(format!(
            "the option '{option}' names other columns than the clause does; keep one"
        )));
    }
    *key = names;
    Ok(())
}

/// The statement that makes this table again.
pub fn spell_create_table(table: &Table) -> String {
    let fields = table.schema.fields();
    let mut elements: Vec<String> = fields.iter().map(types::spell_field).collect();
    let names = |columns: &[usize]| {
        columns.iter().map(|&column| spell_name(&fields[column].name)).collect::<Vec<_>>().join(", ")
    };
    if table.is_keyed() {
        elements.push(format!("PRIMARY KEY ({}) NOT ENFORCED", names(table.schema.primary_key())));
    }
    let (database, name) = (spell_name(&table.name.database), spell_name(&table.name.table));
    let mut statement = format!("CREATE TABLE {database}.{name} (\n  {}\n)", elements.join(",\n  "));
    if let Some(comment) = &table.comment {
        statement += &format!(" COMMENT {}", spell_text(comment));
    }
    if !table.partition_key.is_empty() {
        statement += &format!(" PARTITIONED BY ({})", names(&table.partition_key));
    }
    let options = table.options.given().iter();
    let options: Vec<_> =
        options.map(|(key, value)| format!("{} = {}", spell_text(key), spell_text(value))).collect();
    if !options.is_empty() {
        statement += &format!(" WITH (\n  {}\n)", options.join(",\n  "));
    }
    statement
}

fn refuse_table_clause(parser: &Parser) -> Result<()> {
    let (clause, remedy) = match tokens::peek_word(parser).as_deref() {
        Some("PARTITION") => ("PARTITION BY", "write PARTITIONED BY"),
        Some("LOCATION") => ("LOCATION", "a table's lake is in the node's warehouse, so remove it"),
        Some("DISTRIBUTED") => ("DISTRIBUTED BY", "set the options 'bucket' and 'bucket-key'"),
        Some("LIKE") => ("CREATE TABLE LIKE", "start from what SHOW CREATE TABLE gives"),
        Some("AS") => ("CREATE TABLE AS", "create the table, and then INSERT INTO it with the SELECT"),
        _ => return Ok(()),
    };
    Err(Failure::unsupported(clause, remedy))
}

/// A column or a constraint.
pub fn element(parser: &mut Parser, definition: &mut TableDefinition) -> Result<()> {
    if parser.parse_keywords(&[Keyword::PRIMARY, Keyword::KEY]) {
        let columns = parser.parse_parenthesized(|parser| parser.parse_comma_separated(tokens::name))?;
        return primary_key(parser, columns, definition);
    }
    // These words are also fine names for columns, so the next token decides.
    let second = parser.peek_nth_token_ref(1).token.clone();
    let before = |keyword| matches!(&second, Token::Word(word) if word.keyword == keyword);
    match tokens::peek_word(parser).as_deref() {
        Some("CONSTRAINT") => {
            // A table has one constraint at most, and Paimon too keeps no name for it.
            parser.advance_token();
            tokens::name(parser)?;
            if parser.peek_keyword(Keyword::PRIMARY) {
                return element(parser, definition);
            }
        }
        Some("WATERMARK") if before(Keyword::FOR) => {
            return Err(Failure::unsupported("WATERMARK", "remove it"));
        }
        Some("UNIQUE" | "CHECK" | "FOREIGN") if second == Token::LParen || before(Keyword::KEY) => {}
        _ => return column(parser, definition),
    }
    Err(Failure::unsupported("a constraint other than PRIMARY KEY", "remove it"))
}

fn column(parser: &mut Parser, definition: &mut TableDefinition) -> Result<()> {
    let name = tokens::name(parser)?;
    let refuse = |clause: &str| Failure::unsupported(format!("{clause} on column `{name}`"), "remove it");
    if parser.peek_keyword(Keyword::AS) {
        return Err(Failure::unsupported(format!("the computed column `{name}`"), "compute it in queries"));
    }
    let mut field = Field::new(&name, types::parse(parser)?);
    loop {
        if parser.parse_keywords(&[Keyword::NOT, Keyword::NULL]) {
            field.nullable = false;
        } else if parser.parse_keywords(&[Keyword::PRIMARY, Keyword::KEY]) {
            primary_key(parser, vec![name.clone()], definition)?;
        } else if field.comment.is_none() && parser.parse_keyword(Keyword::COMMENT) {
            field.comment = Some(tokens::text(parser)?);
        } else if !(field.nullable && parser.parse_keyword(Keyword::NULL)) {
            break;
        }
    }
    match tokens::peek_word(parser).as_deref() {
        Some(
            clause @ ("DEFAULT" | "METADATA" | "UNIQUE" | "CHECK" | "REFERENCES" | "GENERATED" | "COLLATE"
            | "AUTO_INCREMENT"),
        ) => Err(refuse(clause)),
        _ => {
            definition.fields.push(field);
            Ok(())
        }
    }
}

fn primary_key(parser: &mut Parser, columns: Vec<String>, definition: &mut TableDefinition) -> Result<()> {
    if parser.peek_keyword(Keyword::ENFORCED) {
        let remedy = "write NOT ENFORCED: a row is merged into the one that has its key";
        return Err(Failure::unsupported("an ENFORCED key", remedy));
    }
    let _ = parser.parse_keywords(&[Keyword::NOT, Keyword::ENFORCED]);
    if !std::mem::replace(&mut definition.primary_key, columns).is_empty() {
        return Err(Failure::invalid("a table has one primary key; list its columns as PRIMARY KEY (a, b)"));
    }
    Ok(())
}

/// `('key' = 'value', ...)`.
pub fn options(parser: &mut Parser) -> Result<BTreeMap<String, String>> {
    let option = |parser: &mut Parser| {
        let key = option_text(parser)?;
        parser.expect_token(&Token::Eq)?;
        Ok((key, option_text(parser)?))
    };
    let mut options = BTreeMap::new();
    for (key, value) in
        parser.parse_parenthesized(|parser| parser.parse_comma_separated0(option, Token::RParen))?
    {
        if options.insert(key.clone(), value).is_some() {
            return Err(Failure::invalid(format!("the option '{key}' is set twice; keep one")));
        }
    }
    Ok(options)
}

fn option_text(parser: &mut Parser) -> Result<String, ParserError> {
    tokens::text(parser).map_err(|error| match error {
        ParserError::ParserError(message) => ParserError::ParserError(format!(
            "{message}; put each option's key and value in single quotes, as in 'bucket' = '2'"
        )),
        other => other,
    })
}

//! The expressions and queries that Lough takes: standard SQL, Flink's spellings, and DataFusion's extras.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{
    self, Array, CastKind, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, ObjectName, Value,
};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

use lough_common::DataType;

use super::types;

#[derive(Debug)]
pub struct Flink;

macro_rules! supported {
    ($($feature:ident),* $(,)?) => {$(
        fn $feature(&self) -> bool {
            true
        }
    )*};
}

impl Dialect for Flink {
    /// The parser keeps some everyday syntax for dialects that it knows by their type.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character.is_alphabetic() || character == '_'
    }

    fn is_identifier_part(&self, character: char) -> bool {
        character.is_alphanumeric() || character == '_' || character == '$'
    }

    supported!(
        allow_extract_custom,
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_group_by_expr,
        supports_limit_comma,
        supports_numeric_literal_underscores,
        supports_parens_around_table_factor,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_struct_literal,
        supports_table_versioning,
        supports_unicode_string_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let [first, second] = parser.peek_tokens_ref();
        let Token::Word(word) = &first.token else { return None };
        let rule: fn(&mut Parser) -> _ = match (word.keyword, &second.token) {
            (Keyword::CAST, Token::LParen) => |parser| cast(parser, CastKind::Cast),
            (Keyword::TRY_CAST, Token::LParen) => |parser| cast(parser, CastKind::TryCast),
            (Keyword::MAP, Token::LBracket) => map,
            _ => return None,
        };
        parser.advance_token();
        parser.advance_token();
        Some(rule(parser))
    }
}

/// The rest of `CAST(value AS type)`, with the types of `CREATE TABLE`.
fn cast(parser: &mut Parser, kind: CastKind) -> Result<Expr, ParserError> {
    let mut expr = Box::new(parser.parse_expr()?);
    parser.expect_keyword_is(Keyword::AS)?;
    let data_type = if parser.peek_keyword(Keyword::INTERVAL) {
        parser.parse_data_type()?
    } else {
        let data_type = types::parse(parser)?;
        name_fields(&mut expr, &data_type);
        // The tree has no form for some of these types, so the planner gets them by name.
        ast::DataType::Custom(Ident::new(data_type.to_string()).into(), Vec::new())
    };
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Cast { kind, expr, data_type, format: None })
}

/// Flink casts `ROW(1, 2)` by position and DataFusion by name, so its fields get the type's names.
fn name_fields(value: &mut Expr, data_type: &DataType) {
    let (Expr::Function(Function { name, args: FunctionArguments::List(list), .. }), DataType::Row(fields)) =
        (value, data_type)
    else {
        return;
    };
    if !name.to_string().eq_ignore_ascii_case("row") || list.args.len() != fields.len() {
        return;
    }
    *name = Ident::new("named_struct").into();
    for (mut argument, field) in std::mem::take(&mut list.args).into_iter().zip(fields) {
        if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = &mut argument {
            name_fields(value, &field.data_type);
        }
        let label = Expr::value(Value::SingleQuotedString(field.name.clone()));
        list.args.extend([FunctionArg::Unnamed(label.into()), argument]);
    }
}

/// The rest of `MAP[key, value, ...]`, as `map(ARRAY[key, ...], ARRAY[value, ...])`.
fn map(parser: &mut Parser) -> Result<Expr, ParserError> {
    let entry = |parser: &mut Parser| {
        let key = parser.parse_expr()?;
        parser.expect_token(&Token::Comma)?;
        Ok((key, parser.parse_expr()?))
    };
    let (keys, values) = parser.parse_comma_separated0(entry, Token::RBracket)?.into_iter().unzip();
    parser.expect_token(&Token::RBracket)?;
    let args =
        [keys, values].map(|elem| FunctionArg::Unnamed(Expr::Array(Array { elem, named: true }).into()));
    let args = FunctionArgumentList { duplicate_treatment: None, args: args.into(), clauses: Vec::new() };
    Ok(Expr::Function(Function {
        name: ObjectName::from(Ident::new("map")),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(args),
        within_group: Vec::new(),
        filter: None,
        null_treatment: None,
        over: None,
    }))
}

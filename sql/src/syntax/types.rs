//! Flink's grammar of types, for columns and casts alike.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;
use lough_common::{DataType, Field, limits};

use super::tokens::{self, spell_name, spell_text};

type Result<T> = std::result::Result<T, ParserError>;

const TYPES: &str = "a type (BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, DECIMAL, STRING, BYTES, \
                     DATE, TIME, TIMESTAMP, TIMESTAMP_LTZ, ARRAY, MAP or ROW)";

pub fn parse(parser: &mut Parser) -> Result<DataType> {
    let mut grammar = Grammar { parser, closed_ahead: false };
    let data_type = grammar.data_type(0)?;
    if grammar.closed_ahead {
        return Err(ParserError::ParserError(format!("there is one > too many after {data_type}")));
    }
    Ok(data_type)
}

/// A field as `CREATE TABLE` and `ROW<...>` have it. Unlike a type's `Display`, this keeps comments.
pub fn spell_field(field: &Field) -> String {
    let not_null = if field.nullable { "" } else { " NOT NULL" };
    let comment = field.comment.as_ref().map(|comment| format!(" COMMENT {}", spell_text(comment)));
    format!(
        "{} {}{not_null}{}",
        spell_name(&field.name),
        spell(&field.data_type),
        comment.unwrap_or_default()
    )
}

fn spell(data_type: &DataType) -> String {
    match data_type {
        DataType::Array(element) => format!("ARRAY<{}>", spell(element)),
        DataType::Map(key, value) => format!("MAP<{}, {}>", spell(key), spell(value)),
        DataType::Row(fields) => {
            format!("ROW<{}>", fields.iter().map(spell_field).collect::<Vec<_>>().join(", "))
        }
        simple => simple.to_string(),
    }
}

struct Grammar<'a, 'p> {
    parser: &'a mut Parser<'p>,
    /// `>>` is one token. This is set while its second half has yet to close the enclosing type.
    closed_ahead: bool,
}

impl Grammar<'_, '_> {
    fn data_type(&mut self, depth: usize) -> Result<DataType> {
        if depth > limits::NESTING {
            return Err(ParserError::ParserError(format!(
                "types may be nested at most {} deep",
                limits::NESTING
            )));
        }
        let word = tokens::peek_word(self.parser).unwrap_or_default();
        let token = self.parser.next_token();
        Ok(match word.as_str() {
            "BOOLEAN" | "BOOL" => DataType::Boolean,
            "TINYINT" => DataType::TinyInt,
            "SMALLINT" => DataType::SmallInt,
            "INT" | "INTEGER" => DataType::Int,
            "BIGINT" => DataType::BigInt,
            "FLOAT" | "REAL" => DataType::Float,
            "DOUBLE" => {
                let _ = self.parser.parse_keyword(Keyword::PRECISION);
                DataType::Double
            }
            "DECIMAL" | "DEC" | "NUMERIC" => {
                let (precision, scale) = self.parser.parse_optional_precision_scale()?;
                DataType::Decimal { precision: digits(precision, 10)?, scale: digits(scale, 0)? }
            }
            "STRING" | "TEXT" => DataType::String,
            "VARCHAR" | "CHAR" => self.parser.parse_optional_precision().map(|_| DataType::String)?,
            "BYTES" => DataType::Bytes,
            "VARBINARY" | "BINARY" => self.parser.parse_optional_precision().map(|_| DataType::Bytes)?,
            "DATE" => DataType::Date,
            "TIME" => {
                let precision = self.precision(0)?;
                let _ = self.parser.parse_keywords(&[Keyword::WITHOUT, Keyword::TIME, Keyword::ZONE]);
                DataType::Time(precision)
            }
            "TIMESTAMP" => self.timestamp()?,
            "TIMESTAMP_LTZ" => DataType::TimestampLtz(self.precision(6)?),
            "ARRAY" => {
                self.parser.expect_token(&Token::Lt)?;
                DataType::Array(self.last_element(depth)?)
            }
            "MAP" => {
                self.parser.expect_token(&Token::Lt)?;
                let key = Box::new(self.data_type(depth + 1)?);
                // A key is never null, whether or not this says so.
                self.not_null();
                if !self.comma() {
                    return self
                        .parser
                        .expected_ref("a comma and the values' type", self.parser.peek_token_ref());
                }
                DataType::Map(key, self.last_element(depth)?)
            }
            "ROW" => DataType::Row(self.fields(depth)?),
            _ => return self.parser.expected(TYPES, token),
        })
    }

    fn precision(&mut self, default: u8) -> Result<u8> {
        digits(self.parser.parse_optional_precision()?, default)
    }

    fn timestamp(&mut self) -> Result<DataType> {
        let precision = self.precision(6)?;
        if self.parser.parse_keyword(Keyword::WITH) {
            if self.parser.peek_keyword(Keyword::TIME) {
                let message = "TIMESTAMP WITH TIME ZONE is not supported; write TIMESTAMP WITH LOCAL TIME ZONE, \
                               which keeps the instant and not its zone";
                return Err(ParserError::ParserError(message.into()));
            }
            self.parser.expect_keywords(&[Keyword::LOCAL, Keyword::TIME, Keyword::ZONE])?;
            return Ok(DataType::TimestampLtz(precision));
        }
        let _ = self.parser.parse_keywords(&[Keyword::WITHOUT, Keyword::TIME, Keyword::ZONE]);
        Ok(DataType::Timestamp(precision))
    }

    /// The type of an array's elements or a map's values, and the `>` after it.
    fn last_element(&mut self, depth: usize) -> Result<Box<DataType>> {
        let element = self.data_type(depth + 1)?;
        if self.not_null() {
            let message = "NOT NULL on an array's elements or a map's values is not supported; remove it";
            return Err(ParserError::ParserError(message.into()));
        }
        self.close_angle()?;
        Ok(Box::new(element))
    }

    fn fields(&mut self, depth: usize) -> Result<Vec<Field>> {
        let round = self.parser.consume_token(&Token::LParen);
        if !round {
            self.parser.expect_token(&Token::Lt)?;
        }
        let mut fields = vec![self.field(depth)?];
        while self.comma() {
            fields.push(self.field(depth)?);
        }
        if round { self.parser.expect_token(&Token::RParen).map(drop) } else { self.close_angle() }?;
        Ok(fields)
    }

    fn field(&mut self, depth: usize) -> Result<Field> {
        let mut field = Field::new(tokens::name(self.parser)?, self.data_type(depth + 1)?);
        field.nullable = !self.not_null();
        let described = !self.closed_ahead
            && (self.parser.parse_keyword(Keyword::COMMENT)
                || matches!(self.parser.peek_token_ref().token, Token::SingleQuotedString(_)));
        field.comment = described.then(|| tokens::text(self.parser)).transpose()?;
        Ok(field)
    }

    /// Reads `NULL` or `NOT NULL` if either is next.
    fn not_null(&mut self) -> bool {
        !self.closed_ahead
            && !self.parser.parse_keyword(Keyword::NULL)
            && self.parser.parse_keywords(&[Keyword::NOT, Keyword::NULL])
    }

    fn comma(&mut self) -> bool {
        !self.closed_ahead && self.parser.consume_token(&Token::Comma)
    }

    fn close_angle(&mut self) -> Result<()> {
        if !std::mem::take(&mut self.closed_ahead) {
            self.closed_ahead = self.parser.consume_token(&Token::ShiftRight);
            if !self.closed_ahead {
                self.parser.expect_token(&Token::Gt)?;
            }
        }
        Ok(())
    }
}

fn digits(given: Option<u64>, default: u8) -> Result<u8> {
    let too_many = |count| ParserError::ParserError(format!("no type has {count} digits"));
    given.map_or(Ok(default), |count| u8::try_from(count).map_err(|_| too_many(count)))
}

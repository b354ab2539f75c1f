//! Text as tokens: the checks that must pass before any tree is built, and the smallest pieces of grammar.

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Whitespace};

use super::dialect::Flink;
use crate::failure::{Failure, Result};
use crate::limits::{self, Depth};

/// Whether the text ends with a `;` that is outside quotes and comments.
///
/// Text that no further line could make valid counts as complete, so that running it shows the error.
pub fn is_complete(text: &str) -> bool {
    match Tokenizer::new(&Flink, text).tokenize() {
        Ok(tokens) => {
            tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_))) == Some(&Token::SemiColon)
        }
        Err(error) => {
            let still_open = ["Unterminated", "EOF"].iter().any(|words| error.message.contains(words));
            !still_open && text.trim_end().ends_with(';')
        }
    }
}

/// A parser over text that is within the limits.
pub fn parser(text: &str, depth: Depth) -> Result<Parser<'static>> {
    if text.len() > limits::TEXT_BYTES {
        return Err(Failure::invalid(format!(
            "one call takes at most {} MiB of SQL; send it in parts, or load rows with `lough produce`",
            limits::TEXT_BYTES >> 20
        )));
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let mut tokens = Tokenizer::new(&Flink, text).tokenize_with_location().map_err(ParserError::from)?;
    for (number, mark) in (1..).zip(tokens.iter_mut().filter(|it| is_question_mark(&it.token))) {
        mark.token = Token::Placeholder(format!("${number}"));
    }
    for statement in tokens.split(|token| token.token == Token::SemiColon) {
        check_statement(statement, depth)?;
    }
    // A bracket takes the parser up to four levels down; `NOT` and `CASE` nest without any.
    Ok(Parser::new(&Flink).with_recursion_limit(4 * depth.brackets + 8).with_tokens_with_locations(tokens))
}

/// How many values the text takes: as many as it has `?`, or as its highest `$n` says.
pub fn parameter_count(text: &str) -> Result<usize> {
    let tokens = Tokenizer::new(&Flink, text).tokenize().map_err(ParserError::from)?;
    let number = |token: &Token| {
        if let Token::Placeholder(name) = token { name.strip_prefix('$')?.parse::<u16>().ok() } else { None }
    };
    match (
        tokens.iter().filter(|token| is_question_mark(token)).count(),
        tokens.iter().filter_map(number).max(),
    ) {
        (1.., Some(_)) => {
            Err(Failure::invalid("a statement has both ? and $1 for its parameters; keep to one"))
        }
        (marks, highest) => Ok(highest.map_or(marks, usize::from)),
    }
}

fn is_question_mark(token: &Token) -> bool {
    matches!(token, Token::Placeholder(name) if name == "?")
}

/// The parser builds chains such as `1 + 1 + ...` in a loop, so its own recursion limit does not
/// bound them, and even dropping such a tree recurses.
fn check_statement(tokens: &[TokenWithSpan], depth: Depth) -> Result<()> {
    let (mut enclosing, mut list, mut set_operators) = (Vec::new(), List::default(), 0);
    for token in tokens {
        match &token.token {
            Token::Whitespace(Whitespace::MultiLineComment(comment)) if comment.starts_with('+') => {
                return Err(Failure::unsupported("a hint, /*+ ... */,", "remove it"));
            }
            Token::Whitespace(_) => {}
            Token::Comma => list = List { longest: list.longest_run(), ..List::default() },
            Token::LParen | Token::LBracket | Token::LBrace => enclosing.push(std::mem::take(&mut list)),
            Token::RParen | Token::RBracket | Token::RBrace if let Some(outer) = enclosing.pop() => {
                list =
                    List { tokens: outer.tokens + 1, nested: outer.nested.max(list.longest_run()), ..outer };
            }
            other => {
                use Keyword::{EXCEPT, INTERSECT, MINUS, UNION};
                let joins_sets = matches!(other, Token::Word(word) if [UNION, INTERSECT, EXCEPT, MINUS].contains(&word.keyword));
                set_operators += usize::from(joins_sets);
                list.tokens += 1;
            }
        }
        let (limit, what, remedy) = if enclosing.len() > depth.brackets {
            (depth.brackets, "brackets inside each other", "flatten it")
        } else if set_operators > limits::SET_OPERATORS {
            (limits::SET_OPERATORS, "of UNION, INTERSECT and EXCEPT", "list rows with VALUES")
        } else if list.longest_run() > depth.run_tokens {
            (depth.run_tokens, "words and symbols in a row without a comma", "list values with IN (...)")
        } else {
            continue;
        };
        return Err(Failure::invalid(format!("SQL may have at most {limit} {what}; {remedy}")));
    }
    Ok(())
}

/// The comma-separated items inside one pair of brackets.
#[derive(Default)]
struct List {
    /// The longest run in any finished item.
    longest: usize,
    /// Tokens in the current item, where a pair of brackets counts as one.
    tokens: usize,
    /// The longest run inside the current item's brackets.
    nested: usize,
}

impl List {
    fn longest_run(&self) -> usize {
        self.longest.max(self.tokens + self.nested)
    }
}

/// The next token in upper case, if it is a word without quotes.
pub fn peek_word(parser: &Parser) -> Option<String> {
    match &parser.peek_token_ref().token {
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_ascii_uppercase()),
        _ => None,
    }
}

/// A name, with or without quotes.
pub fn name(parser: &mut Parser) -> Result<String, ParserError> {
    match parser.next_token() {
        TokenWithSpan { token: Token::Word(word), .. } => Ok(word.value),
        other => parser.expected("a name", other),
    }
}

/// Text in single quotes.
pub fn text(parser: &mut Parser) -> Result<String, ParserError> {
    match parser.next_token() {
        TokenWithSpan { token: Token::SingleQuotedString(text), .. } => Ok(text),
        other => parser.expected("text in single quotes", other),
    }
}

/// What [`name`] reads back as `name`.
pub fn spell_name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// What [`text`] reads back as `text`.
pub fn spell_text(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

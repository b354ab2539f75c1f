//! Turns the errors of the parser, Arrow and DataFusion into Lough's, in words meant for the user.

use std::fmt::Display;

use arrow::error::ArrowError;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;
use lough_common::Error;

use crate::type_names::in_sql_terms;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// An [`Error`] that `?` can make from each library's error, and can pass back through DataFusion.
#[derive(Clone, Debug)]
pub struct Failure(pub Error);

impl Failure {
    pub fn invalid(message: impl ToString) -> Self {
        Self(Error::invalid(message))
    }

    /// For syntax that would otherwise be ignored.
    pub fn unsupported(what: impl Display, remedy: impl Display) -> Self {
        Self::invalid(format!("{what} is not supported; {remedy}"))
    }

    pub fn context(self, context: impl Display) -> Self {
        Self(self.0.context(context))
    }
}

/// Refuses the first clause that is present.
pub fn refuse_clauses(clauses: &[(&str, bool)]) -> Result<()> {
    match clauses.iter().find(|(_, present)| *present) {
        Some((clause, _)) => Err(Failure::unsupported(clause, "remove it")),
        None => Ok(()),
    }
}

/// Says that there is no column `name`, and what may have been meant.
pub fn unknown_column(name: &str, columns: &[impl AsRef<str>]) -> Failure {
    missing_column(name, columns, "")
}

/// The hint follows the list of columns, when none of them is a likely match.
fn missing_column(name: &str, columns: &[impl AsRef<str>], hint: &str) -> Failure {
    const MOST_LISTED: usize = 30;
    let columns: Vec<&str> = columns.iter().map(AsRef::as_ref).collect();
    let remedy = match columns.iter().find(|column| column.to_lowercase() == name.to_lowercase()) {
        Some(column) => format!("names are case-sensitive, so write `{column}`"),
        None if columns.is_empty() => "text goes in single quotes".to_string(),
        None if columns.len() > MOST_LISTED => {
            format!("the columns are {}, ...{hint}", columns[..MOST_LISTED].join(", "))
        }
        None => format!("the columns are {}{hint}", columns.join(", ")),
    };
    Failure::invalid(format!("there is no column `{name}`; {remedy}"))
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<Failure> for DataFusionError {
    fn from(failure: Failure) -> Self {
        Self::External(Box::new(failure.0))
    }
}

impl From<ParserError> for Failure {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
                let message = message.replacen("Expected: ", "expected ", 1).replacen("found: ", "found ", 1);
                let message = message.replace(" at Line: ", " at line ").replace(", Column: ", ", column ");
                Self::invalid(format!("cannot parse the SQL: {message}"))
            }
            ParserError::RecursionLimitExceeded => {
                Self::invalid("the SQL is nested too deeply; name its parts with WITH")
            }
        }
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        from_arrow(&error)
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        use DataFusionError as Cause;
        match error.find_root() {
            Cause::External(cause) => match cause.downcast_ref::<Error>() {
                Some(error) => Self(error.clone()),
                None => Self::invalid(cause),
            },
            Cause::ArrowError(cause, _) => from_arrow(cause),
            Cause::SQL(cause, _) => (**cause).clone().into(),
            Cause::SchemaError(cause, _) => from_schema(cause),
            Cause::Plan(message) | Cause::Execution(message) => Self::invalid(plain(message)),
            Cause::NotImplemented(what) => Self::unsupported("this SQL", plain(what)),
            Cause::ResourcesExhausted(detail) => Self::invalid(format!(
                "the query needs more memory or spill space than the node has for SQL; select fewer rows or \
                 columns, put the smaller table first in a join, or give the node more ({})",
                plain(detail)
            )),
            Cause::IoError(cause) => Self(Error::unavailable(format!("cannot spill to disk: {cause}"))),
            Cause::Internal(message) => Self(Error::internal(plain(message))),
            other => Self(Error::internal(plain(&other.message()))),
        }
    }
}

fn from_arrow(error: &ArrowError) -> Failure {
    match error {
        ArrowError::DivideByZero => Failure::invalid("division by zero; guard the divisor with NULLIF"),
        ArrowError::ArithmeticOverflow(message) => {
            Failure::invalid(format!("{}; cast to a wider type first", in_sql_terms(message)))
        }
        ArrowError::CastError(message)
        | ArrowError::ParseError(message)
        | ArrowError::ComputeError(message)
        | ArrowError::InvalidArgumentError(message) => Failure::invalid(in_sql_terms(&plain(message))),
        other => Failure::invalid(other),
    }
}

fn from_schema(error: &SchemaError) -> Failure {
    match error {
        SchemaError::FieldNotFound { field, valid_fields } => {
            // Columns are spelled as the missing one was: with their table, or without.
            let spell = |column: &Column| match (&field.relation, &column.relation) {
                (Some(_), Some(table)) => format!("{}.{}", table.table(), column.name),
                _ => column.name.clone(),
            };
            let mut seen = std::collections::HashSet::new();
            let columns = valid_fields.iter().map(spell).filter(|name| seen.insert(name.clone()));
            // Text in double quotes reads as a name, and the error does not say how the name was written.
            let hint = if field.relation.is_none() { "; if it is text, put it in single quotes" } else { "" };
            missing_column(&spell(field), &columns.collect::<Vec<_>>(), hint)
        }
        SchemaError::AmbiguousReference { field } => Failure::invalid(format!(
            "more than one table has a column `{}`; put the table's name before it",
            field.name
        )),
        SchemaError::DuplicateQualifiedField { name, .. }
        | SchemaError::DuplicateUnqualifiedField { name } => {
            Failure::invalid(format!("two columns are named `{name}`; rename one, or its table, with AS"))
        }
    }
}

/// DataFusion prints some errors into the text of others, with their prefixes and its own advice.
fn plain(message: &str) -> String {
    const PREFIXES: [&str; 6] = [
        "Error during planning: ",
        "Execution error: ",
        "Internal error: ",
        "Arrow error: ",
        "Cast error: ",
        "Parser error: ",
    ];
    const TRAILERS: [&str; 2] = [DataFusionError::BACK_TRACE_SEP, "\nThis issue was likely caused"];
    let cut = TRAILERS.iter().filter_map(|trailer| message.find(trailer)).min().unwrap_or(message.len());
    PREFIXES.iter().fold(message[..cut].trim().to_string(), |text, prefix| text.replace(prefix, ""))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn an_error_keeps_its_kind_and_words_through_datafusion() {
        let error = Error::damaged("segment 7 fails its checksum");
        let inner = DataFusionError::from(Failure(error.clone())).context("while joining");
        assert_eq!(Failure::from(DataFusionError::Shared(Arc::new(inner))).0, error);
    }
}

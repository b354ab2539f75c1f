//! Names of databases and tables.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, limits};

/// A table's database and its name there. Both are case-sensitive.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    /// The database.
    pub database: String,
    /// The table.
    pub table: String,
}

impl TableName {
    /// Joins the two parts. They are checked when a table is created.
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }
}

impl FromStr for TableName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (database, table) = text.split_once('.').ok_or_else(|| {
            Error::invalid(format!("'{text}' does not name its database; write DATABASE.TABLE"))
        })?;
        check_name("database", database)?;
        check_name("table", table)?;
        Ok(Self::new(database, table))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// Checks the name of a database or table. A name becomes a folder in the warehouse, so it keeps to
/// characters that every store and engine takes as they are.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    if name.is_empty() || name.len() > limits::NAME_BYTES || !name.chars().all(allowed) {
        return Err(Error::invalid(format!(
            "{name:?} is not a valid {what} name; use 1 to {} ASCII letters, digits, '_' or '-'",
            limits::NAME_BYTES
        )));
    }
    Ok(())
}

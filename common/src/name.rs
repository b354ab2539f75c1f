//! Names of databases and tables.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, kafka, limits};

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

    /// Whether it names a topic of raw records.
    pub fn is_topic(&self) -> bool {
        self.database == kafka::DATABASE
    }

    /// Its name to Kafka's clients.
    pub fn topic(&self) -> String {
        if self.is_topic() { self.table.clone() } else { self.to_string() }
    }

    /// Checks both parts. A topic's name may also have dots, as in Kafka.
    pub fn check(&self) -> Result<()> {
        check_name("database", &self.database)?;
        if !self.is_topic() {
            return check_name("table", &self.table);
        }
        let name = &self.table;
        if name.len() >= limits::NAME_BYTES
            || name == "."
            || name == ".."
            || check_name("topic", &name.replace('.', "_")).is_err()
        {
            return Err(Error::invalid(format!(
                "{name:?} is not a valid topic name; use 1 to 249 ASCII letters, digits, '.', '_' or '-'"
            )));
        }
        Ok(())
    }
}

impl FromStr for TableName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (database, table) = text.split_once('.').ok_or_else(|| {
            Error::invalid(format!("'{text}' does not name its database; write DATABASE.TABLE"))
        })?;
        let name = Self::new(database, table);
        name.check().map(|()| name)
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

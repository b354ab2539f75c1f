//! Matches the names in a file to the names of columns.

use std::collections::HashMap;

use lough_common::{Error, Field, Result};

use crate::value::excerpt;

/// The exact names of the columns that a user means by `names`, which are matched as a header is.
pub fn resolve_columns(fields: &[Field], names: &[String]) -> Result<Vec<String>> {
    let columns = Names::of(fields);
    names.iter().map(|name| Ok(columns.get(columns.position(name)?).to_owned())).collect()
}

/// The names of sibling columns.
#[derive(Default)]
pub(crate) struct Names {
    names: Vec<String>,
    exact: HashMap<String, usize>,
    /// `None` where several names have the same loose form.
    loose: HashMap<String, Option<usize>>,
}

impl Names {
    pub fn of(fields: &[Field]) -> Self {
        let mut all = Self::default();
        fields.iter().for_each(|field| all.push(&field.name));
        all
    }

    pub fn push(&mut self, name: &str) {
        let position = self.names.len();
        self.names.push(name.to_owned());
        self.exact.insert(name.to_owned(), position);
        self.loose.entry(loosen(name)).and_modify(|only| *only = None).or_insert(Some(position));
    }

    pub fn get(&self, position: usize) -> &str {
        &self.names[position]
    }

    /// The column of this name, letter case, spaces and punctuation aside.
    pub fn find(&self, name: &str) -> Option<usize> {
        let exact = self.exact.get(name).or_else(|| self.exact.get(name.trim()));
        exact.copied().or_else(|| *self.loose.get(&loosen(name))?)
    }

    /// As [`Names::find`], with an error that lists the columns.
    pub fn position(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| {
            let (name, names) = (excerpt(name), self.names.join(", "));
            Error::invalid(format!("there is no column {name}; the columns are {names}"))
        })
    }
}

fn loosen(name: &str) -> String {
    let is_filler = |c: char| c.is_whitespace() || "_-./()".contains(c);
    name.chars().filter(|&c| !is_filler(c)).flat_map(char::to_lowercase).collect()
}

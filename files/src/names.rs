//! Matches the names in a file to the names of columns.

use std::collections::HashMap;

use lough_common::{Error, Result};

/// The names of sibling columns.
#[derive(Default)]
pub(crate) struct Names {
    names: Vec<String>,
    exact: HashMap<String, usize>,
    /// `None` where several names have the same loose form.
    loose: HashMap<String, Option<usize>>,
}

impl Names {
    pub fn new<'a>(names: impl IntoIterator<Item = &'a String>) -> Self {
        let mut all = Self::default();
        names.into_iter().for_each(|name| all.push(name));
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
            let (name, names) = (crate::value::excerpt(name), self.names.join(", "));
            Error::invalid(format!("there is no column {name}; the columns are {names}"))
        })
    }
}

fn loosen(name: &str) -> String {
    let is_filler = |c: char| c.is_whitespace() || "_-./()".contains(c);
    name.chars().filter(|&c| !is_filler(c)).flat_map(char::to_lowercase).collect()
}

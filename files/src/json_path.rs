//! Paths into JSON text, as in `$.items[0].name`.

use std::borrow::Cow;
use std::str::FromStr;

use lough_common::{Error, Result};
use serde_json::value::RawValue;

use crate::json;

#[derive(Debug)]
enum Step {
    Member(String),
    Element(usize),
}

/// The way from a document to one value in it.
#[derive(Debug)]
pub struct JsonPath(Vec<Step>);

impl FromStr for JsonPath {
    type Err = Error;

    fn from_str(path: &str) -> Result<Self> {
        let steps = || {
            let (mut rest, mut steps) = (path.trim().strip_prefix('$')?, Vec::new());
            while !rest.is_empty() {
                steps.push(take_step(&mut rest)?);
            }
            Some(Self(steps))
        };
        steps().ok_or_else(|| {
            Error::invalid(format!(
                "{path:?} is not a JSON path; write one like $.items[0].name or $['a name']"
            ))
        })
    }
}

fn take_step(rest: &mut &str) -> Option<Step> {
    let quoted = [("['", "']"), ("[\"", "\"]"), (".\"", "\"")]
        .into_iter()
        .find_map(|(open, close)| rest.strip_prefix(open)?.split_once(close));
    let step;
    (step, *rest) = match (quoted, rest.strip_prefix('.')) {
        (Some((name, after)), _) => (Step::Member(name.into()), after),
        (None, Some(name)) => {
            let (name, after) = name.split_at(name.find(['.', '[']).unwrap_or(name.len()));
            (!name.is_empty() && name != "*").then(|| (Step::Member(name.into()), after))?
        }
        (None, None) => {
            let (index, after) = rest.strip_prefix('[')?.split_once(']')?;
            (Step::Element(index.parse().ok()?), after)
        }
    };
    Some(step)
}

impl JsonPath {
    /// The JSON of the value. `None` if there is none, or the document is not JSON.
    pub fn find<'a>(&self, document: &'a str) -> Option<&'a str> {
        if self.0.is_empty() {
            return serde_json::from_str(document).ok().map(RawValue::get);
        }
        self.0.iter().try_fold(document, |text, step| match step {
            Step::Member(name) => {
                json::members(text)?.into_iter().rfind(|(it, _)| it.0 == *name).map(|(_, it)| it.get())
            }
            Step::Element(index) => json::elements(text)?.get(*index).map(|it| it.get()),
        })
    }

    /// A string's content, or a number or a boolean as it is written. `None` for anything else.
    pub fn scalar<'a>(&self, document: &'a str) -> Option<Cow<'a, str>> {
        match self.find(document)? {
            found if found.starts_with('"') => serde_json::from_str(found).ok().map(|json::Text(text)| text),
            found if found.starts_with(['{', '[', 'n']) => None,
            found => Some(found.into()),
        }
    }
}

//! How single values are spelled. Loading, inference and [`parse_value`](crate::parse_value) all
//! read text through this module.

mod moment;
mod number;
mod spelling;

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use lough_common::{DataType, Error, Result};
use serde_json::value::RawValue;

pub(crate) use self::moment::{Clock, Moment};
pub(crate) use self::number::Number;
pub(crate) use self::spelling::Spelling;
pub use self::spelling::{DateOrder, DecimalMark};
use crate::json;

/// A value as a file has it.
pub(crate) enum Cell<'a> {
    Null,
    /// A CSV cell, which may stand for a value of any type.
    Text(&'a str),
    /// The content of a JSON string.
    String(Cow<'a, str>),
    /// The source of a JSON number, boolean, array or object.
    Json(&'a str),
}

impl<'a> Cell<'a> {
    pub fn from_json(value: &'a RawValue) -> Result<Self> {
        Ok(match value.get() {
            "null" => Self::Null,
            source if source.starts_with('"') => {
                let broken =
                    |_| Error::invalid(format!("{} has an escape that is not Unicode", excerpt(source)));
                Self::String(serde_json::from_str::<json::Text>(source).map_err(broken)?.0)
            }
            source => Self::Json(source),
        })
    }

    /// What a text column makes of it.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Null => None,
            Self::Text(text) | Self::Json(text) => Some(text),
            Self::String(text) => Some(text),
        }
    }

    /// What any other column makes of it: the text without padding, unless it says "no value".
    #[inline]
    pub fn content(&self) -> Option<&str> {
        const NULLS: [&str; 6] = ["", "NA", "N/A", "#N/A", "NULL", "\\N"];
        let text = self.text()?;
        if let [b'0'..=b'9'] | [b'0'..=b'9' | b'-', .., b'0'..=b'9'] = text.as_bytes() {
            return Some(text);
        }
        Some(text.trim()).filter(|text| !is_one_of(text, &NULLS))
    }
}

/// Why text is not a value of some type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Malformed,
    OutOfRange,
    TooPrecise,
    /// It has an offset from UTC, and the type has no zone.
    Zoned,
    /// It has two readings, and nothing has settled which the column uses.
    Ambiguous(&'static str),
    /// It has a reading, but not the one that the column uses.
    Inconsistent(&'static str),
}

impl Fault {
    pub fn explain(self, text: &str, data_type: &DataType) -> Error {
        let text = excerpt(text);
        Error::invalid(match self {
            Self::Malformed => format!("{text} is not a valid {data_type}; write {}", example(data_type)),
            Self::OutOfRange => format!("{text} is outside the range of {data_type}"),
            Self::TooPrecise => format!("{text} is more precise than {data_type} can hold"),
            Self::Zoned => format!("{text} has a time zone, which {data_type} cannot hold"),
            Self::Ambiguous(options) => format!("{text} can be read in two ways; say which with {options}"),
            Self::Inconsistent(what) => {
                format!("{text} does not have the {what} that its column is read with")
            }
        })
    }
}

fn example(data_type: &DataType) -> &'static str {
    match data_type {
        DataType::Boolean => "true or false",
        DataType::TinyInt | DataType::SmallInt | DataType::Int | DataType::BigInt => "a whole number",
        DataType::Float | DataType::Double | DataType::Decimal { .. } => "a number such as 1234.5",
        DataType::String => "text",
        DataType::Bytes => "Base64, or \\x and hexadecimal digits",
        DataType::Date => "a date such as 2024-12-31",
        DataType::Time(_) => "a time such as 23:59:00",
        DataType::Timestamp(_) | DataType::TimestampLtz(_) => "a time such as 2024-12-31 23:59:00",
        DataType::Array(_) => "a JSON array",
        DataType::Map(..) | DataType::Row(_) => "a JSON object",
    }
}

/// Text as a message shows it: quoted, escaped and short.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

pub(crate) fn is_one_of(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

pub(crate) fn boolean(text: &str) -> Result<bool, Fault> {
    match text {
        _ if is_one_of(text, &["true", "t", "yes", "y", "1"]) => Ok(true),
        _ if is_one_of(text, &["false", "f", "no", "n", "0"]) => Ok(false),
        _ => Err(Fault::Malformed),
    }
}

/// Appends the bytes that `text` spells.
pub(crate) fn bytes(text: &str, out: &mut Vec<u8>) -> Result<(), Fault> {
    let Some(digits) = text.strip_prefix("\\x") else {
        return BASE64_STANDARD.decode_vec(text, out).map_err(|_| Fault::Malformed);
    };
    let start = out.len();
    out.resize(start + digits.len() / 2, 0);
    hex::decode_to_slice(digits, &mut out[start..]).map_err(|_| Fault::Malformed)
}

//! Reads JSON objects that follow one another, as in JSON Lines, or that fill an array.

use lough_common::{Error, Result, RowKind};
use serde_json::Deserializer;

use super::Sink;
use super::sink::Slot;
use super::text::Text;
use crate::json::Object;
use crate::value::{Cell, excerpt};

/// What may come next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expected {
    /// An object, an array or the end.
    Document,
    FirstElement,
    Element,
    CommaOrClose,
}

/// Whether the text starts as JSON rows do. Nothing is consumed.
pub(super) fn is_next(text: &mut Text) -> Result<bool> {
    loop {
        let mut symbols = text.rest().bytes().filter(|byte| !byte.is_ascii_whitespace());
        match (symbols.next(), symbols.next()) {
            (None | Some(b'['), None) if !text.is_whole => text.extend()?,
            // A CSV header may start with a name in brackets.
            (Some(b'['), Some(next)) => return Ok(!next.is_ascii_alphabetic()),
            (first, _) => return Ok(first == Some(b'{')),
        }
    }
}

pub(super) fn read(mut text: Text, sink: &mut impl Sink) -> Result<()> {
    use Expected::{CommaOrClose, Document, Element, FirstElement};
    let mut expected = Document;
    loop {
        text.consume(text.rest().len() - text.rest().trim_ascii_start().len());
        let (bytes, next) = match (text.rest().bytes().next(), expected) {
            (None, Document) if text.is_whole => return Ok(()),
            (None, _) if text.is_whole => {
                return Err(text.at_line(Error::invalid("the array is never closed")));
            }
            (None, _) => (None, expected),
            (Some(b'['), Document) => (Some(1), FirstElement),
            (Some(b']'), FirstElement | CommaOrClose) => (Some(1), Document),
            (Some(b','), CommaOrClose) => (Some(1), Element),
            (Some(b'{'), Document) => (row(&text, sink)?, Document),
            (Some(b'{'), FirstElement | Element) => (row(&text, sink)?, CommaOrClose),
            (Some(_), _) => {
                let wanted =
                    if expected == CommaOrClose { "a comma or ]" } else { "a JSON object for each row" };
                let found = excerpt(text.rest().lines().next().unwrap_or_default());
                return Err(text.at_line(Error::invalid(format!("expected {wanted}, and found {found}"))));
            }
        };
        if let Some(bytes) = bytes {
            text.consume(bytes);
            expected = next;
        } else {
            sink.pause()?;
            text.extend()?;
        }
    }
}

/// Reads the object that the text starts with, and returns its length if all of it is there.
fn row(text: &Text, sink: &mut impl Sink) -> Result<Option<usize>> {
    let mut objects = Deserializer::from_str(text.rest()).into_iter();
    let members = match objects.next() {
        Some(Ok(Object(members))) => members,
        Some(Err(error)) if text.is_whole || !is_cut_short(&error, text.rest()) => {
            return Err(not_json(&error, text));
        }
        _ => return Ok(None),
    };
    let mut kind = RowKind::Insert;
    let filled = members.iter().try_for_each(|(name, value)| {
        Slot::named(&name.0, sink)?.fill(&Cell::from_json(value)?, &mut kind, sink)
    });
    filled.map_err(|error| text.at_line(error))?;
    sink.end_row(kind, text.line)?;
    Ok(Some(objects.byte_offset()))
}

/// Restates an error of the parser, which counts its lines from the start of the row.
fn not_json(error: &serde_json::Error, text: &Text) -> Error {
    if error.is_eof() {
        return text.at_line(Error::invalid("the input ends in the middle of this row"));
    }
    let (message, later_lines) = (error.to_string(), error.line().saturating_sub(1));
    let cause = message.split(" at line ").next().unwrap_or_default();
    let line = text.rest().lines().nth(later_lines).unwrap_or_default();
    let found = excerpt(&line[line.floor_char_boundary(error.column().saturating_sub(1))..]);
    let place =
        if later_lines == 0 { String::new() } else { format!(" on line {}", text.line + later_lines as u64) };
    text.at_line(Error::invalid(format!("the row is not valid JSON: {cause}, at {found}{place}")))
}

/// Whether more text may mend the row. The parser reports a number that is cut short as a bad one.
fn is_cut_short(error: &serde_json::Error, text: &str) -> bool {
    error.is_eof() || text.ends_with(['-', '+', '.', 'e', 'E'])
}
